"""Settling what is compiled for a request: extensions for a prebuilt framework, or the project itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.toolchain.choice import ToolchainChoice, for_extensions
from gpuenv._catalog.toolchain.from_source import from_source
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.rows import Mode
from gpuenv._core.model import UNKNOWN, Build, Finding, Gpu, Host, major
from gpuenv._core.plan import PlanProblem, context_findings, plan, with_assumed_driver
from gpuenv._core.request import FrameworkSpec, Request


def choose(
    request: Request, host: Host, data: Toolchains, mode: Mode | None, options: frozenset[str] = frozenset()
) -> ToolchainChoice:
    """Choose what to compile, and with what.

    Without a `mode`, the project's usual one is taken. Where there is no prebuilt package to extend, the choice is
    about building the project itself.
    """
    project = data.project(request.frameworks[0].framework)
    host = with_assumed_driver(host, data.database)
    on_gpu, about_host = _choose_device(request, host, project.device, data)
    target = host if on_gpu else replace(host, gpus=())
    choice = None
    about_prebuilt: list[Finding] = []
    if (mode or project.usual) == "extensions":
        choice, reasons = _extend_prebuilt(request, target, data, on_gpu)
        if choice is None:
            reasons = [finding for finding in reasons if finding not in about_host]
            about_prebuilt = _explain_no_prebuilt(request.frameworks[0], reasons, is_required=mode is not None)
    if choice is None:
        choice = from_source(request, target, data, on_gpu=on_gpu, options=options)
    findings = dict.fromkeys((*about_host, *about_prebuilt, *choice.findings))
    return replace(choice, host=host, findings=tuple(findings))


def _choose_device(request: Request, host: Host, device: str | None, data: Toolchains) -> tuple[bool, list[Finding]]:
    """Return whether to build for a GPU, and the findings that hold of the host whatever is built.

    `device` is the only one that the project can be built for, if it has but one.
    """
    name = request.frameworks[0].framework
    if device == "gpu" and request.cpu:
        raise InputError(f"{name} has no build for the CPU.")
    if device == "cpu" and request.cuda:
        raise InputError(f"gpuenv knows only {name}'s build for the CPU.", "Leave out --cuda.")
    if device == "cpu" or request.cpu:
        return False, []
    if host.gpus or not (request.cuda or device):
        return bool(host.gpus), context_findings(request, host, data.database)
    message = "The host has no GPU, so the architectures to build for are left open."
    return True, [Finding("no-gpu", "warning", message, "Name the GPUs with --gpu NAME or --host FILE.")]


def _explain_no_prebuilt(spec: FrameworkSpec, reasons: list[Finding], *, is_required: bool) -> list[Finding]:
    """Say why there is nothing to extend: as an error if extensions were asked for, and otherwise as a note."""
    if is_required:
        return reasons or [Finding("build-unavailable", "error", f"No prebuilt {spec} fits.")]
    errors = " ".join(finding.message for finding in reasons if finding.severity == "error")
    message = f"No prebuilt {spec} fits, so this is about building it. {errors}".strip()
    return [Finding("from-source", "info", message)]


def _extend_prebuilt(
    request: Request, host: Host, data: Toolchains, on_gpu: bool
) -> tuple[ToolchainChoice | None, list[Finding]]:
    """Return the choice for extending the builds that `plan` picks, or None and the reasons why there are none."""
    if on_gpu and not host.gpus:
        return _extend_without_gpu(request, host, data), []
    planned = plan(replace(request, cpu=not on_gpu), host, data.database)
    if planned.choice is None:
        return None, [finding for finding in planned.findings if finding.severity == "error" or finding.code == UNKNOWN]
    stack = planned.choice.stack
    choice = _with_installed_cuda(stack.builds, host, data)
    if not on_gpu:
        choice = replace(choice, jobs=tuple(replace(job, cuda=None) for job in choice.jobs))
    choice = replace(choice, pythons=planned.choice.pythons, cudnn=stack.cudnn)
    return choice.with_findings_first(*planned.choice.findings), []


def _extend_without_gpu(request: Request, host: Host, data: Toolchains) -> ToolchainChoice | None:
    """Choose for a machine that compiles GPU code and has no GPU, such as a build server: any CUDA build will do."""
    problem = PlanProblem(request, replace(host, gpus=(Gpu(None, None),)), data.database)
    for build in problem.offered(request.frameworks[0]):
        if build.cuda and (pythons := problem.pythons_for([build])):
            return replace(_with_installed_cuda([build], host, data), pythons=tuple(pythons))
    return None


def _with_installed_cuda(builds: Sequence[Build], host: Host, data: Toolchains) -> ToolchainChoice:
    """Return the choice for extensions, with the installed nvcc if that is another minor of the builds' CUDA.

    From CUDA 11 on that mostly works, and then the installed one's limits on compilers and GPUs hold.
    """
    choice = for_extensions(builds, host, data)
    built = choice.job.cuda
    installed = host.system_cuda or ""
    if not built or "." not in installed or installed == built:
        return choice
    if major(installed) != major(built) or major(built) < 11:
        return choice
    choice = for_extensions(builds, host, data, installed)
    message = f"{choice.job} is built with CUDA {built}, and the installed one is {installed}. That mostly works."
    fix = f"Install CUDA {built} beside it and set CUDA_HOME, or use gpuenv create --build-tools."
    return choice.with_findings_first(Finding("cuda-mismatch", "warning", message, fix))
