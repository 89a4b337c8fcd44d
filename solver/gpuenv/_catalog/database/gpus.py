"""Loading `gpus.toml`: the compute capability behind each product name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuenv._catalog.database.schema import one_of, open_matrix
from gpuenv._core.model import PLATFORMS, Capability, Evidence

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable


@dataclass(frozen=True)
class GpuModel:
    """A name that was sold with several chips has one of these for each capability."""

    name: str
    capability: Capability
    laptop: bool  # whether a laptop part of the same name has the same capability
    platform: str | None  # for a product that includes its CPU
    evidence: tuple[Evidence, ...]
    rare: bool = False  # a cut name is not taken for it


def load_gpus(file: Traversable) -> tuple[GpuModel, ...]:
    models: list[GpuModel] = []
    with open_matrix(file) as root:
        platforms: dict[str, str] = {}
        for row in root.rows("platform"):
            row.evidence()
            platforms |= dict.fromkeys(row.many("gpus", str, required=True), row.one("name", one_of(PLATFORMS)))
        for row in root.rows("gpu"):
            capability, laptop, evidence = row.one("capability", Capability.parse), row.flag("laptop"), row.evidence()
            names, rare = row.many("names", str, required=True), row.many("rare", str)
            models += (
                GpuModel(name, capability, laptop, platforms.get(name), evidence, name in rare) for name in names
            )
    return tuple(models)
