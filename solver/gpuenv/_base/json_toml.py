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
    level: list[Any] = [[data]]
    for _ in range(_limits.DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
        if not level:
            return
    raise _limits.too_deep(where)


def _parsed(parse: Callable[[], Any], where: object) -> Any:
    try:
        data = parse()
    except RecursionError:
        raise _limits.too_deep(where) from None
    check_depth(data, where)
    return data


def parse_json(text: str | bytes, where: object) -> Any:
    return _parsed(lambda: json.loads(text), where)


def json_at(text: str, position: int, where: object) -> tuple[Any, int]:
    """The value that starts there, and where it ends."""
    value, end = _parsed(lambda: json.JSONDecoder().raw_decode(text, position), where)
    check_depth(value, where)
    return value, end


def parse_toml(text: str, where: object) -> dict[str, Any]:
    if any(line.count(".") >= _limits.DEPTH and re.search(_LONG_KEY, line) for line in text.split("\n")):
        raise _limits.too_deep(where)
    return dict(_parsed(lambda: tomllib.loads(text), where))
