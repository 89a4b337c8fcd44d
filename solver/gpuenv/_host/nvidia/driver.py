"""Asking the driver through NVML, the CUDA driver API and nvidia-smi, each in a child process."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from gpuenv._core.model import Capability, Gpu
from gpuenv._host import child
from gpuenv._host.machine import Machine
from gpuenv._host.nvidia import driver_child

DriverFault = Literal[
    "absent", "stub", "not-loaded", "no-device", "denied", "mismatch", "not-ready", "lost", "hung", "crashed", "failed"
]

# nvmlReturn_t in nvml.h. 13 is pynvml's answer for a library too old to have the call.
_NVML_FAULTS: dict[int, DriverFault] = {4: "denied", 9: "not-loaded", 13: "absent", 15: "lost", 18: "mismatch"}
# CUresult in cuda.h.
_CUDA_FAULTS: dict[int, DriverFault] = {
    34: "stub",
    100: "no-device",
    802: "not-ready",
    803: "mismatch",
    804: "mismatch",
}
_SMI_FAULTS: dict[str, DriverFault] = {
    "version mismatch": "mismatch",
    "couldn't communicate": "not-loaded",
    "couldn't find": "absent",
    "no devices were found": "no-device",
    "insufficient permissions": "denied",
    "gpu is lost": "lost",
    "unable to determine the device handle": "lost",
}
_WSL = "/usr/lib/wsl/lib"
DRIVER_VERSION = r"\d{3,4}\.\d+(?:\.\d+)?"


@dataclass(frozen=True)
class DriverReading:
    """What one probe learned. It may hold both facts and a fault."""

    probe: str
    fault: DriverFault | None = None
    detail: str = ""
    library: str | None = None
    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[Gpu, ...] = ()
    libcuda: str | None = None  # from NVML's probe: the CUDA version of the libcuda that the loader finds
    slices: tuple[int, ...] = ()  # for each GPU in MIG mode, how many instances it has


def _library_candidates(machine: Machine) -> dict[str, list[str]]:
    """Return the names and paths under which to try loading NVML and the CUDA driver library."""
    if machine.system == "win":
        system32 = machine.path(machine.environ.get("WINDIR", "C:/Windows")) / "System32"
        nvml = [str(folder / "nvml.dll") for folder in (system32, _windows_tools(machine))]
        return {"nvml": nvml, "cuda": [str(system32 / "nvcuda.dll")]}
    # Never the name without ".1", which is how a toolkit ships its stubs.
    candidates = {}
    for key, name in (("nvml", "libnvidia-ml.so.1"), ("cuda", "libcuda.so.1")):
        under_wsl = str(machine.path(_WSL) / name)
        candidates[key] = [name, under_wsl] if machine.use_loader else [under_wsl]
    return candidates


def _windows_tools(machine: Machine) -> Path:
    """Return the folder in which older Windows drivers put nvidia-smi and NVML."""
    return machine.path(machine.environ.get("PROGRAMFILES", "C:/Program Files")) / "NVIDIA Corporation" / "NVSMI"


def _run(machine: Machine, command: list[str]) -> child.ChildResult:
    """Run a probe so that it sees every GPU."""
    # Make CUDA list the same GPUs as NVML does, in the same order.
    environ = {name: value for name, value in machine.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return child.run(command, environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, machine.timeout)


def _abnormal_end(machine: Machine, status: int | None) -> tuple[DriverFault, str] | None:
    """Return the fault and its detail if a child hung or was killed."""
    if status is None:
        return "hung", f"no answer in {machine.timeout:g} seconds"
    if status < 0:
        return "crashed", f"signal {-status}"
    if status >= 0xC0000000:  # a Windows exception
        return "crashed", f"status {status:#x}"
    return None


def _cuda_text(number: int | None) -> str | None:
    """Return a version such as "12.4" for the driver's number 12040."""
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _gpu_from_child(name: str | None, capability: list[int] | None, memory: int | None) -> Gpu:
    """Return a GPU from the child's report of it, which has the memory in bytes."""
    known = Capability(*capability) if capability and capability[0] else None
    return Gpu(name or None, known, memory // 2**20 if memory else None)


def _parse_child_output(probe: str, output: str) -> tuple[DriverReading, int | None]:
    """Return the facts that `driver_child` printed, and the code of the driver's error if there was one."""
    facts: dict[str, Any] = {}
    gpus = []
    slices = []
    for line in output.splitlines():
        if not line.startswith(driver_child.MARK):
            continue
        with suppress(ValueError):  # a crash may cut the last line
            facts |= json.loads(line.removeprefix(driver_child.MARK))
        if "slices" in facts:
            slices.append(facts.pop("slices"))
        if gpu := facts.pop("gpu", None):
            gpus.append(_gpu_from_child(*gpu))
    driver = re.fullmatch(DRIVER_VERSION, facts.get("driver") or "")
    reading = DriverReading(
        probe,
        library=facts.get("library"),
        driver=driver[0] if driver else None,
        cuda=_cuda_text(facts.get("cuda")),
        gpus=tuple(gpus),
        libcuda=_cuda_text(facts.get("libcuda")),
        slices=tuple(slices),
    )
    return reading, facts.get("error")


def _ask(machine: Machine, probe: str, faults: dict[int, DriverFault], request: dict[str, Any]) -> DriverReading:
    """Run one probe of `driver_child`. `faults` gives the meaning of its error codes."""
    try:
        outcome = _run(machine, [sys.executable, "-I", "-S", driver_child.__file__, json.dumps(request)])
    except OSError as error:
        return DriverReading(probe, "failed", f"cannot start {sys.executable}: {error.strerror}")
    reading, code = _parse_child_output(probe, outcome.output)
    if end := _abnormal_end(machine, outcome.status):
        fault, detail = end
        return replace(reading, fault=fault, detail=detail)
    if outcome.status:
        return replace(reading, fault="crashed", detail=f"exit status {outcome.status}")
    if code:
        # NVML's stub answers as if no driver were loaded, but prints what it is.
        is_stub = "stubs" in Path(reading.library or "").parts or "stub library" in outcome.output
        fault = "stub" if is_stub else faults.get(code, "failed")
        return replace(reading, fault=fault, detail=f"error {code}", cuda=reading.cuda if reading.gpus else None)
    if reading.gpus:
        return reading
    return replace(reading, fault="no-device" if reading.library else "absent")


def ask_nvml(machine: Machine) -> DriverReading:
    """Ask NVML, the library behind nvidia-smi. It answers without starting CUDA."""
    bindings = find_spec("pynvml")
    if bindings is None or bindings.origin is None:
        return DriverReading("NVML", "absent")
    folder = Path(bindings.origin).parent
    if bindings.submodule_search_locations:  # it is a package, not a single module
        folder = folder.parent
    return _ask(
        machine, "NVML", _NVML_FAULTS, {"probe": "nvml", "bindings": str(folder), **_library_candidates(machine)}
    )


def ask_cuda(machine: Machine) -> DriverReading:
    """Start the CUDA driver API, as a framework would, and ask it."""
    return _ask(machine, "the CUDA driver library", _CUDA_FAULTS, {"probe": "cuda", **_library_candidates(machine)})


def ask_kernel_module(machine: Machine, files: list[Path]) -> DriverReading:
    """Read the GPUs' names from the kernel module's files about them."""
    return _ask(machine, "the kernel module", {}, {"probe": "kernel", "files": [str(file) for file in files]})


def smi_fault(output: str) -> DriverFault:
    """Return the fault that a complaint of nvidia-smi stands for."""
    return next((fault for words, fault in _SMI_FAULTS.items() if words in output.lower()), "failed")


def parse_smi(output: str) -> DriverReading:
    """Read rows of `name, driver, memory in MiB[, capability]`; without any, the complaint that was printed."""
    rows = re.findall(rf"^([^,\n]*), *({DRIVER_VERSION}), *([^,\n]*?)(?:, *([^,\n]*?))?[ \r]*$", output, re.MULTILINE)
    if not rows:
        complaint = next((line.strip().rstrip(".") for line in output.splitlines() if line.strip()), "no output")
        return DriverReading("nvidia-smi", smi_fault(output), complaint)
    gpus = tuple(
        Gpu(
            name.strip() if name.strip()[:1].isalnum() else None,  # not "[Unknown Error]"
            Capability.parse(capability) if re.fullmatch(r"[1-9]\d?\.\d", capability) else None,
            int(memory) if memory.isdecimal() else None,
        )
        for name, _, memory, capability in rows
    )
    return DriverReading("nvidia-smi", driver=rows[0][1], gpus=gpus)


def ask_smi(machine: Machine) -> DriverReading:
    """Run nvidia-smi, the last resort when the libraries cannot be loaded here."""
    usual = _windows_tools(machine) / "nvidia-smi.exe" if machine.system == "win" else machine.path(_WSL) / "nvidia-smi"
    program = machine.which("nvidia-smi") or (str(usual) if os.path.exists(usual) else None)
    if program is None:
        return DriverReading("nvidia-smi", "absent")
    for fields in ("name,driver_version,memory.total,compute_cap", "name,driver_version,memory.total"):
        try:
            outcome = _run(machine, [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"])
        except OSError:  # container runtimes leave an empty file in its place
            return DriverReading("nvidia-smi", "absent")
        if end := _abnormal_end(machine, outcome.status):
            return DriverReading("nvidia-smi", *end)
        if "compute_cap" not in outcome.output:  # driver 470 rejects the field by name
            break
    return parse_smi(outcome.output)
