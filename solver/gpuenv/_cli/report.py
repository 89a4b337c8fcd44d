"""What a command has to say, in a form that serves both JSON and the terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuenv._catalog.database import Database
from gpuenv._cli.present.hosts import host_lines as host_lines
from gpuenv._core.model import Build, Finding, Host, Verdict, verdict_of
from gpuenv._core.rules import Stack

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
    findings: Sequence[Finding] = ()
    python: str | None = None
    builds: Sequence[dict[str, Any]] = ()
    extra: dict[str, Any] = field(default_factory=dict)  # more JSON keys
    lines: Sequence[Line] = ()  # shown above the findings
    closing: Sequence[Line] = ()  # and below them
    tables: Sequence[Table] = ()
    status: int | None = None  # when it does not follow from the verdict
    judged: bool = True  # False for a command that only prints data

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    def exit_status(self, *, strict: bool) -> int:
        if self.status is not None:
            return self.status
        return 1 if strict and self.verdict == "caveat" else _STATUS[self.verdict]

    def to_json(self) -> dict[str, Any]:
        verdict = {"verdict": self.verdict, "python": self.python, "builds": self.builds} if self.judged else {}
        return {"schema": 1, **verdict, **self.extra, "findings": [asdict(finding) for finding in self.findings]}


@dataclass
class Session:
    """One run of the program."""

    program: str
    as_json: bool
    strict: bool = False
    shown: set[object] = field(default_factory=set)  # lines and findings that are already on the screen
    notes: list[Finding] = field(default_factory=list)  # of what was done, whatever becomes of the command

    @cached_property
    def database(self) -> Database:
        return Database.of_user()

    def progress(self, text: str) -> None:
        print(f"{text}...", file=sys.stderr, flush=True)

    def preview(self, report: Report) -> None:
        """Show part of the result before a long step. The final report leaves out what was shown."""
        import_module("gpuenv._cli.render").preview(report, self)

    @property
    def nothing_changed(self) -> str:
        """The sentence for a command that stops. It is not "nothing" if a killed run was undone first."""
        return "Nothing else was changed." if self.notes else "Nothing was changed."

    def tell(self, note: Finding) -> None:
        """Say at once what is being done to the user's files. The result repeats it, also when it is an error."""
        self.notes.append(note)
        with suppress(OSError):  # a closed terminal must not stop a roll-back
            self.preview(Report([note]))

    def finish(self, report: Report) -> Report:
        order = ("error", "warning", "info")
        findings = dict.fromkeys([*report.findings, *self.notes, *self.database.warnings])
        return replace(report, findings=sorted(findings, key=lambda finding: order.index(finding.severity)))


def build_json(build: Build, cudnn: str | None) -> dict[str, Any]:
    return {
        "framework": build.framework,
        "version": build.version,
        "source": build.source,
        "cuda": build.cuda,
        "cudnn": cudnn if build.cudnn and build.cuda else None,
    }


def stack_lines(stack: Stack, label: str = "Choice") -> list[Line]:
    lines = []
    for build in stack.builds:
        cudnn = f", cuDNN {stack.cudnn}" if stack.cudnn and build.cudnn and build.cuda else ""
        device = f"CUDA {build.cuda}{cudnn}" if build.cuda else "CPU only"
        lines.append((label, f"{build.framework} {build.version} from {build.source}: {device}"))
    return [*lines, *([(label, f"Python {stack.python}")] if stack.python else [])]


def stack_report(stack: Stack, findings: Sequence[Finding], host: Host, label: str = "Choice") -> Report:
    builds = [build_json(build, stack.cudnn) for build in stack.builds]
    return Report(findings, stack.python, builds, lines=[*host_lines(host), *stack_lines(stack, label)])


def written(report: Report, files: Sequence[Path]) -> Report:
    *others, last = paths = list(map(str, files))
    return replace(
        report, extra={**report.extra, "files": paths}, closing=[("Wrote", f"{', '.join(others)} and {last}")]
    )
