"""Judging the GPU packages of an environment that has just been installed, from their own files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._catalog.database import Database
from gpuenv._core.gpu_packages.judge import findings_of, judge_packages
from gpuenv._core.gpu_packages.verdicts import NOT_JUDGED, PARTLY_JUDGED, PackageVerdict
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Finding, Host, canonical_name, verdict_of
from gpuenv._environment.activation.borrowed import serve_gpu_packages
from gpuenv._environment.gpu_packages import inspect_packages
from gpuenv._environment.inventory import inventory
from gpuenv._operations.audit import judged, judged_packages
from gpuenv._operations.results import Outcome


@dataclass(frozen=True, kw_only=True)
class InstalledVerdicts:
    """How the GPU packages fare now that their files are there."""

    outcome: Outcome  # with these verdicts in place of the lock's
    verdicts: Sequence[PackageVerdict]  # also on what the user had installed by hand
    passed: bool


def set_up_gpu_packages(
    outcome: Outcome, prefix: Path, lock: Lock, *, fresh: Iterable[Package], here: Host, database: Database
) -> InstalledVerdicts:
    """Inspect and judge the installed packages, and make findable what they borrow. `fresh` were just installed."""
    result = next((result for result in outcome.platforms if result.host.platform == lock.platform), None)
    host = result.host if result else here
    if lock.request and lock.request.cpu:
        host = replace(host, gpus=(), findings=())
    stack, _ = judged(lock, host, database)
    # Before the inspection adds to the cache, these are the verdicts that the outcome was made with.
    before = [*(result.gpu_packages if result else ()), *judged_packages(lock, stack, host, database)]
    packages = inspect_packages(
        inventory(prefix).values(),
        platform=lock.platform,
        python=lock.python,
        lock=lock,
        database=database,
        fresh=fresh,
    )
    verdicts = judge_packages(packages.present, stack, host, database)
    serve_gpu_packages(prefix, packages, verdicts, stack, database)

    locked = {(package.manager, canonical_name(package.name)) for package in lock.packages}
    of_lock = [verdict for verdict in verdicts if (verdict.package.manager, verdict.package.name) in locked]
    now = findings_of(of_lock)
    earlier = findings_of(before)
    lifted = [finding for finding in earlier if finding.code in (NOT_JUDGED, PARTLY_JUDGED) and finding not in now]
    shown = result.findings if result else outcome.findings
    known_messages = {finding.message for finding in earlier if finding.severity != "error"}
    known_messages.update(finding.message for finding in shown)
    added = [finding for finding in now if finding.message not in known_messages]
    outcome = _revised(outcome, lock.platform, of_lock, lifted=lifted, added=added)
    return InstalledVerdicts(outcome=outcome, verdicts=verdicts, passed=verdict_of(added) != "fails")


def _revised(
    outcome: Outcome,
    platform: str,
    verdicts: Sequence[PackageVerdict],
    *,
    lifted: Sequence[Finding],
    added: Sequence[Finding],
) -> Outcome:
    """Return an outcome in which one platform has other verdicts and findings. The others keep theirs."""
    platforms = []
    for result in outcome.platforms:
        if result.host.platform == platform:
            findings = [finding for finding in result.findings if finding not in lifted]
            result = replace(result, findings=[*findings, *added], gpu_packages=verdicts)
        platforms.append(result)
    of_platforms = Outcome.of(outcome.platforms).findings
    others = [finding for finding in outcome.findings if finding not in of_platforms]
    findings = list(dict.fromkeys([*(Outcome.of(platforms).findings if platforms else added), *others]))
    return replace(outcome, platforms=platforms, findings=findings)
