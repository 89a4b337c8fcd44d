"""The causes in an error text, in the form that the other examinations give."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv._core.model import Finding
from gpuenv._doctor.logs import Cause, Diagnosis
from gpuenv._doctor.model import Fault, as_fault, folded


def _effects(cause: Cause) -> Iterator[Finding]:
    for consequence in cause.consequences:
        yield consequence.finding
        yield from _effects(consequence)


def faults_of(diagnosis: Diagnosis) -> list[Fault]:
    faults = []
    for cause in diagnosis.causes:
        sources = (f"{source.kind}: {source.where}" for source in cause.sources[:1])
        faults.append(folded(as_fault(cause.finding, *cause.evidence, *sources), list(_effects(cause))))
        faults += map(as_fault, cause.alternatives)
    told = {finding.message for found in faults for finding in (found, *found.consequences)}
    return [*faults, *(as_fault(finding) for finding in diagnosis.findings if finding.message not in told)]
