"""Judging named builds, or what a file would install, without ever choosing a substitute. No I/O of its own."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.fleet import essentials
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, verdict_of
from gpuenv._core.nvidia.libraries import judge_runtime
from gpuenv._core.plan import PlanProblem, choices, context_findings, member_findings, with_assumed_driver
from gpuenv._core.plan.fleet import MachineVerdict
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.request import INSTALLABLE_SOURCES, FrameworkSpec, Request
from gpuenv._core.rules import Stack
from gpuenv._formats.readers import Manifest
from gpuenv._formats.readers.requested import RequestedFramework, judged_names, wanted_from
from gpuenv._operations.check.candidates import Candidate, offers_for
from gpuenv._operations.check.input import Question, ask
from gpuenv._operations.check.predict_install import Pick, installable, judge_pins, picks_of, readings, resolve
from gpuenv._operations.check.verdict import judge_install

__all__ = ["Checked", "Question", "ask", "check"]

_BEST_FIRST = ("works", "caveat", "unknown", "fails")


@dataclass(frozen=True)
class Checked:
    host: Host  # with assumptions filled in
    stack: Stack
    findings: tuple[Finding, ...]
    kind: str | None = None  # the format of the file
    nearest: str | None = None  # when it fails: the flags of the closest request that works
    rows: tuple[MachineVerdict, ...] = ()  # for several machines: how each kind fares


@dataclass(frozen=True)
class _Install:
    manifest: Manifest
    offers: list[Candidate]
    readings: list[tuple[Pick, ...]]
    python: str | None


def _pythons(request: Request, host: Host, database: Database) -> list[str]:
    """Those that the request allows, nearest to the default first."""
    allowed = [
        p
        for p in PlanProblem(request, host, database).pythons_for(())
        if request.python or not re.match(r"3\.[0-4]$", p)
    ]
    return allowed or re.findall(r"\d\.\d+", request.python or "")[:1] or [database.defaults.python]


def _attempt(question: Question, host: Host, python: str, database: Database, *, strict: bool) -> _Install | None:
    """What an installer takes with one Python. Unless `strict`, builds that it would refuse are kept to be judged."""
    manifest = question.manifest(host.platform, python)
    wanted = wanted_from(manifest.entries, question.request.frameworks, database)
    offers = offers_for(wanted, manifest, question.request, host)
    every = [picks_of(offer, database) for offer in offers if offer.builds]
    usable = [[pick for pick in domain if installable(pick, host, python)] for domain in every]
    agreed = [[p for p in domain if not any(judge_pins(p, manifest.entries, database.names))] for domain in usable]
    for domains in (agreed, usable) if strict else ([u or e for u, e in zip(usable, every, strict=True)], every):
        if (picks := resolve(domains, database)) is not None:
            return _Install(manifest, offers, readings(picks, domains, database), python)
    if strict:
        return None
    return _Install(manifest, offers, [tuple((u or e)[0] for u, e in zip(usable, every, strict=True))], python)


def _install(question: Question, request: Request, host: Host, database: Database) -> _Install:
    pythons = _pythons(request, host, database)
    first = _attempt(question, host, pythons[0], database, strict=False)
    assert first is not None
    for python in pythons:
        found = _attempt(question, host, python, database, strict=True)
        # Another Python may resolve only because its markers leave the frameworks out.
        if found and len(found.readings[0]) >= len(first.readings[0]):
            return found
    common = PlanProblem(request, host, database).pythons_for([pick.build for pick in first.readings[0]])
    return replace(first, python=common[0] if common else pythons[0] if request.python else None)


def _is_exact(wanted: RequestedFramework) -> bool:
    return any(entry.pin for entry in wanted.entries) or bool(re.fullmatch(r"===?[^*,]+", wanted.wish.specifier))


def _name(build: Build) -> str:
    return f"{build.package}+{build.variant}" if build.source == "pytorch" else f"{build.package} (CUDA {build.cuda})"


def _best_reading(install: _Install, question: Question, host: Host, database: Database) -> tuple[Stack, list[Finding]]:
    plain = question.is_plain or not all(_is_exact(offer.wanted) for offer in install.offers)
    judged = [
        (picks, *judge_install(picks, install.manifest, host, install.python, database, plain=plain))
        for picks in install.readings
    ]
    picks, stack, findings = min(judged, key=lambda one: _BEST_FIRST.index(verdict_of(one[2])))
    failing = [other for other, _, found in judged if verdict_of(found) == "fails"]
    if verdict_of(findings) != "fails":
        for index, pick in enumerate(picks):
            wanted = pick.offer.wanted
            working = {_name(one[index].build) for one, _, found in judged if verdict_of(found) != "fails"}
            if others := sorted({_name(one[index].build) for one in failing} - working):
                message = f"{wanted.label} does not say which build: {_name(pick.build)} runs, {', '.join(others)} not."
                fix = "Name the package for one CUDA." if wanted.entries else f"Name it with --cuda {pick.build.cuda}."
                findings.append(Finding(UNKNOWN if wanted.entries else "build-assumed", "warning", message, fix))
    for pick in picks:
        if not _is_exact(pick.offer.wanted):
            python = f" on Python {install.python}" if install.python else ""
            message = f"For {pick.offer.wanted.label}, a plain install{python} takes {pick.build}."
            findings.append(Finding("plain-install", "info", message))
    return stack, findings


def _rows(
    install: _Install, stack: Stack, question: Question, fleet: Host, database: Database
) -> tuple[MachineVerdict, ...]:
    """The very install that was judged for a fleet, on each kind of machine. Some that fail hold back the rest."""
    same = [picks for picks in install.readings if tuple(pick.build for pick in picks) == stack.builds]
    install = replace(install, readings=same[:1] or install.readings)
    rows = []
    for host in fleet.kinds:
        findings = member_findings(question.request, host, fleet, database)
        findings += [finding for offer in install.offers for finding in offer.findings]
        findings += _best_reading(install, question, host, database)[1]
        error = next((finding.message for finding in findings if finding.severity == "error"), None)
        rows.append(MachineVerdict(host, tuple(dict.fromkeys(findings)), holds_back=error))
    return tuple([replace(row, holds_back=None) for row in rows] if all(row.holds_back for row in rows) else rows)


def _incidental(install: _Install) -> tuple[_Install, list[Finding]]:
    """In a full listing, an unrelated CPU package beside a GPU framework is most often some other package's need."""
    picks = install.readings[0]
    on_gpu = {pick.offer.wanted.framework.base or pick.build.framework for pick in picks if pick.build.cuda}
    entries = install.manifest.entries
    # `pip freeze` looks like any requirements file, except that it pins the framework's dependencies too.
    needed = {name for pick in picks for name, _ in pick.requirements} - {pick.build.framework for pick in picks}
    is_frozen = all(e.pin or e.is_source for e in entries) and any(entry.name in needed for entry in entries)
    if not (install.manifest.complete or is_frozen) or not on_gpu:
        return install, []
    builds = {pick.build.framework: pick.build for pick in picks}

    def is_cpu(offer: Candidate) -> bool:
        build = builds.get(offer.wanted.framework.name)
        return not build.cuda if build else any(finding.code == "cpu-build" for finding in offer.findings)

    frameworks = {offer.wanted.framework.name: offer for offer in install.offers}
    idle = [n for n, offer in frameworks.items() if is_cpu(offer) and (offer.wanted.framework.base or n) not in on_gpu]
    offers = [offer for name, offer in frameworks.items() if name not in idle]
    kept = [tuple(pick for pick in reading if pick.build.framework not in idle) for reading in install.readings]
    notes = [Finding("cpu-build", "warning", f"{frameworks[name].wanted.label} runs on the CPU only.") for name in idle]
    return replace(install, offers=offers, readings=kept), notes


