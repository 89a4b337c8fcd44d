"""Simulating how ld.so or Windows would find a process's libraries. Files are read, and none is run."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
_SYSTEM_NAMES = {"win": "Windows", "linux": "Linux"}
_OWN_SEARCH = "the framework's own search"
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


def real(path: Path) -> Path:
    """Return a path with its links resolved, without failing on a loop of them."""
    return Path(os.path.realpath(path))


class Disk:
    """A cache of the files that simulated loads look at, so that each is read once."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root  # of the system's own folders
        self._linkages: dict[Path, Linkage | str] = {}
        self._symbols: dict[tuple[Path, bool], frozenset[bytes]] = {}
        self._listings: dict[Path, dict[str, Path]] = {}

    def linkage(self, path: Path) -> Linkage | str:
        """Return what a library asks of the loader, or the reason why it cannot be read."""
        key = real(path)
        if key not in self._linkages:
            try:
                self._linkages[key] = read_linkage(key) if key.is_file() else "it is not a file"
            except BinaryError as error:
                self._linkages[key] = error.message
            except OSError as error:
                self._linkages[key] = error.strerror or str(error)
        return self._linkages[key]

    def symbols(self, path: Path, *, defined: bool) -> frozenset[bytes]:
        """Return the symbols that a library defines, or else those that it needs. A damaged one has none."""
        key = (path, defined)
        if key not in self._symbols:
            try:
                self._symbols[key] = read_symbols(path, defined=defined)
            except BinaryError:
                self._symbols[key] = frozenset()
        return self._symbols[key]

    def find(self, folder: Path, name: str, *, any_case: bool = False) -> Path | None:
        """Return the file of this name in a folder, if there is one."""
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
    """A library that the simulated process has loaded."""

    name: str  # as it was asked for
    path: Path
    linkage: Linkage = field(compare=False)
    via: str  # the list of folders that led to it, such as RUNPATH; empty if it was named by its path
    parent: Loaded | None = field(compare=False)
    folder: Path | None = None  # the entry of that list, as it is written there


@dataclass(frozen=True)
class LoadFailure:
    """A reason why a library does not load."""

    kind: Literal["missing", "architecture", "damaged", "version", "symbol"]
    name: str  # of the library; for a symbol, of the library that should define it
    importer: Path | None
    path: Path | None = None  # the file that was found for it
    detail: str = ""
    late: bool = False  # it is needed on first use, not when its importer is loaded
    optional: bool = False  # most programs never need it


