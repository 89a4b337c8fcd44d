"""Trace the failures of a simulated load in a program's folder to their causes, and give a remedy for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure
from gpuenv._catalog.database.load_steps import Common
from gpuenv._core.model import Severity, major
from gpuenv._doctor.files.app_context import AppContext
from gpuenv._doctor.files.library_names import (
    cuda_needed,
    cudnn_file_names,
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
from gpuenv._doctor.files.load_simulation import group_failures, split_failures
from gpuenv._doctor.model import Fault, Remedy, make_fault, with_consequences


def app_library_faults(context: AppContext) -> Iterator[Fault]:
    """Yield the causes of the failures that a program would meet in loading its framework."""
    bundle = context.bundle
    failures = bundle.simulation.failures
    if context.runs_elsewhere:
        failures = [
            failure for failure in failures if not described_host_provides(failure, context.host, bundle.loading)
        ]
    unusable, rest = split_failures(failures, lambda failure: failure.kind in ("damaged", "version", "symbol"))
    misplaced, rest = split_failures(rest, lambda failure: bundle.loadable_copy(failure.name))
    wrong_architecture, missing = split_failures(rest, lambda failure: failure.kind == "architecture")
    missing_nvidia, missing_other = split_failures(missing, lambda failure: bundle.loading.component(failure.name))

    if wrong_architecture:
        yield _architecture_fault(wrong_architecture, context)
    if missing_nvidia:
        yield _mismatch_fault(missing_nvidia, context) or _missing_nvidia_fault(missing_nvidia, context)
    if misplaced:
        yield _misplaced_fault(misplaced, context)
    for failure in unusable:
        yield _unusable_fault(failure, context)
    by_package = group_failures(missing_other, lambda failure: bundle.loading.package_of(failure.name))
    for common, group in by_package.items():
        yield _missing_other_fault(common, group, context)


def _load_fault(
    code: str,
    message: str,
    failures: Sequence[LoadFailure],
    context: AppContext,
    *,
    evidence: Iterable[str] = (),
    remedies: Iterable[Remedy | None],
) -> Fault:
    """Return a fault with the evidence of some failures, and with the library that then fails as its consequence."""
    bundle = context.bundle
    severity: Severity = "warning" if all(failure.optional for failure in failures) else "error"
    fault = make_fault(code, severity, message, evidence=[*evidence_of(failures), *evidence], remedies=remedies)
    library = bundle.provider if failures[0].late else bundle.core
    # The provider is loaded late, but then it fails as a whole, and the program's error names it.
    at_once = [replace(failure, late=False) for failure in failures]
    effect = effect_of(library.name if library else bundle, at_once, severity, bundle.target.system)
    return with_consequences(fault, [effect])


def _architecture_fault(failures: Sequence[LoadFailure], context: AppContext) -> Fault:
    """Describe libraries for another processor than the program's."""
    bundle = context.bundle
    machine = bundle.target.machine
    names = join_names(names_of(failures))
    if machine == "x86":
        commands = (context.dotnet("build", "--arch", "x64"),) if bundle.references else ()
        remedy = Remedy('Build the program for x64, and not with "Prefer 32-bit".', commands)
    elif bundle.loading.component(failures[0].name):
        remedy = context.create_environment()
    else:
        remedy = Remedy(f"Replace {names} with the {machine} build.")
    message = f"The program runs as {machine}, and its {names} is for {failures[0].detail}."
    evidence = [f"{bundle.program} is built for {machine}"] if bundle.program else []
    return _load_fault("wrong-architecture", message, failures, context, evidence=evidence, remedies=[remedy])


