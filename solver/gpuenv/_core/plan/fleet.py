"""How each machine of a fleet fares, which ones hold the version back, and how to split a fleet that has no answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from packaging.version import Version

from gpuenv._core.fleet import combine
from gpuenv._core.model import UNKNOWN, Capability, Finding, Host, first_error, parse_version, verdict_of
from gpuenv._core.plan.context import member_findings
from gpuenv._core.plan.explain import conflict
from gpuenv._core.plan.planner import Plan
from gpuenv._core.plan.search import Choice, PlanProblem, choices, runs_alone
from gpuenv._core.rules import Stack, judge

_Numbers = frozenset[int]  # positions in some list


@dataclass(frozen=True)
class MachineVerdict:
    """How one kind of machine fares."""

    host: Host  # machines that the rules cannot tell apart
    findings: tuple[Finding, ...]  # of the common environment on them; without one, of their own best
    alone: Stack | None = None  # what they would get by themselves
    holds_back: str | None = None  # why they cannot have what the others could


@dataclass(frozen=True)
class MachineGroup:
    """Some of a fleet's machines, with an environment that runs on all of them."""

    hosts: tuple[Host, ...]
    stack: Stack


@dataclass(frozen=True)
class Fleet:
    """How a fleet fares, machine by machine."""

    rows: tuple[MachineVerdict, ...]
    without: Stack | None = None  # what the machines that hold nothing back could have
    groups: tuple[MachineGroup, ...] = ()  # when no environment runs on all: the fewest that do


def survey(planned: Plan, stack: Stack | None) -> Fleet:
    """Judge a fleet's environment on each kind of machine. With None for `stack`, split the fleet into groups."""
    problem = planned.problem
    rows = [_machine_verdict(problem, machine, stack) for machine in problem.host.kinds]
    # Machines without a GPU take whatever the others get, so what they could have alone is beside the point.
    alone = {row.host: row.alone for row in rows if row.alone and (row.host.gpus or not problem.host.gpus)}
    if stack is None:
        return Fleet(tuple(rows), groups=_fewest_groups(problem, list(alone)))
    common = _versions(planned.choice.stack if planned.choice else stack)
    newest = max(alone.values(), key=_versions, default=stack)
    if _versions(newest) <= common:
        return Fleet(tuple(rows))
    stuck = {machine for machine, own in alone.items() if _versions(own) <= common}
    for index, row in enumerate(rows):
        # If none is stuck, each could go further alone, and only their different needs stand in the way.
        if row.host in stuck or not stuck:
            rows[index] = replace(row, holds_back=_obstacle(problem, newest, row.host))
    return Fleet(tuple(rows), without=_gain_without_obstacles(problem, rows, common))


def _versions(stack: Stack) -> tuple[Version, ...]:
    """Return the key that sorts stacks from oldest to newest."""
    return tuple(parse_version(build.version) for build in stack.builds)


def _best_for(problem: PlanProblem, machines: Sequence[Host]) -> Choice | None:
    """Return the best choice for some of the fleet's machines."""
    return next(choices(replace(problem, host=combine(machines))), None)


def _is_known_to_run(findings: Sequence[Finding]) -> bool:
    return verdict_of(findings) in ("works", "caveat")


def _machine_verdict(problem: PlanProblem, machine: Host, stack: Stack | None) -> MachineVerdict:
    """Judge the fleet's environment on one machine, or if there is none, the machine's own best."""
    findings = member_findings(problem.request, machine, problem.host, problem.facts)
    is_usable = _is_known_to_run(findings)
    own = _best_for(problem, [machine]) if is_usable else None
    if stack:
        findings += judge(stack, machine, problem.facts)[1]
    elif own:
        findings += own.findings
    elif is_usable:
        findings += conflict(replace(problem, host=machine))
    alone = own.stack if own and _is_known_to_run(own.findings) else None
    return MachineVerdict(machine, tuple(findings), alone=alone)


