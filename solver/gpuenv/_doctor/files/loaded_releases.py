"""Judge the releases of CUDA and cuDNN that a simulated load arrived at.

The loader goes by file names, which stay the same over a whole major, so a library can load and still be too old.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpuenv._catalog.binaries.dynamic_loader import Loaded
from gpuenv._core.fleet import change_each
from gpuenv._core.model import major, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN, choose_cudnn, judge_cudnn
from gpuenv._core.nvidia.libraries import FoundToolkit, judge_runtime
from gpuenv._core.runtime_requirements import loadable_cudnn
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.cuda_remedies import install_libraries
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.library_names import cudnn_file_names, file_name_for, version_in_name
from gpuenv._doctor.files.load_simulation import LoadSimulation
from gpuenv._doctor.files.remedies import replace_family
from gpuenv._doctor.model import Fault, Remedy, as_fault, with_remedies

_CUDA_RUNTIME = "cudart"


def release_of(library: Loaded, context: DoctorContext, *, numbers: int = 4) -> str | None:
    """Return the first numbers of the release of one of NVIDIA's libraries: its own package's, or its file name's."""
    owner = context.env.owner(library.path)
    component = context.loading.component(library.name)
    version = version_in_name(library.path)
    # A framework may bundle the library, and then the package's version says nothing about it.
    if owner and owner.release and component and (component.wheel in owner.name or component.conda in owner.name):
        version = owner.version
    return ".".join(version.split(".")[:numbers]) if version else None


def cudnn_library(framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext) -> Loaded | None:
    """Return the main library of the cuDNN that a framework has loaded, wherever the loader found it."""
    system = context.env.system
    if name := file_name_for(CUDNN, framework.build, context.loading, system):
        return simulation.process.get(name)
    for name in cudnn_file_names(context.loading, system):
        if library := simulation.process.get(name):
            return library
    return None


def release_faults(
    framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext
) -> Iterator[Fault]:
    """Yield what the rules find in the cuDNN and the CUDA runtime that a framework has loaded."""
    if framework.build.cuda and context.host.gpus:
        yield from _cudnn_faults(framework, simulation, context)
        yield from _cuda_runtime_faults(framework, simulation, context)


def _cudnn_faults(framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext) -> Iterator[Fault]:
    """Yield a fault if the loaded cuDNN is older than the build accepts, or has no code for the GPU."""
    specifier = framework.build.cudnn
    library = cudnn_library(framework, simulation, context)
    version = release_of(library, context) if library else None
    if not specifier or not library or not version:
        return
    # A pin such as ==9.5.1.* names the release that was tested. Later ones load too.
    if specifier.count(".") > 2:
        specifier = specifier.removesuffix(".*")
    build = replace(framework.build, cudnn=loadable_cudnn(specifier))
    owner = context.env.owner(library.path)
    for finding in judge_cudnn(version, build, context.host, context.facts):
        fault = as_fault(finding, f"It loads {library.path}")
        if fault.severity == "error":
            fault = with_remedies(fault, _replace_cudnn(framework, library, context))
        yield context.prefer_restoring_lock(fault, owner.name) if owner else fault


def _replace_cudnn(framework: InstalledFramework, library: Loaded, context: DoctorContext) -> Remedy | None:
    """Return the remedy that installs a cuDNN which runs, or another build of the framework if there is none."""
    build = framework.build
    version = choose_cudnn([build], context.host, context.facts)
    if version is None or verdict_of(judge_cudnn(version, build, context.host, context.facts)) == "fails":
        return replace_family(framework, context)
    owner = context.env.owner(library.path)
    if owner is None:
        return install_libraries(framework, [context.loading.components[CUDNN]], context)
    if owner.manager == "conda":
        minor_release = ".".join(map(str, parse_version(version).release[:2]))
        command = context.commands.conda_install(f"{CUDNN}={minor_release}")
    else:
        command = context.commands.require(owner, f"=={version}")
    return Remedy(f"Install cuDNN {version}.", (command,))


def _cuda_runtime_faults(
    framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext
) -> Iterator[Fault]:
    """Yield what the rules find in the release of the CUDA runtime. One of another major would not have loaded."""
    build = framework.build
    name = file_name_for(_CUDA_RUNTIME, build, context.loading, context.env.system)
    library = simulation.process.get(name) if name else None
    if library:
        cuda = release_of(library, context, numbers=2)
        evidence = [f"It loads {library.path}"]
    else:
        cuda = context.host.system_cuda if context.invocation.described else None
        evidence = []
    if not cuda or major(cuda) != build.cuda_major:
        return

    host = change_each(context.host, lambda machine: replace(machine, system_cuda=None))
    with_any_cuda = judge_runtime(build, host, context.facts, installed=[CUDNN])
    for finding in judge_runtime(build, host, context.facts, installed=[CUDNN], fallback=FoundToolkit(cuda)):
        if finding not in with_any_cuda:
            remedy = install_libraries(framework, [context.loading.components[_CUDA_RUNTIME]], context)
            yield with_remedies(as_fault(replace(finding, fix=None), *evidence), remedy)
