"""gpuenv deletes only what it or a package manager put in an environment."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuenv._environment.transaction.trees import delete
from operations.test_day_two import by_hand, installed
from rig.killing import kill
from rig.registry import PYTHON, SITE
from rig.source_projects import project, write
from rig.world import H100, TORCH, V100, contents, site_rows

CREATE = ("create", *TORCH, *V100, "--source", "pypi", "-p", "env", "--yes")
OWN_FILES = {
    "bin/train.sh": "python train.py",
    "share/nltk_data/corpora/words.txt": "words",
    "etc/jupyter/jupyter_server_config.py": "c.port = 1",
    f"{SITE}/mine.pth": "/somewhere",
    f"{SITE}/torch/hub/checkpoint.pt": "weights",
}
BROKEN_TORCH = {"numpy.py": "", "numpy_more/part.py": "", "torch/__init__.py": "raise ImportError('broken')"}


@pytest.fixture
def user(venv_user):
    venv_user(*CREATE)
    return venv_user


def kept(prefix, outcome):
    """The files in the folders that a command said it keeps, by their paths in the environment."""
    folders = [folder for folder in prefix.glob("gpuenv-kept/*") if str(folder) in outcome.text]
    return {
        path.relative_to(folder).as_posix(): text.decode()
        for folder in folders
        for path, text in contents(folder).items()
    }


def patch(path, line):
    """Edit a file as an editor does that writes a new one, so that the installer's cache is left alone."""
    text = path.read_text() + line
    path.unlink()
    path.write_text(text)
    return text


@contextmanager
def mounted(source, target, *options):
    if subprocess.run(["mount", "--bind", *options, source, target], capture_output=True).returncode:
        pytest.xfail("mounting needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", target], check=True)


def test_another_python_carries_the_users_files_over(mamba_user, registry, conda_base, tmp_path):
    user, real = mamba_user, (conda_base / "bin/python").resolve()
    if (minor := real.name.removeprefix("python")) == PYTHON:
        real, minor = Path(sys._base_executable).resolve(), "3.10"  # the same interpreter, under another name
    row = {"versions": ["90.1.0"], "source": "pypi", "cuda": "12.6", "targets": "70", "python": [PYTHON, minor]}
    site_rows(tmp_path / "matrices", "torch", [row])
    user(*CREATE, "--python", PYTHON)
    launcher = f'#!/bin/bash\nexec -a "$0" "{real}" "$@"\n'
    files = {"bin/python": launcher, "pyvenv.cfg": f"home = {real.parent}\n", f"lib/{real.name}/site-packages/x": ""}
    registry.conda("python", f"{minor}.0", "0_cpython", files=files)
    registry.conda("python_abi", minor, f"0_cp{minor.replace('.', '')}")
    prefix = user.project / "env"
    write(prefix, OWN_FILES)
    patched = patch(prefix / SITE / "fsspec.py", "PATCHED = True\n")
    done = user("add", "--python", minor, "--yes")
    for name, text in OWN_FILES.items():
        assert (prefix / name.replace(f"python{PYTHON}", real.name)).read_text() == text
    assert kept(prefix, done) == {f"{SITE}/fsspec.py": patched}


def test_force_keeps_the_users_files_aside_and_says_where(user):
    prefix = user.project / "env"
    write(prefix, OWN_FILES)
    edited = {name: patch(prefix / name, "\n# mine\n") for name in ("bin/activate", "pyvenv.cfg", "pip.conf")}
    assert kept(prefix, user(*CREATE, "--force")) == OWN_FILES | edited
    assert not (prefix / "bin/train.sh").exists()
    earlier = contents(prefix / "gpuenv-kept")
    assert "files-kept" not in user(*CREATE, "--force").codes
    assert contents(prefix / "gpuenv-kept") == earlier


def test_force_over_a_plain_venv_finds_nothing_to_keep(venv_user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv_user.project / "env"], check=True)
    venv_user(*CREATE, "--force")
    assert not (venv_user.project / "env/gpuenv-kept").exists()


