"""The lock files that an operation is about to write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuenv._core.lock import Lock
from gpuenv._formats.lock.files import LockFiles, kept_name
from gpuenv._operations.context import Reporter
from gpuenv._operations.results import Outcome


@dataclass(frozen=True, kw_only=True)
class LockOutput:
    """New locks, and the files that they go to."""

    files: LockFiles
    locks: Sequence[Lock]
    name: str  # of the environment
    replaced: Sequence[Lock] = ()  # gpuenv's own locks that the folder holds now

    @property
    def replaces_files(self) -> bool:
        return any(path.exists() for path in self.files.paths)

    def announce(self, outcome: Outcome) -> Outcome:
        """Add to an outcome which files of the user's will be replaced, and where they will be kept."""
        return replace(outcome, files_to_keep={path: kept_name(path) for path in self.files.users_files(self.locks)})

    def write(self, outcome: Outcome, reporter: Reporter) -> Outcome:
        """Write the files, and add them to an outcome."""
        return replace(outcome, written=self.files.write(self.locks, self.name, reporter.note))
