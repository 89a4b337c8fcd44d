"""Reading what a local version says of a wheel's build, as in 2.1.2+pt25cu124."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpuenv._core.gpu_packages.profile import Abi

# cu124, cu12, cuda12.4 or cu.12.8
_CUDA = re.compile(r"cu(?:da)?\.?(?P<major>1\d|[89])(?:\.?(?P<minor>\d))?(?!\d)")
# torch2.8, torch2.9.0, torch.2.11, pt25, pt113 or pt2.1.0
_TORCH = re.compile(r"(?:torch|(?<![a-z])pt)\.?(?P<major>[12])\.?(?P<minor>\d{1,2})(?!\d)")
_ABIS: dict[str, Abi] = {"cxx11abitrue": "cxx11", "cxx11abifalse": "pre-cxx11"}
_CPU = re.compile(r"(?<![a-z])cpu")


class LocalVersion(NamedTuple):
    """What a wheel was built with, as far as its version says."""

    cuda: str | None = None  # a major.minor, or a bare major
    torch: str | None = None  # a major.minor
    is_cpu: bool = False
    abi: Abi | None = None


def read_local_version(version: str | None) -> LocalVersion:
    """Read the part of a version after its plus sign."""
    local = re.sub(r"[-_]", ".", (version or "").partition("+")[2].lower())
    cuda = torch = None
    if found := _CUDA.search(local):
        cuda = f"{found['major']}.{found['minor']}" if found["minor"] else found["major"]
    if found := _TORCH.search(local):
        torch = f"{found['major']}.{found['minor']}"
    abi = next((abi for word, abi in _ABIS.items() if word in local.replace(".", "")), None)
    return LocalVersion(cuda, torch, is_cpu=cuda is None and bool(_CPU.search(local)), abi=abi)
