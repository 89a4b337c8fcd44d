"""A framework in a program's folder: which build it is, and how its libraries would be loaded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path

from packaging.version import InvalidVersion

from gpuenv._base.errors import InputError
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Disk, Process
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.linkage import Linkage, read_version
from gpuenv._catalog.database.load_steps import App, Loading, LoadProfile
from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, major, parse_version
from gpuenv._doctor.files.dotnet import Reference, references
from gpuenv._doctor.files.installed_frameworks import code_of, cuda_of, cudnn_of, read_code
from gpuenv._doctor.files.load_messages import cuda_wanted
from gpuenv._doctor.files.load_simulation import Walk, file_for
from gpuenv._doctor.files.packages import NATIVE, wheels_in
from gpuenv._doctor.model import UNVERSIONED

_MOST_FOLDERS = 50_000


def native_files(folder: Path) -> list[Path]:
    """The libraries and programs under a folder, the nearest first."""
    found, walk = [], os.walk(folder)
    for place, _, names in islice(walk, _MOST_FOLDERS):
        found += [Path(place, name) for name in names if NATIVE.search(name) or name.lower().endswith(".exe")]
    if next(walk, None):
        raise InputError(f"{folder} holds more than {_MOST_FOLDERS} folders.", "Name the program's own folder.")
    return sorted(found, key=lambda path: (len(path.parts), path))


@dataclass(frozen=True)
class AppLibraries:
    """One framework's libraries in a program's folder."""

    folder: Path
    files: Sequence[Path]
    habits: LoadProfile
    app: App
    platform: str  # the host's, which decides among the libraries of a folder that serves several
    variables: Mapping[str, str]
    disk: Disk
    facts: Facts
    loading: Loading

    def _matching(self, patterns: Sequence[str]) -> list[tuple[Path, Linkage | str]]:
        found = (path for pattern in patterns for path in self.files if fnmatchcase(path.name.lower(), pattern))
        return [(path, self.disk.linkage(path)) for path in found]

    @cached_property
    def program(self) -> Path | None:
        """The native program at the top of the folder, if there is just one kind."""
        named = [
            self.folder / (path.name.removesuffix(".deps.json") + end)
            for path in self.folder.glob("*.deps.json")
            for end in (".exe", "")
        ]
        programs = [path for path in named if path.is_file()] or [
            p for p in self.files if p.parent == self.folder and p.suffix.lower() == ".exe"
        ]
        linkages = {path: linkage for path in programs if isinstance(linkage := self.disk.linkage(path), Linkage)}
        return (
            next(iter(linkages)) if len({(found.system, found.machine) for found in linkages.values()}) == 1 else None
        )

    @cached_property
    def target(self) -> tuple[str, str]:
        """The system and processor of the process: the program's, else the host's, else those of the GPU library."""
        system, _, end = self.platform.partition("-")
        ours = self._matching(self.app.gpu) or self._matching(self.app.core)
        offered = [
            (found.system, found.machine or "x86-64") for _, found in reversed(ours) if isinstance(found, Linkage)
        ]
        if self.program and isinstance(linkage := self.disk.linkage(self.program), Linkage):
            return linkage.system, linkage.machine or "x86-64"
        if not offered or any(system == other for other, _ in offered):
            return system, MACHINES.get(end, "x86-64")
        return offered[0][0], "x86-64"

    @property
    def target_platform(self) -> str:
        system, machine = self.target
        return f"{system}-{'64' if machine in ('x86-64', 'x86') else 'aarch64' if system == 'linux' else 'arm64'}"

    def chosen(self, pattern: str) -> Path | None:
        """Of the copies for several platforms, as under runtimes/, the one that this process would be given."""
        found = self._matching([pattern])
        fitting = [
            p
            for p, linkage in found
            if isinstance(linkage, Linkage) and (linkage.system, linkage.machine) == self.target
        ]
        same_system = [path for path, _ in found if (".so" in path.name) == (self.target[0] == "linux")]
        return next(iter(fitting or same_system), None)

    @cached_property
    def core(self) -> Path | None:
        return next(filter(None, map(self.chosen, self.app.core)), None)

    @cached_property
    def provider(self) -> Path | None:
        return self.chosen(self.app.gpu[-1])

    @cached_property
    def references(self) -> list[Reference]:
        """Those to the framework's native packages, the GPU's first."""
        gpu, cpu = self.app.nuget_gpu.lower(), self.app.nuget_cpu.lower()
        found = [r for r in references(self.folder) if r.name.lower() == cpu or r.name.lower().startswith(gpu)]
        first = [reference for reference in found if reference.file == found[0].file]
        return sorted(first, key=lambda reference: (reference.name.lower() == cpu, len(reference.name)))

    @cached_property
    def version(self) -> str | None:
        """By NuGet's records, else by a bundled wheel's, else by the library's own name or version resource."""
        texts = [reference.version for reference in self.references[:1]]
        if library := self.core or self.provider:
            sites = (folder for folder in library.parents if self.folder in (folder, *folder.parents))
            texts += [p.version for site in sites for p in wheels_in(site, {}) if p.name.startswith(self.habits.name)]
            texts += [
                path.name.partition(".so.")[2]
                for path in sorted(library.parent.glob(f"lib{self.habits.name}.so.*.*"), reverse=True)
            ]
            with suppress(BinaryError):  # its later numbers are a build's date
                texts += [f"{found[0]}.{found[1]}" for found in [read_version(library)] if found]
        for text in texts:
            with suppress(InvalidVersion):
                return parse_version(text.replace(".*", ".0")).public
        return None

    @cached_property
    def build(self) -> Build:
        """The database's build of this version, unless the libraries are for another CUDA. Then they are read."""
        name, platform, version = self.habits.name, self.target_platform, self.version
        linkage = self.disk.linkage(self.provider) if self.provider else None
        imported = cuda_wanted(linkage.imports, self.loading) if isinstance(linkage, Linkage) else None
        is_gpu = bool(self.provider) or (
            not self.core and any(r.name.lower() != self.app.nuget_cpu.lower() for r in self.references)
        )
        source = "nuget" if self.references else "pypi"
        plain = Build(
            name, version or UNVERSIONED, source, platform, self.references[0].name if self.references else name
        )
        if not is_gpu:
            return plain
        known = [
            build
            for build in self.facts.framework(name).builds
            if version
            and parse_version(build.version) == parse_version(version)
            and (build.source, build.platform) == (source, platform)
            and build.cuda
            and (imported is None or major(build.cuda) == major(imported))
        ]
        if known and (known[0].code or not self.provider):
            return known[0]
        libraries = read_code(filter(None, [self.provider]))
        if known:
            return replace(known[0], code=code_of(libraries))
        return replace(plain, cuda=cuda_of(libraries, self.loading), cudnn=cudnn_of(libraries), code=code_of(libraries))

    @cached_property
    def walk(self) -> Walk:
        system, machine = self.target
        process = Process(system, machine, self.variables, self.disk, self.program)
        # A program is usually started in its folder. PyInstaller adds the one that it unpacks into.
        own = [self.folder, *(folder for folder in [self.folder / "_internal"] if folder.is_dir())]
        process.folders = own
        if system == "linux" and own[1:]:
            paths = filter(None, [str(own[1]), self.variables.get("LD_LIBRARY_PATH")])
            process.variables = {**self.variables, "LD_LIBRARY_PATH": ":".join(paths)}
        walk = Walk(process, self.loading)
        if self.core:
            walk.note(process.load(self.core))
        for path in filter(None, map(self.chosen, self.app.gpu if self.provider else ())):
            walk.note(process.load(path), late=True)
        opener = process.get(self.provider.name) if self.provider else None
        for component in self.app.opens if opener and self.build.cuda else ():
            if name := file_for(component, self.build, self.loading, system):
                walk.note(process.open(name, opener))
        walk.finish(gpu=True)
        return walk

    def copy_of(self, name: str) -> Path | None:
        """A library of this name that would load, anywhere in the folder."""
        copies = self._matching([name.lower()])
        return next(
            (p for p, found in copies if isinstance(found, Linkage) and (found.system, found.machine) == self.target),
            None,
        )


def bundles_in(
    folder: Path, platform: str, variables: Mapping[str, str], disk: Disk, facts: Facts, loading: Loading
) -> Iterator[AppLibraries]:
    files = native_files(folder)
    for habits in loading.frameworks.values():
        if habits.app:
            bundle = AppLibraries(folder, files, habits, habits.app, platform, variables, disk, facts, loading)
            if bundle.core or bundle.provider or bundle.references:
                yield bundle
