"""Solving for any host and installing exact packages, with the user's channels."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv._base.credentials import anonymous, authenticated, filled_in_index, note_index, set_aside
from gpuenv._base.errors import MAKE_ROOM, GpuenvError, InputError, OutsideError, Refused, advice_for, error_tail
from gpuenv._base.index_config import redact
from gpuenv._base.process import Command, EnvironmentChanges, ProcessResult, show
from gpuenv._base.text import can_write, nearest_existing
from gpuenv._core.lock import Package
from gpuenv._core.model import Host
from gpuenv._resolve.conda.backends import (
    Backend,
    Doubtful,
    Record,
    Settings,
    Unreadable,
    mamba_environment,
    unreachable,
)

if TYPE_CHECKING:
    from gpuenv._resolve.conda.as_of import DatedChannels

# The baseline of each processor family, so that a lock does not depend on the machine that wrote it.
_ARCHSPEC = {"64": "x86_64", "aarch64": "aarch64", "arm64": "m1"}
_NEARLY_FULL = 50_000_000  # bytes
# mamba names each package before its table and after it.
_REPEATS = ("  Updating specs:", "  Removing specs:", "   - ", "Linking ", "Unlinking ")
_PRIORITY = ("CONDA_CHANNEL_PRIORITY", "MAMBA_CHANNEL_PRIORITY")


def _virtual_packages(host: Host) -> dict[str, str]:
    return {
        "CONDA_OVERRIDE_CUDA": (host.cuda or "") if host.gpus else "",
        "CONDA_OVERRIDE_ARCHSPEC": _ARCHSPEC[host.platform.partition("-")[2]],
        **{
            "linux": {"CONDA_OVERRIDE_GLIBC": host.glibc or ""},
            "osx": {"CONDA_OVERRIDE_OSX": host.macos or ""},
            "win": {"CONDA_OVERRIDE_WIN": "10"},
        }[host.system],
    }


def _package(record: Record) -> Package:
    depends: dict[str, str] = {}
    for text in record.get("depends") or ():
        name, constraint = re.split(r"(?=[ <>=!~\[]|$)", text, maxsplit=1)
        # Of two constraints on one name, the later is the run export, which is the narrower.
        depends[name] = constraint.strip()
    if record["name"] == "python":
        depends.pop("pip", None)  # added by a setting of the solver, not by the package
    return Package(
        name=record["name"],
        version=record["version"],
        manager="conda",
        url=anonymous(record["url"]),
        sha256=record.get("sha256") or None,
        md5=record.get("md5") or None,
        build=record["build"],
        dependencies=tuple(sorted(depends.items())),
        size=record.get("size") or None,
    )


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


class Conda:
    def __init__(self, backend: Backend, installer: Sequence[str], activator: str) -> None:
        self._backend = backend
        self._installer = installer
        self.activator = activator  # the command that the user activates environments with
        self._copies: dict[tuple[tuple[str, ...], str, str], DatedChannels] = {}
        self._known_addresses: dict[tuple[str, ...], list[str]] = {}
        self._answering: set[tuple[str, str]] = set()  # channels and platforms

    def with_channels(self, channels: Sequence[str]) -> Conda:
        """Return a client that searches these channels before the configured ones."""
        if not channels:
            return self
        other = Conda(self._backend, self._installer, self.activator)
        other.settings = self.settings
        other.channels = tuple(dict.fromkeys([*map(self._usable, channels), *self.channels]))
        return other

    @cached_property
    def settings(self) -> Settings:
        settings = self._backend.settings()
        for address in settings.addresses:
            note_index(re.sub(r"/(noarch|(linux|win|osx)-\w+)/?$", "", address))
        return settings

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """The user's channels. The database describes conda-forge, which replaces an untouched `defaults`."""
        chosen = tuple(channel for channel in self._backend.channels(self.settings) if channel != "nodefaults")
        return ("conda-forge",) if chosen in ((), ("defaults",)) else chosen

    def _usable(self, channel: str) -> str:
        """Give a channel that a request names the secrets that the request leaves out."""
        if "://" not in channel:
            return channel
        note_index(channel)
        return self.authenticated(filled_in_index(set_aside(channel)))

    def _addresses(self, channels: Sequence[str]) -> list[str]:
        """Return the addresses of some channels, without secrets or a platform."""
        key = tuple(channels)
        if key not in self._known_addresses:
            urls = (url.rstrip("/").rpartition("/")[0] for url in self._backend.urls(channels))
            self._known_addresses[key] = list(dict.fromkeys(map(anonymous, urls)))
        return self._known_addresses[key]

    def _failure(self, address: str, platform: str, served: Collection[str]) -> str | None:
        """Say why a channel has failed. `served` are the folders that the solver has taken packages from."""
        from gpuenv._resolve.conda.outage import index_faults

        own, noarch = index_faults(self.authenticated(address), platform, self.settings.network)
        faults = {f"{address}/{platform}": own, f"{address}/noarch": noarch}
        if any(fault and folder in served for folder, fault in faults.items()):
            return None  # the solver has a login or a cache that we have not
        if own and noarch and own.is_sign_in and noarch.is_sign_in and self._has_packages(address, platform):
            return None  # likewise
        for fault in (own, noarch):
            if fault and fault.is_sign_in:
                return fault.message
        # If both fail in another way, mamba has such a login, or it would have stopped.
        if self._backend.hides_outages and own and not own.is_absent and not noarch:
            return own.message
        return None

    def _has_packages(self, address: str, platform: str) -> bool:
        try:
            return bool(self._backend.search("*", [self.authenticated(address)], platform))
        except GpuenvError:
            return False

    def _rule_out_outage(self, channels: Sequence[str], platform: str, packages: Sequence[Package]) -> None:
        """Else a channel that is down would pass for empty, and a later one or PyPI would take its place."""
        served = {package.url.rpartition("/")[0] for package in packages}
        if len(channels) == 1 and len(served) > 1:
            return
        for address in self._addresses(channels):
            has_served = {f"{address}/{platform}", f"{address}/noarch"} <= served
            is_open = address.startswith("http") and not has_served and (address, platform) not in self._answering
            if is_open and (cause := self._failure(address, platform, served)):
                raise unreachable(cause)
            self._answering.add((address, platform))

    def _blamed_on_disk(self, said: str, *places: Path) -> OutsideError | None:
        """On a full disk, mamba crashes or speaks of JSON."""
        for place in (writable_folder(self.settings.caches), *places):
            if (free := shutil.disk_usage(nearest_existing(place)).free) < _NEARLY_FULL:
                return OutsideError(f"The disk of {place} has only {free / 1e6:.0f} MB free. {said}", MAKE_ROOM)
        return None

    def _dated(self, channels: Sequence[str], platform: str, day: str) -> DatedChannels:
        key = tuple(channels), platform, day
        if key not in self._copies:
            from gpuenv._resolve.conda.as_of import DatedChannels

            addresses = list(map(self.authenticated, self._addresses(channels)))
            self._copies[key] = DatedChannels(addresses, platform, day, self.settings.network)
        return self._copies[key]

    def _with_usable_channel(self, spec: str, platform: str, as_of: str | None) -> str:
        """Make the channel of `channel::name` one that the solver can read: with its secrets, or as of a day."""
        channel, mark, rest = spec.rpartition("::")
        if not mark:
            return spec
        channel = self._usable(channel)
        if as_of:
            channel = self._dated([channel], platform, as_of).urls[0]
        return f"{channel}::{rest}"

    def authenticated(self, url: str) -> str:
        return authenticated(url, self.settings.addresses)

    def search(self, name: str, platform: str, as_of: str | None = None) -> list[Package]:
        channels = self._dated(self.channels, platform, as_of).urls if as_of else self.channels
        return [_package(record) for record in self._backend.search(name, channels, platform)]

    def _solve(
        self, specs: Sequence[str], channels: Sequence[str], platform: str, env: EnvironmentChanges
    ) -> list[Record]:
        try:
            return self._backend.solve(specs, channels, platform, env)
        except OutsideError as error:
            # A full disk leaves empty files in mamba's cache of indexes, at which every later run of it would stop.
            empty = [path for path in writable_folder(self.settings.caches).glob("cache/*.json") if _is_empty(path)]
            for path in empty:
                path.unlink(missing_ok=True)
            if (full := self._blamed_on_disk(error.message)) or not empty:
                raise full or error from None
        return self._backend.solve(specs, channels, platform, env)

    def solve(self, specs: Sequence[str], host: Host, as_of: str | None = None) -> list[Package]:
        for spec in specs:
            if spec.startswith("-") or not spec.isprintable():  # mamba would take it for an option
                raise InputError(f"{redact(spec)!r} is not a conda package such as pandas or 'pandas>=2'.")
        if not any(map(can_write, self.settings.caches)):  # micromamba would start one in the current folder
            message = f"conda needs a package cache, and cannot write to {self.settings.caches[0]}."
            raise OutsideError(message, "Name another folder in CONDA_PKGS_DIRS, or use --venv.")
        # Unless __cuda is asked for, some solver releases ignore the constraints that packages put on it.
        specs = [*specs, "__cuda"] if host.gpus and host.cuda else specs
        own = [self._usable(spec.rpartition("::")[0]) for spec in specs if "::" in spec]
        searched = list(dict.fromkeys([*self.channels, *own]))
        specs = [self._with_usable_channel(spec, host.platform, as_of) for spec in specs]
        dated = self._dated(searched, host.platform, as_of) if as_of else None
        # A higher version in a later channel must not displace a package of an earlier one.
        order = {} if self.settings.has_priority else dict.fromkeys(_PRIORITY, "flexible")
        try:
            records = self._solve(
                specs, dated.urls if dated else searched, host.platform, _virtual_packages(host) | order
            )
        except (Refused, InputError, Unreadable) as error:  # conda calls an index that is not JSON a bad value
            if not dated:
                self._rule_out_outage(searched, host.platform, [])
            if isinstance(error, Doubtful):
                raise unreachable("The download of an index broke off in every try.") from None
            raise
        packages = [_package(record) for record in records if not record["name"].startswith("__")]
        if dated:
            return list(map(dated.restored, packages))
        self._rule_out_outage(searched, host.platform, packages)
        return packages

    def _change(self, action: str, prefix: Path, *arguments: str | Path, is_secret: bool = False) -> ProcessResult:
        if os.path.expandvars(prefix) != str(prefix):
            message = f"conda would take a part of {prefix} for a variable, and install somewhere else."
            raise InputError(message, "Choose another place with -n NAME or -p PREFIX.")
        env = {**mamba_environment(), "CONDA_SUBDIR": None}
        if self.activator == "conda":  # so that mamba shares conda's package cache
            env["MAMBA_ROOT_PREFIX"] = str(self.settings.base)
        command: Command = [*self._installer, action, "--yes", "--prefix", prefix, *arguments]
        done = show(command, env, is_secret=is_secret, chatter=_REPEATS)
        said = error_tail(done.err)
        if done.status and not advice_for(said) and (error := self._blamed_on_disk(said, prefix)):
            raise error
        return done

    def install(self, explicit: Path, prefix: Path, *, is_secret: bool = False) -> ProcessResult:
        """Install a list of exact URLs into a prefix that exists."""
        return self._change("install", prefix, "--file", explicit, is_secret=is_secret)

    def remove(self, names: Sequence[str], prefix: Path) -> ProcessResult:
        """Take out just these, without solving."""
        return self._change("remove", prefix, "--force", *names)

    def prefix_of(self, name: str) -> Path:
        """Where the environment of this name is, or else where it would be made."""
        if name in ("base", "root"):
            return self.settings.base
        folders = self.settings.envs
        existing = (folder for folder in folders if (folder / name).is_dir())
        return (next(existing, None) or writable_folder(folders)) / name


def writable_folder(folders: Sequence[Path]) -> Path:
    """The first folder that can be written or made."""
    return next(filter(can_write, folders), folders[0])
