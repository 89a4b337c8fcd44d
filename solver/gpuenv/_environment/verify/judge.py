"""From the steps of a self-test to findings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuenv._core.model import Finding
from gpuenv._environment.verify.run import SelfTestStep

NOT_TESTED = "gpu-not-tested"
_CAUSES = (
    (r"driver .*(too old|insufficient)", "driver-too-old"),
    (r"unsupported toolchain|UNSUPPORTED_PTX", "ptx-too-new"),
    (r"cannot open shared object|DLL load failed|WinError 126|libdevice not found", "library-missing"),
)
_STEPS = {
    "import": "cannot be imported",
    "devices": "cannot use the GPU",
    "libraries": "failed while loading its CUDA libraries",
    "exit": "crashed on exit",
}
_FIXES = {
    "together": "Each framework works alone. Import them in another order, or use an environment for each.",
    "nccl": "Each GPU works alone. Run with NCCL_DEBUG=INFO to see more, or choose one with CUDA_VISIBLE_DEVICES.",
}


def _brief(error: str) -> str:
    """Frameworks put the cause first or last, with advice or a stack in between."""
    text = " ".join(error.split())
    return text if len(text) <= 600 else f"{text[:350]} [...] {text[-250:]}"


def lacks_driver(step: SelfTestStep) -> bool:
    """Some builds are linked with the driver's library, and cannot even be imported without it."""
    return step.name == "import" and "libcuda.so.1: cannot open" in (step.error or "")


def failure(step: SelfTestStep, place: str) -> Finding:
    error = step.error or ""
    code = next((code for pattern, code in _CAUSES if re.search(pattern, error, re.IGNORECASE)), "verify-failed")
    fix = _FIXES.get(step.job)
    if "out of memory" in error:
        fix = "Close the programs that hold GPU memory, then verify again."
    what = _STEPS.get(step.name, f"failed the {step.name} on {place}")
    beside = " in one process with the other frameworks" if step.job == "together" else ""
    return Finding(code, "error", f"{step.framework} {what}{beside}: {_brief(error)}", fix)


def _inside(path: Path, prefix: Path) -> bool:
    return prefix in path.parents or prefix.resolve() in path.resolve().parents


def judge_build(name: str, about: Mapping[str, Any], prefix: Path, *, wants_gpu: bool) -> Iterator[Finding]:
    if not _inside(Path(about["file"]), prefix):
        message = f"{name} was imported from {about['file']}, outside the environment."
        yield Finding("library-shadowed", "warning", message, "Unset PYTHONPATH, or set PYTHONNOUSERSITE=1.")
    if wants_gpu and not about["cuda"]:
        yield Finding("cpu-build", "error", f"{name} {about['version']} is a CPU-only build.")


def judge_devices(name: str, devices: Sequence[object], visible: int | None) -> Iterator[Finding]:
    """`visible` is how many GPUs it should see, if that is known."""
    if not devices:
        yield Finding("verify-failed", "error", f"{name} sees no GPU, although the machine has one.")
    elif visible and len(devices) < visible:
        message = f"{name} sees only {len(devices)} of the {visible} GPUs, so the others were not tested."
        yield Finding(NOT_TESTED, "warning", message)


def _unreached(names: Sequence[str], prefix: Path) -> list[str]:
    """The folders of the environment that do hold one of these libraries."""
    places = ("lib", "lib/python*/site-packages/nvidia/*/lib")
    found = (path for place in places for name in names for path in prefix.glob(f"{place}/{name}*"))
    return sorted({str(path.parent.resolve()) for path in found})


def judge_libraries(name: str, loaded: Mapping[str, Any], prefix: Path, *, wants_gpu: bool) -> Iterator[Finding]:
    if missing := loaded["missing"]:
        told = [lib if why == "not found" else f"{lib} ({_brief(why)[-160:]})" for lib, why in missing.items()]
        fix = "Make an environment that has them with gpuenv create."
        if folders := _unreached(list(missing), prefix):
            fix = (
                f"The environment has copies that {name} does not look for. Add {':'.join(folders)} to LD_LIBRARY_PATH."
            )
        message = f"{name} cannot load {', '.join(told)}."
        yield Finding("library-missing", "error" if wants_gpu else "warning", message, fix)
    if outside := [path for path in loaded["paths"] if not _inside(Path(path), prefix)]:
        more = f" and {len(outside) - 3} more" if len(outside) > 3 else ""
        message = f"{name} loads CUDA libraries from outside the environment: {', '.join(outside[:3])}{more}."
        variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
        fix = f"Install them in the environment; if it has them, take the other folder off {variable}."
        yield Finding("library-shadowed", "warning", message, fix)
