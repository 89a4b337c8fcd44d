"""An environment as its Python would see it, worked out from its files and the variables that activation sets."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuenv._base.conda_records import CONDA_META, is_conda_environment
from gpuenv._base.errors import InputError
from gpuenv._base.prefix import activated, recorded_lock
from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Disk, real
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._core.lock import Lock
from gpuenv._environment.inventory import InstalledPackage, conda_packages, distributions_in
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host.machine import local_platform

# What can put a folder on sys.path, in the words that messages use.
ENVIRONMENT = "the environment"
USER_SITE = "the user's site-packages"
PYTHONPATH = "PYTHONPATH"
BASE_PYTHON = "the base Python"

_PYTHON_EXECUTABLES = ("bin/python", "bin/python3", "python.exe", "Scripts/python.exe")
_SITE_PATTERNS = (
    "local/lib/python*/dist-packages",
    "lib*/python*/site-packages",
    "lib/python*/dist-packages",
    "Lib/site-packages",
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_STARTUP_HOOK = "_gpuenv_startup.pth"


class Site(NamedTuple):
    """A folder on sys.path, and what put it there."""

    path: Path
    origin: str


@dataclass(frozen=True)
class Environment:
    """A conda environment, a venv or a Python installation. It may be damaged, or for another platform."""

    prefix: Path
    executable: Path  # its Python
    python: str | None  # the major.minor that it was made for
    platform: str
    venv_config: Mapping[str, str]  # pyvenv.cfg; empty if it is no venv
    shell_variables: Mapping[str, str]  # of the shell that runs doctor
    variables: Mapping[str, str]  # the same, once the environment is active
    conda_packages: tuple[InstalledPackage, ...]
    lock: Lock | None  # that gpuenv made it from
    unreadable: tuple[Path, ...]  # records of packages, or the lock
    disk: Disk

    @property
    def system(self) -> str:
        """Return linux, win or osx."""
        return self.platform.partition("-")[0]

    @property
    def is_conda(self) -> bool:
        """Tell whether conda manages it."""
        return is_conda_environment(self.prefix)

    @property
    def base_prefix(self) -> Path:
        """Return the prefix of the Python that a venv was made from, or else its own."""
        home = Path(self.venv_config.get("home", self.prefix))
        return home.parent if home.name == "bin" else home

    @property
    def kind(self) -> str:
        """Return what it is, in words."""
        if self.is_conda:
            kind = "conda environment"
        elif self.venv_config:
            kind = "venv"
        else:
            kind = "Python installation"
        return f"{kind}, made by gpuenv" if self.lock else kind

    @property
    def linked_python(self) -> str | None:
        """Return the release that its executable links to. A venv follows the system's python3 through an upgrade."""
        match = re.fullmatch(r"python(\d\.\d+)t?", real(self.executable).name)
        return match[1] if match else None

    def with_variables(self, variables: Mapping[str, str]) -> Environment:
        """Return the environment as it would be if these were its variables once it is active."""
        return replace(self, variables=variables)

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """Return the folders that Python imports packages from, in its order.

        A venv puts its own folder before the user's, and any other environment after it.
        """
        entries = self.variables.get(PYTHONPATH, "").split(os.pathsep)
        ordered = [Site(real(Path(entry)), PYTHONPATH) for entry in entries if entry]
        own = list(_with_pth_folders(_site_folders(self.prefix, self.python), ENVIRONMENT))
        user = list(_with_pth_folders(self._user_site_folders(), USER_SITE))
        if not self.venv_config:
            ordered += [*user, *own]
        elif self.venv_config.get("include-system-site-packages", "").lower() == "true":
            ordered += [*own, *user, *_with_pth_folders(_site_folders(self.base_prefix, self.python), BASE_PYTHON)]
        else:
            ordered += own
        # One of its own folders stays its own when PYTHONPATH names it too.
        own_by_path = {site.path: site for site in own}
        return tuple(dict.fromkeys(own_by_path.get(site.path, site) for site in ordered))

    def _user_site_folders(self) -> list[Path]:
        """Return the folder of `pip install --user`, unless it is switched off."""
        if self.variables.get("PYTHONNOUSERSITE") or not self.python:
            return []
        base = self.variables.get("PYTHONUSERBASE")
        if self.system != "win":
            home = self.variables.get("HOME") or os.path.expanduser("~")
            return [Path(base or Path(home, ".local"), "lib", f"python{self.python}", "site-packages")]
        if not base and self.variables.get("APPDATA"):
            base = os.path.join(self.variables["APPDATA"], "Python")
        return [Path(base, f"Python{self.python.replace('.', '')}", "site-packages")] if base else []

    @cached_property
    def packages(self) -> tuple[InstalledPackage, ...]:
        """Return all that is installed, in the order of sys.path, with conda's packages last."""
        wheels = []
        for site in self.sites:
            wheels += distributions_in(site.path, conda=self.conda_packages if site.origin == ENVIRONMENT else ())
        return (*wheels, *self.conda_packages)

    def find(self, name: str) -> InstalledPackage | None:
        """Return the package of this name that Python would import."""
        named = [package for package in self.packages if package.name == name]
        return min(named, key=self.site_index, default=None)

    def site_index(self, package: InstalledPackage) -> int:
        """Return the index in `sites` of the folder that holds a package, or their number if none does."""
        for index, site in enumerate(self.sites):
            if package.manager == "pip" and site.path == package.root:
                return index
            if package.manager == "conda" and site.origin == ENVIRONMENT:
                return index
        return len(self.sites)

    def contains(self, path: Path) -> bool:
        """Tell whether a file is in the environment or in a folder on its sys.path."""
        roots = (self.prefix, *(site.path for site in self.sites))
        return any(root in real(path).parents or root in path.parents for root in roots)

    @cached_property
    def owners(self) -> dict[Path, list[InstalledPackage]]:
        """Return, for each native library, the packages that list it."""
        owners: dict[Path, list[InstalledPackage]] = {}
        for package in self.packages:
            for path in package.libraries:
                owners.setdefault(path, []).append(package)
        return owners

    def owner(self, path: Path) -> InstalledPackage | None:
        """Return the package that installed a library. If several list it, the file's size tells whose copy it is."""
        listed_path = path if path in self.owners else real(path)
        packages = self.owners.get(listed_path)
        if not packages:
            return None
        size = os.path.getsize(path) if os.path.isfile(path) else -1
        return next((package for package in packages if package.libraries[listed_path] == size), packages[0])

    def recorded_paths(self, file_name: str) -> list[Path]:
        """Return where packages say that they put a library of this name. Linkers' stubs do not count."""
        return [path for path in self._libraries_by_name.get(file_name.lower(), ()) if "stubs" not in path.parts]

    @cached_property
    def _libraries_by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for path in self.owners:
            by_name.setdefault(path.name.lower(), []).append(path)
        return by_name

    @cached_property
    def nvidia_wheel_folders(self) -> list[Path]:
        """Return the folders that hold the libraries of NVIDIA's wheels."""
        patterns = ("nvidia/*/bin", "nvidia/*/bin/*") if self.system == "win" else ("nvidia/*/lib", "cusparselt/lib")
        folders = []
        for site in self.sites:
            for pattern in patterns:
                folders += [path for path in glob_or_empty(site.path, pattern) if path.is_dir()]
        return folders

    @cached_property
    def _startup_settings(self) -> dict[str, Any]:
        """Return the settings of gpuenv's start-up hook, or none if it would not run."""
        if self.variables.get("GPUENV_NO_STARTUP"):
            return {}
        for site in self.sites:
            if call := re.search(r"\.start\((.*)\)", read_or_empty(site.path / _STARTUP_HOOK)):
                with suppress(ValueError, SyntaxError, TypeError):
                    return dict(ast.literal_eval(call[1]))
        return {}

    @cached_property
    def startup_folders(self) -> list[Path]:
        """Return the folders whose libraries gpuenv's start-up hook offers to the frameworks."""
        try:
            # The hook holds each path split at the prefix, so that the environment can be moved.
            return [Path(str(self.prefix).join(parts)) for parts in self._startup_settings["libraries"]]
        except (LookupError, TypeError):
            return []

    def startup_libraries(self, module: str) -> list[Path]:
        """Return the libraries that gpuenv's start-up hook loads before a module."""
        try:
            return [self.prefix / path.replace("\\", "/") for path in self._startup_settings["borrowed"][module]]
        except (LookupError, TypeError, AttributeError):
            return []

    def expand_path(self, template: str, site: Path) -> Path | None:
        """Fill in a path from `loading.toml`, such as `$CUDA_PATH/bin`. Return None if its variable is not set."""
        if variable := re.match(r"\$(\w+)", template):
            value = self.variables.get(variable[1], "")
            if variable[1] == "XLA_FLAGS":
                value = _xla_cuda_folder(value)
            return Path(value + template[variable.end() :]) if value else None
        if template.startswith("/"):
            return self.disk.root / template[1:]
        return Path(template.format(site=site, prefix=self.prefix, base=self.base_prefix))

    def expand_paths(self, templates: Iterable[str], site: Path) -> list[Path]:
        """Fill in several paths, leaving out those whose variable is not set."""
        return [path for template in templates if (path := self.expand_path(template, site))]


