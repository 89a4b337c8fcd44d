"""How each machine of a fleet fares, which ones hold the version back, and how to split a fleet that has no answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from packaging.version import Version

from gpuenv._core.fleet import combine
from gpuenv._core.model import Finding, Host, parse_version, verdict_of
from gpuenv._core.plan import Plan, member_findings
from gpuenv._core.plan.explain import conflict
from gpuenv._core.plan.search import Choice, PlanProblem, choices, runs_alone
from gpuenv._core.rules import Stack, judge


@dataclass(frozen=True)
class MachineVerdict:
    host: Host  # machines that the rules cannot tell apart
    findings: tuple[Finding, ...]  # of the common environment on them; without one, of their own best
    alone: Stack | None = None  # what they would get by themselves
    holds_back: str | None = None  # why they cannot have what the others could


@dataclass(frozen=True)
class Group:
    hosts: tuple[Host, ...]
    stack: Stack


@dataclass(frozen=True)
class Fleet:
    rows: tuple[MachineVerdict, ...]
    without: Stack | None = None  # what the machines that hold nothing back could have
    groups: tuple[Group, ...] = ()  # when no environment runs on all: the fewest that do


def _version(stack: Stack) -> tuple[Version, ...]:
    return tuple(parse_version(build.version) for build in stack.builds)


def _best(problem: PlanProblem, hosts: Sequence[Host]) -> Choice | None:
    return next(choices(replace(problem, host=combine(hosts))), None)


def _is_sure(findings: Sequence[Finding]) -> bool:
    return verdict_of(findings) in ("works", "caveat")


def _obstacle(problem: PlanProblem, stack: Stack, host: Host) -> str | None:
    findings = judge(replace(stack, cudnn=None), host, problem.facts)[1]
    worst_first = sorted(findings, key=lambda finding: finding.severity != "error")
    return next((finding.message for finding in worst_first if not _is_sure([finding])), None)


def _row(problem: PlanProblem, host: Host, stack: Stack | None) -> MachineVerdict:
    findings = member_findings(problem.request, host, problem.host, problem.facts)
    own = _best(problem, [host]) if _is_sure(findings) else None
    if stack:
        findings += judge(stack, host, problem.facts)[1]
    elif _is_sure(findings):
        findings += own.findings if own else conflict(replace(problem, host=host))
    return MachineVerdict(host, tuple(findings), own.stack if own and _is_sure(own.findings) else None)


def survey(planned: Plan, stack: Stack | None) -> Fleet:
    """Judge `stack`, the fleet's environment or None, on each kind of machine."""
    problem = planned.problem
    rows = [_row(problem, host, stack) for host in problem.host.kinds]
    # Machines without a GPU take whatever the others get, so what they could have alone is beside the point.
    bests = {i: row.alone for i, row in enumerate(rows) if row.alone and (row.host.gpus or not problem.host.gpus)}
    if stack is None:
        return Fleet(tuple(rows), groups=_groups(problem, [rows[index].host for index in bests]))
    common = _version(planned.choice.stack if planned.choice else stack)
    newest = max(bests.values(), key=_version, default=stack)
    if _version(newest) <= common:
        return Fleet(tuple(rows))
    # Each machine may be able to go further alone, and only their different needs stand in the way.
    stuck = [index for index, own in bests.items() if _version(own) <= common] or range(len(rows))
    for index in stuck:
        rows[index] = replace(rows[index], holds_back=_obstacle(problem, newest, rows[index].host))
    rest = [row.host for row in rows if not row.holds_back]
    freed = _best(problem, rest) if 0 < len(rest) < len(rows) else None
    return Fleet(tuple(rows), freed.stack if freed and _version(freed.stack) > common else None)


def _splits(count: int, limit: int, fits: Callable[[frozenset[int]], bool]) -> Iterator[list[frozenset[int]]]:
    """Every way to put the first `count` numbers into at most `limit` sets that each fit."""
    if count == 0:
        yield []
        return
    new = frozenset([count - 1])
    for sets in _splits(count - 1, limit, fits):
        for index, one in enumerate(sets):
            if fits(one | new):
                yield [*sets[:index], one | new, *sets[index + 1 :]]
        if len(sets) < limit:
            yield [*sets, new]


def _groups(problem: PlanProblem, hosts: Sequence[Host]) -> tuple[Group, ...]:
    """The fewest groups that each have an environment. Every host has one by itself."""
    offered = [build for wish in problem.request.frameworks for build in problem.offered(wish)]
    alike: dict[tuple[frozenset[int], frozenset[object]], list[Host]] = {}
    for host in hosts:
        own = replace(problem, host=host)
        running = frozenset(index for index, build in enumerate(offered) if runs_alone(own, build))
        alike.setdefault((running, frozenset(gpu.capability for gpu in host.gpus)), []).append(host)
    # With the choosiest first, a split into too few groups fails within the first few steps.
    classes = sorted(alike.items(), key=lambda item: len(item[0][0]))

    @cache
    def stack_for(group: frozenset[int]) -> Stack | None:
        if not frozenset.intersection(*(classes[index][0][0] for index in group)):
            return None
        found = _best(problem, [host for index in sorted(group) for host in classes[index][1]])
        return found.stack if found and _is_sure(found.findings) else None

    ways = (_splits(len(classes), limit, lambda one: bool(stack_for(one))) for limit in range(1, len(classes) + 1))
    sets = next((split for splits in ways for split in splits), [])
    stacks = sorted(filter(None, map(stack_for, sets)), key=_version, reverse=True)
    # A machine that could be in several groups joins the one with the newest environment.
    members: dict[Stack, list[Host]] = {stack: [] for stack in stacks}
    for host in hosts:
        if home := next((stack for stack in stacks if _is_sure(judge(stack, host, problem.facts)[1])), None):
            members[home].append(host)
    bests = ((group, _best(problem, group)) for group in members.values() if group)
    return tuple(Group(tuple(group), best.stack) for group, best in bests if best)
