"""Everything through which the probes reach a machine, so that tests can hand them another one."""

from __future__ import annotations

import math
import os
import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.text import read_or_empty

# Without persistence mode, a healthy driver can take seconds for each GPU that it wakes.
_TIMEOUT = 30.0
_SYSTEMS = {"darwin": "osx", "windows": "win"}


def local_platform() -> str:
    """Return this machine's platform, by conda's name for it."""
    system = platform.system().lower()
    processor = platform.machine().lower()
    processor = {"x86_64": "64", "amd64": "64", "i686": "32", "x86": "32"}.get(processor, processor)
    return f"{_SYSTEMS.get(system, system)}-{processor}"


def _local_glibc() -> str | None:
    """Return this machine's glibc as major.minor, or None if it has none."""
    try:
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
    except (AttributeError, OSError, ValueError):
        return None
    return ".".join(version.split(".")[:2]) if name == "glibc" else None


def _parse_timeout(text: str | None) -> float:
    """Return the seconds in GPUENV_PROBE_TIMEOUT, or the default."""
    try:
        seconds = float(text or _TIMEOUT)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"GPUENV_PROBE_TIMEOUT is {text!r}, not a number of seconds above zero.")
    return seconds


@dataclass(frozen=True)
class Machine:
    """The files, variables and programs that probes look at."""

    root: Path
    environ: Mapping[str, str]
    platform: str
    glibc: str | None = None
    macos: str | None = None
    use_loader: bool = True  # whether to ask the system's loader for libraries, which ignores `root`
    timeout: float = _TIMEOUT

    @classmethod
    def local(cls) -> Machine:
        """Return the machine that gpuenv runs on."""
        return cls(
            root=Path("/"),
            environ=dict(os.environ),
            platform=local_platform(),
            glibc=_local_glibc(),
            macos=".".join(platform.mac_ver()[0].split(".")[:2]) or None,
            timeout=_parse_timeout(os.environ.get("GPUENV_PROBE_TIMEOUT")),
        )

    @property
    def system(self) -> str:
        return self.platform.partition("-")[0]

    def path(self, path: str | Path) -> Path:
        """Return where one of the machine's absolute paths lies under `root`."""
        return self.root / str(path).lstrip("/")

    def exists(self, path: str) -> bool:
        return os.path.exists(self.path(path))

    def read(self, path: str) -> str:
        """Return a file's text, or nothing if it cannot be read."""
        return read_or_empty(self.path(path))

    def which(self, program: str) -> str | None:
        """Return the path of a program on the machine's PATH."""
        return shutil.which(program, path=self.environ.get("PATH", ""))
