"""The names and addresses of conda channels, and which of them are public ones that conda-forge stands in for."""

from __future__ import annotations

import re
from functools import cache
from urllib.parse import urlsplit

from gpuenv._base.credentials import anonymous

SUBDIR = re.compile(r"(?:linux|win|osx)-\w+")

_CONDA_FORGE = "conda-forge"
# Channels whose packages conda-forge, or a framework's own wheels, stand in for.
_PUBLISHERS_CHANNELS = re.compile(r"pytorch(-(nightly|test|lts))?|nvidia(/label/.+)?|anaconda")
_DEFAULT_CHANNELS = re.compile(r"(pkgs/|.+/pkgs/)?(defaults|main|free|r|msys2)")


def is_platform_folder(name: str) -> bool:
    """Tell whether a folder of a channel is that of a platform, or noarch."""
    return name == "noarch" or SUBDIR.fullmatch(name) is not None


def channel_of(package_url: str) -> str:
    """Return the address of the channel that a conda package's file lies in."""
    return package_url.rsplit("/", 2)[0]


def _folders(channel: str) -> list[str]:
    """Return a channel's folders in lower case, without its server, secrets and platform."""
    path = urlsplit(anonymous(channel)).path if "://" in channel else channel
    return [folder for folder in path.lower().split("/") if folder and not is_platform_folder(folder)]


def channel_name(channel: str) -> str:
    """Return a channel's last name: conda-forge for `conda-forge/linux-64`, and for the address of any mirror."""
    folders = _folders(channel)
    has_label = len(folders) > 1 and folders[-2] == "label"
    return "/".join(folders[-3:] if has_label else folders[-1:]) or anonymous(channel)


@cache
def _default_server() -> str | None:
    """Return the server on which conda looks for a channel that is given by its name."""
    from rattler import Channel  # here for start-up time

    return urlsplit(Channel(_CONDA_FORGE).base_url).hostname


def is_replaced_channel(address: str) -> bool:
    """Tell whether conda-forge stands in for a channel. On any other server, a channel called pytorch is its own."""
    if _DEFAULT_CHANNELS.fullmatch(address.lower()):
        return True
    if not _PUBLISHERS_CHANNELS.fullmatch("/".join(_folders(address))):
        return False
    return "://" not in address or urlsplit(address).hostname == _default_server()


def is_own_channel(address: str) -> bool:
    """Tell whether a channel's packages must come from that very channel.

    conda-forge at the top of any server is taken for a mirror. In a deeper folder it may be a team's own.
    """
    return _folders(address) != [_CONDA_FORGE] and not is_replaced_channel(address)


def is_public_or_mirror(address: str) -> bool:
    """Tell whether a channel that the user has configured is a public one, or is named as a mirror of conda-forge."""
    return channel_name(address) == _CONDA_FORGE or is_replaced_channel(address)
