"""Telling a token in the path of an address from an ordinary folder. These functions only look at text."""

from __future__ import annotations

import re
from urllib.parse import unquote

SHORTEST_TOKEN = 8
PACKAGE_FILE = re.compile(r"\.(whl|conda|zip|tgz|tar\.gz|tar\.bz2)(\.metadata)?$")

_CONDA_TOKEN = re.compile(r"/t/([^/]+)")
_SHORTEST_CONDA_TOKEN = 16  # unless it comes right after the server's name
_VARIABLE = re.compile(r"\$\{\w+\}|\$\w+")
_SECRET_WORD = re.compile(r"(?i)token(?!iz)|secret|passw")
# A word in lower case or with a capital, an abbreviation, or a number. A tag such as cu126 or k8s counts as one.
_PIECE = re.compile(r"(?:cu|py|cp)\d{2,3}|k8s|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]+")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_SHORTEST_HASH = 16


def identifier(text: str) -> str:
    """Return a text in the form of an environment variable's name."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper()


def _is_random(run: str) -> bool:
    """Tell whether a run of letters and digits is too long, too unpronounceable or too choppy for a name."""
    if len(run) >= 32 or re.search(r"[b-df-hj-np-tv-xz]{7}", run):
        return True
    pieces = _PIECE.findall(run)
    # Long random text has some long pieces by chance, and a long name is seldom made of short ones.
    shortest_average = 3.5 if len(run) >= 16 else 2.8
    return len(pieces) >= 5 and len(run) / len(pieces) < shortest_average


def looks_like_token(folder: str) -> bool:
    """Tell whether a folder's name reads as random text, or calls itself a secret."""
    if len(folder) < SHORTEST_TOKEN or "$" in folder or PACKAGE_FILE.search(folder):
        return False
    name = unquote(folder)
    if _SECRET_WORD.search(name) or re.search(r"[0-9a-fA-F]{16}", name.replace("-", "")):
        return True
    runs = re.findall(r"[A-Za-z0-9]+", name)
    return any(_is_random(run) for run in runs if len(run) >= SHORTEST_TOKEN)


def _names_file(folder: str, filename: str) -> bool:
    """Tell whether a folder is called after a file's project or version."""
    return f"_{identifier(unquote(folder))}_" in f"_{identifier(unquote(filename))}_"


def storage_folders(path: str) -> list[str]:
    """Return the folders of a file's path that all the files of its index share.

    Servers keep each file below folders that are called after its project, its version or its hash. Those are left out.
    """
    *folders, filename = path.split("/")
    while folders and _names_file(folders[-1], filename):
        folders.pop()
    without_hash = list(folders)
    while without_hash and _HEXADECIMAL.fullmatch(without_hash[-1]):
        without_hash.pop()
    if len("".join(folders[len(without_hash) :])) >= _SHORTEST_HASH:
        return without_hash
    return folders


def tokens_in_link(path: str) -> list[str]:
    """Return the tokens in the path of a file that an index links to. A UUID there usually names a feed."""
    filename = path.rpartition("/")[2]
    tokens = []
    for folder in storage_folders(path):
        if looks_like_token(folder) and not _UUID.fullmatch(folder) and not _names_file(folder, filename):
            tokens.append(folder)
    return tokens


def find_conda_token(path: str) -> re.Match[str] | None:
    """Find conda's `/t/TOKEN` in a path. Many servers also keep the projects that start with t in a folder `t`."""
    last = path.rstrip("/").rpartition("/")[2]
    for found in _CONDA_TOKEN.finditer(path):
        folder = found[1]
        if PACKAGE_FILE.search(folder) or _VARIABLE.fullmatch(folder):
            continue
        if PACKAGE_FILE.search(last) and identifier(last).startswith(f"{identifier(folder)}_"):
            continue
        if found.start() == 0:
            return found
        is_project = folder.lower().startswith("t") and not looks_like_token(folder)
        if len(folder) >= _SHORTEST_CONDA_TOKEN and not is_project:
            return found
    return None


def without_conda_token(path: str) -> str:
    """Return a path without its `/t/TOKEN`."""
    token = find_conda_token(path)
    if token is None:
        return path
    return path[: token.start()] + path[token.end() :]
