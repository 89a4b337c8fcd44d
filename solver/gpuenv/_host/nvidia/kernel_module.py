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
    cards: tuple[str | None, ...] = ()  # for each NVIDIA GPU on the PCI bus, the module that holds it
    sees_bus: bool = False  # whether no cards means that there are none
    module: str | None = None  # the version of the loaded nvidia module
    has_devices: bool = False  # whether any /dev/nvidiaN exists
    information: tuple[Path, ...] = ()  # the module's file about each GPU


def read_kernel(machine: Machine) -> Kernel:
    if machine.system != "linux":
        return Kernel()
    devices = glob_or_empty(machine.path("/sys/bus/pci/devices"))
    cards = tuple(
        os.path.basename(os.readlink(device / "driver")) if os.path.islink(device / "driver") else None
        for device in devices
        if read_or_empty(device / "vendor").strip() == _NVIDIA
        and read_or_empty(device / "class").startswith(_DISPLAY_CLASS)
    )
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
