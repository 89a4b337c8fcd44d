"""Command lines that change one environment, in the words of the tools that it has."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import OutsideError
from gpuenv._base.index_config import redact
from gpuenv._base.uv import uv_command
from gpuenv._core.request import INSTALLABLE_SOURCES
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.packages import ExaminedPackage

Word = str | Path


@dataclass(frozen=True)
class Invocation:
    """How doctor was called, which the commands that it prints must repeat."""

    program: str = "gpuenv"
    sources: tuple[str, ...] = INSTALLABLE_SOURCES
    indexes: Mapping[str, str] = field(default_factory=dict)  # the publishers' own, by source
    described: bool = False  # the host is not this machine


@dataclass(frozen=True)
class ShellSyntax:
    system: str
    variables: Mapping[str, str]

    @property
    def _is_powershell(self) -> bool:
        return self.system == "win" and "PROMPT" not in self.variables  # which cmd always sets

    @property
    def _name(self) -> str:
        return os.path.basename(self.variables.get("SHELL", "sh"))

    @property
    def library_path(self) -> str:
        return "PATH" if self.system == "win" else "LD_LIBRARY_PATH"

    def quote(self, word: Word) -> str:
        text = str(word)
        if self.system != "win":
            return shlex.quote(text)
        if re.fullmatch(r"[\w.:/\\=+-]+", text):
            return text
        return "'" + text.replace("'", "''") + "'" if self._is_powershell else f'"{text}"'

    def line(self, *words: Word) -> str:
        quoted = list(map(self.quote, words))
        return "& " * (self._is_powershell and quoted[0] != str(words[0])) + " ".join(quoted)

    def set(self, name: str, value: str | None, rest: str = "") -> str:
        """None removes the variable. `rest` is a separator, behind which the old value stays."""
        if self._is_powershell:
            text = (value or "").replace("'", "''")
            return f"$env:{name} = '{text}{rest}'" + f" + $env:{name}" * bool(rest)
        if self.system == "win":
            return f'set "{name}={value or ""}{rest}{f"%{name}%" if rest else ""}"'
        text = shlex.quote(value or "") + f'"{rest}${name}"' * bool(rest)
        if self._name.endswith("csh"):
            return f"setenv {name} {text}" if value else f"unsetenv {name}"
        if value:
            return f"export {name}={text}"
        return f"set -e {name}" if self._name == "fish" else f"unset {name}"

    def prepend(self, name: str, folders: Iterable[Word]) -> str:
        separator = ";" if self.system == "win" else ":"
        is_set = name == "PATH" or bool(self.variables.get(name))
        return self.set(name, separator.join(dict.fromkeys(map(str, folders))), separator * is_set)

    def without(self, name: str, unwanted: Iterable[Path]) -> str:
        """Take entries off a search path."""
        gone = set(map(os.path.realpath, unwanted))
        kept = [e for e in self.variables.get(name, "").split(os.pathsep) if os.path.realpath(e) not in gone]
        return self.set(name, os.pathsep.join(kept) or None)

    def program(self, *names: str) -> str | None:
        """The first of these that the shell would find."""
        return next((name for name in names if shutil.which(name, path=self.variables.get("PATH", ""))), None)

    @property
    def conda(self) -> str | None:
        known = self.variables.get("CONDA_EXE") or self.variables.get("MAMBA_EXE")
        return self.program("conda", "mamba", "micromamba") or known


@dataclass(frozen=True)
class Commands:
    env: Environment
    asker: Invocation

    @property
    def shell(self) -> ShellSyntax:
        return ShellSyntax(self.env.system, self.env.shell)

    @property
    def _uv(self) -> Word | None:
        """uv serves an environment that has no pip. gpuenv brings one, should the shell have none."""
        if any(package.name == "pip" for package in self.env.packages):
            return None
        with suppress(OutsideError):
            return self.shell.program("uv") or uv_command()[0]
        return "uv"

    def _pip(self, action: str, *words: Word) -> str:
        if uv := self._uv:
            return self.shell.line(uv, "pip", action, "--python", self.env.program, *words)
        return self.shell.line(self.env.program, "-m", "pip", action, *["-y"] * (action == "uninstall"), *words)

    def install(self, specs: Iterable[str], index: str | None = None) -> str:
        extra = ["--extra-index-url", redact(index)] if index else []
        if index and self._uv:  # or else uv takes every package that the extra index has from there alone
            extra += ["--index-strategy", "unsafe-best-match"]
        return self._pip("install", *dict.fromkeys(specs), *extra)

    def uninstall(self, packages: Sequence[ExaminedPackage]) -> list[str]:
        wheels = [package.name for package in packages if package.manager == "pip"]
        own = [package.name for package in packages if package.manager == "conda"]
        return [
            *([self._pip("uninstall", *wheels)] if wheels else []),
            *([self.conda("remove", "--force", *own)] if own else []),
        ]

    def conda(self, action: str, *words: str, channel: str = "conda-forge") -> str:
        channels = ["-c", channel] if action == "install" else []
        return self.shell.line(self.shell.conda or "conda", action, "-p", self.env.prefix, *channels, *words)

    def reinstall(self, package: ExaminedPackage, *, afresh: bool = False) -> str:
        """The very same build again. uv links to its cache, so a spoilt file needs a download `afresh`."""
        if package.manager == "conda":
            address = anonymous(package.url).rsplit("/", 2)[0]
            channel = "conda-forge" if "conda-forge" in address + package.channel else address or package.channel
            spec = f"{package.name}={package.version}={package.build}"
            return self.conda("install", "--force-reinstall", spec, channel=channel or "conda-forge")
        local = package.release.local if package.release else None
        index = self.index("pytorch", local) if local and re.fullmatch(r"cpu|cu\d+", local) else None
        again = ["--force-reinstall", "--no-deps", *(["--no-cache"] if afresh and self._uv else [])]
        return self.install([*again, f"{package.name}=={package.version}"], index)

    def require(self, package: ExaminedPackage, specifier: str) -> str:
        """Move a package into a range, with the manager that put it there."""
        spec = package.name + specifier
        return self.conda("install", spec) if package.manager == "conda" else self.install([spec])

    def index(self, source: str, variant: str | None) -> str | None:
        address = self.asker.indexes.get(source)
        return f"{address.rstrip('/')}/{variant}" if address and variant else address

    def gpuenv(self, *words: Word) -> str:
        return self.shell.line(*self.asker.program.split(), *words)
