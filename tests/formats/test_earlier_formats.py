"""A lock of an earlier format can be changed, and is then written in the current one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from gpuenv._formats.lock.condalock import FORMAT, LockFile, content_hash, read_lock
from gpuenv._formats.lock.files import LockFiles
from rig.world import H100, TORCH

SAMPLES = Path(__file__).parents[1] / "samples"


def custom_metadata(path):
    return yaml.safe_load(path.read_text())["metadata"]["custom_metadata"]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_sample_is_changed_without_losing_anything(tmp_path, number):
    shutil.copy(SAMPLES / f"format-{number}" / "conda-lock.yml", tmp_path)
    files = LockFiles(tmp_path)
    changed = [replace(lock, request=replace(lock.request, pip=("timm",))) for lock in files.own_locks()]
    notes = []
    files.write(changed, "torch", notes.append)
    assert LockFile(files.lock_path).locks() == changed != []
    assert custom_metadata(files.lock_path)["gpuenv_format"] == str(FORMAT)
    assert notes == []


@pytest.mark.parametrize("number", [1, 2])
def test_add_keeps_the_pins_of_an_earlier_format(venv_user, registry, number):
    """The samples' packages are on no server, so a fresh lock is given the metadata keys of a sample."""
    venv_user("lock", *TORCH, *H100, "--source", "pypi")
    path = venv_user.project / "conda-lock.yml"
    lock = read_lock(path)
    document = yaml.safe_load(path.read_text())
    values = custom_metadata(path) | {
        "gpuenv_format": str(number),
        "gpuenv_python": lock.python,
        "gpuenv_packages": str(len(lock.packages)),
        "gpuenv_sizes": json.dumps(dict(lock.sizes)),
    }
    keys = custom_metadata(SAMPLES / f"format-{number}" / "conda-lock.yml")
    document["metadata"]["custom_metadata"] = {key: values[key] for key in keys}
    document["metadata"]["content_hash"] = {lock.platform: content_hash(lock)}
    path.write_text(yaml.safe_dump(document))

    registry.wheel("fsspec", "3.0")
    venv_user("add", "msgpack")
    assert [venv_user.locked("pip")[name]["version"] for name in ("fsspec", "msgpack")] == ["2.0", "1.1"]
    assert custom_metadata(path)["gpuenv_format"] == str(FORMAT)
