"""Packages that do not go together: files owned twice, requirements that are not met, NumPy's ABI."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.text import glob_or_empty
from gpuenv._core.model import Severity, major, matches
from gpuenv._core.runtime_requirements import split_requirement
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.installed_frameworks import InstalledFramework, site_of
from gpuenv._doctor.files.load_messages import listing
from gpuenv._doctor.files.packages import ExaminedPackage, Files
from gpuenv._doctor.model import Fault, Remedy, fault

CONFLICT, NUMPY_ABI = "package-conflict", "numpy-abi"
_SAMPLED = 24 << 20  # bytes of each package's modules that are searched for the NumPy that they were built with


def _is_nvidia(package: ExaminedPackage) -> bool:
    return package.name.startswith("nvidia-")


def shared_files(
    env: Environment, among: Sequence[ExaminedPackage]
) -> Iterator[tuple[ExaminedPackage, ExaminedPackage, list[Path]]]:
    """Pairs of packages that list different libraries at the same path."""
    pairs: dict[tuple[ExaminedPackage, ExaminedPackage], list[Path]] = {}
    for path, owners in env.owners.items():
        for first, second in combinations(owners, 2):
            if (first in among or second in among) and first.libraries[path] != second.libraries[path]:
                pairs.setdefault((first, second), []).append(path)
    return ((first, second, paths) for (first, second), paths in pairs.items())


def overlaps(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """Files of a framework, or of the wheels of NVIDIA's that it loads, that two packages have written."""
    env, build = case.env, subject.build
    wheels = [package for package in env.packages if _is_nvidia(package)] if build.cuda else []
    pairs = list(shared_files(env, [*subject.layout.packages, *wheels]))
    for first, second, paths in pairs:
        wanted = _wanted(first, second, subject, case)
        other = second if wanted is first else first
        lost = [path for path in paths if env.owner(path) is not wanted or not path.exists()]
        holder = other if lost else wanted
        message = f"{first} and {second} own the same files, and those of {holder.name} are in place."
        if first.manager != second.manager:
            message = f"pip has installed {wanted} over conda's {other}, so conda may undo or damage it."
        evidence = [f"Both list {paths[0]}" + (f" and {len(paths) - 1} more" if paths[1:] else "")]
        # Removing either deletes the shared files, so the one that stays is installed again.
        commands = (*case.commands.uninstall([other]), case.commands.reinstall(wanted))
        is_grave = bool(lost) and first.manager == second.manager and not case.for_cpu
        severity: Severity = case.gravity if is_grave else "warning"
        yield fault(CONFLICT, severity, message, evidence, Remedy(f"Keep only {wanted.name}.", commands))


def _wanted(
    first: ExaminedPackage, second: ExaminedPackage, subject: InstalledFramework, case: DoctorContext
) -> ExaminedPackage:
    """The one to keep: pip's over the remains of conda's, else that of the build, else that for the CUDA in use."""
    if first.manager != second.manager:
        return first if first.manager == "pip" else second
    if _is_nvidia(first):
        lines = [f"-cu{major(other.build.cuda)}" for other in case.subjects if other.build.cuda]
        return next((p for line in lines for p in (first, second) if p.name.endswith(line)), first)
    return second if second is subject.package else first


