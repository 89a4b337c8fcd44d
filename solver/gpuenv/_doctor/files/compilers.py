"""Check the programs that a framework starts to compile kernels at run time: ptxas, and a C compiler."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuenv._base.text import glob_or_empty
from gpuenv._catalog.binaries.archives import InstalledFiles
from gpuenv._catalog.binaries.dynamic_loader import real
from gpuenv._catalog.binaries.scan import search
from gpuenv._catalog.database.load_steps import Compiler
from gpuenv._catalog.harvest.recipes import Probe
from gpuenv._core.model import Severity, major, parse_version
from gpuenv._core.nvidia.package_names import LAST_SUFFIXED, wheel_name
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.model import Fault, Remedy, make_fault

_PTXAS_RELEASE = Probe("*", re.compile(rb"Cuda compilation tools, release (\d+\.\d+)"))


class _FoundProgram(NamedTuple):
    """A program, and the entry in a framework's search order that led to it."""

    path: Path
    entry: str  # such as "$CUDA_ROOT/bin/ptxas", or a bare name that is looked for on PATH

    @property
    def variable(self) -> str | None:
        """Return the variable that the entry starts with."""
        match = re.match(r"\$(\w+)", self.entry)
        return match[1] if match else None

    @property
    def route(self) -> str:
        """Return how it was found, in words."""
        if self.variable:
            return self.variable
        return "the usual place of a toolkit" if "/" in self.entry else "PATH"


def compiler_faults(framework: InstalledFramework, context: DoctorContext) -> Iterator[Fault]:
    """Yield the faults of the compilers that a GPU build would start on Linux."""
    cuda = framework.build.cuda
    if cuda is None or context.env.system != "linux":
        return
    for compiler in framework.profile.compilers:
        if compiler.beside is None or (framework.files.site / compiler.beside).is_dir():
            yield from _ptxas_faults(compiler, framework, cuda, context)
            yield from _c_compiler_faults(compiler, context)


def _find_programs(entries: Sequence[str], site: Path, env: Environment) -> list[_FoundProgram]:
    """Return the programs that a search order leads to, in that order."""
    programs = []
    for entry in entries:
        path = env.expand_path(entry, site)
        if path and (found := shutil.which(path, path=env.variables.get("PATH", ""))):
            programs.append(_FoundProgram(Path(found), entry))
    return programs


def _ptxas_faults(
    compiler: Compiler, framework: InstalledFramework, cuda: str, context: DoctorContext
) -> Iterator[Fault]:
    """Yield a fault if the ptxas that is found first is from outside the environment, and of an unfit release."""
    env = context.env
    programs = _find_programs(compiler.ptxas, framework.files.site, env)
    if not programs or env.contains(programs[0].path):
        return
    stray = programs[0]
    release = _ptxas_release(stray.path)
    problem = _judge_ptxas(release, cuda, context) if release else None
    if problem is None:
        return
    severity, reason = problem
    own = next((program.path for program in programs if env.contains(program.path)), None)
    evidence = [f"{stray.path} is found first, through {stray.route}"]
    if own:
        evidence.append(f"The environment has {own}")
    message = f"{compiler.use} in {framework} would compile with a stray ptxas of CUDA {release}, which is {reason}."
    remedy = _avoid_ptxas(stray, own, context) or _install_ptxas(framework, cuda, context)
    yield make_fault("stray-ptxas", severity, message, evidence=evidence, remedies=[remedy])


def _ptxas_release(ptxas: Path) -> str | None:
    """Return the CUDA release of a ptxas, from the text in its file. It is not run."""
    found = search(InstalledFiles([ptxas.absolute().as_posix()]), [_PTXAS_RELEASE])
    return found[0] if found else None


