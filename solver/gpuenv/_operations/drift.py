"""Findings for an environment that no longer holds what its lock says."""

from __future__ import annotations

import shlex
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._core.model import Finding
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._environment.drift import drift_from
from gpuenv._environment.inventory import inventory
from gpuenv._environment.state import installed_lock_file
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._operations.context import Context

_NAMED = 5


def drift_findings(prefix: Path, context: Context) -> list[Finding]:
    """Return a caveat if a package of the GPU stack has left the lock, and a note if only others have."""
    try:
        drifts = drift_from(read_lock(recorded_lock(prefix)), inventory(prefix))
    except InputError:  # gpuenv did not make it, or its records are damaged, which other checks report
        return []
    if not drifts:
        return []
    of_stack = [drift for drift in drifts if is_of_stack(drift.locked.name, context.database)]
    frameworks = [drift for drift in of_stack if not drift.locked.name.startswith(("nvidia", "cuda"))]
    ordered = list(dict.fromkeys([*frameworks, *of_stack, *drifts]))
    message = " ".join(["The environment has left its lock.", *(f"{drift}." for drift in ordered[:_NAMED])])
    if len(ordered) > _NAMED:
        message += f" {len(ordered) - _NAMED} more differ."
    words = ["create", "--file", str(installed_lock_file(prefix)), "-p", str(prefix)]
    fix = f"Bring it back with: {context.program} {shlex.join(words)}"
    return [Finding("changed-by-hand", "warning" if of_stack else "info", message, fix)]