def open_environment(prefix: Path, shell_variables: Mapping[str, str], disk: Disk) -> Environment:
    """Read the environment at a prefix. Raises InputError if it has no Python."""
    executable = next((prefix / name for name in _PYTHON_EXECUTABLES if os.path.lexists(prefix / name)), None)
    if executable is None:
        raise InputError(f"{prefix} is not an environment with a Python in it.", "For a program's folder, use --app.")
    venv_config = _read_venv_config(prefix)
    platform = _platform_of(executable, disk)
    packages, unreadable = conda_packages(prefix)
    lock = None
    if recorded_lock(prefix).exists():
        try:
            lock = read_lock(recorded_lock(prefix), platform)
        except InputError:
            unreadable.append(recorded_lock(prefix))
    return Environment(
        prefix=prefix,
        executable=executable,
        python=_python_version(prefix, executable, venv_config, packages),
        platform=platform,
        venv_config=venv_config,
        shell_variables=shell_variables,
        variables=_variables_once_active(prefix, platform, shell_variables),
        conda_packages=tuple(packages),
        lock=lock,
        unreadable=tuple(unreadable),
        disk=disk,
    )


def without_activation(variables: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return the variables without those that name a prefix, and with its folders taken off the search paths."""
    kept = {name: value for name, value in variables.items() if value != prefix}
    for name in _SEARCH_PATHS:
        if name in kept:
            entries = kept[name].split(os.pathsep)
            kept[name] = os.pathsep.join(entry for entry in entries if not (entry + os.sep).startswith(prefix + os.sep))
    return kept


def _variables_once_active(prefix: Path, platform: str, shell: Mapping[str, str]) -> Mapping[str, str]:
    """Return a shell's variables as they would be after activating the environment."""
    is_active = any(shell.get(name) and real(Path(shell[name])) == prefix for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    is_for_another_system = platform.startswith("win") != (os.name == "nt")
    if is_active or is_for_another_system:
        return shell
    # Activating replaces an environment of the same kind, and leaves one of the other kind in place.
    replaced = shell.get("CONDA_PREFIX" if is_conda_environment(prefix) else "VIRTUAL_ENV")
    before = without_activation(shell, replaced) if replaced else dict(shell)
    with suppress(ValueError, LookupError, TypeError):  # set with `conda env config vars`
        before |= json.loads(read_or_empty(prefix / CONDA_META / "state"))["env_vars"]
    after = activated(prefix, {**before, "PYTHONDONTWRITEBYTECODE": "1"})
    return {name: value for name, value in after.items() if value is not None}


def _read_venv_config(prefix: Path) -> dict[str, str]:
    """Return the settings in `pyvenv.cfg`."""
    config = {}
    for line in read_or_empty(prefix / "pyvenv.cfg").lstrip("\ufeff").splitlines():
        if "=" in line:
            key, _, value = line.partition("=")
            config[key.strip().lower()] = value.strip()
    return config


def _python_version(
    prefix: Path, executable: Path, venv_config: Mapping[str, str], packages: Iterable[InstalledPackage]
) -> str | None:
    """Return the major.minor of an environment's Python, from the surest record or file name that has it."""
    texts = [package.version for package in packages if package.name == "python"]
    texts += [venv_config.get("version_info", ""), venv_config.get("version", ""), real(executable).name]
    texts += [folder.parent.name for folder in _site_folders(prefix, None)]
    texts += [f"3.{dll.stem.removeprefix('python3')}" for dll in glob_or_empty(prefix, "python3[0-9]*.dll")]
    for text in texts:
        if version := re.search(r"[23]\.\d+", text):
            return version[0]
    return None


def _platform_of(executable: Path, disk: Disk) -> str:
    """Return the conda platform that a Python executable is built for."""
    linkage = disk.linkage(executable)
    if not isinstance(linkage, Linkage):
        return "win-64" if executable.suffix == ".exe" else local_platform()
    # Arm is aarch64 in the name of a Linux platform, and arm64 in that of a Windows one.
    endings = [ending for ending, machine in MACHINES.items() if machine == linkage.machine] or ["unknown"]
    return f"{linkage.system}-{endings[-1] if linkage.system == 'win' else endings[0]}"


def _site_folders(prefix: Path, python: str | None) -> list[Path]:
    """Return the site-packages folders of a prefix: those for this Python, if it has such, and else all."""
    folders = dict.fromkeys(real(folder) for pattern in _SITE_PATTERNS for folder in glob_or_empty(prefix, pattern))
    for_python = []
    for folder in folders:
        version = folder.parent.name.removeprefix("python").removesuffix("t")
        if version in (python, "3", "Lib", "lib"):
            for_python.append(folder)
    return for_python or list(folders)


def _with_pth_folders(folders: Iterable[Path], origin: str) -> Iterator[Site]:
    """Yield each folder that exists, followed by those that its .pth files add, as editable installs do."""
    for folder in filter(os.path.isdir, folders):
        yield Site(real(folder), origin)
        for file in glob_or_empty(folder, "*.pth"):
            for line in map(str.strip, read_or_empty(file).splitlines()):
                if line and not line.startswith(("#", "import ", "import\t")) and os.path.isdir(folder / line):
                    yield Site(real(folder / line), origin)


def _xla_cuda_folder(xla_flags: str) -> str:
    """Return the CUDA folder that XLA_FLAGS names last, or an empty string."""
    values = re.findall(r"""--xla_gpu_cuda_data_dir=(?:"([^"]*)"|'([^']*)'|(\S*))""", xla_flags)
    return "".join(values[-1]) if values else ""