def _judge_ptxas(release: str, cuda: str, context: DoctorContext) -> tuple[Severity, str] | None:
    """Return how bad a release of ptxas is for a build's CUDA and the driver, and why. None means that it fits."""
    driver_cuda = context.host.cuda
    if major(release) < major(cuda):
        return context.gpu_fault_severity, f"too old for a CUDA {cuda} build"
    if driver_cuda and major(release) > major(driver_cuda):
        return context.gpu_fault_severity, f"too new for a driver that ends at CUDA {driver_cuda}"
    if parse_version(release) < parse_version(cuda):
        return "warning", f"older than the build's CUDA {cuda}"
    return None


def _avoid_ptxas(stray: _FoundProgram, own: Path | None, context: DoctorContext) -> Remedy | None:
    """Return the remedy that only changes a variable, if there is one. `own` is the environment's ptxas."""
    if stray.variable and (own or stray.variable != "XLA_FLAGS"):
        return Remedy(f"Unset {stray.variable}.", (context.shell.unset(stray.variable),))
    if own:
        return Remedy("Put the environment's own ptxas first.", (context.shell.prepend("PATH", [own.parent]),))
    return None


def _install_ptxas(framework: InstalledFramework, cuda: str, context: DoctorContext) -> Remedy:
    """Return the remedy that installs a ptxas for a build's CUDA."""
    text = "Install a ptxas that fits."
    if framework.package.manager == "conda":
        return Remedy(text, (context.commands.conda_install("cuda-nvcc-tools"),))
    cuda_major = major(cuda)
    install = context.commands.pip_install([f"{wheel_name('nvcc', cuda_major)}>={cuda},<{cuda_major + 1}"])
    folder = "cuda_nvcc" if cuda_major <= LAST_SUFFIXED else f"cu{cuda_major}"
    return Remedy(text, (install, context.shell.prepend("PATH", [framework.files.site / "nvidia" / folder / "bin"])))


def _c_compiler_faults(compiler: Compiler, context: DoctorContext) -> Iterator[Fault]:
    """Yield a warning if a feature needs a C compiler and Python's headers, and lacks either."""
    env = context.env
    if not compiler.c or not context.host.gpus:
        return
    # A variable that is set is obeyed, whether or not it names a program.
    variables = [entry.removeprefix("$") for entry in compiler.c if entry.startswith("$")]
    variable = next((name for name in variables if env.variables.get(name)), None)
    if _find_programs([f"${variable}"] if variable else compiler.c, env.prefix, env):
        yield from _python_header_faults(compiler, env)
        return
    if variable:
        evidence = f"{variable} is {env.variables[variable]}, which is no program"
        remedy = Remedy(f"Unset {variable}.", (context.shell.unset(variable),))
    else:
        evidence = f"Looked for {', '.join(compiler.c)}"
        remedy = _install_c_compiler(context)
    message = f"{compiler.use} needs a C compiler, and there is none."
    yield make_fault("compiler-missing", "warning", message, evidence=[evidence], remedies=[remedy])


def _install_c_compiler(context: DoctorContext) -> Remedy:
    """Return the remedy that installs gcc from conda: into a conda environment, or into a folder of a venv."""
    if context.env.is_conda:
        return Remedy("Install one.", (context.commands.conda_install("gcc", "gxx"),))
    folder = context.env.prefix / "etc" / "compilers"
    commands = (context.shell.conda_create(folder, "gcc", "gxx"), context.shell.set("CC", str(folder / "bin" / "gcc")))
    return Remedy("Install gcc with the system's package manager, or without root with conda.", commands)


def _python_header_faults(compiler: Compiler, env: Environment) -> Iterator[Fault]:
    """Yield a warning if the Python has no Python.h, which Linux distributions put in a package of its own."""
    include = real(env.executable).parent.parent / "include"
    if not include.is_dir():
        return
    if any(os.path.exists(folder / "Python.h") for folder in glob_or_empty(include, f"python{env.python}*")):
        return
    message = f"{compiler.use} needs Python's C headers, and this Python has none."
    text = f"Install the system's python{env.python}-dev package, or use a conda environment, which has the headers."
    evidence = f"No Python.h under {include}"
    yield make_fault("compiler-missing", "warning", message, evidence=[evidence], remedies=[Remedy(text)])
