"""Checking parsed JSON, TOML or YAML against a msgspec model, with errors that name the file and the field.

    class Gpu(Struct):
        capability: Parsed[Capability, Capability.parse]
        name: str | None = None

    class Machine(Struct):
        gpus: tuple[Gpu, ...]

    validate(data, Machine, "node.json")  # InputError: node.json, gpus 2: 'capability' is missing.

msgspec is slow to import, so a module that `plan` loads with a warm cache must not import this one at its top.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from gpuenv._base.errors import InputError
from gpuenv._base.text import printable

T = TypeVar("T")
V = TypeVar("V")
_Location = Sequence[str | int]  # the keys and list indexes that lead from the top of a document to one value

# msgspec gives the place of an error only inside its message, and writes `[...]` for any key of a dict.
_MESSAGE = re.compile(
    # In a problem that quotes a key of the file, the closing quote must come before the place.
    r"(?P<problem>Object contains unknown field `.*?`|(?!Object contains unknown).*?)"
    r"(?: - at (?P<in_key>`key` in )?`\$(?P<path>[^`]*)`)?",
    re.DOTALL,
)
_STEP = re.compile(r"\.(?P<field>[^.\[]+)|\[(?P<index>\d+)\]|\[\.\.\.\]")
_TYPE_NAMES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of fields",
}


class _ParsedType(type):
    """The type of a `Parsed` field. msgspec does not know it, and so hands the field's value to `_parse_field`."""

    parse: Callable[[str], object]

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what the parser returned against the field's type


if TYPE_CHECKING:
    from typing import Annotated as Parsed
else:

    class Parsed:
        """`Parsed[T, parse]` annotates a field that is text in the file and `parse(text)`, a `T`, in the model.

        `parse` raises ValueError to refuse the text. Do not use this for the keys of a dict, which older releases of
        msgspec let through unparsed: call `parse_keys` in the model's `__post_init__`.
        """

        def __class_getitem__(cls, arguments):
            _, parse = arguments
            return _ParsedType("Parsed", (), {"parse": staticmethod(parse)})


__all__ = ["FieldError", "Parsed", "matching", "one_of", "parse_keys", "validate"]


class FieldError(ValueError):
    """Raised by a model's `__post_init__` to blame one field, as in `FieldError("cuda", "is missing")`."""

    def __init__(self, field: str, problem: str, *, key: str | None = None) -> None:
        """`key` narrows the blame to one entry of a field that is a dict."""
        super().__init__(f"'{field}' {problem}")
        self.location = [field] if key is None else [field, key]
        self.problem = problem


def one_of(choices: Collection[str]) -> Callable[[str], Any]:
    """Return a parser that accepts only the given words."""

    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def matching(pattern: str, description: str) -> Callable[[str], str]:
    """Return a parser that accepts only text that matches as a whole. `description` is like "a SHA-256 digest"."""
    compiled = re.compile(pattern)

    def parse(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text[:80]!r} is not {description}")
        return text

    return parse


def parse_keys(field: str, table: Mapping[str, V], parse: Callable[[str], T]) -> dict[T, V]:
    """Return a dict field with its keys parsed, or raise a FieldError that names the bad key."""
    parsed = {}
    for key, value in table.items():
        try:
            parsed[parse(key)] = value
        except ValueError as error:
            raise FieldError(field, f"is invalid: {error}", key=key) from None
    return parsed


def validate(
    data: object,
    model: type[T],
    where: object,
    *,
    error: type[InputError] = InputError,
    fix: str | None = None,
    strict: bool = True,
) -> T:
    """Convert parsed data to `model`, or raise `error` with a message that starts with `where`.

    With `strict=False`, numbers and booleans may be given as text, as they are in YAML that was read without types.
    """

    def convert(document: object) -> T:
        return msgspec.convert(document, model, strict=strict, dec_hook=_parse_field)

    try:
        return convert(data)
    except msgspec.ValidationError as failure:
        raise error(_describe(failure, data, convert, where), fix) from None
    except UnicodeEncodeError as failure:  # JSON can spell half a surrogate pair, which msgspec cannot look at
        raise error(f"{where}: {failure.object[:80]!a} is not valid Unicode.", fix) from None


