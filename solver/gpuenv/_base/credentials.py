"""Keeping secrets out of the addresses that are written down, and putting them back for a download.

An address can hold a secret in four places:

- a login, `user:password@`, and conda's `/t/TOKEN`, which are dropped and later taken from the configuration;
- a token among the folders of an index, and the query, which give way to a `${VARIABLE}`.

A placeholder that the user wrote stays as it is. What was taken out is remembered for the rest of the run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import takewhile
from urllib.parse import SplitResult, quote, unquote, urlsplit

from gpuenv._base.errors import InputError

_ADDRESS = re.compile(r"https?://[^\s;'\"]+?(?=::|[\s;'\"]|$)")
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_ANY_PLACEHOLDER = re.compile(r"\$\{(\w+)\}|\$(\w+)")  # conda-lock leaves out the braces in a login and a token
_PLACEHOLDER_LOGIN = re.compile(r"(\$\w+|\$\{\w+\})(:(\$\w+|\$\{\w+\}))?")
_CONDA_TOKEN = re.compile(r"/t/([^/]+)")
_SHORTEST_CONDA_TOKEN = 16  # unless it comes right after the server's name
_SHORTEST_PATH_TOKEN = 8
_PACKAGE_FILE = re.compile(r"\.(whl|conda|zip|tgz|tar\.gz|tar\.bz2)(\.metadata)?$")
# A word, perhaps with a version in it, as in cu126 or pytorch3d; a number; words in CamelCase; or an abbreviation.
_WORD = re.compile(r"[a-z]{0,15}(\d{1,4}[a-z]?)?|\d{1,8}|([A-Z][a-z]{2,}){1,4}\d{0,4}|PyPI|[A-Z]{1,4}")
_SECRET_WORD = re.compile(r"(?i)token(?!iz)|secret|passw")
_SECRET_PARAMETER = re.compile(r"(?i)token|secret|pass|key|sig|auth|credential")
_HARMLESS_PARAMETERS = {"raw", "download", "dl", "inline", "ref", "ref_type", "job", "version", "api-version", "format"}
QUERY_VARIABLE = "GPUENV_QUERY_"

_typed: dict[str, None] = {}  # addresses with a login that this run was given outside the configuration
_tokens: dict[str, str] = {}  # a secret among the folders of an index, and the placeholder that stands for it
_queries: dict[str, str] = {}  # an address with a placeholder for its query, and that query
_filled: dict[str, str] = {}  # the value of a variable that went into an address, and its placeholder


class MissingSecret(InputError):
    """An address has a placeholder, and nothing says what belongs there."""


def file_name(url: str) -> str:
    """Return the last part of an address's path."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def variables_in(text: str) -> list[str]:
    """Return the names of the `${VARIABLE}` placeholders in a text."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(text)))


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper()


def _is_words(folder: str) -> bool:
    """Tell whether a folder's name reads as a name that a person chose, and not as a token."""
    if _SECRET_WORD.search(folder):
        return False
    return all(_WORD.fullmatch(part) for part in re.split(r"[-_.+@~ ]", unquote(folder)))


def find_conda_token(path: str) -> re.Match[str] | None:
    """Find conda's `/t/TOKEN` in a path. Many servers also keep the projects that start with t in a folder `t`."""
    last = path.rstrip("/").rpartition("/")[2]
    for found in _CONDA_TOKEN.finditer(path):
        folder = found[1]
        if _PACKAGE_FILE.search(folder) or _ANY_PLACEHOLDER.fullmatch(folder):
            continue
        if _PACKAGE_FILE.search(last) and _identifier(last).startswith(f"{_identifier(folder)}_"):
            continue
        if found.start() == 0:
            return found
        is_project = folder.lower().startswith("t") and _is_words(folder)
        if len(folder) >= _SHORTEST_CONDA_TOKEN and not is_project:
            return found
    return None


def _without_conda_token(path: str) -> str:
    token = find_conda_token(path)
    if token is None:
        return path
    return path[: token.start()] + path[token.end() :]


