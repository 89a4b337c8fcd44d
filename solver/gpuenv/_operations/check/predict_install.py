"""What pip or conda would install, left to itself: the newest releases whose declared requirements agree."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

from packaging.utils import canonicalize_name

from gpuenv._catalog.database import Database
from gpuenv._core.model import Build, Finding, Host, major, matches, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.rules import judge_pair
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements, split_requirement
from gpuenv._formats.readers import Entry
from gpuenv._formats.readers.requested import RequestedFramework
from gpuenv._operations.check.candidates import Candidate

_FRONT_EXTRA = re.compile(r"cuda\d*(-pip)?")  # jax[cuda12] asks for its plugin's extra; jax[cuda12-local] does not


@dataclass(frozen=True)
class Pick:
    """A build as it is installed: it requires only what the extras that were asked for add."""

    offer: Candidate
    build: Build
    has_extra: bool  # it comes with all of its CUDA extras

    @property
    def requirements(self) -> list[tuple[str, str]]:
        return list(map(split_requirement, self.build.requires))


def _asked_extras(wanted: RequestedFramework, build: Build, cuda_extra: str) -> set[str]:
    own = {e for entry in wanted.entries if entry.name == canonicalize_name(build.package) for e in entry.extras}
    fronts = (e for entry in wanted.entries if entry.name != canonicalize_name(build.package) for e in entry.extras)
    return own | (
        {cuda_extra} if cuda_extra in (asked := list(fronts)) or any(map(_FRONT_EXTRA.fullmatch, asked)) else set()
    )


def picks_of(offer: Candidate, database: Database) -> list[Pick]:
    records = {record.key: record for record in database.records(offer.wanted.framework.name)}
    picks = []
    for build in offer.builds:
        needs = runtime_requirements(build, database)
        extra = needs.extra
        if extra is None or (not offer.wanted.entries and needs.extra_is_usual):
            picks.append(Pick(offer, build, extra is not None))
            continue
        asked = _asked_extras(offer.wanted, build, extra)
        record = records.get((build.source, build.package, build.version, build.variant, build.platform))
        offered = dict(record.extras) if record else {extra: build.requires}
        requires = sum((offered[name] for name in offered if name in asked), record.requires if record else ())
        whole = extra in asked and asked >= set(offered)
        cudnn = build.cudnn if whole or not build.cudnn else loadable_cudnn(build.cudnn)
        picks.append(Pick(offer, replace(build, requires=requires, cudnn=cudnn), whole))
    return picks


def _clash(first: Iterable[tuple[str, str]], second: Iterable[tuple[str, str]]) -> tuple[str, str] | None:
    """The first requirement that an exact pin on the other side, or of its own, rules out."""
    others = dict(second)
    for name, versions in first:
        for pin, bounds in ((versions, others[name]), (others[name], versions)) if name in others else ():
            exact = re.fullmatch(r"==([\d.]+(?:\.post\d+)?)", pin)
            if exact and not matches(exact[1], bounds):
                return name, versions
    return None


def _listed(entries: Sequence[Entry]) -> list[tuple[str, str]]:
    return [(e.name, e.versions[0]) for e in entries if e.manager == "pip" and len(e.versions) == 1]


def judge_pins(pick: Pick, entries: Sequence[Entry], frameworks: Sequence[str]) -> Iterator[Finding]:
    """The file's own pins on NVIDIA's wheels, against those of a build."""
    libraries = [entry for entry in entries if entry.name not in frameworks]
    if pick.build.source != "conda" and (clash := _clash(pick.requirements, _listed(libraries))):
        entry = next(entry for entry in libraries if entry.name == clash[0])
        subject = f"{pick.build.framework} {pick.build.version}"
        message = f"{subject} needs {''.join(clash)}, not {entry.name}{entry.versions[0]} ({entry.where})."
        yield Finding("package-conflict", "error", message)


def judge_requirements(picks: Sequence[Pick]) -> Iterator[Finding]:
    """Pins on which an installer would stop, though gpuenv's own environments can share the libraries."""
    for first, second in combinations((pick for pick in picks if pick.offer.wanted.manager == "pip"), 2):
        if clash := _clash(first.requirements, second.requirements):
            one, other = (f"{pick.build.framework} {pick.build.version}" for pick in (first, second))
            message = f"{one} needs {''.join(clash)}, and {other} needs {dict(second.requirements)[clash[0]]}."
            yield Finding("package-conflict", "error", message)


def _together(first: Pick, second: Pick, database: Database) -> bool:
    """Whether the installer sees no conflict. conda's metadata, unlike a wheel's, ties a build to its CUDA."""
    one, other = first.build, second.build
    named = second.offer.wanted.framework.base == one.framework and second.offer.wanted.manager is None
    if named or one.source == other.source == "conda":
        return not judge_pair(one, other, database)
    sides = [[(pick.build.framework, f"=={pick.build.version}"), *pick.requirements] for pick in (first, second)]
    return not _clash(*sides)


