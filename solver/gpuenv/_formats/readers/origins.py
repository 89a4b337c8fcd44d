"""Turning what a file says about where its packages come from into the values of a request."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv._base.credentials import anonymous, file_name, set_aside
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import is_public, uv_project
from gpuenv._core.origins import Binding, Index, Origins
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.locations import ARCHIVES, parse_location, rebased
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.pyproject import read_redirects
from gpuenv._formats.readers.specs import channel_name, folder_of

# Gives the best of some wheels' names for a host, or None.
ChooseWheel = Callable[[list[str]], str | None]

_VARIANT = re.compile(r"/(cpu|cu\d+|rocm[\d.]*|xpu)(/|$)|torch_stable|torch_nightly")
# Channels whose packages conda-forge, or a framework's own wheels, stand in for.
_PUBLISHERS_CHANNELS = re.compile(r"pytorch(-(nightly|test|lts))?|nvidia(/label/.+)?|anaconda")
_DEFAULT_CHANNELS = re.compile(r"(pkgs/|.+/pkgs/)?(defaults|main|free|r|msys2)")


def is_variant_index(address: str) -> bool:
    """Tell whether an address has the form of PyTorch's index for one variant."""
    return bool(_VARIANT.search(address))


def is_below(address: str, indexes: Collection[str]) -> bool:
    """Tell whether an address is one of some indexes, or lies in one."""
    return any(f"{anonymous(address)}/".startswith(f"{anonymous(index).rstrip('/')}/") for index in indexes)


def is_replaced_channel(address: str) -> bool:
    """Tell whether conda-forge stands in for a channel. A server's own channel may be called main too."""
    return bool(_PUBLISHERS_CHANNELS.fullmatch(channel_name(address)) or _DEFAULT_CHANNELS.fullmatch(address.lower()))


def is_own_channel(address: str) -> bool:
    """Tell whether a channel's packages must come from that very channel."""
    return channel_name(address) != "conda-forge" and not is_replaced_channel(address)


def _beside(path: str, entry: Entry) -> Path:
    """Find a path that an entry names. pip takes it from where it runs, which is usually beside the file."""
    beside = Path(folder_of(entry.where), os.path.expanduser(path))
    return Path(path) if os.path.exists(path) and not beside.exists() else beside


def file_address(address: str, entry: Entry) -> str:
    """Return the address of a file that an entry names, with a path made into a URL."""
    if "://" in address or address.startswith(("file:", "${")):
        return set_aside(address)
    path, mark, fragment = address.partition("#")
    return _beside(path, entry).resolve().as_uri() + mark + fragment


def has_own_place(entry: Entry) -> bool:
    """Tell whether an entry is source code with a place of its own, and not a lock's sdist from an index."""
    return entry.is_source and (entry.written is not None or not entry.pin)


def location_of(entry: Entry) -> SourceLocation:
    """Return where an entry's source code is, with a folder named from the current one."""
    if entry.written == "":
        raise InputError("The file does not lead to its source code.")
    written = entry.written or entry.text
    name, _, path = written.rpartition(" @ ")
    if path.endswith(ARCHIVES) and "://" not in path:
        written = f"{name} @ {file_address(path, entry)}" if name else file_address(path, entry)
    location = parse_location(written)
    if location is None:
        raise InputError("It is not a folder, an sdist or a git repository.")
    location = replace(location, extras=location.extras or entry.extras)
    if location.kind != "folder":
        return location
    folder = _beside(location.address, entry)
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return rebased(replace(location, address=str(folder)), Path(), Path())


def _file_for_host(entry: Entry, choose_wheel: ChooseWheel) -> str | None:
    """Return the one of a locked package's files that would be installed."""
    by_name = {file_name(address): address for address in entry.files}
    wheels = [name for name in by_name if name.endswith(".whl")]
    others = [name for name in by_name if name not in wheels]
    chosen = choose_wheel(wheels) or next(iter([*others, *wheels]), None)
    return by_name[chosen] if chosen else None


def binding_of(entry: Entry, publishers: Collection[str], choose_wheel: ChooseWheel | None = None) -> Binding | None:
    """Return the place that a PyPI package is bound to. None if the configured indexes serve it."""
    if has_own_place(entry):
        return Binding(entry.name, code=entry.text.partition(" @ ")[2] or entry.text)
    if entry.url:
        return Binding(entry.name, Index(file_address(entry.url, entry), is_flat=True))
    file = _file_for_host(entry, choose_wheel) if choose_wheel else None
    index = entry.index
    if index is None and file:  # a pylock.toml need not name the index
        index = Index(file_address(file, entry), is_flat=True)
    if index is None or is_below(index.address, publishers) or (file and is_public(index.address)):
        return None
    digest = urlsplit(file or "").fragment
    return Binding(entry.name, index, f"{file_name(file)}#{digest}" if file and digest else None)


def project_bindings(target: MarkerEnvironment, publishers: Collection[str]) -> list[Binding]:
    """Return the bindings of the project whose settings uv uses here: its [tool.uv.sources] is a choice too."""
    folder = uv_project()
    bindings = []
    for entry in read_redirects(folder, target) if folder else []:
        binding = binding_of(entry, publishers)
        if binding and binding.index and binding.index.is_path:
            binding = replace(binding, index=replace(binding.index, address=os.path.abspath(binding.index.address)))
        if binding:
            bindings.append(binding)
    return bindings


def searched_by(manifest: Manifest, publishers: Collection[str]) -> tuple[Origins, list[str]]:
    """Return the indexes and channels that a file searches for any package, and the indexes that are left out."""
    main = [manifest.index] if manifest.index else []
    first, later = [*manifest.first_indexes, *main], [*manifest.extra_indexes, *manifest.last_indexes]
    left_out = []
    for address in dict.fromkeys([*first, *later, *manifest.links]):
        if is_variant_index(address) or is_below(address, publishers):
            left_out.append(address)

    def own(addresses: list[str]) -> list[Index]:
        return [Index(address) for address in addresses if address not in left_out and not is_public(address)]

    # The configured indexes stand for the default one, and for a publisher's, which has copies of its packages.
    has_stand_in = any(is_public(address) for address in [*first, *later]) or bool(first and first[-1] in left_out)
    links = [Index(address, is_flat=True) for address in manifest.links if address not in left_out]
    channels = [address for address in manifest.channel_addresses if not is_replaced_channel(address)]
    origins = Origins(
        first_indexes=tuple(own(first)),
        later_indexes=(*own(later), *links),
        ignores_configured=bool(main or manifest.replaces_default) and not has_stand_in,
        channels=tuple(channels) if any(map(is_own_channel, channels)) else (),
    )
    return origins, left_out
