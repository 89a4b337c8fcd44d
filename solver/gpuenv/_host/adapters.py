"""The GPUs that the system lists without NVIDIA's help: other makers', and on Windows those that lack a driver."""

from __future__ import annotations

import ctypes
import re
import sys

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._host.machine import Machine
from gpuenv._host.nvidia.gpu_names import other_vendor

_VENDORS = {"0x1002": "AMD", "0x8086": "Intel"}
_DISPLAY_CLASS = "0x03"
_ACCELERATOR_CLASS = "0x12"  # AMD's Instinct cards; of Intel's devices, only those that are no GPUs
_PCI_IDS = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids")


def _product(machine: Machine, vendor: str, device: str) -> str | None:
    """From the list that lspci uses, where it is installed."""
    listing = next(filter(None, map(machine.read, _PCI_IDS)), "")
    start = listing.find(f"\n{vendor}  ")
    end = re.compile(r"\n[0-9a-f]").search(listing, start + 1)
    at = listing.find(f"\n\t{device}  ", start, end.start() if end else len(listing)) if start >= 0 else -1
    return listing[at:].split("\n", 2)[1][len(device) + 1 :].strip() if at >= 0 else None


def _on_bus(machine: Machine) -> list[str]:
    names: dict[tuple[str, str], str] = {}
    for folder in glob_or_empty(machine.path("/sys/bus/pci/devices")):
        vendor, kind = read_or_empty(folder / "vendor").strip(), read_or_empty(folder / "class")[:4]
        maker, device = _VENDORS.get(vendor), read_or_empty(folder / "device").strip()[2:]
        is_gpu = kind == _DISPLAY_CLASS or (kind == _ACCELERATOR_CLASS and maker == "AMD")
        if maker and is_gpu and (vendor, device) not in names:
            product = _product(machine, vendor[2:], device) or f"GPU (PCI id {vendor[2:]}:{device})"
            names[vendor, device] = f"{maker} {product}"
    return list(names.values())


class _DisplayDevice(ctypes.Structure):
    """DISPLAY_DEVICEW in wingdi.h."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("name", ctypes.c_wchar * 32),
        ("description", ctypes.c_wchar * 128),
        ("flags", ctypes.c_uint32),
        ("identifier", ctypes.c_wchar * 128),
        ("key", ctypes.c_wchar * 128),
    )


def _displays() -> list[tuple[str, str]]:
    """The description and the hardware id of each output of each of Windows' display adapters."""
    found: list[tuple[str, str]] = []
    if sys.platform == "win32":
        device = _DisplayDevice(size=ctypes.sizeof(_DisplayDevice))
        while ctypes.windll.user32.EnumDisplayDevicesW(None, len(found), ctypes.byref(device), 0):
            found.append((device.description, device.identifier))
    return found


def other_gpus(machine: Machine) -> list[str]:
    if machine.system == "linux":
        return _on_bus(machine)
    return [name for name in dict(_displays()) if other_vendor(name) in _VENDORS.values()]


def nvidia_adapter(machine: Machine) -> str | None:
    """What Windows calls a display adapter of NVIDIA's, which it lists with or without the driver."""
    adapters = _displays() if machine.system == "win" else []
    return next((name for name, identifier in adapters if "VEN_10DE" in identifier.upper()), None)
