"""Packages that are judged by their files once they are installed."""

import shutil

from rig.gpu_binaries import elf, fat_binary
from rig.world import H100, TORCH, V100, contents


def publish_kernels(registry, targets):
    files = {"kernels/__init__.py": "", "kernels/ops.so": elf([fat_binary(targets)] * 3)}
    registry.wheel("kernels-cu12", "1.0", files=files, tag="py3-none-manylinux_2_17_x86_64")


def forget_inspections(user):
    for folder in list(user.home.rglob("inspections-*")):
        shutil.rmtree(folder)


def test_an_unread_package_is_judged_once_installed_and_known_from_then_on(venv_user):
    publish_kernels(venv_user.registry, "90")
    venv_user("lock", "kernels-cu12", *H100)
    forget_inspections(venv_user)
    create = ("create", "--file", "conda-lock.yml", "--yes", "--no-verify")
    assert "not-judged" in venv_user(*create, *H100, "--dry-run").codes

    failed = venv_user(*create, *V100, "-p", "env", status=1)
    assert (failed.codes, "kernels-cu12 1.0" in failed.text) == (["gpu-too-old"], True)
    assert not (venv_user.project / "env").exists()
    assert venv_user(*create, *V100, "--dry-run", status=1).codes == ["gpu-too-old"]

    forget_inspections(venv_user)
    assert venv_user(*create, *H100, "-p", "env").codes == ["gpu-not-tested"]


def test_a_change_that_brings_a_package_which_cannot_be_imported_is_undone(venv_user):
    venv_user.registry.wheel("faulty", "1.0", files={"faulty.py": "import absent"})
    venv_user("create", *TORCH, *H100, "--yes", "-p", "env")
    before = contents(venv_user.project)
    done = venv_user("add", "faulty", "--yes", "-p", "env", status=1)
    assert "faulty 1.0 cannot be imported: ModuleNotFoundError" in done.text
    assert contents(venv_user.project) == before