def _wish(wanted: RequestedFramework, stack: Stack) -> FrameworkSpec:
    """A range stays a range, so that the advice is the newest release in it that runs."""
    specifiers = [entry.versions[-1] for entry in (*wanted.entries, *wanted.limits) if entry.versions]
    judged = [build.version for build in stack.builds if build.framework == wanted.framework.name]
    pins = judged if _is_exact(wanted) else []
    return FrameworkSpec(
        wanted.framework.name, f"=={pins[0]}" if pins else ",".join([wanted.wish.specifier, *specifiers]).strip(",")
    )


def _nearest(install: _Install, stack: Stack, request: Request, host: Host, database: Database) -> Stack | None:
    def ruled_out(build: Build) -> bool:  # nothing installs a toolkit for a NuGet package
        return build.source == "nuget" and verdict_of(judge_runtime(build, host, database, installed=())) == "fails"

    wishes = tuple(_wish(offer.wanted, stack) for offer in install.offers)
    uses_conda = any(offer.wanted.manager == "conda" for offer in install.offers)
    alike = tuple(source for source in request.sources if uses_conda or source != "conda")
    for sources in dict.fromkeys((alike, request.sources, INSTALLABLE_SOURCES)):
        relaxed = replace(request, frameworks=wishes, cuda=None, sources=sources)
        if choice := nearest(PlanProblem(relaxed, host, database), ruled_out=ruled_out):
            # Where the same releases also run from the sources in use, stay with those.
            pins = tuple(FrameworkSpec(build.framework, f"=={build.version}") for build in choice.stack.builds)
            used = tuple(source for source in sources if any(build.source == source for build in stack.builds))
            same = PlanProblem(
                replace(relaxed, frameworks=pins, python=choice.stack.python, sources=used), host, database
            )
            kept = next(choices(same, ruled_out), choice)
            return (
                kept if set(kept.findings) <= set(choice.findings) or verdict_of(kept.findings) == "works" else choice
            ).stack
    return None


