"""The places, beyond the bundled data, that rows come from. Each is laid out like `matrices/`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv._base.errors import DatabaseError
from gpuenv._base.text import user_path

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

SCHEMA = 1
SHARED_COPY = "shared.zip"
INSPECTED = "inspected"  # the folder of the rows of packages that are no frameworks
TORCH_SYMBOLS = "torch-symbols.json"
_CACHE = f"matrices-{SCHEMA}"  # so that releases of gpuenv with other formats leave each other's caches alone
_LAYOUT = "Rows go in frameworks/NAME.toml, measured/NAME.json or inspected/NAME.json under the folder that is named."
_PACKAGE_ROWS = re.compile(rf"{INSPECTED}/[a-z0-9]+(-[a-z0-9]+)*\.json|packages/[^/]+\.toml")
_DATA_FILE = re.compile(r"(?i).+\.(toml|json|ya?ml)(\.txt)?")


@dataclass(frozen=True)
class Layer:
    """One place with rows that are laid over the bundled data."""

    path: Path  # a folder, or a zip of one
    # A cache can be fetched again, so damage to it is a warning. A site's own rows must not be dropped in silence.
    is_cache: bool = False

    def open(self) -> Traversable:
        """Return its top folder, or raise DatabaseError."""
        if self.path.is_dir():
            return self.path
        import zipfile  # here for start-up time

        try:
            return zipfile.Path(self.path)
        except Exception as error:  # zipfile has no common error
            problem = f"is neither a folder nor a zip of matrices ({error})" if self.path.exists() else "does not exist"
            raise DatabaseError(f"{self.path} {problem}.", _LAYOUT) from None


def _walk(folder: Traversable, depth: int) -> Iterator[str]:
    """Yield the relative paths of the files down to a depth, leaving out hidden ones."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name[0] in "._":
            continue
        if not entry.is_dir():
            yield entry.name
        elif depth:
            yield from (f"{entry.name}/{inner}" for inner in _walk(entry, depth - 1))


def matrix_files(root: Traversable, names: Sequence[str], where: str) -> list[str]:
    """Return the paths of a layer's matrices. A file that looks like one and would never be read is an error."""
    expected = {path for name in names for path in (f"frameworks/{name}.toml", f"measured/{name}.json")}
    found = []
    for path in _walk(root, 2):
        if path in expected or path == TORCH_SYMBOLS or _PACKAGE_ROWS.fullmatch(path):
            found.append(path)
        elif _looks_like_a_matrix(path, names):
            fix = f"{_LAYOUT} NAME is one of {', '.join(names)}."
            raise DatabaseError(f"{where} has {path}, which gpuenv would never read.", fix)
    return found


def _looks_like_a_matrix(path: str, names: Sequence[str]) -> bool:
    """Tell whether a file was meant to hold rows. Other data may lie beside them, such as the site's host file."""
    name = path.rpartition("/")[2].lower()
    if name in names:
        return True
    if not _DATA_FILE.fullmatch(name):
        return False
    is_among_rows = path.startswith(("frameworks/", "measured/", "packages/", f"{INSPECTED}/"))
    return ".toml" in name or name.partition(".")[0] in names or is_among_rows


def cache_folder() -> Path:
    """Return the folder that `matrix update` writes to."""
    if chosen := os.environ.get("GPUENV_CACHE"):
        return user_path(chosen) / _CACHE
    from platformdirs import user_cache_path  # here for start-up time

    return user_cache_path("gpuenv", appauthor=False) / _CACHE


def user_layers() -> tuple[Layer, ...]:
    """Return the layers, weakest first: a site's shared copy, this user's measurements, then GPUENV_MATRICES."""
    cache = cache_folder()
    cached = [Layer(path, is_cache=True) for path in (cache / SHARED_COPY, cache) if os.path.exists(path)]
    places = os.environ.get("GPUENV_MATRICES", "").split(os.pathsep)
    named = [Layer(user_path(place)) for place in places if place]
    return (*cached, *named)
