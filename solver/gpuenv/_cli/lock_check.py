"""`gpuenv lock --check`: whether a lock still matches its request and hosts. It needs no network."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._cli.inputs import says_request, targets_from
from gpuenv._cli.order import order_from
from gpuenv._cli.present.fleet import platforms_report
from gpuenv._cli.project import is_lock, lock_path, says_host, site_hosts
from gpuenv._cli.report import Report, Session, stack_report
from gpuenv._core.fleet import by_platform
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._core.plan import with_assumed_driver
from gpuenv._core.rules import Stack
from gpuenv._formats.lock.condalock import InconsistentLock, LockFile
from gpuenv._formats.lock.files import LockFiles
from gpuenv._formats.lock.metadata import without_credentials
from gpuenv._operations.audit import judged
from gpuenv._operations.staleness import mismatches
from gpuenv._resolve.conda import find_conda

_STALE = "lock-stale"


def _other_request(arguments: Namespace, lock: Lock, hosts: Sequence[Host], session: Session) -> Iterator[Finding]:
    assert lock.request
    asked = order_from(arguments, hosts, None if lock.is_venv else find_conda(), session.database).request
    # The default sources are a setting of the machine, and no part of what was asked.
    asked = asked if arguments.sources else replace(asked, sources=lock.request.sources)
    if without_credentials(asked) != lock.request:
        message = f"The lock is for {lock.request.as_flags()}, not for {asked.as_flags()}."
        yield Finding(_STALE, "error", message, "Run the same command with --force in place of --check.")


def _inconsistent(error: InconsistentLock, path: Path, database: Database) -> Report:
    """Report a lock that no command takes, with what its packages lack of its request."""
    findings = [Finding(_STALE, "error", error.message, error.fix)]
    for lock in error.locks:
        if lock.request and lock.hosts:
            stack = judged(lock, lock.hosts[0], database)[0]
            findings += [Finding(_STALE, "error", fault) for fault in mismatches(lock, stack, path.parent, database)]
    return Report(findings, extra={"lock": str(path)})


def check(arguments: Namespace, session: Session) -> Report:
    is_loose = bool(arguments.file) and not is_lock(arguments.file)
    path = lock_path(None if is_loose else arguments.file, arguments.output_dir or ".")
    if is_loose and not arguments.output_dir and not path.exists():
        path = lock_path(None, "gpuenv-lock")
    if not path.exists():
        return Report([Finding(_STALE, "error", f"There is no {path}.", f"Write it with {session.program} lock.")])
    files, database = LockFiles(path.parent), session.database
    try:
        locks = {lock.platform: lock for lock in LockFile(path).locks()}
    except InconsistentLock as error:
        return _inconsistent(error, path, database)
    first = next(iter(locks.values()))
    if first.request is None:
        raise InputError(f"{path} was not written by gpuenv, so it holds no request.", "Judge it with check --file.")
    stored = [host for lock in locks.values() for host in lock.hosts]
    hosts = (
        targets_from(arguments, database, stored)
        if says_host(arguments)
        else by_platform([*stored, *site_hosts(database)])
    )
    reports, again = {}, f"Lock it again, moving as little as can be: {session.program} add"
    for host in (with_assumed_driver(host, database) for host in hosts):
        if (lock := locks.get(host.platform)) is None:
            message = f"The lock is for {', '.join(locks)}, not for {host.platform}."
            fix = f"{session.program} add --platform {host.platform}"
            reports[host.platform] = stack_report(
                Stack(()), [Finding("platform-unsupported", "error", message, fix)], host, "Locked"
            )
            continue
        stack, findings = judged(lock, host, database)
        faults = mismatches(lock, stack, path.parent, database)
        findings += [Finding(_STALE, "error", fault, again) for fault in faults]
        reports[host.platform] = stack_report(stack, findings, host, "Locked")
    report = platforms_report(reports)
    rewrite = again
    if files.edited(list(locks)):
        rewrite = f"Ask for what you added there with add. Then have it written again: {session.program} add --force"
    more = [Finding(_STALE, "error", fault, rewrite) for fault in files.disagreements(list(locks.values()))]
    if is_loose or says_request(arguments):
        flags = Namespace(**{**vars(arguments), "file": arguments.file if is_loose else None})
        flags.output_dir = str(path.parent)
        more += _other_request(flags, first, hosts, session)
    return replace(report, findings=[*report.findings, *more], extra={**report.extra, "lock": str(path)})
