"""Deciding which hosts a command is about: this machine, host files, flags, or files with flags on top."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.fleet import HIDDEN, MIG, NO_GPU, OTHER_GPU, by_platform, combine
from gpuenv._core.model import Gpu, Host, major, parse_version
from gpuenv._host import parse_values as values
from gpuenv._host.machine import Machine, local_platform
from gpuenv._host.nvidia.gpu_names import implied_platform, parse_gpus, with_capability
from gpuenv._host.parse_values import is_windows_branch


@dataclass(frozen=True)
class _Flags:
    gpus: tuple[Gpu, ...]
    driver: str | None
    platforms: tuple[str, ...]
    glibc: str | None
    system_cuda: str | None
    system_cudnn: str | None
    l4t: str | None
    wsl: bool


def probe(database: Database, machine: Machine | None = None) -> Host:
    """This machine. The probes are imported only now: a described host needs none."""
    from gpuenv._host import detect

    return detect.probe(database, machine)


def resolve_host(database: Database, *, platform: str | None = None, **options: Any) -> Host:
    """As `resolve_hosts`, for a caller that deals with one platform."""
    return combine(resolve_hosts(database, platforms=() if platform is None else (platform,), **options))


def resolve_hosts(
    database: Database,
    *,
    files: Sequence[str] = (),
    stored: Sequence[Host] = (),
    gpus: Sequence[str] = (),
    driver: str | None = None,
    platforms: Sequence[str] = (),
    glibc: str | None = None,
    system_cuda: str | None = None,
    system_cudnn: str | None = None,
    jetpack: str | None = None,
) -> list[Host]:
    """The hosts that the command line's options describe, combined into one for each platform.

    The flags apply on top of `files`, or without any on top of `stored`. With neither, and no GPU, driver or platform,
    the host is this machine.
    """
    flags = _Flags(
        gpus=tuple(gpu for text in gpus for gpu in parse_gpus(database, text)),
        driver=_flag("--driver", driver, values.parse_driver),
        platforms=tuple(
            dict.fromkeys(filter(None, (_flag("--platform", p, values.parse_platform) for p in platforms)))
        ),
        glibc=_flag("--glibc", glibc, values.parse_glibc),
        system_cuda=_flag("--system-cuda", system_cuda, values.parse_cuda),
        system_cudnn=_flag("--system-cudnn", system_cudnn, values.parse_cudnn),
        l4t=_flag("--jetpack", jetpack, lambda text: _jetson_linux(database, text)),
        wsl=any("wsl" in platform.lower() for platform in platforms),
    )
    described = stored if stored and not files else by_platform(_read_files(database, files))
    given = [kind for host in described for kind in host.kinds]
    if not given and flags.platforms:
        given = [Host(platform) for platform in flags.platforms]
    elif not given and (flags.gpus or flags.driver):
        # Someone who names an NVIDIA GPU on a Mac means another machine.
        local = "linux-64" if local_platform().startswith("osx") else local_platform()
        given = [Host(implied_platform(database, flags.gpus) or local, assumed=("platform",))]
    hosts = list(_on_platforms(given, flags.platforms)) or [probe(database)]
    if flags.glibc and all(host.system != "linux" for host in hosts):
        raise InputError(f"--glibc applies to Linux, and the host is {hosts[0].platform}.", "Add --platform linux-64.")
    # What is said about NVIDIA's hardware passes a Mac by, as long as there is another machine to say it about.
    only_macs = all(host.system == "osx" for host in hosts)
    hosts = [replace(h, gpus=tuple(with_capability(database, gpu, h.driver) for gpu in h.gpus)) for h in hosts]
    # Where some machines' cards are not identified, --gpu is the answer to that, and the others keep theirs.
    has_gaps = any(map(_has_unidentified, hosts))
    for index, host in enumerate(hosts):
        if only_macs or host.system != "osx":
            own = replace(flags, gpus=()) if has_gaps and not _has_unidentified(host) else flags
            hosts[index] = _override(database, host, own)
    hosts = [_fill(database, host) for host in hosts] if given or flags.l4t else hosts
    if flags.l4t and not any(host.l4t for host in hosts):
        raise InputError("--jetpack applies to a Jetson, and the host is none.", "Name it, as in --gpu 'Jetson Orin'.")
    return by_platform(hosts)


def _has_unidentified(host: Host) -> bool:
    return any(gpu.capability is None for gpu in host.gpus)


def _jetson_linux(database: Database, text: str) -> str:
    wanted, known = parse_version(values.parse_jetpack(text)), database.cuda.jetpacks
    found = [row for row in known if parse_version(row.version) <= wanted and major(row.version) == wanted.major]
    if not found:
        raise ValueError(f"{text!r} is not among the releases that gpuenv knows: {', '.join(r.version for r in known)}")
    return found[-1].l4t


def _flag(name: str, text: str | None, parse: Callable[[str], str]) -> str | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None


def _read_files(database: Database, files: Sequence[str]) -> list[Host]:
    site = os.environ.get("GPUENV_HOST")
    if not (files or site):
        return []
    from gpuenv._host.read_hosts import read_hosts

    if files or not site:
        return _named({path: read_hosts(path, local_platform(), database) for path in dict.fromkeys(files)})
    try:
        return _named({site: read_hosts(site, local_platform(), database)})
    except InputError as error:
        raise InputError(f"GPUENV_HOST: {error.message}", "Correct or unset GPUENV_HOST, or pass --host.") from None


def _named(files: dict[str, list[Host]]) -> list[Host]:
    """Among several machines, one that does not say its name goes by its file's. A lone one needs none."""
    hosts = [host for found in files.values() for host in found]
    if len(hosts) == 1:
        return hosts
    uses = Counter(map(os.path.basename, files))
    named = []
    for path, found in files.items():
        name = "standard input" if path == "-" else path if uses[os.path.basename(path)] > 1 else os.path.basename(path)
        for number, host in enumerate(found, 1):
            own = f"{name} #{number}" if found[1:2] else name
            named.append(host if host.names or host.members else replace(host, names=(own,)))
    return named


