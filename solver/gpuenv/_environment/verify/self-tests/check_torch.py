"""PyTorch: cuBLAS, cuDNN, its own kernels, NVRTC and NCCL."""

from importlib import import_module
from pathlib import Path
from typing import Any, Dict, List, Optional

import loader
import reference
import torch
import versions


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    return {"version": str(torch.__version__), "cuda": torch.version.cuda, "cudnn": _cudnn(), "file": torch.__file__}


def _cudnn() -> Optional[str]:
    number = torch.backends.cudnn.version() if torch.version.cuda else None
    return versions.cudnn(number) if number else None


def devices() -> List[Dict[str, Any]]:
    """Return the name and compute capability of each GPU that PyTorch sees."""
    torch.cuda.init()
    found = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    return [{"name": gpu.name, "capability": f"{gpu.major}.{gpu.minor}"} for gpu in found]


def libraries() -> Dict[str, str]:
    """Load the CUDA libraries that PyTorch needs, and return the reason for each failure."""
    folders = [Path(torch.__file__).with_name("lib"), *(path.parent for path in loader.mapped(r"libtorch_cuda\.so"))]
    patterns = ("libtorch_cuda*.so", "libcaffe2_nvrtc.so")  # NVRTC and cuSOLVER come with parts loaded on demand
    return loader.missing(path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern)))


def on(device: Optional[int], values: Any) -> Any:
    """Return the values as a tensor on a GPU, or on the CPU for None."""
    return torch.tensor(values, device="cpu" if device is None else f"cuda:{device}")


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices. Like every check, it returns the result and the expected one."""
    left, right, expected = reference.product()
    # The product alone is cuBLAS's work. The addition needs a kernel from PyTorch's own library.
    return (on(device, left) @ on(device, right) + 1).tolist(), [[value + 1 for value in row] for row in expected]


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images, on a GPU through cuDNN."""
    images, filters, expected = reference.convolution()
    batch = on(device, images)
    if device is not None and not torch.backends.cudnn.is_acceptable(batch):
        raise RuntimeError("PyTorch would not use cuDNN")
    return torch.nn.functional.conv2d(batch, on(device, filters)).tolist(), expected


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Run a kernel that NVRTC compiles now."""
    if device is None:
        return None
    first, second, expected = reference.formula()
    try:
        source = "template <typename T> T formula(T x, T y) { return x * x + T(3) * y; }"
        kernel = import_module("torch.cuda.jiterator")._create_jit_fn(source)
    except ImportError:
        kernel = torch.jit.script(_formula)  # before 1.12, NVRTC is reached through the fuser
    # The fuser compiles only after a warm-up, so the kernel is called three times.
    with torch.cuda.device(device):
        return [kernel(on(device, first), on(device, second)) for _ in range(3)][-1].tolist(), expected


def _formula(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * x + 3 * y


def all_reduce(count: int) -> Any:
    """Sum one vector from each GPU through NCCL."""
    vectors, expected = reference.shares(count)
    nccl = import_module("torch.cuda.nccl")
    tensors = [on(device, vector) for device, vector in enumerate(vectors)]
    if not nccl.is_available(tensors):
        return None
    nccl.all_reduce(tensors)
    return [tensor.tolist() for tensor in tensors], expected
