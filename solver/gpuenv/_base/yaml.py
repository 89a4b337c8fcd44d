"""Reading YAML within the limits, and writing it so that text stays text."""

from __future__ import annotations

import re
from typing import Any

import yaml

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError

# The base loader keeps every scalar as text, so version 3.10 does not become the number 3.1.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def _check(text: str, where: object) -> None:
    """Go through the events, which builds nothing: libyaml's composer overflows the stack of the process."""
    anchors: dict[str | None, tuple[int, int, int]] = {}  # how many values, characters and levels each stands for
    opened: list[tuple[str | None, int, int, int]] = []
    values = characters = deepest = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            anchors[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters, deepest))
            anchors[event.anchor] = 1, 0, _limits.DEPTH  # until it ends, an alias of it would make it hold itself
            values, deepest = values + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, deepest_before = opened.pop()
            anchors[anchor] = values - values_before, characters - characters_before, deepest - len(opened)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            more, longer, levels = anchors.get(event.anchor, (0, 0, 0))
            values, characters, deepest = values + more, characters + longer, max(deepest, len(opened) + levels)
        if deepest > _limits.DEPTH:
            raise _limits.too_deep(where)
        if characters > _limits.TEXT:
            raise _limits.too_large(f"With its aliases written out, {where}", _limits.TEXT)
        if values > _limits.VALUES:
            raise InputError(f"{where} has more than {_limits.VALUES:,} values, the most that gpuenv reads.")


def compose(text: str, where: object) -> yaml.Node | None:
    """Raises `yaml.YAMLError` for bad syntax."""
    _check(text, where)
    root: yaml.Node | None = yaml.compose(text, _LOADER)
    return root


def construct(root: yaml.Node | None) -> Any:
    return root and yaml.constructor.BaseConstructor().construct_document(root)


class _Dumper(yaml.SafeDumper):
    """PyYAML quotes what YAML 1.1 takes for a number. conda reads YAML 1.2, in which 1e3 and 0o17 are numbers too."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(?:\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|0o[0-7]+)$"), "-+0123456789"
)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1_000_000, allow_unicode=True)
