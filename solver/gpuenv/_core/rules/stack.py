"""Judging builds alone, in pairs and as the stack of one environment."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, Finding, Host, major, matches, verdict_of
from gpuenv._core.nvidia.cudnn import judge_shared_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.driver import judge_driver, judge_system
from gpuenv._core.nvidia.libraries import judge_pinned_libraries
from gpuenv._core.nvidia.mixed_sources import judge_mixed
from gpuenv._core.rules.issues import known_issues
from gpuenv._core.runtime_requirements import runtime_requirements, split_requirement


@dataclass(frozen=True)
class Stack:
    """Builds that share an environment."""

    builds: tuple[Build, ...]
    python: str | None = None
    cudnn: str | None = None  # the release that they will load; None lets the rules pick the best one


def _subject(build: Build) -> str:
    return f"{build.framework} {build.version}"


def judge_build(build: Build, host: Host, facts: Facts) -> list[Finding]:
    """All that can be said of one build without knowing its Python or its neighbours."""
    subject = _subject(build)
    findings = list(judge_system(build, subject, host))
    if host.gpus and build.cuda is None:
        message = f"{subject} from {build.source} is a CPU-only build on {build.platform}."
        findings.append(Finding("cpu-build", "error", message))
    elif build.cuda and not host.gpus:
        message = f"{subject} from {build.source} is a CUDA build: it runs on a CPU too, and is much larger."
        findings.append(Finding("cuda-build", "info", message))
    elif host.gpus:
        findings += judge_code(build, subject, host, facts.cuda)
        findings += judge_driver(build, subject, host, facts.cuda)
        # When the build itself has no code for a GPU, that its libraries have none either adds nothing.
        if verdict_of(findings) != "fails":
            findings += judge_pinned_libraries(build, host, facts)
    return [*findings, *known_issues(build, host, facts)]


def judge_pair(first: Build, second: Build, facts: Facts) -> list[Finding]:
    """Whether two builds can share an environment."""
    both = f"{_subject(first)} and {_subject(second)}"
    for build, other in ((first, second), (second, first)):
        for name, versions in map(split_requirement, build.requires):
            if name == other.framework and not matches(other.version, versions):
                message = f"{_subject(build)} needs {name}{versions}, not {other.version}."
                return [Finding("package-conflict", "error", message)]
    paired = first.framework == facts.framework(second.framework).base
    paired = paired or second.framework == facts.framework(first.framework).base
    if first.cuda and second.cuda and major(first.cuda) != major(second.cuda):
        return [Finding("cuda-mismatch", "error", f"{both} use CUDA {first.cuda} and {second.cuda}.")]
    if paired and (first.source, first.variant) != (second.source, second.variant) and not _same_line(first, second):
        return [Finding("package-conflict", "error", f"{both} are not built for each other: their sources differ.")]
    if (first.source == "conda") != (second.source == "conda"):
        lender, wheel = (first, second) if first.source == "conda" else (second, first)
        return [judge_mixed(lender, wheel, facts)]
    return _judge_libraries(first, second, facts) or _judge_libraries(second, first, facts)


def _judge_libraries(pinning: Build, other: Build, facts: Facts) -> list[Finding]:
    """One environment holds one copy of each NVIDIA wheel, so an exact pin must suit the other build too."""
    own, bounds = runtime_requirements(pinning, facts), runtime_requirements(other, facts)
    pins = own.pins
    for name, versions in bounds.requirements:
        if name in pins and not matches(pins[name], versions):
            message = f"{_subject(pinning)} needs {name} {pins[name]}, and {_subject(other)} needs {versions}."
            return [Finding("cudnn-mismatch" if "cudnn" in name else "package-conflict", "error", message)]
    # A wheel that brings its own CUDA fixes the version too, though a documented build does not list its pins.
    fixes = bool(pins) or (pinning.source == "pytorch" and own.toolkit is None)
    # Where the other build's extra has pins, they are for the very CUDA that it was built with.
    wanted = bounds.toolkit if bounds.components or bounds.shared != bounds.declared else None
    if fixes and wanted and pinning.cuda and not matches(pinning.cuda, wanted):
        message = f"{_subject(pinning)} brings CUDA {pinning.cuda}, and {_subject(other)} needs {wanted}."
        return [Finding("cuda-mismatch", "error", message)]
    return []


def _same_line(first: Build, second: Build) -> bool:
    """Conda's build strings are spelled per package, so there the CUDA that they were built with decides."""
    return first.source == second.source == "conda" and first.cuda == second.cuda


def judge(stack: Stack, host: Host, facts: Facts) -> tuple[Stack, list[Finding]]:
    """Judge a whole environment. Returns the stack with its cuDNN filled in, and the findings."""
    findings: list[Finding] = []
    for build in stack.builds:
        findings += judge_build(build, host, facts)
        findings += known_issues(build, host, facts, stack.python, stack.builds)
        if stack.python and build.pythons and stack.python not in build.pythons:
            message = f"{_subject(build)} is built for Python {', '.join(build.pythons)}, not {stack.python}."
            findings.append(Finding("python-unsupported", "error", message))
    for first, second in combinations(stack.builds, 2):
        findings += judge_pair(first, second, facts)
    cudnn, judged = judge_shared_cudnn(stack.builds, stack.cudnn, host, facts)
    findings += judged
    return Stack(stack.builds, stack.python, cudnn), list(dict.fromkeys(findings))
