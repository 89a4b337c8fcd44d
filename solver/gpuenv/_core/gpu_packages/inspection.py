"""What was read in the files of one wheel, conda package or installed package."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuenv._core.nvidia.required_targets import Counts


@dataclass(frozen=True, kw_only=True)
class NativeLibrary:
    """One library of a package that holds GPU code, or that uses NVIDIA's libraries or torch's."""

    path: str  # as installed under site-packages, or under the prefix for a conda package's other files
    code: Counts = ()  # how many of its fat binaries hold each set of targets
    cuda: str | None = None  # the major.minor that built it, also where the runtime is linked statically
    links: tuple[str, ...] = ()  # the libraries that the loader must find for it, but for those of every system
    opens: tuple[str, ...] = ()  # NVIDIA's libraries that it names without linking them, and so may open as it runs
    search_paths: tuple[str, ...] = ()  # its RPATH or RUNPATH
    glibc: str | None = None
    # The releases of torch that it loads with, as a specifier. None if it does not use torch's libraries.
    torch: str | None = None
    is_torch_estimated: bool = False  # `torch` rests on the upload day or on the nearest fit, which proves nothing
    torch_abi: Literal["cxx11", "pre-cxx11"] | None = None  # the C++ ABI that torch must have, if its symbols tell


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The facts about one build of a package. One with no `libraries` was read, and has nothing for a GPU."""

    name: str  # canonical
    version: str  # with its local part, if it has one
    manager: Literal["conda", "pip"]
    platform: str
    artifact: str | None = None  # the file name of the wheel or conda package; None for installed files
    sha256: str | None = None
    uploaded: str | None = None  # the day, as 2026-01-31
    pythons: tuple[str, ...] = ()  # the minors that this release has such a build for; empty when any will do
    glibc: str | None = None  # by its tag or its dependencies
    requires: tuple[str, ...] = ()  # on frameworks, NVIDIA's packages and other GPU packages, without markers
    libraries: tuple[NativeLibrary, ...] = ()
    provides: tuple[str, ...] = ()  # the paths of all the shared libraries that it installs
    compilers: tuple[tuple[str, str], ...] = ()  # the path and the CUDA release of each ptxas or nvcc that it holds
    is_empty: bool = False  # a placeholder, with no code at all
    kernel_files: int = 0  # cubins, fat binaries and PTX in files of their own, whose targets are not read
    source_files: int = 0  # CUDA sources, which it may compile as it runs


@dataclass(frozen=True, kw_only=True)
class Release:
    """The wheels that an index lists for one release on one platform, whether they were inspected or not."""

    version: str
    platform: str
    uploaded: str | None = None  # the day, as 2026-01-31
    pythons: tuple[str, ...] = ()  # empty when any will do
    glibc: str | None = None  # by its tags
    yanked: bool = False


@dataclass(frozen=True)
class PackageRows:
    """What the database has on one package, the oldest release first."""

    inspections: tuple[Inspection, ...] = ()
    releases: tuple[Release, ...] = ()
