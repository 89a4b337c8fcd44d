"""Find packages and libraries from elsewhere that are taken in place of the environment's own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gpuenv._catalog.binaries.dynamic_loader import Loaded, real
from gpuenv._core.model import Finding, patch_level
from gpuenv._core.nvidia.package_names import is_nvidia_wheel
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import ENVIRONMENT, PYTHONPATH, USER_SITE, Environment, Site
from gpuenv._doctor.files.fix_commands import UserShell, search_path_without
from gpuenv._doctor.files.installed_frameworks import InstalledFramework, find_module
from gpuenv._doctor.files.library_names import is_cudnn
from gpuenv._doctor.files.load_messages import join_names
from gpuenv._doctor.files.load_simulation import LoadSimulation
from gpuenv._doctor.files.loaded_releases import release_of
from gpuenv._doctor.model import Fault, Remedy, make_fault, with_consequences

SHADOWED = "library-shadowed"
_RELATED_MODULES = ("numpy", "triton", "jax")  # beside the frameworks' own modules, these must match them


class Shadowing(NamedTuple):
    """A fault about copies from elsewhere, and the variables as they would be once its remedy is applied."""

    fault: Fault
    fixed_variables: dict[str, str]


def find_package_shadowing(context: DoctorContext) -> Shadowing | None:
    """Look for packages on PYTHONPATH or in the user's site-packages that hide the environment's own."""
    shadowed = _shadowed_modules(context) | _shadowed_nvidia_wheels(context.env)
    if not shadowed:
        return None
    variables = dict(context.env.variables)
    commands = []
    if folders := [site.path for site in shadowed.values() if site.origin == PYTHONPATH]:
        variables[PYTHONPATH] = search_path_without(variables.get(PYTHONPATH, ""), folders)
        commands.append(context.shell.remove_from(PYTHONPATH, folders))
    if any(site.origin == USER_SITE for site in shadowed.values()):
        variables["PYTHONNOUSERSITE"] = "1"
        commands.append(context.shell.set("PYTHONNOUSERSITE", "1"))
    origins = join_names(site.origin for site in shadowed.values())
    message = f"Python takes {join_names(shadowed)} from {origins}, not from the environment."
    evidence = [_describe_origin(name, site, context.env) for name, site in shadowed.items()]
    remedy = Remedy("Keep those folders off Python's path, here and in your shell's start-up file.", tuple(commands))
    return Shadowing(make_fault(SHADOWED, "warning", message, evidence=evidence[:6], remedies=[remedy]), variables)


def _shadowed_modules(context: DoctorContext) -> dict[str, Site]:
    """Return the modules that the environment has and Python imports from elsewhere, each with that folder."""
    sites = context.env.sites
    own_sites = [site for site in sites if site.origin == ENVIRONMENT]
    modules = [profile.module for profile in context.loading.frameworks.values()]
    shadowed = {}
    for module in (*modules, *_RELATED_MODULES):
        site = find_module(module, sites)
        if site and site.origin != ENVIRONMENT and find_module(module, own_sites):
            shadowed[module] = site
    return shadowed


def _shadowed_nvidia_wheels(env: Environment) -> dict[str, Site]:
    """Return the same for NVIDIA's wheels, which the frameworks that preload them also look for along sys.path."""
    own_folders = [site.path for site in env.sites if site.origin == ENVIRONMENT]
    shadowed = {}
    for package in env.packages:
        if is_nvidia_wheel(package.name) and package.root in own_folders and package.libraries:
            imported = env.find(package.name)
            if imported and imported is not package:
                shadowed[package.name] = env.sites[env.site_index(imported)]
    return shadowed


def _describe_origin(name: str, site: Site, env: Environment) -> str:
    """Say where a shadowing package comes from, with the two versions if they are known."""
    versions = [package.version for package in env.packages if package.name == name]
    if len(versions) > 1:
        return f"{name} comes from {site.path} ({versions[0]}, in place of {versions[1]})"
    return f"{name} comes from {site.path}"


def find_library_shadowing(
    framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext
) -> Shadowing | None:
    """Look for libraries that a framework loads from elsewhere, although the environment has its own."""
    foreign = _foreign_libraries(framework, simulation, context)
    if not foreign:
        return None
    finds_own = simulation.searches_wheels or framework.package.manager == "conda"
    remedy, variables = _unshadow(foreign, context, finds_own=finds_own)
    names = join_names((library.name for library in foreign), limit=2)
    folders = join_names(library.path.parent for library in foreign)
    message = f"{framework} loads {names} from {folders}, in place of the environment's own."
    evidence = []
    for library, own_copy in foreign.items():
        evidence.append(f"{library.path} is found through {library.via or 'its path'}, not {own_copy}")
    fault = make_fault(SHADOWED, "warning", message, evidence=evidence[:3], remedies=[remedy])
    if _mixes_cudnn_releases(foreign, simulation, context):
        message = "cuDNN is then made of parts of two releases, which it refuses."
        fault = with_consequences(fault, [Finding("cudnn-mismatch", context.gpu_fault_severity, message)])
    return Shadowing(fault, variables)