def _obstacle(problem: PlanProblem, stack: Stack, machine: Host) -> str | None:
    """Say why a stack is not known to run on a machine, or return None if it is."""
    _, findings = judge(replace(stack, cudnn=None), machine, problem.facts)
    if error := first_error(findings):
        return error.message
    return next((finding.message for finding in findings if finding.code == UNKNOWN), None)


def _gain_without_obstacles(
    problem: PlanProblem, rows: Sequence[MachineVerdict], common: tuple[Version, ...]
) -> Stack | None:
    """Return what the machines that hold nothing back could have, if that is newer than the `common` versions."""
    others = [row.host for row in rows if not row.holds_back]
    if not others or len(others) == len(rows):
        return None
    choice = _best_for(problem, others)
    return choice.stack if choice and _versions(choice.stack) > common else None


def _fewest_groups(problem: PlanProblem, machines: Sequence[Host]) -> tuple[MachineGroup, ...]:
    """Split machines into the fewest groups that each have an environment. Every machine has one by itself."""
    stacks = sorted(_fewest_stacks(problem, machines), key=_versions, reverse=True)
    members: dict[Stack, list[Host]] = {stack: [] for stack in stacks}
    for machine in machines:
        # A machine that could be in several groups joins the one with the newest environment.
        for stack in stacks:
            if _is_known_to_run(judge(stack, machine, problem.facts)[1]):
                members[stack].append(machine)
                break
    groups = []
    for group in members.values():
        if group and (choice := _best_for(problem, group)):
            groups.append(MachineGroup(tuple(group), choice.stack))
    return tuple(groups)


def _fewest_stacks(problem: PlanProblem, machines: Sequence[Host]) -> list[Stack]:
    """Return the fewest stacks such that one of them runs on each machine."""
    classes = _machine_classes(problem, machines)

    @cache
    def stack_for(group: _Numbers) -> Stack | None:
        chosen = [classes[index] for index in sorted(group)]
        if not frozenset.intersection(*(running for running, _ in chosen)):
            return None
        choice = _best_for(problem, [machine for _, members in chosen for machine in members])
        return choice.stack if choice and _is_known_to_run(choice.findings) else None

    for limit in range(1, len(classes) + 1):
        split = next(_partitions(len(classes), limit, lambda group: stack_for(group) is not None), None)
        if split is not None:
            return [stack for stack in map(stack_for, split) if stack]
    return []


def _machine_classes(problem: PlanProblem, machines: Sequence[Host]) -> list[tuple[_Numbers, list[Host]]]:
    """Group machines that have the same capabilities and run the same builds. Return those builds' numbers too.

    The classes that run the fewest come first, so that a split into too few groups fails within its first steps.
    """
    offered = [build for spec in problem.request.frameworks for build in problem.offered(spec)]
    alike: dict[tuple[_Numbers, frozenset[Capability | None]], list[Host]] = {}
    for machine in machines:
        own_problem = replace(problem, host=machine)
        running = frozenset(index for index, build in enumerate(offered) if runs_alone(own_problem, build))
        capabilities = frozenset(gpu.capability for gpu in machine.gpus)
        alike.setdefault((running, capabilities), []).append(machine)
    classes = [(running, members) for (running, _), members in alike.items()]
    return sorted(classes, key=lambda item: len(item[0]))


def _partitions(count: int, limit: int, fits: Callable[[_Numbers], bool]) -> Iterator[list[_Numbers]]:
    """Yield every way to put the numbers below `count` into at most `limit` sets that each fit."""
    if count == 0:
        yield []
        return
    last = frozenset([count - 1])
    for sets in _partitions(count - 1, limit, fits):
        for index, numbers in enumerate(sets):
            if fits(numbers | last):
                yield [*sets[:index], numbers | last, *sets[index + 1 :]]
        if len(sets) < limit:
            yield [*sets, last]
