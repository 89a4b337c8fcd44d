"""Judge installed builds by the compatibility rules, and give remedies that suit an environment which exists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from gpuenv._core.gpu_packages.identify import identify
from gpuenv._core.incidental import is_incidental
from gpuenv._core.model import Build, Finding
from gpuenv._core.nvidia.mixed_sources import KEEP_APART, MIXED, judge_second_copy
from gpuenv._core.rules import Stack, judge, judge_pair
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.remedies import replace_companion, replace_family
from gpuenv._doctor.model import Fault, Remedy, as_fault, errors_in, make_fault, with_consequences, with_remedies

CPU_BUILD = "cpu-build"


def build_faults(framework: InstalledFramework, context: DoctorContext) -> Iterator[Fault]:
    """Yield what the rules find in a base framework. Another build fixes all its errors, so they are one fault."""
    findings = _judge_builds([framework.build], context)
    if errors := errors_in(findings):
        fault = with_remedies(as_fault(errors[0], framework.evidence), replace_family(framework, context))
        fault = with_consequences(fault, errors[1:])
        if fault.code == CPU_BUILD:
            effect = Finding("gpu-unused", "warning", f"{framework} runs on the CPU, and never sees the GPU.")
            fault = with_consequences(fault, [effect])
            if _came_as_dependency(framework, context):
                is_only_framework = not any(other.build.cuda for other in context.frameworks)
                if is_only_framework:  # the environment is for a GPU package, which does not run on it
                    message = f"{framework} is a CPU build, which came with another package."
                    yield make_fault(CPU_BUILD, "info", message)
                    return
                fault = replace(fault, severity="warning")
        yield context.prefer_restoring_lock(fault, *(package.name for package in framework.files.packages))
    yield from (as_fault(finding) for finding in findings if finding.severity != "error")


def _came_as_dependency(framework: InstalledFramework, context: DoctorContext) -> bool:
    """Tell whether a CPU build only came with another package, into an environment that is for something else."""
    family = context.family_of(framework)
    on_gpu = [other.name for other in context.frameworks if other.build.cuda and other not in family]
    if request := context.locked_request:
        requested = [spec.framework for spec in request.frameworks]
        on_gpu += requested  # they were locked for the GPU, whatever has become of them
    else:
        # Without a lock, a framework counts as requested unless another package requires it.
        others = (package for package in context.env.packages if package not in framework.files.packages)
        is_required = any(package.mentions(framework.package.name) for package in others)
        requested = [] if is_required else [framework.name]
    known = [identify(verdict.package, context.env.platform, context.facts) for verdict in context.gpu_packages]
    return is_incidental(framework.name, context.facts, requested=requested, on_gpu=on_gpu, gpu_packages=known)


def companion_faults(
    companion: InstalledFramework, base: InstalledFramework, context: DoctorContext
) -> Iterator[Fault]:
    """Yield what the rules find in a companion, beside its base framework and by itself."""
    findings = _judge_pairing(companion.build, base.build, context)
    if companion.files.libraries(companion.library_patterns):  # one without compiled code runs wherever its base does
        for finding in _judge_builds([companion.build], context):
            if finding.code != CPU_BUILD or base.build.cuda:
                findings.append(finding)
    if errors := errors_in(findings):
        fault = as_fault(errors[0], companion.evidence, base.evidence)
        fault = with_remedies(fault, replace_companion(companion, base, context))
        fault = with_consequences(fault, errors[1:])
        yield context.prefer_restoring_lock(fault, companion.package.name, base.package.name)
    yield from (as_fault(finding) for finding in findings if finding.severity == "warning")


def _judge_pairing(companion: Build, base: Build, context: DoctorContext) -> list[Finding]:
    """Return the findings that come only from having a companion beside its base framework.

    A new environment takes both from one source. One that exists works if their releases and CUDA majors agree, so
    the companion is judged as if it came from the base's source.
    """
    aligned = replace(companion, source=base.source, variant=base.variant)
    both_use_cuda = not companion.is_cpu and not base.is_cpu
    if both_use_cuda and companion.cuda_major == base.cuda_major:
        aligned = replace(aligned, cuda=base.cuda)
    elif base.source == "conda" and not both_use_cuda:
        aligned = replace(aligned, cuda=base.cuda, code=base.code)
    separately = [*_judge_builds([base], context), *_judge_builds([aligned], context)]
    return [finding for finding in _judge_builds([base, aligned], context) if finding not in separately]


def unrelated_framework_faults(context: DoctorContext) -> Iterator[Fault]:
    """Yield warnings about frameworks that gpuenv would not install together. Where that does harm, files show it."""
    bases = [framework for framework in context.frameworks if context.base_of(framework) is None]
    builds = [framework.build for framework in bases if framework.build.cuda]
    wheels = [package.name for package in context.env.packages if package.manager == "pip"]
    second_copies = list(judge_second_copy(builds, wheels, context.facts))
    findings = list(second_copies)
    for first, second in combinations(builds, 2):
        for finding in judge_pair(first, second, context.facts):
            if finding.code != MIXED or not second_copies:  # a second copy of CUDA is the more exact finding
                findings.append(finding)
    for finding in dict.fromkeys(findings):
        yield with_remedies(as_fault(replace(finding, severity="warning")), Remedy(KEEP_APART))


def _judge_builds(builds: Sequence[Build], context: DoctorContext) -> list[Finding]:
    """Judge builds together, apart from their cuDNN and their Python.

    The cuDNN that is really loaded is judged elsewhere, and the Python evidently took the packages.
    """
    stack = Stack(tuple(replace(build, cudnn=None, pythons=()) for build in builds), context.env.python)
    host = replace(context.host, gpus=()) if context.is_made_for_cpu else context.host
    _, findings = judge(stack, host, context.facts)
    return [finding for finding in findings if finding.code != "cuda-build"]
