"""NVIDIA's version numbers as text."""

import re
from typing import Iterable

UNKNOWN = "unknown"  # the CUDA of a GPU build that does not tell


def cuda(number: int) -> str:
    """Return CUDA's 12060 as 12.6."""
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn(number: int) -> str:
    """Return cuDNN's 8907 as 8.9.7, and its 91002 as 9.10.2."""
    first, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{first}.{rest // 100}.{rest % 100}"


def cuda_among(names: Iterable[str]) -> str:
    """Return the CUDA major version that a runtime library among these names gives away."""
    found = (re.match(r"libcudart\S*\.so\.(\d+)", name) for name in names)
    return next((match.group(1) for match in found if match), UNKNOWN)
