"""Triton: a kernel that it compiles now, with its own ptxas and the system's C compiler."""

import os
import sysconfig
from importlib.util import find_spec
from typing import Any, Optional

import triton
import triton.language as tl

from package_checks import NotTested, ToolMissing, formula, on, require_host_compiler, torch_has_cuda

_OLDEST_GPU = (7, 0)  # torch.compile refuses to use Triton on earlier ones


def has_cuda() -> bool:
    """Tell whether a kernel could be launched: without torch, that is not known."""
    return not find_spec("torch") or torch_has_cuda()


def _formula(first, second, result, size: tl.constexpr):  # type: ignore[no-untyped-def]  # Triton reads annotations
    places = tl.arange(0, size)
    x = tl.load(first + places)
    tl.store(result + places, x * x + 3 * tl.load(second + places))


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Compile and run a kernel. Return the result and the expected one."""
    if device is None:
        return None
    if not find_spec("torch"):
        raise NotTested("it launches its kernels through torch, which is not installed")
    import torch

    if torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        raise NotTested("it does not support this GPU, so torch.compile does not work here")
    first, second, expected = formula()
    result = torch.zeros_like(on(device, expected))
    try:
        triton.jit(_formula)[(1,)](on(device, first), on(device, second), result, len(expected))
    except Exception:
        _require_build_tools()
        raise
    return result.tolist(), expected


def _require_build_tools() -> None:
    require_host_compiler("CC", "gcc", "clang")
    if not os.path.exists(os.path.join(sysconfig.get_paths()["include"], "Python.h")):
        raise ToolMissing("it compiles its kernels as it runs, and this Python's headers are not installed")
