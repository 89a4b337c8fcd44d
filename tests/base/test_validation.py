"""An error of validation names the file and the field, whatever msgspec's own words are."""

from typing import Annotated

import pytest
from msgspec import Meta, Struct

from gpuenv._base.errors import DatabaseError
from gpuenv._base.validation import FieldError, Parsed, matching, one_of, parse_keys, validate


class Part(Struct, forbid_unknown_fields=True):
    kind: Parsed[str, one_of(("a", "b"))]
    size: Parsed[int, int] | None = None
    tags: Annotated[tuple[str, ...], Meta(min_length=1)] = ("new",)
    counts: dict[str, dict[str, int]] = {}

    def __post_init__(self):
        parse_keys("counts", self.counts, matching("[a-z]+", "a word"))
        if self.kind == "b" and self.size is None:
            raise FieldError("size", "is needed for b")


class Document(Struct):
    parts: list[Part]


def test_text_is_parsed():
    assert validate({"parts": [{"kind": "b", "size": "12"}]}, Document, "file").parts == [Part("b", 12)]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({}, "file, parts 2: 'kind' is missing."),
        ({"kind": "c"}, "file, parts 2: 'kind' is invalid: 'c' is not one of a, b."),
        ({"kind": "c - at `$.x`"}, "file, parts 2: 'kind' is invalid: 'c - at `$.x`' is not one of a, b."),
        ({"kind": 2.30}, "file, parts 2: 'kind' must be text in quotes, not 2.3."),
        ({"kind": "b"}, "file, parts 2: 'size' is needed for b."),
        ({"kind": "a", "colour": 1}, "file, parts 2: 'colour' is not a field of this table."),
        ({"kind": "a", "tags": []}, "file, parts 2: 'tags' is missing or empty."),
        ({"kind": "a", "tags": "x"}, "file, parts 2: 'tags' must be a list, not \"x\"."),
        ({"kind": "a", "tags": ["x", {}]}, "file, parts 2: item 2 of 'tags' must be text in quotes, not a table."),
        (
            {"kind": "a", "counts": {"x": {}, "Y": {}, "Z": {}}},
            "file, parts 2, counts: 'Y' is invalid: 'Y' is not a word.",
        ),
        (
            {"kind": "a", "counts": {"x": {"n": 1}, "y": {"m": 1, "n": True, "o": True}, "z": {"n": True}}},
            "file, parts 2, counts, y: 'n' must be a whole number, not true.",
        ),
        (3, "file: item 2 of 'parts' must be a table of fields, not 3."),
    ],
)
def test_the_bad_field_is_named(part, message):
    with pytest.raises(DatabaseError) as raised:
        validate({"parts": [{"kind": "a"}, part]}, Document, "file", error=DatabaseError, fix="Mend it.")
    assert (raised.value.message, raised.value.fix) == (message, "Mend it.")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"\ud800": 1}, "file: '\\ud800' is not valid Unicode."),
        ([], "file must be a table of fields, not a list."),
        ({"a - at `$.b[7]": 1}, "file: 'a - at `$.b[7]' is not a field of this table."),
    ],
)
def test_an_error_at_the_top(data, message):
    with pytest.raises(DatabaseError) as raised:
        validate(data, Part, "file", error=DatabaseError)
    assert raised.value.message == message
