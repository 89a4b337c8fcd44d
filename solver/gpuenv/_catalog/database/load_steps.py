"""Loading `loading.toml`: the names of NVIDIA's libraries, and how each framework goes about loading them.

docs/doctor.md describes the fields.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from msgspec import field

from gpuenv._catalog.database.schema import (
    BytesRegex,
    CitedRow,
    CitedScopedRow,
    MatrixFile,
    MatrixTable,
    NonEmpty,
    Regex,
    ScopedRow,
    VersionText,
    read_matrix,
)
from gpuenv._catalog.harvest.recipes import Probe
from gpuenv._core.model import major
from gpuenv._core.nvidia.package_names import LAST_SUFFIXED, wheel_name


@dataclass(frozen=True)
class Component:
    """One of NVIDIA's libraries, such as cuBLAS, and the packages that hold it."""

    name: str
    wheel: str
    conda: str
    separate: bool  # released apart from the toolkit

    def package(self, cuda: str) -> str:
        """Return the name of its wheel for a CUDA release."""
        return wheel_name(self.wheel, major(cuda), separate=self.separate)

    def folder(self, cuda: str, system: str) -> str:
        """Return where its wheel puts it, under site-packages."""
        if self.separate or major(cuda) <= LAST_SUFFIXED:  # later wheels of the toolkit share one folder
            return f"nvidia/{self.wheel.replace('-', '_')}/{'bin' if system == 'win' else 'lib'}"
        return f"nvidia/cu{major(cuda)}/{'bin/x86_64' if system == 'win' else 'lib'}"


class Parts(CitedRow):
    """The sub-libraries that one release of a library, such as cuDNN 9, opens while it runs."""

    of: str
    version: VersionText
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


class Common(CitedRow):
    """A library that is not NVIDIA's and is often missing, with the package that supplies it."""

    files: Regex
    name: str
    conda: str
    installer: str | None = None


class LoadStep(ScopedRow):
    """One thing that a framework loads, on import or on its first use of the GPU."""

    gpu: bool = False  # it happens on the first use of the GPU, so the import does not depend on it
    preloads: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    stated: Probe | None = None
    searches: bool = False
    if_source: Probe | None = None
    if_failing: str | None = None
    if_called: str | None = None


class CpuNeed(CitedScopedRow):
    """An instruction set without which some builds crash."""

    feature: str
    if_source: Probe | None = None


class Compiler(CitedRow):
    """A compiler that a framework runs for one of its features."""

    use: str
    beside: str | None = None
    c: tuple[str, ...] = ()
    ptxas: tuple[str, ...] = ()


class App(MatrixTable):
    """The files by which a framework is found in an application that has no Python."""

    core: NonEmpty[str]
    gpu: NonEmpty[str]
    opens: NonEmpty[str]
    nuget_cpu: str
    nuget_gpu: str


class LoadProfile(CitedRow):
    """How one framework loads."""

    name: str
    module: str
    steps: tuple[LoadStep, ...] = field(default=(), name="step")
    folders: tuple[str, ...] = ()
    extended_through: Regex | None = None
    interface: BytesRegex | None = None
    in_step: tuple[str, ...] = ()
    switches: dict[str, Regex] = field(default_factory=dict)
    on_request: str | None = None
    cpu: tuple[CpuNeed, ...] = ()
    compilers: tuple[Compiler, ...] = field(default=(), name="compiler")
    app: App | None = None


@dataclass(frozen=True)
class Loading:
    """Everything in `loading.toml`."""

    driver: re.Pattern[str]
    symbols: re.Pattern[bytes]
    windows: re.Pattern[str]
    components: Mapping[str, Component]
    releases: Mapping[str, tuple[str, ...]]  # file names, by a CUDA major or minor
    parts: tuple[Parts, ...]
    common: tuple[Common, ...]
    frameworks: Mapping[str, LoadProfile]

    def component(self, name: str) -> Component | None:
        """Return the library of NVIDIA's that a file or a symbol is part of."""
        stem = name.lower().removeprefix("lib")
        fitting = (component for component in self.components.values() if stem.startswith(component.name.lower()))
        return max(fitting, key=lambda component: len(component.name), default=None)

    def cudas(self, name: str) -> list[str]:
        """Return the CUDA releases that have a file of this name."""
        return [cuda for cuda, names in self.releases.items() if name.lower() in map(str.lower, names)]

    def file_name(self, component: str, cuda: str, system: str) -> str | None:
        """Return the name of a component's library in a CUDA release."""
        names = self.releases.get(cuda) or self.releases.get(str(major(cuda)), ())
        start = f"{component}64_" if system == "win" else f"lib{component}.so"
        return next((name for name in names if name.startswith(start)), None)

    def package_of(self, name: str) -> Common | None:
        """Return the common library that a file belongs to."""
        return next((common for common in self.common if common.files.fullmatch(name)), None)


def library_name(stem: str, number: str, system: str) -> str:
    """Return a file name in NVIDIA's style, such as libcudnn.so.9 or cudnn64_9.dll."""
    return f"{stem}64_{number}.dll" if system == "win" else f"lib{stem}.so.{number}"


class _ComponentEntry(MatrixTable):
    """A `Component` as the file has it, under its name."""

    wheel: str
    conda: str
    separate: bool = False


class _ReleaseRow(CitedRow):
    """The file names of the libraries of one CUDA major or minor."""

    cuda: VersionText
    files: tuple[str, ...] = ()


class _LoadingFile(MatrixFile):
    """The top of `loading.toml`."""

    driver: Regex
    symbols: BytesRegex
    windows: Regex
    components: dict[str, _ComponentEntry]
    release: tuple[_ReleaseRow, ...] = ()
    parts: tuple[Parts, ...] = ()
    common: tuple[Common, ...] = ()
    framework: tuple[LoadProfile, ...] = ()


@cache
def load_loading() -> Loading:
    """Read the bundled `loading.toml`, once."""
    matrix = read_matrix(files("gpuenv.matrices") / "loading.toml", _LoadingFile)
    return Loading(
        driver=matrix.driver,
        symbols=matrix.symbols,
        windows=matrix.windows,
        components={
            name: Component(name, entry.wheel, entry.conda, entry.separate) for name, entry in matrix.components.items()
        },
        releases={row.cuda: row.files for row in matrix.release},
        parts=matrix.parts,
        common=matrix.common,
        frameworks={profile.name: profile for profile in matrix.framework},
    )
