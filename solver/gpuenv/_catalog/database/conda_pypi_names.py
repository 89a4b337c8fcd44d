"""Loading `names.toml`: which PyPI projects a conda package supplies, so that pip does not install them again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources.abc import Traversable

from packaging.utils import canonicalize_name

from gpuenv._catalog.database.schema import Row, open_matrix


@dataclass(frozen=True)
class Names:
    """The exceptions to the rule that a Python package has one name on conda-forge and PyPI."""

    supplies: Mapping[str, tuple[str, ...]]  # by conda name
    suppliers: Mapping[str, str]  # by canonical PyPI name

    def pypi(self, conda_name: str, *, is_python: bool) -> tuple[str, ...]:
        """The canonical names of the PyPI projects in a conda package. `is_python`: whether it depends on Python."""
        default = (canonicalize_name(conda_name),) if is_python else ()
        return self.supplies.get(conda_name.lower(), default)

    def conda(self, pypi_name: str) -> str:
        """The package to ask conda for in place of a PyPI project. The channel may not have it."""
        name = canonicalize_name(pypi_name)
        return self.suppliers.get(name, name)


def load_names(file: Traversable) -> Names:
    supplies: dict[str, tuple[str, ...]] = {}
    suppliers: dict[str, str] = {}
    with open_matrix(file) as root:
        for kind in ("renamed", "part", "spelled", "unrelated"):
            for row in root.rows(kind):
                row.evidence()
                for package, projects in _entries(row, kind):
                    if package in supplies:
                        raise row.error(package, "is listed twice")
                    supplies[package] = projects
                    for project in projects if kind in ("renamed", "spelled") else ():
                        if suppliers.setdefault(project, package) != package:
                            raise row.error(package, f"and {suppliers[project]} both stand for {project}")
    return Names(supplies, suppliers)


def _entries(row: Row, kind: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    if kind in ("spelled", "unrelated"):
        for package in row.many("conda", str.lower, required=True):
            yield package, (_project(package),) if kind == "spelled" else ()
    else:
        table = row.table("packages")
        for package in table:
            yield package.lower(), table.many(package, _project, required=True)


def _project(text: str) -> str:
    return canonicalize_name(text, validate=True)
