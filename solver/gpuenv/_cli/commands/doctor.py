"""`gpuenv doctor`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv._base.errors import GpuenvError, InputError
from gpuenv._base.text import real_path
from gpuenv._cli.inputs import host_from, is_described, publishers, request_options, sources_from
from gpuenv._cli.markdown import render
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report, Session, build_json, stack_lines
from gpuenv._core.model import Finding, Host, verdict_of
from gpuenv._core.request import parse_request
from gpuenv._core.rules import Stack
from gpuenv._doctor.model import SEVERITIES, UNVERSIONED, as_fault
from gpuenv._host import host_to_json, probe, resolve_host

_LABELS = dict(zip(SEVERITIES, ("Error", "Caveat", "Note"), strict=True))


def finding_lines(findings: Sequence[Finding]) -> Iterator[Line]:
    """Each finding with its evidence, its consequences and its remedies under it."""
    for found in map(as_fault, findings):
        yield _LABELS[found.severity], found.message
        yield from (("Evidence", text) for text in found.evidence)
        yield from (("Effect", effect.message) for effect in found.consequences)
        for number, remedy in enumerate(found.remedies):
            yield "Or" if number else "Fix", remedy.text
            yield from (("Try", command) for command in remedy.commands)


def _told_host(arguments: Namespace, session: Session) -> Host | None:
    """The host as far as the flags give it. The text may come from any machine, so this one is never probed."""
    if is_described(arguments):
        return host_from(arguments, session.database)
    if not (arguments.glibc or arguments.system_cuda or arguments.system_cudnn):
        return None
    flags = {name: getattr(arguments, name) for name in ("glibc", "system_cuda", "system_cudnn")}
    host = resolve_host(session.database, platform="linux-64", **flags)
    return replace(host, assumed=("platform", *host.assumed))


def _log(arguments: Namespace, session: Session) -> Report:
    from gpuenv._doctor.logs import diagnose, read_log
    from gpuenv._doctor.logs.faults import faults_of
    from gpuenv._formats.readers.requested import judged_names

    if arguments.log == "-" and "-" in arguments.hosts:
        raise InputError("--log and --host cannot both read standard input.")
    database = session.database
    options = request_options(arguments)
    request = parse_request(database, judged_names(database), arguments.frameworks, may_be_empty=True, **options)
    found = diagnose(read_log(arguments.log), _told_host(arguments, session), request, database)
    lines = [*(host_lines(found.host) if found.host else ()), *stack_lines(Stack(found.builds, found.python), "Judged")]
    return Report(faults_of(found), found.python, [build_json(build, None) for build in found.builds], lines=lines)


def _examined(arguments: Namespace, session: Session) -> Report:
    from gpuenv._cli.commands.verify import chosen_prefix
    from gpuenv._cli.left_lock import left_lock
    from gpuenv._doctor.examine import examine_app, examine_environment
    from gpuenv._doctor.files.fix_commands import Invocation

    if arguments.frameworks or any(value for name, value in request_options(arguments).items() if name != "sources"):
        message = "Doctor reads what is installed, so flags such as --framework go only with --log."
        raise InputError(message, f"To judge builds by name, use {session.program} check.")
    database = session.database
    asker = Invocation(session.program, sources_from(arguments), publishers(database), is_described(arguments))
    if arguments.app is None:
        key, place = "prefix", chosen_prefix(arguments)
        found, host = examine_environment(place, host_from(arguments, database), database, asker)
        found = replace(found, findings=(*found.findings, *map(as_fault, left_lock(place, session))))
    else:
        key, place = "app", real_path(arguments.app)
        if not place.exists() or not arguments.app:
            raise InputError(f"There is no folder at {arguments.app!r}.")
        place = place if place.is_dir() else place.parent
        found, host = examine_app(place, host_from(arguments, database), database, asker)
    where = ("Prefix", f"{place} ({found.kind})") if key == "prefix" else ("Folder", str(place))
    lines = [*host_lines(host), where]
    lines += [
        (label, text.replace(f" {UNVERSIONED} from", " from"))
        for label, text in stack_lines(Stack(found.builds, found.python, found.cudnn), "Found")
    ]
    builds = [
        build_json(b, found.cudnn) | ({"version": None} if b.version == UNVERSIONED else {}) for b in found.builds
    ]
    report = Report(found.findings, found.python, builds)
    closing = []
    if key == "prefix" and report.verdict in ("works", "caveat"):
        closing = [("Next", f"Doctor ran nothing. `{session.program} verify` proves it with real work.")]
    return replace(report, extra={key: str(place), "host": host_to_json(host)}, lines=lines, closing=closing)


def run(arguments: Namespace, session: Session) -> Report:
    report = session.finish((_examined if arguments.log is None else _log)(arguments, session))
    if arguments.markdown:
        text = render(report.lines, report.findings)
        if session.as_json:
            return replace(report, extra={**report.extra, "markdown": text})
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))
        session.shown.update(report.findings)
        return Report(status=report.exit_status(strict=session.strict), judged=False)
    session.shown.update(report.findings)
    return replace(report, lines=[*report.lines, *finding_lines(report.findings)])


def health_check(prefix: str, verbose: bool) -> None:
    """For `conda doctor`, which shows what its checks print and ignores what they return."""
    from gpuenv._doctor.examine import examine_environment
    from gpuenv._doctor.files.fix_commands import Invocation

    session = Session("conda gpuenv", as_json=False)
    try:
        asker = Invocation(session.program, indexes=publishers(session.database))
        found = examine_environment(real_path(prefix), probe(session.database), session.database, asker)[0]
    except (GpuenvError, OSError) as error:
        if verbose:
            print(f"GPU setup: not examined. {error}\n")
        return
    if not found.builds:
        print("GPU setup: this environment has no GPU framework.\n")
        return
    findings = [finding for finding in found.findings if verbose or finding.severity != "info"]
    print(f"GPU setup of {', '.join(f'{b.framework} {b.version}' for b in found.builds)}: {verdict_of(findings)}")
    session.preview(Report(lines=[line for line in finding_lines(findings) if verbose or line[0] != "Evidence"]))
    print()
