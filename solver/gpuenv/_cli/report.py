"""What a command has to say, in a form that serves both JSON and the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from gpuenv._core.model import Finding, Verdict, verdict_of

Line = tuple[str, str]  # a label and a text
INTERRUPTED = 130
_STATUS = {"works": 0, "caveat": 0, "fails": 1, "unknown": 3}


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Report:
    """The result of a command, ready to be printed as text or as JSON."""

    findings: Sequence[Finding] = ()
    python: str | None = None
    builds: Sequence[dict[str, Any]] = ()
    extra: dict[str, Any] = field(default_factory=dict)  # more JSON keys
    lines: Sequence[Line] = ()  # shown above the findings
    closing: Sequence[Line] = ()  # and below them
    tables: Sequence[Table] = ()
    gpu_packages: Sequence[dict[str, Any]] | None = None  # None for a command that judges no packages
    status: int | None = None  # when it does not follow from the verdict
    judged: bool = True  # False for a command that only prints data

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    def exit_status(self, *, strict: bool) -> int:
        """Return the status of the process. With `strict`, a caveat counts as a failure."""
        if self.status is not None:
            return self.status
        if strict and self.verdict == "caveat":
            return 1
        return _STATUS[self.verdict]

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"schema": 1}
        if self.judged:
            data.update(verdict=self.verdict, python=self.python, builds=self.builds)
        if self.gpu_packages is not None:
            data["gpu_packages"] = self.gpu_packages
        return {**data, **self.extra, "findings": [asdict(finding) for finding in self.findings]}
