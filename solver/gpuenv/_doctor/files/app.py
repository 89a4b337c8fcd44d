"""Examine a program's folder: .NET output, or an application that bundles a framework's libraries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._core.model import UNKNOWN, Host
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.rules import judge_build, judge_host, judge_runtime
from gpuenv._doctor.files.app_bundle import AppBundle
from gpuenv._doctor.files.app_context import AppContext
from gpuenv._doctor.files.app_library_faults import app_library_faults
from gpuenv._doctor.files.fix_commands import Invocation
from gpuenv._doctor.model import Examination, Fault, Remedy, as_fault, make_fault, severity_rank, with_remedies


def examine_bundles(folder: Path, bundles: Sequence[AppBundle], host: Host, invocation: Invocation) -> Examination:
    """Run every check on the frameworks that were found in a program's folder."""
    if not bundles:
        message = f"{folder} holds no library of a framework that gpuenv can examine in a program's folder."
        remedy = Remedy("Name the folder that the program runs from. For a Python environment, use -p.")
        return Examination((make_fault(UNKNOWN, "warning", message, remedies=[remedy]),), kind="program")
    faults = [as_fault(finding) for finding in judge_host(host, bundles[0].facts.cuda)]
    for bundle in bundles:
        faults += _bundle_faults(AppContext(bundle, host, invocation))
    faults += _unexamined_framework_faults(bundles[0])
    if not host.gpus:
        message = "No GPU is at hand, so only the libraries were judged."
        remedy = Remedy("Describe the machine that it runs on with --gpu and --driver, or --host.")
        faults.append(make_fault("no-gpu", "warning", message, remedies=[remedy]))
    return Examination(
        findings=tuple(sorted(faults, key=severity_rank)),
        builds=tuple(bundle.build for bundle in bundles),
        platform=bundles[0].platform,
        kind="program",
    )


def _bundle_faults(context: AppContext) -> Iterator[Fault]:
    """Yield the faults of one framework in the folder."""
    bundle = context.bundle
    if bundle.provider is None and bundle.build.is_cpu:
        yield _no_provider_fault(context)
        return
    if bundle.refers_to_gpu_package and any(map(bundle.is_cpu_package, bundle.references)):
        yield _both_packages_fault(context)
    of_libraries = list(app_library_faults(context)) if bundle.provider else []
    yield from of_libraries
    yield from _build_faults(context)
    yield from _incomplete_output_faults(context)
    if bundle.build.cuda and all(fault.severity == "info" for fault in of_libraries):
        yield from _system_release_faults(context)


def _no_provider_fault(context: AppContext) -> Fault:
    """Describe a folder without the CUDA provider: the build left it out, or the program takes the CPU package."""
    bundle = context.bundle
    evidence = [*bundle.reference_evidence, f"The folder has no {bundle.names.gpu[-1].strip('*.')} library"]
    if bundle.refers_to_gpu_package:
        message = f"The program refers to the GPU package of {bundle}, but its CUDA library is not in the folder."
        remedy = Remedy("Build the program again, for x64.", (context.dotnet("build", "--arch", "x64"),))
        return make_fault("library-missing", "error", message, evidence=evidence, remedies=[remedy])
    remedy = Remedy("Bundle the GPU build instead.")
    if bundle.references:
        commands = []
        if not bundle.references[0].through:  # only a reference of the project's own can be removed
            commands.append(context.dotnet("remove", "package", bundle.names.nuget_cpu))
        commands.append(context.add_gpu_package(bundle.build.version))
        remedy = Remedy("Take the GPU package instead.", tuple(commands))
    message = f"The program has the CPU-only build of {bundle}, so it runs on the CPU."
    return make_fault("cpu-build", "error", message, evidence=evidence, remedies=[remedy])


def _both_packages_fault(context: AppContext) -> Fault:
    """Describe a program that refers to the CPU package and to the GPU package."""
    gpu = context.bundle.references[0]
    cpu = context.bundle.references[-1]
    if cpu.through:
        remedy = Remedy(f'Refer to {cpu.name} in the project file with ExcludeAssets="all".')
    else:
        remedy = Remedy("Remove the CPU package.", (context.dotnet("remove", "package", cpu.name),))
    message = f"{cpu.name} and {gpu.name} both bring the core library, and the CPU's copy may be the one in place."
    return make_fault("package-conflict", "warning", message, evidence=[cpu.evidence], remedies=[remedy])


def _build_faults(context: AppContext) -> Iterator[Fault]:
    """Yield what the compatibility rules find in the bundled build."""
    bundle = context.bundle
    if bundle.build.cuda is None or not context.host.gpus:
        return
    for finding in judge_build(bundle.build, context.host, bundle.facts):
        fault = as_fault(finding, *bundle.reference_evidence)
        if fault.severity == "error":
            fault = with_remedies(fault, context.switch_package(bundle.build.cuda, cudnn=None))
        yield fault


def _incomplete_output_faults(context: AppContext) -> Iterator[Fault]:
    """Yield a warning if the folder is a project that has not been built, or lacks the core library."""
    bundle = context.bundle
    evidence = bundle.reference_evidence
    if bundle.provider is None:
        message = f"{bundle.folder} has no built program, so only its version of {bundle.framework} was judged."
        remedy = Remedy("Name the folder that the build writes to.")
        yield make_fault(UNKNOWN, "warning", message, evidence=evidence, remedies=[remedy])
    elif bundle.references and bundle.core is None:
        message = f"The folder has the CUDA provider of {bundle} without its core library."
        remedy = Remedy("Build the program again.", (context.dotnet("build"),))
        yield make_fault("library-missing", "warning", message, evidence=evidence, remedies=[remedy])


def _system_release_faults(context: AppContext) -> Iterator[Fault]:
    """Judge the releases of the system's CUDA and cuDNN, since libraries of the right names may still be too old."""
    bundle = context.bundle
    host = context.host
    bundled = set()
    for library in bundle.simulation.process.libraries:
        component = bundle.loading.component(library.name)
        if component and bundle.folder in library.path.parents:
            bundled.add(CUDNN if component.name == CUDNN else "cuda")
    for finding in judge_runtime(bundle.build, host, bundle.facts, installed=bundled):
        if finding.code == "library-missing":  # the simulation has looked for them
            continue
        switch = context.switch_package(host.system_cuda, host.system_cudnn) if host.system_cuda else None
        fault = as_fault(replace(finding, fix=None), *bundle.reference_evidence)
        yield with_remedies(fault, switch, context.create_environment())


def _unexamined_framework_faults(bundle: AppBundle) -> Iterator[Fault]:
    """Yield an `unknown` finding for each framework in the folder whose loading is known only for an environment."""
    for profile in bundle.loading.frameworks.values():
        if profile.app or profile.extended_through is None:
            continue
        if paths := [path for path in bundle.files if profile.extended_through.fullmatch(path.name)]:
            message = f"The folder also holds {profile.name}, which was not examined."
            remedy = Remedy("Examine the environment that the program was bundled from, with -p.")
            yield make_fault(UNKNOWN, "warning", message, evidence=[f"There is {paths[0]}"], remedies=[remedy])
