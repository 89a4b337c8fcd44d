"""Judging a finished lock on a host."""

from __future__ import annotations

from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._core.rules import Stack, judge_host
from gpuenv._core.rules.audit import audit
from gpuenv._environment.verify.available import verifiable_frameworks


def judged(lock: Lock, host: Host, database: Database) -> tuple[Stack, list[Finding]]:
    """Return the builds that a lock holds, and the findings on them, on its build tools and on the host."""
    if lock.request and lock.request.cpu:
        host = replace(host, gpus=(), findings=())
    stack, findings = audit(lock, verifiable_frameworks(database), host, database)
    if not stack.builds and not findings and not lock.request:
        raise InputError(
            f"The lock holds none of the frameworks that gpuenv knows: {', '.join(verifiable_frameworks(database))}."
        )
    if lock.request and (lock.request.build_tools or lock.request.from_source):
        # Imported here because most locks have no build tools, and their rules are slow to load.
        from gpuenv._catalog.toolchain.locked import judge_tools

        findings += judge_tools(lock, stack.builds, host, database)
    return stack, list(dict.fromkeys([*judge_host(host, database.cuda), *findings]))
