"""Trace the failures of a simulated load in an environment to their causes, and give a remedy for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._catalog.database.load_steps import Common
from gpuenv._core.model import UNKNOWN, Severity
from gpuenv._core.nvidia.library_files import Component
from gpuenv._core.nvidia.package_names import CONDA_TOOLKIT
from gpuenv._core.rules import Stack
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.cuda_remedies import install_libraries
from gpuenv._doctor.files.fix_commands import exact_conda_spec
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.library_names import (
    OtherCuda,
    cuda_needed,
    described_host_provides,
    find_other_cuda,
    is_cudnn,
    major_in_name,
)
from gpuenv._doctor.files.load_messages import (
    cuda_mismatch_message,
    cudnn_mismatch_message,
    effect_of,
    evidence_of,
    join_names,
    names_of,
)
from gpuenv._doctor.files.load_simulation import LoadSimulation, group_failures, split_failures
from gpuenv._doctor.files.remedies import build_for_cuda, install_stack, replace_family
from gpuenv._doctor.model import Fault, Remedy, make_fault, with_consequences
from gpuenv._environment.inventory import InstalledPackage

LIBRARY_MISSING = "library-missing"


@dataclass(frozen=True)
class LibraryFaults:
    """Explains the failures that one framework meets in one simulation."""

    framework: InstalledFramework
    simulation: LoadSimulation
    context: DoctorContext

    def explain(self, failures: Sequence[LoadFailure]) -> Iterator[Fault]:
        """Yield the causes of some failures. Each failure goes to the first cause below that explains it."""
        by_package = group_failures(filter(self._is_real, failures), self._broken_package)
        for package, group in by_package.items():
            if package:
                yield self._broken_package_fault(package, group)
        rest = by_package.get(None, [])

        too_old, rest = split_failures(rest, lambda failure: failure.kind in ("version", "symbol"))
        yield from map(self._too_old_fault, too_old)

        misplaced, rest = split_failures(
            rest, lambda failure: failure.kind != "damaged" and self._own_copy(failure.name)
        )
        if misplaced:
            yield self._misplaced_fault(misplaced)

        unusable, rest = split_failures(rest, lambda failure: failure.kind != "missing")
        yield from map(self._unusable_fault, unusable)

        of_nvidia, rest = split_failures(rest, lambda failure: self.context.loading.component(failure.name))
        if of_nvidia:
            yield self._missing_nvidia_fault(of_nvidia)

        if rest:
            yield from self._other_missing_faults(rest)

    def _is_real(self, failure: LoadFailure) -> bool:
        """Tell whether a failure would happen on the host too. A described host may have a CUDA that is not here."""
        context = self.context
        if not context.invocation.described or context.env.recorded_paths(failure.name):
            return True
        return not described_host_provides(failure, context.host, context.loading)

    def _fault(
        self,
        code: str,
        message: str,
        failures: Sequence[LoadFailure],
        *,
        evidence: Iterable[str] = (),
        remedies: Iterable[Remedy | None],
    ) -> Fault:
        """Return a fault with the evidence of some failures, and with what the user sees of them as its consequence."""
        severity: Severity = "error"
        if all(failure.optional for failure in failures):
            severity = "warning"
        elif all(failure.late for failure in failures):
            severity = self.context.gpu_fault_severity
        fault = make_fault(code, severity, message, evidence=[*evidence_of(failures), *evidence], remedies=remedies)
        return with_consequences(fault, [effect_of(self.framework, failures, severity, self.context.env.system)])

    def _own_copy(self, file_name: str) -> Path | None:
        """Return a copy of a library in the environment that would load, if the loader looked there."""
        process = self.simulation.process
        for path in self.context.env.recorded_paths(file_name):
            linkage = process.disk.linkage(path)
            if isinstance(linkage, Linkage) and (linkage.system, linkage.machine) == (process.system, process.machine):
                return path
        return None

    def _locate(self, file_name: str) -> Path | None:
        """Return a copy of a library in the environment or on the loader's paths."""
        return self._own_copy(file_name) or self.simulation.process.locate(file_name)

    def _broken_package(self, failure: LoadFailure) -> InstalledPackage | None:
        """Return the package that installed a library which has since been lost or damaged."""
        env = self.context.env
        if failure.kind in ("damaged", "architecture") and failure.path:
            return env.owner(failure.path)
        if failure.kind == "missing" and not self._own_copy(failure.name):
            for path in env.recorded_paths(failure.name):
                if not path.exists():
                    return env.owner(path)
        return None

    def _broken_package_fault(self, package: InstalledPackage, failures: Sequence[LoadFailure]) -> Fault:
        """Describe a package whose libraries are lost, damaged or for another processor."""
        names = join_names(names_of(failures))
        first = failures[0]
        if first.kind == "missing":
            code = LIBRARY_MISSING
            state = f"has lost {names}"
        elif first.kind == "damaged":
            code = "library-damaged"
            state = f"has a damaged {names}"
        else:
            code = "wrong-architecture"
            state = f"has a {names} for {first.detail}, not {self.simulation.process.machine}"
        command = self.context.commands.reinstall(package, bypass_cache=first.kind != "missing")
        remedy = Remedy(f"Install {package.name} again.", (command,))
        return self._fault(code, f"The package {package} {state}.", failures, remedies=[remedy])

    def _too_old_fault(self, failure: LoadFailure) -> Fault:
        """Describe a library that lacks a symbol, or a symbol version, that another one needs."""
        context = self.context
        if failure.detail.startswith("GLIBC_"):
            glibc = failure.detail.removeprefix("GLIBC_")
            message = f"{self.framework} needs glibc {glibc}, which is newer than this system's."
            return self._fault("glibc-too-old", message, [failure], remedies=[replace_family(self.framework, context)])
        if is_cudnn(failure.name, context.loading):
            code = "cudnn-mismatch"
        elif context.loading.component(failure.name):
            code = "cuda-mismatch"
        else:
            code = "library-too-old"
        owner = context.env.owner(failure.path) if failure.path else None
        message = f"The {failure.name} of {owner or 'the system'} is too old for {self.framework}."
        fault = self._fault(code, message, [failure], remedies=[self._newer_copy_remedy(failure.name, owner)])
        return context.prefer_restoring_lock(fault, owner.name) if owner else fault

    def _newer_copy_remedy(self, file_name: str, owner: InstalledPackage | None) -> Remedy | None:
        """Return the remedy for a library that is too old. `owner` is its package, unless it is the system's."""
        context = self.context
        if component := context.loading.component(file_name):
            return install_libraries(self.framework, [component], context)
        if owner and owner.manager == "conda":
            return Remedy(f"Update {owner.name}.", (context.commands.conda("update", owner.name),))
        common = context.loading.package_of(file_name)
        if common is None:
            return None
        if owner is None and (copy := self._own_copy(file_name)):
            return Remedy(
                "Have the environment's newer copy loaded first.", (context.shell.set("LD_PRELOAD", str(copy)),)
            )
        return self._install_common(common)

    def _misplaced_fault(self, failures: Sequence[LoadFailure]) -> Fault:
        """Describe libraries that the environment has in folders where the loader does not look."""
        shell = self.context.shell
        copies = [path for failure in failures if (path := self._own_copy(failure.name))]
        folders = [path.parent for path in copies]
        wheel_folders = self.context.env.nvidia_wheel_folders
        if any(folder in wheel_folders for folder in folders):
            folders += wheel_folders  # these libraries have needs of their own, which lie in the other wheels
        names = join_names(path.name for path in copies)
        message = f"The environment has {names}, but not where {self.framework} looks."
        text = f"Put their folders on {shell.library_path} before Python starts."
        remedy = Remedy(text, (shell.prepend(shell.library_path, folders),))
        return self._fault(LIBRARY_MISSING, message, failures, evidence=[f"There is {copies[0]}"], remedies=[remedy])

    def _unusable_fault(self, failure: LoadFailure) -> Fault:
        """Describe a library that no package installed, and that is damaged or for another processor."""
        shell = self.context.shell
        process = self.simulation.process
        remedies = []
        folder = failure.path.parent if failure.path else Path()
        if failure.kind == "damaged" and folder in process.listed(shell.library_path):
            command = shell.remove_from(shell.library_path, [folder])
            remedies.append(Remedy(f"Take {folder} off {shell.library_path}.", (command,)))
        component = self.context.loading.component(failure.name)
        if component and (remedy := install_libraries(self.framework, [component], self.context)):
            remedies.append(remedy)
        if not remedies:
            remedies.append(Remedy(f"Replace it with a sound {process.machine} copy."))
        if failure.kind == "damaged":
            return self._fault("library-damaged", f"{failure.path} is damaged.", [failure], remedies=remedies)
        message = f"The only {failure.name} to be found is for {failure.detail}, and Python is {process.machine}."
        return self._fault("wrong-architecture", message, [failure], remedies=remedies)

    def _missing_nvidia_fault(self, failures: Sequence[LoadFailure]) -> Fault:
        """Describe missing libraries of NVIDIA's: another CUDA is there, or another cuDNN, or none at all."""
        context = self.context
        names = names_of(failures)
        components = list(dict.fromkeys(filter(None, map(context.loading.component, names))))
        wanted = cuda_needed(self.framework.build, names, context.loading)
        install = install_libraries(self.framework, components, context)
        if other_cuda := find_other_cuda(names, wanted, context.host, context.loading, self._locate):
            fault = self._other_cuda_fault(failures, wanted, other_cuda, install)
        elif other_cudnn := self._find_other_cudnn(names):
            found = major_in_name(other_cudnn.name)
            message = cudnn_mismatch_message(self.framework, wanted=major_in_name(names[0]), found=found)
            evidence = [f"There is {other_cudnn}"]
            fault = self._fault("cudnn-mismatch", message, failures, evidence=evidence, remedies=[install])
        else:
            message = f"{self.framework} needs {join_names(names)}, which nothing here provides."
            fault = self._fault(LIBRARY_MISSING, message, failures, remedies=[install])
        return context.prefer_restoring_lock(fault, *self._packages_involved(components, wanted))

    def _packages_involved(self, components: Sequence[Component], cuda: str) -> list[str]:
        """Return the names of the packages that could supply some components, and of the framework's own."""
        names = []
        for component in components:
            names += [component.package(cuda), component.conda, CONDA_TOOLKIT]
        return names + [package.name for package in self.framework.files.packages]

    def _other_cuda_fault(
        self, failures: Sequence[LoadFailure], wanted: str, other: OtherCuda, install: Remedy | None
    ) -> Fault:
        """Describe a build for another CUDA than the one at hand. Either of the two can be changed."""
        context = self.context
        build = build_for_cuda(
            self.framework.build, other.version, context.host, context.facts, python=context.env.python
        )
        switch = install_stack(Stack((build,)), [self.framework], context) if build else None
        remedies = [install, switch]
        # Libraries in the environment are there for another framework, which a second CUDA could disturb.
        if other.library and context.env.contains(other.library):
            remedies = [switch, install]
        message = cuda_mismatch_message(self.framework, names_of(failures), wanted=wanted, found=other.version)
        return self._fault("cuda-mismatch", message, failures, evidence=[other.evidence], remedies=remedies)

    def _find_other_cudnn(self, missing: Sequence[str]) -> Path | None:
        """Return cuDNN of another major, if it is at hand and cuDNN's main library is what is missing."""
        loading = self.context.loading
        first = missing[0]
        is_part = "_" in first.replace("64_", "")  # such as libcudnn_ops.so.9
        if is_part or not all(is_cudnn(name, loading) for name in missing):
            return None
        for parts in loading.parts:
            name = first.replace(major_in_name(first), parts.version)
            if name != first and (path := self._locate(name)):
                return path
        return None

    def _other_missing_faults(self, failures: Sequence[LoadFailure]) -> Iterator[Fault]:
        """Describe missing libraries that are not NVIDIA's, in one fault for each package that would supply them."""
        by_package = group_failures(failures, lambda failure: self.context.loading.package_of(failure.name))
        if self.context.env.system == "win" and not self.simulation.process.windows_folders:
            message = f"Whether that Windows has {join_names(names_of(failures))} cannot be seen from here."
            yield make_fault(UNKNOWN if None in by_package else "not-checked", "info", message)
            return
        for common, group in by_package.items():
            if common is None:
                yield self._unknown_library_fault(group)
            else:
                message = (
                    f"{self.framework} needs {common.name} ({join_names(names_of(group))}), which is not installed."
                )
                yield self._fault(LIBRARY_MISSING, message, group, remedies=[self._install_common(common)])

    def _install_common(self, common: Common) -> Remedy:
        """Return the remedy that installs a common library, such as zlib, without root if possible."""
        context = self.context
        if context.env.is_conda:
            return Remedy(f"Install {common.name}.", (context.commands.conda_install(common.conda),))
        if common.installer and not context.shell.conda:
            return Remedy(f"Install {common.name} from {common.installer}.")
        text = f"Install {common.name} with the system's package manager, or without root with conda."
        return Remedy(text, context.shell.borrow_library(context.env.prefix / "etc" / common.conda, common.conda))

    def _unknown_library_fault(self, failures: Sequence[LoadFailure]) -> Fault:
        """Describe missing libraries for which no package is known."""
        context = self.context
        names = join_names(names_of(failures))
        importer = context.env.owner(failures[0].importer) if failures[0].importer else None
        if importer and importer.manager == "conda":
            command = context.commands.conda_install(exact_conda_spec(importer))
            remedy = Remedy(f"Install what {importer.name} depends on.", (command,))
        else:
            remedy = Remedy(f"Install {names}, and put its folder on {context.shell.library_path}.")
        message = f"{self.framework} needs {names}, which nothing here provides."
        fault = self._fault(LIBRARY_MISSING, message, failures, remedies=[remedy])
        return context.prefer_restoring_lock(fault, *context.drift)  # any package may have been the one that had them


def avoidable_by_call(fault: Fault, call: str) -> Fault:
    """Return a fault as a warning, since the program can get round it with a call such as `preload_dlls()`."""
    warning = make_fault(
        fault.code,
        "warning",
        f"{fault.message.removesuffix('.')} unless the program calls {call}.",
        evidence=fault.evidence,
        remedies=[*fault.remedies, Remedy(f"Call {call} before the first use of the GPU.")],
    )
    consequences = []
    for effect in fault.consequences:
        consequences.append(replace(effect, severity="warning", message=f"Without that call, {effect.message}"))
    return with_consequences(warning, consequences)
