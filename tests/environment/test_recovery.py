"""Recovery from a kill tells the user's installs from the killed run's, even where name and version are the same."""

import json
import os
import subprocess

import pytest

from environment.test_user_files import CREATE, kept
from gpuenv._base.uv import uv_command
from operations.test_day_two import by_hand, installed
from rig.killing import kill
from rig.registry import SITE
from rig.source_projects import commit, project, write
from rig.world import TORCH, V100, torch_code

CREATE_WITH_CONDA = ("create", *TORCH, *V100, "--source", "conda", "-p", "env", "--yes")


@pytest.fixture
def user(venv_user):
    venv_user(*CREATE)
    return venv_user


def recover(user, status=1):
    """Run a command that recovers, and then goes no further."""
    return user("add", "aiohttp", "-p", "env", answer="n\n", status=status)


def install_own_torch(user, version):
    """Install, without activating, a wheel of torch that the user built."""
    files = {"torch/__init__.py": torch_code(version, "12.6") + "\nMINE = True\n"}
    wheel = user.registry.wheel("torch", version, files=files, index="own")
    command = [uv_command()[0], "pip", "install", "--reinstall", "--python", user.project / "env", wheel]
    subprocess.run(command, env=user.env, check=True)


def with_mamba(user, *words):
    command = ["micromamba", *words, "--yes", "-p", user.project / "env"]
    subprocess.run(command, env=user.env, check=True, capture_output=True)


def test_the_package_of_the_killed_run_stays_if_the_user_installed_it(user):
    kill(user, "add", "msgpack", "--yes", inside="install_wheels")
    assert "msgpack" not in installed(user, "env")
    by_hand(user, "env", "msgpack")
    assert "these packages: msgpack 1.1" in recover(user).text
    assert "msgpack" in installed(user, "env")


def test_an_editable_fork_at_the_same_version_stays(user, tmp_path):
    write(tmp_path / "fork", project("fsspec", "2.0"))
    kill(user, "add", "msgpack", "--yes", inside="install_wheels")
    by_hand(user, "env", "-e", str(tmp_path / "fork"))
    recover(user)
    assert user.evaluate("env", "fsspec", "__file__").startswith(str(tmp_path / "fork"))


@pytest.mark.parametrize("version", ["90.1.0+mine", "90.1.0"])
def test_a_local_build_of_torch_stays(user, version):
    kill(user, "add", "msgpack", "--yes", inside="install_wheels")
    install_own_torch(user, version)
    recover(user)
    assert user.evaluate("env", "torch", "MINE") == "True"


def test_a_local_build_over_condas_torch_stays_alone(mamba_user):
    mamba_user(*CREATE_WITH_CONDA)
    kill(mamba_user, "add", "--pip", "aiohttp", "--yes", inside="install_wheels")
    install_own_torch(mamba_user, "90.1.0+mine")
    left = sorted((mamba_user.project / "env" / SITE).glob("torch-*/*"))
    recover(mamba_user)
    assert mamba_user.evaluate("env", "torch", "MINE") == "True"
    assert sorted((mamba_user.project / "env" / SITE).glob("torch-*/*")) == left


def test_a_downgrade_after_a_killed_update_stays(user, registry):
    registry.wheel("numpy", "3.0")
    registry.wheel("numpy", "1.0")
    kill(user, "update", "numpy", "--yes", inside="prove")
    by_hand(user, "env", "numpy==1.0")
    recover(user)
    assert installed(user, "env")["numpy"] == "1.0"


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_what_the_killed_run_brought_from_any_kind_of_address_is_undone(git_user, registry, tmp_path, installer):
    user = git_user
    user(*CREATE)
    before = installed(user, "env")
    write(user.project / "tool", project("tool", "1.0"))
    commit(tmp_path / "repository", project("cloned", "1.0"))
    registry.wheel("plus", "1.0+local")
    wanted = {"plus": "plus", "tool": "-e ./tool"}
    if installer == "uv":  # pip 23 refuses a git address without a host
        wanted["cloned"] = f"git+{(tmp_path / 'repository').as_uri()}"
    kill(user, "add", *(f"--pip={one}" for one in wanted.values()), "--installer", installer, "--yes", inside="prove")
    assert set(wanted) <= set(installed(user, "env"))
    assert "these packages" not in recover(user).text
    assert installed(user, "env") == before


def test_a_killed_install_from_a_downloaded_folder_leaves_nothing(user):
    user("download", "carried")
    kill(user, "create", "--packages", "carried", "-p", "other", "--yes", inside="prove")
    user("add", "aiohttp", "-p", "other", status=2)
    assert not (user.project / "other/gpuenv-kept").exists()


def test_a_journal_of_format_2_still_tells_the_two_apart(user):
    kill(user, "add", "msgpack", "--yes", inside="prove")
    journal = {"format": 2, "install": [["pip", "msgpack", "1.1"]], "remove": [], "linked": []}
    (user.project / "env/.gpuenv-undo/names.json").write_text(json.dumps(journal))
    recover(user)
    assert "msgpack" not in installed(user, "env")


