"""The lock files that a command is about to write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuenv._cli.report import Report, Session, written
from gpuenv._core.lock import Lock
from gpuenv._formats.lock.files import LockFiles, kept_name


@dataclass(frozen=True)
class LockOutput:
    files: LockFiles
    locks: Sequence[Lock]
    name: str  # of the environment
    replaced: Sequence[Lock] = ()  # gpuenv's own locks that the folder holds now

    @property
    def replaces_files(self) -> bool:
        return any(path.exists() for path in self.files.paths)

    def previewed(self, report: Report) -> Report:
        """Add to a report what will be replaced of the user's."""
        lines = []
        for path in self.files.users_files(self.locks):
            lines.append(("Replace", f"{path}, which is not as gpuenv wrote it. It will be kept as {kept_name(path)}"))
        return replace(report, lines=[*report.lines, *lines])

    def write(self, report: Report, session: Session) -> Report:
        return written(report, self.files.write(self.locks, self.name, session.tell))
