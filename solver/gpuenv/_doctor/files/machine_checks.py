"""What a framework needs of the machine and the shell, apart from libraries: compilers, the CPU, variables."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv._base.text import glob_or_empty
from gpuenv._catalog.binaries.dynamic_loader import real
from gpuenv._catalog.binaries.scan import search
from gpuenv._catalog.database.load_steps import Compiler
from gpuenv._catalog.harvest.recipes import Probe
from gpuenv._core.model import Severity, major, parse_version
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.packages import Files
from gpuenv._doctor.model import Fault, Remedy, fault

_RELEASE = Probe("*", re.compile(rb"Cuda compilation tools, release (\d+\.\d+)"))


def processor(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    has = {feature for host in case.host.kinds[:1] for feature in host.cpu_features}
    for need in subject.habits.cpu if has and case.env.platform.endswith("-64") else ():
        lacks = need.feature not in has and need.scope.covers(subject.build) and not subject.package.is_local_build
        if lacks and (need.if_source is None or subject.layout.says(need.if_source)):
            feature = need.feature.upper()
            message = f"{subject} is compiled with {feature} instructions, which this processor lacks."
            yield fault(
                "cpu-unsupported",
                "error",
                message,
                [f"The processor has only {', '.join(sorted(has))}"],
                Remedy(f"In a virtual machine, pass the host's processor through, with {feature}."),
                Remedy(
                    "Compile it for this processor.",
                    (case.commands.gpuenv("toolchain", "--framework", subject.build.framework),),
                ),
            )
            return


def hidden_gpus(case: DoctorContext) -> Iterator[Fault]:
    chosen = case.env.variables.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not case.host.gpus or case.for_cpu:
        return
    first = chosen.split(",")[0].strip()
    is_index = first.isdecimal() and len(first) < 9 and (case.asker.described or int(first) < len(case.host.gpus))
    if not is_index and not first.startswith(("GPU-", "MIG-")):
        unset = Remedy("Unset it.", (case.commands.shell.set("CUDA_VISIBLE_DEVICES", None),))
        message = "CUDA_VISIBLE_DEVICES hides every GPU, so programs run on the CPU."
        yield fault("gpu-hidden", "error", message, [f"CUDA_VISIBLE_DEVICES={chosen}"], unset)


def switches(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    for name, allowing in subject.habits.switches.items() if subject.build.cuda and case.host.gpus else ():
        if (value := case.env.variables.get(name)) and not allowing.search(value):
            unset = Remedy("Unset it.", (case.commands.shell.set(name, None),))
            yield fault("gpu-hidden", "error", f"{name} keeps {subject} off the GPU.", [f"{name}={value}"], unset)


def compilers(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """The programs that a framework starts to compile kernels at run time."""
    for compiler in subject.habits.compilers if subject.build.cuda and case.env.system == "linux" else ():
        if compiler.beside is None or (subject.layout.site / compiler.beside).is_dir():
            yield from _ptxas(compiler, subject, case)
            yield from _c_compiler(compiler, case)


def _programs(places: Sequence[str], site: Path, case: DoctorContext) -> Iterator[tuple[str, Path]]:
    """Those of the places that hold a program, in order. A bare name is looked for on PATH."""
    for place in places:
        path = case.env.expand(place, site)
        if path and (found := shutil.which(path, path=case.env.variables.get("PATH", ""))):
            yield place, Path(found)


def _release(ptxas: Path) -> str | None:
    found = search(Files([ptxas.absolute().as_posix()]), [_RELEASE])
    return found[0] if found else None


def _ptxas(compiler: Compiler, subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    found = list(_programs(compiler.ptxas, subject.layout.site, case))
    if not found or case.env.holds(found[0][1]) or not (release := _release(found[0][1])):
        return
    (place, stray), cuda = found[0], subject.build.cuda or "0"
    own = next((path for _, path in found if case.env.holds(path)), None)
    driver = case.host.cuda
    severity: Severity = case.gravity
    if major(release) < major(cuda):
        why = f"too old for a CUDA {cuda} build"
    elif driver and major(release) > major(driver):
        why = f"too new for a driver that ends at CUDA {driver}"
    elif parse_version(release) < parse_version(cuda):
        why, severity = f"older than the build's CUDA {cuda}", "warning"
    else:
        return
    shell, variable = case.commands.shell, re.match(r"\$(\w+)", place)
    if variable and (own or variable[1] != "XLA_FLAGS"):
        remedy = Remedy(f"Unset {variable[1]}.", (shell.set(variable[1], None),))
    elif own:
        remedy = Remedy("Put the environment's own ptxas first.", (shell.prepend("PATH", [own.parent]),))
    elif subject.package.manager == "conda":
        remedy = Remedy("Install a ptxas that fits.", (case.commands.conda("install", "cuda-nvcc-tools"),))
    else:
        suffixed = major(cuda) <= 12
        folder = subject.layout.site / "nvidia" / ("cuda_nvcc" if suffixed else f"cu{major(cuda)}") / "bin"
        spec = f"nvidia-cuda-nvcc{f'-cu{major(cuda)}' * suffixed}>={cuda},<{major(cuda) + 1}"
        remedy = Remedy("Install a ptxas that fits.", (case.commands.install([spec]), shell.prepend("PATH", [folder])))
    message = f"{compiler.use} in {subject} would compile with a stray ptxas of CUDA {release}, which is {why}."
    how = variable[1] if variable else "the usual place of a toolkit" if "/" in place else "PATH"
    evidence = [f"{stray} is found first, through {how}", *([f"The environment has {own}"] if own else [])]
    yield fault("stray-ptxas", severity, message, evidence, remedy)


def _c_compiler(compiler: Compiler, case: DoctorContext) -> Iterator[Fault]:
    env, shell = case.env, case.commands.shell
    if not compiler.c or not case.host.gpus:
        return
    # A variable that is set is obeyed, whether or not it names a program.
    named = [place for place in compiler.c if place.startswith("$") and env.variables.get(place[1:])]
    if not any(_programs(named[:1] or compiler.c, env.prefix, case)):
        if named:
            looked = f"{named[0][1:]} is {env.variables[named[0][1:]]}, which is no program"
            remedy = Remedy(f"Unset {named[0][1:]}.", (shell.set(named[0][1:], None),))
        else:
            looked = f"Looked for {', '.join(compiler.c)}"
            remedy = Remedy("Install one.", (case.commands.conda("install", "gcc", "gxx"),))
        if not named and not env.is_conda:
            folder = env.prefix / "etc" / "compilers"
            create = shell.line(shell.conda or "conda", "create", "-p", folder, "-c", "conda-forge", "gcc", "gxx")
            text = "Install gcc with the system's package manager, or without root with conda."
            remedy = Remedy(text, (create, shell.set("CC", str(folder / "bin" / "gcc"))))
        yield fault(
            "compiler-missing", "warning", f"{compiler.use} needs a C compiler, and there is none.", [looked], remedy
        )
    elif (include := real(env.program).parent.parent / "include").is_dir() and not any(
        os.path.exists(folder / "Python.h") for folder in glob_or_empty(include, f"python{env.python}*")
    ):
        text = (
            f"Install the system's python{env.python}-dev package, or use a conda environment, which has the headers."
        )
        message = f"{compiler.use} needs Python's C headers, and this Python has none."
        yield fault("compiler-missing", "warning", message, [f"No Python.h under {include}"], Remedy(text))
