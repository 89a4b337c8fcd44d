"""What a diagnosis is made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuenv._core.model import Build, Finding, Severity

UNVERSIONED = "0"  # the version of a build whose files do not say
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Remedy:
    """One way out: what it does, and the commands that do it, in order."""

    text: str
    commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault(Finding):
    """A finding with its grounds. `fix` holds all the remedies as one text, for readers that know only findings."""

    evidence: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()  # alternatives, the best first
    consequences: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Examination:
    findings: tuple[Finding, ...]  # root causes first
    builds: tuple[Build, ...] = ()
    cudnn: str | None = None
    python: str | None = None
    platform: str | None = None  # that the examined files are for
    kind: str = ""  # what was examined, in words


def fault(code: str, severity: Severity, message: str, evidence: Iterable[str], *remedies: Remedy | None) -> Fault:
    return remedied(Fault(code, severity, message, None, tuple(dict.fromkeys(evidence))), *remedies)


def as_fault(finding: Finding, *evidence: str) -> Fault:
    if isinstance(finding, Fault):
        return replace(finding, evidence=tuple(dict.fromkeys((*finding.evidence, *evidence))))
    return fault(
        finding.code, finding.severity, finding.message, evidence, Remedy(finding.fix) if finding.fix else None
    )


def remedied(found: Fault, *remedies: Remedy | None) -> Fault:
    """The same fault with these remedies ahead of those that it has."""
    ways = tuple(dict.fromkeys([*filter(None, remedies), *found.remedies]))
    fix = "\n".join(line for way in ways for line in (way.text, *way.commands))
    return replace(found, remedies=ways, fix=fix or None)


def folded(root: Fault, consequences: Sequence[Finding]) -> Fault:
    """Put findings under their cause, which is then as grave as the worst of them."""
    flat = [one for each in consequences for one in (each, *(each.consequences if isinstance(each, Fault) else ()))]
    plain = [Finding(one.code, one.severity, one.message) for one in (*root.consequences, *flat)]
    worst = min((one.severity for one in (root, *plain)), key=SEVERITIES.index)
    return replace(root, severity=worst, consequences=tuple(dict.fromkeys(plain)))
