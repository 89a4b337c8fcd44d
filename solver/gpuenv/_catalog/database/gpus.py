"""Loading `gpus.toml`: the compute capability behind each product name."""

from __future__ import annotations

from importlib.resources.abc import Traversable

from gpuenv._catalog.database.gpu_models import GpuModel
from gpuenv._catalog.database.schema import CitedRow, ComputeCapability, MatrixFile, NonEmpty, PlatformName, read_matrix


class _PlatformRow(CitedRow):
    """Products that include their CPU, and so fix the platform."""

    name: PlatformName
    gpus: NonEmpty[str]


class _GpuRow(CitedRow):
    """Products that have one capability."""

    capability: ComputeCapability
    names: NonEmpty[str]
    laptop: bool = False
    rare: tuple[str, ...] = ()


class _GpusFile(MatrixFile):
    """The top of `gpus.toml`."""

    platform: tuple[_PlatformRow, ...] = ()
    gpu: tuple[_GpuRow, ...] = ()


def load_gpus(file: Traversable) -> tuple[GpuModel, ...]:
    """Return every product in the file."""
    matrix = read_matrix(file, _GpusFile)
    platforms = {name: row.name for row in matrix.platform for name in row.gpus}
    return tuple(
        GpuModel(
            name=name,
            capability=row.capability,
            laptop=row.laptop,
            platform=platforms.get(name),
            evidence=row.evidence,
            rare=name in row.rare,
        )
        for row in matrix.gpu
        for name in row.names
    )
