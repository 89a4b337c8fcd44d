"""The doctor's report as Markdown for a bug tracker, without the user's name or tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gpuenv import __version__
from gpuenv._cli.present.findings import LABELS
from gpuenv._cli.present.scrub import scrub
from gpuenv._cli.report import Line
from gpuenv._core.model import Finding, verdict_of
from gpuenv._doctor.model import Fault, as_fault


def _escaped(text: str) -> str:
    """Return a text as one line in which nothing is taken for Markdown."""
    return re.sub(r"([\\`*<\[|]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _code_block(lines: Sequence[str]) -> list[str]:
    """Put lines between fences that are longer than any run of backticks in them."""
    if not lines:
        return []
    longest = max((len(run) for line in lines for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return [fence, *lines, fence, ""]


def _scrubbed_texts(facts: Sequence[Line], faults: Sequence[Fault]) -> dict[str, str]:
    """Return the scrubbed form of each text.

    All are scrubbed at once, so that a name seen in one is known in the others, and before escapes break it up.
    """
    texts = [text for _, text in facts]
    for fault in faults:
        texts += [fault.message, *fault.evidence]
        texts += [effect.message for effect in fault.consequences]
        for remedy in fault.remedies:
            texts += [remedy.text, *remedy.commands]
    joined = "\n".join(" ".join(text.splitlines()) for text in texts)
    return dict(zip(texts, scrub(joined).split("\n"), strict=False))


def _fault_section(fault: Fault, scrubbed: Mapping[str, str]) -> list[str]:
    lines = [f"### {LABELS[fault.severity]}: `{fault.code}`", "", _escaped(scrubbed[fault.message]), ""]
    lines += _code_block([scrubbed[text] for text in fault.evidence])
    for effect in fault.consequences:
        lines += [f"- As a result: {_escaped(scrubbed[effect.message])}", ""]
    for number, remedy in enumerate(fault.remedies):
        lines += [f"**{'Or' if number else 'Fix'}:** {_escaped(scrubbed[remedy.text])}", ""]
        lines += _code_block([scrubbed[command] for command in remedy.commands])
    return lines


def markdown_report(facts: Sequence[Line], findings: Sequence[Finding]) -> str:
    """Write the report. `facts` are the labelled lines that describe what was examined."""
    faults = [as_fault(finding) for finding in findings]
    scrubbed = _scrubbed_texts(facts, faults)
    lines = [f"## gpuenv doctor: {verdict_of(findings)}", "", "| | |", "|---|---|", f"| gpuenv | {__version__} |"]
    lines += [f"| {label} | {_escaped(scrubbed[text])} |" for label, text in facts]
    lines.append("")
    for fault in faults:
        lines += _fault_section(fault, scrubbed)
    return "\n".join(lines)
