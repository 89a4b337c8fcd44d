"""Reading the user's pins from pip's and uv's constraint files and from conda's settings.

The pins of gpuenv's own guard, which keeps other tools from moving what gpuenv has locked, are left out.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import yaml

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import PIP_SETTINGS, own_pip_setting, pip_settings, redact
from gpuenv._base.simple_index import local_path
from gpuenv._base.text import decode, read_text
from gpuenv._base.yaml import compose, construct
from gpuenv._formats.guard_settings import GUARD_PINS, PINNED
from gpuenv._formats.readers.model import Entry, MarkerEnvironment
from gpuenv._formats.readers.origins import file_address
from gpuenv._formats.readers.requirements import logical_lines, read_requirements
from gpuenv._formats.readers.specs import conda_entry

_GUARD_CONSTRAINTS = "etc/gpuenv/constraints.txt"


def pip_pins(target: MarkerEnvironment) -> list[Entry]:
    """Return the pins in the constraint files that pip's and uv's settings name."""
    pip_setting = "PIP_CONSTRAINT" if os.environ.get("PIP_CONSTRAINT") else "pip's constraint"
    return [
        *_constraints(pip_setting, pip_settings().get("constraint", ""), target),
        *_constraints("UV_CONSTRAINT", os.environ.get("UV_CONSTRAINT", ""), target),
    ]


def conda_pins(pinned_packages: Iterable[str], prefix: Path | None) -> list[Entry]:
    """Return the pins in conda's `pinned_packages` setting, and the conda pins of an environment."""
    pins = [conda_entry(spec, "conda's pinned_packages") for spec in pinned_packages]
    if prefix:
        pins += [*_condarc_pins(prefix / ".condarc"), *_pinned_file(prefix)]
    return pins


def environment_pins(prefix: Path, target: MarkerEnvironment) -> list[Entry]:
    """Return the pins that an environment's own files set: its pip settings, its .condarc and conda-meta/pinned."""
    constraints = _constraints(str(prefix / PIP_SETTINGS), own_pip_setting(prefix, "constraint"), target)
    return [*constraints, *conda_pins((), prefix)]


def _constraints(setting: str, value: str, target: MarkerEnvironment) -> list[Entry]:
    """Return the pins in the files that one setting names. A single path may hold spaces."""
    places = [value] if os.path.isfile(value) else value.split()
    pins = []
    for place in places:
        if _is_guard(place):
            continue
        try:
            lines = logical_lines(_constraints_text(place))
            manifest = read_requirements(lines, str(local_path(place) or redact(place)), target, read_text)
        except InputError as error:
            raise InputError(f"{setting}: {error.message}", error.fix) from None
        for entry in manifest.entries:
            if entry.name and not _is_guard(entry.where.partition(", ")[0]):
                address = file_address(entry.url, entry) if entry.url else None
                pins.append(replace(entry, where=f"{entry.where}, from {setting}", url=address))
    return pins


def _is_guard(path: str) -> bool:
    return path.replace("\\", "/").endswith(_GUARD_CONSTRAINTS)


def _constraints_text(place: str) -> str:
    """Read a constraints file from disk or from the network."""
    if not place.startswith(("http://", "https://")):
        return read_text(local_path(place) or place)
    with closing(HttpClient(pip_settings())) as client:
        response, data = client.read(place, _limits.TEXT, {})
    if not response.ok:
        raise refusal(place, response)
    return decode(data)


def _condarc_pins(path: Path) -> list[Entry]:
    if not path.is_file():
        return []
    try:
        settings = construct(compose(read_text(path), path))
    except yaml.YAMLError:
        raise InputError(f"{path} is not valid YAML.") from None
    pinned = settings.get("pinned_packages") if isinstance(settings, dict) else None
    if not isinstance(pinned, list):
        return []
    return [conda_entry(str(spec), f"pinned_packages in {path}") for spec in pinned]


def _pinned_file(prefix: Path) -> list[Entry]:
    guard_lines = {line for _, line in _lines_of(prefix / GUARD_PINS)}
    pins = []
    for number, line in _lines_of(prefix / PINNED):
        if line not in guard_lines:
            pins.append(conda_entry(line, f"{prefix / PINNED}, line {number}"))
    return pins


def _lines_of(path: Path) -> list[tuple[int, str]]:
    return list(logical_lines(read_text(path))) if path.is_file() else []
