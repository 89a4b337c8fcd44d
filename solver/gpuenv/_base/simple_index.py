"""Listing a distribution's wheels on a PEP 503 (HTML) or PEP 691 (JSON) index, remote or in a folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import redact
from gpuenv._base.json_toml import parse_json
from gpuenv._base.text import read_bytes

_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = {"Accept": f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"}
_SIGN_IN = re.compile(r"(?i)<form\b|password|\b(sign|log)[ -]?(in|on)\b|\bsso\b|authenticat|http-equiv=.?refresh")
_SIGN_IN_PAGE = 1 << 18  # bytes of a page that are searched for those words


@dataclass(frozen=True)
class Link:
    filename: str
    url: str
    sha256: str | None = None
    yanked: bool = False
    requires_python: str = ""
    uploaded: str | None = None  # an ISO 8601 time
    has_metadata: bool = field(default=False, compare=False)  # the index serves it beside the file

    @property
    def is_distribution(self) -> bool:
        return self.filename.lower().endswith((".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz", ".egg"))


def local_path(url: str) -> Path | None:
    """The path behind a file URL, or behind an index that is given as a path."""
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return None if "://" in url or "@" in url else Path(url)


def list_files(client: HttpClient, index: str, distribution: str, *, forbidden_is_absent: bool = False) -> list[Link]:
    """Every file of a distribution; none if the index does not have it."""
    address, mark, query = index.partition("?")
    url = f"{address.rstrip('/')}/{canonicalize_name(distribution)}/{mark}{query}"
    return list_page(client, url, forbidden_is_absent)


def list_page(client: HttpClient, url: str, forbidden_is_absent: bool) -> list[Link]:
    """The links of a page. A storage bucket says 403 where a web server says 404."""
    if folder := local_path(url):
        return _folder(folder.absolute())
    response, page = client.read(url, _limits.TEXT, _ACCEPT)
    if response.status_code in (404, 410) or (response.status_code == 403 and forbidden_is_absent):
        return []
    if not response.ok:
        raise refusal(url, response)
    try:
        is_json = response.headers.get("Content-Type", "").partition(";")[0].strip().lower().endswith("json")
        # A server has no business pointing at files on this machine.
        links = [link for link in (_json_links if is_json else _html_links)(page, response.url) if _is_remote(link)]
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, InputError) as error:
        raise OutsideError(f"{redact(url)} is not a valid index page ({redact(repr(error))[:200]}).") from None
    if not is_json and not any(link.is_distribution for link in links) and _asks_to_sign_in(url, response.url, page):
        fix = "Check the user name and password of the index, or sign in to the network."
        raise OutsideError(f"{redact(url)} answers with a sign-in page, not with a list of files.", fix)
    return links


def _asks_to_sign_in(url: str, final_url: str, page: bytes) -> bool:
    """Tell whether a page without files is a server's or a network's own, and not that of an empty project."""
    project = urlsplit(url).path.rstrip("/").rpartition("/")[2]
    if canonicalize_name(project) not in canonicalize_name(urlsplit(final_url).path):
        return True
    # The anchors and the title of an index's own pages may name a project such as flask-login.
    text = re.sub(r"(?is)<a\s[^>]{0,2000}>[^<]{0,300}</a>", "", page[:_SIGN_IN_PAGE].decode(errors="replace"))
    if re.search(rf"(?i)(links for|index of)[^<]{{0,300}}{re.escape(project)}", text):
        return False
    return bool(_SIGN_IN.search(text))


def _is_remote(link: Link) -> bool:
    return link.url.lower().startswith(("http://", "https://"))


def _check_version(version: str) -> None:
    """The Simple API has a client refuse a major version that it does not know."""
    if version.strip().partition(".")[0] != "1":
        raise ValueError(f"it has version {version} of the Simple API, and gpuenv reads version 1")


def _folder(folder: Path) -> list[Link]:
    try:
        for page in (folder, folder / "index.html"):
            if page.is_file():
                return _html_links(read_bytes(page), page.as_uri())
        return [Link(path.name, path.as_uri()) for path in sorted(folder.iterdir())] if folder.is_dir() else []
    except (OSError, ValueError, AssertionError) as error:
        raise OutsideError(f"Cannot list {folder}: {error}.") from None


def _digest(text: str | None) -> str | None:
    return text.lower() if text and re.fullmatch(r"[0-9a-fA-F]{64}", text) else None


def _json_links(page: bytes, base: str) -> Iterator[Link]:
    data = parse_json(page, "The page")
    _check_version(data.get("meta", {}).get("api-version", "1.0"))
    for name in (project["name"].strip() for project in data.get("projects", ())):  # on the index's own page
        yield Link(name, urljoin(base, f"{name}/"))
    for file in data.get("files", ()):
        yield Link(
            filename=file["filename"].strip(),
            url=urldefrag(urljoin(base, file["url"])).url,
            sha256=_digest(file.get("hashes", {}).get("sha256")),
            yanked=bool(file.get("yanked")),
            requires_python=(file.get("requires-python") or "").strip(),
            uploaded=(file.get("upload-time") or "").strip() or None,
            has_metadata=bool(file.get("core-metadata")),
        )


def _html_links(page: bytes, base: str) -> list[Link]:
    parser = _Anchors(base)
    parser.feed(page.decode(errors="replace"))
    return parser.links


class _Anchors(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "meta" and found.get("name") == "pypi:repository-version":
            _check_version(found.get("content") or "1.0")
        if tag not in ("a", "base") or not (href := found.get("href")):
            return
        url, fragment = urldefrag(urljoin(self._base, href))
        if tag == "base":
            self._base = url
            return
        self.links.append(
            Link(
                filename=unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2]),
                url=url,
                sha256=_digest(fragment.removeprefix("sha256=")),
                yanked="data-yanked" in found,
                requires_python=found.get("data-requires-python") or "",
                uploaded=found.get("data-upload-time"),
                has_metadata=found.get("data-core-metadata", "false") != "false",
            )
        )
