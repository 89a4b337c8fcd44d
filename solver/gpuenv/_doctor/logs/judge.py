"""Asking the shared rules why a build fails on the host, and the planner what would run."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace

from gpuenv._core.model import UNKNOWN, Build, Finding, Gpu, Host, major, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import choose_cudnn, judge_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.plan import PlanProblem, with_assumed_driver
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.request import INSTALLABLE_SOURCES, FrameworkSpec, Request
from gpuenv._core.rules import Stack, judge, judge_host, judge_runtime
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements
from gpuenv._doctor.logs.context import LogContext

_SOME_GPU = (Gpu(None, None),)


@dataclass(frozen=True)
class Ruling:
    build: Build | None = None
    findings: tuple[Finding, ...] = ()  # those that explain the message
    is_sound: bool = False  # the build is known, and the rules find that it runs on the host


def _with_branch(host: Host, scene: LogContext) -> Host:
    """A driver that is known only by its CUDA stands for the branch that came with that CUDA."""
    toolkit = scene.database.cuda.toolkit(host.cuda or "")
    first = toolkit.driver.get(host.system) if toolkit and not host.driver else None
    return replace(host, driver=str(major(first))) if first else host


def _judged(build: Build, scene: LogContext) -> list[Finding]:
    database, python = scene.database, scene.values.get("python")
    # On Windows a CUDA spans several branches, so the number in a message might not be the user's.
    host = _with_branch(scene.host, scene) if scene.host.system == "linux" else scene.host
    # Which libraries a build needs does not depend on the card, and the rules ask only if there is one.
    findings = judge_runtime(build, replace(host, gpus=host.gpus or _SOME_GPU), database, installed=(), python=python)
    cudnn = scene.values.get("cudnn")
    findings = [*judge(Stack((build,), python, cudnn), host, database)[1], *findings]
    if not cudnn and build.cudnn and verdict_of(findings) != "fails":
        # The rules pick a cuDNN that runs, but an installer takes the newest.
        newest = choose_cudnn((build,), replace(host, gpus=()), database)
        for found in judge_cudnn(newest, build, host, database) if newest else ():
            findings.append(
                replace(found, message=f"{found.message} A plain install of {build.framework} takes that one.")
            )
    return findings


def rule(framework: str | None, codes: Collection[str], issues: Collection[str], scene: LogContext) -> Ruling:
    """Since the error did happen, the likeliest build whose findings explain it is taken to be the one."""

    def explains(finding: Finding) -> bool:
        # A known issue stops being a mere warning once its error is in the log.
        if finding.code == "known-issue":
            return any(words in finding.message.lower() for words in issues)
        return finding.code in codes and finding.severity == "error"

    def explaining(findings: list[Finding]) -> tuple[Finding, ...]:
        found = filter(explains, findings)
        return tuple(sorted(dict.fromkeys(found), key=lambda finding: finding.severity != "error"))

    cuda, builds = scene.database.cuda, scene.builds(framework) if framework else []
    if not codes:
        return Ruling(builds[0] if len(builds) == 1 else None)
    if found := explaining(judge_host(scene.host, cuda)):
        return Ruling(None, found)
    if framework and (targets := scene.targets(framework)):
        listed = Build(framework, "0", "pypi", scene.host.platform, framework, code=(targets,))
        subject = f"This build of {framework}"
        if found := explaining(list(judge_code(listed, subject, scene.host, cuda))):
            return Ruling(builds[0] if len(builds) == 1 else None, found)
        builds = [replace(build, code=(targets,)) for build in builds]
    # A CPU build is the likeliest one only where it would be the cause.
    builds = [build for build in builds if build.cuda or "cpu-build" in codes]
    judged = [(build, _judged(build, scene)) for build in builds]
    for build, findings in judged:
        if found := explaining(findings):
            if not all(explaining(others) for _, others in judged):
                told = f"This takes the build to be {build}; say which with --source and --cuda."
                found = (replace(found[0], message=f"{found[0].message} {told}"), *found[1:])
            return Ruling(build, found)
    is_sound = bool(judged and scene.host.gpus) and all(verdict_of(f) in ("works", "caveat") for _, f in judged)
    return Ruling(builds[0] if len(builds) == 1 else None, (), is_sound)


def _fitting(framework: str, scene: LogContext, used: Build | None) -> Stack | None:
    """The working build nearest to the one in use, from its own source if that has one."""
    database = scene.database
    host = replace(with_assumed_driver(_with_branch(scene.host, scene), database), findings=())
    if not host.gpus or verdict_of(judge_host(host, database.cuda)) in ("fails", UNKNOWN):
        return None
    wish = replace(scene.wish(framework), variant=None)
    allowed = tuple(source for source in scene.request.sources if source in INSTALLABLE_SOURCES)
    is_conda = used is not None and used.source == "conda"
    alike = tuple(source for source in allowed if (source == "conda") == is_conda)
    for sources in filter(None, dict.fromkeys((alike, allowed, INSTALLABLE_SOURCES))):
        problem = PlanProblem(Request((wish,), scene.values.get("python"), sources=sources), host, database)
        if choice := nearest(problem):
            return choice.stack
    return None


def _pip(stack: Stack, scene: LogContext) -> str | None:
    build, database = stack.builds[0], scene.database
    needs = runtime_requirements(build, database)
    if build.source not in ("pypi", "pytorch") or (needs.toolkit and not needs.extra):
        return None
    words = [f"{build.package}{f'[{needs.extra}]' if needs.extra else ''}=={build.version}", *needs.packages]
    if build.source == "pytorch":
        index = f"{database.defaults.indexes[build.source]}/{build.variant}"
        words = [f"{words[0]}+{build.variant}", "--index-url", index]
    elif stack.cudnn and build.cuda and not (build.cudnn or "").startswith("=="):
        words.append(f"nvidia-cudnn-cu{major(build.cuda)}=={stack.cudnn}")
    return "pip install " + " ".join(f'"{word}"' if set(word) & set("[<>*") else word for word in words)


def advice(framework: str | None, scene: LogContext, used: Build | None, release: str | None) -> dict[str, str]:
    """The fields `create`, `reinstall` and `install`. They name a build if the planner can choose one."""
    wish = replace(scene.wish(framework), variant=None) if framework else FrameworkSpec("NAME")
    wish = replace(wish, specifier=f"=={release}") if release else wish
    same = shlex.quote(str(wish).removesuffix(".*"))
    values = {
        "reinstall": f"`gpuenv create --framework {same}`",
        "create": f"`gpuenv create --framework {wish.framework}`",
    }
    stack = _fitting(framework, scene, used) if framework else None
    if stack is None:
        return values | {"install": f"Run {values['create']} on that machine: it installs the newest build that fits."}
    build = stack.builds[0]
    source = "" if build.source in scene.request.sources else f" --source {build.source}"
    values["create"] = f"`gpuenv create --framework {build.framework}=={build.version}{source}`"
    is_same_python = scene.values.get("python") in (None, stack.python)
    pip = _pip(stack, scene) if is_same_python else None
    ways = f"`{pip}`, or {values['create']} for a new environment" if pip else values["create"]
    return values | {"install": f"{build} fits: {ways}."}


def other_way(build: Build, scene: LogContext) -> str | None:
    """For a build that borrows the system's CUDA: the nearest release that takes the CUDA which is there."""
    host, database = scene.host, scene.database
    if not host.system_cuda or not runtime_requirements(build, database).toolkit:
        return None

    # The rules cannot say which GPUs every such build has code for, so only its libraries are judged.
    kin = PlanProblem(Request((), sources=(build.source,)), replace(host, gpus=host.gpus or _SOME_GPU), database)
    usable = [
        other
        for other in kin.offered(FrameworkSpec(build.framework))
        if verdict_of(_judged(other, scene)) != "fails" and other.cuda
    ]
    later = [other for other in usable if parse_version(other.version) >= parse_version(build.version)]
    if not usable:
        return None
    line = parse_version((later[-1] if later else usable[0]).version).release[:2]
    other = next(other for other in usable if parse_version(other.version).release[:2] == line)
    cudnn = f" with cuDNN {loadable_cudnn(other.cudnn)}" if other.cudnn else ""
    return f"Or keep CUDA {host.system_cuda} and use {other.package} {other.version}{cudnn}."
