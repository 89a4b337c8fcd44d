"""What `add`, `remove` and `update` share: lock again around the old pins, and apply the result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import real_path
from gpuenv._core.model import Host
from gpuenv._core.request import Request
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host import probe
from gpuenv._operations.context import Context
from gpuenv._operations.difference import difference
from gpuenv._operations.earlier_pins import preferred_pins
from gpuenv._operations.hosts import is_among
from gpuenv._operations.lock_output import LockOutput
from gpuenv._operations.locker import Locker
from gpuenv._operations.options import ChangeOptions
from gpuenv._operations.project import Project
from gpuenv._operations.results import Outcome
from gpuenv._operations.sync import SyncSource, SyncTarget, sync


def relock(
    project: Project, request: Request, hosts: Sequence[Host], context: Context, *, moving: Collection[str] | None = ()
) -> Outcome:
    """Lock a changed request around the project's pins. `moving` names what may move anyway; None means everything."""
    preferred = preferred_pins(project.locks, request, hosts, moving, context.database)
    locker = Locker(
        context=context,
        conda=project.conda,
        root=project.files.folder,
        preferred=preferred,
        prefix=project.prefix,
        earlier=project.locks,
    )
    return locker.lock(request, hosts)


def _write_lock_only(outcome: Outcome, output: LockOutput, options: ChangeOptions, context: Context) -> Outcome:
    outcome = output.announce(replace(outcome, difference=difference(output.replaced, output.locks)))
    if options.install.dry_run:
        return replace(outcome, is_dry_run=True)
    outcome = output.write(outcome, context.reporter)
    if options.lock_only:
        return outcome
    return replace(outcome, next_command=f"{context.program} create --file {output.files.paths[1]}")


def apply_relock(
    project: Project, outcome: Outcome, options: ChangeOptions, context: Context, *, wants_kernel: bool = False
) -> Outcome:
    """Write the new locks of an outcome, if it has any, and change the project's environment to match."""
    locks = outcome.locks
    if not locks:
        return outcome
    project.check_files(force=options.force, locks=locks)
    name = project.files.name or project.request.default_name
    output = LockOutput(files=project.files, locks=locks, name=name, replaced=project.locks)
    if project.prefix is None or options.lock_only:
        return _write_lock_only(outcome, output, options, context)

    old = read_lock(recorded_lock(project.prefix))
    lock = next((lock for lock in locks if lock.platform == old.platform), None)
    if lock is None:
        raise InputError(f"{project.prefix} is for {old.platform}, and the new lock is not.", "Add --no-install.")
    here = probe(context.database)
    source = SyncSource(lock=lock, root=real_path(project.files.folder), output=output, exact=False)
    target = SyncTarget(
        prefix=project.prefix,
        conda=project.conda,
        here=here,
        old=old,
        is_for_another=not is_among(here, lock.hosts),
        wants_kernel=wants_kernel,
    )
    return sync(outcome, source, target, options.install, context)
