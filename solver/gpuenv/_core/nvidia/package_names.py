"""Which packages make up the GPU stack: the frameworks and their CUDA libraries."""

from __future__ import annotations

import re
from functools import cache

from packaging.utils import canonicalize_name

from gpuenv._core.facts import Facts

CUDA_PACKAGES = re.compile(
    r"cuda|cudatoolkit(-dev)?|cuda\d+|cuda-(?!python|core|bindings).+|(lib)?cudnn.*|nccl|pytorch-(cuda|mutex)|cpuonly"
    r"|torchtriton|libtorch|magma(-cuda\d+)?|libcu(blas|fft|file|rand|solver|sparse|dss).*|libnpp.*|libnv.+"
    r"|nvidia-(cu(?!da-python)|nccl|nv|npp).*|_tflow_select"
)


@cache
def _framework_packages(facts: Facts) -> frozenset[str]:
    frameworks = map(facts.framework, facts.names)
    return frozenset(canonicalize_name(name) for f in frameworks for name in (*f.names("conda"), *f.names("pypi")))


def is_of_stack(name: str, facts: Facts) -> bool:
    """By its name on conda-forge or PyPI."""
    canonical = canonicalize_name(name)
    return bool(CUDA_PACKAGES.fullmatch(name) or CUDA_PACKAGES.fullmatch(canonical)) or (
        canonical in _framework_packages(facts)
    )


def is_chosen_by_gpuenv(name: str, facts: Facts) -> bool:
    """Tell whether a PyPI project is a framework or NVIDIA's. Anyone may call their own package cuda-something."""
    is_nvidias = name.startswith("nvidia-") or name == "cuda-toolkit"
    return name in _framework_packages(facts) or (is_nvidias and is_of_stack(name, facts))
