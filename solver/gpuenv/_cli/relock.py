"""What `add`, `remove` and `update` share: lock again around the old pins, show the difference, apply it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import real_path
from gpuenv._catalog.database import Database
from gpuenv._cli.deliver import Delivery, is_same_machine
from gpuenv._cli.lock_output import LockOutput
from gpuenv._cli.locking import Locker
from gpuenv._cli.present.lock_diff import with_difference
from gpuenv._cli.project import Project
from gpuenv._cli.report import Report, Session
from gpuenv._core.lock import Lock
from gpuenv._core.model import Host
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.request import Request
from gpuenv._core.rules.audit import audit, packages_of
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host import probe
from gpuenv._resolve import PreferredPins


def _held(lock: Lock, moving: Collection[str] | None, database: Database) -> PreferredPins:
    """`moving` are names of packages and frameworks; None lets everything move, within the same Python if it can."""
    if moving is None:
        return PreferredPins(lock.python)
    frameworks = [database.framework(name) for name in verifiable_frameworks(database)]
    freed = {
        f.name for f in frameworks if any(canonicalize_name(p.name) in moving for p in packages_of(f, lock.packages))
    }
    freed |= set(moving) & set(verifiable_frameworks(database))
    # A framework and its companions are released together.
    freed |= {f.base for f in frameworks if f.name in freed and f.base}
    freed |= {f.name for f in frameworks if f.base in freed}
    builds = audit(lock, verifiable_frameworks(database), lock.hosts[0], database)[0].builds
    kept = tuple(build for build in builds if build.framework not in freed)
    packages = tuple(
        package
        for package in lock.packages
        if canonicalize_name(package.name) not in moving
        and (kept or not freed or not is_of_stack(package.name, database))
    )
    fresh = frozenset(package.name for package in lock.of("conda") if canonicalize_name(package.name) in moving)
    return PreferredPins(lock.python, kept, packages, fresh)


def held_pins(
    locks: Sequence[Lock], hosts: Sequence[Host], request: Request, moving: Collection[str] | None, database: Database
) -> dict[str, PreferredPins]:
    """Return what is to stay of existing locks, by platform, when they are locked again for `hosts`."""
    earlier_date = locks[0].request.as_of if locks[0].request else None
    if request.as_of and request.as_of < (earlier_date or date.max.isoformat()):
        moving = None  # a lock does not say which of its packages are from after that day
    stored = [host for lock in locks for host in lock.hosts]
    held = {lock.platform: _held(lock, moving, database) for lock in locks}
    for host in hosts:
        if host.platform in held and host not in stored:
            held[host.platform] = replace(held[host.platform], is_for_other_hosts=True)
    return held


def relock(
    project: Project, request: Request, hosts: Sequence[Host], moving: Collection[str] | None, session: Session
) -> tuple[Report, list[Lock]]:
    """Lock a changed request around the project's pins. There are no locks if it has no solution."""
    held = held_pins(project.locks, hosts, request, moving, session.database)
    return Locker(project.conda, project.files.folder, session, held, project.prefix).lock(request, hosts)


def check_files(project: Project, arguments: Namespace, locks: Sequence[Lock] = ()) -> None:
    """For the files of `locks`, or else of the project as it is."""
    project.files.check_writable()
    platforms = [lock.platform for lock in locks or project.locks]
    if not arguments.force and (objection := project.files.edited(platforms)):
        raise InputError(objection, "Ask for what you added there with add, and add --force, which keeps a copy of it.")


def carry_out(project: Project, report: Report, locks: list[Lock], arguments: Namespace, session: Session) -> Report:
    if not locks:
        closing = [
            (label, f"{session.program} add {text}" if label == "Try" else text) for label, text in report.closing
        ]
        return replace(report, closing=[*closing, ("Kept", session.nothing_changed)])
    check_files(project, arguments, locks)
    files, prefix = project.files, project.prefix
    output = LockOutput(files, locks, files.name or project.request.default_name, replaced=project.locks)
    if prefix is None:
        report = output.previewed(with_difference(report, project.locks, locks))
        if arguments.dry_run:
            return replace(report, closing=[("Dry run", "Nothing was written.")])
        report = output.write(report, session)
        install = [] if arguments.no_install else [("Next", f"{session.program} create --file {files.paths[1]}")]
        return replace(report, closing=[*report.closing, *install])
    old, here = read_lock(recorded_lock(prefix)), probe(session.database)
    lock = next((lock for lock in locks if lock.platform == old.platform), None)
    if lock is None:
        raise InputError(f"{prefix} is for {old.platform}, and the new lock is not.", "Add --no-install.")
    is_for_another = not any(is_same_machine(here, kind) for host in lock.hosts for kind in host.kinds)
    place = (lock, prefix, project.conda, here, real_path(files.folder), arguments, session, old)
    delivery = Delivery(*place, exact=False, is_for_another=is_for_another, output=output)
    return delivery.run(report, activates=False)
