"""Loading `harvest.toml`: which distributions make up each framework, and where in them the facts are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from importlib.resources.abc import Traversable

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database.schema import Row, minor_version, open_matrix, specifier
from gpuenv._core.model import SOURCES


@dataclass(frozen=True)
class Probe:
    """A search in the members whose paths match `file`. The groups of `pattern`, joined by dots, are its answer."""

    file: str
    pattern: re.Pattern[bytes]


@dataclass(frozen=True)
class Distribution:
    name: str
    versions: str
    cpu: bool  # it never holds GPU code, so its metadata says all
    companions: tuple[str, ...]  # distributions of the same version that complete it
    extras: tuple[str, ...]  # those that bring its CUDA libraries


@dataclass(frozen=True)
class HarvestRecipe:
    framework: str
    distributions: tuple[Distribution, ...]
    conda: tuple[str, ...]
    every_release: bool
    libraries: tuple[str, ...]
    cpu: tuple[Probe, ...]
    cuda: tuple[Probe, ...]
    cudnn: tuple[Probe, ...]


@dataclass(frozen=True)
class HarvestRecipes:
    frameworks: Mapping[str, HarvestRecipe]
    every_release_since: date
    pythons: tuple[str, ...]
    nvidia_packages: re.Pattern[str]
    cudnn_packages: re.Pattern[str]
    nvidia_libraries: re.Pattern[str]
    foreign_variants: re.Pattern[str]
    folders: Mapping[str, re.Pattern[str]]  # by source

    def recipe(self, framework: str) -> HarvestRecipe:
        if framework not in self.frameworks:
            raise InputError(f"Cannot measure {framework}: the choices are {', '.join(self.frameworks)}.")
        return self.frameworks[framework]

    def is_tracked(self, package: str) -> bool:
        """Whether a requirement on this package belongs in a record."""
        name = canonicalize_name(package)
        return bool(self.nvidia_packages.fullmatch(name)) or any(
            name in recipe.conda or any(name == d.name or name in d.companions for d in recipe.distributions)
            for recipe in self.frameworks.values()
        )


def load_recipes(file: Traversable | None = None) -> HarvestRecipes:
    with open_matrix(file or files("gpuenv.matrices") / "harvest.toml") as root:
        return HarvestRecipes(
            frameworks={recipe.framework: recipe for recipe in map(_recipe, root.rows("framework"))},
            every_release_since=root.one("every_release_since", date.fromisoformat),
            pythons=root.many("pythons", minor_version, required=True),
            nvidia_packages=root.one("nvidia_packages", _pattern),
            cudnn_packages=root.one("cudnn_packages", _pattern),
            nvidia_libraries=root.one("nvidia_libraries", _pattern),
            foreign_variants=root.one("foreign_variants", _pattern),
            folders=root.mapping("folders", SOURCES, _pattern),
        )


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _probes(row: Row, key: str) -> tuple[Probe, ...]:
    return tuple(
        Probe(probe.one("file", str), re.compile(probe.one("pattern", _pattern).pattern.encode()))
        for probe in row.rows(key)
    )


def _recipe(row: Row) -> HarvestRecipe:
    versions, extras = row.maybe("versions", specifier) or "", row.many("extras", canonicalize_name)
    return HarvestRecipe(
        framework=row.one("name", str),
        distributions=tuple(
            Distribution(
                name=entry.one("name", canonicalize_name),
                versions=entry.maybe("versions", specifier) or versions,
                cpu=entry.flag("cpu"),
                companions=entry.many("companions", canonicalize_name),
                extras=entry.many("extras", canonicalize_name) or extras,
            )
            for entry in row.rows("distributions")
        ),
        conda=row.many("conda", str),
        every_release=row.flag("every_release"),
        libraries=row.many("libraries", str, required=True),
        cpu=_probes(row, "cpu"),
        cuda=_probes(row, "cuda"),
        cudnn=_probes(row, "cudnn"),
    )
