"""Judging one GPU package: its code, its driver, its glibc, its libraries, its torch and its compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.gpu_packages.compilers import judge_compiler
from gpuenv._core.gpu_packages.environment import TORCH, Environment
from gpuenv._core.gpu_packages.identify import KnownPackage
from gpuenv._core.gpu_packages.inspection import NativeLibrary
from gpuenv._core.gpu_packages.libraries import judge_libraries
from gpuenv._core.gpu_packages.library_choice import Alternatives, needed_libraries, select_library, with_linked
from gpuenv._core.gpu_packages.pairing import declared_torch, joined, judge_pairing, torch_specifier
from gpuenv._core.gpu_packages.verdicts import NOT_JUDGED, PARTLY_JUDGED, PackageVerdict
from gpuenv._core.model import UNKNOWN, Build, CodeTarget, Finding, Host, first_error, parse_version, verdict_of
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.driver import MINOR_COMPATIBILITY, judge_driver, judge_system, unless_assumed
from gpuenv._core.nvidia.package_names import wheel_cuda_major
from gpuenv._core.nvidia.required_targets import required_code

PLACEHOLDER = "placeholder"
_BEST_FIRST = ("works", "caveat", "unknown", "fails")


def judge_package(known: KnownPackage, environment: Environment) -> PackageVerdict:
    """Judge a package by itself. What its neighbours make of that, and the advice on other releases, come later."""
    if known.is_placeholder:
        finding = Finding(PLACEHOLDER, "error", f"{known.label} is an empty placeholder, with no code in it.")
        return PackageVerdict(package=known.package, findings=(finding,))
    verdict = _judge_inspected(known, environment) if known.inspection else _judge_uninspected(known, environment)
    about_compiler, lacks = judge_compiler(known, verdict.cuda or _torch_cuda(known, environment), environment)
    about_gpu = list(_judge_accepted_gpus(known, environment.host))
    findings = [*about_gpu, *about_compiler]
    # That its code accepts no such GPU says it all.
    findings += [finding for finding in verdict.findings if not (about_gpu and finding.code == "gpu-too-old")]
    if first_error(findings):
        findings = [finding for finding in findings if finding.code not in (NOT_JUDGED, PARTLY_JUDGED)]
    findings = [unless_assumed(finding, environment.host) for finding in dict.fromkeys(findings)]
    specifiers = [specifier for specifier in (verdict.torch, declared_torch(known)) if specifier is not None]
    torch = joined(specifiers) if specifiers else None
    if verdict.torch is not None and environment.torch is None:
        lacks.append(f"{'pytorch' if known.package.manager == 'conda' else TORCH}{torch}")
    return replace(verdict, findings=tuple(findings), lacks=(*verdict.lacks, *lacks), torch=torch)


def _judge_inspected(known: KnownPackage, environment: Environment) -> PackageVerdict:
    """Judge the libraries that a package needs, of each group of alternatives the one that fares best."""
    inspection = known.inspection
    assert inspection is not None
    groups = needed_libraries(inspection, known.profile)
    selected, findings = _select(known, environment)
    essential = [group[0] for group in groups if len(group) == 1] + selected
    chosen = [_best_of(group, known, environment) for group in groups if len(group) > 1]
    libraries: list[NativeLibrary] = []
    for library in (*essential, *chosen):
        libraries += [linked for linked in with_linked(library, inspection) if linked not in libraries]

    verdict = _judge_libraries(known, libraries, environment)
    findings += _judge_glibc(known, libraries, environment.host)
    findings += verdict.findings
    if not first_error(findings):
        findings += _judge_optional(known, libraries, environment)
    return replace(verdict, findings=tuple(findings), essential=tuple(library.path for library in essential))


def _judge_libraries(
    known: KnownPackage, libraries: Sequence[NativeLibrary], environment: Environment
) -> PackageVerdict:
    """Judge some libraries of a package, all of which must load."""
    cudas = [library.cuda for library in libraries if library.cuda]
    cuda = max(cudas, key=parse_version, default=None)
    findings = list(judge_pairing(known, libraries, environment))
    if cuda or any(library.code for library in libraries):
        code = required_code(tuple(library.code for library in libraries))
        findings += _judge_on_gpus(known, cuda, code, environment)
    report = judge_libraries(known, libraries, cuda, environment)
    return PackageVerdict(
        package=known.package,
        cuda=cuda,
        findings=(*findings, *report.findings),
        lacks=tuple(report.lacks),
        borrows=tuple(report.borrows),
        torch=torch_specifier(known, libraries),
    )


def _best_of(group: Alternatives, known: KnownPackage, environment: Environment) -> NativeLibrary:
    """Return the alternative that fares best, with the fewest libraries to add."""
    assert known.inspection is not None
    inspection = known.inspection

    def rank(library: NativeLibrary) -> tuple[int, int]:
        verdict = _judge_libraries(known, with_linked(library, inspection), environment)
        return _BEST_FIRST.index(verdict_of(verdict.findings)), len(verdict.lacks)

    return min(group, key=rank)


def _select(known: KnownPackage, environment: Environment) -> tuple[list[NativeLibrary], list[Finding]]:
    """Return the library that a package selects by torch's CUDA, if it does so, or else the reason why it has none."""
    assert known.inspection is not None
    torch = environment.torch
    if not known.profile.selected or not environment.host.gpus or (torch and torch.is_cpu):
        return [], []
    if torch is None or torch.cuda is None:
        message = f"{known.label} chooses its library by the CUDA of torch, which is not known here."
        return [], [Finding(NOT_JUDGED, "warning", message, "Name a release of torch beside it.")]
    selection = select_library(known.inspection, known.profile, torch.cuda)
    if selection.library:
        return [selection.library], []
    if not selection.offered:
        return [], []
    message = (
        f"{known.label} has no library for the CUDA {torch.cuda} of torch {torch.version}, "
        f"only for {', '.join(selection.offered)}."
    )
    return [], [Finding("cuda-mismatch", "error", message)]


