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
_BOM_AND_SPACE = b"\xef\xbb\xbf \t\r\n"


class IndexFault(NamedTuple):
    """Why the index of one of a channel's platforms cannot be read."""

    message: str
    is_sign_in: bool = False
    is_absent: bool = False  # a channel need not have every platform


def index_faults(
    channel: str, platform: str, settings: Mapping[str, str]
) -> tuple[IndexFault | None, IndexFault | None]:
    """Return what is wrong with a channel's index for a platform, and with its `noarch` index."""
    with closing(HttpClient(settings, attempts=2, timeout=10)) as client:
        return _probe(client, f"{channel}/{platform}/repodata.json"), _probe(client, f"{channel}/noarch/repodata.json")


def _probe(client: HttpClient, url: str) -> IndexFault | None:
    """Fetch the first bytes of an index, and return what is wrong with it, if anything."""
    start = bytearray()

    def read_start(response: requests.Response) -> None:
        with response:
            start[:] = next(response.iter_content(_START), b"") if response.ok else b""

    try:
        response = client.get(url, {"Range": f"bytes=0-{_START - 1}", "Accept-Encoding": "identity"}, read=read_start)
    except GpuenvError as error:
        return IndexFault(error.message)
    may_be_json = bytes(start).lstrip(_BOM_AND_SPACE)[:1] in (b"{", b"")
    if response.ok and may_be_json:
        return None
    is_redirected_away = bool(response.history) and "repodata" not in urlsplit(response.url).path
    if response.ok or is_redirected_away:
        return IndexFault(f"{redact(url)} answers with a sign-in page, not with an index.", is_sign_in=True)
    return IndexFault(refusal(url, response).message, is_absent=response.status_code in _ABSENT)
