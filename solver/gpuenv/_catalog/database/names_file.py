"""Loading `names.toml`: which PyPI projects a conda package supplies, so that pip does not install them again."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources.abc import Traversable
from typing import NamedTuple

from msgspec import field
from packaging.utils import canonicalize_name

from gpuenv._base.validation import Parsed
from gpuenv._catalog.database.conda_pypi_names import Names
from gpuenv._catalog.database.schema import CitedRow, MatrixFile, NonEmpty, field_error, read_matrix


def _project_name(text: str) -> str:
    return canonicalize_name(text, validate=True)


class _MappingRow(CitedRow):
    """Conda packages, each with the PyPI projects that it supplies."""

    packages: dict[str, NonEmpty[Parsed[str, _project_name]]] = field(default_factory=dict)


class _ListRow(CitedRow):
    """Conda packages of which the kind of row says all."""

    conda: NonEmpty[Parsed[str, str.lower]]


class _NamesFile(MatrixFile):
    """The top of `names.toml`."""

    renamed: tuple[_MappingRow, ...] = ()  # conda's name for a project
    part: tuple[_MappingRow, ...] = ()  # a piece or a variant of the project, so not the package to ask for
    spelled: tuple[_ListRow, ...] = ()  # it differs from the canonical name in punctuation alone
    unrelated: tuple[_ListRow, ...] = ()  # it depends on Python, and yet supplies no PyPI project


class _Entry(NamedTuple):
    """What one row says of one conda package."""

    row: str  # for errors
    package: str
    projects: tuple[str, ...]
    stands_for_them: bool  # conda is asked for it in place of those projects


def load_names(file: Traversable) -> Names:
    """Read the file, and check that no package or project is listed twice."""
    supplies: dict[str, tuple[str, ...]] = {}
    suppliers: dict[str, str] = {}
    for entry in _entries(read_matrix(file, _NamesFile)):
        where = f"{file}, {entry.row}"
        if entry.package in supplies:
            raise field_error(where, entry.package, "is listed twice")
        supplies[entry.package] = entry.projects
        if entry.stands_for_them:
            for project in entry.projects:
                if suppliers.setdefault(project, entry.package) != entry.package:
                    raise field_error(where, entry.package, f"and {suppliers[project]} both stand for {project}")
    return Names(supplies, suppliers)


def _entries(matrix: _NamesFile) -> Iterator[_Entry]:
    """Yield each conda package of the four kinds of row."""
    for kind, rows in (("renamed", matrix.renamed), ("part", matrix.part)):
        for number, row in enumerate(rows, 1):
            for package, projects in row.packages.items():
                yield _Entry(f"{kind} {number}", package.lower(), projects, stands_for_them=kind == "renamed")
    for number, spelled in enumerate(matrix.spelled, 1):
        for package in spelled.conda:
            yield _Entry(f"spelled {number}", package, (canonicalize_name(package),), stands_for_them=True)
    for number, unrelated in enumerate(matrix.unrelated, 1):
        for package in unrelated.conda:
            yield _Entry(f"unrelated {number}", package, (), stands_for_them=False)