def _judge_optional(
    known: KnownPackage, needed: Sequence[NativeLibrary], environment: Environment
) -> Iterator[Finding]:
    """Mention a package whose kernels are all optional, if none of them loads."""
    assert known.inspection is not None
    if needed or known.profile.essential != () or not environment.host.gpus:
        return
    errors = []
    for library in known.inspection.libraries:
        if library.code:
            errors.append(first_error(_judge_libraries(known, [library], environment).findings))
    if errors and errors[0] and all(errors):
        message = f"{errors[0].message} Those kernels are optional, and the rest of it works."
        yield Finding("optional-kernels", "info", message)


def _judge_uninspected(known: KnownPackage, environment: Environment) -> PackageVerdict:
    """Judge what a package's name, version and profile say, and warn that its binaries were not read."""
    profile, local = known.profile, known.local
    named_major = wheel_cuda_major(known.name)
    cuda = local.cuda or (str(named_major) if named_major and named_major < 100 else None)
    has_optional_kernels = profile.essential == () and not profile.one_of
    findings: list[Finding] = []
    if not has_optional_kernels:
        findings += judge_pairing(known, (), environment)
        code = (profile.targets,) if profile.targets else ()
        if cuda or code:
            findings += _judge_on_gpus(known, cuda, code, environment)
    if environment.host.gpus and not local.is_cpu:
        findings += _say_what_is_unread(known)
    return PackageVerdict(package=known.package, cuda=cuda, findings=tuple(findings), torch=torch_specifier(known, ()))


def _say_what_is_unread(known: KnownPackage) -> Iterator[Finding]:
    """Warn of a package whose GPU code is not known. One that is curated as holding none, or a compiler, is known."""
    profile, local = known.profile, known.local
    if profile.gpu_code is False or profile.compiler_cuda or (profile.essential == () and not profile.one_of):
        return
    fix = "`gpuenv lock` and `gpuenv create` read its files."
    if local.cuda and local.torch:
        message = f"{known.label} was judged by what its version says. Its GPU code was not read."
        yield Finding(PARTLY_JUDGED, "warning", message, fix)
    elif profile.targets:
        message = f"{known.label} was judged by what its source compiles for. The outcome depends on how it is built."
        yield Finding(PARTLY_JUDGED, "warning", message, "`gpuenv create` builds it, and reads the result.")
    elif known.package.is_source:
        message = f"{known.label} is built from source and may hold GPU code, which was not judged."
        yield Finding(NOT_JUDGED, "warning", message, "`gpuenv create` reads its files once it is built.")
    else:
        yield Finding(NOT_JUDGED, "warning", f"{known.label} may hold GPU code, and was not judged.", fix)


