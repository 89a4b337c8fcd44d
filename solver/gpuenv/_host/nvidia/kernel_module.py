"""What Linux says about NVIDIA hardware without a call into the driver."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._host.machine import Machine
from gpuenv._host.nvidia.driver import DRIVER_VERSION

_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"  # NVIDIA also makes audio functions, bridges and switches


@dataclass(frozen=True)
class Kernel:
    """What /sys, /proc and /dev show of NVIDIA's cards and kernel module."""

    cards: tuple[str | None, ...] = ()  # for each NVIDIA GPU on the PCI bus, the module that holds it
    sees_bus: bool = False  # whether no cards means that there are none
    module: str | None = None  # the version of the loaded nvidia module
    has_devices: bool = False  # whether any /dev/nvidiaN exists
    information: tuple[Path, ...] = ()  # the module's file about each GPU


def read_kernel(machine: Machine) -> Kernel:
    """Read what the kernel shows. On other systems than Linux the result is empty."""
    if machine.system != "linux":
        return Kernel()
    devices = glob_or_empty(machine.path("/sys/bus/pci/devices"))
    cards = tuple(_module_holding(device) for device in devices if _is_nvidia_gpu(device))
    first_line = machine.read("/proc/driver/nvidia/version").partition("\n")[0]
    module = re.search(DRIVER_VERSION, first_line or machine.read("/sys/module/nvidia/version"))
    return Kernel(
        cards=cards,
        # WSL2 shows its GPU as a device of Microsoft's, and a Jetson's need not be on the bus.
        sees_bus=bool(devices) and not machine.exists("/dev/dxg") and not machine.exists("/etc/nv_tegra_release"),
        module=module[0] if module else None,
        has_devices=bool(glob_or_empty(machine.path("/dev"), "nvidia[0-9]*")),
        information=tuple(gpu / "information" for gpu in glob_or_empty(machine.path("/proc/driver/nvidia/gpus"))),
    )


def _is_nvidia_gpu(device: Path) -> bool:
    is_nvidia = read_or_empty(device / "vendor").strip() == _NVIDIA
    return is_nvidia and read_or_empty(device / "class").startswith(_DISPLAY_CLASS)


def _module_holding(device: Path) -> str | None:
    """Return the name of the kernel module that is bound to a PCI device."""
    link = device / "driver"
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else None
