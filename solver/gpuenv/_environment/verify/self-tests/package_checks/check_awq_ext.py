"""AutoAWQ's kernels: the normalisation of its fused layers."""

import math
from typing import Any, Optional

import awq_ext

from package_checks import on, product, torch_has_cuda

has_cuda = torch_has_cuda


def check_normalisation_kernel(device: Optional[int]) -> Any:
    """Divide rows by their root mean square. Return the result and the expected one."""
    if device is None:
        return None
    rows = product()[0]
    batch = on(device, [rows])
    result = batch * 0
    awq_ext.layernorm_forward_cuda(batch, on(device, [1.0] * len(rows[0])), result, 1e-6)
    expected = [[value / math.sqrt(sum(x * x for x in row) / len(row)) for value in row] for row in rows]
    return result[0].tolist(), expected
