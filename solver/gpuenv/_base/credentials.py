"""Keeping secrets out of the addresses that are written down, and putting them back for a download.

An address can hold a secret in four places:

- a login, `user:password@`, and conda's `/t/TOKEN`, which are dropped and later taken from the configuration;
- a token among the folders, and the query, which give way to a `${VARIABLE}`.

A placeholder that the user wrote stays as it is. What was taken out is remembered for the rest of the run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from urllib.parse import SplitResult, quote, unquote, urlsplit

from gpuenv._base.errors import InputError
from gpuenv._base.url_tokens import (
    PACKAGE_FILE,
    SHORTEST_TOKEN,
    find_conda_token,
    identifier,
    looks_like_token,
    storage_folders,
    tokens_in_link,
    without_conda_token,
)

QUERY_VARIABLE = "GPUENV_QUERY_"
_TOKEN_VARIABLE = "GPUENV_TOKEN_"

# An address inside a spec. Its login may hold any sign. It ends at a quote, at conda's `::` or before a marker.
_ADDRESS = re.compile(r"https?://(?:[^\s/]*@)?[^\s'\"]+?(?=::|[\s'\"]|;\s|;?$)")
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_ANY_PLACEHOLDER = re.compile(r"\$\{(\w+)\}|\$(\w+)")  # conda-lock leaves out the braces in a login and a token
_PLACEHOLDER_LOGIN = re.compile(r"(\$\w+|\$\{\w+\})(:(\$\w+|\$\{\w+\}))?")
_SECRET_PARAMETER = re.compile(r"(?i)token|secret|pass|key|sig|auth|credential")
_HARMLESS_PARAMETERS = {"raw", "download", "dl", "inline", "ref", "ref_type", "job", "version", "api-version", "format"}

# What this run has learnt.
_typed: dict[str, None] = {}  # addresses with a login that were given outside the configuration
_tokens: dict[str, str] = {}  # a secret among the folders of an index, and the placeholder that stands for it
_token_servers: dict[str, set[str | None]] = {}  # of a token that reads as a word: elsewhere it is an ordinary folder
_link_paths: dict[tuple[str | None, str], str] = {}  # a link's server and path, and that path with placeholders
_queries: dict[str, str] = {}  # an address with a placeholder for its query, and that query
_filled: dict[str, str] = {}  # a value that went into an address or came out of a link, and its placeholder


class MissingSecret(InputError):
    """An address has a placeholder, and nothing says what belongs there."""


def file_name(url: str) -> str:
    """Return the last part of an address's path."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def variables_in(text: str) -> list[str]:
    """Return the names of the `${VARIABLE}` placeholders in a text."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(text)))


# ---- Learning which folders are secrets


def _web_address(address: str) -> SplitResult | None:
    """Split an address, or return None if it is not a valid one of the web. Whoever uses it reports that."""
    try:
        parts = urlsplit(address)
    except ValueError:
        return None
    return parts if parts.scheme in ("http", "https") else None


def note_index(address: str) -> str:
    """Remember the tokens among the folders of an index or channel, so that `anonymous` hides them. Return it."""
    parts = _web_address(address)
    if parts is None:
        return address
    names = [parts.hostname or ""]
    tokens = []
    for folder in without_conda_token(parts.path).split("/"):
        if looks_like_token(folder):
            tokens.append(folder)
        elif "$" not in folder and folder not in ("simple", "noarch") and not PACKAGE_FILE.search(folder):
            names.append(folder)
    variable = _TOKEN_VARIABLE + identifier("_".join(names))
    for token in tokens:
        if token not in _tokens:
            _tokens[token] = _unused_placeholder(variable)
    return address


def _unused_placeholder(variable: str) -> str:
    """Return a variable's placeholder, numbered if another token has it already."""
    placeholder = f"${{{variable}}}"
    number = 1
    while placeholder in _tokens.values():
        number += 1
        placeholder = f"${{{variable}_{number}}}"
    return placeholder


