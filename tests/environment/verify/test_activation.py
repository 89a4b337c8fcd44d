"""Activation in real shells. Those other than bash and sh are tried by scripts/check_shells.py."""

import json
import os
import shlex
import subprocess
import sys
from string import Template

import pytest

from gpuenv._base.errors import InputError
from gpuenv._base.uv import uv_command
from gpuenv._environment.activation.alias_modules import provide_modules
from gpuenv._environment.activation.variables import (
    Variable,
    constraints_file,
    kernel_variables,
    set_up_runtime,
    set_variables,
)

ODD = 'it\'s "$HOME" `é` %x% \\ !'


def make_venv(path):
    subprocess.run(uv_command("venv", "-q", "--no-project", "--python", sys.executable, path), check=True)
    return path


@pytest.fixture
def prefix(tmp_path):
    return make_venv(tmp_path / "my énv")


def on(prefix):
    return f". {shlex.quote(str(prefix))}/bin/activate"


def states(*steps, shell="bash", **start):
    """The exported variables after each step."""
    script = "".join(f"{step}\n/usr/bin/env -0; printf '\\1'\n" for step in steps)
    env = {"PATH": os.defpath, "OSTYPE": "linux", **start}
    out = subprocess.run([shell, "-euc", script], env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    found = [dict(pair.split("=", 1) for pair in part.split("\0")[:-1]) for part in out.split("\1")[:-1]]
    return [{name: value for name, value in state.items() if name not in ("_", "PS1")} for state in found]


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_values_arrive_as_they_are_and_leave_no_trace(prefix, shell):
    set_variables(prefix, "a", [Variable("CC", ODD), Variable("NEW", "1"), Variable("FLAGS", ODD, " ")])
    before, once, twice, after = states(":", on(prefix), on(prefix), "deactivate", shell=shell, CC="", FLAGS="-g")
    assert (once["CC"], once["NEW"], once["FLAGS"]) == (ODD, "1", f"{ODD} -g")
    assert (twice, after) == (once, before)


def test_an_owner_replaces_only_its_own_and_a_second_run_changes_nothing(prefix):
    set_variables(prefix, "a", [Variable("OLD", "1")])
    set_variables(prefix, "b", [Variable("OTHER", "2")])
    set_variables(prefix, "a", [Variable("NEW", "3")])
    files = {path: path.read_bytes() for path in prefix.rglob("*activate*") if path.is_file()}
    set_up_runtime(prefix, [])
    assert files == {path: path.read_bytes() for path in files}
    (state,) = states(on(prefix))
    assert [state.get(name) for name in ("OLD", "OTHER", "NEW")] == [None, "2", "3"]


def test_conda_still_undoes_what_was_dropped_while_the_environment_was_active(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    set_variables(tmp_path, "a", [Variable("CC", "ours"), Variable("LIST", "/ours", ":")])
    earlier = (tmp_path / "etc/conda/activate.d/gpuenv.sh").read_text()
    set_variables(tmp_path, "a", [])
    before, during, after = states(":", earlier, f". {tmp_path}/etc/conda/deactivate.d/gpuenv.sh", CC="mine")
    assert (during["CC"], during["LIST"], after) == ("ours", "/ours", before)


def test_one_venv_takes_over_from_another(prefix, tmp_path):
    other = make_venv(tmp_path / "other")
    set_variables(prefix, "a", [Variable("CC", "first")])
    set_up_runtime(other, [])
    assert states(on(prefix), on(other), CC="mine")[1]["CC"] == "mine"


@pytest.mark.parametrize(
    ("start", "for_uv", "for_pip"),
    [
        ({}, "{}", None),
        ({"PIP_CONFIG_FILE": "/etc/pip.conf", "UV_CONSTRAINT": "a b"}, "{} a b", None),
        ({"PIP_CONFIG_FILE": os.devnull}, "{}", "{}"),
        ({"PIP_CONSTRAINT": "mine"}, "{}", "mine"),
        ({"PIP_CONFIG_FILE": os.devnull, "PIP_CONSTRAINT": "mine"}, "{}", "{} mine"),
    ],
)
def test_constraints_are_named_while_their_file_exists(prefix, start, for_uv, for_pip):
    set_up_runtime(prefix, [])
    (without,) = states(on(prefix), **start)
    assert {name: without[name] for name in without if "PIP_" in name or "UV_" in name} == start
    constraints_file(prefix).touch()
    (state,), uri = states(on(prefix), **start), constraints_file(prefix).as_uri()
    assert (state["UV_CONSTRAINT"], state.get("PIP_CONSTRAINT")) == (
        for_uv.format(uri),
        for_pip and for_pip.format(uri),
    )


def test_a_linked_script_is_replaced_and_the_first_format_is_taken_out(prefix, tmp_path):
    script, cached = prefix / "bin/activate", tmp_path / "cached"
    first = f". '{prefix}/etc/gpuenv/activate.d/gpuenv.sh'\n_GPUENV_UNDO='echo '\"'\"'old'\"'\"'\nexit 1\n'\n"
    script.write_text(text := f"{script.read_text()}\n{first}export MINE=1\n")
    cached.hardlink_to(script)
    set_variables(prefix, "a", [Variable("CC", "ours")])
    during, after = states(on(prefix), "deactivate")
    assert (during["CC"], during["MINE"], after.get("CC")) == ("ours", "1", None)
    assert ("exit 1" in script.read_text(), cached.read_text()) == (False, text)


@pytest.mark.parametrize(
    ("text", "words"), [("[", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "format 2")]
)
def test_stored_variables_that_cannot_be_read_are_named_and_kept(tmp_path, text, words):
    set_up_runtime(tmp_path, [])
    (tmp_path / "etc/gpuenv/variables.json").write_text(text)
    with pytest.raises(InputError, match=words):
        set_up_runtime(tmp_path, [])
    assert (tmp_path / "etc/gpuenv/variables.json").read_text() == text


def test_a_forwarding_module_goes_with_its_framework(prefix):
    site = next(prefix.glob("lib/*/site-packages"))
    (site / "real").mkdir()
    (site / "real/__init__.py").touch()
    provide_modules(prefix, {"alias": "real"})
    assert (site / "alias/__init__.py").exists()
    provide_modules(prefix, {})
    assert [path.name for path in site.glob("*/") if path.name != "__pycache__" and path.is_dir()] == ["real"]


def test_a_kernel_gets_what_activation_sets_even_from_a_shell_where_it_is_active(tmp_path, monkeypatch):
    prefix = tmp_path / "a $HOME"
    (prefix / "conda-meta").mkdir(parents=True)
    set_variables(prefix, "a", [Variable("CC", "gcc-9"), Variable("PATH", "/tools", ":")])
    (prefix / "etc/conda/activate.d/package.sh").write_text('export DATA="$CONDA_PREFIX/data"')
    constraints_file(prefix).touch()
    uri = constraints_file(prefix).as_uri()
    for name, value in {"CC": "gcc-9", "UV_CONSTRAINT": f"{uri} mine", "SECRET": "1"}.items():
        monkeypatch.setenv(name, value)
    for name in ("PIP_CONFIG_FILE", "PIP_CONSTRAINT"):
        monkeypatch.delenv(name, raising=False)
    spec = json.loads(json.dumps(kernel_variables(prefix)))
    assert {name: Template(value).safe_substitute(PATH="/usr/bin", HOME="/home") for name, value in spec.items()} == {
        "PATH": f"/tools:{prefix}/bin:/usr/bin",
        "CONDA_PREFIX": str(prefix),
        "CC": "gcc-9",
        "DATA": f"{prefix}/data",
        "UV_CONSTRAINT": f"{uri} mine",
    }
