"""The builds that an operation chose or locked for one platform."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from gpuenv._core.model import Finding, Host
from gpuenv._core.plan import PassedOver
from gpuenv._core.plan.fleet import Fleet
from gpuenv._core.rules import Stack

if TYPE_CHECKING:  # `plan` has no lock, and need not load its classes
    from gpuenv._core.gpu_packages.verdicts import PackageVerdict
    from gpuenv._core.lock import Lock


@dataclass(frozen=True, kw_only=True)
class Alternatives:
    """Why newer builds were not chosen, and what would change that."""

    passed_over: Sequence[PassedOver]
    unlocks: Sequence[str]
    nearest: str | None  # the flags of the nearest request that has a solution


@dataclass(frozen=True, kw_only=True)
class PlatformResult:
    """The builds for one platform, and how they fare on its host."""

    # The builds were chosen from the database, read from a lock, or are still to be compiled.
    origin: Literal["chosen", "locked", "source"]
    host: Host
    stack: Stack
    findings: Sequence[Finding]
    alternatives: Alternatives | None = None
    fleet: Fleet | None = None  # how each machine fares, if the host stands for several
    lock: Lock | None = None
    gpu_packages: Sequence[PackageVerdict] = ()  # their findings are among `findings` too
    keeps_python: bool = False  # an earlier lock, or an earlier platform, decided the Python
    keeps_builds: bool = False  # and the builds


def merge_findings(by_platform: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Join the platforms' findings. One that not all of them have is marked with its platform."""
    merged = []
    for platform, findings in by_platform.items():
        for finding in findings:
            if all(finding in others for others in by_platform.values()):
                merged.append(finding)
            else:
                merged.append(replace(finding, message=f"{platform}: {finding.message}"))
    return list(dict.fromkeys(merged))
