"""An environment as its Python would see it, worked out from its files and the variables of activation."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import activated, recorded_lock
from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Disk, real
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._core.lock import Lock
from gpuenv._doctor.files.packages import ExaminedPackage, conda_packages, wheels_in
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host.machine import local_platform

OWN, USER_SITE, PYTHONPATH, BASE = "the environment", "the user's site-packages", "PYTHONPATH", "the base Python"
_PROGRAMS = ("bin/python", "bin/python3", "python.exe", "Scripts/python.exe")
_SITES = (
    "local/lib/python*/dist-packages",
    "lib*/python*/site-packages",
    "lib/python*/dist-packages",
    "Lib/site-packages",
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_STARTUP = "_gpuenv_startup.pth"


class Site(NamedTuple):
    """A folder on sys.path."""

    path: Path
    origin: str


@dataclass(frozen=True)
class Environment:
    prefix: Path
    program: Path
    python: str | None  # major.minor
    platform: str
    config: Mapping[str, str]  # pyvenv.cfg
    shell: Mapping[str, str]  # the variables of the shell that asks
    variables: Mapping[str, str]  # and those once the environment is active
    conda: tuple[ExaminedPackage, ...]
    lock: Lock | None
    unreadable: tuple[Path, ...]  # records of packages, or the lock
    disk: Disk

    @property
    def system(self) -> str:
        return self.platform.partition("-")[0]

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def base(self) -> Path:
        """The prefix of the Python that a venv was made from."""
        home = Path(self.config.get("home", self.prefix))
        return home.parent if home.name == "bin" else home

    @property
    def kind(self) -> str:
        kind = "conda environment" if self.is_conda else "venv" if self.config else "Python installation"
        return kind + ", made by gpuenv" * bool(self.lock)

    @property
    def python_now(self) -> str | None:
        """The release that the links lead to. A venv follows the system's python3 through an upgrade."""
        named = re.fullmatch(r"python(\d\.\d+)t?", real(self.program).name)
        return named[1] if named else None

    def changed(self, variables: Mapping[str, str]) -> Environment:
        return replace(self, variables=variables)

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """In Python's order. A venv puts its own folder before the user's, and any other environment after it."""
        listed = [Site(real(Path(e)), PYTHONPATH) for e in self.variables.get(PYTHONPATH, "").split(os.pathsep) if e]
        own = list(self._with_added(_sites_in(self.prefix, self.python), OWN))
        user = list(self._with_added(self._user_sites(), USER_SITE))
        if not self.config:
            ordered = [*listed, *user, *own]
        elif self.config.get("include-system-site-packages", "").lower() == "true":
            ordered = [*listed, *own, *user, *self._with_added(_sites_in(self.base, self.python), BASE)]
        else:
            ordered = [*listed, *own]
        ours = {site.path: site for site in own}
        return tuple(dict.fromkeys(ours.get(site.path, site) for site in ordered))

    def _user_sites(self) -> list[Path]:
        if self.variables.get("PYTHONNOUSERSITE") or not self.python:
            return []
        base = self.variables.get("PYTHONUSERBASE")
        if self.system == "win":
            base = base or (self.variables.get("APPDATA") and os.path.join(self.variables["APPDATA"], "Python"))
            return [Path(base, f"Python{self.python.replace('.', '')}", "site-packages")] if base else []
        base = base or os.path.join(self.variables.get("HOME") or os.path.expanduser("~"), ".local")
        return [Path(base, "lib", f"python{self.python}", "site-packages")]

    @staticmethod
    def _with_added(folders: list[Path], origin: str) -> Iterator[Site]:
        """Each folder, then those that its .pth files add, as editable installs do."""
        for folder in filter(os.path.isdir, folders):
            yield Site(real(folder), origin)
            for line in (
                line.strip() for file in glob_or_empty(folder, "*.pth") for line in read_or_empty(file).splitlines()
            ):
                if line and not line.startswith(("#", "import ", "import\t")) and os.path.isdir(folder / line):
                    yield Site(real(folder / line), origin)

    @cached_property
    def packages(self) -> tuple[ExaminedPackage, ...]:
        """All that is installed, in the order of sys.path, with conda's packages last."""
        listed = (item for package in self.conda for item in package.files.items() if "-info" in item[0])
        of_conda = {name.partition("site-packages/")[2]: size for name, size in listed}
        wheels = (wheels_in(site.path, of_conda if site.origin == OWN else {}) for site in self.sites)
        return (*chain.from_iterable(wheels), *self.conda)

    def find(self, name: str) -> ExaminedPackage | None:
        """The package of this name that Python would take."""
        named = [package for package in self.packages if package.name == name]
        return min(named, key=self.rank, default=None)

    def rank(self, package: ExaminedPackage) -> int:
        """Its place on sys.path."""
        paths = [site.path if package.manager == "pip" else site.origin for site in self.sites]
        wanted = package.root if package.manager == "pip" else OWN
        return paths.index(wanted) if wanted in paths else len(paths)

    def holds(self, path: Path) -> bool:
        """Whether a file comes with the environment or with a folder on its sys.path."""
        roots = (self.prefix, *(site.path for site in self.sites))
        return any(root in real(path).parents or root in path.parents for root in roots)

    @cached_property
    def owners(self) -> dict[Path, list[ExaminedPackage]]:
        """The packages that list each native library."""
        owners: dict[Path, list[ExaminedPackage]] = {}
        for package in self.packages:
            for path in package.libraries:
                owners.setdefault(path, []).append(package)
        return owners

    def owner(self, path: Path) -> ExaminedPackage | None:
        """Of several packages that list a file, the one whose copy it is, going by its size."""
        key = path if path in self.owners else real(path)
        listing, size = self.owners.get(key, []), os.path.getsize(path) if os.path.isfile(path) else -1
        fitting = [package for package in listing if package.libraries[key] == size]
        return next(iter(fitting or listing), None)

    def listed(self, name: str) -> list[Path]:
        """Where packages say that they put a library of this name. Linkers' stubs do not count."""
        return [path for path in self._by_name.get(name.lower(), ()) if "stubs" not in path.parts]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for path in self.owners:
            by_name.setdefault(path.name.lower(), []).append(path)
        return by_name

    @cached_property
    def wheel_folders(self) -> list[Path]:
        """The folders of NVIDIA's wheels."""
        patterns = ("nvidia/*/bin", "nvidia/*/bin/*") if self.system == "win" else ("nvidia/*/lib", "cusparselt/lib")
        return [
            f for site in self.sites for pattern in patterns for f in glob_or_empty(site.path, pattern) if f.is_dir()
        ]

    @cached_property
    def startup_folders(self) -> list[Path]:
        """The folders whose libraries gpuenv's start-up hook offers to the frameworks."""
        for site in () if self.variables.get("GPUENV_NO_STARTUP") else self.sites:
            if call := re.search(r"\.start\((.*)\)", read_or_empty(site.path / _STARTUP)):
                with suppress(ValueError, SyntaxError, LookupError, TypeError):
                    return [Path(str(self.prefix).join(parts)) for parts in ast.literal_eval(call[1])["libraries"]]
        return []

    def expand(self, text: str, site: Path) -> Path | None:
        """A path from the data, with its variable and folders filled in. None if that variable is not set."""
        if named := re.match(r"\$(\w+)", text):
            value = self.variables.get(named[1], "")
            if named[1] == "XLA_FLAGS":
                flags = re.findall(r"""--xla_gpu_cuda_data_dir=(?:"([^"]*)"|'([^']*)'|(\S*))""", value)
                value = "".join(flags[-1]) if flags else ""
            return Path(value + text[named.end() :]) if value else None
        if text.startswith("/"):
            return self.disk.root / text[1:]
        return Path(text.format(site=site, prefix=self.prefix, base=self.base))


