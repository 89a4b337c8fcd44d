"""One run of the command line, which is the reporter of the operation that it calls."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

from gpuenv._base.errors import GpuenvError, InputError
from gpuenv._catalog.database import Database
from gpuenv._cli.report import Report
from gpuenv._core.model import Finding
from gpuenv._operations.context import Context

if TYPE_CHECKING:
    from gpuenv._environment.install.installer_output import LineHandler
    from gpuenv._operations.results import Outcome

_SEVERITIES = ("error", "warning", "info")


def _importance(finding: Finding) -> tuple[int, bool]:
    """Return the key that sorts findings by severity. Why something is not at its newest leads the notes."""
    return _SEVERITIES.index(finding.severity), finding.code != "held-back"


class _Declined(GpuenvError):
    code = "declined"


@dataclass
class Session:
    """Shows progress, asks for consent, and remembers what is already on the screen."""

    program: str
    as_json: bool
    strict: bool = False
    assume_yes: bool = False
    verbose: bool = False
    shown: set[object] = field(default_factory=set)  # lines, tables and findings
    notes: list[Finding] = field(default_factory=list)  # of what was done, whatever becomes of the command

    @cached_property
    def database(self) -> Database:
        return Database.of_user()

    @property
    def context(self) -> Context:
        return Context(self.database, reporter=self, program=self.program)

    @property
    def nothing_changed(self) -> str:
        """The sentence for a command that stops. It is not "nothing" if a killed run was undone first."""
        return "Nothing else was changed." if self.notes else "Nothing was changed."

    def progress(self, text: str) -> None:
        print(f"{text}...", file=sys.stderr, flush=True)

    @contextmanager
    def watch_installer(self, step: str, *, may_prompt: bool = False) -> Iterator[LineHandler]:
        """Show a step as one line, which a terminal keeps up to date. With --verbose, show the installer's lines."""
        if self.verbose:
            self.progress(step)
            yield lambda line, state: print(line, file=sys.stderr, flush=True)
        elif may_prompt or not sys.stderr.isatty():
            self.progress(step)
            yield lambda line, state: None
        else:
            # Imported here because rich is slow to load, and a command with --json may never need it.
            from gpuenv._cli.render import live_step

            with live_step(step) as show_state:
                yield lambda line, state: show_state(state)

    def note(self, finding: Finding) -> None:
        """Say at once what is being done to the user's files. The result repeats it, also when it is an error."""
        self.notes.append(finding)
        with suppress(OSError):  # a closed terminal must not stop a roll-back
            self.show(Report([finding]))

    def preview(self, outcome: Outcome) -> None:
        # Imported here because only the commands that lock or install have a preview.
        from gpuenv._cli.present.outcome import outcome_report

        self.show(outcome_report(outcome))

    def confirm(self, *, by_default: bool) -> None:
        """Ask whether to go on, and raise unless the answer is yes."""
        if self.assume_yes:
            return
        print(f"Proceed? {'[Y/n]' if by_default else '[y/N]'} ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        if not line:
            print(file=sys.stderr)
            raise InputError("This needs confirming, and there is nobody to ask.", "Add --yes.")
        answer = line.strip().lower()
        if answer not in ("y", "yes") and not (by_default and answer == ""):
            raise _Declined(f"Declined. {self.nothing_changed}")

    def show(self, report: Report, file: TextIO | None = None) -> None:
        """Print part of the result before a long step. The final report leaves out what was shown."""
        # Imported here because rich is slow to load, and a command with --json may never need it.
        from gpuenv._cli.render import print_preview

        print_preview(report, self.shown, file or (sys.stderr if self.as_json else sys.stdout))

    def finish(self, report: Report) -> Report:
        """Add the run's notes and the database's warnings to a report, and put the gravest findings first."""
        findings = dict.fromkeys([*report.findings, *self.notes, *self.database.warnings])
        return replace(report, findings=sorted(findings, key=_importance))
