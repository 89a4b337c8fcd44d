"""Plain installs in an environment that gpuenv made for a V100, where the newest torch does not run."""

import configparser
import sys

import pytest

from gpuenv._base.uv import uv_command
from gpuenv._formats.guard_settings import set_pip_guard
from operations.test_day_two import installed
from rig.world import TORCH, V100


def plain(user, prefix, tool, *words):
    python, index = user.project / prefix / "bin/python", f"--index-url={user.registry.url}/simple"
    if tool == "uv":
        return user.shell(prefix, uv_command()[0], "pip", "install", index, *words)
    return user.shell(prefix, sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *words)


@pytest.mark.parametrize(("tool", "torch"), [("pip", "90.1.0"), ("uv", "90.1.0"), ("uv", "90.2.0+cu126")])
def test_pip_and_uv_keep_the_wheels_and_the_users_constraints(venv_user, registry, tool, torch):
    user = venv_user
    user("create", *TORCH, *V100, "--source", "pytorch" if "+" in torch else "pypi", "-p", "my env", "--yes")
    registry.wheel("msgpack", "9.0")
    (user.home / "own.txt").write_text("msgpack<9\n")
    (user.home / ".config/pip").mkdir(parents=True)
    (user.home / ".config/pip/pip.conf").write_text(f"[install]\nconstraint = {user.home}/own.txt\n")
    del user.env["PIP_CONFIG_FILE"]
    user.env |= {"UV_CONSTRAINT": str(user.home / "own.txt"), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = plain(user, "my env", tool, "timm", "msgpack")
    assert done.returncode == 0, done.stderr
    assert plain(user, "my env", tool, "xformers==2.0").returncode != 0
    wanted = {"torch": torch, "torchvision": torch.replace("90.", "91."), "msgpack": "1.1"}
    assert installed(user, "my env").items() >= wanted.items()
    if tool == "uv":
        assert "use.gpuenv.add" in plain(user, "my env", tool, "nvidia-cudnn-cu13").stderr
        (user.project / "my env/etc/gpuenv/constraints.txt").write_text("")
        assert plain(user, "my env", tool, "xformers==2.0").returncode == 0
        assert installed(user, "my env")["torch"] == "90.3.0"


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
@pytest.mark.parametrize("source", ["conda", "pypi"])
def test_conda_keeps_the_build_or_refuses(mamba_user, conda_base, registry, tool, source):
    user = mamba_user
    user("create", *TORCH, *V100, "--source", source, "-p", "env", "--yes")
    before = next((user.project / "env").glob("lib/*/site-packages/torch/__init__.py")).read_text()
    registry.conda_python_package("lightning", "1.0", depends=["pytorch"])
    registry.conda_python_package("lightning", "2.0", depends=["pytorch >=90.3"])
    user.env["CONDA_OVERRIDE_CUDA"] = "13.0"
    done = user.shell("env", conda_base / "bin" / tool, "install", "--yes", "-p", user.project / "env", "lightning")
    assert installed(user, "env").get("lightning") == ("1.0" if source == "conda" else None), done.stderr
    assert (done.returncode == 0) == (source == "conda")
    if (source, tool) == ("conda", "micromamba"):
        assert plain(user, "env", "uv", "torchmetrics").returncode == 0
        assert plain(user, "env", "uv", "--reinstall", "torch").returncode != 0
        assert "use.gpuenv.add" in plain(user, "env", "uv", "timm").stderr
    assert next((user.project / "env").glob("lib/*/site-packages/torch/__init__.py")).read_text() == before


@pytest.mark.parametrize(
    "own",
    ["", "[install]\n  no-compile = true\n[list]\nformat = json\n", "[install]\nrequirement =\n  a.txt\n  b.txt\n"],
)
def test_pips_settings_stay_whole_when_pip_config_has_rewritten_them(tmp_path, own):
    path, loader = tmp_path / "pip.conf", tmp_path / "etc/gpuenv/pip-guard.txt"

    def settings():
        parser = configparser.RawConfigParser()
        parser.read(path)
        return parser, {(name, key): value.split() for name in parser for key, value in parser[name].items()}

    path.write_text(own)
    before = settings()[1]
    guarded = before | {("install", "requirement"): [loader.as_uri(), *before.get(("install", "requirement"), [])]}
    for is_rewritten in (False, True, True):
        set_pip_guard(tmp_path, enabled=True)
        parser, found = settings()
        assert found == guarded
        if is_rewritten:
            with path.open("w") as file:
                parser.write(file)
    set_pip_guard(tmp_path, enabled=False)
    assert settings()[1] == before
