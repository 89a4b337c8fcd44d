"""Consistency of the curated rows, read without the measured ones that replace them."""

import tomllib
from collections import Counter
from functools import cache
from importlib.resources import files

import pytest
from packaging.specifiers import SpecifierSet

from gpuenv._catalog.database import Database
from gpuenv._catalog.database.curated import load_framework
from gpuenv._core.facts import Framework
from gpuenv._core.model import Build, major, matches, parse_version

NAMES = ("cupy", "jax", "onnxruntime", "tensorflow", "tensorrt")
FOLDER = files("gpuenv.matrices") / "frameworks"
each_framework = pytest.mark.parametrize("name", NAMES)


@cache
def curated(name: str) -> Framework:
    return load_framework(FOLDER / f"{name}.toml", curated)


def builds(name: str, source: str, platform: str) -> list[Build]:
    return [build for build in curated(name).builds if (build.source, build.platform) == (source, platform)]


@each_framework
def test_no_build_is_listed_twice(name):
    counts = Counter((b.version, b.source, b.platform, b.cuda) for b in curated(name).builds)
    assert [key for key, count in counts.items() if count > 1] == []


@each_framework
def test_all_evidence_is_cited(name):
    data = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    rows = [row for kind in ("build", "issue", "constraint", "install") for row in data.get(kind, [])]
    assert {cited for row in rows for cited in row["evidence"]} == set(data["evidence"])


@each_framework
def test_builds_use_known_toolkits_and_targets_that_those_can_compile(name):
    cuda = Database().cuda
    for build in (build for build in curated(name).builds if build.cuda):
        toolkit = cuda.toolkit(build.cuda)
        assert toolkit, build
        assert all(target.capability >= toolkit.oldest for targets in build.code for target in targets), build


@each_framework
def test_installable_builds_have_a_listed_package_name(name):
    framework = curated(name)
    for build in (build for build in framework.builds if build.source != "nuget"):
        assert build.package in framework.names("conda" if build.source == "conda" else "pypi"), build


@pytest.mark.parametrize("name", ["jax", "onnxruntime", "tensorflow"])
def test_conda_variants_agree_with_cuda_and_keep_cpu_builds_apart(name):
    for build in (build for build in curated(name).builds if build.source == "conda"):
        expected = {"cuda", "cuda" + build.cuda.replace(".", "")} if build.cuda else {"cpu"}
        assert build.variant.strip("*_") in expected, build


@each_framework
def test_a_build_accepts_one_major_version_of_cudnn(name):
    for build in (build for build in curated(name).builds if build.cudnn):
        floor = next(clause.version for clause in SpecifierSet(build.cudnn) if clause.operator == ">=")
        assert matches(floor, build.cudnn), build
        assert not matches(str(major(floor) + 1), build.cudnn), build


@pytest.mark.parametrize(
    ("name", "source"), [("tensorflow", "pypi"), ("onnxruntime", "pypi"), ("onnxruntime", "nuget")]
)
@pytest.mark.parametrize("platform", ["linux-64", "win-64"])
def test_tables_start_at_1_0_and_never_go_back_to_an_older_cuda(name, source, platform):
    gpu = sorted((b for b in builds(name, source, platform) if b.cuda), key=lambda b: parse_version(b.version))
    toolkits = [parse_version(build.cuda) for build in gpu]
    assert gpu[0].version == "1.0.0"
    assert toolkits == sorted(toolkits)


def test_tensorflow_on_windows_has_cuda_up_to_2_10_only():
    for build in builds("tensorflow", "pypi", "win-64"):
        assert bool(build.cuda) == matches(build.version, "<2.11"), build


@each_framework
def test_every_issue_and_constraint_is_narrowed_and_reads_as_a_sentence(name):
    framework = curated(name)
    assert all(constraint.scope.versions for constraint in framework.constraints)
    for issue in framework.issues:
        assert issue.scope.versions or issue.capabilities or issue.drivers or issue.glibc, issue.message
        assert issue.message.endswith("."), issue.message


def test_no_name_belongs_to_two_frameworks():
    database = Database()
    counts = Counter(alias for name in database.names for alias in {name, *database.framework(name).aliases})
    assert [alias for alias, count in counts.items() if count > 1] == []