def _sites_in(prefix: Path, python: str | None) -> list[Path]:
    found = dict.fromkeys(real(folder) for pattern in _SITES for folder in glob_or_empty(prefix, pattern))
    fitting = [f for f in found if re.sub(r"^python|t$", "", f.parent.name) in (python, "3", "Lib", "lib")]
    return fitting or list(found)


def _python(prefix: Path, program: Path, config: Mapping[str, str], conda: list[ExaminedPackage]) -> str | None:
    texts = [
        *(package.version for package in conda if package.name == "python"),
        *(config.get(key, "") for key in ("version_info", "version")),
        real(program).name,
        *(folder.parent.name for folder in _sites_in(prefix, None)),
        *(f"3.{file.stem[7:]}" for file in glob_or_empty(prefix, "python3[0-9]*.dll")),
    ]
    return next((found[0] for text in texts if (found := re.search(r"[23]\.\d+", text))), None)


def _platform(program: Path, disk: Disk) -> str:
    linkage, local = disk.linkage(program), local_platform()
    if isinstance(linkage, Linkage):
        ends = [end for end, machine in MACHINES.items() if machine == linkage.machine] or ["unknown"]
        return f"{linkage.system}-{ends[-1] if linkage.system == 'win' else ends[0]}"
    return "win-64" if program.suffix == ".exe" else local