def _without(names: tuple[str, ...], *given: str) -> tuple[str, ...]:
    return tuple(name for name in names if name not in given)


def _on_platforms(hosts: Sequence[Host], platforms: Sequence[str]) -> Iterator[Host]:
    """Each platform gets the hosts that have it, or else copies of the others. No NVIDIA machine becomes a Mac."""
    own = {host.platform for host in hosts}

    def may_move(host: Host, platform: str) -> bool:
        return (host.system == "osx") == platform.startswith("osx") or (len(own) == 1 and not host.gpus)

    unlisted = [host for host in hosts if host.platform not in platforms]
    for host in hosts:
        if host.platform in platforms:
            yield _moved(host, host.platform)
        else:
            possible = [platform for platform in platforms if may_move(host, platform)]
            places = [platform for platform in possible if platform not in own] or possible
            yield from [_moved(host, platform) for platform in places] or [host]
    for platform in platforms:
        if platform not in own and not any(may_move(host, platform) for host in unlisted):
            yield from [_moved(host, platform) for host in hosts if may_move(host, platform)] or [Host(platform)]


def _moved(host: Host, platform: str) -> Host:
    if platform != host.platform:
        # A version that only Windows' drivers have keeps its meaning: Linux on that machine is WSL2.
        wsl = host.driver_system == "win" and platform == "linux-64" and is_windows_branch(host.driver)
        host = replace(host, platform=platform, cpu_features=(), cuda=None if host.driver else host.cuda, wsl=wsl)
        if host.system != "linux":
            host = replace(host, glibc=None, assumed=_without(host.assumed, "glibc"))
        if host.system != "osx":
            host = replace(host, macos=None, assumed=_without(host.assumed, "macos"))
    return replace(host, assumed=_without(host.assumed, "platform"))


def _override(database: Database, host: Host, flags: _Flags) -> Host:
    """Apply flags, and drop whatever was said about the values that they replace."""
    if flags.gpus:
        host = replace(host, gpus=flags.gpus)
        if "platform" in host.assumed and host.system == "linux":
            host = replace(host, platform=implied_platform(database, flags.gpus) or host.platform)
        if "driver" in host.assumed:  # it was chosen to suit the other cards
            host = replace(host, driver=None, cuda=None, assumed=_without(host.assumed, "driver"))
    if flags.driver:
        findings = tuple(f for f in host.findings if not f.code.startswith(("driver-", "library-")))
        # A card's memory counts as proof that the driver drives it, and it was another driver that gave that proof.
        gpus = tuple(
            gpu if database.cuda.drives(flags.driver, gpu.capability) else replace(gpu, memory_mib=None)
            for gpu in host.gpus
        )
        assumed = _without(host.assumed, "driver")
        host = replace(host, driver=flags.driver, cuda=None, gpus=gpus, findings=findings, assumed=assumed)
    if flags.l4t and any(database.cuda.is_jetson(gpu.capability) for gpu in host.gpus):
        host = replace(host, l4t=flags.l4t, cuda=None)
    if flags.wsl and host.platform == "linux-64":
        host = replace(host, wsl=True)
    if flags.glibc and host.system == "linux":
        host = replace(host, glibc=flags.glibc, assumed=_without(host.assumed, "glibc"))
    if flags.gpus or (host.gpus and host.stands_in):
        findings = tuple(finding for finding in host.findings if finding.code not in (NO_GPU, HIDDEN, OTHER_GPU, MIG))
        host = replace(host, stands_in=None, findings=findings)
    cuda, cudnn = flags.system_cuda or host.system_cuda, flags.system_cudnn or host.system_cudnn
    return replace(host, system_cuda=cuda, system_cudnn=cudnn)


def _fill(database: Database, host: Host) -> Host:
    """Derive what follows from a description, and assume the rest."""
    if host.system == "linux" and host.glibc is None:
        host = replace(host, glibc=database.defaults.glibc, assumed=(*host.assumed, "glibc"))
    if host.system == "osx" and host.macos is None:
        host = replace(host, macos=database.defaults.macos, assumed=(*host.assumed, "macos"))
    return replace(host, cuda=host.cuda or database.cuda.of(host))
