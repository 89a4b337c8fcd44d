"""Compiled packages that build on a framework, such as flash-attn. No database has them, so their files are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure, real
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._core.model import Finding
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework, code_of, cuda_of, read_code
from gpuenv._doctor.files.load_messages import cuda_wanted, effect_of, evidence_of
from gpuenv._doctor.files.load_simulation import Walk
from gpuenv._doctor.files.packages import ExaminedPackage
from gpuenv._doctor.model import Fault, Remedy, as_fault, fault, folded, remedied

_MOST = 16  # libraries of one package that are read, the largest first


def extension_faults(base: InstalledFramework, walk: Walk, case: DoctorContext) -> Iterator[Fault]:
    """Packages often hold libraries for several GPUs or CUDAs, so one fails only if all of its libraries do."""
    frameworks = {package for subject in case.subjects for package in subject.layout.packages}
    for package in case.env.packages if base.habits.extended_through else ():
        if package in frameworks or case.env.find(package.name) is not package:
            continue
        if libraries := _linked(package, base, case):
            problems = [link_problems(path, base, walk, case) for path in libraries]
            if all(problems):
                yield unloadable(package, base, problems[0], case, rebuilding(package, base, case))
            else:
                yield from _code(
                    package, [p for p, bad in zip(libraries, problems, strict=True) if not bad], base, case
                )


def _linked(package: ExaminedPackage, base: InstalledFramework, case: DoctorContext) -> list[Path]:
    """Its libraries that are linked with the framework's. One that does not require it is known by its largest."""
    is_user = package.mentions(base.build.framework)
    if not is_user and (package.manager == "conda" or package.name.startswith("nvidia-")):
        return []
    largest = sorted(package.libraries, key=lambda path: package.libraries[path] or 0, reverse=True)
    through, linked = base.habits.extended_through, []
    for path in largest[: _MOST if is_user else 1]:
        linkage = case.env.disk.linkage(path)
        if through and isinstance(linkage, Linkage) and any(map(through.fullmatch, linkage.imports)):
            linked.append(path)
    return linked


def link_problems(path: Path, base: InstalledFramework, walk: Walk, case: DoctorContext) -> list[LoadFailure]:
    """What keeps a library from loading once the framework has. The package may load its own neighbours first."""
    trial = Walk(walk.process.copy(), walk.loading)
    trial.note(trial.process.load(path))
    library = trial.process.loaded.get(str(real(path)))
    if library and base.habits.interface and (symbol := trial.undefined(library, base.habits.interface)):
        trial.note([LoadFailure("symbol", path.name, path, path, symbol)])
    through, known = base.habits.extended_through, {problem.name for problem in walk.problems}

    def counts(problem: LoadFailure) -> bool:
        ours = case.loading.component(problem.name) or (through and through.fullmatch(problem.name))
        return problem.kind != "missing" or (bool(ours) and not case.env.listed(problem.name))

    return [problem for problem in trial.problems if problem.name not in known and counts(problem)]


def unloadable(
    package: ExaminedPackage,
    base: InstalledFramework,
    problems: Sequence[LoadFailure],
    case: DoctorContext,
    remedy: Remedy | None,
) -> Fault:
    cuda = cuda_wanted((problem.name for problem in problems), case.loading)
    code, message = (
        "package-conflict",
        f"{package} was compiled for another build of {base.build.framework} than {base.package.version}.",
    )
    if cuda:
        ours = f"uses CUDA {base.build.cuda}" if base.build.cuda else "is a CPU build"
        code, message = "cuda-mismatch", f"{package} was compiled for CUDA {cuda}, and {base} {ours}."
    elif problems[0].kind == "version":
        code, message = (
            "library-too-old",
            f"{package} was compiled for a newer {problems[0].name} than this system has.",
        )
    found = fault(code, "error", message, evidence_of(problems), remedy)
    effect = effect_of(package, problems, "error", case.env.system)
    return case.restoring(folded(found, [effect]), package.name, base.package.name)


def rebuilding(package: ExaminedPackage, base: InstalledFramework, case: DoctorContext) -> Remedy:
    commands = case.commands
    if package.manager == "conda":
        return Remedy(f"Have conda choose the build that fits {base}.", (commands.conda("install", package.name),))
    options = ["--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-binary", package.name]
    text = (
        f"Install its wheel for {base}, if its makers offer one, or compile it here. The first command names the tools."
    )
    tools = commands.gpuenv("toolchain", "--framework", f"{base.build.framework}=={base.build.version}")
    return Remedy(text, (tools, commands.install([*options, f"{package.name}=={package.version.partition('+')[0]}"])))


def _code(
    package: ExaminedPackage, paths: Sequence[Path], base: InstalledFramework, case: DoctorContext
) -> Iterator[Fault]:
    judged: list[tuple[Path, list[Finding]]] = []
    for path in paths if case.host.gpus else ():
        libraries = [library for library in read_code([path]) if library.code]
        if libraries:
            build = replace(
                base.build, cuda=cuda_of(libraries, case.loading) or base.build.cuda, code=code_of(libraries)
            )
            findings = list(judge_code(build, str(package), case.host, case.facts.cuda))
            if not findings:
                return
            judged.append((path, findings))
    if judged:
        path, findings = min(judged, key=lambda entry: any(finding.severity == "error" for finding in entry[1]))
        found = as_fault(findings[0], f"Read from {path}")
        yield remedied(found, rebuilding(package, base, case)) if found.severity == "error" else found
