"""FlashInfer: its smallest kernel, which nvcc compiles now unless a package of compiled kernels has it."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Optional

import flashinfer

from package_checks import ToolMissing, gated_activation, on, require_host_compiler, require_program, torch_has_cuda

has_cuda = torch_has_cuda


def check_activation_kernel(device: Optional[int]) -> Any:
    """Run silu_and_mul. Return the result and the expected one."""
    if device is None:
        return None
    rows, expected = gated_activation()
    try:
        return flashinfer.activation.silu_and_mul(on(device, rows)).tolist(), expected
    except (RuntimeError, OSError) as error:
        if "cannot find -lcuda:" in str(error):
            raise ToolMissing("it links its kernels with libcuda.so, and the driver has no link of that name") from None
        if not find_spec("flashinfer_jit_cache"):
            _require_compilers()
        raise


def _require_compilers() -> None:
    """Look for the compilers where FlashInfer does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [str(Path(home, "bin", "nvcc"))] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    message = "it compiles its kernels as it runs, and there is no nvcc under CUDA_HOME or on PATH"
    require_program([os.environ.get("FLASHINFER_NVCC"), *places], message)
    require_host_compiler("CXX", "c++")
