"""Warp: a kernel that it compiles now, with the NVRTC that is linked into it."""

from typing import Any, Optional

import warp

from package_checks import formula


def _formula(first, second, result):  # type: ignore[no-untyped-def]  # it gets Warp's annotations below
    index = warp.tid()
    result[index] = first[index] * first[index] + 3.0 * second[index]


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Compile and run a kernel. Return the result and the expected one."""
    warp.init()
    if device is not None and not warp.is_cuda_available():
        raise RuntimeError("Warp cannot use the GPU, and offers only the CPU")
    place = "cpu" if device is None else f"cuda:{device}"
    first, second, expected = formula()
    arrays = [warp.array(values, dtype=float, device=place) for values in (first, second, [0.0] * len(expected))]
    _formula.__annotations__ = dict.fromkeys(("first", "second", "result"), warp.array(dtype=float))
    warp.launch(warp.kernel(_formula), dim=len(expected), inputs=arrays, device=place)
    return arrays[-1].numpy().tolist(), expected
