"""xFormers: memory-efficient attention, which is what it is installed for."""

import math
from typing import Any, List, Optional

import xformers.ops

from package_checks import on, product, torch_has_cuda

has_cuda = torch_has_cuda


def check_attention(device: Optional[int]) -> Any:
    """Let 48 tokens of 64 numbers attend to one another. Return the result and the expected one."""
    if device is None:
        return None
    if not hasattr(xformers.ops, "memory_efficient_attention"):
        raise RuntimeError("xformers.ops has no memory_efficient_attention: its kernels are not installed")
    tokens = [[value / 4 for value in row] for row in product()[0]]
    batch = on(device, tokens)[None, :, None, :]  # one sequence and one head
    result = xformers.ops.memory_efficient_attention(batch, batch, batch)
    return result[0, :, 0].tolist(), [_attend(token, tokens) for token in tokens]


def _attend(query: List[float], tokens: List[List[float]]) -> List[float]:
    weights = [math.exp(sum(a * b for a, b in zip(query, key)) / math.sqrt(len(key))) for key in tokens]
    return [sum(weight * value for weight, value in zip(weights, column)) / sum(weights) for column in zip(*tokens)]
