"""What a walk's problems mean, in words that serve an environment and a program's folder alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure, real
from gpuenv._catalog.database.load_steps import Loading
from gpuenv._core.model import Build, Finding, Host, Severity, major
from gpuenv._core.nvidia.cudnn import CUDNN


def listing(words: Iterable[object], most: int = 4) -> str:
    """a, b and c."""
    texts = list(dict.fromkeys(map(str, words)))
    if len(texts) > most + 1:
        texts = [*texts[:most], f"{len(texts) - most} more"]
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def evidence_of(problems: Sequence[LoadFailure]) -> Iterator[str]:
    missing = [problem for problem in problems if problem.kind == "missing"]
    for importer in dict.fromkeys(problem.importer for problem in missing):
        names = [problem.name for problem in missing if problem.importer == importer]
        yield f"{importer.name if importer else 'It'} needs {listing(names, 12)}: not found"
    for problem in problems:
        user = problem.importer.name if problem.importer else ""
        if problem.kind == "architecture":
            yield f"{problem.path} is built for {problem.detail}"
        elif problem.kind == "damaged":
            yield f"{problem.path} cannot be loaded: {problem.detail}"
        elif problem.kind == "version":
            yield f"{user} needs version {problem.detail}, which {problem.path} lacks"
        elif problem.kind == "symbol":
            where = "no loaded library defines" if problem.path == problem.importer else f"{problem.path} lacks"
            yield f"{user} uses {problem.detail}, which {where}"


def effect_of(subject: object, problems: Sequence[LoadFailure], severity: Severity, system: str) -> Finding:
    """What the user sees of these problems."""
    numbers = {"missing": 126, "architecture": 193, "damaged": 193}
    number = f" (error {numbers[problems[0].kind]})" if system == "win" and problems[0].kind in numbers else ""
    if all(problem.optional for problem in problems):
        return Finding("library-missing", severity, f"{subject} fails in work that needs them, such as training.")
    if all(problem.late for problem in problems):
        message = f"{subject} fails when it first uses the GPU{number}, or goes on with the CPU."
        return Finding("gpu-unused", severity, message)
    return Finding("import-fails", severity, f"{subject} cannot be loaded{number}.")


def is_cudnn(name: str, loading: Loading) -> bool:
    component = loading.component(name)
    return component is not None and component.name == CUDNN


def host_has(problem: LoadFailure, host: Host, loading: Loading) -> bool:
    """Whether a host that cannot be looked at has a missing library, going by its description."""
    if problem.kind != "missing":
        return False
    if is_cudnn(problem.name, loading):
        return host.system_cudnn is not None and str(major(host.system_cudnn)) == number_in(problem.name)
    told = host.system_cuda
    return told is not None and bool({told, str(major(told))} & set(loading.cudas(problem.name)))


def cuda_wanted(names: Iterable[str], loading: Loading) -> str | None:
    """The CUDA that some file names point to: a major, or a minor before CUDA 11."""
    return next((cudas[0] for cudas in map(loading.cudas, names) if len(cudas) == 1), None)


def rivals(names: Iterable[str], cuda: str, loading: Loading) -> Iterator[tuple[str, str]]:
    """The names that the same libraries have in other CUDA releases, newest first, each with that release."""
    stems = {re.split(r"\.so|64_", name.lower())[0] for name in names}
    for other, files in loading.releases.items():
        for name in files if other not in (cuda, str(major(cuda))) else ():
            if re.split(r"\.so|64_", name.lower())[0] in stems and len(loading.cudas(name)) == 1:
                yield other, name


def cudnn_line(build: Build) -> str | None:
    """The major of cuDNN that a build loads."""
    floors = [clause.version for clause in SpecifierSet(build.cudnn or "") if clause.operator in ("==", ">=", "~=")]
    return floors[0].partition(".")[0] if floors else None


def cuda_mismatch(subject: object, names: Sequence[str], wanted: str, have: str) -> str:
    return f"{subject} needs CUDA {wanted} ({listing(sorted(names), 2)}), and the libraries at hand are of CUDA {have}."


def number_in(name: str) -> str:
    """9, of libcudnn_ops.so.9 or cudnn_ops64_9.dll."""
    found = re.search(r"(?:\.so\.|64_)(\d+)", name)
    return found[1] if found else ""


def version_in(path: Path, parts: int) -> str | None:
    """The release in the name of the file that a library's links lead to."""
    found = re.search(r"\.so\.(\d+(?:\.\d+){2,})$", real(path).name)
    return ".".join(found[1].split(".")[:parts]) if found else None
