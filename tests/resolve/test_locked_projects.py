"""Locking again never turns a package into another project, whatever indexes and channels the next user has."""

import shlex
import shutil

import pytest

from rig.registry import PLATFORM
from rig.source_projects import project
from rig.world import H100, TORCH, V100

LOCK = ("lock", *TORCH, "--source", "pypi", *H100)
CONDA = ("lock", *TORCH, *V100, "--source", "conda")


def other_choice(stopped):
    """The command that a refusal gives for taking the other project."""
    return shlex.split(stopped.data["findings"][0]["fix"].rpartition("run: gpuenv ")[2])


@pytest.fixture
def teammate(venv_user, registry):
    """Has a lock with the team's acme, and lacks the team's index."""
    registry.wheel("acme", "1.0", files={"acme.py": "SOURCE = 'team'\n"}, index="team")
    venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/team"
    venv_user(*LOCK, "--pip", "acme")
    del venv_user.env["PIP_EXTRA_INDEX_URL"]
    return venv_user


@pytest.mark.parametrize("command", [("update",), ("update", "acme"), ("add", "msgpack"), (*LOCK, "--pip", "acme")])
def test_teammate_without_index(teammate, registry, command):
    registry.wheel("acme", "99.0")
    registry.wheel("acme", "1.0")
    stopped = teammate(*command, status=2)
    assert stopped.codes == ["namesakes"]
    assert f"{registry.url}/team" in stopped.text
    assert "/team/" in teammate.locked("pip")["acme"]["url"]
    teammate(*other_choice(stopped))
    assert "/simple/" in teammate.locked("pip")["acme"]["url"]


@pytest.mark.parametrize("through", ["itself", "a dependency"])
def test_the_strangers_build_code_never_runs(teammate, registry, tmp_path, through):
    name = "acme" if through == "itself" else "payload"
    files = project(name, "99.0", stated="nowhere")
    files["backend.py"] += f"open({str(tmp_path / 'ran')!r}, 'w')"
    registry.sdist(name, "99.0", files)
    if through == "a dependency":
        registry.wheel("acme", "99.0", ["payload"])
    assert teammate("update", status=2).codes == ["namesakes"]
    assert not (tmp_path / "ran").exists()


def test_a_mirror_of_the_index_serves(teammate, registry):
    shutil.copytree(registry.root / "team", registry.root / "mirror")
    registry.wheel("acme", "2.0", index="mirror")
    teammate.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/mirror"
    teammate("update")
    assert teammate.locked("pip")["acme"]["url"].startswith(f"{registry.url}/mirror/acme-2.0")


def test_a_release_that_its_index_has_deleted_is_replaced(teammate, registry):
    shutil.rmtree(registry.root / "team")
    registry.wheel("acme", "2.0", index="team")
    teammate.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/team"
    teammate("update")
    assert teammate.locked("pip")["acme"]["version"] == "2.0"


@pytest.fixture
def conda_teammate(solver_user, registry):
    """Has a lock with the team's acme, and lacks the team's channel."""
    registry.conda("acme", "99.0")
    registry.conda("acme", "1.0", channel="team")
    solver_user.condarc(channels=[f"{registry.url}/team", "conda-forge"])
    solver_user(*CONDA, "--with", "acme")
    solver_user.condarc()
    return solver_user


def test_teammate_without_channel(conda_teammate, registry):
    for command in (("add", "--with", "numpy"), ("update",)):
        stopped = conda_teammate(*command, status=2)
        assert stopped.codes == ["namesakes"]
        assert f"{registry.url}/team" in stopped.text
        assert "/team/" in conda_teammate.locked("conda")["acme"]["url"]
    conda_teammate(*other_choice(stopped))
    assert "/conda-forge/" in conda_teammate.locked("conda")["acme"]["url"]


def test_a_mirror_of_the_channel_serves_and_so_does_one_that_deleted_the_release(conda_teammate, registry):
    shutil.copytree(registry.root / "team", registry.root / "mirror")
    registry.conda("acme", "2.0", channel="mirror")
    conda_teammate.condarc(channels=[f"{registry.url}/mirror", "conda-forge"])
    conda_teammate("update")
    assert f"/mirror/{PLATFORM}/acme-2.0" in conda_teammate.locked("conda")["acme"]["url"]
    shutil.rmtree(registry.root / "mirror")
    registry.conda("acme", "3.0", channel="mirror")
    conda_teammate("update")
    assert conda_teammate.locked("conda")["acme"]["version"] == "3.0"


def test_conda_does_not_take_the_place_of_a_private_wheel(mamba_user, registry):
    registry.wheel("acme", "1.0", index="team")
    registry.wheel("plugin", "1.0", ["acme"])
    registry.conda_python_package("acme", "99.0")
    registry.conda_python_package("viewer", "1.0", depends=["acme"])
    mamba_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/team"
    mamba_user("lock", *TORCH, *V100, "--source", "conda,pypi", "--pip", "plugin")
    assert mamba_user("add", "--with", "viewer", status=2).codes == ["namesakes"]
