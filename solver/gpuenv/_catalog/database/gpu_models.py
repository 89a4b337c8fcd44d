"""A GPU product in `gpus.toml`. It is apart from its reader, so that a run with a warm cache need not load that."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv._core.model import Capability, Evidence


@dataclass(frozen=True)
class GpuModel:
    """A product name with one capability. A name that was sold with several chips has one of these for each."""

    name: str
    capability: Capability
    laptop: bool  # whether a laptop part of the same name has the same capability
    platform: str | None  # for a product that includes its CPU
    evidence: tuple[Evidence, ...]
    rare: bool = False  # a cut name is not taken for it
