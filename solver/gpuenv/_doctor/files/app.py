"""Examining a program's folder: .NET output, or an application that bundles a framework's libraries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure
from gpuenv._catalog.database.load_steps import library_name
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, Severity, major, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.rules import judge_build, judge_host, judge_runtime
from gpuenv._doctor.files.app_libraries import AppLibraries
from gpuenv._doctor.files.dotnet import projects_of
from gpuenv._doctor.files.fix_commands import Invocation, ShellSyntax
from gpuenv._doctor.files.load_messages import (
    cuda_mismatch,
    cuda_wanted,
    cudnn_line,
    effect_of,
    evidence_of,
    host_has,
    is_cudnn,
    listing,
    number_in,
    rivals,
)
from gpuenv._doctor.files.remedies import fitting_build
from gpuenv._doctor.model import SEVERITIES, Examination, Fault, Remedy, as_fault, fault, folded, remedied


@dataclass(frozen=True)
class _AppChecks:
    bundle: AppLibraries
    host: Host
    asker: Invocation

    @property
    def build(self) -> Build:
        return self.bundle.build

    @property
    def subject(self) -> str:
        return " ".join(filter(None, (self.build.framework, self.bundle.version)))

    @cached_property
    def shell(self) -> ShellSyntax:
        return ShellSyntax(self.bundle.target[0], self.bundle.variables)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the program runs on a machine whose own folders cannot be seen from here."""
        is_windows = self.bundle.target[0] == "win"
        return not self.bundle.walk.process.windows_folders if is_windows else self.asker.described

    @property
    def origin(self) -> list[str]:
        for reference in self.bundle.references[:1]:
            through = f", through {' > '.join(reference.through)}" if reference.through else ""
            return [f"{reference.file.name} has {reference.name} {reference.version}{through}"]
        return []

    def faults(self) -> Iterator[Fault]:
        bundle = self.bundle
        if not bundle.provider and not self.build.cuda:
            yield self._cpu_only()
            return
        if len({reference.name.lower() == bundle.app.nuget_cpu.lower() for reference in bundle.references}) > 1:
            yield self._both_packages()
        walked = list(self._walked()) if bundle.provider else []
        yield from walked
        if self.build.cuda and self.host.gpus:
            for found in judge_build(self.build, self.host, bundle.facts):
                fitting = self._switching(self.build.cuda, None) if found.severity == "error" else None
                yield remedied(as_fault(found, *self.origin), fitting)
        if bundle.provider and bundle.references and not bundle.core:
            message = f"The folder has the CUDA provider of {self.subject} without its core library."
            remedy = Remedy("Build the program again.", (self.shell.line("dotnet", "build", *self._project),))
            yield fault("library-missing", "warning", message, self.origin, remedy)
        if not bundle.provider:
            message = f"{bundle.folder} has no built program, so only its version of {self.build.framework} was judged."
            yield fault(UNKNOWN, "warning", message, self.origin, Remedy("Name the folder that the build writes to."))
        if self.build.cuda and not any(found.severity != "info" for found in walked):
            yield from self._system_releases()

    def _system_releases(self) -> Iterator[Fault]:
        """Libraries of the right names may still be of a release that is too old."""
        loaded = self.bundle.walk.process.libraries
        own = {
            c.name
            for library in loaded
            if self.bundle.folder in library.path.parents and (c := self.bundle.loading.component(library.name))
        }
        installed = [*["cuda"] * bool(own - {CUDNN}), *[CUDNN] * (CUDNN in own)]
        for found in judge_runtime(self.build, self.host, self.bundle.facts, installed=installed):
            if found.code != "library-missing":
                fitting = self._switching(self.host.system_cuda or "0", self.host.system_cudnn)
                yield remedied(as_fault(replace(found, fix=None), *self.origin), fitting, self._environment())

    def _cpu_only(self) -> Fault:
        bundle = self.bundle
        message = f"The program has the CPU-only build of {self.subject}, so it runs on the CPU."
        evidence = [*self.origin, f"The folder has no {bundle.app.gpu[-1].strip('*.')} library"]
        if any(reference.name.lower() != bundle.app.nuget_cpu.lower() for reference in bundle.references):
            message = (
                f"The program refers to the GPU package of {self.subject}, but its CUDA library is not in the folder."
            )
            remedy = Remedy(
                "Build the program again, for x64.",
                (self.shell.line("dotnet", "build", *self._project, "--arch", "x64"),),
            )
            return fault("library-missing", "error", message, evidence, remedy)
        remedy = Remedy("Bundle the GPU build instead.")
        if bundle.references:
            direct = [self._dotnet("remove", bundle.app.nuget_cpu)] if not bundle.references[0].through else []
            add = self._dotnet("add", bundle.app.nuget_gpu, "--version", self.build.version)
            remedy = Remedy("Take the GPU package instead.", (*direct, add))
        return fault("cpu-build", "error", message, evidence, remedy)

    def _both_packages(self) -> Fault:
        gpu, cpu = self.bundle.references[0], self.bundle.references[-1]
        message = f"{cpu.name} and {gpu.name} both bring the core library, and the CPU's copy may be the one in place."
        evidence = [
            f"{cpu.file.name} has {cpu.name} {cpu.version}" + f", through {' > '.join(cpu.through)}" * bool(cpu.through)
        ]
        remedy = Remedy("Remove the CPU package.", (self._dotnet("remove", cpu.name),))
        if cpu.through:
            remedy = Remedy(f'Refer to {cpu.name} in the project file with ExcludeAssets="all".')
        return fault("package-conflict", "warning", message, evidence, remedy)

    @property
    def _project(self) -> list[Path]:
        return projects_of(self.bundle.folder)[:1]

    def _dotnet(self, action: str, *words: str) -> str:
        return self.shell.line("dotnet", action, *self._project, "package", *words)

    def _fault(
        self, code: str, message: str, problems: Sequence[LoadFailure], more: Sequence[str], *ways: Remedy | None
    ) -> Fault:
        severity: Severity = "warning" if all(problem.optional for problem in problems) else "error"
        found = fault(code, severity, message, [*evidence_of(problems), *more], *ways)
        library = self.bundle.provider if problems[0].late else self.bundle.core
        effect = effect_of(
            library.name if library else self.subject,
            [replace(p, late=False) for p in problems],
            severity,
            self.bundle.target[0],
        )
        return folded(found, [effect])

    def _walked(self) -> Iterator[Fault]:
        bundle, loading = self.bundle, self.bundle.loading
        problems = [p for p in bundle.walk.problems if not (self.is_elsewhere and host_has(p, self.host, loading))]
        held = [
            problem
            for problem in problems
            if problem.kind in ("missing", "architecture") and bundle.copy_of(problem.name)
        ]
        missing = [problem for problem in problems if problem.kind == "missing" and problem not in held]
        if wrong := [problem for problem in problems if problem.kind == "architecture" and problem not in held]:
            yield self._architecture(wrong)
        if nvidia := [problem for problem in missing if loading.component(problem.name)]:
            yield self._cuda(nvidia)
        if held:
            copies = [path for problem in held if (path := bundle.copy_of(problem.name))]
            message = f"The folder has {listing(path.name for path in copies)}, but not where the loader looks."
            command = self.shell.prepend(self.shell.library_path, (path.parent for path in copies))
            remedy = Remedy(f"Put their folder on {self.shell.library_path} before the program starts.", (command,))
            yield self._fault("library-missing", message, held, [f"There is {copies[0]}"], remedy)
        for problem in (problem for problem in problems if problem.kind in ("damaged", "version", "symbol")):
            state = "damaged" if problem.kind == "damaged" else f"too old for {self.subject}"
            way = self._environment() if loading.component(problem.name) else Remedy("Replace that file.")
            code = "library-damaged" if problem.kind == "damaged" else "library-too-old"
            yield self._fault(code, f"{problem.path} is {state}.", [problem], (), way)
        yield from self._others([problem for problem in missing if problem not in nvidia])

    def _others(self, problems: Sequence[LoadFailure]) -> Iterator[Fault]:
        loading = self.bundle.loading
        for common in dict.fromkeys(loading.package_of(problem.name) for problem in problems):
            group = [problem for problem in problems if loading.package_of(problem.name) is common]
            names = listing(problem.name for problem in group)
            remedy = Remedy(f"Put {names} beside the library that needs it.")
            if common and common.installer:
                remedy = Remedy(f"Install {common.name} from {common.installer}, or put its DLLs beside the program.")
            elif common:
                place = self.bundle.folder / common.conda
                create = self.shell.line(
                    self.shell.conda or "conda", "create", "-p", place, "-c", "conda-forge", common.conda
                )
                inner = place / ("Library/bin" if self.bundle.target[0] == "win" else "lib")
                remedy = Remedy(
                    f"Install {common.name}.", (create, self.shell.prepend(self.shell.library_path, [inner]))
                )
            what = f"{common.name} ({names})" if common else names
            if self.is_elsewhere and common and common.installer:  # which most machines have
                message = f"The program also needs {what}, which cannot be looked for from here."
                yield fault("not-checked", "info", message, (), remedy)
            else:
                yield self._fault(
                    "library-missing", f"{self.subject} needs {what}, which is not to be found.", group, (), remedy
                )

    def _architecture(self, problems: Sequence[LoadFailure]) -> Fault:
        bundle, machine = self.bundle, self.bundle.target[1]
        names = listing(problem.name for problem in problems)
        message = f"The program runs as {machine}, and its {names} is for {problems[0].detail}."
        remedy: Remedy | None = Remedy(f"Replace {names} with the {machine} build.")
        if machine == "x86":
            command = self.shell.line("dotnet", "build", *self._project, "--arch", "x64")
            remedy = Remedy(
                'Build the program for x64, and not with "Prefer 32-bit".', (command,) * bool(bundle.references)
            )
        elif bundle.loading.component(problems[0].name):
            remedy = self._environment()
        return self._fault(
            "wrong-architecture",
            message,
            problems,
            [f"{bundle.program} is built for {machine}"] * bool(bundle.program),
            remedy,
        )

    def _anywhere(self, name: str) -> Path | None:
        return self.bundle.copy_of(name) or self.bundle.walk.process.locate(name)

    def _cuda(self, problems: Sequence[LoadFailure]) -> Fault:
        loading, system = self.bundle.loading, self.bundle.target[0]
        names = [problem.name for problem in problems]
        wanted, told = self.build.cuda or cuda_wanted(names, loading) or "0", self.host.system_cuda
        others = [(cuda, path) for cuda, name in rivals(names, wanted, loading) if (path := self._anywhere(name))]
        cudnns = [
            path for parts in loading.parts if (path := self._anywhere(library_name(CUDNN, parts.version, system)))
        ]
        cudnn = number_in(cudnns[0].name) if cudnns else self.host.system_cudnn
        if others or (told and major(told) != major(wanted) and any(map(loading.cudas, names))):
            have = told if told and (not others or str(major(told)) == others[0][0]) else others[0][0]
            message = cuda_mismatch(self.subject, names, wanted, have)
            seen = f"There is {others[0][1]}" if others else f"The system has CUDA {told}"
            ways = self._switching(have, cudnn), self._environment()
            return self._fault("cuda-mismatch", message, problems, [seen, *self.origin], *ways)
        if cudnn and is_cudnn(names[0], loading) and str(major(cudnn)) != number_in(names[0]):
            message = f"{self.subject} is built for cuDNN {number_in(names[0])}, and the one at hand is {cudnn}."
            ways = self._switching(told or str(major(wanted)), cudnn), self._environment()
            return self._fault(
                "cudnn-mismatch", message, problems, [*(f"There is {p}" for p in cudnns), *self.origin], *ways
            )
        if self.is_elsewhere and not any(loading.component(path.name) for path in self.bundle.files):
            message = f"{self.subject} brings no CUDA of its own: this assumes that the machine has {listing(names)}."
            text = "Say what the machine has with --system-cuda and --system-cudnn, or run doctor there."
            return fault("library-missing", "warning", message, self.origin, Remedy(text), self._environment())
        message = f"{self.subject} needs {listing(names)}, which is not to be found."
        return self._fault("library-missing", message, problems, self.origin, self._environment())

    def _switching(self, cuda: str, cudnn: str | None) -> Remedy | None:
        """One way out: the package that fits this CUDA."""
        bundle = self.bundle
        build = fitting_build(self.build, cuda, cudnn, None, self.host, bundle.facts)
        if build is None or build.version == self.build.version:
            return None
        needs = f" and cuDNN {cudnn_line(build)}" if build.cudnn else ""
        text = f"Use {build.package} {build.version}, which is built for CUDA {major(build.cuda or '0')}{needs}."
        if not bundle.references:
            return Remedy(text)
        if through := [name for name in bundle.references[0].through if not name.startswith(bundle.app.nuget_gpu)]:
            text += f" A reference of your own overrides the one in {through[-1]}."
        return Remedy(text, (self._dotnet("add", bundle.app.nuget_gpu, "--version", build.version),))

    def _environment(self) -> Remedy | None:
        """The other way out: an environment with the CUDA that fits this package, made for the wheel most like it."""
        build = self.build
        alike = [
            other
            for other in self.bundle.facts.framework(build.framework).builds
            if (other.source, other.platform, other.yanked) == ("pypi", build.platform, False)
            and other.cuda
            and major(other.cuda) == major(build.cuda or "0")
            and (not build.cudnn or cudnn_line(other) == cudnn_line(build))
        ]
        wheel = max(
            alike, key=lambda other: (other.version == build.version, parse_version(other.version)), default=None
        )
        if wheel is None:
            return Remedy(
                f"Install CUDA {build.cuda} and cuDNN {build.cudnn}, and put them on {self.shell.library_path}."
            )
        name = f"cuda{major(wheel.cuda or '0')}"
        words = ("create", "-n", name, "--framework", f"{wheel.framework}=={wheel.version}", "--source", "pypi")
        text = (
            f"Make an environment with CUDA {major(wheel.cuda or '0')}, activate it, and start the program from there."
        )
        return Remedy(text, (self.shell.line(*self.asker.program.split(), *words),))


