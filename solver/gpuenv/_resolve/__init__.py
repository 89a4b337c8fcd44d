"""From a plan to an audited lock: try each choice in turn until the resolvers deliver one that runs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import Absent, Causes, GpuenvError, InputError, OutsideError, Refused, Unreachable
from gpuenv._catalog.toolchain.packages import SourceEnvironment, Tooling, build_tools
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Build, Finding, Host, parse_version, verdict_of
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.plan import Choice, Plan, choices
from gpuenv._core.plan.explain import conflict
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import audit
from gpuenv._formats.readers.origins import project_bindings
from gpuenv._resolve import constraints as specs
from gpuenv._resolve import extra_packages as extras
from gpuenv._resolve.hashes import completed
from gpuenv._resolve.preferences import PreferredPins, held_choices
from gpuenv._resolve.resolvers import Resolvers
from gpuenv._resolve.tool_packages import with_tools

__all__ = ["PreferredPins", "Resolved", "Resolvers", "resolve", "resolve_for_source"]

_PYTHONS_TRIED = 3
_REFUSALS_ALLOWED = 40
_TREE = re.compile(r"[│├└─]|Could not solve for environment specs")  # libmamba's branches, and its refrain


@dataclass(frozen=True)
class Resolved:
    lock: Lock
    stack: Stack
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class _Candidate:
    choice: Choice
    request: Request  # with what the extras bring in
    notes: tuple[Finding, ...] = ()

    def __str__(self) -> str:
        return " with ".join(map(str, self.choice.stack.builds))


def _brief(refusal: str) -> str:
    """A resolver's derivation can run to pages. Its first step and its conclusion are what help."""
    text = " ".join(_TREE.sub(" ", refusal).split()) or refusal
    if len(text) <= 700:
        return text
    return f"{text[:300].rsplit(' ', 1)[0]} [...] {text[-350:].split(' ', 1)[-1]}"


@dataclass
class _Setbacks:
    """Why better candidates were not taken."""

    planned: tuple[Build, ...]
    absent: list[Build] = field(default_factory=list)
    refused: list[tuple[str, Refused]] = field(default_factory=list)
    unreachable: dict[str, Unreachable] = field(default_factory=dict)  # by source
    clashes: list[tuple[Request, str, frozenset[Build]]] = field(default_factory=list)  # each with its Python

    def foretell(self, candidate: _Candidate, python: str) -> bool:
        builds = candidate.choice.stack.builds
        return any(
            (request, tried) == (candidate.request, python) and all(build in builds for build in clash)
            for request, tried, clash in self.clashes
        )

    def findings(self, taken: Stack | None = None) -> Iterator[Finding]:
        for source, error in self.unreachable.items():
            message = f"The {source} source is unreachable, so its builds were skipped. {error.message}"
            yield Finding("source-unreachable", "warning", message, "Leave it out with --source or GPUENV_SOURCES.")
        # The search also looks at builds that it would never have preferred, and those are no loss.
        versions = {build.framework: parse_version(build.version) for build in (taken.builds if taken else ())}
        missed = (
            b
            for b in self.absent
            if b in self.planned or parse_version(b.version) >= versions.get(b.framework, parse_version("0"))
        )
        # One that was taken all the same is absent only for another Python.
        if absent := [build for build in dict.fromkeys(missed) if not (taken and build in taken.builds)]:
            more = f" and {len(absent) - 1} more build{'s' if absent[2:] else ''}" if absent[1:] else ""
            yield Finding("build-unavailable", "info", f"Your channels and indexes lack {absent[0]}{more}.")
        if self.refused:
            label, refusal = self.refused[0]
            others = len({other for other, _ in self.refused} - {label})
            more = f" (nor could {others} more)" if others else ""
            yield Finding("build-unavailable", "info", f"{label} could not be locked{more}: {_brief(refusal.message)}")

    def error(self, sources: Sequence[str]) -> GpuenvError:
        reasons = " ".join(finding.message for finding in self.findings())
        kind = OutsideError if self.unreachable else Absent if self.absent and not self.refused else Refused
        others = [source for source in ("pypi", "pytorch") if source not in sources]
        fix = (
            f"More builds may come with --source {' or --source '.join(others)}." if others and kind is Absent else None
        )
        error = kind(f"No build that runs on this host could be locked. {reasons}".strip(), fix)
        if isinstance(error, Refused) and self.refused:
            error.causes = self.refused[0][1].causes
        return error


