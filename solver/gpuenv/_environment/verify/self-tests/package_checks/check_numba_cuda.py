"""Numba's CUDA target: a kernel that it compiles now, through NVVM."""

from typing import Any, Optional

import numpy
from numba import cuda

from package_checks import formula


def _formula(first, second, result):  # type: ignore[no-untyped-def]  # Numba works out the types
    index = cuda.grid(1)
    result[index] = first[index] * first[index] + 3 * second[index]


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Compile and run a kernel. Return the result and the expected one."""
    if device is None:
        return None
    first, second, expected = formula()
    arrays = [cuda.to_device(numpy.array(values, "float32")) for values in (first, second, [0] * len(expected))]
    cuda.jit(_formula)[len(expected) // 128, 128](*arrays)
    return arrays[-1].copy_to_host().tolist(), expected
