"""Checking for room before gigabytes are downloaded."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuenv._base.errors import OutsideError
from gpuenv._base.text import nearest_existing

# Bytes on disk per byte downloaded; docs/environments.md gives the measurements.
_UNPACKED = {"pip": 1.8, "conda": 2.6}


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def check_space(sizes: Iterable[tuple[str, int]], prefix: Path, caches: Mapping[str, Path]) -> None:
    """Packages are unpacked in a cache, by manager, and linked from there if the prefix is on the same disk."""
    needs: Counter[int] = Counter()
    places: dict[int, Path] = {}
    for manager, size in sizes:
        disks = {nearest_existing(path).stat().st_dev: path for path in (caches[manager], prefix)}
        places |= disks
        needs.update(dict.fromkeys(disks, int(size * _UNPACKED[manager])))
        if manager == "conda":  # which also keeps the archives
            needs[nearest_existing(caches[manager]).stat().st_dev] += size
    for disk, needed in needs.items():
        free = shutil.disk_usage(nearest_existing(places[disk])).free
        if free < needed:
            raise OutsideError(
                f"{places[disk]} needs about {size_text(needed)}, and its disk has {size_text(free)} free.",
                "Free some space, or use another disk through -p, UV_CACHE_DIR and CONDA_PKGS_DIRS. "
                "If the packages are already cached, add --skip-space-check.",
            )
