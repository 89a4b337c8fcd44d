"""Reading a matrix file field by field, so that an error names the file, the row and the field."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from packaging.specifiers import SpecifierSet

from gpuenv._base.errors import DatabaseError
from gpuenv._base.text import decode, read_limited
from gpuenv._catalog.database.layers import SCHEMA as SCHEMA
from gpuenv._core.model import Evidence, parse_version

# Imports that only parsing needs are made there: most runs find the matrices parsed already.
if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

T = TypeVar("T")


def version(text: str) -> str:
    parse_version(text)
    return text


def minor_version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+", text):
        raise ValueError(f"{text!r} is not a major.minor version")
    return text


@cache
def specifier(text: str) -> str:
    if any(clause.operator == "===" for clause in SpecifierSet(text)):
        raise ValueError(f"{text!r} compares text, not versions")
    return text


@cache
def requirement(text: str) -> str:
    from packaging.requirements import Requirement

    Requirement(text)
    return text


def sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise ValueError(f"{text!r} is not a SHA-256 digest")
    return text


def one_of(choices: Collection[str]) -> Callable[[str], Any]:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return check


class Row:
    """A table of a matrix file. Leaving its `with` block, or its turn in `rows`, rejects fields that nobody read."""

    def __init__(self, data: object, where: str, sources: Mapping[str, Evidence] | None = None) -> None:
        if not isinstance(data, dict):
            raise DatabaseError(f"{where}: expected a table, found {data!r}")
        self._data: dict[str, Any] = data
        self._unread = set(data)
        self.where = where
        self.sources = sources or {}

    def __enter__(self) -> Row:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self._unread:
            raise self.error(min(self._unread), "is not a field of this table")

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __contains__(self, key: str) -> bool:
        return self._data.get(key) is not None

    def error(self, key: str, problem: str) -> DatabaseError:
        return DatabaseError(f"{self.where}: '{key}' {problem}")

    def _take(self, key: str, kind: type[T]) -> T | None:
        self._unread.discard(key)
        value = self._data.get(key)
        if value is not None and type(value) is not kind:
            raise self.error(key, f"must be of type {kind.__name__}, not {value!r}")
        return value

    def _convert(self, key: str, value: object, convert: Callable[[str], T]) -> T:
        if not isinstance(value, str):
            raise self.error(key, f"must hold text in quotes, not {value!r}")
        try:
            return convert(value)
        except ValueError as error:
            raise self.error(key, f"is invalid: {error}") from None

    def maybe(self, key: str, convert: Callable[[str], T]) -> T | None:
        value = self._take(key, str)
        return None if value is None else self._convert(key, value, convert)

    def one(self, key: str, convert: Callable[[str], T]) -> T:
        value = self.maybe(key, convert)
        if value is None:
            raise self.error(key, "is missing")
        return value

    def many(self, key: str, convert: Callable[[str], T], *, required: bool = False) -> tuple[T, ...]:
        values = self._take(key, list) or []
        if required and not values:
            raise self.error(key, "is missing or empty")
        return tuple(self._convert(key, value, convert) for value in values)

    def flag(self, key: str) -> bool:
        return bool(self._take(key, bool))

    def number(self, key: str) -> int | None:
        return self._take(key, int)

    def table(self, key: str) -> Row:
        return Row(self._take(key, dict) or {}, f"{self.where}, {key}", self.sources)

    def mapping(self, key: str, keys: Collection[str], convert: Callable[[str], T]) -> dict[str, T]:
        with self.table(key) as table:
            return {name: table.one(name, convert) for name in keys if name in table}

    def rows(self, key: str) -> Iterator[Row]:
        for number, data in enumerate(self._take(key, list) or [], 1):
            with Row(data, f"{self.where}, {key} {number}", self.sources) as row:
                yield row

    def evidence(self) -> tuple[Evidence, ...]:
        """The entries of the file's `evidence` table that this row cites. Every row must cite one."""
        return tuple(self.sources[name] for name in self.many("evidence", one_of(self.sources), required=True))


def _url(text: str) -> str:
    if not re.match(r"https?://\S+$", text):
        raise ValueError(f"{text!r} is not a URL")
    return text


def _evidence(row: Row) -> Evidence:
    with row:
        kind = row.one("kind", one_of(("measured", "documented", "reported")))
        note = row.maybe("note", str)
        if kind == "measured":
            return Evidence(kind, row.one("artifact", str), row.one("sha256", sha256), note)
        return Evidence(kind, row.one("url", _url), None, note)


@contextmanager
def open_matrix(file: Traversable) -> Iterator[Row]:
    """Open a TOML or JSON matrix, check its format version and read its `evidence` table."""
    from gpuenv._base.json_toml import parse_toml

    try:
        with file.open("rb") as stream:
            text = decode(read_limited(stream, "it"))
        data = json.loads(text) if file.name.endswith(".json") else parse_toml(text, "it")
    except Exception as error:  # bad syntax or nesting, an unreadable file, or any of a damaged zip's errors
        raise DatabaseError(f"{file}: {error}") from None
    with Row(data, str(file)) as root:
        schema = root.number("schema")
        if schema != SCHEMA:
            raise root.error("schema", f"is {schema}, and this gpuenv reads format {SCHEMA}")
        table = root.table("evidence")
        root.sources = {name: _evidence(table.table(name)) for name in table}
        yield root
