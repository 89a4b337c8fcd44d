"""What is shipped, and what it may import and name."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path
from urllib.parse import urlsplit

import grimp
import pytest
import yaml
from packaging.requirements import Requirement
from pip._internal.models.index import PyPI

import gpuenv

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "solver" / "gpuenv"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RECIPE = yaml.safe_load((ROOT / "recipe" / "recipe.yaml").read_text())


def files_under(folder, prefix):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {f"{prefix}/{path.as_posix()}" for path in found if "__pycache__" not in path.parts and path.name[0] != "."}


def test_exactly_what_the_wheel_holds(built_wheel):
    info = f"conda_gpuenv-{PROJECT['version']}.dist-info/"
    with zipfile.ZipFile(built_wheel) as wheel:
        held = {name for name in wheel.namelist() if not name.startswith(info)}
        entry_points = wheel.read(f"{info}entry_points.txt").decode()
    assert held == files_under(PACKAGE, "gpuenv") | files_under(ROOT / "matrices", "gpuenv/matrices")
    assert held >= {
        "gpuenv/py.typed",
        "gpuenv/_environment/verify/self-tests/check_torch.py",
        "gpuenv/matrices/cuda.toml",
    }
    assert "[conda]\ngpuenv = gpuenv._plugin" in entry_points


def test_there_is_one_version():
    assert RECIPE["context"]["version"] == PROJECT["version"] == gpuenv.__version__


def test_the_recipe_runs_on_what_the_project_requires():
    run = {found.name: found for found in map(Requirement, RECIPE["requirements"]["run"])}
    assert run.pop("python").specifier == PROJECT["requires-python"]
    for only_from_conda in ("conda", "conda-libmamba-solver", "libmambapy"):
        del run[only_from_conda]
    assert set(run.values()) == set(map(Requirement, PROJECT["dependencies"]))


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def test_only_the_renderer_imports_rich():
    assert [path for path in PACKAGE.rglob("*.py") if "rich" in imports(path)] == [PACKAGE / "_cli" / "render.py"]


def test_a_plan_as_json_imports_nothing_heavy():
    script = """
import sys
from gpuenv._cli.main import main
assert main("plan --json --framework torch --gpu T4 --driver 580 --platform linux-64".split()) == 0
print(sorted({"rich", "yaml", "requests"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_no_tracked_file_names_a_registry_host():
    """A site's mirror is honoured only if every address comes from the user's own settings."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    hosts = [urlsplit(PyPI.simple_url).hostname, PyPI.file_storage_domain]
    names = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    tracked = [path for name in names.split("\0") if (path := ROOT / name).is_file()]
    assert tracked
    assert [path for path in tracked if any(host.encode() in path.read_bytes().lower() for host in hosts)] == []


def test_no_modules_import_each_other():
    """Imports inside functions count too, so none can hide a cycle."""
    graph = grimp.build_graph("gpuenv", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