def test_a_patched_package_and_an_edited_script_are_kept_when_a_change_replaces_them(user, registry):
    prefix = user.project / "env"
    names = (f"{SITE}/numpy.py", "etc/gpuenv/activate.d/gpuenv.sh")
    edited = {name: patch(prefix / name, "# mine\n") for name in names}
    untouched = patch(prefix / SITE / "fsspec.py", "# mine\n")
    registry.wheel("numpy", "3.0")
    assert kept(prefix, user("update", "numpy", "--yes")) == edited
    assert (prefix / SITE / "fsspec.py").read_text() == untouched


@pytest.mark.parametrize("inside", ["install_wheels", "prove"])
def test_recovery_undoes_the_killed_change_and_not_the_work_since(user, registry, inside):
    prefix = user.project / "env"
    write(prefix, {"bin/old.sh": "old", "bin/rewritten.sh": "first"})
    registry.wheel("numpy", "3.0")
    kill(user, "update", "numpy", "--yes", inside=inside)
    write(prefix, OWN_FILES)
    rewritten = patch(prefix / "bin/rewritten.sh", " and second")
    patched = patch(prefix / SITE / "fsspec.py", "# mine\n")
    (prefix / "bin/old.sh").unlink()
    done = user("add", "aiohttp", answer="n\n", status=1)
    assert "Nothing was changed" not in done.text
    assert "Its changes are undone" in done.text
    assert installed(user, "env")["numpy"] == "2.0"
    later = OWN_FILES | {"bin/rewritten.sh": rewritten, f"{SITE}/fsspec.py": patched}
    assert {name: (prefix / name).read_text() for name in later} == later
    assert not (prefix / "bin/old.sh").exists()
    assert "changed-by-hand" not in user("verify", "-p", "env").codes


def test_recovery_leaves_packages_installed_since_with_what_they_need(user, registry):
    registry.wheel("mine", "1.0", ["msgpack"])
    kill(user, "add", "msgpack", "--yes", inside="prove")
    by_hand(user, "env", "mine")
    assert "mine 1" in user("add", "aiohttp", answer="n\n", status=1).text
    assert {"mine", "msgpack", "torch"} <= set(installed(user, "env"))


def test_recovery_from_a_killed_create_leaves_a_notebook_where_it_is(venv_user):
    user, prefix = venv_user, venv_user.project / "env"
    kill(user, *CREATE, inside="prove")
    write(prefix, {"analysis.ipynb": "results", "bin/train.sh": "train"})
    by_hand(user, "env", "msgpack")
    done = user("add", "aiohttp", "-p", "env", status=2)
    assert "stay where they are: analysis.ipynb" in done.text
    assert sorted(os.listdir(prefix)) == ["analysis.ipynb", "gpuenv-kept"]
    assert {"bin/train.sh", f"{SITE}/msgpack.py"} <= set(kept(prefix, done))
    assert f"{SITE}/torch/__init__.py" not in kept(prefix, done)


@pytest.mark.parametrize("was_committed", [False, True])
def test_an_old_environment_that_an_earlier_release_left_beside_the_prefix_is_taken_up(user, was_committed):
    prefix, old = user.project / "env", user.project / ".env.gpuenv-old"
    shutil.copytree(prefix, old, symlinks=True)
    write(old, {"bin/train.sh": "train"})
    (user.project / ".env.gpuenv-replaced" if was_committed else prefix / ".gpuenv-unfinished").touch()
    done = user("add", "msgpack", "-p", "env", "--yes")
    assert sorted(os.listdir(user.project)) == ["conda-lock.yml", "env", "environment.yml"]
    if was_committed:
        assert kept(prefix, done) == {"bin/train.sh": "train"}
    else:
        assert (prefix / "bin/train.sh").read_text() == "train"