def note_index(address: str) -> str:
    """Remember the tokens among the folders of an index or channel, so that `anonymous` hides them. Return it."""
    try:
        parts = urlsplit(address)
    except ValueError:  # whoever uses the address reports that
        return address
    if parts.scheme not in ("http", "https"):
        return address
    names, tokens = [parts.hostname or ""], []
    for folder in _without_conda_token(parts.path).split("/"):
        if "$" in folder or folder in ("simple", "noarch") or _PACKAGE_FILE.search(folder):
            continue
        if len(folder) >= _SHORTEST_PATH_TOKEN and not _is_words(folder):
            tokens.append(folder)
        else:
            names.append(folder)
    variable = f"GPUENV_TOKEN_{_identifier('_'.join(names))}"
    for token in tokens:
        placeholder, number = f"${{{variable}}}", 1
        while token not in _tokens and placeholder in _tokens.values():
            number += 1
            placeholder = f"${{{variable}_{number}}}"
        _tokens.setdefault(token, placeholder)
    return address


def _public_netloc(netloc: str) -> str:
    """Drop a login, unless its secret part is a placeholder."""
    login, _, server = netloc.rpartition("@")
    user, _, password = login.partition(":")
    secret = user if password in ("", "x-oauth-basic") else password
    if _PLACEHOLDER.fullmatch(secret) or _PLACEHOLDER_LOGIN.fullmatch(login):
        return netloc
    return server


def _public_path(path: str) -> str:
    path = _without_conda_token(path)
    for token, placeholder in list(_tokens.items()):
        path = re.sub(rf"(?<=/){re.escape(token)}(?=/|$)", placeholder.replace("\\", r"\\"), path)
    return path


def _is_public_query(query: str) -> bool:
    """Tell whether a query may be written down. Whoever wrote a placeholder in it has put the secret there."""
    for parameter in filter(None, query.split("&")):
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
    public = parts._replace(netloc=_public_netloc(parts.netloc), path=_public_path(parts.path))
    if not _is_public_query(parts.query):
        project = re.split(r"-\d|\.", public.path.rstrip("/").rpartition("/")[2])[0]
        public = public._replace(query=f"${{{QUERY_VARIABLE}{_identifier(project) or 'INDEX'}}}")
        _queries[public._replace(fragment="").geturl()] = parts.query
    return public.geturl()


def set_aside(text: str) -> str:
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
        if len(secret) >= _SHORTEST_PATH_TOKEN:
            text = text.replace(secret, placeholder)
    return text


def _value(variable: str, url: str) -> str:
    """Return what a placeholder in an address stands for."""
    placeholder = f"${{{variable}}}"
    if value := os.environ.get(variable):
        _filled[value] = placeholder
        return value
    address = url.partition("#")[0]
    if variable.startswith(QUERY_VARIABLE) and address in _queries:
        return _queries[address]
    for token, known in list(_tokens.items()):
        if known == placeholder:
            return token
    fix = f"Set {variable} and run the command again."
    if variable.startswith(QUERY_VARIABLE):
        fix = f"Set {variable} to what follows the ? in the link, or configure an index that has this file."
    elif variable.startswith("GPUENV_TOKEN_"):
        fix = f"Set {variable} to the token, or configure that index with it."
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
    for folder in urlsplit(address).path.split("/"):
        if _PLACEHOLDER.search(folder):
            _tokens[_PLACEHOLDER.sub(lambda found: _value(found[1], address), folder)] = folder
    return note_index(filled_in(address))


def _closeness(known: SplitResult, folders: list[str]) -> tuple[int, int]:
    """Rank a configured address: the more leading folders in common the closer, then the fewer of its own."""
    own = _without_conda_token(known.path).rstrip("/").split("/")
    common = takewhile(lambda pair: pair[0] == pair[1], zip(own, folders, strict=False))
    return len(list(common)), -len(own)


def authenticated(url: str, configured: Iterable[str]) -> str:
    """Make a locked address ready for a download.

    Its placeholders are filled in, and it gets the login of the configured address on its server that is closest to it.
    """
    known_addresses = [*map(note_index, configured), *_typed]
    url = filled_in(url)
    parts = urlsplit(url)
    secured = []
    for known in map(urlsplit, known_addresses):
        server = (known.scheme, known.netloc.rpartition("@")[2].lower())
        has_secret = "@" in known.netloc or find_conda_token(known.path)
        if server == (parts.scheme, parts.netloc.lower()) and has_secret and not variables_in(known.netloc):
            secured.append(known)
    if not secured:
        return url
    best = max(secured, key=lambda known: _closeness(known, parts.path.split("/")))
    path, token = parts.path, find_conda_token(best.path)
    if token and not find_conda_token(path) and path.startswith(f"{best.path[: token.start()]}/"):
        path = best.path[: token.end()] + path[token.start() :]
    return parts._replace(netloc=best.netloc, path=path).geturl()
