"""Deciding which of a package's libraries must load. The others are optional kernels, which never fail it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpuenv._core.gpu_packages.inspection import Inspection, NativeLibrary
from gpuenv._core.gpu_packages.profile import PackageProfile
from gpuenv._core.model import major, parse_version
from gpuenv._core.nvidia.required_targets import main_path

# Libraries of which one must load. Most groups have a single member.
Alternatives = tuple[NativeLibrary, ...]

_FOR_LATER_GPUS = 8  # a library that starts at this generation or later, beside one that starts earlier, is a fast path
_OTHER_MAKERS = re.compile(r"rocm|hip|xpu|sycl")
_NOT_LOADED = re.compile(r"(^|/)(tests?|examples?|benchmarks?|stubs)/")


class Selection(NamedTuple):
    """The outcome of a package's choice among its libraries by torch's CUDA."""

    library: NativeLibrary | None
    offered: tuple[str, ...]  # the releases of CUDA that it has a library for, oldest first


def needed_libraries(inspection: Inspection, profile: PackageProfile) -> list[Alternatives]:
    """Return the groups of libraries that a package needs, other than one that it selects by torch's CUDA."""
    libraries = inspection.libraries
    if profile.essential is None and not profile.one_of and not profile.selected:
        return _by_default(inspection)
    groups: list[Alternatives] = []
    for pattern in profile.essential or ():
        groups += [(library,) for library in matching(libraries, pattern)]
    for pattern in profile.one_of:
        if alternatives := matching(libraries, pattern):
            groups.append(alternatives)
    # A build that is laid out otherwise than the curated ones must not pass for want of anything to judge.
    if not groups and not profile.has_only_optional_kernels and not _selectable(libraries, profile):
        return _by_default(inspection)
    return list(dict.fromkeys(groups))


def select_library(inspection: Inspection, profile: PackageProfile, cuda: str) -> Selection:
    """Return the library that a package opens beside a torch for some CUDA."""
    by_cuda = _selectable(inspection.libraries, profile)
    offered = tuple(sorted(by_cuda, key=parse_version))
    # A conda package is built for one CUDA, and for the solver to put it beside any torch of that major.
    if cuda in by_cuda or (profile.selected_by == "minor" and inspection.manager == "pip"):
        return Selection(by_cuda.get(cuda), offered)
    same_major = [version for version in offered if major(version) == major(cuda)]
    earlier = [version for version in same_major if parse_version(version) < parse_version(cuda)]
    if earlier:
        return Selection(by_cuda[earlier[-1]], offered)
    return Selection(by_cuda[same_major[0]] if same_major else None, offered)


def with_linked(library: NativeLibrary, inspection: Inspection) -> list[NativeLibrary]:
    """Return a library and those of the same package that the loader brings in for it."""
    by_name = {base_name(other.path).lower(): other for other in inspection.libraries}
    found = [library]
    for loaded in found:
        for name in loaded.links:
            other = by_name.get(name.lower())
            if other and other not in found:
                found.append(other)
    return found


def base_name(path: str) -> str:
    """Return the last part of a path in a package."""
    return path.rpartition("/")[2]


def matching(libraries: Sequence[NativeLibrary], pattern: str) -> Alternatives:
    """Return the libraries that a glob names. A conda package has them in a folder of its own choice."""
    return tuple(library for library in libraries if fnmatchcase(f"/{library.path}", f"*/{pattern}"))


def _selectable(libraries: Sequence[NativeLibrary], profile: PackageProfile) -> dict[str, NativeLibrary]:
    """Return the libraries that a package selects among, by the CUDA in their names."""
    by_cuda = {}
    for pattern in profile.selected:
        for library in matching(libraries, pattern.format(cuda="[0-9][0-9][0-9]")):
            if digits := re.search(r"(\d\d)(\d)", base_name(library.path)):
                by_cuda[f"{digits[1]}.{digits[2]}"] = library
    return by_cuda


def _by_default(inspection: Inspection) -> list[Alternatives]:
    """Group the libraries of a package that has no curated list.

    Those whose paths differ only in digits, such as sm80 and sm90 or cuda12 and cuda13, are alternatives. Those for
    other makers' GPUs are left out, and so are fast paths for later GPUs than the rest of the package serves.
    """
    usable = [lib for lib in inspection.libraries if not _NOT_LOADED.search(lib.path) and not _is_for_other_maker(lib)]
    if _works_without_torch(inspection):
        usable = [library for library in usable if library.torch is None]
    groups: dict[str, list[NativeLibrary]] = {}
    for library in usable:
        groups.setdefault(re.sub(r"\d+[af]?", "", library.path), []).append(library)
    starts = {key: _first_generation(group) for key, group in groups.items()}
    earliest = min((start for start in starts.values() if start is not None), default=None)
    needed = []
    for key, group in groups.items():
        start = starts[key]
        is_fast_path = start is not None and earliest is not None and start > earliest and start >= _FOR_LATER_GPUS
        if not is_fast_path:
            needed.append(tuple(group))
    return needed


def _works_without_torch(inspection: Inspection) -> bool:
    """Tell whether a package's libraries for torch are only a bridge: it does not require torch, and has others."""
    if any(re.match(r"(py)?torch(?![\w-])", requirement) for requirement in inspection.requires):
        return False
    for_torch = [library for library in inspection.libraries if library.torch is not None]
    serving = [linked for library in for_torch for linked in with_linked(library, inspection) if not linked.code]
    others = [library for library in inspection.libraries if library not in (*for_torch, *serving)]
    own = [library for library in others if ".libs/" not in library.path]
    # Where all the GPU code is behind torch's interface, that is what the package is for.
    return any(library.code for library in own) or (bool(own) and not any(library.code for library in for_torch))


def _is_for_other_maker(library: NativeLibrary) -> bool:
    return not library.code and not library.cuda and bool(_OTHER_MAKERS.search(base_name(library.path)))


def _first_generation(libraries: Sequence[NativeLibrary]) -> int | None:
    """Return the oldest generation of GPUs that one of some libraries serves, or None if they have no GPU code."""
    starts = []
    for library in libraries:
        if sets := main_path(library.code):
            starts.append(max(min(target.capability.major for target in targets) for targets in sets))
    return min(starts, default=None)
