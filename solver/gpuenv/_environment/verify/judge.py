"""Turning the steps of a self-test into findings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuenv._core.model import Finding
from gpuenv._environment.verify.run import SelfTestStep

NOT_TESTED = "gpu-not-tested"
_CODES_BY_ERROR = (
    (r"driver .*(too old|insufficient)", "driver-too-old"),
    (r"unsupported toolchain|UNSUPPORTED_PTX", "ptx-too-new"),
    (r"cannot open shared object|DLL load failed|WinError 126|libdevice not found", "library-missing"),
)
_FAILURES_BY_STEP = {
    "import": "cannot be imported",
    "devices": "cannot use the GPU",
    "libraries": "failed while loading its CUDA libraries",
    "exit": "crashed on exit",
}
_FIXES_BY_JOB = {
    "together": "Each framework works alone. Import them in another order, or use an environment for each.",
    "nccl": "Each GPU works alone. Run with NCCL_DEBUG=INFO to see more, or choose one with CUDA_VISIBLE_DEVICES.",
}


def shortened(error: str) -> str:
    """Shorten an error to its two ends: frameworks put the cause first or last, with advice or a stack in between."""
    text = " ".join(error.split())
    return text if len(text) <= 600 else f"{text[:350]} [...] {text[-250:]}"


def lacks_driver(step: SelfTestStep) -> bool:
    """Tell whether an import failed for want of the driver's library, which some builds are linked with."""
    return step.name == "import" and "libcuda.so.1: cannot open" in (step.error or "")


def failure(step: SelfTestStep, place: str) -> Finding:
    """Return the error for a step that failed. `place` says where it ran, such as "the CPU"."""
    error = step.error or ""
    code = next(
        (code for pattern, code in _CODES_BY_ERROR if re.search(pattern, error, re.IGNORECASE)), "verify-failed"
    )
    fix = _FIXES_BY_JOB.get(step.job)
    if "out of memory" in error:
        fix = "Close the programs that hold GPU memory, then verify again."
    what = _FAILURES_BY_STEP.get(step.name, f"failed the {step.name} on {place}")
    if step.is_load:
        what = f"cannot {step.name}"
    beside = " in one process with the other frameworks" if step.job == "together" else ""
    return Finding(code, "error", f"{step.framework} {what}{beside}: {shortened(error)}", fix)


def _is_inside(path: Path, prefix: Path) -> bool:
    return prefix in path.parents or prefix.resolve() in path.resolve().parents


def judge_build(name: str, build: Mapping[str, Any], prefix: Path, *, wants_gpu: bool) -> Iterator[Finding]:
    """Yield findings if a framework was imported from outside the environment, or is a CPU build."""
    if not _is_inside(Path(build["file"]), prefix):
        message = f"{name} was imported from {build['file']}, outside the environment."
        yield Finding("library-shadowed", "warning", message, "Unset PYTHONPATH, or set PYTHONNOUSERSITE=1.")
    if wants_gpu and not build["cuda"]:
        yield Finding("cpu-build", "error", f"{name} {build['version']} is a CPU-only build.")


def judge_devices(name: str, devices: Sequence[object], visible: int | None) -> Iterator[Finding]:
    """Yield a finding if a framework misses GPUs. `visible` is how many it should see, if that is known."""
    if not devices:
        yield Finding("verify-failed", "error", f"{name} sees no GPU, although the machine has one.")
    elif visible and len(devices) < visible:
        message = f"{name} sees only {len(devices)} of the {visible} GPUs, so the others were not tested."
        yield Finding(NOT_TESTED, "warning", message)


def _folders_holding(names: Sequence[str], prefix: Path) -> list[str]:
    """Return the folders of the environment that do hold one of these libraries."""
    places = ("lib", "lib/python*/site-packages/nvidia/*/lib")
    found = (path for place in places for name in names for path in prefix.glob(f"{place}/{name}*"))
    return sorted({str(path.parent.resolve()) for path in found})


def _with_reason(library: str, reason: str) -> str:
    return library if reason == "not found" else f"{library} ({shortened(reason)[-160:]})"


def judge_libraries(name: str, loaded: Mapping[str, Any], prefix: Path, *, wants_gpu: bool) -> Iterator[Finding]:
    """Yield findings on the CUDA libraries that a framework cannot load, or loads from outside the environment."""
    if missing := loaded["missing"]:
        described = [_with_reason(library, reason) for library, reason in missing.items()]
        fix = "Make an environment that has them with gpuenv create."
        if folders := _folders_holding(list(missing), prefix):
            fix = (
                f"The environment has copies that {name} does not look for. Add {':'.join(folders)} to LD_LIBRARY_PATH."
            )
        message = f"{name} cannot load {', '.join(described)}."
        yield Finding("library-missing", "error" if wants_gpu else "warning", message, fix)
    if outside := [path for path in loaded["paths"] if not _is_inside(Path(path), prefix)]:
        more = f" and {len(outside) - 3} more" if len(outside) > 3 else ""
        message = f"{name} loads CUDA libraries from outside the environment: {', '.join(outside[:3])}{more}."
        variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
        fix = f"Install them in the environment; if it has them, take the other folder off {variable}."
        yield Finding("library-shadowed", "warning", message, fix)
