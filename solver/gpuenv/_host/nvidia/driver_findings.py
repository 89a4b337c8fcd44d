"""Turning what the probes saw into findings. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gpuenv._core.fleet import HIDDEN, MIG, NO_GPU, OTHER_GPU
from gpuenv._core.model import Finding
from gpuenv._host.nvidia.driver import DRIVER_VERSION, DriverReading, Fault
from gpuenv._host.nvidia.gpu_names import ONLY_NVIDIA
from gpuenv._host.nvidia.kernel_module import Kernel

BROKEN = "driver-broken"

# Faults that only an installed driver can have, the most telling first.
_FAILURES: tuple[Fault, ...] = ("hung", "mismatch", "lost", "not-ready", "denied", "crashed", "failed")
_DESCRIBE = "describe the GPU machine with --gpu and --driver or with --host, or pass --cpu"
_CONTAINER_FIX = f"Start it with its GPUs (docker run --gpus all). To prepare an image, {_DESCRIBE}."


@dataclass(frozen=True)
class DriverSurvey:
    """Every probe's answer, in the order asked, and where the machine stands."""

    readings: Sequence[DriverReading]
    libcuda: DriverReading | None  # the CUDA driver API's answer, if NVML's left a reason to ask
    kernel: Kernel
    container: bool
    cuda_image: bool
    scheduler: bool
    wsl: bool = False
    jetson: bool = False
    adapter: str | None = None  # on Windows, the name of a display adapter of NVIDIA's

    def first(self, *faults: Fault) -> DriverReading | None:
        return next((reading for fault in faults for reading in self.readings if reading.fault == fault), None)


def diagnose(survey: DriverSurvey) -> tuple[tuple[Finding, ...], str | None]:
    """The findings, and the value of `Host.stands_in`."""
    if any(reading.gpus for reading in survey.readings):
        return tuple(_with_gpus(survey)), None
    kernel = survey.kernel
    if failed := survey.first("hung", "mismatch", "lost", "crashed"):
        return (failure(failed, kernel),), None
    if survey.jetson:
        message = "This is a Jetson, but CUDA does not start on it."
        fix = "Join the video group, and install JetPack's CUDA. Start a container with --runtime nvidia."
        return (Finding(BROKEN, "error", message, fix),), None
    if kernel.cards or kernel.information or kernel.has_devices:
        return _unreachable(survey)
    # Login nodes and images often carry the driver's libraries with no card for them, which only the bus can prove.
    if not kernel.sees_bus and (failed := survey.first(*_FAILURES, "not-loaded")):
        return (failure(failed, kernel),), None
    if survey.adapter:
        message = f"Windows lists an NVIDIA GPU as {survey.adapter!r}, but no NVIDIA driver answers for it."
        return (Finding(BROKEN, "error", message, "Install NVIDIA's driver and restart Windows."),), None
    if survey.cuda_image:
        message = "This is a CUDA container, and no GPU is visible in it."
        return (Finding(NO_GPU, "info", message, _CONTAINER_FIX),), "cuda-container"
    if survey.scheduler:
        message = "This machine has a cluster's scheduler and no NVIDIA GPU, so it is probably a login node."
        fix = "Run `gpuenv detect --json > host.json` in a GPU job and pass --host host.json; or pass --cpu."
        return (Finding(NO_GPU, "info", message, fix),), "login-node"
    fix = "To prepare for another machine, pass --gpu and --driver, or --host."
    if survey.wsl:
        fix = f"WSL2 takes its GPU from Windows: install NVIDIA's driver there, and none inside Linux. {fix}"
    return (Finding(NO_GPU, "info", "No NVIDIA GPU was found.", fix),), None


def other_gpu_note(names: Sequence[str], *, alone: bool) -> Finding | None:
    """`alone`: the machine has no NVIDIA GPU beside these."""
    message = f"This machine {'has' if alone else 'also has'}: {'; '.join(names)}. {ONLY_NVIDIA}"
    return Finding(OTHER_GPU, "warning" if alone else "info", message) if names else None


def mig_note(*, empty: bool = False) -> Finding:
    if empty:
        message = "A GPU is in MIG mode and has no instances, so CUDA cannot use it."
        return Finding(MIG, "warning", message, "Create some (nvidia-smi mig -cgi PROFILE -C), or turn MIG off.")
    return Finding(MIG, "info", "A GPU is partitioned by MIG. Its instances run the same builds as the whole card.")


def visibility_note(value: str | None, count: int) -> Finding | None:
    """What CUDA_VISIBLE_DEVICES leaves of `count` GPUs. CUDA reads it up to the first entry that names none."""
    if value is None or not count:
        return None
    entries = (entry.strip() for entry in value.split(","))
    visible = list(
        takewhile(lambda e: e.startswith(("GPU-", "MIG-")) or (e.isdecimal() and int(e[:9]) < count), entries)
    )
    if not visible:
        message = f"CUDA_VISIBLE_DEVICES is {value!r}, which hides every GPU from programs started here."
        return Finding(HIDDEN, "warning", message, "Unset it; on a cluster, ask the scheduler for a GPU.")
    message = f"CUDA_VISIBLE_DEVICES shows {len(visible)} of the {count} GPUs. Builds are still chosen for all of them."
    return (
        Finding(HIDDEN, "info", message, "To choose for some only, name them with --gpu.")
        if len(visible) < count
        else None
    )


