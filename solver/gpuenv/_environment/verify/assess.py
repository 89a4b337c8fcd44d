"""What the self-tests prove. Nothing counts as working on a GPU unless it ran there."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._environment.verify.judge import (
    NOT_TESTED,
    failure,
    judge_build,
    judge_devices,
    judge_libraries,
    lacks_driver,
)
from gpuenv._environment.verify.run import EnvironmentSurvey, SelfTestStep, Tester, value_of
from gpuenv._environment.verify.unactivated import NEEDS_ACTIVATION, differences, judge_bare

__all__ = ["NOT_TESTED", "Proof", "verify"]

_Runs = Mapping[str, Sequence[SelfTestStep]]  # each framework's steps on its own
_THERE = "Run gpuenv verify on the machine that has it."


@dataclass(frozen=True)
class Proof:
    python: str
    builds: dict[str, dict[str, Any]]  # what each framework says of itself
    checks: tuple[tuple[SelfTestStep, str], ...]  # with the name of the device
    findings: tuple[Finding, ...]
    libraries: dict[str, dict[str, Any]]  # for each framework, the "paths" loaded and the names "missing"
    ran_on_gpu: bool  # one of the frameworks that the environment is for did
    bare: Mapping[str, str] = field(default_factory=dict)  # each framework without activation: same, passed or failed


@dataclass(frozen=True)
class _Aim:
    for_cpu: bool  # the request said so
    wants_gpu: bool
    skipped: str | None  # why this machine's GPUs are left alone
    visible: int | None  # how many GPUs a framework should see, if that is known

    @property
    def gpu(self) -> bool:
        return not self.for_cpu and not self.skipped


def _aim(here: Host, lock: Lock | None, skipped: str | None) -> tuple[_Aim, list[Finding]]:
    for_cpu = bool(lock and lock.request and lock.request.cpu)
    findings = [] if for_cpu or skipped else [finding for finding in here.findings if finding.severity == "error"]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen in ("", "-1") and here.gpus:
        skipped = skipped or "CUDA_VISIBLE_DEVICES hides every GPU"
    elif not here.gpus or findings:
        skipped = skipped or "this machine has no working NVIDIA GPU"
    wants_gpu = not for_cpu and bool(here.gpus or (lock and any(host.gpus for host in lock.hosts)))
    return _Aim(for_cpu, wants_gpu, skipped, len(here.gpus) if chosen is None else None), findings


def _nccl_timeout() -> int:
    text = os.environ.get("GPUENV_NCCL_TIMEOUT") or "180"
    if not text.isdecimal() or not 0 < int(text) <= 86400:
        raise InputError(f"GPUENV_NCCL_TIMEOUT is {text!r}, not a number of seconds from 1 to 86400.")
    return int(text)


def _devices(steps: Sequence[SelfTestStep]) -> list[dict[str, str]]:
    return value_of(steps, "devices") or []


def _place(step: SelfTestStep, runs: _Runs) -> str:
    devices = _devices(runs[step.framework])
    if step.job == "nccl":
        return f"{len(devices)} GPUs"
    return "the CPU" if step.device is None else f"GPU {step.device} ({devices[step.device]['name']})"


def _judge_alone(name: str, runs: _Runs, prefix: Path, aim: _Aim, *, required: bool) -> Iterator[Finding]:
    steps = runs[name]
    if about := value_of(steps, "import"):
        yield from judge_build(name, about, prefix, wants_gpu=aim.wants_gpu and required)
    if (loaded := value_of(steps, "libraries")) and not aim.for_cpu:
        yield from judge_libraries(name, loaded, prefix, wants_gpu=aim.wants_gpu)
    if value_of(steps, "devices") is not None:
        yield from judge_devices(name, _devices(steps), aim.visible)
    for step in steps:
        if lacks_driver(step) and aim.skipped and not aim.for_cpu:
            message = f"{name} was not tested at all: it cannot be imported without the NVIDIA driver."
            yield Finding(NOT_TESTED, "warning", message, "Run gpuenv verify on a machine with a GPU.")
        elif step.error:
            yield failure(step, _place(step, runs))


def _incidental(finding: Finding) -> Finding:
    """A framework that came with another package must not fail the environment."""
    if finding.severity != "error":
        return finding
    return replace(finding, severity="warning", message=f"Not requested, but installed: {finding.message}")


def _judge_more(steps: Sequence[SelfTestStep], runs: _Runs) -> Iterator[Finding]:
    """The runs that follow once a framework has passed alone."""
    for step in steps:
        if step.error:
            yield failure(step, _place(step, runs))
        elif step.name == "devices" and len(step.value) < len(_devices(runs[step.framework])):
            yield failure(replace(step, error=f"it now sees {len(step.value)} of them."), "")
        elif step.name == "all-reduce" and step.value is None:
            yield Finding("nccl-not-tested", "info", f"{step.framework} has no NCCL, so the GPUs were tested singly.")


def _without_activation(
    prefix: Path, active: EnvironmentSurvey, runs: _Runs, aim: _Aim, progress: Callable[[str], None]
) -> tuple[dict[str, str], list[Finding]]:
    """For frameworks that passed. Their work is repeated only if activation changes something that they could see."""
    if not runs:
        return {}, []
    try:
        tester = Tester(prefix, bare=True)
        survey = tester.survey(list(runs))
    except InputError as error:
        message, fix = (
            f"Without activation: {error.message}",
            "Start Jupyter or the editor from the activated environment.",
        )
        return dict.fromkeys(runs, "failed"), [Finding(NEEDS_ACTIVATION, "warning", message, fix)]
    unlike = differences(active, survey)
    outcomes, findings = dict.fromkeys(runs, "same"), []
    for name in runs if unlike else ():
        progress(f"Testing {name} without activation")
        again = {name: tester.run("bare", [name], gpu=aim.gpu)}
        found, known = (list(_judge_alone(name, steps, prefix, aim, required=True)) for steps in (again, runs))
        own = list(judge_bare(found, known, unlike, prefix, survey))
        outcomes[name] = "failed" if own else "passed"
        findings += own
    return outcomes, findings


def _untested(here: Host, lock: Lock | None, aim: _Aim, runs: Sequence[Sequence[SelfTestStep]]) -> Iterator[Finding]:
    builds = [about for steps in runs if (about := value_of(steps, "import"))]
    tested = {device["capability"] for steps in runs for device in _devices(steps)}
    targets = [gpu for host in (lock.hosts if lock else ()) for gpu in host.gpus if str(gpu.capability) not in tested]
    if aim.for_cpu or not builds:
        return
    if not any(about["cuda"] for about in builds):
        if not here.gpus:
            yield Finding("cpu-build", "warning", "This is a CPU-only environment: no GPU was tested.")
    elif aim.skipped:
        done = "imports and CPU results" if any(step.is_check for steps in runs for step in steps) else "imports"
        yield Finding(NOT_TESTED, "warning", f"The GPU was not tested: {aim.skipped}. Only {done} were.", _THERE)
    elif targets and tested:
        yield Finding(NOT_TESTED, "warning", f"The GPU that this is for, {targets[0]}, was not tested.", _THERE)


def verify(
    prefix: Path,
    here: Host,
    among: Sequence[str],
    lock: Lock | None,
    progress: Callable[[str], None],
    skip_gpu: str | None = None,
) -> Proof:
    """Test every framework of `among` that is installed. `skip_gpu` is a reason to leave this machine's GPUs alone."""
    tester = Tester(prefix)
    survey = tester.survey(among)
    version, found = survey.python, survey.frameworks
    wished = [wish.framework for wish in lock.request.frameworks] if lock and lock.request else []
    if not found and not wished:
        raise InputError(f"{prefix} has none of the frameworks that gpuenv can test: {', '.join(among)}.")
    aim, findings = _aim(here, lock, skip_gpu)
    runs = {}
    for name in dict.fromkeys([*wished, *found]):
        progress(f"Testing {name}")
        runs[name] = tester.run("alone", [name], gpu=aim.gpu)
    builds = {name: about for name, steps in runs.items() if (about := value_of(steps, "import"))}
    needed = {*(wished or found), *(need for name in wished if name in builds for need in builds[name]["needs"])}
    required, passed = [name for name in runs if name in needed], []
    for name in runs:
        own = list(_judge_alone(name, runs, prefix, aim, required=name in required))
        findings += own if name in required else map(_incidental, own)
        if name in required and name in builds and not any(finding.severity == "error" for finding in own):
            passed.append(name)
    more: list[SelfTestStep] = []
    if sum(not builds[name]["needs"] for name in passed) > 1:
        progress(f"Testing {', '.join(passed)} in one process")
        more += tester.run("together", passed, gpu=aim.gpu)
    for name in passed:
        if builds[name]["nccl"] and len(_devices(runs[name])) > 1:
            progress(f"Testing NCCL through {name}")
            more += tester.run("nccl", [name], gpu=True, timeout=_nccl_timeout())
    findings += [*_judge_more(more, runs), *_untested(here, lock, aim, [runs[name] for name in required])]
    bare, unactivated = _without_activation(prefix, survey, {name: runs[name] for name in passed}, aim, progress)
    findings += unactivated
    steps = [step for steps in [*runs.values(), more] for step in steps if step.is_check]
    libraries = {name: loaded for name in runs if (loaded := value_of(runs[name], "libraries"))}
    on_gpu = any(step.device is not None and step.framework in required for step in steps)
    return Proof(version, builds, tuple((s, _place(s, runs)) for s in steps), tuple(findings), libraries, on_gpu, bare)
