"""Judging a package's GPU code and its CUDA against a host, by the rules that judge the frameworks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv._core.facts import CudaFacts
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.gpu_packages.identify import KnownPackage
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, first_error, parse_version
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.driver import MINOR_COMPATIBILITY, is_older, judge_driver
from gpuenv._core.nvidia.required_targets import Targets


def judge_on_gpus(
    known: KnownPackage, cuda: str | None, code: Sequence[Targets], host: Host, facts: CudaFacts
) -> list[Finding]:
    """Judge the sets of targets that a GPU must load, and their CUDA. Either may be absent, and `cuda` a major."""
    if not host.gpus:
        return []
    build = Build(known.name, "0", "pypi", host.platform, known.name, cuda=cuda, code=tuple(code))
    if cuda and "." not in cuda:
        build = replace(build, cuda=f"{cuda}.0")
    if not code:
        findings = [finding for finding in judge_code(build, known.label, host, facts) if finding.code != UNKNOWN]
    elif known.profile.chooses_kernels:
        findings = _judge_general_code(build, known.label, host, facts)
    else:
        findings = list(judge_code(build, known.label, host, facts))
    if cuda:
        findings += judge_driver(build, known.label, host, facts)
    return [finding for finding in findings if finding.code != MINOR_COMPATIBILITY]


def judge_accepted_gpus(known: KnownPackage, host: Host) -> list[Finding]:
    """Report a host with no GPU, or with one that is older than the package's Python code accepts."""
    if not host.gpus and known.needs_gpu(host):
        fix = "Describe the GPU with --gpu NAME --driver VERSION, or --host FILE."
        return [Finding("cpu-unsupported", "error", f"{known.label} cannot run without an NVIDIA GPU.", fix)]
    oldest = known.profile.oldest_gpu

    def judge_on(machine: Host) -> Iterator[Finding]:
        for gpu in machine.gpus:
            if oldest and gpu.capability and gpu.capability < oldest:
                yield Finding("gpu-too-old", "error", f"{known.label} does not run on {gpu}: it starts at {oldest}.")

    return on_each(with_gpus(host), judge_on)


def judge_generation(known: KnownPackage, cuda: str, host: Host, facts: CudaFacts) -> list[Finding]:
    """Warn of a GPU of a generation that the CUDA of an unread wheel does not know. Only PTX could reach it."""

    def judge_on(machine: Host) -> Iterator[Finding]:
        for gpu in machine.gpus:
            first = _first_cuda_of(gpu.capability.major, facts) if gpu.capability else None
            if is_older(cuda, first):
                message = f"{known.label} is built with CUDA {cuda}, which cannot make native code for {gpu}."
                yield Finding("gpu-too-new", "warning", message, f"Use a build for CUDA {first} or later.")

    return on_each(with_gpus(host), judge_on)


def _first_cuda_of(generation: int, facts: CudaFacts) -> str | None:
    """Return the first CUDA whose compilers know some GPU of a generation."""
    firsts = []
    for architecture in facts.architectures:
        if architecture.first_cuda and any(capability.major == generation for capability in architecture.capabilities):
            firsts.append(architecture.first_cuda)
    return min(firsts, key=parse_version, default=None)


def _judge_general_code(build: Build, subject: str, host: Host, facts: CudaFacts) -> list[Finding]:
    """Judge a package that picks its kernels by the GPU and the model. Only its widest set of targets must load."""
    widest = max(build.code, key=lambda targets: len({target.capability for target in targets}))
    findings = list(judge_code(replace(build, code=(widest,)), subject, host, facts))
    if not findings and (error := first_error(judge_code(build, f"A part of {subject}", host, facts))):
        findings.append(Finding("optional-kernels", "warning", f"{error.message} Only some models use it.", error.fix))
    return findings
