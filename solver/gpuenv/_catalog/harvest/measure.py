"""From an opened artifact to its record."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.scan import read_libraries, search, shared_libraries
from gpuenv._catalog.database.measured import MeasuredLibrary, Record
from gpuenv._catalog.harvest.metadata import applying
from gpuenv._catalog.harvest.recipes import Distribution, HarvestRecipe, HarvestRecipes
from gpuenv._core.model import parse_version

_CUDNN = re.compile(r"(?i)libcudnn[\w-]*\.so\.(\d+).*|cudnn\w*64_(\d+)\.dll")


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
    recipe, pythons = recipes.recipe(listed.framework), listed.pythons or recipes.pythons[-1:]
    requires = applying(requirements, listed.platform, pythons, "")
    record = replace(listed, requires=requires)
    if (distribution and distribution.cpu) or listed.platform.startswith("osx") or search(archives[0], recipe.cpu):
        return record
    libraries = _libraries(archives, recipe, recipes)
    stated = search(archives[0], recipe.cuda)
    has_code = any(library.code for library in libraries)
    if not has_code and not stated:
        if _expects_code(record, recipes):
            raise BinaryError(f"Found no GPU code in {listed.artifact}; it is not where this gpuenv looks for it.")
        return record
    toolkits = [library.toolkit for library in libraries if library.toolkit]
    cuda = stated[0] if stated else max(toolkits, key=parse_version, default=None)
    if cuda is None:
        raise BinaryError(f"Cannot tell which CUDA built {listed.artifact}.")
    extras = {
        extra: added
        for extra in (distribution.extras if distribution else ())
        if (added := tuple(r for r in applying(requirements, listed.platform, pythons, extra) if r not in requires))
    }
    record = replace(record, cuda=cuda, extras=extras, libraries=libraries, owns=shared_libraries(archives))
    return replace(record, cudnn=_cudnn(record, archives[0], recipe, recipes))


def _expects_code(record: Record, recipes: HarvestRecipes) -> bool:
    """Whether its name or variant says that it is no CPU build."""
    named = re.search(r"cuda|gpu|cu\d", f"{record.package} {record.variant}")
    return bool(named or recipes.nvidia_packages.fullmatch(record.package))


def _libraries(
    archives: Sequence[Archive], recipe: HarvestRecipe, recipes: HarvestRecipes
) -> tuple[MeasuredLibrary, ...]:
    found: list[MeasuredLibrary] = []
    for archive in archives:
        for path, library in sorted(read_libraries(archive, recipe.libraries).items()):
            imports = tuple(sorted(filter(recipes.nvidia_libraries.fullmatch, library.linkage.imports)))
            code = tuple(sorted(library.code.items(), key=lambda entry: (-entry[1], sorted(entry[0]))))
            entry = MeasuredLibrary(PurePosixPath(path).name, code, imports, library.toolkit, library.linkage.glibc)
            if (code or imports) and entry._replace(name="") not in [other._replace(name="") for other in found]:
                found.append(entry)  # a wheel has no symbolic links, so it may hold one library under several names
    return tuple(found)


def _cudnn(record: Record, archive: Archive, recipe: HarvestRecipe, recipes: HarvestRecipes) -> str | None:
    """The best statement there is: a requirement, else what the build says of itself, else the import's major."""
    if recipes.cudnn_packages.fullmatch(record.package):
        return None
    for required in map(Requirement, sum(record.extras.values(), record.requires)):
        if recipes.cudnn_packages.fullmatch(required.name) and required.specifier:
            return _within_major(required.specifier)
    if stated := search(archive, recipe.cudnn):
        return f"=={stated[0]}.*"
    imported = (_CUDNN.fullmatch(name) for library in record.libraries for name in library.imports)
    return next((f"=={found[1] or found[2]}.*" for found in imported if found), None)


def _within_major(accepted: SpecifierSet) -> str:
    """Close an open range: each cuDNN major has other file names, so a build loads only the one it was made for."""
    floors = [parse_version(clause.version).major for clause in accepted if clause.operator in (">", ">=")]
    if floors and accepted.contains(f"{max(floors) + 1}.0"):
        return f"{accepted},<{max(floors) + 1}"
    return str(accepted)