def lost_files(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """A framework whose own files are gone, as after removing a package that shared them."""
    for package in subject.layout.packages:
        gone = [path for path in package.libraries if not os.path.lexists(path)]
        patterns = [pattern for step in subject.habits.steps for pattern in step.files]
        needed = [path for path in gone if any(fnmatchcase(path.as_posix(), f"*/{pattern}") for pattern in patterns)]
        start = f"{subject.habits.module}/__init__.py"
        if start in package.files and not os.path.lexists(package.root / start):
            needed.append(package.root / start)
        if needed:
            evidence = [f"It lists {needed[0]}, which is not there"]
            again = Remedy(f"Install {package.name} again.", (case.commands.reinstall(package),))
            yield fault(
                "library-missing",
                "error",
                f"The package {package} has lost {listing(p.name for p in needed)}.",
                evidence,
                again,
            )


def _applying(package: ExaminedPackage, env: Environment) -> Iterator[Requirement]:
    system = {"linux": ("linux", "Linux"), "win": ("win32", "Windows")}.get(env.system, ("darwin", "Darwin"))
    python = {"python_version": env.python, "python_full_version": f"{env.python}.99"} if env.python else {}
    values = {"sys_platform": system[0], "platform_system": system[1], "extra": "", **python}
    for requirement in package.requires:
        with suppress(UndefinedComparison, UndefinedEnvironmentName, ValueError):
            if requirement.marker is None or requirement.marker.evaluate(values):
                yield requirement


def _breaks(package: ExaminedPackage | None, specifier: str) -> bool:
    return package is not None and package.release is not None and not matches(package.version, specifier)


def out_of_step(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """The parts of a framework that work only at one and the same release."""
    wheels = [p for p in subject.layout.packages if p.manager == "pip" and p.release]
    parts = [p for pattern in subject.habits.in_step for p in wheels if fnmatchcase(p.name, pattern)]
    if odd := [
        part
        for part in parts[1:]
        if part.release and parts[0].release and part.release.release != parts[0].release.release
    ]:
        message = f"{odd[0]} does not match {parts[0]}, so {subject.build.framework} leaves it out and runs on the CPU."
        command = case.commands.install(f"{part.name}=={parts[0].version}" for part in parts[1:])
        found = fault(
            CONFLICT,
            case.gravity,
            message,
            [f"Installed: {listing(parts)}"],
            Remedy("Install the same release of each.", (command,)),
        )
        yield case.restoring(found, *(part.name for part in parts))


def requirements(subject: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """Limits that the database knows of, and those that a framework declares on NumPy and on its own parts."""
    env, build = case.env, subject.build
    rows = [row for row in case.facts.framework(build.framework).constraints if row.scope.covers(build)]
    limits = [(*split_requirement(spec), "gpuenv's database", subject.package) for row in rows for spec in row.pypi]
    own = {"numpy", *(package.name for package in subject.layout.packages)}
    for package in (package for package in subject.layout.packages if package.manager == "pip"):
        named = [(canonicalize_name(r.name), str(r.specifier)) for r in _applying(package, env)]
        limits += [(name, specifier, "its metadata", package) for name, specifier in named if name in own]
    for name, specifier, origin, user in {
        limit[0]: limit for limit in reversed(limits) if _breaks(env.find(limit[0]), limit[1])
    }.values():
        found = env.find(name)
        assert found is not None
        # A limit that keeps out a whole major of NumPy is about its ABI. Others are often only a precaution.
        is_abi = name == "numpy" and not any(
            matches(f"{major(found.version)}.{minor}", specifier) for minor in range(40)
        )
        is_grave = is_abi or (name in own and name != "numpy")
        message = f"{user} needs {name}{specifier}, and {found.version} is installed."
        if is_abi:
            message = (
                f"{user} is not built for the ABI of NumPy {major(found.version)}, and {found.version} is installed."
            )
        remedy = Remedy(f"Install {name}{specifier}.", (case.commands.require(found, specifier),))
        evidence = [f"By {origin}, it needs {name}{specifier}"]
        yield case.restoring(
            fault(NUMPY_ABI if is_abi else CONFLICT, "error" if is_grave else "warning", message, evidence, remedy),
            name,
            user.name,
        )


def absent(family: Sequence[InstalledFramework], case: DoctorContext) -> Iterator[Fault]:
    """Python packages that a framework requires and that are not there, as after `pip install --no-deps`."""
    env = case.env
    infos = (info for site in env.sites for info in glob_or_empty(site.path, "*-info"))
    present = {canonicalize_name(info.stem.partition("-")[0]) for info in infos} | {p.name for p in env.packages}
    for package in (p for subject in family for p in subject.layout.packages if p.manager == "pip"):
        # NVIDIA's libraries may come from elsewhere, and the walk looks for them.
        lacking = [
            requirement
            for requirement in _applying(package, env)
            if (name := canonicalize_name(requirement.name)) not in present
            and not name.startswith(("nvidia-", "cuda-toolkit"))
            and not site_of(name.replace("-", "_"), env.sites)  # put there without metadata
        ]
        if lacking:
            names = [canonicalize_name(requirement.name) for requirement in lacking]
            # Every framework that requires NumPy imports it at once. Others may serve only one feature.
            severity: Severity = "error" if "numpy" in names else "warning"
            command = case.commands.install(f"{requirement.name}{requirement.specifier}" for requirement in lacking)
            message = f"{package} requires {listing(names)}, which {'are' if names[1:] else 'is'} not installed."
            evidence = [f"By its metadata, it needs {listing(lacking, 8)}"]
            found = fault("package-missing", severity, message, evidence, Remedy("Install them.", (command,)))
            yield case.restoring(found, *names)


def built_for_numpy_1(package: ExaminedPackage) -> Path | None:
    """A module that takes NumPy's C interface from its old place alone. Builds for NumPy 2 also name the new one."""
    modules = sorted((size or 0, path) for path, size in package.libraries.items() if not path.name.startswith("lib"))
    budget = _SAMPLED
    for size, path in modules:
        if (budget := budget - size) < 0:
            break
        data = b"".join(chunk for _, chunks in Files(()).stream([str(path)]) for chunk in chunks)
        if b"_ARRAY_API" in data and b"numpy._core" in data:
            break
        if b"_ARRAY_API" in data and b"numpy.core." in data:
            return path
    return None


def numpy_users(case: DoctorContext, told: bool) -> Iterator[Fault]:
    """Other packages that NumPy 2 cannot load. `told` is whether a framework has already been found to be one."""
    env, numpy = case.env, case.env.find("numpy")
    if told or numpy is None or numpy.release is None or numpy.release.major < 2:
        return
    known = {package for subject in case.subjects if subject.known for package in subject.layout.packages}
    users = (p for p in env.packages if p.manager == "pip" and p not in known and p.libraries and p.mentions("numpy"))
    old = {
        package: module
        for package in users
        if env.find(package.name) is package and (module := built_for_numpy_1(package))
    }
    if not old:
        return
    frameworks = [package for subject in case.subjects for package in subject.layout.packages]
    needed = {canonicalize_name(r.name) for package in frameworks for r in _applying(package, env)}
    severity: Severity = (
        "error" if any(package in frameworks or package.name in needed for package in old) else "warning"
    )
    message = f"{listing(old)} {'were' if len(old) > 1 else 'was'} built for NumPy 1, and {numpy.version} is installed."
    evidence = [f"{module} imports numpy.core alone" for module in old.values()]
    back = Remedy("Install NumPy 1.", (case.commands.require(numpy, "<2"),))
    forward = Remedy("Update them.", (case.commands.install(["--upgrade", *(package.name for package in old)]),))
    yield case.restoring(fault(NUMPY_ABI, severity, message, evidence, back, forward), "numpy", *(p.name for p in old))