def test_a_local_build_in_a_killed_create_is_kept_aside(venv_user):
    kill(venv_user, *CREATE, inside="prove")
    install_own_torch(venv_user, "90.1.0+mine")
    files = kept(venv_user.project / "env", recover(venv_user, status=2))
    assert "MINE" in files[f"{SITE}/torch/__init__.py"]
    assert f"{SITE}/fsspec.py" not in files


@pytest.mark.parametrize("inside", ["install_wheels", "prove"])
def test_a_checkpoint_with_two_names_in_a_killed_create_is_kept_aside(venv_user, inside):
    prefix = venv_user.project / "env"
    kill(venv_user, *CREATE, inside=inside)
    write(prefix, {"share/run/epoch9.pt": "weights"})
    os.link(prefix / "share/run/epoch9.pt", prefix / "share/run/best.pt")
    files = kept(prefix, recover(venv_user, status=2))
    assert files == {"share/run/epoch9.pt": "weights", "share/run/best.pt": "weights"}


def test_a_file_linked_into_a_fully_installed_environment_is_kept_aside(venv_user, tmp_path):
    prefix = venv_user.project / "env"
    kill(venv_user, *CREATE, inside="prove")
    write(tmp_path, {"model.pt": "weights"})
    os.link(tmp_path / "model.pt", prefix / SITE / "torch/model.pt")
    assert kept(prefix, recover(venv_user, status=2)) == {f"{SITE}/torch/model.pt": "weights"}


def test_what_a_stopped_installer_linked_from_its_cache_is_deleted(user, tmp_path):
    kill(user, "add", "msgpack", "--yes", inside="install_wheels")
    write(tmp_path, {"cache/part.py": ""})
    (user.project / "env" / SITE / "msgpack").mkdir()
    os.link(tmp_path / "cache/part.py", user.project / "env" / SITE / "msgpack/part.py")
    assert "files-kept" not in recover(user).codes
    assert not (user.project / "env" / SITE / "msgpack").exists()


def test_work_in_a_killed_replacement_and_in_the_old_environment_both_survive(user):
    prefix = user.project / "env"
    write(prefix, {"bin/train.sh": "first"})
    kill(user, *CREATE, "--force", inside="prove")
    write(prefix, {"bin/train.sh": "second", "notes.ipynb": "notes"})
    assert kept(prefix, recover(user)) == {"bin/train.sh": "second"}
    assert [(prefix / name).read_text() for name in ("bin/train.sh", "notes.ipynb")] == ["first", "notes"]


def test_later_conda_work_stays_with_its_history(mamba_user, registry):
    prefix = mamba_user.project / "env"
    mamba_user(*CREATE_WITH_CONDA)
    registry.conda("tool", "1.0")
    kill(mamba_user, "add", "--with", "numpy", "--yes", inside="prove")
    with_mamba(mamba_user, "install", "tool")
    write(prefix, {"conda-meta/state": '{"env_vars": {"A": "mine"}}'})
    history = (prefix / "conda-meta/history").read_text()
    recover(mamba_user)
    assert (prefix / "share/tool.txt").exists()
    assert "mine" in (prefix / "conda-meta/state").read_text()
    assert "::tool-1.0" in history
    assert (prefix / "conda-meta/history").read_text() == history


def test_the_history_loses_only_the_entries_of_the_killed_run(mamba_user, registry):
    prefix = mamba_user.project / "env"
    registry.conda("tool", "1.0")
    mamba_user(*CREATE_WITH_CONDA)
    with_mamba(mamba_user, "install", "tool")
    kill(mamba_user, "add", "--with", "numpy", "--yes", inside="prove")
    with_mamba(mamba_user, "remove", "--force", "tool")
    recover(mamba_user)
    history = (prefix / "conda-meta/history").read_text()
    assert history.count("::tool-1.0") == 2
    assert "numpy" not in history
    assert not [*prefix.glob("conda-meta/tool-*"), *prefix.glob("conda-meta/numpy-*")]


def test_the_conda_package_of_the_killed_run_stays_if_the_user_installed_it(mamba_user):
    mamba_user(*CREATE_WITH_CONDA)
    kill(mamba_user, "add", "--with", "numpy", "--yes", inside="install_conda")
    with_mamba(mamba_user, "install", "numpy")
    assert "these packages: numpy 1.9" in recover(mamba_user).text
    assert installed(mamba_user, "env")["numpy"] == "1.9"


def test_conda_work_in_a_killed_create_is_kept_aside_with_its_history(mamba_user, registry):
    registry.conda("tool", "1.0")
    kill(mamba_user, *CREATE_WITH_CONDA, inside="prove")
    with_mamba(mamba_user, "install", "tool")
    files = kept(mamba_user.project / "env", recover(mamba_user, status=2))
    assert set(files) == {"share/tool.txt", "conda-meta/tool-1.0-0.json", "conda-meta/history"}
