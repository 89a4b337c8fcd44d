"""Every stack that meets a request on a host, best first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

from gpuenv._core.facts import Facts
from gpuenv._core.model import SOURCES, Build, Finding, Host, Verdict, major, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import judge_shared_cudnn
from gpuenv._core.nvidia.driver import MINOR_COMPATIBILITY
from gpuenv._core.nvidia.mixed_sources import is_mixed, may_mix
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._core.rules import Stack, judge, judge_build, judge_pair

_Builds = tuple[Build, ...]


@dataclass(frozen=True)
class Choice:
    stack: Stack
    pythons: tuple[str, ...]  # all that would do, best first; the stack has the first
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class PlanProblem:
    request: Request
    host: Host  # has no GPUs when the request is for the CPU
    facts: Facts
    pythons: tuple[str, ...] | None = None  # the only minor versions to be had, as for a venv

    def offered(self, wish: FrameworkSpec) -> list[Build]:
        """The builds that the words of the request leave open, whether or not they run. Newest first."""
        if self.facts.framework(wish.framework).gpu_only and not self.host.gpus:
            return []
        words = Request((), cuda=self.request.cuda, sources=self.request.sources)
        return list(_offered(wish, words, self.host.platform, self.facts))

    def pythons_for(self, builds: Sequence[Build]) -> list[str]:
        """The Pythons that the builds and the request allow, nearest to the default first."""
        default = parse_version(self.facts.defaults.python)
        lists = [set(build.pythons) for build in builds if build.pythons]
        if self.pythons is not None:
            lists.append(set(self.pythons))
        common = set.intersection(*lists) if lists else {f"3.{minor}" for minor in range(default.minor + 3)}
        return sorted(
            filter(self.request.accepts_python, common),
            key=lambda text: (-(v := parse_version(text)).major, abs(v.minor - default.minor), v.minor),
        )


@lru_cache(maxsize=256)
def _offered(wish: FrameworkSpec, request: Request, platform: str, facts: Facts) -> list[Build]:
    builds = (
        build
        for build in facts.framework(wish.framework).builds
        if build.platform == platform
        and build.source in request.sources
        and not build.yanked
        and wish.variant in (None, build.variant)
        and request.accepts_cuda(build.cuda)
        and wish.accepts(build.version)
    )
    return sorted(builds, key=lambda build: parse_version(build.version), reverse=True)


def choices(problem: PlanProblem, ruled_out: Callable[[Build], bool] = lambda build: False) -> Iterator[Choice]:
    """Stacks known to run come first, then those about which something is not known.

    `ruled_out` is asked anew before each stack, so a caller can drop builds as it learns that they cannot be had.
    """
    verdicts = _verdicts(replace(problem, request=Request((), problem.request.python)))
    for doubtful in (False, True):
        for tier, mixes in _tiers(problem):
            for choice in _BuildSearch(problem, tier, verdicts, ruled_out, doubtful, mixes).stacks([()]):
                kind = verdict_of(choice.findings) == "unknown", is_mixed(choice.stack.builds)
                if kind == (doubtful, mixes) and not any(map(ruled_out, choice.stack.builds)):
                    yield choice


def runs_alone(problem: PlanProblem, build: Build) -> bool:
    return _verdicts(replace(problem, request=Request((), problem.request.python))).of(build) in ("works", "caveat")


def candidates(problem: PlanProblem, wish: FrameworkSpec) -> list[Build]:
    """The builds that a search would try for one wish, in its order."""
    tiers = _tiers(replace(problem, request=replace(problem.request, frameworks=(wish,))))
    return [build for tier, _ in tiers for release in tier[0] for build in release]


def _tiers(problem: PlanProblem) -> Iterator[tuple[list[list[_Builds]], bool]]:
    """Groups of candidates in order of preference, and whether their stacks mix conda builds with wheels.

    In each, one list per wish holds its builds by version.
    """
    offered = [problem.offered(wish) for wish in problem.request.frameworks]
    if problem.host.gpus or problem.request.cuda or (problem.host.system == "osx" and not problem.request.cpu):
        yield [_by_version(builds) for builds in offered], False
        if problem.host.gpus and offered[1:]:  # the last resort, when neither source has all of the frameworks
            mixing = [[build for build in builds if may_mix(build, problem.facts)] for builds in offered]
            if is_mixed([build for builds in mixing for build in builds]):
                yield list(map(_by_version, mixing)), True
        return
    # Without a GPU, conda's CPU builds come first.
    yield [_by_version([b for b in builds if b.source == "conda" and not b.cuda]) for builds in offered], False
    yield [_by_version(_cpu_wheels(builds)) for builds in offered], False


def _cpu_wheels(builds: Sequence[Build]) -> list[Build]:
    """A CUDA wheel also runs on a CPU, and serves where the same source has no CPU wheel of that release."""
    plain = {build.version for build in builds if build.source == "pypi" and not build.cuda}
    return [
        b for b in builds if b.source != "conda" and (not b.cuda or (b.source == "pypi" and b.version not in plain))
    ]


def _by_version(builds: Sequence[Build]) -> list[_Builds]:
    return [tuple(group) for _, group in groupby(builds, key=lambda build: parse_version(build.version))]


class _Verdicts:
    """Builds judged alone and in pairs, each once."""

    def __init__(self, problem: PlanProblem) -> None:
        self._problem = problem
        self._known: dict[tuple[int, int], Verdict] = {}  # by id: hashing a build costs as much as judging it

    def of(self, build: Build, other: Build | None = None) -> Verdict:
        one, two = id(build), id(other)
        key = (one, two) if one < two else (two, one)
        if key not in self._known:
            self._known[key] = self._judged((build, other) if other else (build,))
        return self._known[key]

    def _judged(self, builds: _Builds) -> Verdict:
        host, facts = self._problem.host, self._problem.facts
        findings = judge_pair(builds[0], builds[1], facts) if builds[1:] else judge_build(builds[0], host, facts)
        if verdict_of(findings) == "fails" or not self._problem.pythons_for(builds):
            return "fails"
        return verdict_of([*findings, *judge_shared_cudnn(builds, None, host, facts)[1]])


# Advice plans the same problem many times over with other versions and sources, on which no verdict depends.
_verdicts = lru_cache(maxsize=16)(_Verdicts)


def _line(build: Build, mixes: bool) -> tuple[bool, int | None]:
    return build.source == "conda" and not mixes, major(build.cuda) if build.cuda else None


def _may_pair(one: tuple[bool, int | None], other: tuple[bool, int | None]) -> bool:
    """Of two builds' lines. It spares `judge_pair` most pairs, all of which that would refuse, or call mixed."""
    return one[0] == other[0] and (one[1] == other[1] or one[1] is None or other[1] is None)


