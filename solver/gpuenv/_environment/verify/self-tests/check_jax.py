"""JAX: every operation is compiled by XLA, which calls cuBLAS, cuDNN and NCCL."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

import cuda_driver
import jax
import loader
import numpy
import reference
import versions

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
_VERSIONS = getattr(import_module("jax._src.lib"), "cuda_versions", None)
_gpus: List[Any] = []


def _gpu_libraries() -> List[Path]:
    """Return the CUDA plugin's libraries; in releases that have none, the GPU parts of jaxlib."""
    site = Path(import_module("jaxlib").__path__[0]).parent
    try:
        folders = list(import_module("jax_plugins").__path__)
    except ImportError:
        folders = []
    plugins = [path for folder in folders for path in sorted(Path(folder).glob("xla_cuda*/*.so"))]
    return plugins or sorted([*site.glob("jaxlib/cuda/*.so"), *site.glob("jaxlib/_cu*.so")])


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    cuda = cudnn = None
    if _gpu_libraries() and _VERSIONS:
        cuda = versions.cuda(_VERSIONS.cuda_runtime_build_version())
        cudnn = versions.cudnn(_VERSIONS.cudnn_build_version())
    elif _gpu_libraries():
        cuda = versions.cuda_among(name for library in _gpu_libraries() for name in loader.imports(library))
    return {"version": jax.__version__, "cuda": cuda, "cudnn": cudnn, "file": jax.__file__}


def devices() -> List[Dict[str, Any]]:
    """Return the name and compute capability of each GPU that JAX sees."""
    chosen = os.environ.get("JAX_PLATFORMS")
    if chosen and "cpu" not in chosen:
        jax.config.update("jax_platforms", f"{chosen},cpu")
    _gpus[:] = jax.devices("gpu")
    known = cuda_driver.gpus()
    return [known[gpu.id] for gpu in _gpus]


def libraries() -> Dict[str, str]:
    """Load the CUDA libraries that JAX needs, and return the reason for each failure."""
    opened = []
    if _VERSIONS:
        cuda = _VERSIONS.cuda_runtime_build_version() // 1000
        majors = {
            name: getattr(_VERSIONS, f"{name}_build_version")() // 1000 for name in ("cufft", "cusolver", "cusparse")
        }
        majors.update(cublas=cuda, cudnn=describe()["cudnn"].partition(".")[0])
        majors.update({"cudart": cuda, "cupti": cuda} if cuda > 11 else {"cudart": "11.0"})
        opened = [f"lib{name}.so.{major}" for name, major in majors.items()]
    return loader.missing(_gpu_libraries(), opened)


def _devices_of(result: Any) -> Any:
    """Return the devices that hold an array, in old and new releases."""
    return set(result.devices()) if hasattr(result, "devices") else {result.device_buffer.device()}


def _run(device: Optional[int], work: Callable[..., Any], *inputs: Any) -> Any:
    """Compile and run a function on one device, and fail if JAX computed elsewhere."""
    if not _gpus:
        jax.config.update("jax_platforms", "cpu")  # or else asking for the CPU starts CUDA too
    place = jax.devices("cpu")[0] if device is None else _gpus[device]
    result = jax.jit(work)(*(jax.device_put(numpy.array(values, "float32"), place) for values in inputs))
    if _devices_of(result) != {place}:
        raise RuntimeError(f"JAX computed on {_devices_of(result)} instead of {place}")
    return result.tolist()


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices."""
    left, right, expected = reference.product()
    return _run(device, jax.numpy.matmul, left, right), expected


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images."""
    images, filters, expected = reference.convolution()
    return _run(device, lambda a, b: jax.lax.conv(a, b, (1, 1), "VALID"), images, filters), expected


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Run a kernel that XLA compiles with ptxas and libdevice."""

    def formula(x: Any, y: Any) -> Any:
        return (x * x + 3 * y) * (jax.numpy.sin(x) ** 2 + jax.numpy.cos(x) ** 2)  # a factor of 1 that needs libdevice

    first, second, expected = reference.formula()
    return _run(device, formula, first, second), expected


def all_reduce(count: int) -> Any:
    """Sum one vector from each GPU through NCCL."""
    vectors, expected = reference.shares(count)
    total = jax.pmap(lambda vector: jax.lax.psum(vector, "gpus"), "gpus", devices=_gpus[:count])
    return total(numpy.array(vectors, "float32")).tolist(), expected
