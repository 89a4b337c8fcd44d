"""Convert the diagnosis of an error text to faults, the form that an examination of files gives."""

from __future__ import annotations

from gpuenv._doctor.logs.diagnosis import Diagnosis
from gpuenv._doctor.model import Fault, as_fault, with_consequences


def faults_of(diagnosis: Diagnosis) -> list[Fault]:
    """Return a fault for each cause, followed by one for each of its less likely alternatives."""
    faults = []
    for cause in diagnosis.causes:
        evidence = list(cause.evidence)
        if cause.sources:
            evidence.append(f"{cause.sources[0].kind}: {cause.sources[0].where}")
        consequences = [consequence.finding for consequence in cause.consequences]
        faults.append(with_consequences(as_fault(cause.finding, *evidence), consequences))
        faults += map(as_fault, cause.alternatives)
    return faults