def installable(pick: Pick, host: Host, python: str) -> bool:
    build, wanted = pick.build, pick.offer.wanted
    is_pinned = any(entry.pin for entry in wanted.entries) or re.fullmatch(r"==[^*,]+", wanted.wish.specifier)
    floors = ((build.glibc, host.glibc), (build.macos, host.macos))
    # conda leaves out builds whose CUDA major is beyond the driver's, and then takes a CPU build in silence.
    solved = wanted.manager == "conda" and not any(entry.build for entry in wanted.entries)
    beyond = solved and build.cuda and host.cuda and major(build.cuda) > major(host.cuda)
    return (
        (not build.pythons or python in build.pythons)
        and (bool(is_pinned) or not build.yanked)
        and not any(need and have and parse_version(have) < parse_version(need) for need, have in floors)
        and not beyond
    )


def resolve(domains: Sequence[Sequence[Pick]], database: Database) -> tuple[Pick, ...] | None:
    """The first combination whose members go together. Earlier domains have priority."""
    if not all(domains):
        return None
    for pick in domains[0] if domains else ():
        rest = [[other for other in domain if _together(pick, other, database)] for domain in domains[1:]]
        if (found := resolve(rest, database)) is not None:
            return pick, *found
    return None if domains else ()


def readings(picks: Sequence[Pick], domains: Sequence[Sequence[Pick]], database: Database) -> list[tuple[Pick, ...]]:
    """Every combination that the request can mean, where it leaves open which of a release's builds it is about."""

    def rivals(pick: Pick, domain: Sequence[Pick]) -> list[Pick]:
        same = (parse_version(pick.build.version), bool(pick.build.cuda))
        found = [p for p in domain if (parse_version(p.build.version), bool(p.build.cuda)) == same]
        return found if pick.offer.is_open else [pick]

    combined = product(*(rivals(pick, domain) for pick, domain in zip(picks, domains, strict=True)))
    return [one for one in combined if all(_together(a, b, database) for a, b in combinations(one, 2))] or [
        tuple(picks)
    ]


def library_wheels(picks: Sequence[Pick], entries: Sequence[Entry], database: Database) -> dict[str, Build]:
    """The wheels of NVIDIA's libraries that come with the builds or are listed, each at the newest release allowed."""
    required = [pair for pick in picks if pick.build.source != "conda" for pair in pick.requirements]
    # A curated build states its cuDNN and not the requirement that brings it.
    exact = [p.build for p in picks if (p.build.cudnn or "").startswith("==") and p.build.source != "conda"]
    listed = [entry for entry in entries if entry.manager == "pip"]
    asked = {name for name, _ in required} | {entry.name for entry in listed if not entry.is_constraint}
    wheels = {}
    for library in (found for found in map(database.framework, database.names if asked else ()) if found.library):
        for name in sorted(asked & set(library.names("pypi"))):
            known = [b for b in library.builds if (b.package, b.platform) == (name, picks[0].build.platform)]
            own = [entry for entry in listed if entry.name == name]
            bounds = ",".join(versions for other, versions in required if other == name)
            pins = [
                b.cudnn or "" for b in exact if library.name == CUDNN and name.endswith(f"cu{major(b.cuda or '0')}")
            ]
            allowed = [b.version for b in known if not b.yanked and all(entry.accepts(b.version) for entry in own)]
            fitting = [version for version in allowed if matches(version, bounds)]
            stated = [entry.pin for entry in own if entry.pin] + re.findall(r"(?:^|,)==([\d.]*\d)(?=,|$)", bounds)
            versions = stated[:1] or [v for v in fitting if matches(v, ",".join(pins))] or fitting or allowed
            if versions and known:
                version = max(versions, key=parse_version)
                wheels[name] = replace(known[-1], version=version)
    return wheels


def plain_cudnn(
    picks: Sequence[Pick], wheels: Iterable[Build], entries: Sequence[Entry], database: Database
) -> str | None:
    """The cuDNN that the builds would load. None if it is inside a wheel, or left to the system."""
    users = [pick.build for pick in picks if pick.build.cudnn and pick.build.cuda]
    if not users:
        return None
    cudnn, line = database.framework(CUDNN), major(users[0].cuda or "0")
    from_conda = any(user.source == "conda" for user in users)
    wheel = next((w for w in wheels if w.framework == CUDNN and major(w.cuda or "0") == line), None)
    # A wheel that neither requires cuDNN nor takes CUDA from elsewhere has its own inside.
    inside = all(
        runtime_requirements(user, database).toolkit is None
        and not any(split_requirement(r)[0] in cudnn.names("pypi") for r in user.requires)
        for user in users
    )
    if not from_conda and (wheel or inside):
        return wheel.version if wheel and not inside else None
    listed = [entry for entry in entries if entry.manager == "conda" and entry.name in cudnn.names("conda")]
    if not listed and not from_conda:
        return None
    known = {b.version for b in cudnn.builds if b.platform == users[0].platform and major(b.cuda or "0") == line}
    allowed = [version for version in known if all(entry.accepts(version) for entry in listed)]
    fitting = [v for v in allowed if all(matches(v, user.cudnn or "") for user in users if user.source == "conda")]
    stated = next((entry.series for entry in listed if entry.series), None)
    return max(fitting or (allowed if listed else ()), key=parse_version, default=stated)
