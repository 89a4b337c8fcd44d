import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rig.host_rig import T4, Rig
from rig.registry import Registry
from rig.world import User, populate


@pytest.fixture
def registry(tmp_path):
    served = Registry(tmp_path / "served")
    populate(served, tmp_path / "matrices")
    yield served
    served.close()


@pytest.fixture(scope="session")
def conda_base():
    if "GPUENV_TEST_CONDA" not in os.environ:
        pytest.skip("needs a conda base; scripts/dev.py makes one if micromamba, mamba or conda is on PATH")
    return Path(os.environ["GPUENV_TEST_CONDA"])


@pytest.fixture(scope="session")
def conda_python(conda_base, built_wheel, tmp_path_factory):
    """A Python that has conda, and gpuenv from its wheel, but no mamba beside it."""
    folder = tmp_path_factory.mktemp("conda")
    subprocess.run(
        [conda_base / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", folder], check=True
    )
    subprocess.run(
        [folder / "bin/python", "-m", "pip", "install", "-q", "--no-deps", "--no-index", built_wheel], check=True
    )
    return folder / "bin/python"


@pytest.fixture
def make_user(request, tmp_path, registry):
    """conda: the plugin alone; conda+mamba: the plugin with mamba; mamba, micromamba, venv: the plain program."""

    def make(kind):
        if kind == "venv":
            return User(tmp_path, registry, [sys.executable, "-m", "gpuenv"], [])
        programs = request.getfixturevalue("conda_base") / "bin"
        if kind.startswith("conda"):
            tools = [programs / "uv", *([programs / "mamba"] if kind == "conda+mamba" else [])]
            return User(tmp_path, registry, [request.getfixturevalue("conda_python"), "-m", "conda", "gpuenv"], tools)
        tool = (
            programs / kind if (programs / kind).exists() else Path(shutil.which(kind) or pytest.skip(f"needs {kind}"))
        )
        return User(tmp_path, registry, [sys.executable, "-m", "gpuenv"], [tool])

    return make


@pytest.fixture
def venv_user(make_user):
    return make_user("venv")


@pytest.fixture
def git_user(venv_user, tmp_path):
    """A user of venvs who has git."""
    for program in ("git", "sed", "basename", "uname", "dirname"):  # git's own scripts call the others
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return venv_user


@pytest.fixture
def mamba_user(make_user):
    return make_user("micromamba")


@pytest.fixture(params=["conda", "micromamba"])
def solver_user(request, make_user):
    """Once for each way of solving."""
    return make_user(request.param)


@pytest.fixture(scope="session")
def t4_driver(tmp_path_factory):
    """Variables under which gpuenv finds a T4 through stand-in driver libraries."""
    rig = Rig(tmp_path_factory.mktemp("t4"))
    for build in (rig.nvml, rig.cuda):
        build(T4, at="lib", driver="580.95.05", cuda=13000)
    folders = filter(None, [str(rig.root / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(folders), "TINY_GPUS": "ok"}
