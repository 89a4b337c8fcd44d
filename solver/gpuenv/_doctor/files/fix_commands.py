"""Write the command lines of remedies, for the user's shell and the installers that their environment has."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv._base import shell_syntax
from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import OutsideError
from gpuenv._base.index_config import redact
from gpuenv._base.uv import uv_command
from gpuenv._core.request import INSTALLABLE_SOURCES
from gpuenv._doctor.files.environment import Environment
from gpuenv._environment.inventory import InstalledPackage

Word = str | Path


@dataclass(frozen=True)
class Invocation:
    """How doctor was called, which the commands that it prints must repeat."""

    program: str = "gpuenv"  # or "conda gpuenv"
    sources: tuple[str, ...] = INSTALLABLE_SOURCES
    indexes: Mapping[str, str] = field(default_factory=dict)  # the publishers' own, by source
    described: bool = False  # the host was described with flags or a file, so it is not this machine


@dataclass(frozen=True)
class UserShell:
    """The shell that the user will type the commands into."""

    system: str
    variables: Mapping[str, str]

    @property
    def _name(self) -> str:
        return shell_syntax.shell_in_use(self.system, self.variables)

    @property
    def library_path(self) -> str:
        """Return the name of the variable that the loader searches for libraries."""
        return "PATH" if self.system == "win" else "LD_LIBRARY_PATH"

    def command(self, *words: Word) -> str:
        """Return a command, quoted as needed."""
        return shell_syntax.command_line(words, self._name)

    def set(self, name: str, value: str) -> str:
        """Return the command that sets a variable."""
        return shell_syntax.assignment(name, value, self._name, in_script=False)

    def unset(self, name: str) -> str:
        """Return the command that removes a variable."""
        return shell_syntax.removal(name, self._name)

    def prepend(self, name: str, folders: Iterable[Word]) -> str:
        """Return the command that puts folders at the front of a search path."""
        separator = ";" if self.system == "win" else ":"
        value = separator.join(dict.fromkeys(map(str, folders)))
        if name == "PATH" or self.variables.get(name):
            return shell_syntax.prepending(name, value, separator, self._name)
        return self.set(name, value)

    def remove_from(self, name: str, folders: Collection[Path]) -> str:
        """Return the command that takes folders off a search path."""
        rest = search_path_without(self.variables.get(name, ""), folders)
        return self.set(name, rest) if rest else self.unset(name)

    def find_program(self, *names: str) -> str | None:
        """Return the first of these programs that is on the shell's PATH."""
        return next((name for name in names if shutil.which(name, path=self.variables.get("PATH", ""))), None)

    @property
    def conda(self) -> str | None:
        """Return the command for conda or a program like it, if the user has one."""
        on_path = self.find_program("conda", "mamba", "micromamba")
        return on_path or self.variables.get("CONDA_EXE") or self.variables.get("MAMBA_EXE")

    def conda_create(self, prefix: Path, *packages: str) -> str:
        """Return the command that installs conda-forge's packages into a folder of their own."""
        return self.command(self.conda or "conda", "create", "-p", prefix, "-c", "conda-forge", *packages)

    def borrow_library(self, prefix: Path, package: str) -> tuple[str, str]:
        """Return the commands that install a conda package into a folder, and show its libraries to the loader."""
        libraries = prefix / ("Library/bin" if self.system == "win" else "lib")
        return self.conda_create(prefix, package), self.prepend(self.library_path, [libraries])


def search_path_without(search_path: str, folders: Collection[Path]) -> str:
    """Return the value of a search path without the entries that lead to some folders."""
    unwanted = {os.path.realpath(folder) for folder in folders}
    return os.pathsep.join(entry for entry in search_path.split(os.pathsep) if os.path.realpath(entry) not in unwanted)