def _with_gpus(survey: DriverSurvey) -> Iterator[Finding]:
    """Frameworks use only libcuda, so a failure elsewhere is a caveat as long as that works."""
    libcuda = survey.libcuda
    if failed := survey.first(*_FAILURES):
        if libcuda and libcuda.fault is None:
            finding = failure(failed, survey.kernel)
            yield replace(finding, code="driver-degraded", severity="warning")
        else:
            yield failure(failed, survey.kernel)
    elif libcuda and libcuda.fault == "stub":
        yield _stub(libcuda, "library-shadowed")
    elif libcuda and libcuda.fault == "absent":
        message = "The driver answers, but its CUDA library (libcuda.so.1 or nvcuda.dll) was not found."
        fix = (
            "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
            if survey.container
            else "Install the driver's compute libraries, or add their folder to the loader's path."
        )
        yield Finding("library-missing", "warning", message, fix)
    elif libcuda and libcuda.fault:
        yield failure(libcuda, survey.kernel)


def _unreachable(survey: DriverSurvey) -> tuple[tuple[Finding, ...], str | None]:
    """The kernel shows NVIDIA hardware, and no probe reached it."""
    kernel = survey.kernel
    if kernel.cards and "nvidia" not in kernel.cards:
        return (_no_driver(kernel),), None
    driver = f"NVIDIA driver {kernel.module}" if kernel.module else "the NVIDIA driver"
    if survey.container and not kernel.has_devices:
        message = f"This container was started without GPUs, though its host has one and runs {driver}."
        return (Finding(HIDDEN, "warning", message, _CONTAINER_FIX),), "cuda-container"
    if survey.scheduler and survey.first("no-device"):
        message = f"This node has a GPU and runs {driver}, but the scheduler gave this session none."
        fix = f"Ask for one (srun --gpus 1). Otherwise {_DESCRIBE}."
        return (Finding(HIDDEN, "warning", message, fix),), "login-node"
    if failed := survey.first(*_FAILURES, "not-loaded", "no-device"):
        return (failure(failed, kernel),), None
    if stub := survey.first("stub"):
        return (replace(_stub(stub, BROKEN), severity="error"),), None
    message = f"The kernel runs {driver}, but the driver's libraries were not found."
    fix = (
        "Start the container through NVIDIA's runtime (docker run --gpus all, apptainer --nv), which adds them."
        if survey.container
        else "Install the driver's libraries in the same version as its kernel module."
    )
    return (Finding(BROKEN, "error", message, fix),), None


def _no_driver(kernel: Kernel) -> Finding:
    holder = next(filter(None, kernel.cards), None)
    if holder is None:
        message = "This machine has an NVIDIA GPU, but no driver is loaded for it."
        fix = (
            "Install NVIDIA's driver and reboot. If it is installed, `sudo modprobe nvidia` shows why it does not"
            " load: Secure Boot and a module not rebuilt for a new kernel are the usual causes."
        )
    elif "vfio" in holder or holder == "pci-stub":
        message = f"This machine's NVIDIA GPU is held by {holder}, which reserves it for a virtual machine."
        fix = f"Run gpuenv inside that virtual machine, or release the GPU from {holder} to NVIDIA's driver."
    else:
        message = f"This machine's NVIDIA GPU is driven by {holder}, which has no CUDA."
        fix = f"Install NVIDIA's driver, keep {holder} from loading, and reboot."
    return Finding(BROKEN, "error", message, fix)


def _stub(reading: DriverReading, code: str) -> Finding:
    message = f"The loader finds {reading.library}, a toolkit's stub for linking, in place of the driver's library."
    return Finding(code, "warning", message, "Take the stub's folder out of LD_LIBRARY_PATH and the loader's cache.")


def failure(reading: DriverReading, kernel: Kernel) -> Finding:
    said = f"{reading.probe}: {reading.detail}" if reading.detail else reading.probe
    restart = (
        "Reboot. If that does not help, read the kernel's log (`sudo dmesg | grep NVRM`) and reinstall the driver."
    )
    match reading.fault:
        case "mismatch":
            named = re.search(rf"\.so\.({DRIVER_VERSION})$", reading.library or "")
            library = f"library ({named[1]})" if named else "library"
            module = f"kernel module ({kernel.module})" if kernel.module else "kernel module"
            message = f"The NVIDIA driver's {library} does not match its loaded {module}."
            fix = "Reboot, to finish a driver update. If it persists, remove the other driver version's libraries."
            if "compat" in (reading.library or ""):
                fix = f"Take the folder of {reading.library} off the loader's path: it does not suit this machine."
        case "hung":
            message = f"The NVIDIA driver hangs ({said})."
            fix = f"If it is only slow to start, set GPUENV_PROBE_TIMEOUT to more seconds. Otherwise: {restart}"
        case "crashed":
            message, fix = f"The NVIDIA driver crashed when asked about its GPUs ({said}).", restart
        case "lost":
            message = f"The NVIDIA driver has lost contact with a GPU ({said})."
            fix = "Power the machine off and on. If it happens again, check the card's power and seating."
        case "not-ready":
            message = f"The NVIDIA driver is not ready for CUDA work ({said})."
            fix = "Start the driver's daemons: on a machine with NVSwitch, nvidia-fabricmanager of the same version."
        case "denied":
            message = f"This user may not use the NVIDIA driver ({said})."
            fix = "Get read and write access to /dev/nvidia*, usually by joining the group that owns those files."
        case "not-loaded":
            message, fix = f"The NVIDIA driver is installed but cannot be reached ({said}).", restart
        case "no-device":
            message, fix = f"This machine has an NVIDIA GPU, but the driver finds none ({said}).", restart
        case _:
            message, fix = f"The NVIDIA driver does not work ({said}).", restart
    return Finding(BROKEN, "error", message, fix)