def _judge_on_gpus(
    known: KnownPackage, cuda: str | None, code: tuple[frozenset[CodeTarget], ...], environment: Environment
) -> Iterator[Finding]:
    """Judge GPU code and its CUDA by the rules for frameworks. Either may be absent, and `cuda` may be a bare major."""
    host, facts = environment.host, environment.facts
    if not host.gpus:
        return
    is_exact = cuda is not None and "." in cuda
    build = Build(known.name, "0", "pypi", host.platform, known.name, cuda=cuda, code=code)
    if cuda and not is_exact:
        build = replace(build, cuda=f"{cuda}.0")
    findings = list(judge_code(build, known.label, host, facts.cuda))
    if not code:
        findings = [finding for finding in findings if finding.code != UNKNOWN]
        if is_exact and not known.inspection:
            findings += on_each(with_gpus(host), lambda machine: _judge_too_new(known, build, machine, environment))
    if cuda:
        findings += judge_driver(build, known.label, host, facts.cuda)
    yield from (finding for finding in findings if finding.code != MINOR_COMPATIBILITY)


def _judge_too_new(known: KnownPackage, build: Build, machine: Host, environment: Environment) -> Iterator[Finding]:
    """Warn of a GPU of a generation that the CUDA of an unread wheel does not know."""
    architectures = environment.facts.cuda.architectures
    for gpu in dict.fromkeys(machine.gpus):
        if gpu.capability is None:
            continue
        firsts = [a.first_cuda or "0" for a in architectures for c in a.capabilities if c.major == gpu.capability.major]
        if firsts and all(parse_version(build.cuda or "0") < parse_version(first) for first in firsts):
            message = f"{known.label} is built with CUDA {build.cuda}, which cannot make native code for {gpu}."
            yield Finding("gpu-too-new", "warning", message, f"Use a build for CUDA {min(firsts)} or later.")


def _judge_glibc(known: KnownPackage, libraries: Sequence[NativeLibrary], host: Host) -> list[Finding]:
    """Judge the glibc that a package's tag promises, or that its libraries really need if that is later."""
    assert known.inspection is not None
    floors = [glibc for glibc in (known.inspection.glibc, *(library.glibc for library in libraries)) if glibc]
    if not floors or host.glibc is None:
        return []
    build = Build(known.name, "0", "pypi", host.platform, known.name, glibc=max(floors, key=parse_version))
    return list(judge_system(build, known.label, host))


def _judge_accepted_gpus(known: KnownPackage, host: Host) -> Iterator[Finding]:
    """Report a host with no GPU, or with one that is older than the package's Python code accepts."""
    if not host.gpus and known.profile.gpu_only:
        fix = "Describe the GPU with --gpu NAME --driver VERSION, or --host FILE."
        yield Finding("cpu-unsupported", "error", f"{known.label} cannot run without an NVIDIA GPU.", fix)
    oldest = known.profile.oldest_gpu
    if oldest is None:
        return

    def judge_on(machine: Host) -> Iterator[Finding]:
        for gpu in machine.gpus:
            if gpu.capability and gpu.capability < oldest:
                yield Finding("gpu-too-old", "error", f"{known.label} does not run on {gpu}: it starts at {oldest}.")

    yield from on_each(with_gpus(host), judge_on)


def _torch_cuda(known: KnownPackage, environment: Environment) -> str | None:
    """Return the CUDA of the torch that a package depends on, which its compiler has to match."""
    if environment.torch and TORCH in known.dependencies:
        return environment.torch.cuda
    return None
