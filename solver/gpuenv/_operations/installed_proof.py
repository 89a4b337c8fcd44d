"""Proving an environment that has just been installed, and adding the result to an operation's outcome."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuenv._core.gpu_packages.verdicts import PackageVerdict
from gpuenv._core.lock import Lock
from gpuenv._core.model import UNKNOWN, Finding, Host, verdict_of
from gpuenv._environment.verify.assess import NOT_TESTED, Proof
from gpuenv._environment.verify.compiler import try_compiling
from gpuenv._operations.audit import judged
from gpuenv._operations.context import Context
from gpuenv._operations.results import Installation
from gpuenv._operations.verify import disproved_assumptions, prove


@dataclass(frozen=True, kw_only=True)
class Trial:
    """An installation after its tests, with all the findings that now hold."""

    installation: Installation
    findings: list[Finding]
    passed: bool


def _reason_to_skip_gpu(lock: Lock, here: Host, context: Context) -> str | None:
    """Say why an environment for another machine is not tried on this one's GPU, unless it should run here."""
    if not here.gpus:
        return "this machine has no working NVIDIA GPU"
    _, findings = judged(lock, here, context.database)
    if verdict_of(findings) == "fails":
        return "this machine cannot run a build for the one described"
    return None


def _after_proof(findings: list[Finding], proof: Proof) -> list[Finding]:
    """Join the findings from before the self-tests with theirs."""
    # A run on the very GPU that this is for settles what the database did not know.
    if proof.ran_on_gpu and all(finding.code != NOT_TESTED for finding in proof.findings):
        findings = [finding for finding in findings if finding.code != UNKNOWN]
    new = list(proof.findings)
    if any(_is_cpu_caveat(finding) for finding in findings):
        new = [finding for finding in new if not _is_cpu_caveat(finding)]
    return [*findings, *new]


def _is_cpu_caveat(finding: Finding) -> bool:
    return finding.code == "cpu-build" and finding.severity == "warning"


def skip_tests(installation: Installation, findings: list[Finding], context: Context) -> Trial:
    """Pass an installation untested, with the caveat that says so."""
    fix = f"{context.program} verify -p {shlex.quote(str(installation.prefix))}"
    caveat = Finding(NOT_TESTED, "warning", "Nothing was tested, as asked.", fix)
    return Trial(installation=replace(installation, is_unverified=True), findings=[*findings, caveat], passed=True)


def run_tests(
    installation: Installation,
    findings: list[Finding],
    lock: Lock,
    here: Host,
    context: Context,
    *,
    for_another: bool,
    gpu_packages: Sequence[PackageVerdict],
) -> Trial:
    """Test the frameworks and packages of an installation, and its compilers if it has build tools."""
    from_source = lock.request is not None and lock.request.from_source
    build_tools = lock.request is not None and lock.request.build_tools
    passed = True
    if not from_source:  # an environment for building a framework does not hold it yet
        skip_gpu = _reason_to_skip_gpu(lock, here, context) if for_another else None
        proof = prove(installation.prefix, here, lock, context, skip_gpu=skip_gpu, gpu_packages=gpu_packages)
        installation = replace(installation, proof=proof)
        disproved = [] if for_another else disproved_assumptions(gpu_packages, proof)
        findings = _after_proof([finding for finding in findings if finding not in disproved], proof)
        passed = verdict_of(proof.findings) != "fails"
    if from_source or build_tools:
        compiled, compiler_findings = try_compiling(installation.prefix)
        installation = replace(installation, compiler_tried=True, compiled=compiled)
        findings = [*findings, *compiler_findings]
        passed = passed and verdict_of(compiler_findings) != "fails"
    return Trial(installation=installation, findings=findings, passed=passed)
