"""SGLang's kernels: one of the common operators."""

from typing import Any, Optional

import sgl_kernel

from package_checks import gated_activation, on, torch_has_cuda

has_cuda = torch_has_cuda


def check_activation_kernel(device: Optional[int]) -> Any:
    """Run silu_and_mul. Return the result and the expected one."""
    if device is None:
        return None
    rows, expected = gated_activation()
    return sgl_kernel.silu_and_mul(on(device, rows)).tolist(), expected
