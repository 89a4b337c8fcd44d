"""vLLM: one of the compiled operators that every model uses."""

from importlib import import_module
from typing import Any, Optional

import torch
import vllm

from package_checks import gated_activation, on, torch_has_cuda


def has_cuda() -> bool:
    """Tell whether this is a CUDA build. The others say what they are in their local version."""
    return torch_has_cuda() and "cpu" not in vllm.__version__


def check_activation_kernel(device: Optional[int]) -> Any:
    """Run silu_and_mul. Return the result and the expected one."""
    if device is None:
        return None
    rows, expected = gated_activation()
    result = torch.zeros_like(on(device, expected))
    _operators().silu_and_mul(result, on(device, rows))
    return result.tolist(), expected


def _operators() -> Any:
    """Load the main library, whose failure vLLM itself only logs, and return its operators."""
    # Its name has changed over the releases. The module for the CUDA platform imports it under the current one.
    try:
        library = import_module("vllm._C")
    except ModuleNotFoundError:
        import vllm.platforms.cuda  # noqa: F401

        return torch.ops._C
    return getattr(library, "ops", torch.ops._C)  # the first releases did not register them with torch
