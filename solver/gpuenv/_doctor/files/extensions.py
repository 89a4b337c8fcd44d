"""Check compiled packages that link with a framework, such as flash-attn, by reading their libraries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure, real
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._catalog.binary_facts import inspect_libraries
from gpuenv._core.model import Finding
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.package_names import is_nvidia_wheel
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.library_names import cuda_of_names
from gpuenv._doctor.files.load_messages import effect_of, evidence_of, names_of
from gpuenv._doctor.files.load_simulation import LoadSimulation
from gpuenv._doctor.model import Fault, Remedy, as_fault, errors_in, make_fault, with_consequences, with_remedies
from gpuenv._environment.inventory import InstalledPackage

_MOST_LIBRARIES = 16  # that are read of one package, the largest first


def extension_faults(base: InstalledFramework, simulation: LoadSimulation, context: DoctorContext) -> Iterator[Fault]:
    """Yield a fault for each extension of a framework that does not load, or has no code for the GPU.

    Packages often hold libraries for several GPUs or CUDAs, so one fails only if all of its libraries do.
    """
    if base.profile.extended_through is None:
        return
    for package in context.env.packages:
        if package in context.framework_packages or context.env.find(package.name) is not package:
            continue
        libraries = _linked_libraries(package, base, context)
        failures = {path: link_failures(path, base, simulation, context) for path in libraries}
        if loadable := [path for path in libraries if not failures[path]]:
            yield from _gpu_code_faults(package, loadable, base, context)
        elif libraries:
            remedy = _rebuild(package, base, context)
            yield unloadable_fault(package, base, failures[libraries[0]], remedy, context)


def _linked_libraries(package: InstalledPackage, base: InstalledFramework, context: DoctorContext) -> list[Path]:
    """Return the libraries of a package that link with the framework's.

    Of a wheel that does not require the framework, only the largest is read.
    """
    if package.mentions(base.name):
        count = _MOST_LIBRARIES
    elif package.manager == "pip" and not is_nvidia_wheel(package.name):
        count = 1
    else:
        return []
    largest_first = sorted(package.libraries, key=lambda path: package.libraries[path] or 0, reverse=True)
    linked = []
    for path in largest_first[:count]:
        linkage = context.env.disk.linkage(path)
        if isinstance(linkage, Linkage) and any(map(base.is_linked_by_extensions, linkage.imports)):
            linked.append(path)
    return linked


def link_failures(
    path: Path, base: InstalledFramework, simulation: LoadSimulation, context: DoctorContext
) -> list[LoadFailure]:
    """Return what keeps a library from loading once the framework has, beyond the framework's own failures."""
    trial = simulation.fork()
    trial.load(path)
    library = trial.process.loaded.get(str(real(path)))
    if library and base.profile.interface and (symbol := trial.undefined_symbol(library, base.profile.interface)):
        trial.record([LoadFailure("symbol", path.name, importer=path, path=path, detail=symbol)])
    already_failing = names_of(simulation.failures)
    new = [failure for failure in trial.failures if failure.name not in already_failing]
    return [failure for failure in new if _is_certain(failure, base, context)]


def _is_certain(failure: LoadFailure, base: InstalledFramework, context: DoctorContext) -> bool:
    """Tell whether a failure must happen. A package's Python code may load a library that seems to be missing."""
    if failure.kind != "missing":
        return True
    is_of_stack = context.loading.component(failure.name) is not None or base.is_linked_by_extensions(failure.name)
    return is_of_stack and not context.env.recorded_paths(failure.name)


def unloadable_fault(
    package: InstalledPackage,
    base: InstalledFramework,
    failures: Sequence[LoadFailure],
    remedy: Remedy,
    context: DoctorContext,
) -> Fault:
    """Describe an extension or a companion that was compiled for another CUDA, system or build of its framework."""
    if cuda := cuda_of_names(names_of(failures), context.loading):
        code = "cuda-mismatch"
        state = "is a CPU build" if base.build.is_cpu else f"uses CUDA {base.build.cuda}"
        message = f"{package} was compiled for CUDA {cuda}, and {base} {state}."
    elif failures[0].kind == "version":
        code = "library-too-old"
        message = f"{package} was compiled for a newer {failures[0].name} than this system has."
    else:
        code = "package-conflict"
        message = f"{package} was compiled for another build of {base.name} than {base.package.version}."
    fault = make_fault(code, "error", message, evidence=evidence_of(failures), remedies=[remedy])
    fault = with_consequences(fault, [effect_of(package, failures, "error", context.env.system)])
    return context.prefer_restoring_lock(fault, package.name, base.package.name)


def _gpu_code_faults(
    package: InstalledPackage, paths: Sequence[Path], base: InstalledFramework, context: DoctorContext
) -> Iterator[Fault]:
    """Yield the mildest finding about the GPU code in some libraries, unless one of them runs without any."""
    if not context.host.gpus:
        return
    judged: dict[Path, list[Finding]] = {}
    for path in paths:
        measured = inspect_libraries([path])
        if not measured.has_code:
            continue
        build = replace(base.build, cuda=measured.cuda or base.build.cuda, code=measured.code)
        judged[path] = list(judge_code(build, str(package), context.host, context.facts.cuda))
        if not judged[path]:
            return
    if not judged:
        return
    best = min(judged, key=lambda path: bool(errors_in(judged[path])))
    fault = as_fault(judged[best][0], f"Read from {best}")
    if fault.severity == "error":
        fault = with_remedies(fault, _rebuild(package, base, context))
    yield fault


def _rebuild(package: InstalledPackage, base: InstalledFramework, context: DoctorContext) -> Remedy:
    """Return the remedy that gets a build of an extension for the installed framework."""
    commands = context.commands
    if package.manager == "conda":
        return Remedy(f"Have conda choose the build that fits {base}.", (commands.conda_install(package.name),))
    show_tools = commands.gpuenv("toolchain", "--framework", f"{base.name}=={base.build.version}")
    options = ["--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-binary", package.name]
    compile_here = commands.pip_install([*options, f"{package.name}=={package.version.partition('+')[0]}"])
    text = (
        f"Install its wheel for {base}, if its makers offer one, or compile it here. The first command names the tools."
    )
    return Remedy(text, (show_tools, compile_here))