def _foreign_libraries(
    framework: InstalledFramework, simulation: LoadSimulation, context: DoctorContext
) -> dict[Loaded, Path]:
    """Return the loaded libraries from elsewhere that matter, each with the environment's own copy.

    NVIDIA's and the framework's always matter. Another, such as libstdc++, does only if it causes a failure.
    """
    env = context.env
    failing = {failure.path for failure in simulation.failures}
    foreign = {}
    for library in simulation.process.libraries:
        is_of_stack = context.loading.component(library.name) or framework.is_linked_by_extensions(library.name)
        causes_failure = library.path in failing and library.via == context.shell.library_path
        if (is_of_stack or causes_failure) and not env.contains(library.path):
            for path in env.recorded_paths(library.name):
                if path.exists() and not path.samefile(library.path):
                    foreign[library] = path
                    break
    return foreign


def _unshadow(
    foreign: Mapping[Loaded, Path], context: DoctorContext, *, finds_own: bool
) -> tuple[Remedy, dict[str, str]]:
    """Return the remedy that has the environment's copies loaded, and the variables once it is applied.

    Taking the foreign folders off the path is enough if the framework then `finds_own` copies by itself, and if the
    user's shell put them there. An activation script would put them back.
    """
    env = context.env
    shell = context.shell
    path_name = shell.library_path
    variables = dict(env.variables)
    commands = []
    routes = {library.via for library in foreign}
    if "LD_PRELOAD" in routes:
        variables["LD_PRELOAD"] = ""
        commands.append(shell.unset("LD_PRELOAD"))

    folders = [real(library.folder) for library in foreign if library.via == path_name and library.folder]
    if (
        finds_own
        and routes <= {path_name, "LD_PRELOAD"}
        and _are_on_path(folders, env.shell_variables.get(path_name, ""))
    ):
        action = "Unset LD_PRELOAD"
        if folders:
            action = f"Take {join_names(folders)} off {path_name}"
            commands.append(shell.remove_from(path_name, folders))
            variables[path_name] = search_path_without(variables.get(path_name, ""), folders)
        return Remedy(f"{action}, here and where your shell sets it.", tuple(commands)), variables

    own_folders = [str(path.parent) for path in foreign.values()]
    own_folders += map(str, env.nvidia_wheel_folders)
    commands.append(UserShell(env.system, env.variables).prepend(path_name, own_folders))
    old_path = [variables[path_name]] if variables.get(path_name) else []
    variables[path_name] = os.pathsep.join([*dict.fromkeys(own_folders), *old_path])
    return Remedy("Once the environment is active, have its copies found first.", tuple(commands)), variables


def _are_on_path(folders: list[Path], search_path: str) -> bool:
    entries = {real(Path(entry)) for entry in search_path.split(os.pathsep)}
    return entries.issuperset(folders)


def _mixes_cudnn_releases(foreign: Mapping[Loaded, Path], simulation: LoadSimulation, context: DoctorContext) -> bool:
    """Tell whether cuDNN's parts come from two releases. Where no release is stated, the files' sizes tell."""
    parts = [library for library in simulation.process.libraries if is_cudnn(library.name, context.loading)]
    foreign_parts = [library for library in parts if library in foreign]
    own_parts = [library for library in parts if library not in foreign]
    if not foreign_parts or not own_parts:
        return False
    foreign_release = release_of(foreign_parts[0], context)
    own_release = release_of(own_parts[0], context)
    if foreign_release and own_release:
        return patch_level(foreign_release) != patch_level(own_release)
    return any(part.path.stat().st_size != foreign[part].stat().st_size for part in foreign_parts)


def stub_driver_faults(simulation: LoadSimulation, context: DoctorContext) -> Iterator[Fault]:
    """Yield a fault if the loader finds a toolkit's empty libcuda, which is for the linker, before the driver's."""
    if not context.host.gpus or context.env.system != "linux":
        return
    path = simulation.process.locate("libcuda.so.1")
    if path and "stubs" in (path.parent.name, real(path).parent.name):
        command = context.shell.remove_from("LD_LIBRARY_PATH", [path.parent])
        yield make_fault(
            SHADOWED,
            "error",
            "The linker's stub of libcuda is loaded in place of the driver, so no GPU is found.",
            evidence=[f"{path} is found first"],
            remedies=[Remedy(f"Take {path.parent} off LD_LIBRARY_PATH.", (command,))],
        )
