"""Loading `harvest.toml`: which distributions make up each framework, and where in them the facts are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from importlib.resources.abc import Traversable

from msgspec import field
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._base.validation import Parsed, one_of, parse_keys
from gpuenv._catalog.database.schema import (
    BytesRegex,
    MatrixFile,
    MatrixTable,
    MinorVersion,
    NonEmpty,
    Regex,
    SpecifierText,
    read_matrix,
)
from gpuenv._core.model import SOURCES


class Probe(MatrixTable):
    """A search in the members whose paths match `file`. The groups of `pattern`, joined by dots, are its answer."""

    file: str
    pattern: BytesRegex


@dataclass(frozen=True)
class Distribution:
    """A PyPI project under which a framework is published."""

    name: str
    versions: str
    cpu: bool  # it never holds GPU code, so its metadata says all
    companions: tuple[str, ...]  # distributions of the same version that complete it
    extras: tuple[str, ...]  # those that bring its CUDA libraries


@dataclass(frozen=True)
class HarvestRecipe:
    """How to measure one framework."""

    framework: str
    distributions: tuple[Distribution, ...]
    conda: tuple[str, ...]
    every_release: bool
    libraries: tuple[str, ...]  # globs for the libraries that may hold its GPU code
    cpu: tuple[Probe, ...]  # where a build says that it is for the CPU
    cuda: tuple[Probe, ...]  # where it states its CUDA
    cudnn: tuple[Probe, ...]

    def has_package(self, name: str) -> bool:
        """Tell whether a conda package or a canonical PyPI name is part of the framework."""
        return name in self.conda or any(name == part.name or name in part.companions for part in self.distributions)


@dataclass(frozen=True)
class HarvestRecipes:
    """Everything in `harvest.toml`."""

    frameworks: Mapping[str, HarvestRecipe]
    every_release_since: date
    pythons: tuple[str, ...]
    nvidia_packages: re.Pattern[str]
    cudnn_packages: re.Pattern[str]
    nvidia_libraries: re.Pattern[str]
    foreign_variants: re.Pattern[str]
    system_libraries: re.Pattern[str]
    folders: Mapping[str, re.Pattern[str]]  # by source
    packages: tuple[str, ...] = ()  # the GPU packages that are no frameworks and have bundled rows

    def recipe(self, framework: str) -> HarvestRecipe:
        """Return a framework's recipe, or raise InputError."""
        if framework not in self.frameworks:
            raise InputError(f"Cannot measure {framework}: the choices are {', '.join(self.frameworks)}.")
        return self.frameworks[framework]

    def is_tracked(self, package: str) -> bool:
        """Tell whether a requirement on this package belongs in a record: it is NVIDIA's or a framework's."""
        name = canonicalize_name(package)
        if self.nvidia_packages.fullmatch(name):
            return True
        return any(recipe.has_package(name) for recipe in self.frameworks.values())

    def is_gpu_related(self, package: str) -> bool:
        """Tell whether a requirement on this package belongs in an inspection: it is tracked or a GPU package."""
        name = canonicalize_name(package)
        return self.is_tracked(name) or name in self.packages or bool(re.search(r"-cu\d+$", name))


_ProjectName = Parsed[str, canonicalize_name]


class _DistributionEntry(MatrixTable):
    """A `Distribution` as the file has it. Its `versions` and `extras` default to the framework's."""

    name: _ProjectName
    versions: SpecifierText = ""
    cpu: bool = False
    companions: tuple[_ProjectName, ...] = ()
    extras: tuple[_ProjectName, ...] = ()


class _FrameworkEntry(MatrixTable):
    """A `HarvestRecipe` as the file has it."""

    name: str
    libraries: NonEmpty[str]
    versions: SpecifierText = ""
    extras: tuple[_ProjectName, ...] = ()
    distributions: tuple[_DistributionEntry, ...] = ()
    conda: tuple[str, ...] = ()
    every_release: bool = False
    cpu: tuple[Probe, ...] = ()
    cuda: tuple[Probe, ...] = ()
    cudnn: tuple[Probe, ...] = ()

    def to_recipe(self) -> HarvestRecipe:
        distributions = tuple(
            Distribution(
                name=entry.name,
                versions=entry.versions or self.versions,
                cpu=entry.cpu,
                companions=entry.companions,
                extras=entry.extras or self.extras,
            )
            for entry in self.distributions
        )
        return HarvestRecipe(
            framework=self.name,
            distributions=distributions,
            conda=self.conda,
            every_release=self.every_release,
            libraries=self.libraries,
            cpu=self.cpu,
            cuda=self.cuda,
            cudnn=self.cudnn,
        )


class _HarvestFile(MatrixFile):
    """The top of `harvest.toml`."""

    every_release_since: Parsed[date, date.fromisoformat]
    pythons: NonEmpty[MinorVersion]
    nvidia_packages: Regex
    cudnn_packages: Regex
    nvidia_libraries: Regex
    foreign_variants: Regex
    system_libraries: Regex
    packages: tuple[_ProjectName, ...] = ()
    folders: dict[str, Regex] = field(default_factory=dict)
    framework: tuple[_FrameworkEntry, ...] = ()

    def __post_init__(self) -> None:
        parse_keys("folders", self.folders, one_of(SOURCES))


def load_recipes(file: Traversable | None = None) -> HarvestRecipes:
    """Read `harvest.toml`: the bundled one, unless another is given."""
    matrix = read_matrix(file or files("gpuenv.matrices") / "harvest.toml", _HarvestFile)
    return HarvestRecipes(
        frameworks={entry.name: entry.to_recipe() for entry in matrix.framework},
        every_release_since=matrix.every_release_since,
        pythons=matrix.pythons,
        nvidia_packages=matrix.nvidia_packages,
        cudnn_packages=matrix.cudnn_packages,
        nvidia_libraries=matrix.nvidia_libraries,
        foreign_variants=matrix.foreign_variants,
        system_libraries=matrix.system_libraries,
        folders=matrix.folders,
        packages=matrix.packages,
    )
