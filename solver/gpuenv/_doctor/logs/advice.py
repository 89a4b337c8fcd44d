"""Ask the planner which build would run on a log's host, and word the commands that install it."""

from __future__ import annotations

import shlex
from dataclasses import replace

from gpuenv._core.model import UNKNOWN, Build, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.package_names import wheel_name
from gpuenv._core.plan import PlanProblem, with_assumed_driver
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.request import INSTALLABLE_SOURCES, FrameworkSpec, Request
from gpuenv._core.rules import Stack, judge_host
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements
from gpuenv._doctor.logs.context import LogContext
from gpuenv._doctor.logs.judge import judge_plain_install, with_driver_branch, with_some_gpu


def advice_values(
    framework: str | None, context: LogContext, *, used: Build | None, release: str | None
) -> dict[str, str]:
    """Return the template fields `create`, `reinstall` and `install`. They name a build if the planner finds one.

    `used` is the build that wrote the log, and `release` the version that the user tried to install, where known.
    """
    spec = replace(context.spec_of(framework), variant=None) if framework else FrameworkSpec("NAME")
    if release:
        spec = replace(spec, specifier=f"=={release}")
    reinstall = f"`gpuenv create --framework {shlex.quote(str(spec).removesuffix('.*'))}`"

    stack = _nearest_working(framework, context, used) if framework else None
    if stack is None:
        create = f"`gpuenv create --framework {spec.framework}`"
        install = f"Run {create} on that machine: it installs the newest build that fits."
        return {"create": create, "reinstall": reinstall, "install": install}

    build = stack.builds[0]
    source_flag = "" if build.source in context.request.sources else f" --source {build.source}"
    create = f"`gpuenv create --framework {build.framework}=={build.version}{source_flag}`"
    install = f"{build} fits: {create}."
    if context.values.get("python") in (None, stack.python) and (pip := _pip_command(stack, context)):
        install = f"{build} fits: `{pip}`, or {create} for a new environment."
    return {"create": create, "reinstall": reinstall, "install": install}


def _nearest_working(framework: str, context: LogContext, used: Build | None) -> Stack | None:
    """Return the working build nearest to the one in use, from the same kind of source if that has one."""
    database = context.database
    host = replace(with_assumed_driver(with_driver_branch(context), database), findings=())
    if not host.gpus or verdict_of(judge_host(host, database.cuda)) in ("fails", UNKNOWN):
        return None
    spec = replace(context.spec_of(framework), variant=None)
    allowed = tuple(source for source in context.request.sources if source in INSTALLABLE_SOURCES)
    uses_conda = used is not None and used.source == "conda"
    same_kind = tuple(source for source in allowed if (source == "conda") == uses_conda)
    for sources in dict.fromkeys((same_kind, allowed, INSTALLABLE_SOURCES)):
        if not sources:
            continue
        request = Request((spec,), context.values.get("python"), sources=sources)
        if choice := nearest(PlanProblem(request, host, database)):
            return choice.stack
    return None


def _pip_command(stack: Stack, context: LogContext) -> str | None:
    """Return the pip command that installs a build with its CUDA, or None if pip alone cannot."""
    build = stack.builds[0]
    needs = runtime_requirements(build, context.database)
    if build.source not in ("pypi", "pytorch") or (needs.toolkit and not needs.extra):
        return None
    extra = f"[{needs.extra}]" if needs.extra else ""
    requirement = f"{build.package}{extra}=={build.version}"
    if build.source == "pytorch":
        index = f"{context.database.defaults.indexes[build.source]}/{build.variant}"
        words = [f"{requirement}+{build.variant}", "--index-url", index]
    else:
        words = [requirement, *needs.packages]
        pins_cudnn = (build.cudnn or "").startswith("==")
        if stack.cudnn and build.cuda_major and not pins_cudnn:
            words.append(f"{wheel_name(CUDNN, build.cuda_major)}=={stack.cudnn}")
    # The log's shell is not known, and double quotes work in all of them.
    return "pip install " + " ".join(f'"{word}"' if set(word) & set("[<>*") else word for word in words)


def keep_system_cuda(build: Build, context: LogContext) -> str | None:
    """Return advice to switch to the nearest release that takes the system's CUDA, for a build that loads it."""
    host = context.host
    if not host.system_cuda or not runtime_requirements(build, context.database).toolkit:
        return None
    # The rules cannot say which GPUs every such build has code for, so only its libraries are judged.
    problem = PlanProblem(Request((), sources=(build.source,)), with_some_gpu(host), context.database)
    offered = problem.offered(FrameworkSpec(build.framework))  # newest first
    usable = [other for other in offered if other.cuda and verdict_of(judge_plain_install(other, context)) != "fails"]
    if not usable:
        return None
    later = [other for other in usable if parse_version(other.version) >= parse_version(build.version)]
    closest = later[-1] if later else usable[0]
    latest_patch = next(other for other in usable if _minor_release(other) == _minor_release(closest))
    cudnn = f" with cuDNN {loadable_cudnn(latest_patch.cudnn)}" if latest_patch.cudnn else ""
    return f"Or keep CUDA {host.system_cuda} and use {latest_patch.package} {latest_patch.version}{cudnn}."


def _minor_release(build: Build) -> tuple[int, ...]:
    return parse_version(build.version).release[:2]
