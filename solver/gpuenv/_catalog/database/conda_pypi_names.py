"""Translating package names between conda-forge and PyPI. `names_file` reads the exceptions from `names.toml`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Names:
    """The exceptions to the rule that a Python package has one name on conda-forge and PyPI."""

    supplies: Mapping[str, tuple[str, ...]]  # by conda name
    suppliers: Mapping[str, str]  # by canonical PyPI name

    def pypi(self, conda_name: str, *, is_python: bool) -> tuple[str, ...]:
        """Return the canonical names of the PyPI projects in a conda package.

        `is_python` says whether the package depends on Python.
        """
        default = (canonicalize_name(conda_name),) if is_python else ()
        return self.supplies.get(conda_name.lower(), default)

    def conda(self, pypi_name: str) -> str:
        """Return the package to ask conda for in place of a PyPI project. The channel may not have it."""
        name = canonicalize_name(pypi_name)
        return self.suppliers.get(name, name)
