"""The machine apart from its GPU: the processor, and whether it is a container or part of a cluster."""

from __future__ import annotations

import ctypes
import platform
import re
import sys
from collections.abc import Mapping
from contextlib import suppress

from gpuenv._host import child
from gpuenv._host.machine import Machine

# The instruction sets that numerical libraries are built for, by Linux's names.
_FEATURE = re.compile(r"ssse3|sse4_[12]|avx\w*|amx_\w+|fma|f16c|bmi[12]|asimd\w*|sve2?|bf16|i8mm|atomics")
# The PF_*_INSTRUCTIONS_AVAILABLE constants of winnt.h. Windows has none for FMA, which came with AVX2.
_WINDOWS_FEATURES = {36: "ssse3", 37: "sse4_1", 38: "sse4_2", 39: "avx", 40: "avx2 fma", 41: "avx512f"}
_SCHEDULERS = ("sbatch", "srun", "qsub", "bsub", "condor_submit")
_JOB_VARIABLES = ("PBS_JOBID", "LSB_JOBID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER")


def cpu_features(machine: Machine) -> tuple[str, ...]:
    """Return the processor's instruction sets that matter to numerical libraries, or none if they are not known."""
    listed = ""
    if machine.system == "linux":
        line = re.search(r"^(?:flags|Features)\s*:(.*)", machine.read("/proc/cpuinfo"), re.MULTILINE)
        listed = line[1] if line else ""
    elif machine.platform == "osx-64":
        command = [str(machine.path("/usr/sbin/sysctl")), "-n", "machdep.cpu.features", "machdep.cpu.leaf7_features"]
        with suppress(OSError):
            output = child.run(command, machine.environ, machine.timeout).output
            listed = output.lower().replace("avx1.0", "avx").replace(".", "_")
    elif sys.platform == "win32":
        present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        listed = " ".join(names for number, names in _WINDOWS_FEATURES.items() if present(number))
    return known_features(listed)


def known_features(listed: str) -> tuple[str, ...]:
    """Return the instruction sets that matter among the words of a list, sorted."""
    return tuple(sorted({word for word in listed.split() if _FEATURE.fullmatch(word)}))


def in_wsl(machine: Machine) -> bool:
    """Tell whether this is WSL2. Docker Desktop's containers count too: they run on the same kernel and driver."""
    return machine.system == "linux" and (
        machine.exists("/dev/dxg") or "microsoft-standard" in machine.read("/proc/sys/kernel/osrelease")
    )


def jetson_linux(machine: Machine) -> str | None:
    """Return the release of Jetson Linux, or None on any other machine."""
    found = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)?)", machine.read("/etc/nv_tegra_release"))
    return f"{found[1]}.{found[2]}" if found else None


def job_node(environ: Mapping[str, str]) -> str | None:
    """Return the node's name inside a scheduler's job, where the outputs of several nodes may be joined."""
    if name := environ.get("SLURMD_NODENAME"):
        return name
    if any(variable in environ for variable in _JOB_VARIABLES):
        return platform.node() or None
    return None


def has_scheduler(machine: Machine) -> bool:
    """Tell whether a cluster scheduler's commands are installed."""
    return any(machine.which(program) for program in _SCHEDULERS)


def _is_nvidia_image(machine: Machine) -> bool:
    """Tell whether this is one of NVIDIA's images. Their variable shows even in a build, where no file does."""
    return "NVIDIA_REQUIRE_CUDA" in machine.environ


def in_container(machine: Machine) -> bool:
    """Tell whether this is a container of any kind."""
    return (
        _is_nvidia_image(machine)
        or any(machine.exists(path) for path in _CONTAINER_FILES)
        or any(name in machine.environ for name in _CONTAINER_VARIABLES)
    )


def in_cuda_image(machine: Machine) -> bool:
    """Tell whether the image declares that it is for GPUs. A toolkit is not enough: general images have one too."""
    declared = "CUDA_VERSION" in machine.environ or machine.environ.get("NVIDIA_VISIBLE_DEVICES") == "all"
    return _is_nvidia_image(machine) or (declared and in_container(machine))
