"""Turning the contents of a package into its `Inspection`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv._catalog.binaries.library import Library
from gpuenv._catalog.binaries.scan import installed_path, is_native
from gpuenv._catalog.binary_facts import facts_of
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.load_steps import load_loading
from gpuenv._catalog.database.measured import format_counts, parse_counts
from gpuenv._catalog.harvest.recipes import HarvestRecipes
from gpuenv._catalog.inspection.contents import Contents, NativeFile
from gpuenv._catalog.inspection.torch_use import TorchUse, pair_with_torch, torch_use
from gpuenv._core.facts import CudaFacts
from gpuenv._core.gpu_packages.inspection import Inspection, NativeLibrary
from gpuenv._core.model import parse_version

_MACHINES = {"linux-64": ("linux", "x86-64"), "linux-aarch64": ("linux", "arm64"), "win-64": ("win", "x86-64")}
_KERNEL_FILES = (".cubin", ".fatbin", ".ptx")
_METADATA = re.compile(r"([^/]+\.(dist|egg)-info|info)/.*")


@dataclass(frozen=True)
class Reading:
    """An inspection before it is paired with torch. Unlike the pairing, this never changes for the same files."""

    inspection: Inspection
    torch_uses: Mapping[str, TorchUse]  # by the path of the library


def has_no_code(sizes: Mapping[str, int]) -> bool:
    """Tell whether a package's files, given with their sizes, are all metadata or empty."""
    return all(not size or _METADATA.fullmatch(installed_path(name)) for name, size in sizes.items())


def describe(
    listed: Inspection, names: Collection[str], contents: Contents, recipes: HarvestRecipes, cuda: CudaFacts
) -> Reading:
    """Complete an inspection of which only the metadata is known. `names` are all of the package's files."""
    files = {}
    for name, file in contents.native.items():
        linkage = file.library.linkage
        if (linkage.system, linkage.machine) == _MACHINES.get(listed.platform):  # a wheel may serve several
            files[installed_path(name)] = file

    own_symbols = frozenset().union(*(file.defines for file in files.values()))
    uses = {}
    libraries = {}
    for path, file in sorted(files.items()):
        linkage = file.library.linkage
        if use := torch_use(linkage.imports, file.needs - own_symbols, linkage.system):
            uses[path] = use
        libraries[path] = _native_library(path, file, recipes, cuda)

    relevant = set(uses)
    for path, library in libraries.items():
        if library.code or library.opens or any(map(recipes.nvidia_libraries.fullmatch, library.links)):
            relevant.add(path)
    relevant = _with_dependents(relevant, files)
    inspection = replace(
        listed,
        libraries=tuple(libraries[path] for path in sorted(relevant)),
        provides=_provided(names, files, relevant),
        compilers=tuple(sorted((installed_path(name), release) for name, release in contents.compilers.items())),
        kernel_files=sum(name.endswith(_KERNEL_FILES) for name in names),
        source_files=sum(name.endswith(".cu") for name in names),
    )
    return Reading(inspection, uses)


def _provided(names: Iterable[str], files: Mapping[str, NativeFile], described: Collection[str]) -> tuple[str, ...]:
    """Return the paths of the shared libraries, without the extension modules that nothing links or describes."""
    linked = {name.lower() for file in files.values() for name in file.library.linkage.imports}
    provided = set(described)
    for path in map(installed_path, filter(is_native, names)):
        name = PurePosixPath(path).name.lower()
        if name.startswith("lib") or name.endswith(".dll") or name in linked:
            provided.add(path)
    return tuple(sorted(provided))


def _with_dependents(paths: Collection[str], files: Mapping[str, NativeFile]) -> set[str]:
    """Add the libraries of the package that link any of these, directly or not."""
    found = set(paths)
    waiting = list(paths)
    while waiting:
        needed = waiting.pop()
        names = {PurePosixPath(needed).name, files[needed].library.linkage.soname}
        for path, file in files.items():
            if path not in found and not names.isdisjoint(file.library.linkage.imports):
                found.add(path)
                waiting.append(path)
    return found


def _native_library(path: str, file: NativeFile, recipes: HarvestRecipes, cuda: CudaFacts) -> NativeLibrary:
    """Describe one library, but for its pairing with torch."""
    linkage = file.library.linkage
    links = []
    for name in linkage.imports:
        is_everywhere = recipes.system_libraries.fullmatch(name) or load_loading().windows.fullmatch(name)
        if not is_everywhere and name not in linkage.delayed:
            links.append(name)
    not_opened = {name.lower() for name in (*links, PurePosixPath(path).name, linkage.soname or "")}
    opens = set()
    for name in (*file.names, *linkage.delayed):
        is_template = "%" in name or "{" in name
        if recipes.nvidia_libraries.fullmatch(name) and name.lower() not in not_opened and not is_template:
            opens.add(name)
    return NativeLibrary(
        path=path,
        code=parse_counts(format_counts(file.library.code.items())),  # in the order that a stored row has
        cuda=_cuda_of(file.library, cuda),
        links=tuple(links),
        opens=tuple(sorted(opens)),
        search_paths=linkage.runpath or linkage.rpath,
        glibc=linkage.glibc,
    )


def _cuda_of(library: Library, cuda: CudaFacts) -> str | None:
    """Return the CUDA that built a library: by its cubins, else by its PTX, else by the runtime that it links."""
    if library.toolkit is None:
        isas = [parse_version(target.isa) for targets in library.code for target in targets if target.isa]
        writers = [toolkit.version for toolkit in cuda.toolkits if isas and parse_version(toolkit.ptx) >= max(isas)]
        library = replace(library, toolkit=min(writers, key=parse_version, default=None))
    return facts_of({"": library}).cuda


def with_torch(reading: Reading, recipes: HarvestRecipes, database: Database) -> Inspection:
    """Return an inspection in which each library that uses torch says which releases it loads with."""
    inspection = reading.inspection
    if not reading.torch_uses:
        return inspection
    declared = SpecifierSet()
    for requirement in map(Requirement, inspection.requires):
        if recipes.recipe("torch").has_package(requirement.name):
            declared &= requirement.specifier
    known = list(database.torch_symbols.values())
    pairings = pair_with_torch(reading.torch_uses, declared, inspection.uploaded, known)
    libraries = []
    for library in inspection.libraries:
        if pairing := pairings.get(library.path):
            abi = reading.torch_uses[library.path].abi
            library = replace(library, torch=pairing.specifier, is_torch_estimated=pairing.is_estimated, torch_abi=abi)
        libraries.append(library)
    return replace(inspection, libraries=tuple(libraries))