def note_link(url: str) -> str:
    """Remember the tokens in the path of a file that an index links to, so that `anonymous` hides them. Return it.

    Such a token may be good for one file only, so it is remembered with that file.
    """
    parts = _web_address(url)
    if parts is None:
        return url
    path = _public_path(parts)
    tokens = tokens_in_link(path)
    if not tokens:
        return url
    names = [folder for folder in storage_folders(path) if folder not in tokens and "$" not in folder]
    variable = _TOKEN_VARIABLE + identifier("_".join([parts.hostname or "", *names, "files"]))
    for number, token in enumerate(tokens, 1):
        placeholder = f"${{{variable}}}" if number == 1 else f"${{{variable}_{number}}}"
        path = _with_folder_replaced(path, token, placeholder)
        _filled[token] = placeholder
    _link_paths[parts.hostname, parts.path] = path
    return url


def note_variables(text: str) -> None:
    """Remember the folders that variables fill in, given the text of a settings file before a tool expands it."""
    without_comments = re.sub(r"(?m)^[ \t]*#.*", "", text)
    for address in re.findall(r"https?://[^\s,'\"\]]+", without_comments):
        parts = _web_address(address)
        expanded = _web_address(os.path.expandvars(address))
        if parts is None or expanded is None:
            continue
        # conda's /t/TOKEN is left out of a lock, whoever filled it in.
        for folder in re.sub(r"/t/\$[^/]+", "", parts.path).split("/"):
            value = os.path.expandvars(folder)
            if value and value != folder:
                with_braces = _ANY_PLACEHOLDER.sub(lambda found: f"${{{found[1] or found[2]}}}", folder)
                _note_filled_folder(value, with_braces, expanded.hostname)


def _note_filled_folder(value: str, placeholder: str, server: str | None) -> None:
    """Remember that a placeholder which the user wrote stands for a folder on a server."""
    _tokens[value] = placeholder
    if not looks_like_token(value):
        _token_servers.setdefault(value, set()).add(server)


# ---- Taking secrets out


def _public_netloc(netloc: str) -> str:
    """Drop a login, unless its secret part is a placeholder."""
    login, _, server = netloc.rpartition("@")
    user, _, password = login.partition(":")
    secret = user if password in ("", "x-oauth-basic") else password
    if _PLACEHOLDER.fullmatch(secret) or _PLACEHOLDER_LOGIN.fullmatch(login):
        return netloc
    return server


def _with_folder_replaced(path: str, folder: str, replacement: str) -> str:
    return re.sub(rf"(?<=/){re.escape(folder)}(?=/|$)", lambda _: replacement, path)


def _public_path(parts: SplitResult) -> str:
    """Return the path of an address with placeholders for the tokens that are known."""
    if (parts.hostname, parts.path) in _link_paths:
        return _link_paths[parts.hostname, parts.path]
    path = without_conda_token(parts.path)
    for token, placeholder in list(_tokens.items()):
        if token not in _token_servers or parts.hostname in _token_servers[token]:
            path = _with_folder_replaced(path, token, placeholder)
    return path


def _is_public_query(query: str) -> bool:
    """Tell whether a query may be written down. Whoever wrote a placeholder in it has put the secret there."""
    for parameter in re.findall(r"[^&;]+", query):
        name = parameter.partition("=")[0]
        if _PLACEHOLDER.search(parameter) or name.lower() in _HARMLESS_PARAMETERS:
            continue
        if _SECRET_PARAMETER.search(name) or not _PLACEHOLDER.search(query):
            return False
    return True


def anonymous(url: str) -> str:
    """Return an address without its secrets. A channel's bare name and a path pass through."""
    parts = urlsplit(url)
    if not parts.netloc:
        return url
    public = parts._replace(netloc=_public_netloc(parts.netloc), path=_public_path(parts))
    if not _is_public_query(parts.query):
        last_part = public.path.rstrip("/").rpartition("/")[2]
        project = re.split(r"-\d|\.", last_part)[0]
        public = public._replace(query=f"${{{QUERY_VARIABLE}{identifier(project) or 'INDEX'}}}")
        _queries[public._replace(fragment="").geturl()] = parts.query
    return public.geturl()


def without_secrets(text: str) -> str:
    """Return a spec or an address without its secrets, which `authenticated` still knows for the rest of this run."""

    def clean(found: re.Match[str]) -> str:
        url = found[0]
        try:
            public = anonymous(url)
        except ValueError:
            return url
        if public != url:
            _typed[url] = None
        return public

    return _ADDRESS.sub(clean, text)


def without_known_secrets(text: str) -> str:
    """Put placeholders in a message for the tokens and the variables' values that this run has met."""
    for secret, placeholder in [*_tokens.items(), *_filled.items()]:
        if len(secret) >= SHORTEST_TOKEN:
            text = text.replace(secret, placeholder)
    return text


