"""Empty wheels that stand in for packages that uv must take into account and must not fetch or build."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

_SUFFIX = "-0gpuenv-py3-none-any.whl"  # of every stand-in's file name


class StandIn(NamedTuple):
    """An empty wheel: uv checks other packages' bounds against it, and follows only these requirements from it."""

    name: str
    version: str
    requires: tuple[str, ...] = ()

    def write(self, folder: Path) -> str:
        """Write the wheel into a folder, and return the requirement for that file."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        folder.mkdir(exist_ok=True)
        path = folder / f"{stem}{_SUFFIX}"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", self._metadata())
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{member},,\n" for member in wheel.namelist()))
        return f"{self.name} @ {path.as_uri()}"

    def _metadata(self) -> str:
        """Return the text of the wheel's METADATA. It provides every extra that its requirements mention."""
        extras = set(re.findall(r"""extra == ["']([^"']+)""", "\n".join(self.requires)))
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        return "\n".join(lines) + "\n"


def is_stand_in(url: str) -> bool:
    """Tell whether an address or a file name is that of a stand-in."""
    return url.endswith(_SUFFIX)