def _candidates(
    plan: Plan, found: extras.ExtrasSurvey, among: Sequence[str], resolvers: Resolvers, setbacks: _Setbacks
) -> Iterator[_Candidate]:
    """First those that suit the newest releases of the extras, and that let conda packages stay conda packages."""
    request = extras.widened(plan.problem.request, found, among, resolvers)
    problem = replace(plan.problem, request=request)
    if found.packages and not any(choices(problem)):
        brought = ", ".join(
            wish.framework for wish in request.frameworks if wish not in plan.problem.request.frameworks
        )
        raise Refused(f"The extra packages need {brought}. {' '.join(f.message for f in conflict(problem))}")

    def ruled_out(build: Build) -> bool:
        if not resolvers.pins.allows(build):
            return True
        if resolvers.absent([build]):
            setbacks.absent.append(build)
            return True
        # A publisher's index holds the framework alone: its dependencies come from the user's index.
        return build.source != "conda" and bool({build.source, "pypi"} & set(setbacks.unreachable))

    rounds: list[tuple[tuple[str, ...], Request, tuple[Finding, ...]]] = [(request.sources, request, ())]
    tied = extras.tied_to_conda(request, found, resolvers)
    if not all(extras.has_pypi_twin(spec, resolvers) for spec in tied):
        rounds = [(tuple(source for source in request.sources if source == "conda"), request, ())]
    elif tied:
        moved, note = extras.moved_to_pip(request, tied, resolvers)
        wheels = tuple(source for source in request.sources if source != "conda")
        rounds = [(tuple(set(request.sources) - set(wheels)), request, ()), (wheels, moved, (note,))]
    held, seen = resolvers.held, set()
    wanted = list(dict.fromkeys([extras.narrowed(request, found, resolvers), request]))
    searches = [(partial(held_choices, held=held), request, one) for one in rounds] if held.builds else []
    searches += [(partial(choices), narrow, one) for one in rounds for narrow in wanted]
    for search, asked, (sources, resolvable, notes) in searches:
        for choice in search(replace(problem, request=replace(asked, sources=sources)), ruled_out=ruled_out):
            if choice.stack not in seen:
                seen.add(choice.stack)
                pythons = sorted(choice.pythons, key=lambda python: (python != held.python, python in found.unsuited))
                yield _Candidate(replace(choice, pythons=tuple(pythons)), resolvable, notes)


def _as_lock(request: Request, host: Host, python: str, packages: Sequence[Package], resolvers: Resolvers) -> Lock:
    return Lock(
        platform=host.platform,
        python=python,
        packages=tuple(packages),
        channels=tuple(map(anonymous, resolvers.conda.channels)) if resolvers.conda else (),
        request=request,
        hosts=(host,),
    )


def _attempt(candidate: _Candidate, python: str, plan: Plan, resolvers: Resolvers) -> Resolved:
    chosen = replace(candidate.choice.stack, python=python)
    toolings = [Tooling()]
    if candidate.request.build_tools:
        toolings = build_tools(chosen.builds, resolvers.host, resolvers.database, has_conda=resolvers.conda is not None)
    packages, steps = with_tools(toolings, chosen, python, candidate.request, resolvers)
    lock = _as_lock(plan.problem.request, plan.host, python, packages, resolvers)
    names = [build.framework for build in chosen.builds]
    stack, findings = audit(lock, names, plan.problem.host, resolvers.database)
    if verdict_of(findings) == "fails":
        judged = tuple(canonicalize_name(p.name) for p in packages if is_of_stack(p.name, resolvers.database))
        message = " ".join(finding.message for finding in findings if finding.severity == "error")
        raise Refused(message, causes=Causes(conflicting=judged))
    if [(b.version, b.cuda) for b in stack.builds] != [(b.version, b.cuda) for b in chosen.builds]:
        raise Refused(f"The resolver delivered another build. {' '.join(finding.message for finding in findings)}")
    return Resolved(lock, stack, (*findings, *candidate.notes, *steps))


def _try(
    candidate: _Candidate, plan: Plan, resolvers: Resolvers, setbacks: _Setbacks, progress: Callable[[str], None]
) -> Resolved | None:
    builds, tried = candidate.choice.stack.builds, 0
    for python in candidate.choice.pythons:
        if tried == _PYTHONS_TRIED or resolvers.absent(builds, python):
            continue
        tried += 1
        if setbacks.foretell(candidate, python):
            continue
        progress(f"Resolving {candidate} for Python {python}")
        try:
            return _attempt(candidate, python, plan, resolvers)
        except Refused as refusal:
            resolvers.learn(builds, refusal.causes)
            if not resolvers.absent(builds, python):
                blamed = specs.blamed(builds, refusal.causes, resolvers.database)
                setbacks.clashes.append((candidate.request, python, blamed))
                setbacks.refused.append((f"{candidate} for Python {python}", refusal))
        except Unreachable as error:
            if error.manager == "conda":
                raise
            publishers = [
                b.source for b in builds if error.where in specs.wheel_indexes([b], resolvers.indexes).values()
            ]
            if not publishers and candidate.request.pip:
                raise
            setbacks.unreachable[publishers[0] if publishers else "pypi"] = error
            return None
    if all(resolvers.absent(builds, python) for python in candidate.choice.pythons):
        setbacks.absent += filter(None, [resolvers.absent(builds, candidate.choice.pythons[0])])
    return None