# ---- Putting secrets back


def _remembered_value(variable: str, address: str) -> str | None:
    """Return what this run has taken out of an address and replaced with a variable."""
    if variable.startswith(QUERY_VARIABLE) and address in _queries:
        return _queries[address]
    placeholder = f"${{{variable}}}"
    for token, known in list(_tokens.items()):
        if known == placeholder:
            return token
    parts = urlsplit(address)
    for (server, real_path), public_path in reversed(list(_link_paths.items())):
        if (server, public_path) == (parts.hostname, parts.path):
            return next((folder for folder in real_path.split("/") if _filled.get(folder) == placeholder), None)
    return None


def _value(variable: str, url: str) -> str:
    """Return what a placeholder in an address stands for."""
    if value := os.environ.get(variable):
        _filled[value] = f"${{{variable}}}"
        return value
    address = url.partition("#")[0]
    if value := _remembered_value(variable, address):
        return value
    if variable.startswith(QUERY_VARIABLE):
        fix = f"Set {variable} to what follows the ? in the link, or configure an index that has this file."
    elif variable.startswith(_TOKEN_VARIABLE):
        fix = f"Set {variable} to the token, or configure that index with it."
    else:
        fix = f"Set {variable} and run the command again."
    raise MissingSecret(f"The variable {variable} is not set, and {address.partition('?')[0]} needs it.", fix)


def filled_in(url: str) -> str:
    """Replace the placeholders of an address. Raises `MissingSecret` for a variable that is not set."""
    if "$" not in url:
        return url

    def value(found: re.Match[str]) -> str:
        return _value(found[1] or found[2], url)

    def in_login(found: re.Match[str]) -> str:
        # A real password may start with a dollar sign.
        pattern = _ANY_PLACEHOLDER if _PLACEHOLDER_LOGIN.fullmatch(found[0].removesuffix("@")) else _PLACEHOLDER
        return pattern.sub(lambda placeholder: quote(value(placeholder), safe="%:"), found[0])

    filled = re.sub(r"(?<=://)[^/]*@", in_login, url, count=1)
    filled = re.sub(r"(?<=/t/)\$(\w+)(?=/|$)", value, filled)
    return _PLACEHOLDER.sub(value, filled)


def filled_in_index(address: str) -> str:
    """Fill in the address of an index, so that the links which it gives can get the same placeholders back."""
    filled = filled_in(address)
    for folder in urlsplit(address).path.split("/"):
        if _PLACEHOLDER.search(folder):
            value = _PLACEHOLDER.sub(lambda found: _value(found[1], address), folder)
            _note_filled_folder(value, folder, urlsplit(filled).hostname)
    return note_index(filled)


def _closeness(known: SplitResult, folders: list[str]) -> tuple[int, int]:
    """Rank a configured address: the more leading folders in common the closer, then the fewer of its own."""
    known_folders = without_conda_token(known.path).rstrip("/").split("/")
    common = 0
    for known_folder, folder in zip(known_folders, folders, strict=False):
        if known_folder != folder:
            break
        common += 1
    return common, -len(known_folders)


def _has_login_for(known: SplitResult, wanted: SplitResult) -> bool:
    """Tell whether a configured address is on the same server as another, and has a login or a conda token."""
    server = known.netloc.rpartition("@")[2].lower()
    if (known.scheme, server) != (wanted.scheme, wanted.netloc.lower()) or variables_in(known.netloc):
        return False
    return "@" in known.netloc or find_conda_token(known.path) is not None


def authenticated(url: str, configured: Iterable[str]) -> str:
    """Make a locked address ready for a download.

    Its placeholders are filled in, and it gets the login of the configured address on its server that is closest to it.
    """
    known_addresses = [*map(note_index, configured), *_typed]
    url = filled_in(url)
    parts = urlsplit(url)
    with_login = [known for known in map(urlsplit, known_addresses) if _has_login_for(known, parts)]
    if not with_login:
        return url
    closest = max(with_login, key=lambda known: _closeness(known, parts.path.split("/")))
    path = parts.path
    token = find_conda_token(closest.path)
    if token and not find_conda_token(path) and path.startswith(f"{closest.path[: token.start()]}/"):
        path = closest.path[: token.end()] + path[token.start() :]
    return parts._replace(netloc=closest.netloc, path=path).geturl()
