"""From the problems of a walk through an environment to their causes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._catalog.database.load_steps import Common
from gpuenv._core.model import UNKNOWN, Severity, major
from gpuenv._core.rules import Stack
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.load_messages import (
    cuda_mismatch,
    cuda_wanted,
    effect_of,
    evidence_of,
    host_has,
    is_cudnn,
    listing,
    number_in,
    rivals,
)
from gpuenv._doctor.files.load_simulation import Walk
from gpuenv._doctor.files.packages import ExaminedPackage
from gpuenv._doctor.files.remedies import fitting_build, installing, other_build, supplying
from gpuenv._doctor.model import Fault, Remedy, fault, folded

MISSING = "library-missing"


@dataclass(frozen=True)
class LibraryFaults:
    case: DoctorContext
    subject: InstalledFramework
    walk: Walk

    def of(self, problems: Sequence[LoadFailure]) -> Iterator[Fault]:
        """Each problem goes to the first cause that explains it."""
        env, loading = self.case.env, self.case.loading
        told = [p for p in problems if self.case.asker.described and host_has(p, self.case.host, loading)]
        left = [problem for problem in problems if problem not in told or env.listed(problem.name)]

        def take(chosen: Sequence[LoadFailure]) -> list[LoadFailure]:
            left[:] = [problem for problem in left if problem not in chosen]
            return list(chosen)

        owners = {problem: owner for problem in left if (owner := self._damaged_owner(problem))}
        for owner in dict.fromkeys(owners.values()):
            yield self._damaged(owner, take([problem for problem in owners if owners[problem] is owner]))
        for problem in take([p for p in left if p.kind in ("version", "symbol")]):
            yield self._too_old(problem)
        if held := take([p for p in left if p.kind != "damaged" and self._copy(p.name)]):
            yield self._unreached(held)
        for problem in take([p for p in left if p.kind != "missing"]):
            yield self._unusable(problem)
        if nvidia := take([problem for problem in left if loading.component(problem.name)]):
            yield self._cuda(nvidia)
        if env.system == "win" and not self.walk.process.windows_folders:
            if left:
                message = (
                    f"Whether that Windows has {listing(problem.name for problem in left)} cannot be seen from here."
                )
                yield fault(
                    UNKNOWN if any(not loading.package_of(p.name) for p in left) else "not-checked", "info", message, ()
                )
            return
        for common in dict.fromkeys(loading.package_of(problem.name) for problem in list(left)):
            yield self._common(common, take([p for p in left if loading.package_of(p.name) is common]))

    def _fault(
        self, code: str, message: str, problems: Sequence[LoadFailure], more: Sequence[str], *remedies: Remedy | None
    ) -> Fault:
        severity: Severity = self.case.gravity if all(problem.late for problem in problems) else "error"
        severity = "warning" if all(problem.optional for problem in problems) else severity
        found = fault(code, severity, message, [*evidence_of(problems), *more], *remedies)
        return folded(found, [effect_of(self.subject, problems, severity, self.case.env.system)])

    def _damaged_owner(self, problem: LoadFailure) -> ExaminedPackage | None:
        """The package that once installed a sound copy."""
        env = self.case.env
        if problem.kind in ("damaged", "architecture") and problem.path:
            return env.owner(problem.path)
        gone = (path for path in env.listed(problem.name) if not path.exists())
        return next(map(env.owner, gone), None) if problem.kind == "missing" and not self._copy(problem.name) else None

    def _copy(self, name: str) -> Path | None:
        """A copy in the environment that would load."""
        process = self.walk.process
        for path in self.case.env.listed(name):
            linkage = process.disk.linkage(path)
            if isinstance(linkage, Linkage) and (linkage.system, linkage.machine) == (process.system, process.machine):
                return path
        return None

    def _damaged(self, owner: ExaminedPackage, problems: Sequence[LoadFailure]) -> Fault:
        names, kind = listing(problem.name for problem in problems), problems[0].kind
        code, state = {
            "missing": (MISSING, f"has lost {names}"),
            "damaged": ("library-damaged", f"has a damaged {names}"),
            "architecture": (
                "wrong-architecture",
                f"has a {names} for {problems[0].detail}, not {self.walk.process.machine}",
            ),
        }[kind]
        again = Remedy(f"Install {owner.name} again.", (self.case.commands.reinstall(owner, afresh=kind != "missing"),))
        return self._fault(code, f"The package {owner} {state}.", problems, (), again)

    def _unreached(self, problems: Sequence[LoadFailure]) -> Fault:
        shell = self.case.commands.shell
        copies = [path for problem in problems if (path := self._copy(problem.name))]
        folders = [path.parent for path in copies]
        # These libraries have needs of their own, which lie in the other wheels.
        folders += self.case.env.wheel_folders if set(folders) & set(self.case.env.wheel_folders) else []
        message = f"The environment has {listing(path.name for path in copies)}, but not where {self.subject} looks."
        text = f"Put their folders on {shell.library_path} before Python starts."
        remedy = Remedy(text, (shell.prepend(shell.library_path, folders),))
        return self._fault(MISSING, message, problems, [f"There is {copies[0]}"], remedy)

    def _unusable(self, problem: LoadFailure) -> Fault:
        """A file from elsewhere is all that the loader finds."""
        shell, folder = self.case.commands.shell, problem.path.parent if problem.path else Path()
        remedies = []
        if problem.kind == "damaged" and folder in self.walk.process.listed(shell.library_path):
            text = f"Take {folder} off {shell.library_path}."
            remedies.append(Remedy(text, (shell.without(shell.library_path, [folder]),)))
        if component := self.case.loading.component(problem.name):
            remedies += filter(None, [supplying(self.subject, [component], self.case)])
        machine = self.walk.process.machine
        remedies = remedies or [Remedy(f"Replace it with a sound {machine} copy.")]
        if problem.kind == "damaged":
            return self._fault("library-damaged", f"{problem.path} is damaged.", [problem], (), *remedies)
        message = f"The only {problem.name} to be found is for {problem.detail}, and Python is {machine}."
        return self._fault("wrong-architecture", message, [problem], (), *remedies)

    def _too_old(self, problem: LoadFailure) -> Fault:
        case, subject, shell = self.case, self.subject, self.case.commands.shell
        if problem.detail.startswith("GLIBC_"):
            message = f"{subject} needs glibc {problem.detail[6:]}, which is newer than this system's."
            return self._fault("glibc-too-old", message, [problem], (), other_build(subject, case))
        owner = case.env.owner(problem.path) if problem.path else None
        component, common = case.loading.component(problem.name), case.loading.package_of(problem.name)
        remedy = supplying(subject, [component], case) if component else None
        if owner and owner.manager == "conda" and not component:
            remedy = Remedy(f"Update {owner.name}.", (case.commands.conda("update", owner.name),))
        elif common and not owner and (copy := self._copy(problem.name)):
            remedy = Remedy("Have the environment's newer copy loaded first.", (shell.set("LD_PRELOAD", str(copy)),))
        elif common:
            remedy = self._providing(common)
        message = f"The {problem.name} {f'of {owner}' if owner else 'of the system'} is too old for {subject}."
        code = (
            "cudnn-mismatch"
            if is_cudnn(problem.name, case.loading)
            else "cuda-mismatch"
            if component
            else "library-too-old"
        )
        return case.restoring(self._fault(code, message, [problem], (), remedy), *([owner.name] if owner else []))

    def _cuda(self, problems: Sequence[LoadFailure]) -> Fault:
        case, subject, loading = self.case, self.subject, self.case.loading
        names = [problem.name for problem in problems]
        lacking = list(dict.fromkeys(filter(None, map(loading.component, names))))
        wanted = subject.build.cuda or cuda_wanted(names, loading) or "0"
        supply = supplying(subject, lacking, case)
        packages = [name for part in lacking for name in (part.package(wanted), part.conda, "cudatoolkit")]
        packages += [package.name for package in subject.layout.packages]
        others = [(cuda, path) for cuda, name in rivals(names, wanted, loading) if (path := self._anywhere(name))]
        told = case.host.system_cuda
        if others or (told and major(told) != major(wanted) and any(map(loading.cudas, names))):
            have = others[0][0] if others else str(told)
            have = told if told and str(major(told)) == have else have
            message = cuda_mismatch(subject, names, wanted, str(have))
            seen = [f"There is {others[0][1]}"] if others else [f"The system has CUDA {told}"]
            # Libraries in the environment are there for another framework, which a second CUDA could disturb.
            ways = [supply, self._switching(have)][:: -1 if others and case.env.holds(others[0][1]) else 1]
            found = self._fault("cuda-mismatch", message, problems, seen, *ways)
        elif other := self._other_cudnn(names):
            message = (
                f"{subject} is built for cuDNN {number_in(names[0])}, and the one at hand is {number_in(other.name)}."
            )
            found = self._fault("cudnn-mismatch", message, problems, [f"There is {other}"], supply)
        else:
            found = self._fault(
                MISSING, f"{subject} needs {listing(names)}, which nothing here provides.", problems, (), supply
            )
        return case.restoring(found, *packages)

    def _anywhere(self, name: str) -> Path | None:
        return self._copy(name) or self.walk.process.locate(name)

    def _other_cudnn(self, names: Sequence[str]) -> Path | None:
        if not all(is_cudnn(name, self.case.loading) for name in names) or "_" in names[0].replace("64_", ""):
            return None
        others = (names[0].replace(number_in(names[0]), parts.version) for parts in self.case.loading.parts)
        return next(filter(None, (self._anywhere(name) for name in others if name != names[0])), None)

    def _switching(self, cuda: str) -> Remedy | None:
        case = self.case
        build = fitting_build(self.subject.build, cuda, None, case.env.python, case.host, case.facts)
        return installing(Stack((build,)), [self.subject], case) if build else None

    def _providing(self, common: Common) -> Remedy:
        """Without root: from conda, into the environment or else into a folder of its own."""
        case, shell = self.case, self.case.commands.shell
        text = f"Install {common.name}."
        if case.env.is_conda:
            return Remedy(text, (case.commands.conda("install", common.conda),))
        if common.installer and not shell.conda:
            return Remedy(f"Install {common.name} from {common.installer}.")
        folder = case.env.prefix / "etc" / common.conda
        create = shell.line(shell.conda or "conda", "create", "-p", folder, "-c", "conda-forge", common.conda)
        inner = "Library/bin" if case.env.system == "win" else "lib"
        text = f"Install {common.name} with the system's package manager, or without root with conda."
        return Remedy(text, (create, shell.prepend(shell.library_path, [folder / inner])))

    def _common(self, common: Common | None, problems: Sequence[LoadFailure]) -> Fault:
        names, subject = listing(problem.name for problem in problems), self.subject
        if common:
            message = f"{subject} needs {common.name} ({names}), which is not installed."
            return self._fault(MISSING, message, problems, (), self._providing(common))
        owner = self.case.env.owner(problems[0].importer) if problems[0].importer else None
        if owner and owner.manager == "conda":
            spec = f"{owner.name}={owner.version}={owner.build}"
            remedy = Remedy(f"Install what {owner.name} depends on.", (self.case.commands.conda("install", spec),))
        else:
            remedy = Remedy(f"Install {names}, and put its folder on {self.case.commands.shell.library_path}.")
        found = self._fault(MISSING, f"{subject} needs {names}, which nothing here provides.", problems, (), remedy)
        return self.case.restoring(found, *self.case.drift)


def if_called(found: Fault, call: str) -> Fault:
    """The same fault, where a call in the program would get round it."""
    message = f"{found.message[:-1]} unless the program calls {call}."
    effects = tuple(
        replace(e, severity="warning", message=f"Without that call, {e.message}") for e in found.consequences
    )
    ways = (*found.remedies, Remedy(f"Call {call} before the first use of the GPU."))
    return replace(fault(found.code, "warning", message, found.evidence, *ways), consequences=effects)
