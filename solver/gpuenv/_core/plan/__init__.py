"""Choosing the builds for a request on a host, with the reasons. `planner.plan` is where it starts."""

from gpuenv._core.plan.context import context_findings, request_for, with_assumed_driver
from gpuenv._core.plan.explain import PassedOver
from gpuenv._core.plan.planner import Plan, plan
from gpuenv._core.plan.search import Choice, PlanProblem, choices

__all__ = [
    "Choice",
    "PassedOver",
    "Plan",
    "PlanProblem",
    "choices",
    "context_findings",
    "plan",
    "request_for",
    "with_assumed_driver",
]