def test_an_undo_copy_of_format_1_is_put_back(user, registry):
    registry.wheel("numpy", "3.0")
    kill(user, "update", "numpy", "--yes", inside="install_wheels")
    (user.project / "env/.gpuenv-undo/names.json").write_text(json.dumps({"format": 1, "names": ["bin", "lib"]}))
    assert "numpy" not in installed(user, "env")
    user("add", answer="n\n", status=1)
    assert installed(user, "env")["numpy"] == "2.0"


def test_deleting_never_changes_the_folder_above(tmp_path, monkeypatch):
    (tmp_path / "shared/env/lib").mkdir(parents=True)
    (tmp_path / "shared").chmod(0o2775)
    real_rmdir = os.rmdir

    def rmdir(path, **options):
        if Path(path).name == "env":
            raise PermissionError(13, "Permission denied", path)
        real_rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir)
    with pytest.raises(PermissionError):
        delete(tmp_path / "shared/env")
    assert (tmp_path / "shared").stat().st_mode & 0o7777 == 0o2775


def test_force_keeps_the_modes_of_the_prefix_and_its_parent(user):
    for folder in (user.project, user.project / "env"):
        folder.chmod(0o2775)
    user(*CREATE, "--force")
    assert [folder.stat().st_mode & 0o7777 for folder in (user.project, user.project / "env")] == [0o2775, 0o2775]


def test_site_packages_may_be_a_link_to_scratch(user, registry, tmp_path):
    site, scratch = user.project / "env" / SITE, tmp_path / "scratch/packages"
    scratch.parent.mkdir()
    site.rename(scratch)
    site.symlink_to(scratch)
    before = contents(scratch)
    registry.wheel("numpy", "3.0", files=BROKEN_TORCH)
    user("update", "--yes", status=1)
    assert contents(scratch) == before
    kill(user, "update", "--yes", inside="prove")
    user("add", "msgpack", "--yes")
    assert installed(user, "env").items() >= {"numpy": "2.0", "msgpack": "1.1"}.items()
    assert site.is_symlink() and not (scratch / ".gpuenv-undo").exists()
    assert user.evaluate("env", "_gpuenv_startup", "hook.prefix") == str(user.project / "env")


def test_a_prefix_may_be_a_mount_point_in_a_read_only_folder(venv_user, tmp_path):
    user, parent, volume = venv_user, tmp_path / "opt", tmp_path / "volume"
    (parent / "env").mkdir(parents=True)
    (volume / "lost+found").mkdir(parents=True)
    create = ("create", *TORCH, "--source", "pypi", "-p", parent / "env", "--yes")
    with mounted(parent, parent, "-o", "ro"), mounted(volume, parent / "env"):
        user(*create, *V100)
        user("add", "msgpack", "--yes")
        user(*create, *H100, "--force")
        assert user.evaluate(parent / "env", "torch", "__version__") == "90.3.0"


def test_force_spares_a_volume_that_is_mounted_inside_the_environment(user, tmp_path):
    write(tmp_path / "volume", {"data.bin": "data"})
    (user.project / "env/share/data").mkdir(parents=True)
    with mounted(tmp_path / "volume", user.project / "env/share/data"):
        assert "share/data" in user(*CREATE, "--force", status=2).text
    assert (tmp_path / "volume/data.bin").read_text() == "data"


def test_a_bind_mounted_environment_file_is_written_into(user, tmp_path):
    path, outside = user.project / "environment.yml", tmp_path / "environment.yml"
    shutil.copy(path, outside)
    with mounted(outside, path):
        user("add", "msgpack", "--yes")
        user("lock", "--check")
    assert "msgpack" in outside.read_text()


