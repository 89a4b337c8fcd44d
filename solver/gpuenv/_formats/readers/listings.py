"""Reading what `conda list` and `pip list` print, in each of their forms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._base.limits import REQUIREMENTS, check_count, check_spec
from gpuenv._formats.readers.channels import SUBDIR
from gpuenv._formats.readers.model import Entry, Manifest
from gpuenv._formats.readers.requirements import logical_lines
from gpuenv._formats.readers.specs import conda_entry, conda_list_entry, pinned_entry, place_entry

# A line that only `conda list --export` or `--explicit` prints: a header, name=version=build, or a package's address.
_SPEC_LIST_LINE = re.compile(
    r"(?im)^[ \t]*+(@EXPLICIT\s*$|#.*conda create --name|[\w.-]+=[\w.+!]+=[\w.+]+\s*$|\w+://\S+\.conda(#\w+)?\s*$)"
)
_CONDA_HEADER = re.compile(r"(?im)^[# \t]*+Name\s+Version\s+Build\b")
_PIP_HEADER = re.compile(r"(?im)^[ \t]*+Package\s+Version\b")
_ROW = re.compile(
    r"(?P<name>[A-Za-z0-9_][\w.+-]*)\s+(?P<version>v?\d[\w.+!-]*)(?:\s+(?P<build>\S+))?(?:\s+(?P<channel>\S.*))?"
)
# conda allows a version that does not start with a digit.
_CONDA_ROW = re.compile(r"(?P<name>[\w.+-]+)\s+(?P<version>\S+)\s+(?P<build>\S+)(?:\s+(?P<channel>\S+))?")
# Rules, the tools' own remarks, and a prompt that was copied with the output.
_NOISE = re.compile(
    r"(?i)[-\u2500\s]+$|\[notice\]|(warning|deprecation|note):|you should consider|list of pack|.*[$>%] "
)
# The last columns of `pip list -v`: where a package is installed, and by what.
_INSTALLED_AT = re.compile(r"(^|\s+)(/|[A-Za-z]:\\)((?!\s/|\s[A-Za-z]:).)*(site|dist)-packages(\s+\w+)?$")
_ABSOLUTE_PATH = re.compile(r"(?:^|\s)((?:/|[A-Za-z]:[\\/]).*)")


def _platforms_among(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if SUBDIR.fullmatch(text)))


def _is_whole_environment(entries: Sequence[Entry]) -> bool:
    """Tell a full listing from one such as `conda list torch`: an environment has its installer or its Python."""
    return any(entry.name in ("python", "pip") for entry in entries)


def is_spec_list(text: str) -> bool:
    """Tell whether a text is from `conda list --export` or `--explicit`, with or without its header."""
    return _SPEC_LIST_LINE.search(text) is not None


def read_spec_list(text: str, path: str) -> Manifest:
    """Read the output of `conda list --export` or `--explicit`."""
    entries: list[Entry] = []
    for number, line in logical_lines(text):
        if not re.match(r"(?i)@explicit$|list of pack", line):
            check_count(len(entries) + 1, path)
            entries.append(conda_entry(line, f"{path}, line {number}"))
    in_header = re.findall(r"(?im)^[ \t]*+#[ \t]*+platform:\s*(\S+)", text)
    in_addresses = [entry.url.split("/")[-2] for entry in entries if entry.url]
    platforms = _platforms_among([*in_header, *in_addresses])
    complete = bool(platforms) and all(entry.build or entry.manager == "pip" for entry in entries)
    return Manifest(tuple(entries), kind="conda list", complete=complete, platforms=platforms)


def is_table(text: str) -> bool:
    """Tell whether a text is a table of packages, with its header or as the rows that `grep` leaves."""
    if _CONDA_HEADER.search(text) or _PIP_HEADER.search(text):
        return True
    lines = [line for _, line in islice(logical_lines(text), REQUIREMENTS)]
    return bool(lines) and all(map(_ROW.fullmatch, lines))


def read_table(text: str, path: str) -> Manifest:
    """Read the table that `conda list` or `pip list` prints."""
    header = _CONDA_HEADER.search(text) or _PIP_HEADER.search(text)
    header_line = text.count("\n", 0, header.end()) + 1 if header else 0
    is_pips = header is not None and header.re is _PIP_HEADER
    entries: list[Entry] = []
    for number, line in logical_lines(text):
        if number > header_line and not _NOISE.match(line):
            check_count(len(entries) + 1, path)
            entries.append(_table_row(line, f"{path}, line {number}", is_pips=is_pips))
    kind = "conda list" if any(entry.manager == "conda" for entry in entries) else "pip list"
    return Manifest(tuple(entries), kind=kind, complete=header is not None and _is_whole_environment(entries))


def _table_row(line: str, where: str, *, is_pips: bool) -> Entry:
    check_spec(line, where)
    row = _ROW.fullmatch(line) or _CONDA_ROW.fullmatch(line)
    if not row:
        raise InputError(f"{where}: {line[:80]!r} is not a row with a package and its version.")
    if is_pips or not row["build"] or re.search(r"[/\\]", row["build"]):
        return _pip_row(row["name"], row["version"], line[row.end("version") :], where)
    channel = row["channel"] or "defaults"  # conda leaves the column empty for its default channels
    return conda_list_entry(row["name"], row["version"], build=row["build"], channel=channel, where=where)


def _pip_row(name: str, version: str, other_columns: str, where: str) -> Entry:
    """Return the entry of a row of `pip list`, whose other columns may hold the folder of an editable project."""
    entry = pinned_entry(name, version, where)
    folder = _ABSOLUTE_PATH.search(_INSTALLED_AT.sub("", other_columns.strip()))  # a build tag may come first
    if not folder:
        return entry
    return replace(entry, is_source=True, written=place_entry(name, folder[1], where, editable=True).written)


def read_json_list(rows: list[Any], path: str) -> Manifest:
    """Read the output of `conda list --json` or `pip list --format=json`."""
    check_count(len(rows), path)
    entries = [_json_row(row, f"{path}, package {number}") for number, row in enumerate(rows, 1)]
    return Manifest(
        tuple(entries),
        kind="conda list" if any("channel" in row for row in rows) else "pip list",
        complete=_is_whole_environment(entries),
        platforms=_platforms_among(str(row.get("platform")) for row in rows),
    )


def _json_row(row: Any, where: str) -> Entry:
    if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in ("name", "version")):
        raise InputError(f"{where}: it has no name and version.")
    if not re.fullmatch(r"[\w.+-]+", row["name"], re.ASCII):
        raise InputError(f"{where}: {row['name'][:80]!r} is not the name of a package.")
    if "channel" not in row:
        return _pip_row(row["name"], row["version"], row.get("editable_project_location") or "", where)
    channel = row["channel"]
    if channel not in ("pypi", "<develop>"):
        channel = row.get("base_url") or channel
    return conda_list_entry(row["name"], row["version"], build=row.get("build_string"), channel=channel, where=where)
