"""How large a lock is and how two differ, for the terminal and for JSON."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gpuenv._cli.report import Line, Report
from gpuenv._core.lock import Lock, Package
from gpuenv._environment.install.changes import is_installed
from gpuenv._environment.install.space import size_text
from gpuenv._environment.inventory import Inventory

_Move = tuple[Package | None, Package | None]


def _moves(old: Lock | None, new: Lock | None) -> list[_Move]:
    before, after = ({package.key: package for package in (lock.packages if lock else ())} for lock in (old, new))
    pairs = ((before.get(key), after.get(key)) for key in sorted({*before, *after}, key=lambda key: key[::-1]))
    return [(was, now) for was, now in pairs if not (was and now and was.identity == now.identity)]


def _release(package: Package, other: Package | None = None) -> str:
    """The version, and what tells it from another package of the same."""
    commit = package.source and package.source.location.revision
    detail = commit[:10] if commit else package.build or (package.sha256 or "")[:10]
    return f"{package.version} ({detail})" if detail and other and other.version == package.version else package.version


def _lines(moves: Sequence[_Move], where: str) -> Iterator[Line]:
    for label, side in (("Add", 1), ("Remove", 0)):
        for manager, source in (("conda", "conda"), ("pip", "PyPI")):
            alone = (move[side] for move in moves if move[1 - side] is None)
            if named := [
                f"{package.name} {package.version}" for package in alone if package and package.manager == manager
            ]:
                yield label, f"{where}{source}: {', '.join(named)}"
    for was, now in moves:
        if was and now:
            yield "Change", f"{where}{was.name} {_release(was, now)} -> {_release(now, was)}"


def size_line(lock: Lock) -> Line:
    counts = [f"{len(found)} {manager}" for manager in ("conda", "pip") if (found := lock.of(manager))]
    size = f"; {size_text(lock.download_size)} to download, less what is cached" if lock.download_size else ""
    return "Packages", " and ".join(counts) + size


def as_installed(recorded: Lock, new: Lock, found: Inventory, keys: Collection[tuple[str, str]]) -> Lock:
    """Return an environment's recorded lock, with the packages of `keys` as they really are installed."""
    packages = {package.key: package for package in recorded.packages}
    wanted = {package.key: package for package in new.packages}
    for key in keys:
        present = found.get(key)
        if present is None:
            packages.pop(key, None)
            continue
        known = (package for package in (packages.get(key), wanted.get(key)) if package)
        same = next((package for package in known if is_installed(package, present, None)), None)
        manager: Literal["conda", "pip"] = "conda" if present.manager == "conda" else "pip"
        packages[key] = same or Package(present.name, present.version, manager, "", None, build=present.build)
    return replace(recorded, packages=tuple(packages.values()))


def with_difference(report: Report, old: Sequence[Lock], new: Sequence[Lock]) -> Report:
    before, after = ({lock.platform: lock for lock in locks} for locks in (old, new))
    lines: list[Line] = []
    listed = []
    for platform in {**after, **before}:
        moves = _moves(before.get(platform), after.get(platform))
        if platform in before and platform in after:
            lines += _lines(moves, f"{platform}, " if len({*before, *after}) > 1 else "")
        else:
            lines.append(("Add" if platform in after else "Remove", f"{platform}, with {len(moves)} packages"))
        for was, now in moves:
            manager, name = next(filter(None, (was, now))).key
            versions = {"old": was and _release(was, now), "new": now and _release(now, was)}
            listed.append({"platform": platform, "manager": manager, "name": name, **versions})
    lines = lines or [("Change", "No pin moves.")]
    return replace(report, lines=[*report.lines, *lines], extra={**report.extra, "difference": listed})
