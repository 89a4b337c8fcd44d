"""bitsandbytes: its own kernels, from the library that it picks for torch's CUDA."""

from typing import Any, Optional

import bitsandbytes.functional

from package_checks import formula, on, torch_has_cuda

has_cuda = torch_has_cuda


def check_quantization(device: Optional[int]) -> Any:
    """Quantize to 8 bits and back. Return the result and the expected one.

    Without a GPU, older releases load no library at all, so there is no check on the CPU.
    """
    if device is None:
        return None
    values = [value / 3 for value in formula()[0]] * 4
    packed, state = bitsandbytes.functional.quantize_blockwise(on(device, values))
    return bitsandbytes.functional.dequantize_blockwise(packed, state).tolist(), values
