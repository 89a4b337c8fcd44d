"""Remedies that keep a framework's build, and install the libraries of NVIDIA's that it needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuenv._core.model import Build, major, matches
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.library_files import Component
from gpuenv._core.nvidia.package_names import (
    CONDA_TOOLKIT,
    LAST_CUDATOOLKIT,
    is_wheel_of,
    wheel_cuda_major,
    wheel_name,
)
from gpuenv._core.nvidia.runtime_packages import runtimes_for
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements, split_requirement
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.fix_commands import exact_conda_spec
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.model import Remedy


def install_libraries(
    framework: InstalledFramework, missing: Sequence[Component], context: DoctorContext
) -> Remedy | None:
    """Return the remedy that installs the libraries of NVIDIA's that a build cannot find."""
    cuda = framework.build.cuda
    if cuda is None:
        return None
    commands: Sequence[str] | None
    if framework.package.manager == "conda":
        commands = [_install_from_conda(framework, cuda, missing, context)]
    elif runtime_requirements(framework.build, context.facts).toolkit is None:
        commands = _restore_own_wheels(framework, cuda, missing, context)
    else:
        commands = _install_runtime_wheels(framework, cuda, missing, context)
    if commands:
        text = f"Install the CUDA {major(cuda)} libraries that {framework} needs into the environment."
        return Remedy(text, tuple(commands))
    if not framework.in_database:
        return None
    pin = f"{framework.name}=={framework.build.version}"
    create = context.commands.gpuenv("create", "--framework", pin, "--cuda", str(major(cuda)))
    return Remedy(f"Give {framework} an environment of its own, with its CUDA.", (create,))


def _install_from_conda(
    framework: InstalledFramework, cuda: str, missing: Sequence[Component], context: DoctorContext
) -> str:
    """Return the command that adds conda's packages of some libraries, and holds the framework at its build."""
    names = []
    for component in missing:
        is_in_toolkit_package = not component.separate and major(cuda) <= LAST_CUDATOOLKIT
        names.append(CONDA_TOOLKIT if is_in_toolkit_package else component.conda)
    return context.commands.conda_install(exact_conda_spec(framework.package), *dict.fromkeys(names))


def _restore_own_wheels(
    framework: InstalledFramework, cuda: str, missing: Sequence[Component], context: DoctorContext
) -> list[str]:
    """Return the commands for a wheel that is meant to bring its own CUDA."""
    package = framework.package
    if any(requirement.name.startswith(("nvidia", "cuda")) for requirement in package.requires):
        return [context.commands.pip_install([f"{package.name}=={package.version}"])]  # which adds what it requires
    return [
        context.commands.pip_install(component.package(cuda) for component in missing),
        _add_to_library_path(missing, cuda, framework.files.site, context),
    ]


def _install_runtime_wheels(
    framework: InstalledFramework, cuda: str, missing: Sequence[Component], context: DoctorContext
) -> list[str] | None:
    """Return the commands for a wheel that brings no CUDA, or None if no set of wheels suits the environment."""
    sharing = [other.build for other in context.frameworks if other.build.cuda_major == major(cuda)]
    for runtime in runtimes_for(sharing, context.facts, has_conda=False):
        if not _would_overwrite_cudnn(runtime.pypi, major(cuda), context):
            specs = runtime.pypi or [component.package(cuda) for component in missing]
            return [context.commands.pip_install(specs), *expose_wheels(framework.build, context)]
    return None


def _would_overwrite_cudnn(specs: Sequence[str], cuda_major: int, context: DoctorContext) -> bool:
    """Tell whether specs bring a cuDNN major that is installed for another CUDA. The two wheels hold the same files."""
    wanted = dict(map(split_requirement, specs)).get(wheel_name(CUDNN, cuda_major))
    if wanted is None:
        return False
    for package in context.env.packages:
        is_for_other_cuda = is_wheel_of(package.name, CUDNN) and wheel_cuda_major(package.name) not in (
            None,
            cuda_major,
        )
        if is_for_other_cuda and package.release and matches(f"{package.release.major}.99", loadable_cudnn(wanted)):
            return True
    return False


def expose_wheels(build: Build, context: DoctorContext) -> list[str]:
    """Return the command that shows NVIDIA's wheels to the loader, if a build needs one to find them."""
    names = list(runtime_requirements(build, context.facts).components)
    steps = context.loading.frameworks[build.framework].steps
    searches_wheels = any(step.searches and step.scope.covers(build) for step in steps)
    if not build.cuda or not names or searches_wheels or context.env.startup_folders:
        return []
    if build.cudnn:
        names.append(CUDNN)
    components = [context.loading.components[name] for name in names if name in context.loading.components]
    return [_add_to_library_path(components, build.cuda, context.frameworks[0].files.site, context)]


def _add_to_library_path(components: Iterable[Component], cuda: str, site: Path, context: DoctorContext) -> str:
    """Return the command that puts the folders of some components' wheels on the loader's search path."""
    folders = [site / component.folder(cuda, context.env.system) for component in components]
    return context.shell.prepend(context.shell.library_path, folders)