def _parse_field(field_type: Any, value: object) -> object:
    """Run the parser of a `Parsed` field."""
    if not isinstance(value, str):
        # A version without quotes has lost its trailing zeros: 2.30 reads as 2.3.
        raise TypeError("Expected `str`")
    return field_type.parse(value)


def _describe(
    failure: msgspec.ValidationError, data: object, convert: Callable[[object], object], where: object
) -> str:
    """Word a failure as "FILE, build 2: 'cuda' is missing." Items of lists are counted from 1."""
    message = _MESSAGE.fullmatch(str(failure))
    assert message  # the pattern matches any text

    def fails_alike(document: object) -> bool:
        try:
            convert(document)
        except msgspec.ValidationError as other:
            return str(other) == str(failure)
        return False

    path = message["path"] or ""
    if message["in_key"]:
        path += "[...]"
    try:
        location = _locate(path, data, fails_alike)
        value = _value_at(data, location)
    except (LookupError, TypeError, AttributeError):  # what looked like a place was text quoted from the file
        return f"{where} is invalid: {printable(str(failure))}."
    inner, problem = _reword(message["problem"], failure.__cause__, value)
    location += inner

    labels: list[str] = []
    for step in location:
        if isinstance(step, str):
            labels.append(printable(step))
        elif labels:
            labels[-1] += f" {step + 1}"
        else:
            labels.append(f"item {step + 1}")
    if not labels:
        return f"{where} {problem}."
    last = labels.pop()
    subject = f"'{last}'"
    if isinstance(location[-1], int):
        name, _, number = last.rpartition(" ")
        # A parser's complaint quotes the item, so only a wrong type needs the item's number.
        subject = f"'{name}'" if problem.startswith("is invalid") else f"item {number} of '{name}'"
    return f"{', '.join([str(where), *labels])}: {subject} {problem}."


def _reword(problem: str, cause: BaseException | None, value: object) -> tuple[list[str], str]:
    """Return the keys that lead to the bad part of `value`, if any, and the problem in our words."""
    if isinstance(cause, FieldError):
        return cause.location, cause.problem
    if isinstance(cause, ValueError):
        return [], f"is invalid: {problem.rstrip('.')}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return [found[1]], "is missing"
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return [found[1]], "is not a field of this table"
    if problem == "Expected `array` of length >= 1":
        return [], "is missing or empty"
    if found := re.fullmatch(r"Expected `(\w+)(?: \| null)?`(?:, got `\w+`)?", problem):
        return [], f"must be {_TYPE_NAMES.get(found[1], found[1])}, not {_show(value)}"
    return [], f"is invalid: {problem}"


def _show(value: object) -> str:
    """Return a short form of a value for a message."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list"
    return json.dumps(value, default=str)[:60]


def _locate(path: str, data: object, fails_alike: Callable[[object], bool]) -> list[str | int]:
    """Turn a path of msgspec's, such as `.records[0].extras[...]`, into keys and indexes."""
    location: list[str | int] = []
    for step in _STEP.finditer(path):
        if step["field"]:
            location.append(step["field"])
        elif step["index"]:
            location.append(int(step["index"]))
        else:
            key = _first_bad_key(data, location, fails_alike)
            # The dict's other entries could fail in the same way, and would mislead a search further down.
            data = _replaced(data, location, {key: _value_at(data, location)[key]})
            location.append(key)
    return location


def _first_bad_key(data: object, location: _Location, fails_alike: Callable[[object], bool]) -> str:
    """Return the key that a dict failed at: the last one of its shortest beginning that fails in the same way."""
    items = list(_value_at(data, location).items())

    def fails_up_to(last: int) -> bool:
        return fails_alike(_replaced(data, location, dict(items[: last + 1])))

    key: str = items[bisect_left(range(len(items) - 1), True, key=fails_up_to)][0]
    return key


def _value_at(data: Any, location: _Location) -> Any:
    for step in location:
        data = data[step]
    return data


def _replaced(data: Any, location: _Location, value: object) -> object:
    """Return a copy of a document with another value at one place."""
    if not location:
        return value
    copy: Any = dict(data) if isinstance(data, dict) else list(data)
    copy[location[0]] = _replaced(data[location[0]], location[1:], value)
    return copy