def unactivated(variables: Mapping[str, str], prefix: str) -> dict[str, str]:
    """The variables without what the activation of a prefix has put on the search paths."""
    kept = {name: value for name, value in variables.items() if value != prefix}
    for name in (name for name in _SEARCH_PATHS if name in kept):
        listed = kept[name].split(os.pathsep)
        kept[name] = os.pathsep.join(e for e in listed if not (e + os.sep).startswith(prefix + os.sep))
    return kept


def _once_active(prefix: Path, platform: str, shell: Mapping[str, str]) -> Mapping[str, str]:
    active = [shell[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if shell.get(name)]
    if prefix in map(real, map(Path, active)) or platform.startswith("win") != (os.name == "nt"):
        return shell
    # Activating replaces an environment of the same kind, and leaves one of the other kind in place.
    replaced = shell.get("CONDA_PREFIX" if (prefix / "conda-meta").is_dir() else "VIRTUAL_ENV")
    start = unactivated(shell, replaced) if replaced else dict(shell)
    with suppress(ValueError, LookupError, TypeError):  # set with `conda env config vars`
        start |= json.loads(read_or_empty(prefix / "conda-meta" / "state"))["env_vars"]
    after = activated(prefix, {**start, "PYTHONDONTWRITEBYTECODE": "1"})
    return {name: value for name, value in after.items() if value is not None}


def open_environment(prefix: Path, shell: Mapping[str, str], disk: Disk) -> Environment:
    program = next((prefix / name for name in _PROGRAMS if os.path.lexists(prefix / name)), None)
    if program is None:
        raise InputError(f"{prefix} is not an environment with a Python in it.", "For a program's folder, use --app.")
    pairs = (line.partition("=") for line in read_or_empty(prefix / "pyvenv.cfg").lstrip("\ufeff").splitlines())
    config = {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}
    conda, unreadable = conda_packages(prefix)
    platform, lock = _platform(program, disk), None
    try:
        lock = read_lock(recorded_lock(prefix), platform) if recorded_lock(prefix).exists() else None
    except InputError:
        unreadable.append(recorded_lock(prefix))
    return Environment(
        prefix=prefix,
        program=program,
        python=_python(prefix, program, config, conda),
        platform=platform,
        config=config,
        shell=shell,
        variables=_once_active(prefix, platform, shell),
        conda=tuple(conda),
        lock=lock,
        unreadable=tuple(unreadable),
        disk=disk,
    )
