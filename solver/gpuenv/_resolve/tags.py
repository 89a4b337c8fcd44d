"""Describing a host to uv, and choosing among the wheels that uv found for it."""

from __future__ import annotations

from collections.abc import Sequence

from packaging import tags
from packaging.utils import parse_wheel_filename

from gpuenv._core.model import Host, parse_version

# The manylinux levels that uv can be told to resolve for. A level is the minor version of glibc 2.
_UV_LEVELS = (17, 28, *range(31, 41))
NEWEST_GLIBC = f"2.{_UV_LEVELS[-1]}"
_OLDEST_LEVEL = 5
_LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64", "osx-64": "x86_64", "osx-arm64": "arm64"}


def uv_platform(host: Host, needed_glibc: Sequence[str | None] = ()) -> str:
    """Return uv's `--python-platform` for a host.

    On Linux it is the highest level within the host's glibc, or the next one if a chosen build needs more than that.
    """
    if host.system == "win":
        return "x86_64-pc-windows-msvc"
    machine = _MACHINES[host.platform].replace("arm64", "aarch64")
    if host.system == "osx":
        return f"{machine}-apple-darwin"
    level = max((level for level in _UV_LEVELS if level <= _manylinux_level(host.glibc)), default=_UV_LEVELS[0])
    needed = max(map(_manylinux_level, needed_glibc), default=0)
    if needed > level:
        level = min((higher for higher in _UV_LEVELS if higher >= needed), default=level)
    return f"{machine}-manylinux_2_{level}"


class WheelRanker:
    """Orders wheels as the host's own pip would."""

    def __init__(self, host: Host, python: str) -> None:
        version = parse_version(python).release[:2]
        platforms = _platform_tags(host)
        interpreter = f"cp{version[0]}{version[1]}"
        abi = f"{interpreter}m" if version < (3, 8) else interpreter
        best_first = [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]
        self._scores = {tag: -position for position, tag in enumerate(best_first)}

    def best(self, names: Sequence[str]) -> str | None:
        """Return the file name of the wheel that suits the host best, or None if none can be installed there."""
        scored = []
        for name in names:
            _, _, build_tag, wheel_tags = parse_wheel_filename(name)
            scored += [(self._scores[tag], build_tag, name) for tag in wheel_tags if tag in self._scores]
        if not scored:
            return None
        _, _, name = max(scored)
        return name


def _manylinux_level(glibc: str | None) -> int:
    """Return the minor version of a glibc. One that is not known counts as 2.17."""
    return parse_version(glibc or "2.17").minor


def _platform_tags(host: Host) -> list[str]:
    """Return the platform tags of the wheels that a host can install, the best first."""
    if host.system == "win":
        return ["win_amd64"]
    machine = _MACHINES[host.platform]
    if host.system == "osx":
        release = parse_version(host.macos or "11.0")
        return list(tags.mac_platforms((release.major, release.minor), machine))
    systems = []
    for level in reversed(range(_OLDEST_LEVEL, _manylinux_level(host.glibc) + 1)):
        systems.append(f"manylinux_2_{level}")
        if level in _LEGACY_TAGS:
            systems.append(_LEGACY_TAGS[level])
    return [f"{system}_{machine}" for system in (*systems, "linux")]