@dataclass(frozen=True)
class _BuildSearch:
    """Fixes one framework's version at a time, so that versions outrank every other preference."""

    _problem: PlanProblem
    _tier: list[list[_Builds]]
    _verdicts: _Verdicts
    _ruled_out: Callable[[Build], bool]
    _doubtful: bool  # whether builds about which something is not known take part
    _mixes: bool  # whether conda builds may stand beside wheels
    _lines: dict[tuple[int, object], list[Build]] = field(default_factory=dict)
    _partnered: dict[int, bool] = field(default_factory=dict)  # by id

    def _fits(self, builds: _Builds, build: Build) -> bool:
        barred = ("fails",) if self._doubtful else ("fails", "unknown")
        return (
            self._verdicts.of(build) not in barred
            and not self._ruled_out(build)
            and all(self._verdicts.of(other, build) not in barred for other in builds)
        )

    def _kin(self, build: Build, wish: int) -> list[Build]:
        """The builds under a wish that might go with one."""
        line = _line(build, self._mixes)
        if (wish, line) not in self._lines:
            offered = (other for release in self._tier[wish] for other in release)
            self._lines[wish, line] = [other for other in offered if _may_pair(line, _line(other, self._mixes))]
        return self._lines[wish, line]

    def _has_partners(self, build: Build, wish: int) -> bool:
        """Under each later wish. Found once, or two that clash would be tried under every version of an earlier one."""
        if id(build) not in self._partnered:
            later = range(wish + 1, len(self._tier))
            self._partnered[id(build)] = all(
                any(self._fits((build,), other) and self._has_partners(other, n) for other in self._kin(build, n))
                for n in later
            )
        return self._partnered[id(build)]

    def _extends(self, builds: _Builds, build: Build, wish: int) -> bool:
        is_alien = builds and not _may_pair(_line(builds[0], self._mixes), _line(build, self._mixes))
        if is_alien or self._partnered.get(id(build)) is False:
            return False
        return self._fits(builds, build) and self._has_partners(build, wish)

    def _can_finish(self, builds: _Builds) -> bool:
        """Looking ahead keeps an impossible last framework from being tried under every version of the others."""
        later = range(len(builds), len(self._tier))
        return all(any(self._extends(builds, build, wish) for build in self._kin(builds[-1], wish)) for wish in later)

    def stacks(self, partial: list[_Builds]) -> Iterator[Choice]:
        depth = len(partial[0])
        if depth == len(self._tier):
            yield from sorted(filter(None, (_complete(self._problem, builds) for builds in partial)), key=_rank)
            return
        for release in self._tier[depth]:
            partial = [builds for builds in partial if not any(map(self._ruled_out, builds))]
            extended = [
                (*builds, build) for build in release for builds in partial if self._extends(builds, build, depth)
            ]
            if extended := list(filter(self._can_finish, extended)):
                yield from self.stacks(extended)


def _complete(problem: PlanProblem, builds: _Builds) -> Choice | None:
    stack, working = Stack(builds), []
    for python in problem.pythons_for(builds):
        stack, findings = judge(replace(stack, python=python), problem.host, problem.facts)
        if verdict_of(findings) != "fails":
            working.append((stack, python, findings))
    if not working:
        return None
    return Choice(working[0][0], tuple(python for _, python, _ in working), tuple(working[0][2]))


def _rank(choice: Choice) -> tuple[object, ...]:
    codes = {finding.code for finding in choice.findings}
    builds = choice.stack.builds
    return (
        sum(build.cuda is not None for build in builds),  # differs only where there is no GPU
        "needs-jit" in codes,
        any(finding.severity == "warning" for finding in choice.findings),
        MINOR_COMPATIBILITY in codes,
        [SOURCES.index(build.source) for build in builds],
        [[-part for part in parse_version(build.cuda or "0").release] for build in builds],
    )
