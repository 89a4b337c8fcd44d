"""A process's libraries, found as ld.so or Windows would find them. Files are read, and none is run."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.linkage import Linkage, read_linkage, read_symbols

MACHINES = {"64": "x86-64", "32": "x86", "aarch64": "arm64", "arm64": "arm64"}  # by the end of a platform's name
_TRIPLETS = {"x86-64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu", "x86": "i386-linux-gnu"}
_API_SETS = re.compile(r"(api|ext)-ms-")  # names that Windows resolves itself
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


class Disk:
    """The files that walks look at, each read once."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root  # of the system's own folders
        self._linkages: dict[Path, Linkage | str] = {}
        self._symbols: dict[tuple[Path, bool], frozenset[bytes]] = {}
        self._listings: dict[Path, dict[str, Path]] = {}

    def linkage(self, path: Path) -> Linkage | str:
        """What a library asks of the loader, or why it cannot be read."""
        if (key := real(path)) not in self._linkages:
            try:
                self._linkages[key] = read_linkage(key) if key.is_file() else "it is not a file"
            except BinaryError as error:
                self._linkages[key] = error.message
            except OSError as error:
                self._linkages[key] = error.strerror or str(error)
        return self._linkages[key]

    def symbols(self, path: Path, *, defined: bool) -> frozenset[bytes]:
        if (key := (path, defined)) not in self._symbols:
            try:
                self._symbols[key] = read_symbols(path, defined=defined)
            except BinaryError:
                self._symbols[key] = frozenset()
        return self._symbols[key]

    def find(self, folder: Path, name: str, *, any_case: bool = False) -> Path | None:
        if not any_case:
            return real(folder) / name if os.path.isfile(folder / name) else None
        if folder not in self._listings:
            self._listings[folder] = {path.name.lower(): path for path in glob_or_empty(real(folder))}
        found = self._listings[folder].get(name.lower())
        return found if found and os.path.isfile(found) else None

    @cached_property
    def cache(self) -> dict[str, list[Path]]:
        """The folders that the loader's cache gives for each name. It ends in a table of paths."""
        folders: dict[str, list[Path]] = {}
        for text in read_or_empty(self.root / "etc" / "ld.so.cache").split("\0"):
            folder, _, name = text.rpartition("/")
            if text.startswith("/") and "/glibc-hwcaps/" not in text:
                folders.setdefault(name, []).append(self.root / folder.lstrip("/"))
        return folders


@dataclass(frozen=True)
class Loaded:
    name: str  # as it was asked for
    path: Path
    linkage: Linkage = field(compare=False)
    via: str  # the list of folders that led to it, such as RUNPATH; empty if it was named by its path
    parent: Loaded | None = field(compare=False)
    folder: Path | None = None  # the entry of that list, as it is written there


@dataclass(frozen=True)
class LoadFailure:
    kind: Literal["missing", "architecture", "damaged", "version", "symbol"]
    name: str  # of the library; for a symbol, of the library that should define it
    importer: Path | None
    path: Path | None = None  # the file that was found for it
    detail: str = ""
    late: bool = False  # it is needed on first use, not when its importer is loaded
    optional: bool = False  # most programs never need it


