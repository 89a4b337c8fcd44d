"""Reading `conda-meta/history`, to which conda and mamba append an entry for each command that changes packages."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.conda_records import HISTORY, RecordName

# gpuenv installs from a list of this name, in a temporary folder of its own.
_GPUENV_INSTALL = re.compile(rb"(?m)^# cmd: .*gpuenv-\w+[/\\]explicit\.txt")


@dataclass(frozen=True)
class HistoryEntry:
    """What one command wrote: its time and its words, then a line with + or - for each package."""

    text: bytes

    @property
    def added(self) -> set[RecordName]:
        """The packages that the command installed."""
        return self._packages(rb"\+")

    @property
    def removed(self) -> set[RecordName]:
        """The packages that the command removed."""
        return self._packages(b"-")

    @property
    def is_gpuenv_install(self) -> bool:
        """Whether gpuenv ran the command, to install packages."""
        return _GPUENV_INSTALL.search(self.text) is not None

    def _packages(self, sign: bytes) -> set[RecordName]:
        rows = re.findall(rb"(?m)^" + sign + rb"(?:.*::)?(\S+)-(\S+)-(\S+)", self.text)
        return {RecordName(*(part.decode(errors="replace") for part in row)) for row in rows}


def read_history(prefix: Path) -> list[HistoryEntry]:
    """Return the entries of an environment's history, oldest first. Joined, they are the whole file."""
    try:
        data = (prefix / HISTORY).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [HistoryEntry(text) for text in re.split(rb"(?m)^(?===> )", data) if text]
