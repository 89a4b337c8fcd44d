"""Reading what mamba, conda, uv and pip print as they install: how far they are, and why they failed."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from gpuenv._resolve.conda.mamba_output import error_tail

# Takes a line that an installer has printed, without secrets, and a few words on how far the installer is.
LineHandler = Callable[[str, str], None]

_MAMBA_LINKS = re.compile(r"Linking \S+$")
_MAMBA_UNLINKS = re.compile(r"Unlinking \S+$")
_UV_DOWNLOADS = re.compile(r"Downloading (?P<name>\S+) \((?P<size>[\d.]+ ?\w+)\)$")
_UV_HAS_DOWNLOADED = re.compile(r" *Downloaded (?P<name>\S+)$")
_PIP_DOWNLOADS = re.compile(r"(?:Collecting|Processing) (?P<name>[\w.-]*)")
_STARTS_DOWNLOADING = ("Transaction starting", "Resolved ")
_STARTS_LINKING = ("## Package Plan ##", "Prepared ", "Installing collected packages")
_ROUTINE = re.compile(
    r"(Linking|Unlinking|Collecting|Processing|Looking in|Using Python| *Download(ing|ed)| *Using cached) "
    r"|(Resolved|Prepared) \d+ package| *━"
)
_COMPILER_ERROR = re.compile(r"(?i)\berror\b ?(?:[A-Z]+\d+)?:|\w+Error:|: command not found")
_EARLIER_ERRORS_SHOWN = 5


class InstallerWatcher(Protocol):
    """Is told of each run of an installer, which has no terminal of its own."""

    def watch_installer(self, step: str, *, may_prompt: bool = False) -> AbstractContextManager[LineHandler]:
        """Take the name of a step that lasts for the block. With `may_prompt`, git may ask the user for a login."""


class InstallerProgress:
    """Follows an installer's lines. Only mamba and pip name each package; uv names the large ones."""

    def __init__(self, total: int) -> None:
        """`total` is the number of packages that the installer was given."""
        self._total = total
        self._count = 0
        self._downloads: dict[str, str] = {}  # the size of each file that uv is fetching
        self._downloaded = 0
        self._state = ""

    def after(self, line: str) -> str:
        """Take one more line, and return how far the installer is, as in "linking 3 of 39"."""
        if _MAMBA_LINKS.match(line):
            self._state = f"linking {self._next_count()}"
        elif _MAMBA_UNLINKS.match(line):
            self._state = "removing"
        elif _PIP_DOWNLOADS.match(line):
            self._state = f"downloading {self._next_count()}"
        elif started := _UV_DOWNLOADS.match(line):
            self._downloads[started["name"]] = started["size"]
            self._state = self._large_downloads()
        elif finished := _UV_HAS_DOWNLOADED.match(line):
            self._downloads.pop(finished["name"], None)
            self._downloaded += 1
            self._state = self._large_downloads()
        elif line.startswith(_STARTS_DOWNLOADING):
            self._state = "downloading"
        elif line.startswith(_STARTS_LINKING):
            self._state = "linking"
        return self._state

    def _next_count(self) -> str:
        self._count = min(self._count + 1, self._total)
        return f"{self._count} of {self._total}"

    def _large_downloads(self) -> str:
        if not self._downloads:
            return "downloading"
        name, size = next(iter(self._downloads.items()))
        known = self._downloaded + len(self._downloads)
        return f"downloading {name} ({size}), {self._downloaded} of {known} large files done"


def failure_text(output: str) -> str:
    """Return the part of a failed installer's output that says why: its last lines, and the first errors before them.

    A compiler's error can be hundreds of lines above the end of a build's output.
    """
    lines = [line for line in output.splitlines() if not _ROUTINE.match(line) or _COMPILER_ERROR.search(line)]
    tail = error_tail("\n".join(lines))
    shown = {line.strip() for line in tail.splitlines()}
    errors = [line for line in lines if _COMPILER_ERROR.search(line) and line.strip() not in shown]
    if not errors:
        return tail
    return "\n".join([*list(dict.fromkeys(errors))[:_EARLIER_ERRORS_SHOWN], "...", tail])
