"""Everything that gpuenv reads from one native library."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.fatbin import fat_binaries, toolkit_of
from gpuenv._catalog.binaries.linkage import Linkage, read_linkage
from gpuenv._core.model import CodeTarget

_SAMPLE = 200  # how many fat binaries are asked which toolkit wrote them


@dataclass(frozen=True)
class Library:
    """What one native library imports, and the GPU code that it holds."""

    linkage: Linkage
    code: Mapping[frozenset[CodeTarget], int]  # how many fat binaries hold each set of targets
    toolkit: str | None  # the CUDA release that wrote most of its cubins


def read_library(path: Path, name: str | None = None) -> Library:
    """Read an ELF or PE library without holding it in memory. Errors call it `name`, or else by its path."""
    try:
        linkage = read_linkage(path)
        with path.open("rb") as file:
            code, toolkit = _read_gpu_code(file)
    except BinaryError as error:
        raise BinaryError(f"Cannot read {name or path}: {error.message}.") from None
    except OSError as error:
        raise BinaryError(f"Cannot read {name or path}: {error.strerror or error}.") from None
    return Library(linkage, code, toolkit)


def _read_gpu_code(file: IO[bytes]) -> tuple[dict[frozenset[CodeTarget], int], str | None]:
    """Count the fat binaries by their targets, and find the CUDA release that wrote most of a sample of them."""
    code: Counter[frozenset[CodeTarget]] = Counter()
    toolkits: Counter[str] = Counter()
    for images in fat_binaries(file):
        code[frozenset(image.target for image in images)] += 1
        cubins = [image for image in images if not image.target.ptx]
        if cubins and toolkits.total() < _SAMPLE:
            smallest = min(cubins, key=lambda image: image.size)
            if toolkit := toolkit_of(file, smallest):
                toolkits[toolkit] += 1
    return dict(code), toolkits.most_common(1)[0][0] if toolkits else None
