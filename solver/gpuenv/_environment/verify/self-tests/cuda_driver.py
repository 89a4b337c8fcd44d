"""The CUDA driver through ctypes, for frameworks that neither list GPUs nor manage their memory."""

import ctypes
import os
from array import array
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Dict, Iterator, List

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@lru_cache(maxsize=None)
def _library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    """Call a function of the driver, and raise with its message if it fails."""
    status = getattr(_library(), name)(*arguments)
    if status:
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{name} failed with error {status}: {(text.value or b'unknown').decode()}")


def _number(name: str, *arguments: Any) -> int:
    """Call a function of the driver that gives an integer through its first argument."""
    value = ctypes.c_int()
    _call(name, ctypes.byref(value), *arguments)
    return value.value


def gpus() -> List[Dict[str, Any]]:
    """Return the name and compute capability of each visible GPU."""
    _call("cuInit", 0)
    found = []
    for index in range(_number("cuDeviceGetCount")):
        device, name = _number("cuDeviceGet", index), ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), device)
        major, minor = (_number("cuDeviceGetAttribute", part, device) for part in _CAPABILITY)
        found.append({"name": name.value.decode(), "capability": f"{major}.{minor}"})
    return found


def select(index: int) -> None:
    """Make a GPU current through its primary context, which libraries built on the CUDA runtime share."""
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _number("cuDeviceGet", index))
    _call("cuCtxSetCurrent", context)


@contextmanager
def uploaded(values: List[float]) -> Iterator[int]:
    """Copy values to the current GPU in single precision, and give the block their address."""
    data, address = array("f", values).tobytes(), ctypes.c_uint64()
    _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(len(data)))
    try:
        _call("cuMemcpyHtoD_v2", address, data, ctypes.c_size_t(len(data)))
        _call("cuCtxSynchronize")
        yield address.value
    finally:
        _library().cuMemFree_v2(address)


def download(address: int, count: int) -> List[float]:
    """Copy single-precision values back from the current GPU."""
    data = (ctypes.c_float * count)()
    _call("cuCtxSynchronize")
    _call("cuMemcpyDtoH_v2", data, ctypes.c_uint64(address), ctypes.c_size_t(ctypes.sizeof(data)))
    return list(data)