def _finished(lock: Lock, resolvers: Resolvers) -> Lock:
    # A package that has not changed keeps the address that it was locked with, whichever mirror is configured now.
    before = {package.identity: package for package in resolvers.held.packages if not package.source}
    packages = []
    for package in completed(lock.packages, resolvers.shelf.finder.addresses):
        if old := before.get(package.identity):
            package = replace(old, url=anonymous(old.url), size=package.size)
        packages.append(package)
    managers = sorted({package.manager for package in packages})
    sizes = tuple((manager, sum(p.size or 0 for p in packages if p.manager == manager)) for manager in managers)
    return replace(lock, packages=tuple(packages), sizes=sizes)


def _with_code(request: Request, resolvers: Resolvers) -> Request:
    """Read the source code that is named by its place. From here on it is a `--pip` package with a single release."""
    shelf = resolvers.shelf
    by_address = [conda_name(spec) for spec in request.pip if Requirement(spec).url]
    bound = [binding.name for binding in request.origins.bindings if binding.index]
    found = shelf.located(request.code, [*map(canonicalize_name, by_address), *bound])
    # Two projects may take one requirement from the same place, each with extras of its own.
    distinct = {(package.name, package.url): package for package in reversed(found)}
    resolvers.located = tuple(reversed(distinct.values()))
    for name, count in Counter(package.name for package in resolvers.located).items():
        if count > 1:
            raise InputError(f"{name} is asked for from {count} places.", "Keep one of them.")
    shelf.finder.bind(project_bindings(shelf.target, shelf.finder.publishers))
    named = [
        f"{package.name}[{','.join(place.extras)}]".removesuffix("[]")
        for place, package in zip(request.code, found, strict=False)
    ]
    return replace(request, pip=(*request.pip, *named))


def _built_here(lock: Lock, before: PreferredPins) -> Iterator[Finding]:
    for package in lock.packages:
        if package.source and package.source.against and package not in before.packages:
            message = f"{package.name} {package.version} will be built against {', '.join(package.source.against)}."
            has_tools = lock.request and lock.request.build_tools
            fix = None if has_tools else "If it compiles CUDA code, add --build-tools."
            yield Finding("built-from-source", "info", f"{message} Its own GPU code is not judged or tested.", fix)


def resolve(plan: Plan, among: Sequence[str], resolvers: Resolvers, progress: Callable[[str], None]) -> Resolved:
    """Lock the best choice of a plan that can be had. `among` are the frameworks that extras may bring in."""
    request, before = _with_code(plan.problem.request, resolvers), resolvers.held
    plan = replace(plan, problem=replace(plan.problem, request=request))
    setbacks = _Setbacks(plan.choice.stack.builds if plan.choice and not before.builds else ())
    pythons = list(dict.fromkeys([*(plan.choice.pythons if plan.choice else ()), *plan.problem.pythons_for(())]))
    pythons.sort(key=lambda python: python != before.python)
    found = extras.survey(request, pythons, resolvers)
    for candidate in _candidates(plan, found, among, resolvers, setbacks):
        if len(setbacks.refused) >= _REFUSALS_ALLOWED:
            break
        if resolved := _try(candidate, plan, resolvers, setbacks, progress):
            held = [
                *extras.narrowing(request, found, Stack(setbacks.planned), resolved.stack, resolvers),
                *extras.held_back(request, found, resolved.stack, resolved.lock.packages, before.packages),
                *_built_here(resolved.lock, before),
            ]
            findings = (*plan.context, *resolved.findings, *setbacks.findings(resolved.stack), *held)
            return Resolved(_finished(resolved.lock, resolvers), resolved.stack, findings)
    raise setbacks.error(request.sources)


def resolve_for_source(
    request: Request, wanted: SourceEnvironment, resolvers: Resolvers, progress: Callable[[str], None]
) -> Resolved:
    """Lock the environment that builds a framework. Its stack is what is to be built there."""
    asked, refusals = _with_code(request, resolvers), []
    for python in sorted(wanted.pythons, key=lambda python: python != resolvers.held.python)[:_PYTHONS_TRIED]:
        progress(f"Resolving the tools that build {wanted.build.framework} {wanted.build.version} for Python {python}")
        try:
            packages, steps = with_tools(wanted.toolings, Stack(()), python, asked, resolvers)
        except Refused as refusal:
            refusals.append(f"With Python {python}: {_brief(refusal.message)}")
            continue
        lock = _finished(_as_lock(request, wanted.host, python, packages, resolvers), resolvers)
        return Resolved(lock, Stack((wanted.build,), python, wanted.cudnn), (*wanted.findings, *steps))
    raise Refused(f"The build tools could not be locked. {refusals[0]}")
