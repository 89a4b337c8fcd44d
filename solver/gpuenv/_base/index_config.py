"""The package indexes that the user has told pip or uv to use."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuenv._base.credentials import find_conda_token, note_index, without_known_secrets
from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_toml
from gpuenv._base.text import read_text

# A password may hold an unescaped @, so the match runs to the last one before the path; or a /, if it is no port.
# conda's errors drop the colon after the scheme.
_USER = re.compile(
    r"(?:(?<=://)|(?<=http//)|(?<=https//))(?:[^/\s]*@|[^/\s:\[]*:(?!\d*(?:[/'\")\]]|\s|$))[^\s@]{1,200}@)"
)
_QUERY = re.compile(r"(://[^\s?'\"]{0,2000})\?[^\s#'\"]*")
_PATH = re.compile(r"(?<=//)([^/\s]{1,300})(/[^\s'\"`)]*)")


def _with_masked_token(address: re.Match[str]) -> str:
    server, path = address.groups()
    token = find_conda_token(path.partition("#")[0].rstrip(".,:"))
    if token is None:
        return address[0]
    return f"{server}{path[: token.start(1)]}TOKEN{path[token.end(1) :]}"


def redact(text: str) -> str:
    """Strip user names, passwords, tokens and query strings from every URL in a text."""
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return without_known_secrets(_PATH.sub(_with_masked_token, text))


def publisher_indexes(defaults: Mapping[str, str]) -> dict[str, str]:
    """Return the address of each publisher's own index, given those that the database has."""
    addresses = {}
    for source, default in defaults.items():
        addresses[source] = note_index(os.environ.get(f"GPUENV_{source.upper()}_INDEX") or default)
    return addresses


def is_public(url: str) -> bool:
    """Tell whether an address is on pip's default index, for which the user's configured indexes stand."""
    from pip._internal.models.index import PyPI

    return url.partition("://")[2].partition("/")[0].lower() in (PyPI.netloc, PyPI.file_storage_domain)


def default_index() -> str:
    """The index that pip uses when nothing is configured."""
    from pip._internal.models.index import PyPI

    return str(PyPI.simple_url)


def pip_settings() -> dict[str, str]:
    """What `pip install` would take from pip's files and environment variables, by long option name."""
    # Imported here because it takes longer than a whole plan.
    from pip._internal.configuration import Configuration
    from pip._internal.exceptions import ConfigurationError

    configuration = Configuration(isolated=False)
    try:
        configuration.load()
    except ConfigurationError as error:
        raise InputError(f"Cannot read pip's configuration: {redact(str(error))}") from None
    values: dict[str, Any] = {}
    for key, value in configuration.items():
        values |= value if isinstance(value, dict) else {key: value}  # newer pips group the values by file
    settings: dict[str, str] = {}
    for section in ("global.", "install.", ":env:."):
        settings |= {
            key.removeprefix(section): value for key, value in values.items() if key.startswith(section) and value
        }
    return settings


def is_on(setting: str | None) -> bool:
    """Whether one of pip's switches, such as no-index, is set."""
    return (setting or "").lower() in ("y", "yes", "t", "true", "on", "1")


@dataclass
class UvIndexes:
    """The indexes in uv's environment variables and files."""

    extra: list[str] = field(default_factory=list)  # searched first
    default: list[str] = field(default_factory=list)  # the first of these replaces the default index
    explicit: list[str] = field(default_factory=list)  # searched only for the packages that name them
    links: list[str] = field(default_factory=list)

    def add(self, index: Mapping[str, Any]) -> None:
        """Add an `[[index]]` table."""
        address = with_uv_login(index["url"].strip(), index.get("name"))
        if index.get("format") == "flat":
            self.links.append(address)
        elif index.get("explicit"):
            self.explicit.append(address)
        elif index.get("default"):
            self.default.append(address)
        else:
            self.extra.append(address)


def with_uv_login(address: str, name: str | None) -> str:
    """Give a named index the login that uv's variables hold for it."""
    prefix = f"UV_INDEX_{re.sub(r'[^A-Za-z0-9]', '_', name or '').upper()}"
    user, password = os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
    if not name or not (user or password) or "@" in address:
        return address
    return address.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def uv_has_index() -> bool:
    """Whether uv's environment variables or files name an index."""
    indexes = uv_indexes()
    return bool(indexes.extra or indexes.default)


def user_indexes() -> list[str]:
    """The indexes to search, the most preferred first: uv's if it has any, else pip's."""
    uv = uv_indexes()
    if uv.extra or uv.default:
        addresses = [*uv.extra, next(iter(uv.default), None) or default_index()]
    else:
        addresses = pip_indexes()
    return list(dict.fromkeys(map(note_index, addresses)))


def pip_indexes() -> list[str]:
    """Return pip's main index and its extra indexes."""
    settings = pip_settings()
    if is_on(settings.get("no-index")):
        return []
    return [settings.get("index-url") or default_index(), *settings.get("extra-index-url", "").split()]


def _uv_variables(*names: str) -> Iterator[str]:
    for variable in names:
        for word in os.environ.get(variable, "").split():
            if named := re.fullmatch(r"([\w.-]+)=(.*)", word):
                yield with_uv_login(named[2], named[1])
            else:
                yield word


def uv_indexes() -> UvIndexes:
    """Read uv's index settings."""
    found = UvIndexes(
        extra=list(_uv_variables("UV_INDEX", "UV_EXTRA_INDEX_URL")),
        default=list(_uv_variables("UV_DEFAULT_INDEX", "UV_INDEX_URL")),
        links=[place.strip() for place in os.environ.get("UV_FIND_LINKS", "").split(",") if place.strip()],
    )
    for path, settings in _uv_files():
        try:
            for table in (settings.get("pip", {}), settings):
                for index in table.get("index", ()):
                    found.add(index)
                found.extra += [url.strip() for url in table.get("extra-index-url", []).copy()]  # a string has no copy
                found.links += [place.strip() for place in table.get("find-links", []).copy()]
                if "index-url" in table:
                    found.default.append(table["index-url"].strip())
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"The index settings in {path} are not in uv's format.") from None
    return found


def uv_project() -> Path | None:
    """Return the folder of the project whose settings uv would use here."""
    for path, _ in _uv_files():
        if path.with_name("pyproject.toml").is_file() and Path.cwd().is_relative_to(path.parent):
            return path.parent
    return None


def _uv_files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """uv's settings, strongest first: the nearest project's, the user's, the system's."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield Path(named), _toml(Path(named))
        return
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(path := folder / "uv.toml"):
            yield path, _toml(path)
            break
        if os.path.isfile(path := folder / "pyproject.toml") and "uv" in (tools := _toml(path).get("tool", {})):
            yield path, tools["uv"]
            break
    if sys.platform == "win32":
        user, system = [os.environ.get("APPDATA")], [os.environ.get("PROGRAMDATA")]
    else:
        user = [os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    for folders in (user, system):
        paths = (Path(folder, "uv", "uv.toml") for folder in folders if folder)
        if found := next(filter(os.path.isfile, paths), None):
            yield found, _toml(found)


def _toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path), path)
    except ValueError as error:
        raise InputError(f"Cannot read uv's settings in {path}: {error}.") from None
