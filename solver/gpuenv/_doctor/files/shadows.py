"""Copies from elsewhere that are taken in place of the environment's own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import Loaded, real
from gpuenv._core.model import Finding, patch_level
from gpuenv._doctor.files.builds import release_of
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import OWN, PYTHONPATH, USER_SITE
from gpuenv._doctor.files.fix_commands import ShellSyntax
from gpuenv._doctor.files.installed_frameworks import InstalledFramework, site_of
from gpuenv._doctor.files.load_messages import is_cudnn, listing
from gpuenv._doctor.files.load_simulation import Walk
from gpuenv._doctor.model import Fault, Remedy, fault, folded

SHADOWED = "library-shadowed"
_ALSO = ("numpy", "triton", "jax")  # modules beside the frameworks' own that must match them
Shadow = tuple[Fault, dict[str, str]]  # and the variables once it is mended


def _without(variables: dict[str, str], name: str, unwanted: set[Path]) -> dict[str, str]:
    kept = [entry for entry in variables.get(name, "").split(os.pathsep) if real(Path(entry)) not in unwanted]
    return {**variables, name: os.pathsep.join(kept)}


def package_shadows(case: DoctorContext) -> Shadow | None:
    env, shell = case.env, case.commands.shell
    own = [site for site in env.sites if site.origin == OWN]
    modules = [*(habits.module for habits in case.loading.frameworks.values()), *_ALSO]
    taken = {m: site for m in modules if site_of(m, own) and (site := site_of(m, env.sites)) and site.origin != OWN}
    # NVIDIA's wheels are found along sys.path too, by the frameworks that preload them.
    for package in (package for package in env.packages if package.name.startswith("nvidia-") and package.libraries):
        first = env.find(package.name)
        if first and first is not package and any(site.path == package.root for site in own):
            taken[package.name] = env.sites[env.rank(first)]
    if not taken:
        return None
    variables, commands = dict(env.variables), []
    if listed := {site.path for site in taken.values() if site.origin == PYTHONPATH}:
        variables = _without(variables, PYTHONPATH, listed)
        commands.append(shell.without(PYTHONPATH, listed))
    if any(site.origin == USER_SITE for site in taken.values()):
        variables["PYTHONNOUSERSITE"] = "1"
        commands.append(shell.set("PYTHONNOUSERSITE", "1"))
    evidence = []
    for module, site in taken.items():
        versions = [package.version for package in env.packages if package.name == module]
        told = f" ({versions[0]}, in place of {versions[1]})" if versions[1:] else ""
        evidence.append(f"{module} comes from {site.path}{told}")
    origins = listing(site.origin for site in taken.values())
    message = f"Python takes {listing(taken)} from {origins}, not from the environment."
    remedy = Remedy("Keep those folders off Python's path, here and in your shell's start-up file.", tuple(commands))
    return fault(SHADOWED, "warning", message, evidence[:6], remedy), variables


def _strays(subject: InstalledFramework, walk: Walk, case: DoctorContext) -> dict[Loaded, Path]:
    """The libraries from elsewhere that matter, each with the environment's copy. Any libstdc++ that works will do."""
    env, through, strays = case.env, subject.habits.extended_through, {}
    blamed = {problem.path for problem in walk.problems}
    for library in walk.process.libraries:
        is_ours = case.loading.component(library.name) or (through and through.fullmatch(library.name))
        is_blamed = library.path in blamed and library.via == case.commands.shell.library_path
        if (is_ours or is_blamed) and not env.holds(library.path):
            own = [path for path in env.listed(library.name) if path.exists() and not path.samefile(library.path)]
            if own:
                strays[library] = own[0]
    return strays


def _mending(strays: dict[Loaded, Path], finds_own: bool, case: DoctorContext) -> tuple[Remedy, dict[str, str]]:
    env, shell = case.env, case.commands.shell
    name, variables, commands = shell.library_path, dict(env.variables), []
    if any(library.via == "LD_PRELOAD" for library in strays):
        variables["LD_PRELOAD"] = ""
        commands.append(shell.set("LD_PRELOAD", None))
    folders = {real(library.folder) for library in strays if library.via == name and library.folder}
    # The entry may come from an activation script, and a framework may not find the environment's copies by itself.
    in_shell = folders <= {real(Path(entry)) for entry in env.shell.get(name, "").split(os.pathsep)}
    if finds_own and in_shell and all(library.via in (name, "LD_PRELOAD") for library in strays):
        text = f"Take {listing(folders)} off {name}" if folders else "Unset LD_PRELOAD"
        commands += [shell.without(name, folders)] if folders else []
        return Remedy(f"{text}, here and where your shell sets it.", tuple(commands)), _without(
            variables, name, folders
        )
    ours = list(dict.fromkeys([*(path.parent for path in strays.values()), *env.wheel_folders]))
    variables[name] = os.pathsep.join(filter(None, [*map(str, ours), variables.get(name)]))
    text = "Once the environment is active, have its copies found first."
    return Remedy(text, (*commands, ShellSyntax(env.system, env.variables).prepend(name, ours))), variables


def library_shadows(subject: InstalledFramework, walk: Walk, case: DoctorContext) -> Shadow | None:
    strays = _strays(subject, walk, case)
    if not strays:
        return None
    remedy, variables = _mending(strays, walk.finds_wheels or subject.package.manager == "conda", case)
    evidence = [f"{lib.path} is found through {lib.via or 'its path'}, not {own}" for lib, own in strays.items()]
    names, places = listing((lib.name for lib in strays), 2), listing(lib.path.parent for lib in strays)
    message = f"{subject} loads {names} from {places}, in place of the environment's own."
    found = fault(SHADOWED, "warning", message, evidence[:3], remedy)
    mixed = Finding("cudnn-mismatch", case.gravity, "cuDNN is then made of parts of two releases, which it refuses.")
    return folded(found, [mixed] if _mixes_cudnn(strays, walk, case) else []), variables


def _mixes_cudnn(strays: dict[Loaded, Path], walk: Walk, case: DoctorContext) -> bool:
    """cuDNN refuses parts of another release than its own. Where no release is stated, a file's size tells."""
    parts = [library for library in walk.process.libraries if is_cudnn(library.name, case.loading)]
    foreign = [library for library in parts if library in strays]
    if not foreign or len(foreign) == len(parts):
        return False
    theirs = release_of(foreign[0], case)
    ours = release_of(next(library for library in parts if library not in strays), case)
    if theirs and ours:
        return patch_level(theirs) != patch_level(ours)
    return any(library.path.stat().st_size != strays[library].stat().st_size for library in foreign)


def stub_driver(walk: Walk, case: DoctorContext) -> Iterator[Fault]:
    """A toolkit has an empty libcuda for the linker, which finds no GPU."""
    found = walk.process.locate("libcuda.so.1") if case.host.gpus and case.env.system == "linux" else None
    if found and "stubs" in (found.parent.name, real(found).parent.name):
        shell = case.commands.shell
        remedy = Remedy(
            f"Take {found.parent} off LD_LIBRARY_PATH.", (shell.without("LD_LIBRARY_PATH", [found.parent]),)
        )
        message = "The linker's stub of libcuda is loaded in place of the driver, so no GPU is found."
        yield fault(SHADOWED, "error", message, [f"{found} is found first"], remedy)
