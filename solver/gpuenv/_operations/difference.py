"""How one lock differs from another, or from what an environment holds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuenv._core.lock import Lock, Package
from gpuenv._environment.install.changes import matches_locked
from gpuenv._environment.inventory import Inventory


@dataclass(frozen=True)
class Move:
    """A pin that changes. One that is added has no `old`, and one that is removed has no `new`."""

    manager: str
    name: str
    old: Package | None
    new: Package | None


@dataclass(frozen=True)
class PlatformDifference:
    """The pins that move on one platform."""

    platform: str
    status: Literal["added", "removed", "kept"]  # of the platform itself
    moves: Sequence[Move]


def _packages_by_key(lock: Lock | None) -> dict[tuple[str, str], Package]:
    if lock is None:
        return {}
    return {package.key: package for package in lock.packages}


def _moves(old: Lock | None, new: Lock | None) -> list[Move]:
    before = _packages_by_key(old)
    after = _packages_by_key(new)
    moves = []
    for key in {*before, *after}:
        if key not in before or key not in after or before[key].identity != after[key].identity:
            moves.append(Move(*key, old=before.get(key), new=after.get(key)))
    return sorted(moves, key=lambda move: (move.name, move.manager))


def difference(old: Sequence[Lock], new: Sequence[Lock]) -> list[PlatformDifference]:
    """Compare two sets of locks, platform by platform."""
    before = {lock.platform: lock for lock in old}
    after = {lock.platform: lock for lock in new}
    differences = []
    for platform in {**after, **before}:
        moves = _moves(before.get(platform), after.get(platform))
        if platform not in before:
            differences.append(PlatformDifference(platform, "added", moves))
        elif platform not in after:
            differences.append(PlatformDifference(platform, "removed", moves))
        else:
            differences.append(PlatformDifference(platform, "kept", moves))
    return differences


def as_installed(recorded: Lock, new: Lock, found: Inventory, keys: Collection[tuple[str, str]]) -> Lock:
    """Return an environment's recorded lock, with the packages of `keys` as they really are installed."""
    packages = _packages_by_key(recorded)
    wanted = _packages_by_key(new)
    for key in keys:
        present = found.get(key)
        if present is None:
            packages.pop(key, None)
        elif key in packages and matches_locked(packages[key], present, None):
            continue
        elif key in wanted and matches_locked(wanted[key], present, None):
            packages[key] = wanted[key]
        else:
            manager: Literal["conda", "pip"] = "conda" if present.manager == "conda" else "pip"
            packages[key] = Package(present.name, present.version, manager, url="", sha256=None, build=present.build)
    return replace(recorded, packages=tuple(packages.values()))
