"""Matching the names that the user gives to `remove` and `update` with what a project holds."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.request import conda_name, find_framework
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.locations import parse_location, rebased
from gpuenv._operations.project import Project


def project_name(text: str, known: Collection[str], project: Project, database: Database) -> str:
    """Return the name by which a request or a lock knows what the user typed: a package, a place or a framework."""
    if place := parse_location(text):
        return f"{rebased(place, Path(), project.files.folder).address}#{place.subdirectory or ''}"
    name = canonicalize_name(conda_name(text))
    if name in known:
        return name
    try:
        return find_framework(name, database, verifiable_frameworks(database)).name
    except InputError:
        return name


def unknown_name(text: str, where: str, known: Collection[str]) -> InputError:
    """Return the error for a name that is not in the request or the lock."""
    close = get_close_matches(text, known, n=1)
    return InputError(f"{text} is not in the {where}.", f"Did you mean {close[0]}?" if close else None)
