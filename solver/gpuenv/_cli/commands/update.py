"""`gpuenv update`: the newest that the request allows, on the hosts as they are now."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.as_of import plan_as_of
from gpuenv._cli.commands.remove import name_in, unknown_name
from gpuenv._cli.deliver import is_same_machine
from gpuenv._cli.inputs import targets_from
from gpuenv._cli.locking import pythons_at_hand
from gpuenv._cli.present.hosts import former_host_lines
from gpuenv._cli.project import Project, open_project, says_host, site_hosts, this_host
from gpuenv._cli.relock import carry_out, check_files, relock
from gpuenv._cli.report import Report, Session
from gpuenv._core.fleet import by_platform
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host, parse_version, verdict_of
from gpuenv._core.request import FrameworkSpec, Request, parse_date, parse_python
from gpuenv._environment.state import read_state
from gpuenv._host import probe
from gpuenv._operations.audit import judged


def _differs(subject: str, session: Session) -> Finding:
    fix = f"To lock for it instead, run {session.program} update --this-host; for it too, add --this-host."
    return Finding("host-differs", "info", f"{subject} is not one of the lock's hosts.", fix)


def _hosts(project: Project, arguments: Namespace, session: Session) -> tuple[list[Host], list[Finding]]:
    """The lock's, except that the machine which the environment was made on is taken as it is now."""
    if says_host(arguments):
        stored = this_host(session.database) if arguments.this_host else project.hosts
        staying = [host for host in stored if host.platform in arguments.platform]
        return targets_from(arguments, session.database, staying or stored), []
    if arguments.this_host:
        return this_host(session.database), []
    kinds = [kind for host in project.hosts for kind in host.kinds]
    if site := [kind for host in site_hosts(session.database) for kind in host.kinds]:
        is_known = all(any(is_same_machine(one, kind) for kind in kinds) for one in site)
        return project.hosts, [] if is_known else [_differs("GPUENV_HOST describes a machine that", session)]
    here = probe(session.database)
    # A login node, or a driver that is being replaced, is no reason to give up the GPU.
    if not here.gpus or verdict_of(here.findings) == "fails" or any(is_same_machine(here, kind) for kind in kinds):
        return project.hosts, []
    was = read_state(project.prefix).machine if project.prefix else None
    if was and any(is_same_machine(was, kind) and kind.count == 1 for kind in kinds):
        return by_platform(here if is_same_machine(was, kind) and kind.count == 1 else kind for kind in kinds), []
    return project.hosts, [_differs("This machine", session)]


def _request(request: Request, arguments: Namespace) -> Request:
    if arguments.as_of is not None:
        request = replace(request, as_of=None if arguments.as_of.lower() == "none" else parse_date(arguments.as_of))
    return request if arguments.python is None else replace(request, python=parse_python(arguments.python))


def _what_fits(project: Project, lock: Lock, moving: set[str] | None, session: Session) -> Iterator[Finding]:
    """A newer release that runs on the hosts, and that the request or the names given keep out."""
    assert lock.request
    database, host = session.database, lock.hosts[0]
    free = replace(lock.request, frameworks=tuple(FrameworkSpec(wish.framework) for wish in lock.request.frameworks))
    free = replace(free, sources=tuple(source for source in free.sources if project.conda or source != "conda"))
    choice = plan_as_of(free, host, database, pythons_at_hand(project.conda, host)).choice
    locked = {build.framework: build for build in judged(lock, host, database)[0].builds}
    for wish, best in zip(lock.request.frameworks, choice.stack.builds if choice else (), strict=False):
        if wish.framework in locked and parse_version(best.version) > parse_version(locked[wish.framework].version):
            if not wish.accepts(best.version):
                message, action = f"{best} fits too, and the request says {wish}.", "add --framework"
                fix = f"{session.program} {action} {wish.framework}, then {session.program} update {wish.framework}"
                yield Finding("held-back", "info", message, fix)
            elif moving is not None and not moving & {wish.framework, best.package}:
                yield Finding("held-back", "info", f"{best} fits too.", f"{session.program} update {wish.framework}")


def _moving(names: Sequence[str], project: Project, database: Database) -> set[str] | None:
    known = {canonicalize_name(package.name) for lock in project.locks for package in lock.packages}
    known_too = {*known, *(wish.framework for wish in project.request.frameworks)}
    found = {text: name_in(text, known_too, project, database) for text in names}
    for text, name in found.items():
        if set(text) & set("<>=~"):
            raise InputError(f"update takes names, and {text} is a version.", "Ask for a version with add.")
        if name not in known_too:
            raise unknown_name(text, "lock", known_too)
    return set(found.values()) or None


def run(arguments: Namespace, session: Session) -> Report:
    project = open_project(arguments, session)
    check_files(project, arguments)
    hosts, notes = _hosts(project, arguments, session)
    moving = _moving(arguments.names, project, session.database)
    report, locks = relock(project, _request(project.request, arguments), hosts, moving, session)
    notes += _what_fits(project, locks[0], moving, session) if locks and not project.request.from_source else ()
    report = replace(
        report, lines=[*former_host_lines(project.hosts, hosts), *report.lines], findings=[*report.findings, *notes]
    )
    return carry_out(project, report, locks, arguments, session)
