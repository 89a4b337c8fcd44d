"""The `verify` operation: run real work in an environment, and look for the cause if that fails."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import some_of
from gpuenv._catalog.database import Database
from gpuenv._core.gpu_packages.compilers import COMPILER_MISSING
from gpuenv._core.gpu_packages.identify import identify as identify_package
from gpuenv._core.gpu_packages.judge import findings_of
from gpuenv._core.gpu_packages.libraries import MISSING
from gpuenv._core.gpu_packages.verdicts import PackageVerdict
from gpuenv._core.incidental import is_incidental
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.rules.audit import identify, packages_of
from gpuenv._environment.inventory import inventory, readable_packages
from gpuenv._environment.verify import assess
from gpuenv._environment.verify.assess import NOT_TESTED, Proof
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host import probe
from gpuenv._operations.context import Context
from gpuenv._operations.drift import drift_findings
from gpuenv._operations.environment_paths import prefix_to_examine
from gpuenv._operations.options import EnvironmentName


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` found in an environment."""

    prefix: Path
    host: Host
    proof: Proof
    findings: Sequence[Finding]
    sources: Mapping[tuple[str, str], str]  # where the lock took each framework and version from
    gpu_packages: Sequence[PackageVerdict] = ()  # as the rules judge them; `proof.packages` has what really happened


def _lost_libraries(prefix: Path, database: Database) -> Iterator[Finding]:
    """Yield a caveat for each package of the GPU stack that has lost a library.

    The self-tests load only some of the libraries: cuDNN, for one, opens its parts as a program needs them.
    """
    for package in inventory(prefix).values():
        if package.lost_libraries and is_of_stack(package.name, database):
            names = some_of([os.path.basename(path) for path in package.lost_libraries], limit=3)
            message = f"{package} has lost {names}. The tests did not need that, but other work may."
            yield Finding("library-missing", "warning", message, f"Install {package.name} again.")


def _host_to_judge(here: Host, lock: Lock | None, *, skipped_gpu: bool = False) -> Host:
    """Return this machine as the environment uses it, or the lock's host if no GPU is tested here."""
    if lock and lock.request and lock.request.cpu:
        return replace(here, gpus=(), findings=())
    if lock and (skipped_gpu or not here.gpus):
        return next((other for other in lock.hosts if other.platform == here.platform), here)
    return here


def _host_to_blame(here: Host, lock: Lock | None, *, skipped_gpu: bool) -> Host:
    """Return the host against which a failure is diagnosed, without the parts of it that played no role."""
    if lock is None:
        return here
    host = _host_to_judge(here, lock, skipped_gpu=skipped_gpu)
    # The environment holds its own CUDA, so the system's is not to blame.
    return replace(host, system_cuda=None, system_cudnn=None)


def _with_causes(proof: Proof, errors: Sequence[Finding], prefix: Path, host: Host, context: Context) -> Proof:
    """Put the causes that the doctor finds ahead of a failed proof's findings."""
    # Imported here because the doctor is slow to load, and most runs pass.
    from gpuenv._doctor.examine import explain_failure
    from gpuenv._doctor.model import with_consequences

    context.reporter.progress("Looking for the cause")
    # An error that has a code of its own needs no guess from its text.
    text = "\n".join(error.message for error in errors if error.code == "verify-failed")
    causes = []
    rest = list(proof.findings)
    for cause in explain_failure(prefix, host, text, context.database, context.program):
        if cause.code == "extension-mismatch":  # a guess at a package, and one that fails is named already
            continue
        effects = [finding for finding in rest if finding.code == cause.code and finding.severity == "error"]
        rest = [finding for finding in rest if finding not in effects]
        causes.append(with_consequences(cause, [effect for effect in effects if effect.message != cause.message]))
    return replace(proof, findings=(*causes, *rest))


