"""Choosing builds for a request on a host, with the reasons. Pure: no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuenv._base.errors import InputError
from gpuenv._core.facts import Facts
from gpuenv._core.fleet import change_each, essentials, on_each, with_gpus
from gpuenv._core.model import Finding, Host, major, verdict_of
from gpuenv._core.nvidia.jetson import jetson_gpu
from gpuenv._core.plan.alternatives import nearest_request, unlocks, with_source_build
from gpuenv._core.plan.explain import PassedOver, conflict, passed_over
from gpuenv._core.plan.search import Choice, PlanProblem, choices
from gpuenv._core.request import Request
from gpuenv._core.rules import judge_host

__all__ = ["Choice", "PassedOver", "Plan", "PlanProblem", "choices", "plan", "with_assumed_driver"]

_STANDS_IN = {"login-node": "a cluster's login node", "cuda-container": "a CUDA container"}


@dataclass(frozen=True)
class Plan:
    host: Host  # as probed or described, with assumptions filled in
    problem: PlanProblem
    choice: Choice | None
    context: tuple[Finding, ...]  # about the host and the request; they hold whichever choice is installed
    passed_over: tuple[PassedOver, ...] = ()
    unlocks: tuple[str, ...] = ()
    nearest: str | None = None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.context + (self.choice.findings if self.choice else ())


def with_assumed_driver(host: Host, facts: Facts) -> Host:
    """Give GPUs described without a driver the newest branch that drives them all."""
    if host.members:
        return change_each(host, lambda kind: with_assumed_driver(kind, facts))
    if host.driver or not host.gpus or jetson_gpu(host, facts.cuda) or verdict_of(host.findings) == "fails":
        return host
    branches = [major(t.driver[host.driver_system]) for t in facts.cuda.toolkits if host.driver_system in t.driver]
    architectures = (facts.cuda.architecture(gpu.capability) for gpu in host.gpus if gpu.capability)
    limits = [major(found.last_driver) for found in architectures if found and found.last_driver]
    if not branches:
        return host
    driver = str(min([max(branches), *limits]))
    native = facts.cuda.native(driver, host.driver_system)
    return replace(host, driver=driver, cuda=native.version if native else None, assumed=(*host.assumed, "driver"))


def _assumptions(host: Host) -> Iterator[Finding]:
    if "driver" in host.assumed:
        message = f"No driver was given, so {host.driver} is assumed: an older one may not run this choice."
        yield Finding("driver-assumed", "warning", message, "Give the real one with --driver.")


def context_findings(request: Request, host: Host, facts: Facts) -> list[Finding]:
    if request.cpu:
        return []
    findings = judge_host(host, facts.cuda)
    if verdict_of(findings) == "fails":
        return findings
    findings += on_each(with_gpus(host), _assumptions)
    if host.gpus:
        return findings
    ways = "Describe the GPU with --gpu NAME --driver VERSION or --host FILE, or ask for a CPU build with --cpu."
    if host.stands_in:
        place = _STANDS_IN.get(host.stands_in, host.stands_in)
        raise InputError(f"This looks like {place} with no GPU in sight, so gpuenv will not guess a CPU build.", ways)
    if host.driver or request.cuda:
        raise InputError("The host has no GPU to choose a CUDA build for.", ways)
    if host.system == "osx":
        return [*findings, Finding("cpu-build", "info", "A Mac has no CUDA, so it gets the ordinary builds.")]
    message = "No NVIDIA GPU was found, so this environment will run on the CPU only."
    return [*findings, Finding("cpu-build", "warning", message, "For another machine's GPU, use --gpu or --host.")]


def member_findings(request: Request, member: Host, fleet: Host, facts: Facts) -> list[Finding]:
    """As `context_findings`, for one machine of several."""
    if member.gpus or not fleet.gpus or verdict_of(member.findings) == "fails":
        return context_findings(request, member, facts)
    return [Finding("cpu-build", "warning", "It has no NVIDIA GPU, so the work runs on its CPU.")]


def request_for(request: Request, host: Host, hosts: Sequence[Host]) -> Request:
    """Among several platforms, what a request says about CUDA passes by one that has no GPU, such as a Mac."""
    if host.gpus or not any(other.gpus for other in hosts):
        return request
    return replace(request, cuda=None, frameworks=tuple(replace(wish, variant=None) for wish in request.frameworks))


def plan(request: Request, host: Host, facts: Facts, pythons: Sequence[str] | None = None) -> Plan:
    """Choose the newest stack that runs. `pythons` limits it to minor versions that are at hand."""
    host = with_assumed_driver(host, facts)
    target = replace(host, gpus=(), findings=()) if request.cpu else essentials(host)
    problem = PlanProblem(request, target, facts, None if pythons is None else tuple(pythons))
    context = tuple(context_findings(request, host, facts))
    if verdict_of(context) in ("fails", "unknown"):
        return Plan(host, problem, None, context)
    choice = next(choices(problem), None)
    if choice is None:
        findings = (*with_source_build(conflict(problem), problem), *context)
        return Plan(host, problem, None, findings, (), tuple(unlocks(problem, None)), nearest_request(problem))
    return Plan(host, problem, choice, context, tuple(passed_over(problem, choice)), tuple(unlocks(problem, choice)))
