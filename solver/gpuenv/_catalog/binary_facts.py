"""What a build's files say about it: its CUDA, the cuDNN that it needs, and the GPUs that it has code for.

The files may be in a wheel or a conda package (`inspect_archives`) or installed (`inspect_installed`). Loose
libraries, such as an application's or an extension's, go through `inspect_libraries`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv._catalog.binaries.archives import Archive, InstalledFiles
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.library import Library, read_library
from gpuenv._catalog.binaries.scan import native_members, read_libraries, search
from gpuenv._catalog.database.load_steps import load_loading
from gpuenv._catalog.harvest.recipes import HarvestRecipe
from gpuenv._core.model import CodeTarget, major, parse_version
from gpuenv._core.nvidia.required_targets import required_code

_CUDNN_LIBRARY = re.compile(r"(?i)libcudnn[\w-]*\.so\.(\d+).*|cudnn\w*64_(\d+)\.dll")


@dataclass(frozen=True)
class BinaryFacts:
    """What was read in the files of one build."""

    libraries: Mapping[str, Library] = field(default_factory=dict)  # by path
    says_cpu: bool = False  # the build states that it is for the CPU, so its libraries were not read
    stated_cuda: str | None = None  # what the build says of itself
    compiled_cuda: str | None = None  # the newest release that wrote its GPU code
    imported_cuda: str | None = None  # the first release that has the libraries that it imports
    cudnn: str | None = None  # a specifier, from what the build says of itself or else from its imports

    @property
    def cuda(self) -> str | None:
        """The CUDA release by the best evidence that there is, or None if nothing points to CUDA."""
        return self.stated_cuda or self.compiled_cuda or self.imported_cuda

    @property
    def has_code(self) -> bool:
        """Whether any library holds GPU code."""
        return any(library.code for library in self.libraries.values())

    @property
    def code(self) -> tuple[frozenset[CodeTarget], ...]:
        """The sets of targets, of each of which a GPU must be able to load one."""
        return required_code(tuple(tuple(library.code.items()) for library in self.libraries.values()))


def inspect_archives(archives: Sequence[Archive], recipe: HarvestRecipe) -> BinaryFacts:
    """Read a framework's artifact, which comes first, and its companions. A damaged library raises BinaryError."""
    if search(archives[0], recipe.cpu):
        return BinaryFacts(says_cpu=True)
    libraries: dict[str, Library] = {}
    for archive in archives:
        libraries.update(sorted(read_libraries(archive, recipe.libraries).items()))
    return _with_statements(facts_of(libraries), archives[0], recipe)


def inspect_installed(paths: Iterable[str], recipe: HarvestRecipe) -> BinaryFacts:
    """Read the installed files of a framework, given with forward slashes. A damaged library is passed over."""
    files = InstalledFiles(paths)
    if search(files, recipe.cpu):
        return BinaryFacts(says_cpu=True)
    return _with_statements(inspect_libraries(native_members(files, recipe.libraries)), files, recipe)


def inspect_libraries(paths: Iterable[str | Path]) -> BinaryFacts:
    """Read libraries on disk, each once however many links lead to it. A damaged one is passed over."""
    libraries = {}
    for path in dict.fromkeys(map(os.path.realpath, paths)):
        with suppress(BinaryError):
            libraries[path] = read_library(Path(path))
    return facts_of(libraries)


def facts_of(libraries: Mapping[str, Library]) -> BinaryFacts:
    """Return what follows from the GPU code and the imports of some libraries."""
    imports = [name for library in libraries.values() for name in library.linkage.imports]
    imported = _imported_cuda(imports)
    toolkits = [library.toolkit for library in libraries.values() if library.toolkit]
    if imported:
        # A library may embed code that another major compiled. The runtime that it needs is the one that it imports.
        toolkits = [toolkit for toolkit in toolkits if major(toolkit) == major(imported)]
    return BinaryFacts(
        libraries=libraries,
        compiled_cuda=max(toolkits, key=parse_version, default=None),
        imported_cuda=imported,
        cudnn=_imported_cudnn(imports),
    )


def _with_statements(facts: BinaryFacts, archive: Archive, recipe: HarvestRecipe) -> BinaryFacts:
    """Add the versions of CUDA and cuDNN that the build states in the places that its recipe names."""
    if cuda := search(archive, recipe.cuda):
        facts = replace(facts, stated_cuda=cuda[0])
    if facts.cuda and (cudnn := search(archive, recipe.cudnn)):
        facts = replace(facts, cudnn=f"=={cudnn[0]}.*")
    return facts


def _imported_cuda(imports: Iterable[str]) -> str | None:
    """Return the CUDA release of the first import whose file name belongs to one release or major alone."""
    for name in imports:
        releases = load_loading().cudas(name) or load_loading().cudas(_original_name(name))
        if len(releases) == 1:
            return releases[0] if "." in releases[0] else f"{releases[0]}.0"
    return None


def _original_name(name: str) -> str:
    """Return the usual name of a library that was copied into a wheel: libcudart-1b201d85.so.12.4.127 is .so.12."""
    return re.sub(r"-[0-9a-f]{8,32}(\.dll|\.so\.\d+).*", r"\1", name)


def _imported_cudnn(imports: Iterable[str]) -> str | None:
    """Return a specifier for the major of cuDNN that is imported."""
    for name in imports:
        if found := _CUDNN_LIBRARY.fullmatch(name):
            return f"=={found[1] or found[2]}.*"
    return None
