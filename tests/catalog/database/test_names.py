from importlib.resources import files
from pathlib import Path

import pytest

from gpuenv._base.errors import DatabaseError
from gpuenv._catalog.database.conda_pypi_names import Names
from gpuenv._catalog.database.names_file import load_names

HEADER = 'schema = 1\n[evidence.page]\nkind = "reported"\nurl = "https://example.org/names"\n'


@pytest.fixture(scope="module")
def names() -> Names:
    return load_names(files("gpuenv.matrices") / "names.toml")


@pytest.mark.parametrize(
    ("package", "is_python", "projects"),
    [
        ("numpy", True, ("numpy",)),
        ("Not_Listed.Here", True, ("not-listed-here",)),
        ("pytorch", True, ("torch",)),
        ("matplotlib-base", True, ("matplotlib",)),
        ("py-opencv", True, ("opencv-python", "opencv-python-headless")),
        ("huggingface_hub", True, ("huggingface-hub",)),
        ("python-xxhash", True, ("xxhash",)),
        ("xxhash", False, ()),
        ("tzdata", False, ()),
        ("glib", True, ()),
        ("iris", True, ("scitools-iris",)),
    ],
)
def test_projects_that_a_conda_package_supplies(names, package, is_python, projects):
    assert names.pypi(package, is_python=is_python) == projects


@pytest.mark.parametrize(
    ("project", "package"),
    [
        ("Pillow", "pillow"),
        ("torch", "pytorch"),
        ("opencv_python_headless", "py-opencv"),
        ("graphviz", "python-graphviz"),
        ("ruamel-yaml", "ruamel.yaml"),
        ("matplotlib", "matplotlib"),
    ],
)
def test_package_to_ask_conda_for(names, project, package):
    assert names.conda(project) == package


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ('[[renamed]]\npackages = { a = ["b"] }', "'evidence' is missing"),
        ('[[renamed]]\nevidence = ["page"]\npackages = { a = "b" }', "'a' must be a list"),
        ('[[part]]\nevidence = ["page"]\npackages = { a = ["b>=1"] }', "'a' is invalid"),
        ('[[renamed]]\nevidence = ["page"]\npackages = { a = ["c"], b = ["C"] }', "'b' and a both stand for c"),
        ('[[unrelated]]\nevidence = ["page"]\nconda = ["a", "a"]', "'a' is listed twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path: Path, rows, complaint):
    file = tmp_path / "names.toml"
    file.write_text(HEADER + rows)
    with pytest.raises(DatabaseError, match=complaint):
        load_names(file)
