"""Making a plan: the newest builds that meet a request on a host, or the reasons why there are none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuenv._core.facts import Facts
from gpuenv._core.model import Finding, Host, verdict_of
from gpuenv._core.plan.alternatives import nearest_request, unlocks, with_source_build
from gpuenv._core.plan.context import context_findings, target_host, with_assumed_driver
from gpuenv._core.plan.explain import PassedOver, conflict, passed_over
from gpuenv._core.plan.search import Choice, PlanProblem, choices
from gpuenv._core.request import Request


@dataclass(frozen=True)
class Plan:
    """The answer to a request on a host."""

    host: Host  # as probed or described, with assumptions filled in
    problem: PlanProblem
    choice: Choice | None  # None if nothing is known to run
    context: tuple[Finding, ...]  # about the host and the request; they hold whichever choice is installed
    passed_over: tuple[PassedOver, ...] = ()  # newer releases that were not chosen
    unlocks: tuple[str, ...] = ()  # changes that would allow a newer release, as sentences
    nearest: str | None = None  # without a choice: the flags of the closest request that has one

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Return the findings about the host and the request, then those about the choice."""
        if self.choice is None:
            return self.context
        return self.context + self.choice.findings


def plan(request: Request, host: Host, facts: Facts, pythons: Sequence[str] | None = None) -> Plan:
    """Choose the newest stack that runs. `pythons` limits it to minor versions that are at hand."""
    host = with_assumed_driver(host, facts)
    problem = PlanProblem(request, target_host(request, host), facts, None if pythons is None else tuple(pythons))
    context = tuple(context_findings(request, host, facts))
    if verdict_of(context) in ("fails", "unknown"):
        return Plan(host, problem, choice=None, context=context)
    choice = next(choices(problem), None)
    if choice is None:
        reasons = with_source_build(conflict(problem), problem)
        return Plan(
            host,
            problem,
            choice=None,
            context=(*reasons, *context),
            unlocks=tuple(unlocks(problem, None)),
            nearest=nearest_request(problem),
        )
    return Plan(
        host,
        problem,
        choice=choice,
        context=context,
        passed_over=tuple(passed_over(problem, choice)),
        unlocks=tuple(unlocks(problem, choice)),
    )