def _flags(stack: Stack) -> str:
    wishes = (
        FrameworkSpec(b.framework, f"=={b.version}", b.variant if b.source == "pytorch" else None) for b in stack.builds
    )
    words = [word for wish in wishes for word in ("--framework", str(wish))]
    words += [word for source in dict.fromkeys(b.source for b in stack.builds) for word in ("--source", source)]
    cudas = {build.cuda for build in stack.builds if build.cuda}
    words += ["--cuda", min(cudas) if len(cudas) == 1 else min(cudas).partition(".")[0]] if cudas else []
    return shlex.join([*words, "--python", stack.python or ""] + ["--cpu"] * (not cudas))


def _advised(findings: Sequence[Finding], flags: str, stack: Stack) -> Iterator[Finding]:
    first = next(finding for finding in findings if finding.severity == "error")
    cudnn = f" (with cuDNN {stack.cudnn})" if stack.cudnn else ""
    advice = f"The nearest request that works{cudnn}: {flags}"
    for finding in findings:
        yield (
            replace(finding, fix=f"{finding.fix} {advice}" if finding.fix else advice) if finding is first else finding
        )


def _no_framework(question: Question, manifest: Manifest, database: Database) -> InputError:
    path = question.document.path if question.document else "The request"
    fix = f"gpuenv judges {', '.join(judged_names(database))}. Name one that other packages bring in with --framework."
    if manifest.groups:
        groups = ", ".join(dict.fromkeys(manifest.groups))
        fix = f"It has the optional groups {groups}. Choose one as in --file '{path}[{manifest.groups[0]}]'."
    return InputError(f"{path} names no framework that gpuenv can judge.", fix)


def check(question: Question, host: Host, database: Database) -> Checked:
    request, host = question.request, with_assumed_driver(host, database)
    target = replace(host, gpus=(), findings=()) if request.cpu else essentials(host)
    stated = question.manifest(host.platform, database.defaults.python)
    findings = context_findings(request, host, database)
    allowed = filter(replace(request, python=stated.python).accepts_python, _pythons(request, host, database))
    if request.python and not any(allowed):
        message = f"The file asks for Python {stated.python}, and is judged with {request.python} instead."
        findings.append(Finding("python-unsupported", "warning", message))
    request = replace(request, python=request.python or stated.python)
    stated = question.manifest(host.platform, _pythons(request, host, database)[0])
    kind = stated.kind if question.document else None
    if stated.platforms and host.platform not in stated.platforms:
        message = f"The file is for {', '.join(stated.platforms)}, and the host is {host.platform}."
        return Checked(host, Stack(()), (*findings, Finding("platform-unsupported", "error", message)), kind)

    install = _install(question, request, target, database)
    if not install.offers:
        raise _no_framework(question, install.manifest, database)
    install, notes = _incidental(install) if target.gpus else (install, [])
    stack, judged = _best_reading(install, question, target, database)
    own = [*(finding for offer in install.offers for finding in offer.findings), *judged, *notes]
    rows = _rows(install, stack, question, target, database) if host.count > 1 and not request.cpu else ()
    stack = stack if stack.builds or request.python else replace(stack, python=None)
    if verdict_of(own) != "fails" or verdict_of(findings) in ("fails", "unknown"):
        return Checked(host, stack, tuple(dict.fromkeys([*findings, *own])), kind, rows=rows)
    closest = _nearest(install, stack, request, target, database)
    flags = _flags(closest) if closest else None
    advised = _advised(list(dict.fromkeys(own)), flags, closest) if closest and flags else dict.fromkeys(own)
    return Checked(host, stack, (*advised, *findings), kind, flags, rows)