def _mismatch_fault(failures: Sequence[LoadFailure], context: AppContext) -> Fault | None:
    """Describe missing libraries of NVIDIA's if those of another CUDA or cuDNN are at hand."""
    bundle = context.bundle
    loading = bundle.loading

    def locate(file_name: str) -> Path | None:
        return bundle.loadable_copy(file_name) or bundle.simulation.process.locate(file_name)

    names = names_of(failures)
    wanted_cuda = cuda_needed(bundle.build, names, loading)
    cudnn_files = [path for name in cudnn_file_names(loading, bundle.target.system) if (path := locate(name))]
    cudnn = major_in_name(cudnn_files[0].name) if cudnn_files else context.host.system_cudnn

    if other := find_other_cuda(names, wanted_cuda, context.host, loading, locate):
        code = "cuda-mismatch"
        message = cuda_mismatch_message(bundle, names, wanted=wanted_cuda, found=other.version)
        evidence = [other.evidence]
        cuda = other.version
    elif cudnn and is_cudnn(names[0], loading) and str(major(cudnn)) != major_in_name(names[0]):
        code = "cudnn-mismatch"
        message = cudnn_mismatch_message(bundle, wanted=major_in_name(names[0]), found=cudnn)
        evidence = [f"There is {path}" for path in cudnn_files]
        cuda = context.host.system_cuda or str(major(wanted_cuda))
    else:
        return None
    evidence += bundle.reference_evidence
    remedies = [context.switch_package(cuda, cudnn), context.create_environment()]
    return _load_fault(code, message, failures, context, evidence=evidence, remedies=remedies)


def _missing_nvidia_fault(failures: Sequence[LoadFailure], context: AppContext) -> Fault:
    """Describe missing libraries of NVIDIA's. It is a warning if they may well be on the machine that runs it."""
    bundle = context.bundle
    names = join_names(names_of(failures))
    evidence = bundle.reference_evidence
    create = context.create_environment()
    brings_cuda = any(bundle.loading.component(path.name) for path in bundle.files)
    if context.runs_elsewhere and not brings_cuda:
        message = f"{bundle} brings no CUDA of its own: this assumes that the machine has {names}."
        describe = Remedy("Say what the machine has with --system-cuda and --system-cudnn, or run doctor there.")
        return make_fault("library-missing", "warning", message, evidence=evidence, remedies=[describe, create])
    message = f"{bundle} needs {names}, which is not to be found."
    return _load_fault("library-missing", message, failures, context, evidence=evidence, remedies=[create])


def _misplaced_fault(failures: Sequence[LoadFailure], context: AppContext) -> Fault:
    """Describe libraries that the folder has where the loader does not look."""
    shell = context.shell
    copies = [path for failure in failures if (path := context.bundle.loadable_copy(failure.name))]
    message = f"The folder has {join_names(path.name for path in copies)}, but not where the loader looks."
    command = shell.prepend(shell.library_path, (path.parent for path in copies))
    remedy = Remedy(f"Put their folder on {shell.library_path} before the program starts.", (command,))
    evidence = [f"There is {copies[0]}"]
    return _load_fault("library-missing", message, failures, context, evidence=evidence, remedies=[remedy])


def _unusable_fault(failure: LoadFailure, context: AppContext) -> Fault:
    """Describe a library that is damaged or too old."""
    is_of_nvidia = context.bundle.loading.component(failure.name) is not None
    remedy = context.create_environment() if is_of_nvidia else Remedy("Replace that file.")
    if failure.kind == "damaged":
        return _load_fault("library-damaged", f"{failure.path} is damaged.", [failure], context, remedies=[remedy])
    message = f"{failure.path} is too old for {context.bundle}."
    return _load_fault("library-too-old", message, [failure], context, remedies=[remedy])


def _missing_other_fault(common: Common | None, failures: Sequence[LoadFailure], context: AppContext) -> Fault:
    """Describe missing libraries that are not NVIDIA's. `common` is the package that has them, if it is known."""
    names = join_names(names_of(failures))
    needed = f"{common.name} ({names})" if common else names
    if common is None:
        remedy = Remedy(f"Put {names} beside the library that needs it.")
    elif common.installer:
        remedy = Remedy(f"Install {common.name} from {common.installer}, or put its DLLs beside the program.")
        if context.runs_elsewhere:  # most machines have such a runtime
            message = f"The program also needs {needed}, which cannot be looked for from here."
            return make_fault("not-checked", "info", message, remedies=[remedy])
    else:
        commands = context.shell.borrow_library(context.bundle.folder / common.conda, common.conda)
        remedy = Remedy(f"Install {common.name}.", commands)
    message = f"{context.bundle} needs {needed}, which is not to be found."
    return _load_fault("library-missing", message, failures, context, remedies=[remedy])
