"""Describing a host to uv, and choosing among the wheels that uv found for it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from packaging import tags
from packaging.utils import parse_wheel_filename

from gpuenv._core.model import Host, parse_version

# The manylinux levels that uv can be told to resolve for.
_LEVELS = (17, 28, *range(31, 41))
_LEGACY = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64", "osx-64": "x86_64", "osx-arm64": "arm64"}


def _glibc(text: str | None) -> int:
    return parse_version(text or "2.17").minor


def uv_platform(host: Host, needed_glibc: Sequence[str | None] = ()) -> str:
    """The highest level within the host's glibc; the next one if the chosen builds lie between the two."""
    if host.system == "win":
        return "x86_64-pc-windows-msvc"
    machine = _MACHINES[host.platform].replace("arm64", "aarch64")
    if host.system == "osx":
        return f"{machine}-apple-darwin"
    within = max((level for level in _LEVELS if level <= _glibc(host.glibc)), default=_LEVELS[0])
    needed = max(map(_glibc, needed_glibc), default=0)
    return f"{machine}-manylinux_2_{next((level for level in _LEVELS if level >= max(within, needed)), within)}"


def _platform_tags(host: Host) -> list[str]:
    if host.system == "win":
        return ["win_amd64"]
    machine = _MACHINES[host.platform]
    if host.system == "osx":
        release = parse_version(host.macos or "11.0")
        return list(tags.mac_platforms((release.major, release.minor), machine))
    levels = range(_glibc(host.glibc), 4, -1)
    names = [name for level in levels for name in (f"manylinux_2_{level}", _LEGACY.get(level)) if name]
    return [f"{name}_{machine}" for name in (*names, "linux")]


class WheelRanker:
    """Orders wheels as the host's own pip would."""

    def __init__(self, host: Host, python: str) -> None:
        version, platforms = parse_version(python).release[:2], _platform_tags(host)
        interpreter = f"cp{version[0]}{version[1]}"
        abi = interpreter + ("m" if version < (3, 8) else "")
        supported = chain(
            tags.cpython_tags(version, [abi], platforms), tags.compatible_tags(version, interpreter, platforms)
        )
        self._ranks = {tag: -rank for rank, tag in enumerate(supported)}

    def best(self, names: Sequence[str]) -> str | None:
        ranked = []
        for name in names:
            _, _, build, wheel_tags = parse_wheel_filename(name)
            ranked += [(self._ranks[tag], build, name) for tag in wheel_tags if tag in self._ranks]
        return max(ranked)[2] if ranked else None
