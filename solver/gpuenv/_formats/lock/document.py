"""Parsing `conda-lock.yml` (CEP 37) into typed rows, whoever wrote it. `condalock` says what the rows mean."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any

import yaml
from msgspec import Meta, Struct

from gpuenv._base.errors import InputError
from gpuenv._base.text import clean_pasted
from gpuenv._base.validation import Parsed, matching, one_of, validate
from gpuenv._base.yaml import compose, construct

RESTORE = (
    "Take both files whole from one commit: git checkout COMMIT -- conda-lock.yml environment.yml. "
    "After a merge, COMMIT is one of its two sides; repeat the other side's changes with gpuenv add. "
    "Without such a copy, run your gpuenv lock command again with --force."
)
_NULLS = ("", "~", "null", "Null", "NULL")  # YAML is read without types, so these arrive as text

_parse_platform = matching(r"[a-z0-9]+-[a-z0-9_]+", "a platform such as linux-64")
_parse_name = matching(r"[A-Za-z0-9_][\w.+-]*", "the name of a package")
_parse_manager = one_of(("conda", "pip"))


class ChannelRow(Struct):
    """One of the channels that a lock was solved with."""

    url: str


class LockMetadata(Struct):
    """A lock's `metadata` table."""

    platforms: Annotated[list[Parsed[str, _parse_platform]], Meta(min_length=1)]
    channels: list[ChannelRow] = []
    content_hash: dict[str, str] = {}


class PackageRow(Struct):
    """One locked package on one platform."""

    name: Parsed[str, _parse_name]
    manager: Parsed[str, _parse_manager]
    platform: str
    url: str
    version: str = ""
    hash: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    category: str = "main"


class _TopLevel(Struct):
    metadata: LockMetadata
    package: list[dict[str, Any]]


@dataclass(frozen=True)
class LockDocument:
    """The parts of a conda-lock.yml."""

    metadata: LockMetadata
    rows: list[PackageRow]


def load_yaml(text: str, where: str) -> dict[str, Any]:
    """Parse the text of a conda-lock.yml of version 1, and leave out its null values."""
    text = clean_pasted(text)
    if re.search(r"(?m)^<<<<<<< ", text):
        raise InputError(f"{where} has unresolved merge conflicts.", RESTORE)
    try:
        data = construct(compose(text, where))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error).partition("\n")[0]
        raise InputError(f"{where} is not valid YAML: {cause}.", RESTORE) from None
    if not isinstance(data, dict) or "package" not in data:
        message = f"{where} is not a conda-lock.yml: it has no 'package' list."
        raise InputError(message, "Give the lock that gpuenv wrote.")
    if data.get("version", "1") != "1":
        raise InputError(f"{where} is a conda-lock file of version {data['version']}; gpuenv reads version 1.")
    return dict(_without_nulls(data))


def _without_nulls(value: Any, *, keep_keys: bool = False) -> Any:
    """Strip every text, and drop the keys whose value is null. A dependency without a constraint keeps its key."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    table = {}
    for key, item in value.items():
        cleaned = _without_nulls(item, keep_keys=key == "dependencies")
        if cleaned not in _NULLS:
            table[key] = cleaned
        elif keep_keys:
            table[key] = ""
    return table


def custom_metadata(data: dict[str, Any]) -> dict[str, Any]:
    """Return the `custom_metadata` table of a loaded lock, which can be read before the rest is checked."""
    metadata = data.get("metadata")
    custom = metadata.get("custom_metadata") if isinstance(metadata, dict) else None
    return custom if isinstance(custom, dict) else {}


def validate_document(data: dict[str, Any], where: str) -> LockDocument:
    """Check a loaded lock against the format."""
    top = validate(data, _TopLevel, where, fix=RESTORE)
    rows = []
    for number, row in enumerate(top.package, 1):
        rows.append(validate(row, PackageRow, row_label(where, number, row.get("name")), fix=RESTORE))
    return LockDocument(top.metadata, rows)


def row_label(where: str, number: int, name: object) -> str:
    """Name a row in a message, as in `conda-lock.yml, package 3 (torch)`."""
    if isinstance(name, str) and re.fullmatch(r"[\w.+-]{1,100}", name):
        return f"{where}, package {number} ({name})"
    return f"{where}, package {number}"
