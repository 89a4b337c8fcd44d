"""The difference between two locks as labelled lines and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpuenv._cli.report import Line

if TYPE_CHECKING:
    from gpuenv._core.lock import Package
    from gpuenv._operations.difference import Move, PlatformDifference

_SOURCES = {"conda": "conda", "pip": "PyPI"}


def _release(package: Package, other: Package | None) -> str:
    """Return a package's version, with what tells it from the other if that has the same."""
    if other is None or other.version != package.version:
        return package.version
    if package.source and package.source.location.revision:
        detail = package.source.location.revision[:10]
    else:
        detail = package.build or (package.sha256 or "")[:10]
    return f"{package.version} ({detail})" if detail else package.version


def _listing_lines(label: str, packages: Sequence[Package], prefix: str) -> Iterator[Line]:
    for manager, source in _SOURCES.items():
        names = [f"{package.name} {package.version}" for package in packages if package.manager == manager]
        if names:
            yield label, f"{prefix}{source}: {', '.join(names)}"


def _move_lines(moves: Sequence[Move], prefix: str) -> Iterator[Line]:
    yield from _listing_lines("Add", [move.new for move in moves if move.new and not move.old], prefix)
    yield from _listing_lines("Remove", [move.old for move in moves if move.old and not move.new], prefix)
    for move in moves:
        if move.old and move.new:
            yield "Change", f"{prefix}{move.name} {_release(move.old, move.new)} -> {_release(move.new, move.old)}"


def difference_lines(differences: Sequence[PlatformDifference]) -> list[Line]:
    lines: list[Line] = []
    for difference in differences:
        if difference.status == "kept":
            lines += _move_lines(difference.moves, f"{difference.platform}, " if len(differences) > 1 else "")
        else:
            label = "Add" if difference.status == "added" else "Remove"
            lines.append((label, f"{difference.platform}, with {len(difference.moves)} packages"))
    return lines or [("Change", "No pin moves.")]


def difference_json(differences: Sequence[PlatformDifference]) -> list[dict[str, str | None]]:
    return [
        {
            "platform": difference.platform,
            "manager": move.manager,
            "name": move.name,
            "old": _release(move.old, move.new) if move.old else None,
            "new": _release(move.new, move.old) if move.new else None,
        }
        for difference in differences
        for move in difference.moves
    ]
