"""Turning an opened wheel or conda package into its record in `measured/`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.scan import shared_libraries
from gpuenv._catalog.binary_facts import BinaryFacts, inspect_archives
from gpuenv._catalog.database.measured import MeasuredLibrary, Record
from gpuenv._catalog.harvest.metadata import applying
from gpuenv._catalog.harvest.recipes import Distribution, HarvestRecipes
from gpuenv._core.model import parse_version


def measure(
    listed: Record,
    distribution: Distribution | None,
    archives: Sequence[Archive],
    requirements: Sequence[Requirement],
    recipes: HarvestRecipes,
) -> Record:
    """Complete a record of which only the listing is known.

    `archives` are its artifact and then its companions. A conda package has no `distribution`.
    """
    pythons = listed.pythons or recipes.pythons[-1:]
    record = replace(listed, requires=applying(requirements, listed.platform, pythons, extra=""))
    if (distribution and distribution.cpu) or listed.platform.startswith("osx"):
        return record

    facts = inspect_archives(archives, recipes.recipe(listed.framework))
    if not facts.has_code and not facts.stated_cuda:
        if not facts.says_cpu and _expects_code(record, recipes):
            raise BinaryError(f"Found no GPU code in {listed.artifact}; it is not where this gpuenv looks for it.")
        return record
    # An import names only a major, which is too little for a record that others will rely on.
    cuda = facts.stated_cuda or facts.compiled_cuda
    if cuda is None:
        raise BinaryError(f"Cannot tell which CUDA built {listed.artifact}.")

    record = replace(
        record,
        cuda=cuda,
        extras=_extras(record, distribution, requirements, pythons),
        libraries=_libraries(facts, recipes),
        owns=shared_libraries(archives),
    )
    return replace(record, cudnn=_cudnn(record, facts, recipes))


def _expects_code(record: Record, recipes: HarvestRecipes) -> bool:
    """Tell whether a record's name or variant says that it is no CPU build."""
    named = re.search(r"cuda|gpu|cu\d", f"{record.package} {record.variant}")
    return bool(named or recipes.nvidia_packages.fullmatch(record.package))


def _extras(
    record: Record, distribution: Distribution | None, requirements: Sequence[Requirement], pythons: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Return what each of the extras that bring CUDA's libraries adds to a record's requirements."""
    if distribution is None:
        return {}
    extras = {}
    for extra in distribution.extras:
        with_extra = applying(requirements, record.platform, pythons, extra)
        if added := tuple(requirement for requirement in with_extra if requirement not in record.requires):
            extras[extra] = added
    return extras


def _libraries(facts: BinaryFacts, recipes: HarvestRecipes) -> tuple[MeasuredLibrary, ...]:
    """Return the libraries that hold GPU code or import one of NVIDIA's, each once."""
    found: dict[MeasuredLibrary, MeasuredLibrary] = {}
    for path, library in facts.libraries.items():
        imports = sorted(name for name in library.linkage.imports if recipes.nvidia_libraries.fullmatch(name))
        commonest_first = sorted(library.code.items(), key=lambda entry: (-entry[1], sorted(entry[0])))
        entry = MeasuredLibrary(
            name=PurePosixPath(path).name,
            code=tuple(commonest_first),
            imports=tuple(imports),
            toolkit=library.toolkit,
            glibc=library.linkage.glibc,
        )
        if entry.code or entry.imports:
            # A wheel has no symbolic links, so it may hold one library under several names.
            found.setdefault(entry._replace(name=""), entry)
    return tuple(found.values())


def _cudnn(record: Record, facts: BinaryFacts, recipes: HarvestRecipes) -> str | None:
    """Return the cuDNN that a build needs: by its requirements, or else by its binaries."""
    if recipes.cudnn_packages.fullmatch(record.package):
        return None
    for required in map(Requirement, record.all_requirements):
        if recipes.cudnn_packages.fullmatch(required.name) and required.specifier:
            return _within_major(required.specifier)
    return facts.cudnn


def _within_major(accepted: SpecifierSet) -> str:
    """Close an open range: each cuDNN major has other file names, so a build loads only the one it was made for."""
    floors = [parse_version(clause.version).major for clause in accepted if clause.operator in (">", ">=")]
    if floors and accepted.contains(f"{max(floors) + 1}.0"):
        return f"{accepted},<{max(floors) + 1}"
    return str(accepted)