def _unexamined(bundle: AppLibraries) -> Iterator[Fault]:
    """The folder's other frameworks, whose loading is known only for an environment."""
    for habits in bundle.loading.frameworks.values():
        through = None if habits.app else habits.extended_through
        if path := next((path for path in bundle.files if through and through.fullmatch(path.name)), None):
            remedy = Remedy("Examine the environment that the program was bundled from, with -p.")
            message = f"The folder also holds {habits.name}, which was not examined."
            yield fault(UNKNOWN, "warning", message, [f"There is {path}"], remedy)


def examine_bundles(folder: Path, bundles: Sequence[AppLibraries], host: Host, asker: Invocation) -> Examination:
    if not bundles:
        message = f"{folder} holds no library of a framework that gpuenv can examine in a program's folder."
        remedy = Remedy("Name the folder that the program runs from. For a Python environment, use -p.")
        return Examination((fault(UNKNOWN, "warning", message, (), remedy),), kind="program")
    findings: list[Finding] = [*map(as_fault, judge_host(host, bundles[0].facts.cuda))]
    findings += [found for bundle in bundles for found in _AppChecks(bundle, host, asker).faults()]
    findings += _unexamined(bundles[0])
    if not host.gpus:
        text = "Describe the machine that it runs on with --gpu and --driver, or --host."
        findings.append(
            fault("no-gpu", "warning", "No GPU is at hand, so only the libraries were judged.", (), Remedy(text))
        )
    findings.sort(key=lambda found: SEVERITIES.index(found.severity))
    builds = tuple(bundle.build for bundle in bundles)
    return Examination(tuple(findings), builds, platform=bundles[0].target_platform, kind="program")
