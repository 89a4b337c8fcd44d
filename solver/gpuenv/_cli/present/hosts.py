"""A host in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gpuenv._core.model import Host, parse_version


def _driver(host: Host) -> str | None:
    drivers = sorted({kind.driver for kind in host.kinds if kind.driver}, key=parse_version)
    if len(drivers) > 1:
        return f"drivers {drivers[0]} to {drivers[-1]}"
    if not host.driver:
        return f"CUDA {host.cuda}" if host.cuda else None
    assumed = " (assumed)" if "driver" in host.assumed else ""
    return f"driver {host.driver}{assumed}" + (f" for CUDA {host.cuda}" if host.cuda else "")


def host_lines(host: Host) -> list[tuple[str, str]]:
    def told(name: str, text: str) -> str:
        return f"{text} (assumed)" if name in host.assumed else text

    words = [
        f"{host.count:,} machines" if host.count > 1 else None,
        told("platform", host.platform),
        host.glibc and told("glibc", f"glibc {host.glibc}"),
        host.macos and told("macos", f"macOS {host.macos}"),
        "WSL2" if host.wsl else None,
        host.l4t and f"Jetson Linux {host.l4t}",
        _driver(host),
    ]
    cards = []
    for gpu, count in Counter(host.gpus).items():
        memory = f", {gpu.memory_mib / 1024:.0f} GiB" if gpu.memory_mib and not host.members else ""
        cards.append(("GPU", f"{f'{count} x ' if count > 1 else ''}{gpu}{memory}"))
    return [("Host", ", ".join(filter(None, words))), *(dict.fromkeys(cards) or [("GPU", "none")])]


def former_host_lines(before: Sequence[Host], after: Sequence[Host]) -> list[tuple[str, str]]:
    """Describe what a lock's hosts were, as far as that changes."""
    now = {line for host in after for line in host_lines(host)}
    return [("Was", line[1]) for host in before for line in host_lines(host) if line not in now]
