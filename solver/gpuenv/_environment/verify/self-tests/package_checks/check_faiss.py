"""Faiss: an exact search, which on a GPU takes cuBLAS and its own kernels."""

from typing import Any, Optional

import faiss
import numpy

from package_checks import product


def has_cuda() -> bool:
    """Tell whether it was compiled with CUDA."""
    return hasattr(faiss, "StandardGpuResources")


def check_search(device: Optional[int]) -> Any:
    """Find the three largest inner products of each query. Return them and the expected ones."""
    queries, columns, products = product()
    index = faiss.IndexFlatIP(len(columns))
    if device is not None:
        resources = faiss.StandardGpuResources()
        resources.setTempMemory(64 << 20)  # by default it takes over a gigabyte
        index = faiss.index_cpu_to_gpu(resources, device, index)
    index.add(numpy.array(list(zip(*columns)), "float32"))
    found, _ = index.search(numpy.array(queries, "float32"), 3)
    return found.tolist(), [sorted(row, reverse=True)[:3] for row in products]
