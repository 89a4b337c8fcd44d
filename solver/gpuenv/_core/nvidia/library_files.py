"""The file names of NVIDIA's libraries, and the packages that hold them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True)
class LibraryFiles:
    """NVIDIA's libraries, and what their files are called in each CUDA."""

    components: Mapping[str, Component]
    releases: Mapping[str, tuple[str, ...]]  # file names, by a CUDA major or minor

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