def prove(
    prefix: Path,
    here: Host,
    lock: Lock | None,
    context: Context,
    *,
    gpu_packages: Sequence[PackageVerdict] = (),
    skip_gpu: str | None = None,
) -> Proof:
    """Run the self-tests in an environment. `skip_gpu` is the reason, if the GPU is to be left out."""
    database = context.database
    frameworks = verifiable_frameworks(database)
    known = [identify_package(verdict.package, here.platform, database) for verdict in gpu_packages]

    def may_be_cpu(framework: str, on_gpu: Sequence[str]) -> bool:
        """Tell whether a CPU build only came with another package, as onnxruntime does with faster-whisper."""
        names = {*database.framework(framework).names("pypi"), *database.framework(framework).names("conda")}
        if not any(names.intersection(package.required_names) for package in readable_packages(prefix).values()):
            return False
        return is_incidental(framework, database, requested=(), on_gpu=on_gpu, gpu_packages=known)

    proof = assess.verify(prefix, here, frameworks, lock, context.reporter.progress, skip_gpu, gpu_packages, may_be_cpu)
    errors = [finding for finding in proof.findings if finding.severity == "error" and finding not in here.findings]
    if errors:
        return _with_causes(proof, errors, prefix, _host_to_blame(here, lock, skipped_gpu=bool(skip_gpu)), context)
    return replace(proof, findings=(*proof.findings, *_lost_libraries(prefix, database)))


def _locked_sources(lock: Lock, database: Database) -> dict[tuple[str, str], str]:
    sources = {}
    for framework in map(database.framework, verifiable_frameworks(database)):
        for package in packages_of(framework, lock.packages):
            if build := identify(package, framework, lock.platform, lock.packages):
                sources[build.framework, build.version] = build.source
    return sources


def disproved_assumptions(verdicts: Sequence[PackageVerdict], proof: Proof) -> list[Finding]:
    """Return the rules' warnings that the system may lack a tool or a library, for packages whose work has passed."""
    if any(finding.code == NOT_TESTED for finding in proof.findings):
        return []
    passed = {package.name for package in proof.packages if package.checks and package.result == "passed"}
    findings = findings_of([verdict for verdict in verdicts if verdict.package.name in passed])
    return [finding for finding in findings if finding.code in (MISSING, COMPILER_MISSING)]


def _unsettled_findings(verdicts: Sequence[PackageVerdict], proof: Proof) -> Iterator[Finding]:
    """Yield what the rules say of the GPU packages that did no work on the GPU: to load is not yet to run."""
    settled = {package.name for package in proof.packages if package.ran_on_gpu or package.result == "failed"}
    known = {finding.message for finding in proof.findings}
    for verdict in verdicts:
        if verdict.package.name in settled or verdict.is_optional:
            continue
        for finding in verdict.findings:
            # The self-tests have looked for the libraries, and have said if there is no GPU.
            is_tested = finding.code in (MISSING, "cpu-unsupported")
            if finding.severity != "info" and not is_tested and finding.message not in known:
                yield finding


def verify(environment: EnvironmentName, context: Context) -> Verification:
    """Verify the environment that is named, or else the active one."""
    # Imported here for start-up time: `create` shares this module, and has judged the packages already.
    from gpuenv._doctor.examine import judge_gpu_packages

    prefix = prefix_to_examine(environment)
    here = probe(context.database)
    lock = read_lock(recorded_lock(prefix)) if recorded_lock(prefix).exists() else None
    host = _host_to_judge(here, lock)
    verdicts = judge_gpu_packages(prefix, host, context.database)
    proof = prove(prefix, here, lock, context, gpu_packages=verdicts)
    disproved = disproved_assumptions(verdicts, proof)
    verdicts = [replace(v, findings=tuple(f for f in v.findings if f not in disproved)) for v in verdicts]
    if not host.gpus:  # with no GPU to judge it for, the lack of a fault is no verdict
        failed = {package.name for package in proof.packages if package.result == "failed"}
        verdicts = [verdict for verdict in verdicts if verdict.result == "fails" or verdict.package.name in failed]
    return Verification(
        prefix=prefix,
        host=here,
        proof=proof,
        findings=[*proof.findings, *_unsettled_findings(verdicts, proof), *drift_findings(prefix, context)],
        sources=_locked_sources(lock, context.database) if lock else {},
        gpu_packages=verdicts,
    )
