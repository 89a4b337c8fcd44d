"""NVIDIA's version numbers as text."""

import re
from typing import Iterable

UNKNOWN = "unknown"  # the CUDA of a GPU build that does not tell


def cuda(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn(number: int) -> str:
    first, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{first}.{rest // 100}.{rest % 100}"


def cuda_among(names: Iterable[str]) -> str:
    """The CUDA major version that a runtime library among these names gives away."""
    found = (re.match(r"libcudart\S*\.so\.(\d+)", name) for name in names)
    return next((match.group(1) for match in found if match), UNKNOWN)