@dataclass
class Process:
    system: str  # linux or win
    machine: str
    variables: Mapping[str, str]
    disk: Disk
    program: Path | None = None
    folders: list[Path] = field(default_factory=list)  # on Windows, those that the program adds to the search
    use_path: bool = True  # whether Windows searches PATH for imports, which Python's own loads do not
    loaded: dict[str, Loaded] = field(default_factory=dict)  # under every name that it answers to

    def copy(self) -> Process:
        return replace(self, folders=list(self.folders), loaded=dict(self.loaded))

    @property
    def libraries(self) -> list[Loaded]:
        return list({id(library): library for library in self.loaded.values()}.values())

    def get(self, name: str) -> Loaded | None:
        return self.loaded.get(self._key(name))

    def listed(self, variable: str) -> list[Path]:
        """The folders in a search variable. To ld.so an empty entry is the current folder."""
        text = self.variables.get(variable, "")
        if variable == "PATH":
            return [Path(entry.strip('"')) for entry in text.split(os.pathsep) if entry]
        return [Path(entry) for entry in re.split("[:;]", text)] if text else []

    @cached_property
    def windows_folders(self) -> list[Path]:
        """Windows' own folders, where they can be seen from here."""
        root = self.variables.get("SYSTEMROOT") or self.variables.get("SystemRoot")
        names = ("SysWOW64", "System32") if self.machine == "x86" else ("System32",)
        found = [Path(root, name) for name in names if root and os.path.isdir(Path(root, name))]
        return [found[0], found[0].parent] if found else []

    def load(self, path: Path, via: str = "") -> list[LoadFailure]:
        """Load a library by its path, with all that it imports. What loads stays, so that one walk finds every gap."""
        if os.fspath(real(path)) in self.loaded:
            return []
        found = self._choose(path.name, None, iter([(via, path.parent)]))
        return self._walk(found, path.parent) if isinstance(found, Loaded) else [found]

    def open(
        self, name: str, by: Loaded | None, first: Sequence[Path] = (), last: Sequence[Path] = ()
    ) -> list[LoadFailure]:
        """Load a library by its name, as a call from `by` would. `first` and `last` are the caller's own searches."""
        if self.get(name):
            return []
        own = "the framework's own search"
        places = [*((own, f) for f in first), *self._places(name, by, None), *((own, f) for f in last)]
        found = self._choose(name, by, iter(places))
        if not isinstance(found, Loaded):
            return [replace(found, late=True)]
        return [replace(p, late=True) for p in self._walk(found, found.path.parent if found.via == own else None)]

    def locate(self, name: str) -> Path | None:
        """Where the program itself would find a library, without loading it."""
        found = self._choose(name, None, self._places(name, None, None))
        return found.path if isinstance(found, Loaded) else None

    def _key(self, name: str) -> str:
        return name.lower() if self.system == "win" else name

    def _add(self, library: Loaded) -> None:
        for name in filter(None, (library.name, library.linkage.soname)):
            self.loaded.setdefault(self._key(name), library)
        self.loaded[os.fspath(real(library.path))] = library

    def _walk(self, first: Loaded, home: Path | None) -> list[LoadFailure]:
        """Breadth first, as ld.so goes. `home` is the folder that Windows tries first for this load."""
        self._add(first)
        problems, queue, visited = [], deque([first]), []
        while queue:
            importer = queue.popleft()
            visited.append(importer)
            for name in importer.linkage.imports:
                if self.get(name) or name in importer.linkage.delayed or _API_SETS.match(name.lower()):
                    continue
                found = self._choose(name, importer, self._places(name, importer, home))
                if isinstance(found, LoadFailure):
                    problems.append(found)
                elif same := self.loaded.get(os.fspath(real(found.path))):
                    self.loaded[self._key(name)] = same
                else:
                    self._add(found)
                    # Windows' own DLLs import much that only Windows knows how to find.
                    queue += [found] if found.via != "System32" else []
        return [*problems, *(problem for importer in visited for problem in self._versions(importer))]

    def delayed(self) -> list[LoadFailure]:
        """Resolve the delay imports of all that is loaded, as their first use would."""
        wanted = [(name, library) for library in self.libraries for name in library.linkage.delayed]
        ours = [(name, by) for name, by in wanted if by.via != "System32" and not _API_SETS.match(name.lower())]
        return [problem for name, by in ours for problem in self.open(name, by)]

    def _versions(self, importer: Loaded) -> Iterator[LoadFailure]:
        for name, versions in importer.linkage.needs_versions.items():
            # ld.so lets a library pass that has no versions at all.
            if (provider := self.get(name)) and (has := provider.linkage.has_versions):
                lacking = [version for version in versions if version not in has]
                if lacking:
                    yield LoadFailure("version", name, importer.path, provider.path, max(lacking, key=_numbers))

    def _choose(self, name: str, by: Loaded | None, places: Iterator[tuple[str, Path]]) -> Loaded | LoadFailure:
        """Both loaders pass over a library for another processor, and stop at one that is damaged."""
        importer = by.path if by else None
        problem = LoadFailure("missing", name, importer)
        for via, folder in places:
            if path := self.disk.find(folder, name, any_case=self.system == "win"):
                linkage = self.disk.linkage(path)
                if isinstance(linkage, str):
                    return LoadFailure("damaged", name, importer, path, linkage)
                if linkage.system == self.system and linkage.machine in (self.machine, None):
                    return Loaded(name, path, linkage, via, by, folder)
                if problem.kind == "missing":
                    other = (
                        "" if linkage.system == self.system else {"win": "Windows ", "linux": "Linux "}[linkage.system]
                    )
                    problem = LoadFailure("architecture", name, importer, path, f"{other}{linkage.machine}")
        return problem

    def _places(self, name: str, by: Loaded | None, home: Path | None) -> Iterator[tuple[str, Path]]:
        return self._windows_places(home) if self.system == "win" else self._linux_places(name, by)

    def _windows_places(self, home: Path | None) -> Iterator[tuple[str, Path]]:
        own = [*([home] if home else []), *([self.program.parent] if self.program else []), *self.folders]
        yield from (("the program's folders", folder) for folder in own)
        yield from (("System32", folder) for folder in self.windows_folders)
        if self.use_path or home is None:
            yield from (("PATH", folder) for folder in self.listed("PATH"))

    def _linux_places(self, name: str, by: Loaded | None) -> Iterator[tuple[str, Path]]:
        if "/" in name:
            yield "", Path()
            return
        if not (by and by.linkage.runpath):
            for library in self._ancestors(by):
                if not library.linkage.runpath:
                    yield from (("RPATH", folder) for folder in _expand(library.linkage.rpath, library.path))
        yield from (("LD_LIBRARY_PATH", folder) for folder in self.listed("LD_LIBRARY_PATH"))
        if by:
            yield from (("RUNPATH", folder) for folder in _expand(by.linkage.runpath, by.path))
        yield from (("the loader's cache", folder) for folder in self.disk.cache.get(name, ()))
        for folder in (f"lib/{_TRIPLETS.get(self.machine, '')}", "lib64", "lib"):
            yield from (("the system's folders", self.disk.root / top / folder) for top in ("", "usr"))

    def _ancestors(self, library: Loaded | None) -> Iterator[Loaded]:
        while library:
            yield library
            library = library.parent
        if self.program and isinstance(linkage := self.disk.linkage(self.program), Linkage):
            yield Loaded(self.program.name, real(self.program), linkage, "", None)


def _expand(folders: Sequence[str], library: Path) -> list[Path]:
    return [Path(_ORIGIN.sub(lambda _: os.fspath(library.parent), folder)) for folder in folders]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
