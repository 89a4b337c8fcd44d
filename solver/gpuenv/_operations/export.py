"""The `export` operation: write a lock in the form that another tool takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.text import read_text
from gpuenv._core.model import Finding, Host
from gpuenv._core.rules.audit import audit
from gpuenv._core.runtime_requirements import runtime_requirements
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock import export_checksums as checksums
from gpuenv._formats.lock import exports
from gpuenv._formats.lock.files import keep_copy, write_together
from gpuenv._host.machine import local_platform
from gpuenv._operations.audit import judged_packages
from gpuenv._operations.context import Context
from gpuenv._operations.lock_paths import lock_for, open_lock

_WRITERS = {"requirements": exports.requirements, "explicit": exports.explicit, "dockerfile": exports.dockerfile}


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """The text of an export, with the caveats on what it leaves out."""

    platform: str
    text: str
    findings: Sequence[Finding]


def _default_platform(platforms: Sequence[str], form: str) -> str:
    """Return this machine's platform if the lock has it and the form can take it, or else the first that fits."""
    fitting = [platform for platform in platforms if form != "dockerfile" or platform.startswith("linux")]
    if local_platform() in fitting:
        return local_platform()
    return (fitting or platforms)[0]


def export(file: str, form: str, platform: str | None, context: Context) -> ExportResult:
    """Render a lock as `requirements`, `explicit` or `dockerfile`."""
    database = context.database
    lock_file = open_lock(file)
    lock = lock_for(lock_file, platform or _default_platform(lock_file.platforms, form))
    stack, _ = audit(lock, verifiable_frameworks(database), Host(lock.platform), database)
    verdicts = judged_packages(lock, stack, lock.hosts[0], database) if lock.hosts else []
    # An extension of torch finds the libraries that torch has loaded.
    borrowers = [verdict.package.name for verdict in verdicts if verdict.borrows and verdict.torch is None]
    exported = _WRITERS[form](lock, [runtime_requirements(build, database) for build in stack.builds], borrowers)
    return ExportResult(platform=lock.platform, text=checksums.with_checksum(exported.text), findings=exported.findings)


def save_export(text: str, path: Path, context: Context, *, force: bool) -> None:
    """Write an export over an untouched earlier one. Any other file takes `force`, and is kept beside it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder.", "Name a file.")
    if path.exists():
        earlier = read_text(path)
        fix = "Name another file, or add --force, which keeps a copy."
        if not force and exports.HEADER not in earlier:
            raise InputError(f"{path} exists, and gpuenv did not export it.", fix)
        if not force and checksums.is_edited(earlier):
            raise InputError(f"{path} was edited after gpuenv exported it.", fix)
        # An export without a checksum may have been edited too.
        if checksums.content(earlier) != checksums.content(text) and not checksums.is_untouched(earlier):
            context.reporter.note(keep_copy(path))
    write_together({path: text}, str(path))
