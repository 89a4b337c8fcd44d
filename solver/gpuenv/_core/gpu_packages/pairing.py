"""The rule that an extension of torch is beside the torch that it was built for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpuenv._core.gpu_packages.environment import TORCH, Environment, Torch
from gpuenv._core.gpu_packages.identify import KnownPackage
from gpuenv._core.gpu_packages.inspection import NativeLibrary
from gpuenv._core.gpu_packages.profile import Abi
from gpuenv._core.model import Finding, Severity, major, matches, parse_version

TORCH_MISMATCH = "torch-mismatch"
_OF_CUDA_TORCH = re.compile(r"(lib)?(torch|c10)_cuda\.(so|dll)")


def torch_specifier(known: KnownPackage, libraries: Sequence[NativeLibrary]) -> str | None:
    """Return the releases of torch that some libraries of a package load with, or None if they do not use torch."""
    if known.profile.torch is not None and known.package.manager == "pip":
        return known.profile.torch
    if known.local.torch:
        return f"=={known.local.torch}.*"
    measured = [library.torch for library in libraries if library.torch is not None]
    return joined(measured) if measured else None


def declared_torch(known: KnownPackage) -> str | None:
    """Return the specifier of a package's own requirement on torch, or None if it has none."""
    declared = [specifier for name, specifier in known.requirements if name == TORCH]
    return joined(declared) if declared else None


def joined(specifiers: Sequence[str]) -> str:
    """Join specifiers into one that holds where all of them do."""
    return ",".join(dict.fromkeys(clause for text in specifiers for clause in text.split(",") if clause))


def judge_pairing(
    known: KnownPackage, libraries: Sequence[NativeLibrary], environment: Environment
) -> Iterator[Finding]:
    """Judge some libraries of a package against the environment's torch: its release, and its kind of build."""
    specifier = torch_specifier(known, libraries)
    declared = declared_torch(known)
    torch = environment.torch
    if torch is None:
        if specifier is not None and declared is None:
            message = f"{known.label} is an extension of torch, which is not installed with it."
            yield Finding(TORCH_MISMATCH, "error", message, f"Add torch{specifier}.")
        return
    # A nightly or a release candidate counts as the release that it leads to.
    version = parse_version(torch.version).base_version if torch.version else None
    if version and declared and not matches(version, declared):
        message = f"{known.label} requires torch{declared}, not {torch.version}."
        yield Finding("package-conflict", "error", message)
    elif version and specifier and not matches(version, specifier):
        if _is_estimated(known, libraries, version, environment):
            message = f"{known.label} seems to be built for {_described(specifier)}, and may not load with {version}."
            yield Finding(TORCH_MISMATCH, "warning", message, f"Use torch{specifier}.")
        else:
            message = f"{known.label} is built for {_described(specifier)}, and does not load with torch {version}."
            yield Finding(TORCH_MISMATCH, "error", message)
    else:
        yield from _judge_kind_of_build(known, libraries, torch, environment)


def _judge_kind_of_build(
    known: KnownPackage, libraries: Sequence[NativeLibrary], torch: Torch, environment: Environment
) -> Iterator[Finding]:
    """Judge an extension beside a torch of the right release: for a CPU, for another CUDA or with another ABI."""
    host = environment.host
    if torch.is_cpu and _needs_cuda_torch(known, libraries):
        message = f"{known.label} is built for a CUDA build of torch, and torch {torch.version} is a CPU build."
        severity: Severity = "error" if host.gpus or known.needs_gpu(host) else "warning"
        yield Finding(TORCH_MISMATCH, severity, message, "Use builds of both for the same device.")
    elif _is_for_other_cuda(known, torch.cuda):
        message = f"{known.label} is built for CUDA {known.local.cuda}, and torch {torch.version} for {torch.cuda}."
        yield Finding("cuda-mismatch", "error", message)
    measured = {library.torch_abi for library in libraries if library.torch_abi}
    abis: set[Abi | None] = {*measured} if known.inspection else {known.local.abi}
    if environment.torch_abi and (other := abis - {None, environment.torch_abi}):
        abi = other.pop()
        message = f"{known.label} is built for the {abi} ABI of C++, and this torch {torch.version} for the other."
        # A version that claims the old ABI is no proof: a build takes that of its torch, whatever it is called.
        severity = "error" if measured or abi == "cxx11" else "warning"
        yield Finding(TORCH_MISMATCH, severity, message, f"Use its build for the {environment.torch_abi} ABI.")


def _is_estimated(
    known: KnownPackage, libraries: Sequence[NativeLibrary], torch: str, environment: Environment
) -> bool:
    """Tell whether only an estimate rules out a torch. The same release for another platform may have the proof."""
    if known.profile.torch is not None or known.local.torch or known.inspection is None:
        return False
    estimates = {library.torch for library in libraries if library.is_torch_estimated}
    rows = [row for row in environment.facts.inspections(known.name) if row.version == known.inspection.version]
    elsewhere = [library for row in rows for library in row.libraries if library.torch in estimates]
    proven = [library.torch for library in (*libraries, *elsewhere) if library.torch and not library.is_torch_estimated]
    return all(matches(torch, specifier) for specifier in proven)


def _described(specifier: str) -> str:
    """Return "torch 2.5" for the specifier of one minor release, and else the requirement."""
    minor = re.fullmatch(r"==(\d+\.\d+)\.\*", specifier)
    return f"torch {minor[1]}" if minor else f"torch{specifier}"


def _needs_cuda_torch(known: KnownPackage, libraries: Sequence[NativeLibrary]) -> bool:
    """Tell whether a package links the libraries that only a CUDA build of torch has."""
    if known.inspection is None:
        return bool(known.local.cuda and known.local.torch)
    return any(_OF_CUDA_TORCH.fullmatch(name) for library in libraries for name in library.links)


def _is_for_other_cuda(known: KnownPackage, cuda: str | None) -> bool:
    """Tell whether the version of an extension that was not read names another CUDA major than its torch has."""
    is_extension = known.local.torch or known.profile.torch or known.profile.on_torch_index
    if known.inspection or not is_extension or not known.local.cuda or not cuda:
        return False
    return major(known.local.cuda) != major(cuda)
