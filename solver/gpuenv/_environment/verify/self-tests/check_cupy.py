"""CuPy: cuBLAS, NVRTC and its own kernels; cuDNN and NCCL where these options are installed. It has no CPU path."""

import os
import re
from importlib import import_module
from typing import Any, Dict, List, Optional

import cupy
import reference
import versions

os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # a kernel cached on disk would pass without NVRTC


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    cuda = None if cupy.cuda.runtime.is_hip else versions.cuda(cupy.cuda.driver.get_build_version())
    return {"version": cupy.__version__, "cuda": cuda, "cudnn": None, "file": cupy.__file__}


def devices() -> List[Dict[str, Any]]:
    """Return the name and compute capability of each GPU that CuPy sees."""
    found = [cupy.cuda.runtime.getDeviceProperties(index) for index in range(cupy.cuda.runtime.getDeviceCount())]
    return [{"name": gpu["name"].decode(), "capability": f"{gpu['major']}.{gpu['minor']}"} for gpu in found]


def libraries() -> Dict[str, str]:
    """Have CuPy load its CUDA libraries by its own search, and return the reason for each failure."""
    failures: Dict[str, str] = {}
    for name in ("nvrtc", "cublas", "cufft", "curand", "cusolver", "cusparse"):
        try:
            module = getattr(cupy.cuda, name, None) or import_module(f"cupy.cuda.{name}")
            if name == "nvrtc":
                module.getVersion()
        except (ImportError, OSError, RuntimeError) as error:
            if "cudaErrorInsufficientDriver" in str(error):  # 13.0 asks the driver which NVRTC to load
                continue
            absent = re.search(r'Failure finding "([^" ]+)|(lib[\w.]+): cannot open', str(error))
            failures.update({absent.group(1) or absent.group(2): "not found"} if absent else {name: str(error)})
    return failures


def _optional(name: str) -> Any:
    """Return an optional module of cupy.cuda, or None if its library is not installed."""
    try:
        module = import_module(f"cupy.cuda.{name}")
    except ImportError:
        return None
    return module if getattr(module, "available", True) else None


def _on(device: int, values: Any) -> Any:
    """Return the values as an array on a GPU."""
    with cupy.cuda.Device(device):
        return cupy.array(values, "float32")


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices."""
    if device is None:
        return None
    left, right, expected = reference.product()
    with cupy.cuda.Device(device):
        return (_on(device, left) @ _on(device, right)).tolist(), expected


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images, if cuDNN is installed."""
    if device is None or not _optional("cudnn"):
        return None
    images, filters, expected = reference.convolution()
    cudnn = import_module("cupy.cudnn")
    ones = (1, 1)
    with cupy.cuda.Device(device):
        x, w, result = _on(device, images), _on(device, filters), cupy.zeros(reference.shape(expected), "float32")
        cudnn.convolution_forward(x, w, None, result, (0, 0), ones, ones, 1, auto_tune=False, tensor_core="auto")
        return result.tolist(), expected


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Run a kernel that NVRTC compiles now."""
    if device is None:
        return None
    first, second, expected = reference.formula()
    kernel = cupy.ElementwiseKernel("float32 x, float32 y", "float32 z", "z = x * x + 3 * y", "gpuenv_formula")
    with cupy.cuda.Device(device):
        return kernel(_on(device, first), _on(device, second)).tolist(), expected


def check_sorting(device: Optional[int]) -> Any:
    """Sort a vector. Thrust's kernels are among the few that CuPy ships already compiled."""
    if device is None:
        return None
    values = reference.formula()[2]
    with cupy.cuda.Device(device):
        return cupy.sort(_on(device, values)).tolist(), sorted(values)


def all_reduce(count: int) -> Any:
    """Sum one vector from each GPU through NCCL."""
    nccl = _optional("nccl")
    if nccl is None:
        return None
    vectors, expected = reference.shares(count)
    arrays = [_on(device, vector) for device, vector in enumerate(vectors)]
    ranks = nccl.NcclCommunicator.initAll(count)
    nccl.groupStart()
    for rank, array in zip(ranks, arrays):
        with array.device:
            rank.allReduce(array.data.ptr, array.data.ptr, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
    nccl.groupEnd()
    for array in arrays:
        array.device.synchronize()
    return [array.tolist() for array in arrays], expected
