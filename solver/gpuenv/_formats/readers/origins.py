"""Turning what a file says about where its packages come from into the values of a request.

`publishers` are the addresses of PyTorch's and NVIDIA's own indexes, and of the mirrors that are configured for them.
"""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv._base.credentials import anonymous, file_name, without_secrets
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import is_public, uv_project
from gpuenv._core.origins import Binding, Index, Origins
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.locations import ARCHIVES, parse_location, rebased
from gpuenv._formats.readers.channels import is_own_channel, is_replaced_channel
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.pyproject import read_redirects
from gpuenv._formats.readers.specs import folder_of, is_address

ChooseWheel = Callable[[list[str]], str | None]  # gives the best of some wheels' names for a host, or None

_VARIANT = re.compile(r"/(cpu|cu\d+|rocm[\d.]*|xpu)(/|$)|torch_stable|torch_nightly")


def is_variant_index(address: str) -> bool:
    """Tell whether an address has the form of PyTorch's index for one variant. A team's own index may have it too."""
    return _VARIANT.search(address) is not None


def is_below(address: str, indexes: Collection[str]) -> bool:
    """Tell whether an address is one of some indexes, or lies in one."""
    return any(f"{anonymous(address)}/".startswith(f"{anonymous(index).rstrip('/')}/") for index in indexes)


# ---- Where one package comes from


def _find_path(path: str, entry: Entry) -> Path:
    """Find a path that an entry names. pip takes it from where it runs, which is usually beside the file."""
    beside = Path(folder_of(entry.where), os.path.expanduser(path))
    if os.path.exists(path) and not beside.exists():
        return Path(path)
    return beside


def file_address(address: str, entry: Entry) -> str:
    """Return the address of a file that an entry names, with a path made into a URL."""
    if is_address(address):
        return without_secrets(address)
    path, mark, fragment = address.partition("#")
    return _find_path(path, entry).resolve().as_uri() + mark + fragment


def has_own_place(entry: Entry) -> bool:
    """Tell whether an entry is source code with a place of its own, and not a lock's sdist from an index."""
    return entry.is_source and (entry.written is not None or not entry.pin)


def location_of(entry: Entry) -> SourceLocation:
    """Return where an entry's source code is, with a folder named from the current one."""
    if entry.written == "":
        raise InputError("The file does not lead to its source code.")
    written = entry.written or entry.text
    name, separator, path = written.rpartition(" @ ")
    if path.endswith(ARCHIVES) and "://" not in path:
        written = name + separator + file_address(path, entry)
    location = parse_location(written)
    if location is None:
        raise InputError("It is not a folder, an sdist or a git repository.")
    location = replace(location, extras=location.extras or entry.extras)
    if location.kind != "folder":
        return location
    folder = _find_path(location.address, entry)
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return rebased(replace(location, address=str(folder)), Path(), Path())


def _file_for_host(entry: Entry, choose_wheel: ChooseWheel) -> str | None:
    """Return the one of a locked package's files that would be installed: the best wheel, or else an sdist."""
    by_name = {file_name(address): address for address in entry.files}
    if not by_name:
        return None
    wheels = [name for name in by_name if name.endswith(".whl")]
    sdists = [name for name in by_name if not name.endswith(".whl")]
    return by_name[choose_wheel(wheels) or (sdists or wheels)[0]]


def binding_of(entry: Entry, publishers: Collection[str], choose_wheel: ChooseWheel | None = None) -> Binding | None:
    """Return the place that a PyPI package is bound to, or None if the configured indexes serve it."""
    if has_own_place(entry):
        return Binding(entry.name, code=entry.text.partition(" @ ")[2] or entry.text)
    if entry.url:
        return Binding(entry.name, Index(file_address(entry.url, entry), is_flat=True))
    file = _file_for_host(entry, choose_wheel) if choose_wheel else None
    index = entry.index
    if index is None and file:  # a pylock.toml need not name the index
        index = Index(file_address(file, entry), is_flat=True)
    if index is None or is_below(index.address, publishers):
        return None
    if file is None:
        return Binding(entry.name, index)
    if is_public(index.address):
        return None
    digest = urlsplit(file).fragment
    return Binding(entry.name, index, known_file=f"{file_name(file)}#{digest}" if digest else None)


def project_bindings(target: MarkerEnvironment, publishers: Collection[str]) -> list[Binding]:
    """Return the bindings of the project whose settings uv uses here: its [tool.uv.sources] is a choice too."""
    folder = uv_project()
    if folder is None:
        return []
    bindings = []
    for entry in read_redirects(folder, target):
        binding = binding_of(entry, publishers)
        if binding is None:
            continue
        if binding.index and binding.index.is_path:
            binding = replace(binding, index=replace(binding.index, address=os.path.abspath(binding.index.address)))
        bindings.append(binding)
    return bindings


# ---- Where any package may come from


def searched_by(manifest: Manifest, publishers: Collection[str]) -> tuple[Origins, list[str]]:
    """Return the indexes and channels that a file searches for any package, and the indexes that are left out.

    The publishers' own indexes are left out. Another index for one variant is searched after the configured ones,
    because the frameworks' builds must not come from it.
    """
    first = list(manifest.first_indexes)
    if manifest.index:
        first.append(manifest.index)
    later = [*manifest.extra_indexes, *manifest.last_indexes]
    left_out = [
        address for address in dict.fromkeys([*first, *later, *manifest.links]) if is_below(address, publishers)
    ]

    def own(addresses: list[str]) -> list[Index]:
        return [Index(address) for address in addresses if address not in left_out and not is_public(address)]

    variants = [address for address in first if is_variant_index(address)]
    links = [Index(address, is_flat=True) for address in manifest.links if address not in left_out]
    # The configured indexes stand for the default one, and for one that has the frameworks and their dependencies.
    needs_configured = any(map(is_public, [*first, *later])) or bool(first and first[-1] in (*left_out, *variants))
    origins = Origins(
        first_indexes=tuple(own([address for address in first if address not in variants])),
        later_indexes=(*own([*variants, *later]), *links),
        ignores_configured=bool(manifest.index or manifest.replaces_default) and not needs_configured,
        channels=_searched_channels(manifest),
    )
    return origins, left_out


def _searched_channels(manifest: Manifest) -> tuple[str, ...]:
    """Return a file's channels in its order, or none if the configured ones can stand for them all."""
    if not any(map(is_own_channel, manifest.channel_addresses)):
        return ()
    return tuple(address for address in manifest.channel_addresses if not is_replaced_channel(address))
