"""A made-up machine in a folder: kernel files, programs, and driver libraries compiled from standin_driver.c."""

import os
import subprocess
from pathlib import Path

from gpuenv._catalog.database import Database
from gpuenv._host import probe
from gpuenv._host.machine import Machine

DATABASE = Database()
SOURCE = Path(__file__).with_name("standin_driver.c")
# Name, major, minor, MiB, and NVML's error for its handle.
A100 = ("NVIDIA A100-SXM4-80GB", 8, 0, 81920, 0)
T4 = ("Tesla T4", 7, 5, 15360, 0)


class Rig:
    def __init__(self, root):
        self.root = root
        self.environ = {"PATH": str(root / "bin")}
        if "LD_LIBRARY_PATH" in os.environ:  # some builds of Python need it to start
            self.environ["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self.pci("0000:00:00.0", vendor="0x8086", kind="0x060000")

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def program(self, name, script="", folder="/bin"):
        self.write(f"{folder}/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def pci(self, address="0000:01:00.0", holder=None, vendor="0x10de", kind="0x030200"):
        self.write(f"/sys/bus/pci/devices/{address}/vendor", f"{vendor}\n")
        folder = self.write(f"/sys/bus/pci/devices/{address}/class", f"{kind}\n").parent
        if holder:
            (folder / "driver").symlink_to(f"../../../bus/pci/drivers/{holder}")

    def module(self, version="550.54.15", model="Tesla T4", device=True):
        """A card that the loaded nvidia module holds."""
        self.pci(holder="nvidia")
        self.write(
            "/proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\nGCC version: 12.2.0\n",
        )
        self.write("/proc/driver/nvidia/gpus/0000:01:00.0/information", f"Model: \t\t {model}\nIRQ:   \t\t 42\n")
        if device:
            self.write("/dev/nvidia0")

    def nvml(self, *gpus, slices=None, **options):
        flags = ["-DNVML"] if slices is None else ["-DNVML", f"-DSLICES={slices}"]
        self._library("libnvidia-ml.so.1", flags, gpus, **options)

    def cuda(self, *gpus, **options):
        self._library("libcuda.so.1", [], gpus, **options)

    def _library(
        self, name, flags, gpus, init="0", driver="550.54.15", cuda=12040, old=False, at="usr/lib/wsl/lib", file=None
    ):
        link = self.root / at / (file or name)
        link.parent.mkdir(parents=True, exist_ok=True)
        rows = "".join('{{"{}", {}, {}, {}, {}}},'.format(*gpu) for gpu in gpus)
        macros = [f"-DGPUS={rows}", f"-DINIT={init}", f'-DDRIVER="{driver}"', f"-DCUDA={cuda}", *["-DOLD"] * old]
        target = link.with_name(f"{name.removesuffix('.1')}.{driver}")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, *macros, "-o", target, SOURCE], check=True)
        link.symlink_to(target.name)

    def machine(self, **changes):
        values = {"platform": "linux-64", "glibc": "2.35", "use_loader": False, "timeout": 20} | changes
        return Machine(self.root, self.environ, **values)

    def probe(self, **changes):
        return probe(DATABASE, self.machine(**changes))
