"""Correcting the rules' verdicts on GPU packages by what their self-tests showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuenv._core.gpu_packages.verdicts import NOT_JUDGED, PackageVerdict
from gpuenv._core.model import UNKNOWN
from gpuenv._environment.verify.assess import Proof
from gpuenv._operations.results import Outcome


def as_tested(verdicts: Sequence[PackageVerdict], proof: Proof) -> list[PackageVerdict]:
    """Give a package that failed its tests their findings, and clear one that did work on the GPU of doubts."""
    proofs = {package.name: package for package in proof.packages}
    corrected = []
    for verdict in verdicts:
        tested = proofs.get(verdict.package.name)
        findings = verdict.findings
        if tested and tested.result == "failed":
            findings = (*tested.findings, *findings)
        elif tested and tested.ran_on_gpu:
            findings = tuple(f for f in findings if f.severity != "error" and f.code not in (UNKNOWN, NOT_JUDGED))
        corrected.append(replace(verdict, findings=findings))
    return corrected


def with_tested_packages(outcome: Outcome, platform: str, proof: Proof | None) -> Outcome:
    """Return an outcome in which the packages of the installed platform are `as_tested`."""
    platforms = []
    for result in outcome.platforms:
        if proof and result.host.platform == platform:
            result = replace(result, gpu_packages=as_tested(result.gpu_packages, proof))
        platforms.append(result)
    return replace(outcome, platforms=platforms)