@dataclass(frozen=True)
class FixCommands:
    """Writes the pip, uv, conda and gpuenv commands that change one environment."""

    env: Environment
    invocation: Invocation

    @property
    def shell(self) -> UserShell:
        """Return the shell that doctor was run from."""
        return UserShell(self.env.system, self.env.shell_variables)

    @property
    def _uv(self) -> Word | None:
        """Return the uv to use if the environment has no pip. gpuenv brings one, should the shell have none."""
        if any(package.name == "pip" for package in self.env.packages):
            return None
        try:
            return self.shell.find_program("uv") or uv_command()[0]
        except OutsideError:
            return "uv"

    def _pip(self, action: str, *words: Word) -> str:
        """Return a command of the environment's pip, or of `uv pip`."""
        if uv := self._uv:
            return self.shell.command(uv, "pip", action, "--python", self.env.executable, *words)
        if action == "uninstall":
            words = ("-y", *words)
        return self.shell.command(self.env.executable, "-m", "pip", action, *words)

    def pip_install(self, arguments: Iterable[str], index: str | None = None) -> str:
        """Return the command that installs wheels, from PyPI and from one more index if that is given."""
        words = list(dict.fromkeys(arguments))
        if index:
            words += ["--extra-index-url", redact(index)]
            if self._uv:  # or else uv takes every package that the extra index has from there alone
                words += ["--index-strategy", "unsafe-best-match"]
        return self._pip("install", *words)

    def conda(self, action: str, *words: str) -> str:
        """Return a conda command for the environment."""
        return self.shell.command(self.shell.conda or "conda", action, "-p", self.env.prefix, *words)

    def conda_install(self, *words: str, channel: str = "conda-forge") -> str:
        """Return the command that installs conda packages."""
        return self.conda("install", "-c", channel, *words)

    def uninstall(self, packages: Sequence[InstalledPackage]) -> list[str]:
        """Return the commands that remove packages and nothing else, one for each manager."""
        commands = []
        if wheels := [package.name for package in packages if package.manager == "pip"]:
            commands.append(self._pip("uninstall", *wheels))
        if from_conda := [package.name for package in packages if package.manager == "conda"]:
            commands.append(self.conda("remove", "--force", *from_conda))
        return commands

    def reinstall(self, package: InstalledPackage, *, bypass_cache: bool = False) -> str:
        """Return the command that installs the very same build again.

        uv links files to its cache, so a damaged file is damaged there too, and needs `bypass_cache`.
        """
        if package.manager == "conda":
            return self.conda_install("--force-reinstall", exact_conda_spec(package), channel=_channel_of(package))
        index = None
        variant = package.release.local if package.release else None
        if variant and re.fullmatch(r"cpu|cu\d+", variant):
            index = self.index_url("pytorch", variant)
        options = ["--force-reinstall", "--no-deps"]
        if bypass_cache and self._uv:
            options.append("--no-cache")
        return self.pip_install([*options, f"{package.name}=={package.version}"], index)

    def require(self, package: InstalledPackage, specifier: str) -> str:
        """Return the command that moves a package into a range of versions, with the manager that installed it."""
        spec = package.name + specifier
        return self.conda_install(spec) if package.manager == "conda" else self.pip_install([spec])

    def index_url(self, source: str, variant: str | None) -> str | None:
        """Return the address of a publisher's own index, or of its folder for a variant such as cu126."""
        address = self.invocation.indexes.get(source)
        return f"{address.rstrip('/')}/{variant}" if address and variant else address

    def gpuenv(self, *words: Word) -> str:
        """Return a gpuenv command."""
        return self.shell.command(*self.invocation.program.split(), *words)


def exact_conda_spec(package: InstalledPackage) -> str:
    """Return the spec of an installed conda package, in the form that needs no quotes on a command line."""
    return f"{package.name}={package.version}={package.build}"


def _channel_of(package: InstalledPackage) -> str:
    """Return the channel that a conda package came from, without any secret in its address."""
    address = anonymous(package.url).rsplit("/", 2)[0]
    if "conda-forge" in address or "conda-forge" in package.channel:
        return "conda-forge"
    return address or package.channel or "conda-forge"
