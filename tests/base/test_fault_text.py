"""Credentials stay out of what is written and shown, and what a user types stays text."""

import json
import re
from pathlib import Path

import pytest
import yaml

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._base.yaml import dump_yaml
from gpuenv._cli.main import main
from gpuenv._formats.locations import parse_location
from gpuenv._formats.lock.condalock import LockFile
from host.pastes import table
from rig.registry import LOGIN
from rig.world import H100, TORCH, V100, contents

SAMPLE = Path(__file__).parent.parent / "samples/format-1/conda-lock.yml"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'http//me:s3cret@host:80/a'", "'http//host:80/a'"),  # as conda prints it
        ("at https://me:s3/cr#et@host/a.", "at https://host/a."),
        ("https://s3cret@host/t/s3cret/a?key=s3cret b", "https://host/t/TOKEN/a b"),
        ("git+https://host:8443/a.git@v1", None),
        ("http://[::1]:8443/a.git@v1", None),
        ("http://host:80 is run by me@example.org", None),
    ],
)
def test_redacting(text, expected):
    assert redact(text) == (expected or text)


@pytest.mark.parametrize("kind", ["conda", "conda+mamba", "mamba"])
@pytest.mark.parametrize("setting", ["channels", "channel_alias", "custom_multichannels"])
def test_a_lock_is_installed_with_the_password_in_condas_settings(make_user, registry, kind, setting):
    user, private = make_user(kind), registry.url.replace("//", f"//{LOGIN}@") + "/private"
    user.condarc(channels=[f"{private}/conda-forge"])
    user("lock", *TORCH, *V100, "--source", "conda")
    mirrors = [f"{private}/conda-forge", private.replace("127.0.0.1", "localhost") + "/conda-forge"]
    values = {"channels": mirrors[:1], "channel_alias": private, "custom_multichannels": {"conda-forge": mirrors}}
    user.condarc(**{setting: values[setting]})
    assert "/private/" in user.locked("conda")["pytorch"]["url"]
    said = user.plain("create", "--file", "conda-lock.yml", *V100, "-p", "env", "--yes", "--no-verify")
    assert user.evaluate("env", "torch", "__version__") == user.locked("conda")["pytorch"]["version"]
    assert "s3cret" not in "".join(said)


def test_no_file_or_message_holds_a_password(mamba_user, registry):
    user, private = mamba_user, registry.url.replace("//", f"//{LOGIN}@") + "/private"
    user.condarc(channels=[f"{private}/conda-forge"])
    extras = ("--pip", f"{private}/simple/msgpack-1.1-py3-none-any.whl", "--with", f"{private}/conda-forge::numpy")
    request, said = (*TORCH, *V100, "--source", "conda", *extras), []
    said += user.plain("create", *request, "-p", "env", "--yes")
    said += user.plain("lock", *request)  # which is still the same request
    said += user.plain("lock", *request, "--pip", "aiohttp", status=2)
    for form in ("requirements", "explicit", "dockerfile"):
        said += user.plain("export", form)
    assert user.evaluate("env", "msgpack", "SOURCE") == "pip"
    assert [text for text in said if "s3cret" in text] == []
    assert [path for path, data in contents(user.project).items() if b"s3cret" in data] == []


@pytest.mark.parametrize(("login", "kept"), [("me:s3cret@", ""), ("$USER:${TOKEN}@", "$USER:${TOKEN}@")])
def test_the_credentials_in_anothers_lock_are_not_exported(cli, tmp_path, login, kept):
    (path := tmp_path / "conda-lock.yml").write_text(SAMPLE.read_text().replace("://", f"://{login}"))
    clean, text = (cli("export", "dockerfile", "--file", file)[1]["text"] for file in (SAMPLE, path))
    clean, text = (re.sub(r"# gpuenv checksum.*", "", export) for export in (clean, text))
    text = text.replace("--mount=type=secret,id=TOKEN,env=TOKEN ", "")
    assert text == clean.replace("://", f"://{kept}") != clean * bool(kept)


