"""`gpuenv lock`, and the first half of `create`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpuenv._base.errors import InputError, Refused
from gpuenv._cli.inputs import targets_from
from gpuenv._cli.lock_output import LockOutput
from gpuenv._cli.locking import Locker
from gpuenv._cli.order import LockInput, order_from
from gpuenv._cli.present.hosts import former_host_lines
from gpuenv._cli.present.lock_diff import with_difference
from gpuenv._cli.project import is_lock, says_host
from gpuenv._cli.prompt import confirm
from gpuenv._cli.relock import held_pins
from gpuenv._cli.report import Report, Session
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._formats.lock.files import same_kinds_of_machine
from gpuenv._formats.lock.metadata import without_credentials
from gpuenv._resolve.conda import Conda, find_conda


@dataclass(frozen=True)
class Locking:
    """What `lock` or `create` is to lock, and how that relates to the lock that its folder already holds."""

    order: LockInput
    hosts: Sequence[Host]
    existing: Sequence[Lock]  # gpuenv's own, if there are any
    keeps_pins: bool
    notes: Sequence[Finding] = ()

    def output(self, order: LockInput, locks: Sequence[Lock], name: str | None = None) -> LockOutput:
        earlier_name = order.files.name if self.keeps_pins and not order.adoption.name else None
        return LockOutput(order.files, locks, name or earlier_name or order.name, replaced=self.existing)


def prepare(arguments: Namespace, hosts: Sequence[Host], conda: Conda | None, session: Session) -> Locking:
    """Read the request. If the folder's lock is for the same one and such machines, it keeps its pins and hosts.

    Host flags change of those hosts only what they name.
    """
    order = order_from(arguments, hosts, conda, session.database)
    existing = order.files.own_locks()
    stored = [host for lock in existing for host in lock.hosts]
    is_repeated = bool(existing) and (arguments.file or existing[0].request == without_credentials(order.request))
    if not is_repeated or not same_kinds_of_machine(stored, hosts):
        return Locking(order, hosts, existing, keeps_pins=False)
    notes = []
    if says_host(arguments):
        kept = targets_from(arguments, session.database, stored)
    else:
        kept = stored
        if {host.driver for host in hosts} != {host.driver for host in stored}:
            message = "The lock keeps its hosts, which have another driver than this machine."
            fix = f"To lock for this machine instead, run {session.program} update --this-host."
            notes.append(Finding("host-differs", "info", message, fix))
    if arguments.file and kept != hosts:  # what a file's pins become depends on the hosts
        order = replace(order_from(arguments, kept, conda, session.database), files=order.files)
    return Locking(order, kept, existing, keeps_pins=True, notes=notes)


def make_locks(
    locking: Locking, conda: Conda | None, session: Session, prefix: Path | None = None
) -> tuple[LockInput, Report, list[Lock]]:
    """Lock an order. A file's old pins give way where the resolvers refuse them; the order that is returned says so."""
    order, hosts = locking.order, locking.hosts
    held = held_pins(locking.existing, hosts, order.request, (), session.database) if locking.keeps_pins else {}
    while True:
        try:
            report, locks = Locker(conda, order.files.folder, session, held, prefix).lock(order.request, hosts)
            break
        except Refused as refusal:
            if (changed := order.after(refusal)) is None:
                raise
            order = changed
    changes = order.adoption.changes
    lines = [("Change" if change.needs_consent else "Adapted", change.text) for change in changes]
    extra = {**report.extra, "changes": [asdict(change) for change in changes]}
    was = former_host_lines([host for lock in locking.existing for host in lock.hosts], hosts)
    earlier = locking.existing[0].request if locking.existing else None
    if locks and earlier and earlier != without_credentials(order.request):
        lines.append(("Replace", f"{order.files.paths[1]}, which locks {earlier.as_flags()}"))
    lines = [*was, *report.lines, *sorted(lines, key=lambda line: line[0])]
    return order, replace(report, lines=lines, findings=[*report.findings, *locking.notes], extra=extra), locks


def choose_conda(arguments: Namespace) -> tuple[Conda | None, list[Finding]]:
    conda = None if arguments.venv else find_conda()
    if conda or arguments.venv:
        return conda, []
    return None, [Finding("venv", "info", "With no mamba or micromamba on PATH, this is a venv made from wheels.")]


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.check:
        from gpuenv._cli.lock_check import check

        return check(arguments, session)
    if arguments.file and is_lock(arguments.file):
        raise InputError(f"{arguments.file} is already a lock.", f"Install it with {session.program} create --file.")
    hosts = targets_from(arguments, session.database)
    conda, notes = choose_conda(arguments)
    locking = prepare(arguments, hosts, conda, session)
    locking.order.check_files(locking.hosts, force=arguments.force)
    order, report, locks = make_locks(locking, conda, session)
    if not locks:
        return report
    order.files.check_unchanged()
    order.files.check(order.request, locking.hosts, force=arguments.force)
    report = replace(report, findings=[*report.findings, *notes])
    if locking.existing:
        report = with_difference(report, locking.existing, locks)
    output = locking.output(order, locks)
    if order.needs_consent and not arguments.yes:
        session.preview(output.previewed(report))
        confirm(session, by_default=False)
    return output.write(report, session)
