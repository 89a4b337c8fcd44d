"""Source code named by its place, as pip takes it: `git+https://...`, `-e .` or the address of an sdist. Pure."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from gpuenv._base import limits as _limits
from gpuenv._base.credentials import anonymous, set_aside
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._core.origins import rebased_path

ARCHIVES = (".tar.gz", ".zip", ".tar.bz2", ".tgz")
_EDITABLE = re.compile(r"(?:-e\s*|--editable[\s=]+)")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?\s*@\s*(?=[A-Za-z+]{2,}:|[.~/\\])")
_PLACE = re.compile(r"(?i)[a-z][a-z0-9+]*://|file:|[.~/\\]|[a-z]:[\\/]|[\w.-]+[/\\]")


@dataclass(frozen=True)
class SourceLocation:
    kind: Literal["git", "archive", "folder"]
    address: str  # a URL without `git+`, revision or fragment; or a folder's path
    name: str | None = None
    extras: tuple[str, ...] = ()
    revision: str | None = None
    subdirectory: str | None = None
    editable: bool = False

    @property
    def url(self) -> str:
        """As an installer takes it."""
        revision = f"@{self.revision}" if self.revision else ""
        fragment = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"{'git+' * (self.kind == 'git')}{self.address}{revision}{fragment}"

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return "-e " * self.editable + (f"{self.name}{extras} @ {self.url}" if self.name else self.url + extras)

    def rebased(self, old: Path, new: Path) -> SourceLocation:
        """A folder that was named from `old`, named from `new`. Locks hold relative paths, so that they travel."""
        if self.kind != "folder":
            return self
        return replace(self, address=rebased_path(self.address, old, new))


def _extras(text: str | None) -> tuple[str, ...]:
    return tuple(sorted({canonicalize_name(word) for word in re.findall(r"[\w.-]+", text or "")}))


def _remote(place: str, name: str | None, extras: tuple[str, ...]) -> SourceLocation:
    try:
        parts = urlsplit(place.removeprefix("git+"))
    except ValueError:
        raise InputError("The address of a source package is not valid.") from None
    has_login = parts.password or (parts.username and parts.scheme != "ssh")
    if has_login and "@" not in urlsplit(anonymous(parts.geturl())).netloc:
        fix = "Write ${VARIABLE} in place of the secret, or keep it in git's credential helper or in .netrc."
        raise InputError(f"The address on {parts.hostname} holds credentials, which must stay out of a lock.", fix)
    options = {key: values[0] for key, values in parse_qs(parts.fragment).items()}
    egg, _, egg_extras = options.get("egg", "").partition("[")
    name, extras = name or canonicalize_name(egg) or None, extras or _extras(egg_extras)
    subdirectory = options.get("subdirectory")
    if subdirectory and (".." in subdirectory.split("/") or not re.fullmatch(r"\w[\w./-]*", subdirectory)):
        raise InputError(f"subdirectory={subdirectory} is not a folder inside the source code.")
    address = place.removeprefix("git+").partition("#")[0]
    if not place.startswith("git+"):
        if parts.scheme not in ("http", "https", "file") or not parts.path.endswith(ARCHIVES):
            fix = "For a repository, write git+https://HOST/PATH, with @BRANCH, @TAG or @COMMIT if you like."
            raise InputError(f"{redact(place)} is not a wheel, an sdist or a git repository.", fix)
        return SourceLocation(
            "archive", set_aside(address.replace(" ", "%20")), name, extras, subdirectory=subdirectory
        )
    if parts.scheme not in ("http", "https", "ssh", "file") or re.search(r"\s", address):
        raise InputError(f"{redact(place)} is not the address of a git repository, such as git+https://HOST/PATH.")
    address, revision = address.rsplit("@", 1) if "@" in parts.path else (address, "")
    if revision.startswith("-"):
        raise InputError(f"{revision!r} is not a branch, a tag or a commit.")
    return SourceLocation("git", address, name, extras, revision or None, subdirectory)


def parse_location(text: str) -> SourceLocation | None:
    """None for an ordinary requirement and for a wheel."""
    _limits.check_spec(text := text.strip(), "A requirement")
    editable = _EDITABLE.match(text)
    place = text[editable.end() :] if editable else text
    name, extras = None, _extras(None)
    if named := _NAMED.match(place):
        name, extras, place = canonicalize_name(named[1]), _extras(named[2]), place[named.end() :]
    elif not (editable or _PLACE.match(place) or place.endswith(ARCHIVES)):
        return None
    if trailing := re.fullmatch(r"([^#]+|.*#subdirectory=[^&]*)\[([\w\s,.-]*)\]", place):
        place, extras = trailing[1], _extras(trailing[2])
    if re.search(r"\.whl($|[#?\s;])", place):
        return None
    if not place or re.search(r"\s;|;\s|[^\S ]|[\x00-\x1f\x7f\ud800-\udfff]", place):
        raise InputError(
            f"{redact(text)!r} is not a source package such as git+https://HOST/PATH or -e . (without a marker)."
        )
    if place.startswith("file:") and not place.partition("#")[0].endswith(ARCHIVES):
        try:
            place = url2pathname(urlsplit(place).path)
        except ValueError:
            raise InputError("The address of a source package is not valid.") from None
    elif "://" in place:
        return _remote(place, name, extras)
    if place.endswith(ARCHIVES):
        return SourceLocation("archive", Path(os.path.expanduser(place)).absolute().as_uri(), name, extras)
    if re.search(
        r"[^\S ]|[\x00-\x1f\x7f\ud800-\udfff]", path := place.replace("\\", "/")
    ):  # which a file URL can quote
        raise InputError(f"{path!r} cannot be locked: a folder's name must fit on one line.")
    return SourceLocation("folder", path if _PLACE.match(path) else f"./{path}", name, extras, editable=bool(editable))
