"""From a request to its locks, one for each platform, with the report."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from gpuenv._base.errors import InputError, Refused
from gpuenv._base.index_config import user_indexes
from gpuenv._base.uv import installed_pythons
from gpuenv._catalog.database.as_of import plan_as_of
from gpuenv._catalog.toolchain.packages import source_environment
from gpuenv._catalog.update import newer_releases
from gpuenv._cli.commands.plan import plan_report, skipped_lines
from gpuenv._cli.inputs import publishers
from gpuenv._cli.present.fleet import fleet_report, platforms_report
from gpuenv._cli.present.lock_diff import size_line
from gpuenv._cli.report import Report, Session, stack_report
from gpuenv._core.lock import Lock
from gpuenv._core.model import Build, Finding, Host, parse_version, verdict_of
from gpuenv._core.plan import Plan, request_for
from gpuenv._core.request import Request
from gpuenv._core.rules import Stack
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.readers import Entry, MarkerEnvironment
from gpuenv._host import host_to_json
from gpuenv._host.machine import local_platform
from gpuenv._operations.source_hints import explained
from gpuenv._resolve import PreferredPins, Resolved, Resolvers, resolve, resolve_for_source
from gpuenv._resolve.conda import Conda
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.sdists.metadata_cache import SourceMetadataCache
from gpuenv._resolve.user_pins import Pins, described
from gpuenv._resolve.uv import check_build_requirements

_LIFT = "Change or remove that pin, or ask for what goes with it."


def pythons_at_hand(conda: Conda | None, host: Host) -> list[str] | None:
    """None when conda can supply any, or when this machine's say nothing about the host's."""
    return None if conda or host.platform != local_platform() else list(installed_pythons())


def _installable(request: Request, conda: Conda | None) -> Request:
    reason = "that needs conda: leave out --venv, or put mamba or micromamba on PATH."
    if conda is None and request.conda:
        raise InputError(f"--with {request.conda[0]} is a conda package, and {reason}", "Or ask for it with --pip.")
    sources = tuple(source for source in request.sources if source != "nuget" and (conda or source != "conda"))
    if not sources:
        problem = f"--source conda is all that is allowed, and {reason}"
        raise InputError(problem if "conda" in request.sources else "NuGet packages can be judged but not installed.")
    return replace(request, sources=sources)


def _report(planned: Plan, resolved: Resolved, more: Sequence[Finding], *, is_held: bool) -> Report:
    report, lock = plan_report(planned), resolved.lock
    final = stack_report(resolved.stack, [*resolved.findings, *more], planned.host)
    # The plan's reasons hold for releases newer than the one locked; its advice, only if that is the one it chose.
    locked = parse_version(resolved.stack.builds[0].version)
    runs = [run for run in planned.passed_over if parse_version(run.versions[-1]) > locked]
    same = planned.choice is not None and locked == parse_version(planned.choice.stack.builds[0].version)
    reasons = [*skipped_lines(runs), *(line for line in report.lines if same and line[0] == "Unlock")]
    extra = {**report.extra, "passed_over": list(map(asdict, runs)), "unlocks": planned.unlocks if same else ()}
    extra |= {"packages": len(lock.packages), "download_size": lock.download_size}
    final = replace(final, extra=extra, lines=[*final.lines, *([] if is_held else reasons)])
    return fleet_report(final, planned, resolved.stack)


def _drift(stacks: Sequence[Resolved]) -> Iterator[Finding]:
    versions: dict[str, dict[str, str]] = {}
    for resolved in stacks:
        for name, version in [
            *((b.framework, b.version) for b in resolved.stack.builds),
            ("Python", resolved.lock.python),
        ]:
            versions.setdefault(name, {})[resolved.lock.platform] = version
    for name, found in versions.items():
        if len(set(found.values())) > 1:
            each = ", ".join(f"{version} on {platform}" for platform, version in found.items())
            yield Finding("platforms-differ", "info", f"The platforms get different releases of {name}: {each}.")


def _your_pins(pins: Collection[Entry]) -> str:
    return f"your pin{'s' if len(pins) > 1 else ''} {', '.join(map(described, pins))}"


@contextmanager
def _naming(pins: Pins) -> Iterator[None]:
    """Add to a refusal the user's pins that had a part in it."""
    try:
        yield
    except Refused as refusal:
        if pins.in_the_way:
            refusal.message += f" In the way: {_your_pins(pins.in_the_way)}."
            refusal.fix = _LIFT
        raise


def _held_back(stack: Stack, pins: Pins) -> Iterator[Finding]:
    """Say which of the user's pins keep out the builds that would be best without them."""
    for build in stack.builds:
        if against := pins.against(build):
            pins.in_the_way |= dict.fromkeys(against)
            yield Finding("held-back", "info", f"{build} fits too, and is ruled out by {_your_pins(against)}.")


def _within(held: PreferredPins, pins: Pins) -> PreferredPins:
    """Let go of what the user's pins rule out."""
    builds = tuple(build for build in held.builds if not pins.against(build))
    return replace(held, builds=builds, packages=tuple(filter(pins.keeps, held.packages)))


