"""Parsing JSON and TOML within the limits. Bad syntax is a ValueError, for the caller to word."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

from gpuenv._base import limits as _limits

# tomllib needs memory by the square of a key's parts, so it must not see a long one.
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{_PART}[ \t]*+\.[ \t]*+){{{_limits.DEPTH}}}"


def check_depth(data: object, where: object) -> None:
    """Raise InputError if parsed data is nested too deeply. It is walked level by level, without recursion."""
    containers: list[Any] = [[data]]
    for _ in range(_limits.DEPTH + 1):
        next_level = []
        for container in containers:
            values = container.values() if type(container) is dict else container
            next_level += [value for value in values if type(value) in (dict, list)]
        if not next_level:
            return
        containers = next_level
    raise _limits.too_deep(where)


def _parse_within_depth(parse: Callable[[], Any], where: object) -> Any:
    """Call a parser, and refuse what is nested too deeply for it or for us."""
    try:
        data = parse()
    except RecursionError:
        raise _limits.too_deep(where) from None
    check_depth(data, where)
    return data


def parse_json(text: str | bytes, where: object) -> Any:
    """Parse a JSON document. `where` names it in the error for a broken limit."""
    return _parse_within_depth(lambda: json.loads(text), where)


def json_at(text: str, position: int, where: object) -> tuple[Any, int]:
    """Return the JSON value that starts at a position, and where it ends."""
    value, end = _parse_within_depth(lambda: json.JSONDecoder().raw_decode(text, position), where)
    check_depth(value, where)
    return value, end


def parse_toml(text: str, where: object) -> dict[str, Any]:
    """Parse a TOML document. `where` names it in the error for a broken limit."""
    if any(line.count(".") >= _limits.DEPTH and re.search(_LONG_KEY, line) for line in text.split("\n")):
        raise _limits.too_deep(where)
    return dict(_parse_within_depth(lambda: tomllib.loads(text), where))
