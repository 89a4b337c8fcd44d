"""The inventory reads what installers record, also where that is damaged."""

import json

import pytest

from gpuenv._base.conda_records import read_records, record_names
from gpuenv._base.errors import InputError
from gpuenv._environment.inventory import conda_packages, distributions_in, inventory, projects_in
from rig.source_projects import write

SITE = "lib/python3.12/site-packages"
INFO = f"{SITE}/torch-2.7.0.dist-info"


@pytest.fixture
def prefix(tmp_path):
    files = {f"{INFO}/METADATA": "Name: torch\nVersion: 2.7.0\n", f"{INFO}/INSTALLER": "conda\n"}
    paths = [{"_path": name, "size_in_bytes": len(text)} for name, text in files.items()]
    record = {"name": "pytorch", "version": "2.7.0", "build": "cpu_0", "paths_data": {"paths": paths}}
    record["files"] = [*files, "lib\\libtorch.so.2"]
    write(tmp_path, {**files, "conda-meta/pytorch-2.7.0-cpu_0.json": json.dumps(record)})
    return tmp_path


def test_a_conda_package_provides_its_project_and_misses_its_library(prefix):
    found = inventory(prefix)
    assert list(found) == [("conda", "pytorch")]
    assert projects_in(found) == {"torch": (found["conda", "pytorch"], "2.7.0")}
    assert found["conda", "pytorch"].lost_libraries == [prefix / "lib/libtorch.so.2"]
    assert record_names(prefix) == [("pytorch", "2.7.0", "cpu_0")]


def test_a_wheel_of_the_same_release_over_condas_is_seen(prefix):
    write(prefix, {f"{INFO}/INSTALLER": "uv"})
    assert projects_in(inventory(prefix))["torch"][0].manager == "pip"


@pytest.mark.parametrize("text", ["", "[]", '{"name": "x"}', '{"name": "x", "version": 1, "build": 0, "files": [1]}'])
def test_a_damaged_record_is_named_and_the_others_are_read(prefix, text):
    write(prefix, {"conda-meta/x-1-0.json": text})
    assert read_records(prefix).damaged == [prefix / "conda-meta/x-1-0.json"]
    assert list(map(str, conda_packages(prefix)[0])) == ["pytorch 2.7.0"]
    with pytest.raises(InputError, match=r"x-1-0\.json is damaged"):
        inventory(prefix)


def test_old_and_broken_distributions(tmp_path):
    files = {
        "Old_One.egg-info/PKG-INFO": "Name: Old_One\nVersion: 0.3\n",
        "Old_One.egg-info/requires.txt": "six\nnot a requirement\n",
        "file-1.0-py3.12.egg-info": "Name: file\nVersion: 1.0\n",
        "half-2.0.dist-info/RECORD": "half.py,,\n",
        "~orch-2.0.dist-info/METADATA": "Name: torch\nVersion: 2.0\n",
    }
    write(tmp_path / SITE, files)
    (tmp_path / SITE / "Old_One.egg-info/PKG-INFO").write_bytes(b"Name: Old_One\r\nVersion: 0.3\r\nAuthor: \xe9\r\n")
    assert list(map(str, distributions_in(tmp_path / SITE))) == ["old-one 0.3", "file 1.0", "half 2.0"]
    found = inventory(tmp_path)
    assert list(map(str, found.values())) == ["old-one 0.3", "file 1.0"]
    assert list(map(str, found["pip", "old-one"].requires)) == ["six"]