@dataclass(frozen=True)
class Locker:
    conda: Conda | None
    root: Path  # the lock's folder
    session: Session
    held: Mapping[str, PreferredPins] = field(default_factory=dict)  # by platform
    prefix: Path | None = None  # the environment that will change, whose own pins count

    def _resolvers(
        self, request: Request, host: Host, python: str, builds: Sequence[Build], held: PreferredPins, pins: Pins
    ) -> Resolvers:
        """Set up both resolvers for a host. `python` and `builds` are the planned ones."""
        database, indexes = self.session.database, publishers(self.session.database)
        finder = Finder(request.origins, self.root, indexes.values(), database)
        finder.bind(pins.bindings())
        check_build = partial(check_build_requirements, python=f"{python}.99", host=host, finder=finder)
        target = MarkerEnvironment(host.platform, python)
        shelf = SourceMetadataCache(
            self.root, builds, self.session.progress, finder, target, check_build, held.packages
        )
        conda = self.conda.with_channels(request.origins.channels) if self.conda else None
        return Resolvers(database, host, conda, indexes, shelf, pins, held, request.as_of)

    def _for_source(
        self, request: Request, asked: Request, host: Host, held: PreferredPins, pins: Pins
    ) -> tuple[Report, Resolved | None]:
        database, progress, at_hand = self.session.database, self.session.progress, pythons_at_hand(self.conda, host)
        wanted = source_environment(asked, host, database, has_conda=self.conda is not None, at_hand=at_hand)
        if verdict_of(wanted.findings) == "fails":
            return stack_report(Stack((wanted.build,)), wanted.findings, wanted.host, "Compile"), None
        resolvers = self._resolvers(request, wanted.host, held.python or wanted.pythons[0], [], held, pins)
        with _naming(pins):
            resolved = resolve_for_source(asked, wanted, resolvers, progress)
        lock = replace(resolved.lock, request=request)
        report = stack_report(resolved.stack, resolved.findings, wanted.host, "Compile")
        extra = {"host": host_to_json(wanted.host), "packages": len(lock.packages), "download_size": lock.download_size}
        lines = [*report.lines, *([] if held.python else [size_line(lock)])]
        return replace(report, extra=extra, lines=lines), replace(resolved, lock=lock)

    def _pins(self, host: Host, python: str | None) -> Pins:
        database = self.session.database
        return Pins.of_user(
            database, MarkerEnvironment(host.platform, python or database.defaults.python), self.conda, self.prefix
        )

    def _one(
        self, request: Request, host: Host, hosts: Sequence[Host], held: PreferredPins
    ) -> tuple[Report, Resolved | None]:
        database, progress = self.session.database, self.session.progress
        asked = request_for(_installable(request, self.conda), host, hosts)
        at_hand = pythons_at_hand(self.conda, host)
        if request.from_source:
            pins = self._pins(host, held.python)
            return self._for_source(request, asked, host, _within(held, pins), pins)
        planned = plan_as_of(asked, host, database, at_hand)
        if planned.choice is None:
            report = replace(plan_report(planned), findings=explained(planned.findings, request, host, database))
            return fleet_report(report, planned, None), None
        pins = self._pins(host, held.python or planned.choice.stack.python)
        notes = list(_held_back(planned.choice.stack, pins))
        if (narrowed := pins.narrow(asked)) != asked:
            planned = plan_as_of(narrowed, host, database, at_hand)
        if planned.choice is None:
            message = f"No build that runs on this host meets {_your_pins(pins.steering(asked))}."
            raise Refused(f"{message} {planned.findings[0].message}", _LIFT)
        held, stack = _within(held, pins), planned.choice.stack
        builds = {build.framework: build for build in (*stack.builds, *held.builds)}
        python = held.python or stack.python or database.defaults.python
        resolvers = self._resolvers(request, planned.problem.host, python, list(builds.values()), held, pins)
        with _naming(pins):
            resolved = resolve(planned, verifiable_frameworks(database), resolvers, progress)
        resolved = replace(resolved, lock=replace(resolved.lock, request=request))
        wants_news = resolved.lock.of("pip") and not held.builds and not request.as_of
        newer = newer_releases(request, resolved.stack, database, user_indexes()) if wants_news else []
        report = _report(planned, resolved, [*notes, *newer], is_held=bool(held.builds))
        return report if held.python else replace(report, lines=[*report.lines, size_line(resolved.lock)]), resolved

    def lock(self, request: Request, hosts: Sequence[Host]) -> tuple[Report, list[Lock]]:
        """There are no locks if some platform has no solution. Later platforms follow the first where they can."""
        reports: dict[str, Report] = {}
        done: list[Resolved] = []
        for host in hosts:
            held = self.held.get(host.platform, PreferredPins())
            if done and not held.builds:
                first = done[0].lock
                packages = held.packages or tuple(package for package in first.of("pip"))
                held = replace(held, python=held.python or first.python, builds=done[0].stack.builds, packages=packages)
            try:
                reports[host.platform], resolved = self._one(request, host, hosts, held)
            except Refused as refusal:
                refusal.message = f"{host.platform}: {refusal.message}" if hosts[1:] else refusal.message
                raise
            done += filter(None, [resolved])
        report = platforms_report(reports)
        report = replace(report, findings=[*report.findings, *_drift(done)])
        return report, [resolved.lock for resolved in done] if len(done) == len(hosts) else []
