"""Findings as labelled lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, cast

from gpuenv._cli.report import Line
from gpuenv._core.model import Finding

if TYPE_CHECKING:
    from gpuenv._doctor.model import Fault

LABELS = {"error": "Error", "warning": "Caveat", "info": "Note"}


def _fault_lines(fault: Fault) -> Iterator[Line]:
    for text in fault.evidence:
        yield "Evidence", text
    for effect in fault.consequences:
        yield "Effect", effect.message
    for number, remedy in enumerate(fault.remedies):
        yield "Or" if number else "Fix", remedy.text
        for command in remedy.commands:
            yield "Try", command


def finding_lines(findings: Sequence[Finding]) -> Iterator[Line]:
    """Yield each finding with its fix. One of the doctor's has its evidence, consequences and remedies instead.

    A fix that a run of findings of one kind share comes once, after the last of them.
    """
    for finding, following in zip_longest(findings, findings[1:]):
        yield LABELS[finding.severity], finding.message
        if hasattr(finding, "remedies"):  # the doctor is not imported for this test, since most runs never need it
            yield from _fault_lines(cast("Fault", finding))
        elif finding.fix and not (following and (following.code, following.fix) == (finding.code, finding.fix)):
            yield "Fix", finding.fix