@pytest.mark.parametrize("line", ["x @ {}/x-1-py3-none-any.whl", "--index-url {}", "-e git+{}", "x ?? {}", "{}/a.zip"])
def test_nor_are_those_in_a_requirements_file_shown(cli, tmp_path, line):
    text = line.format(f"https://me:s3cret{'x' * 80}@example.org")
    (path := tmp_path / "requirements.txt").write_text(f"torch==2.7.1\n{text}\n")
    assert "s3cret" not in json.dumps(cli("check", "--file", path, *H100)[1])


def test_a_prefix_of_any_letters_is_activated_as_it_is(venv_user):
    name = "-a 'b' \"c\" $(touch ran) `touch ran` $HOME [bold] #é"
    done = venv_user("create", *TORCH, *H100, f"--prefix={name}", "--yes")
    script = f"{done.data['activate']}; python -c 'import sys, torch; print(sys.prefix)'"
    assert venv_user.shell(name, "bash", "-c", script).stdout == f"{venv_user.project / name}\n"
    assert {path.name for path in venv_user.project.iterdir()} == {name, "conda-lock.yml", "environment.yml"}


def test_what_conda_would_not_take_as_text_is_refused(mamba_user):
    request = ("create", *TORCH, *V100, "--source", "conda", "--yes")
    assert "not a conda package" in mamba_user(*request, "--with=--root-prefix=here::numpy", status=2).text
    assert "for a variable" in mamba_user(*request, "-p", "a$HOME", status=2).text
    assert list(mamba_user.project.iterdir()) == []


@pytest.mark.parametrize("text", ["1e3", "0o17", "08", "3.10", "null", "no", "a: b", "- a\n- b", "!!x", "*a", "a #b"])
def test_text_stays_text_in_yaml(text):
    written = dump_yaml({"name": text})
    assert yaml.safe_load(written) == {"name": text}
    assert written.startswith(("name: '", 'name: "'))


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?m)^  - linux-64", r'  - "linux-64\\nRUN touch ran"'),
        (r"(?m)^  - linux-64", "  - ../../up"),
        (r"\.conda\b", "%0ARUN%20touch%20ran.conda"),
        (r"\.whl\b", ";touch${IFS}ran.whl"),
    ],
)
def test_a_lock_cannot_carry_commands_into_an_export(tmp_path, pattern, replacement):
    text, count = re.subn(pattern, replacement, SAMPLE.read_text())
    (path := tmp_path / "conda-lock.yml").write_text(text)
    assert count
    with pytest.raises(InputError, match=r"'platforms' is invalid|is not a (conda package|wheel)"):
        LockFile(path).locks()


@pytest.mark.parametrize("text", ["./a\u2028--index-url=b", "file:///a%0ARUN%20b", "https://example.org/a\x0bb.zip"])
def test_a_source_package_stays_on_one_line(text):
    with pytest.raises(InputError):
        parse_location(text)


def test_a_lock_that_was_copied_from_a_chat_is_the_same_lock(tmp_path):
    text = SAMPLE.read_text().replace("manager: ", "manager:\xa0")
    (path := tmp_path / "conda-lock.yml").write_text(f"```yaml\n{text}```\n", encoding="utf-8")
    assert LockFile(path).locks() == LockFile(SAMPLE).locks()


def test_an_address_cannot_hold_an_option():
    assert " " not in parse_location("https://example.org/a --index-url=b/c.zip").url


@pytest.mark.parametrize("form", ["file", "table", "cluster"])
def test_a_gpus_name_is_neither_markup_nor_a_terminals_command(tmp_path, capsys, form):
    name = "[red]A[/b]\x1bc\x07B"
    text = {
        "file": json.dumps({"platform": "linux-64", "driver": "580", "gpus": [{"name": name}], "names": [name]}),
        "table": table(f"X{name}"),
        "cluster": json.dumps({"kind": "Node", "metadata": {"name": name, "labels": {"nvidia.com/gpu.product": name}}}),
    }[form]
    (tmp_path / "host").write_text(text)
    main(["detect", "--host", str(tmp_path / "host")])
    shown = "".join(capsys.readouterr())
    assert "[red]A[/b]" in shown
    assert not set(shown) & set("\x1b\x07")
