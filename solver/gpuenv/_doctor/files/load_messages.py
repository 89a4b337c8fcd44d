"""Word the failures of a simulated load, for an environment and a program's folder alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure
from gpuenv._core.model import Finding, Severity

_WINDOWS_ERRORS = {"missing": 126, "architecture": 193, "damaged": 193}


def join_names(items: Iterable[object], limit: int = 4) -> str:
    """Return "a, b and c", without repeats. Two or more items past the limit are only counted."""
    names = list(dict.fromkeys(map(str, items)))
    if len(names) > limit + 1:
        names = [*names[:limit], f"{len(names) - limit} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def names_of(failures: Iterable[LoadFailure]) -> list[str]:
    """Return the file name of the library that each failure is about."""
    return [failure.name for failure in failures]


def evidence_of(failures: Sequence[LoadFailure]) -> Iterator[str]:
    """Yield a line for each library that misses others, and then one for each failure of another kind."""
    missing_by_importer: dict[Path | None, list[str]] = {}
    for failure in failures:
        if failure.kind == "missing":
            missing_by_importer.setdefault(failure.importer, []).append(failure.name)
    for importer, names in missing_by_importer.items():
        yield f"{importer.name if importer else 'It'} needs {join_names(names, limit=12)}: not found"
    for failure in failures:
        if failure.kind != "missing":
            yield _describe_unusable(failure)


def _describe_unusable(failure: LoadFailure) -> str:
    """Say what is wrong with a library that was found."""
    if failure.kind == "architecture":
        return f"{failure.path} is built for {failure.detail}"
    if failure.kind == "damaged":
        return f"{failure.path} cannot be loaded: {failure.detail}"
    importer = failure.importer.name if failure.importer else ""
    if failure.kind == "version":
        return f"{importer} needs version {failure.detail}, which {failure.path} lacks"
    if failure.path == failure.importer:
        return f"{importer} uses {failure.detail}, which no loaded library defines"
    return f"{importer} uses {failure.detail}, which {failure.path} lacks"


def effect_of(what: object, failures: Sequence[LoadFailure], severity: Severity, system: str) -> Finding:
    """Return what the user sees of some failures. `what` is the framework, package or library that meets them."""
    if all(failure.optional for failure in failures):
        return Finding("library-missing", severity, f"{what} fails in work that needs them, such as training.")
    error = ""
    if system == "win" and failures[0].kind in _WINDOWS_ERRORS:
        error = f" (error {_WINDOWS_ERRORS[failures[0].kind]})"
    if all(failure.late for failure in failures):
        message = f"{what} fails when it first uses the GPU{error}, or goes on with the CPU."
        return Finding("gpu-unused", severity, message)
    return Finding("import-fails", severity, f"{what} cannot be loaded{error}.")


def cuda_mismatch_message(what: object, missing: Sequence[str], *, wanted: str, found: str) -> str:
    """Say that a build needs the libraries of another CUDA than the one at hand."""
    names = join_names(sorted(missing), limit=2)
    return f"{what} needs CUDA {wanted} ({names}), and the libraries at hand are of CUDA {found}."


def cudnn_mismatch_message(what: object, *, wanted: str, found: str) -> str:
    """Say that a build needs another major of cuDNN than the one at hand."""
    return f"{what} is built for cuDNN {wanted}, and the one at hand is {found}."
