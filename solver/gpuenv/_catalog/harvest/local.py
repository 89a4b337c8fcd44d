"""Measuring a wheel or a conda package on disk: its CUDA, its cuDNN and the GPUs that it has code for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from gpuenv._base.errors import InputError
from gpuenv._base.simple_index import Link
from gpuenv._catalog.binaries.archives import CondaArchive, WheelArchive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.database.measured import Record
from gpuenv._catalog.harvest.artifacts import check_artifact_name, open_local, read_conda_index
from gpuenv._catalog.harvest.measure import measure
from gpuenv._catalog.harvest.metadata import conda_requirements, wheel_requirements
from gpuenv._catalog.harvest.recipes import HarvestRecipes, load_recipes
from gpuenv._catalog.harvest.wheels import PublishedWheels, offers, parse_wheels
from gpuenv._catalog.wheel_metadata import metadata_of_wheel
from gpuenv._core.model import PLATFORMS, parse_version


def measure_file(path: Path, source: str = "pypi", *, recipes: HarvestRecipes | None = None) -> Record:
    """Return the record of one file. `source` says where a wheel is offered; a conda package's is always conda."""
    recipes = recipes or load_recipes()
    check_artifact_name(path)
    file, digest = open_local(path, None)
    with file:
        if path.suffix == ".whl":
            record = _measure_wheel(path, file, source, recipes)
        else:
            record = _measure_conda_package(path, recipes)
    return replace(record, sha256=digest, size=path.stat().st_size)


def listed_record(framework: str, source: str, parts: Sequence[PublishedWheels]) -> Record:
    """Return what the file names say of a distribution and its companions, all of which must be installable."""
    wheel = parts[0].wheel
    # The oldest glibc, or on a Mac the oldest macOS, that all the parts run on.
    floor = max((part.floor for part in parts if part.floor), key=parse_version, default=None)
    return Record(
        framework=framework,
        package=wheel.package,
        version=wheel.version,
        source=source,
        platform=wheel.platform,
        artifact=wheel.link.filename,
        sha256=wheel.link.sha256 or "",
        variant=wheel.variant,
        yanked=any(part.yanked for part in parts),
        pythons=_common_pythons(parts),
        glibc=floor if wheel.platform.startswith("linux") else None,
        macos=floor if wheel.platform.startswith("osx") else None,
    )


def _common_pythons(parts: Sequence[PublishedWheels]) -> tuple[str, ...]:
    """Return the Pythons that all the parts have a wheel for.

    An empty result is read as "any Python". Parts that share no Python give one too, and the resolver refuses those.
    """
    limits = [part.pythons for part in parts if part.pythons]
    if not limits:
        return ()
    return tuple(python for python in limits[0] if all(python in limit for limit in limits))


def _measure_wheel(path: Path, file: IO[bytes], source: str, recipes: HarvestRecipes) -> Record:
    """Measure a wheel, after finding by its name which framework and platform it is for."""
    archive = WheelArchive(path.name, file)
    link = Link(path.name, path.absolute().as_uri(), requires_python=metadata_of_wheel(archive).requires_python)
    found = offers(parse_wheels(link, recipes.pythons))
    if not found or found[0].wheel.is_pure:
        raise InputError(f"{path.name} is not named as a wheel for ordinary CPython on {', '.join(PLATFORMS)}.")
    wheel = found[0].wheel
    if recipes.foreign_variants.fullmatch(wheel.variant or ""):
        raise InputError(f"{path.name} is built for another maker's GPUs.")
    for recipe in recipes.frameworks.values():
        for distribution in recipe.distributions:
            if distribution.name == wheel.package:
                listed = listed_record(recipe.framework, source, found[:1])
                return measure(listed, distribution, [archive], wheel_requirements(archive, recipes), recipes)
    raise InputError(f"{wheel.package} is not part of a framework that gpuenv knows.")


def _measure_conda_package(path: Path, recipes: HarvestRecipes) -> Record:
    """Measure a conda package, after finding in its index.json which framework and platform it is for."""
    archive = CondaArchive(path)
    index = read_conda_index(archive)
    recipe = next((recipe for recipe in recipes.frameworks.values() if index.name in recipe.conda), None)
    if recipe is None:
        raise InputError(f"{index.name} is not part of a framework that gpuenv knows.")
    if index.platform not in PLATFORMS:
        raise InputError(f"{path.name} is for {index.platform}, which is not one of {', '.join(PLATFORMS)}.")

    try:
        version = parse_version(index.version).public
    except ValueError as error:
        raise BinaryError(f"Cannot read {path.name}: its info/index.json is invalid ({error!r}).") from None
    listed = Record(
        framework=recipe.framework,
        package=index.name,
        version=version,
        source="conda",
        platform=index.platform,
        artifact=path.name,
        sha256="",
        variant=index.build,
        pythons=index.pythons,
        glibc=index.floor("__glibc"),
        macos=index.floor("__osx"),
    )
    return measure(listed, None, [archive], conda_requirements(index.depends, recipes.is_tracked), recipes)
