"""The user's cache of inspections, with a file for each package's hash and platform.

It keeps the symbols that a library needs, not the releases of torch that have them, so an entry stays right when the
database learns of a new torch. Any trouble with an entry means that there is none, and the package is read again.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import GpuenvError
from gpuenv._catalog.database.inspected import InspectionEntry, inspection_entry
from gpuenv._catalog.database.layers import SCHEMA, cache_folder
from gpuenv._catalog.database.schema import MatrixFile, read_matrix
from gpuenv._catalog.inspection.describe import Reading
from gpuenv._catalog.inspection.torch_use import TorchUse

_FORMAT = 1  # raised whenever the same files would be read differently
_SAFE = re.compile(r"\w[\w.+!-]*")


class _Entry(MatrixFile):
    """One file of the cache."""

    inspection: InspectionEntry
    torch_uses: dict[str, TorchUse]


class InspectionCache:
    """A folder with `NAME/VERSION/PLATFORM/HASH.json` for each package that was read."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or cache_folder().with_name(f"inspections-{_FORMAT}")

    def _release_folder(self, name: str, version: str, platform: str) -> Path | None:
        if all(map(_SAFE.fullmatch, (name, version, platform))):
            return self._folder / name / version / platform
        return None

    def get(self, name: str, version: str, platform: str, digest: str) -> Reading | None:
        """Return what was read in the package with this hash."""
        folder = self._release_folder(name, version, platform)
        if folder is None or not _SAFE.fullmatch(digest):
            return None
        try:
            entry = read_matrix(folder / f"{digest}.json", _Entry)
        except GpuenvError:
            return None
        inspection = entry.inspection.to_inspections(name)[0]
        if (inspection.version, inspection.platform) != (version, platform):
            return None
        return Reading(inspection, entry.torch_uses)

    def of_release(self, name: str, version: str, platform: str) -> list[Reading]:
        """Return every build of a release that was read, whatever its hash."""
        folder = self._release_folder(name, version, platform)
        if folder is None:
            return []
        readings = (self.get(name, version, platform, path.stem) for path in sorted(folder.glob("*.json")))
        return [reading for reading in readings if reading]

    def put(self, reading: Reading, digest: str) -> None:
        """Keep a reading, unless the cache cannot be written."""
        inspection = reading.inspection
        folder = self._release_folder(inspection.name, inspection.version, inspection.platform)
        if folder is None or not _SAFE.fullmatch(digest):
            return
        entry = {
            "schema": SCHEMA,
            "inspection": inspection_entry(inspection, [inspection.platform]),
            "torch_uses": {path: asdict(use) for path, use in reading.torch_uses.items()},
        }
        with suppress(OSError):
            replace_file(folder / f"{digest}.json", json.dumps(entry).encode())
