"""Find a framework's libraries in a program's folder, tell which build they are, and simulate their loading."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion

from gpuenv._base.errors import InputError
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Disk, Process
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.linkage import Linkage, read_version
from gpuenv._catalog.binary_facts import inspect_libraries
from gpuenv._catalog.database.load_steps import App, Loading
from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, major, parse_version
from gpuenv._doctor.files.dotnet import NugetReference, read_references
from gpuenv._doctor.files.library_names import cuda_of_names, file_name_for
from gpuenv._doctor.files.load_simulation import LoadSimulation
from gpuenv._doctor.model import UNVERSIONED
from gpuenv._environment.inventory import NATIVE_LIBRARY, distributions_in

_MOST_FOLDERS = 50_000
_X86_64 = "x86-64"


class BinaryTarget(NamedTuple):
    """The system and the processor that a binary is for."""

    system: str
    machine: str | None  # None for a .NET assembly that runs on any


@dataclass(frozen=True)
class AppBundle:
    """One framework as a program bundles it: a core library, and a provider library that runs it on the GPU."""

    framework: str
    names: App  # of the framework's libraries and NuGet packages
    folder: Path
    files: Sequence[Path]  # all the libraries and programs under the folder, the nearest first
    host_platform: str  # which decides among the libraries of a folder that serves several platforms
    variables: Mapping[str, str]
    disk: Disk
    facts: Facts
    loading: Loading

    def __str__(self) -> str:
        return f"{self.framework} {self.version}" if self.version else self.framework

    def _files_named(self, *patterns: str) -> list[Path]:
        """Return the files whose names match some globs, in the order of the globs."""
        return [path for pattern in patterns for path in self.files if fnmatchcase(path.name.lower(), pattern)]

    def _target_of(self, path: Path) -> BinaryTarget | None:
        """Return what a file is built for, or None if it cannot be read."""
        linkage = self.disk.linkage(path)
        return BinaryTarget(linkage.system, linkage.machine) if isinstance(linkage, Linkage) else None

    @cached_property
    def program(self) -> Path | None:
        """Return the native program at the top of the folder, unless there are programs for several targets."""
        programs = []
        for dependencies in self.folder.glob("*.deps.json"):
            name = dependencies.name.removesuffix(".deps.json")
            programs += [path for path in (self.folder / f"{name}.exe", self.folder / name) if path.is_file()]
        if not programs:
            programs = [path for path in self._files_named("*.exe") if path.parent == self.folder]
        readable = list(filter(self._target_of, programs))
        return readable[0] if len(set(map(self._target_of, readable))) == 1 else None

    @cached_property
    def target(self) -> BinaryTarget:
        """Return what the process runs as: the program's target, or else the host's if the libraries are for it."""
        if self.program and (target := self._target_of(self.program)):
            return BinaryTarget(target.system, target.machine or _X86_64)
        libraries = self._files_named(*self.names.gpu) or self._files_named(*self.names.core)
        systems = [target.system for target in map(self._target_of, libraries) if target]
        host_system, _, host_machine = self.host_platform.partition("-")
        if systems and host_system not in systems:
            return BinaryTarget(systems[-1], _X86_64)
        return BinaryTarget(host_system, MACHINES.get(host_machine, _X86_64))

    @property
    def platform(self) -> str:
        """Return the conda platform of the machine that the program runs on."""
        system, machine = self.target
        if machine in (_X86_64, "x86"):
            return f"{system}-64"
        return "linux-aarch64" if system == "linux" else f"{system}-arm64"

    def loadable_copy(self, pattern: str) -> Path | None:
        """Return a library of this name that the process could load, from anywhere in the folder."""
        return next((path for path in self._files_named(pattern.lower()) if self._target_of(path) == self.target), None)

    def _choose_copy(self, pattern: str) -> Path | None:
        """Return the copy that the process is given, of those for several platforms, as under runtimes/.

        If none would load, it is one that is at least named for the right system.
        """
        if path := self.loadable_copy(pattern):
            return path
        is_linux = self.target.system == "linux"
        return next((path for path in self._files_named(pattern) if (".so" in path.name) == is_linux), None)

    @cached_property
    def core(self) -> Path | None:
        """Return the framework's main library."""
        for pattern in self.names.core:
            if path := self._choose_copy(pattern):
                return path
        return None

    @cached_property
    def provider(self) -> Path | None:
        """Return the library that runs the framework on CUDA."""
        return self._choose_copy(self.names.gpu[-1])

    def is_cpu_package(self, reference: NugetReference) -> bool:
        """Tell whether a reference is to the framework's CPU package."""
        return reference.name.lower() == self.names.nuget_cpu.lower()

    @cached_property
    def references(self) -> list[NugetReference]:
        """Return the references to the framework's native packages in the surest file that has any, the GPU's first."""
        references = []
        for reference in read_references(self.folder):
            if self.is_cpu_package(reference) or reference.name.lower().startswith(self.names.nuget_gpu.lower()):
                references.append(reference)
        surest = [reference for reference in references if reference.file == references[0].file]
        return sorted(surest, key=lambda reference: (self.is_cpu_package(reference), len(reference.name)))

    @property
    def refers_to_gpu_package(self) -> bool:
        """Tell whether the program refers to one of the framework's GPU packages."""
        return not all(map(self.is_cpu_package, self.references))

    @property
    def reference_evidence(self) -> list[str]:
        """Return the line that says which NuGet package brought the framework, if one did."""
        return [self.references[0].evidence] if self.references else []

    @cached_property
    def version(self) -> str | None:
        """Return the framework's version, if anything states it."""
        for text in self._stated_versions():
            with suppress(InvalidVersion):
                return parse_version(text.replace(".*", ".0")).public
        return None

    def _stated_versions(self) -> Iterator[str]:
        """Yield the version in NuGet's records, in a bundled wheel's, in a library's name, and in its resources."""
        if self.references:
            yield self.references[0].version
        library = self.core or self.provider
        if library is None:
            return
        for folder in library.parents:
            if folder.is_relative_to(self.folder):
                yield from (
                    wheel.version for wheel in distributions_in(folder) if wheel.name.startswith(self.framework)
                )
        for path in sorted(library.parent.glob(f"lib{self.framework}.so.*.*"), reverse=True):
            yield path.name.partition(".so.")[2]
        with suppress(BinaryError):
            if numbers := read_version(library):
                yield f"{numbers[0]}.{numbers[1]}"  # the later numbers are the date of the build

    @cached_property
    def build(self) -> Build:
        """Return the database's build of this version, or else what the provider's own file says."""
        cpu_build = Build(
            framework=self.framework,
            version=self.version or UNVERSIONED,
            source="nuget" if self.references else "pypi",
            platform=self.platform,
            package=self.references[0].name if self.references else self.framework,
        )
        if self.provider is None:
            is_unbuilt_gpu_project = self.core is None and self.refers_to_gpu_package
            known = self._known_gpu_build(cpu_build) if is_unbuilt_gpu_project else None
            return known or cpu_build
        known = self._known_gpu_build(cpu_build)
        if known and known.code:
            return known
        measured = inspect_libraries([self.provider])
        if known:
            return replace(known, code=measured.code)
        return replace(cpu_build, cuda=measured.cuda, cudnn=measured.cudnn, code=measured.code)

    def _known_gpu_build(self, like: Build) -> Build | None:
        """Return the database's GPU build that matches another, unless the provider imports a different CUDA."""
        if self.version is None:
            return None
        linkage = self.disk.linkage(self.provider) if self.provider else None
        imported_cuda = cuda_of_names(linkage.imports, self.loading) if isinstance(linkage, Linkage) else None
        for build in self.facts.framework(self.framework).builds:
            if build.is_cpu or (build.source, build.platform) != (like.source, like.platform):
                continue
            fits_imports = imported_cuda is None or build.cuda_major == major(imported_cuda)
            if fits_imports and parse_version(build.version) == parse_version(like.version):
                return build
        return None

    @cached_property
    def simulation(self) -> LoadSimulation:
        """Return the simulation of the program as it loads the core library, and then uses the GPU."""
        simulation = LoadSimulation(self._start_process(), self.loading)
        if self.core:
            simulation.load(self.core)
        if self.provider:
            for pattern in self.names.gpu:
                if path := self._choose_copy(pattern):
                    simulation.load(path, late=True)
            provider = simulation.process.get(self.provider.name)
            if provider and self.build.cuda:
                for component in self.names.opens:
                    if name := file_name_for(component, self.build, self.loading, self.target.system):
                        simulation.record(simulation.process.open(name, provider))
        simulation.finish(uses_gpu=True)
        return simulation

    def _start_process(self) -> Process:
        """Return the program's process before it has loaded anything. A program is usually started in its folder."""
        variables = dict(self.variables)
        folders = [self.folder]
        pyinstaller_folder = self.folder / "_internal"
        if pyinstaller_folder.is_dir():  # its launcher adds this folder to the search
            folders.append(pyinstaller_folder)
            if self.target.system == "linux":
                inherited = variables.get("LD_LIBRARY_PATH")
                variables["LD_LIBRARY_PATH"] = (
                    f"{pyinstaller_folder}:{inherited}" if inherited else str(pyinstaller_folder)
                )
        machine = self.target.machine or _X86_64
        return Process(self.target.system, machine, variables, self.disk, program=self.program, folders=folders)


def find_bundles(
    folder: Path, *, host_platform: str, variables: Mapping[str, str], disk: Disk, facts: Facts, loading: Loading
) -> list[AppBundle]:
    """Return each framework that a program's folder holds or refers to."""
    files = _native_files(folder)
    bundles = []
    for profile in loading.frameworks.values():
        if profile.app is None:
            continue
        bundle = AppBundle(
            framework=profile.name,
            names=profile.app,
            folder=folder,
            files=files,
            host_platform=host_platform,
            variables=variables,
            disk=disk,
            facts=facts,
            loading=loading,
        )
        if bundle.core or bundle.provider or bundle.references:
            bundles.append(bundle)
    return bundles


def _native_files(folder: Path) -> list[Path]:
    """Return the libraries and Windows programs under a folder, the nearest first."""
    paths = []
    for count, (parent, _, names) in enumerate(os.walk(folder), start=1):
        if count > _MOST_FOLDERS:
            raise InputError(f"{folder} holds more than {_MOST_FOLDERS} folders.", "Name the program's own folder.")
        paths += [Path(parent, name) for name in names if NATIVE_LIBRARY.search(name) or name.lower().endswith(".exe")]
    return sorted(paths, key=lambda path: (len(path.parts), path))