@pytest.mark.parametrize("records_its_place", [True, False])
def test_a_copied_project_changes_its_own_lock_and_environment(user, tmp_path, records_its_place):
    original, state_file = user.project, user.project / "env/etc/gpuenv/state.json"
    if not records_its_place:
        state = json.loads(state_file.read_text())
        del state["prefix"]
        state_file.write_text(json.dumps(state))
    write(original / "env", {"bin/train.sh": "train"})
    before = contents(original)
    user.project = shutil.copytree(original, tmp_path / "copy", symlinks=True)
    user("add", "msgpack", "-p", "env", "--yes")
    assert contents(original) == before
    assert "msgpack" in user.locked("pip")
    assert user.shell("env", "python", "-c", "import msgpack").returncode == 0
    assert (user.project / "env/bin/train.sh").read_text() == "train"


def test_edits_to_the_kernel_outlast_changes(user, registry):
    registry.wheel("ipykernel", "7.0")
    user("add", "--kernel", "--yes")
    path = user.home / ".local/share/jupyter/kernels/env/kernel.json"
    spec = json.loads(path.read_text())
    spec["display_name"] = "Thesis"
    spec["env"]["HF_HOME"] = "/data"
    spec["argv"].insert(1, "-Xfrozen_modules=off")
    del spec["env"]["UV_CONSTRAINT"]
    path.write_text(json.dumps(spec))
    user("add", "msgpack", "--yes")
    assert json.loads(path.read_text()) == spec
    assert "kernel.json.kept" in user("remove", "ipykernel", "--yes").text
    assert [file.name for file in path.parent.iterdir()] == ["kernel.json.kept"]


def test_force_does_not_lose_an_edit_in_place(user):
    """Through a hard link, the edit may have reached uv's cache, and from there the new environment."""
    prefix = user.project / "env"
    with (prefix / SITE / "fsspec.py").open("a") as file:
        file.write("PATCHED = True\n")
    aside = kept(prefix, user(*CREATE, "--force")).get(f"{SITE}/fsspec.py", "")
    assert "PATCHED" in aside + (prefix / SITE / "fsspec.py").read_text()


def test_a_line_appended_to_activate_outlasts_a_change_and_is_kept_by_force(user):
    prefix = user.project / "env"
    with (prefix / "bin/activate").open("a") as file:
        file.write("export MINE=1\n")
    user("add", "msgpack", "--yes")
    assert "MINE" in (prefix / "bin/activate").read_text()
    assert "MINE" in kept(prefix, user(*CREATE, "--pip", "msgpack", "--force"))["bin/activate"]


def test_a_file_that_a_new_package_overwrites_is_kept(user):
    prefix = user.project / "env"
    write(prefix, {f"{SITE}/msgpack.py": "mine"})
    assert kept(prefix, user("add", "msgpack", "--yes")) == {f"{SITE}/msgpack.py": "mine"}


def test_an_editable_fork_outlasts_a_change(user, tmp_path):
    write(tmp_path / "fork", project("fsspec", "2.0"))
    by_hand(user, "env", "-e", str(tmp_path / "fork"))
    user("add", "msgpack", "--yes")
    assert user.evaluate("env", "fsspec", "__file__").startswith(str(tmp_path / "fork"))


def test_a_moved_project_can_be_changed(user, tmp_path):
    user.project = user.project.rename(tmp_path / "moved")
    user("add", "msgpack", "-p", "env", "--yes")
    assert "msgpack" in installed(user, "env")


def test_force_spares_a_site_packages_on_scratch(user, tmp_path):
    site, scratch = user.project / "env" / SITE, tmp_path / "scratch"
    site.rename(scratch)
    site.symlink_to(scratch)
    write(scratch, {"checkpoint.pt": "weights"})
    user(*CREATE, "--force")
    assert (scratch / "checkpoint.pt").read_text() == "weights"


def test_a_failed_change_is_undone_where_lib_is_a_link(user, registry, tmp_path):
    lib, scratch = user.project / "env/lib", tmp_path / "scratch"
    lib.rename(scratch)
    lib.symlink_to(scratch)
    before = contents(scratch)
    registry.wheel("numpy", "3.0", files=BROKEN_TORCH)
    user("update", "--yes", status=1)
    assert contents(scratch) == before
    user("add", "msgpack", "--yes")