@dataclass
class Process:
    """A simulated process: its search paths, and the libraries that it has loaded so far."""

    system: str  # linux or win
    machine: str
    variables: Mapping[str, str]
    disk: Disk
    program: Path | None = None
    folders: list[Path] = field(default_factory=list)  # on Windows, those that the program adds to the search
    use_path: bool = True  # whether Windows searches PATH for imports, which Python's own loads do not
    loaded: dict[str, Loaded] = field(default_factory=dict)  # under every name that it answers to

    def copy(self) -> Process:
        """Return a process that can load more without changing this one."""
        return replace(self, folders=list(self.folders), loaded=dict(self.loaded))

    @property
    def libraries(self) -> list[Loaded]:
        """What is loaded, each library once, in the order of loading."""
        return list({id(library): library for library in self.loaded.values()}.values())

    def get(self, name: str) -> Loaded | None:
        """Return the loaded library that answers to a name."""
        return self.loaded.get(self._key(name))

    def listed(self, variable: str) -> list[Path]:
        """Return the folders in a search variable. To ld.so an empty entry is the current folder."""
        text = self.variables.get(variable, "")
        if variable == "PATH":
            return [Path(entry.strip('"')) for entry in text.split(os.pathsep) if entry]
        return [Path(entry) for entry in re.split("[:;]", text)] if text else []

    @cached_property
    def windows_folders(self) -> list[Path]:
        """Windows' own folders, where they can be seen from here."""
        root = self.variables.get("SYSTEMROOT") or self.variables.get("SystemRoot")
        if not root:
            return []
        names = ("SysWOW64", "System32") if self.machine == "x86" else ("System32",)
        found = [Path(root, name) for name in names if os.path.isdir(Path(root, name))]
        return [found[0], found[0].parent] if found else []

    def load(self, path: Path, via: str = "") -> list[LoadFailure]:
        """Load a library by its path, with all that it imports. What loads stays, so that one walk finds every gap."""
        if os.fspath(real(path)) in self.loaded:
            return []
        found = self._first_usable(path.name, None, [(via, path.parent)])
        return self._walk(found, path.parent) if isinstance(found, Loaded) else [found]

    def open(
        self, name: str, by: Loaded | None, first: Sequence[Path] = (), last: Sequence[Path] = ()
    ) -> list[LoadFailure]:
        """Load a library by its name, as a call from `by` would. `first` and `last` are the caller's own searches."""
        if self.get(name):
            return []
        places = [(_OWN_SEARCH, folder) for folder in first]
        places += self._places(name, by, None)
        places += [(_OWN_SEARCH, folder) for folder in last]
        found = self._first_usable(name, by, places)
        if isinstance(found, LoadFailure):
            return [replace(found, late=True)]
        home = found.path.parent if found.via == _OWN_SEARCH else None
        return [replace(problem, late=True) for problem in self._walk(found, home)]

    def locate(self, name: str) -> Path | None:
        """Return where the program itself would find a library, without loading it."""
        found = self._first_usable(name, None, self._places(name, None, None))
        return found.path if isinstance(found, Loaded) else None

    def _key(self, name: str) -> str:
        return name.lower() if self.system == "win" else name

    def _add(self, library: Loaded) -> None:
        """Record a library under the name that it was asked for by, its soname and its real path."""
        self.loaded.setdefault(self._key(library.name), library)
        if library.linkage.soname:
            self.loaded.setdefault(self._key(library.linkage.soname), library)
        self.loaded[os.fspath(real(library.path))] = library

    def _walk(self, first: Loaded, home: Path | None) -> list[LoadFailure]:
        """Load a library and its imports, breadth first as ld.so does, and return the failures.

        `home` is the folder that Windows tries first for this load.
        """
        self._add(first)
        problems = []
        visited = []
        queue = deque([first])
        while queue:
            importer = queue.popleft()
            visited.append(importer)
            for name in importer.linkage.imports:
                if self.get(name) or name in importer.linkage.delayed or _API_SETS.match(name.lower()):
                    continue
                found = self._first_usable(name, importer, self._places(name, importer, home))
                if isinstance(found, LoadFailure):
                    problems.append(found)
                elif same := self.loaded.get(os.fspath(real(found.path))):
                    self.loaded[self._key(name)] = same
                else:
                    self._add(found)
                    # Windows' own DLLs import much that only Windows knows how to find.
                    if found.via != "System32":
                        queue.append(found)
        for importer in visited:
            problems += self._missing_versions(importer)
        return problems

    def delayed(self) -> list[LoadFailure]:
        """Resolve the delay imports of all that is loaded, as their first use would."""
        problems = []
        for library in self.libraries:
            for name in library.linkage.delayed:
                if library.via != "System32" and not _API_SETS.match(name.lower()):
                    problems += self.open(name, library)
        return problems

    def _missing_versions(self, importer: Loaded) -> Iterator[LoadFailure]:
        """Yield a failure for each loaded library that lacks a symbol version which `importer` needs."""
        for name, versions in importer.linkage.needs_versions.items():
            provider = self.get(name)
            if provider is None or not provider.linkage.has_versions:  # ld.so lets a library without versions pass
                continue
            if lacking := [version for version in versions if version not in provider.linkage.has_versions]:
                yield LoadFailure("version", name, importer.path, provider.path, detail=max(lacking, key=_numbers))

    def _first_usable(self, name: str, by: Loaded | None, places: Iterable[tuple[str, Path]]) -> Loaded | LoadFailure:
        """Search some places for a library.

        Both loaders pass over one for another processor, and stop at a damaged one.
        """
        importer = by.path if by else None
        problem = LoadFailure("missing", name, importer)
        for via, folder in places:
            path = self.disk.find(folder, name, any_case=self.system == "win")
            if path is None:
                continue
            linkage = self.disk.linkage(path)
            if isinstance(linkage, str):
                return LoadFailure("damaged", name, importer, path, detail=linkage)
            if linkage.system == self.system and linkage.machine in (self.machine, None):
                return Loaded(name, path, linkage, via=via, parent=by, folder=folder)
            if problem.kind == "missing":
                built_for = str(linkage.machine)
                if linkage.system != self.system:
                    built_for = f"{_SYSTEM_NAMES[linkage.system]} {built_for}"
                problem = LoadFailure("architecture", name, importer, path, detail=built_for)
        return problem

    def _places(self, name: str, by: Loaded | None, home: Path | None) -> Iterator[tuple[str, Path]]:
        """Yield the folders that the loader searches, in order, each with the name of the list that it is from."""
        return self._windows_places(home) if self.system == "win" else self._linux_places(name, by)

    def _windows_places(self, home: Path | None) -> Iterator[tuple[str, Path]]:
        """Yield Windows' search order. `home` is the folder of a library that was loaded by its path."""
        if home:
            yield "the program's folders", home
        if self.program:
            yield "the program's folders", self.program.parent
        yield from (("the program's folders", folder) for folder in self.folders)
        yield from (("System32", folder) for folder in self.windows_folders)
        if self.use_path or home is None:
            yield from (("PATH", folder) for folder in self.listed("PATH"))

    def _linux_places(self, name: str, by: Loaded | None) -> Iterator[tuple[str, Path]]:
        """Yield ld.so's search order. A RUNPATH switches every RPATH off."""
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
        """Yield a library, the chain of those that loaded it, and last the program. Their RPATHs are inherited."""
        while library:
            yield library
            library = library.parent
        if self.program and isinstance(linkage := self.disk.linkage(self.program), Linkage):
            yield Loaded(self.program.name, real(self.program), linkage, "", None)


def _expand(folders: Sequence[str], library: Path) -> list[Path]:
    """Return the folders of a run path, with $ORIGIN filled in."""
    return [Path(_ORIGIN.sub(lambda _: os.fspath(library.parent), folder)) for folder in folders]


def _numbers(version: str) -> list[int]:
    """Return the numbers in a symbol version such as GLIBC_2.28, for sorting."""
    return [int(number) for number in re.findall(r"\d+", version)]
