"""Showing a report on a terminal. The only module that imports rich."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuenv._cli.report import Line, Report, Session
from gpuenv._cli.report import Table as TableData

_LABELS = {"error": "Error", "warning": "Caveat", "info": "Note"}
_STYLES = {
    "Error": "red",
    "Caveat": "yellow",
    "works": "green",
    "caveat": "yellow",
    "fails": "red",
    "unknown": "yellow",
}
_LABEL_WIDTH = 9
_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)))  # which would steer the terminal
# Commands and paths must survive copying, so the terminal wraps these and we do not.
_UNWRAPPED = ("Activate", "Try", "Wrote", "Prefix", "Evidence", "Set", "Run")


def _print(lines: Iterable[Line], file: TextIO) -> None:
    console = Console(file=file, highlight=False)
    previous = None
    for label, text in lines:
        shown = Text((label if label != previous else "").ljust(_LABEL_WIDTH), f"bold {_STYLES.get(label, '')}")
        encoding = console.encoding
        body = Text(text.translate(_CONTROLS).encode(encoding, "replace").decode(encoding), _STYLES.get(text, ""))
        previous = label if label not in _LABELS.values() else None
        if label in _UNWRAPPED or not console.is_terminal:
            console.print(Text.assemble(shown, " ", body), soft_wrap=True)
            continue
        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=_LABEL_WIDTH, no_wrap=True)
        grid.add_column(overflow="fold")
        grid.add_row(shown, body)
        console.print(grid)


def _news(report: Report, session: Session) -> Iterator[Line]:
    yield from (line for line in report.lines if line not in session.shown)
    for finding in report.findings:
        if finding in session.shown:
            continue
        if hasattr(finding, "remedies"):  # one of doctor's
            yield from import_module("gpuenv._cli.commands.doctor").finding_lines([finding])
        else:
            yield _LABELS[finding.severity], finding.message
            if finding.fix:
                yield "Fix", finding.fix
    session.shown.update(report.lines, report.findings)


def preview(report: Report, session: Session) -> None:
    file = sys.stderr if session.as_json else sys.stdout
    _print_tables(report, session, file)
    _print(_news(report, session), file)


def _print_tables(report: Report, session: Session, file: TextIO) -> None:
    for table in report.tables:
        if repr(table) not in session.shown:
            _print_table(table, file)
    session.shown.update(map(repr, report.tables))


def _print_table(data: TableData, file: TextIO) -> None:
    console = Console(file=file, highlight=False, width=None if file.isatty() else 1000)
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for column in data.columns:
        table.add_column(Text(column), overflow="fold")
    for row in data.rows:
        table.add_row(*map(Text, row))
    console.print(Text(data.title, "bold underline"))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)
    console.print()


def show(report: Report, session: Session) -> None:
    _print_tables(report, session, sys.stdout)
    stopped = report.status is not None and report.judged
    caveats = sum(finding.severity == "warning" for finding in report.findings)
    lines = list(_news(report, session))
    if report.judged and not stopped:
        above = caveats > sum(label == "Caveat" for label, _ in lines) and report.verdict == "caveat"
        lines.append(("Verdict", "caveat (see above)" if above else report.verdict))
    _print([*lines, *report.closing], sys.stderr if stopped else sys.stdout)
