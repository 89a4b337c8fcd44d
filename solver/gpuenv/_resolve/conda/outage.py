"""Telling a channel that is down, or that wants a sign-in, from one that lacks a package.

mamba stops only for a channel's `noarch` index. When the platform's own fails, it solves without it and says nothing.
Both mamba and conda can take a page that is not an index for an empty one.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from gpuenv._base.errors import GpuenvError
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import redact

_ABSENT = (403, 404, 410)  # a storage bucket says 403 for what it lacks
_START = 256  # bytes of an index that are read


class Fault(NamedTuple):
    """Why the index of one of a channel's platforms cannot be read."""

    message: str
    is_sign_in: bool = False
    is_absent: bool = False  # a channel need not have every platform


def _fault(client: HttpClient, url: str) -> Fault | None:
    start = bytearray()

    def read_start(response: requests.Response) -> None:
        with response:
            start[:] = next(response.iter_content(_START), b"") if response.ok else b""

    try:
        response = client.get(url, {"Range": f"bytes=0-{_START - 1}", "Accept-Encoding": "identity"}, read=read_start)
    except GpuenvError as error:
        return Fault(error.message)
    is_led_away = bool(response.history) and "repodata" not in urlsplit(response.url).path
    if response.ok and bytes(start).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b""):
        return None
    if response.ok or is_led_away:
        return Fault(f"{redact(url)} answers with a sign-in page, not with an index.", is_sign_in=True)
    return Fault(refusal(url, response).message, is_absent=response.status_code in _ABSENT)


def index_faults(channel: str, platform: str, settings: Mapping[str, str]) -> tuple[Fault | None, Fault | None]:
    """Return what is wrong with a channel's index for a platform, and with its `noarch` index."""
    with closing(HttpClient(settings, attempts=2, timeout=10)) as client:
        return _fault(client, f"{channel}/{platform}/repodata.json"), _fault(client, f"{channel}/noarch/repodata.json")
