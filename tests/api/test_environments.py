"""gpuenv.lock and gpuenv.create, called in this process against the loopback registry."""

import os
import signal
from unittest.mock import patch

import pytest

import gpuenv
from rig.world import TORCH, V100

SPEC = TORCH[1]


@pytest.fixture
def user(venv_user, monkeypatch):
    monkeypatch.chdir(venv_user.project)
    with patch.dict(os.environ, venv_user.env, clear=True):
        yield venv_user


@pytest.fixture
def host(user):
    return gpuenv.detect(gpus="V100", driver="580.95.05")


def test_lock_writes_what_the_command_line_writes_and_prints_nothing(user, host, capfd):
    steps = []
    result = gpuenv.lock(SPEC, host=host, pip="msgpack", sources="pypi", output_dir="api", progress=steps.append)
    assert (result.verdict, result.builds[0].version) == ("works", "90.1.0")
    assert gpuenv.Package(name="msgpack", version="1.1", manager="pip", platform=host.platform) in result.packages
    assert steps[0].startswith("Resolving torch 90.1.0")
    assert capfd.readouterr() == ("", "")
    user("lock", *TORCH, *V100, "--pip", "msgpack", "--source", "pypi")
    assert [path.read_bytes() for path in result.files] == [
        (user.project / name).read_bytes() for name in ("environment.yml", "conda-lock.yml")
    ]


def test_create_installs_a_lock_and_gives_ctrl_c_back(user, host, capfd):
    gpuenv.lock(SPEC, host=host, sources="pypi")
    assert gpuenv.create(file="conda-lock.yml", prefix="env", dry_run=True).prefix == user.project / "env"
    assert not (user.project / "env").exists()
    lines = []
    result = gpuenv.create(file="conda-lock.yml", host=host, prefix="env", installer_output=lines.append)
    assert any("+ torch==90.1.0" in line for line in lines)
    assert capfd.readouterr() == ("", "")
    assert (result.verdict, result.gpu_tested, result.files) == ("caveat", False, ())
    assert result.activate == f"source {user.project}/env/bin/activate"
    assert user.evaluate("env", "torch", "__version__") == "90.1.0"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_files_pin_changes_only_with_consent(user, host):
    (user.project / "requirements.txt").write_text("torch==90.3.0\n")
    with pytest.raises(gpuenv.GpuenvError, match=r"torch==90\.3\.0 becomes") as caught:
        gpuenv.lock(file="requirements.txt", host=host)
    assert "accept_changes" in caught.value.fix
    assert not (user.project / "conda-lock.yml").exists()
    result = gpuenv.lock(file="requirements.txt", host=host, accept_changes=True)
    assert "becomes" in result.changes[0]


def test_no_build_for_the_host_is_a_result_and_a_refusal_is_an_error(user, host):
    result = gpuenv.create("torch==90.3.0", host=host, sources="pypi")
    assert (bool(result), result.packages, result.prefix) == (False, (), None)
    with pytest.raises(gpuenv.GpuenvError, match="nunpy"):
        gpuenv.lock(SPEC, host=host, pip=["nunpy"])
    assert list(user.project.iterdir()) == []
