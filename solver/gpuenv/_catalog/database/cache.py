"""Parsed matrices, kept between runs: validating them again would take most of a plan's time.

An entry is valid for the exact bytes of the matrices and of the code that reads them. Any trouble means no entry.
"""

from __future__ import annotations

import io
import os
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_CODE = Path(__file__).parent
_CORE = _CODE.parents[1] / "_core"  # which defines the values
_VALUES = (
    "gpuenv._core.model",
    "gpuenv._core.facts",
    "gpuenv._catalog.database.gpus",
    "gpuenv._catalog.database.conda_pypi_names",
)


class _SafeUnpickler(pickle.Unpickler):
    """Makes our plain values and nothing else, since a cache folder may be shared with other users."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module in _VALUES and name.isidentifier() else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(name)
        return found


def _files(place: Path) -> Iterator[str]:
    """A zip of matrices is one file."""
    if not place.is_dir():
        yield str(place)
    for folder in filter(Path.is_dir, (place / name for name in ("", "frameworks", "measured", "toolchains"))):
        names = sorted(name for name in os.listdir(folder) if name.endswith((".toml", ".json", ".py")))
        yield from (os.path.join(folder, name) for name in names)


def _sum(data: bytes, start: int = 0) -> int:
    return zlib.crc32(data, zlib.crc32(len(data).to_bytes(8), start))


class Parsed:
    def __init__(self, folder: Path, places: Sequence[Path]) -> None:
        self._folder, self._places = folder, places

    def _measure(self) -> int:
        total = 0
        for place in (_CODE, _CORE, *self._places):
            for path in _files(place):
                with open(path, "rb") as file:
                    total = _sum(file.read(), _sum(os.fsencode(path), total))
        return total

    @cached_property
    def _inputs(self) -> int:
        return self._measure()

    def get(self, key: str, load: Callable[[], T], is_sound: Callable[[], bool]) -> T:
        """`is_sound` is asked after `load`: what was read with a warning must be read again, to warn again."""
        path, inputs = self._folder / key, None
        with suppress(Exception):  # unpickling has no common error
            inputs = self._inputs
            data = path.read_bytes()
            if int.from_bytes(data[:4]) == _sum(data[4:], inputs):
                kept: T = _SafeUnpickler(io.BytesIO(data[4:])).load()
                return kept
        value = load()
        with suppress(OSError):
            if is_sound() and inputs == self._measure():
                data = pickle.dumps(value, 5)
                self._folder.mkdir(parents=True, exist_ok=True)
                # No draft is needed: a file that is cut short, or mixed from two runs, fails its checksum.
                path.write_bytes(_sum(data, self._inputs).to_bytes(4) + data)
        return value
