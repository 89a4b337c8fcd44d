"""What `conda list` and `pip list` print, in each of their forms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._base.limits import REQUIREMENTS, check_count, check_spec
from gpuenv._formats.readers.model import Entry, Manifest
from gpuenv._formats.readers.requirements import logical_lines
from gpuenv._formats.readers.specs import SUBDIR, conda_entry, conda_listed, pinned, placed

_CONDA_HEADER = re.compile(r"(?im)^[# \t]*+Name\s+Version\s+Build\b")
_PIP_HEADER = re.compile(r"(?im)^[ \t]*+Package\s+Version\b")
_ROW = re.compile(r"([A-Za-z0-9_][\w.+-]*)\s+(v?\d[\w.+!-]*)(?:\s+(\S+))?(?:\s+(\S.*))?")
# Rules, the tools' own remarks, and a prompt that was copied with the output.
_NOISE = re.compile(
    r"(?i)[-\u2500\s]+$|\[notice\]|(warning|deprecation|note):|you should consider|list of pack|.*[$>%] "
)


def _platforms(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if SUBDIR.fullmatch(text)))


def is_spec_list(text: str) -> bool:
    """`conda list --export` or `--explicit`, with or without its header."""
    signs = r"@EXPLICIT\s*$|#.*conda create --name|[\w.-]+=[\w.+!]+=[\w.+]+\s*$|\w+://\S+\.conda(#\w+)?\s*$"
    return bool(re.search(rf"(?im)^[ \t]*+({signs})", text))


def read_spec_list(text: str, path: str) -> Manifest:
    lines = [
        (number, line) for number, line in logical_lines(text) if not re.match(r"(?i)@explicit$|list of pack", line)
    ]
    check_count(len(lines), path)
    entries = tuple(conda_entry(line, f"{path}, line {number}") for number, line in lines)
    named = re.findall(r"(?im)^[ \t]*+#[ \t]*+platform:\s*(\S+)", text)
    platforms = _platforms([*named, *(entry.url.split("/")[-2] for entry in entries if entry.url)])
    complete = all(entry.build or entry.manager == "pip" for entry in entries) and bool(platforms)
    return Manifest(entries, "conda list", complete, platforms=platforms)


def is_table(text: str) -> bool:
    """With its header, or as the rows that `grep` leaves."""
    if _CONDA_HEADER.search(text) or _PIP_HEADER.search(text):
        return True
    lines = [line for _, line in islice(logical_lines(text), REQUIREMENTS)]
    return bool(lines) and all(map(_ROW.fullmatch, lines))


def _pip_row(name: str, version: str, location: str, where: str) -> Entry:
    """A row of `pip list`. It shows the folder of an editable project, and with -v also where each is installed."""
    entry = pinned(name, version, where)
    folder = re.sub(
        r"(^|\s+)(/|[A-Za-z]:\\)((?!\s/|\s[A-Za-z]:).)*(site|dist)-packages(\s+\w+)?$", "", location.strip()
    )
    found = re.search(r"(?:^|\s)((?:/|[A-Za-z]:[\\/]).*)", folder)  # a column of build tags may come first
    if not found:
        return entry
    return replace(entry, is_source=True, written=placed(name, found[1], where, editable=True).written)


def read_table(text: str, path: str) -> Manifest:
    header = _CONDA_HEADER.search(text) or _PIP_HEADER.search(text)
    first = text.count("\n", 0, header.end()) + 1 if header else 0
    by_pip = bool(header and header.re is _PIP_HEADER)
    entries: list[Entry] = []
    for number, line in logical_lines(text):
        where = f"{path}, line {number}"
        if number <= first or _NOISE.match(line):
            continue
        check_count(len(entries) + 1, path)
        check_spec(line, where)
        row = _ROW.fullmatch(line) or re.fullmatch(r"([\w.+-]+)\s+(\S+)\s+(\S+)(?:\s+(\S+))?", line)
        if not row:
            raise InputError(f"{where}: {line[:80]!r} is not a row with a package and its version.")
        if by_pip or not row[3] or re.search(r"[/\\]", row[3]):
            entries.append(_pip_row(row[1], row[2], line[row.end(2) :], where))
        else:  # conda leaves the column empty for its default channels
            entries.append(conda_listed(row[1], row[2], row[3], row[4] or "defaults", where))
    kind = "conda list" if any(entry.manager == "conda" for entry in entries) else "pip list"
    # The header also survives `conda list torch`; a whole environment has its installer or its Python in it.
    whole = bool(header) and any(entry.name in ("python", "pip") for entry in entries)
    return Manifest(tuple(entries), kind, whole)


def read_json_list(rows: list[Any], path: str) -> Manifest:
    check_count(len(rows), path)
    entries: list[Entry] = []
    for number, row in enumerate(rows, 1):
        where = f"{path}, package {number}"
        if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in ("name", "version")):
            raise InputError(f"{where}: it has no name and version.")
        if not re.fullmatch(r"[\w.+-]+", row["name"], re.ASCII):
            raise InputError(f"{where}: {row['name'][:80]!r} is not the name of a package.")
        if "channel" in row:
            channel = row["channel"]
            if channel not in ("pypi", "<develop>"):
                channel = row.get("base_url") or channel
            entries.append(conda_listed(row["name"], row["version"], row.get("build_string"), channel, where))
        else:
            folder = row.get("editable_project_location") or ""
            entries.append(_pip_row(row["name"], row["version"], folder, where))
    kind = "conda list" if any("channel" in row for row in rows) else "pip list"
    whole = any(entry.name in ("python", "pip") for entry in entries)
    return Manifest(tuple(entries), kind, whole, platforms=_platforms(str(row.get("platform")) for row in rows))
