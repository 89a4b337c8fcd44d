"""Moving as few pins as possible when a lock changes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpuenv._base.errors import InputError, Refused
from gpuenv._core.lock import Package, conda_closure
from gpuenv._core.model import Build
from gpuenv._core.plan import Choice, PlanProblem, choices
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.request import FrameworkSpec, conda_name, merge_framework_specs
from gpuenv._formats.readers.specs import conda_entry

_ROUNDS = 8


@dataclass(frozen=True)
class PreferredPins:
    """What stays unless the request rules it out."""

    python: str | None = None
    builds: tuple[Build, ...] = ()
    packages: tuple[Package, ...] = ()
    fresh: frozenset[str] = frozenset()  # conda packages that are to be at their newest, whatever has to follow
    is_for_other_hosts: bool = False  # the packages were solved for another glibc or driver

    def versions(self, manager: str) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.manager == manager}


def held_choices(problem: PlanProblem, held: PreferredPins, ruled_out: Callable[[Build], bool]) -> Iterator[Choice]:
    """The held builds; then other builds of their releases; then the nearest releases that run."""
    request, kept = problem.request, {build.framework: build for build in held.builds}
    wishes = [wish for wish in request.frameworks if wish.framework in kept]
    pins = [
        FrameworkSpec(w.framework, f"=={kept[w.framework].version}")
        for w in wishes
        if w.accepts(kept[w.framework].version)
    ]

    def is_another(build: Build) -> bool:
        is_pinned = any(pin.framework == build.framework for pin in pins)
        return (is_pinned and build != kept[build.framework]) or ruled_out(build)

    def pinned(more: Sequence[FrameworkSpec]) -> PlanProblem:
        return replace(
            problem,
            request=replace(request, frameworks=merge_framework_specs([*request.frameworks, *more], problem.facts)),
        )

    if pins:
        yield from choices(pinned(pins), is_another)
        yield from choices(pinned(pins), ruled_out)
        fixed = [wish.framework for wish in request.frameworks if all(wish.framework != pin.framework for pin in pins)]
        near = nearest(pinned(pins), fixed=fixed, keep_python=True, ruled_out=ruled_out)
        if near:
            yield from choices(
                pinned([FrameworkSpec(b.framework, f"=={b.version}") for b in near.stack.builds]), ruled_out
            )


def _meets(package: Package, spec: str) -> bool | None:
    """Whether a conda package is one that a spec allows. None where only conda could tell."""
    try:
        entry = conda_entry(spec, "")
        if not entry.versions or not (entry.versions == ("",) or entry.accepts(package.version)):
            return False if entry.versions else None
    except (InputError, InvalidVersion):
        return None
    channel = entry.channel if entry.channel and "://" in entry.channel else f"/{entry.origin}"
    is_there = entry.origin is None or f"{channel}/" in package.url
    return fnmatchcase(package.build or "", entry.build or "*") and (is_there or None)


def rules_out(spec: str, package: Package) -> bool:
    return _meets(package, spec) is False


def solve_near(
    wanted: Sequence[str], held: PreferredPins, solve: Callable[[Sequence[str]], list[Package]]
) -> list[Package]:
    """conda's solvers have no preferences, so every held package is pinned, and freed when a refusal names it."""
    asked = [(conda_name(spec), spec) for spec in wanted]
    pins = {
        package.name: package
        for package in held.packages
        if package.manager == "conda" and all(_meets(package, spec) for name, spec in asked if name == package.name)
    }
    if not pins:
        return solve(wanted)
    names = [name for name, _ in asked]
    kept = conda_closure(names, list(pins.values()))
    found = {package.name for package in kept}
    needed = {*names, *(name for package in kept for name, _ in package.dependencies if not name.startswith("__"))}
    if found >= needed and not held.is_for_other_hosts:
        # Nothing is new. The pins were solved together, and stay even if the channels have dropped one since.
        return kept
    free = solve(wanted)
    newest = {package.name: package for package in free if package.name in held.fresh}
    rebuilt: set[str] = set()  # for another Python, these have other builds of the same releases
    if any(package.name == "python" and not package.version.startswith(f"{held.python}.") for package in free):
        pins.pop("python_abi", None)
        rebuilt = {name for name, package in pins.items() if package.depends_on("python_abi")}
        rebuilt -= {name for name, spec in asked if re.search(r"::|\[|\d[ =][^ =]", spec)}  # with a channel or build
    for _ in range(_ROUNDS):
        exact = {name: f"{name} =={package.version} {package.build}" for name, package in (pins | newest).items()}
        exact |= {name: f"{name} =={pins[name].version}" for name in sorted(rebuilt & set(pins))}
        for name, spec in asked:
            if name in exact and "::" in spec:
                exact[name] = f"{spec.rpartition('::')[0]}::{exact[name]}"
        try:
            solved = solve([*(spec for name, spec in asked if name not in exact), *exact.values()])
            return conda_closure(names, solved)
        except Refused as refusal:
            # One that a free solve would leave as it is cannot be in the way.
            same = {package.name for package in free if package == pins.get(package.name)}
            named = {name for name in pins if canonicalize_name(name) in refusal.causes.conflicting} - same
            if not named:
                break
            pins = {name: package for name, package in pins.items() if name not in (named - {"python"} or named)}
    return free
