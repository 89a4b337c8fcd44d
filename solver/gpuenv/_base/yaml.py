"""Reading YAML within the limits, and writing it so that text stays text."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import yaml

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError

# The base loader keeps every scalar as text, so version 3.10 does not become the number 3.1.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Size(NamedTuple):
    """How much YAML there is, with its aliases written out."""

    values: int = 0
    characters: int = 0
    depth: int = 0


def _check_size(text: str, where: object) -> None:
    """Refuse YAML that is too large or too deep, by going through its events, which builds nothing.

    On such input, libyaml's composer would overflow the stack of the process.
    """
    anchors: dict[str | None, _Size] = {}  # what an alias of each stands for
    opened: list[tuple[str | None, _Size]] = []  # the collections that have not ended, with the totals before each
    values = characters = deepest = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            characters += len(event.value)
            if event.anchor:
                anchors[event.anchor] = _Size(values=1, characters=len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, _Size(values, characters, deepest)))
            if event.anchor:  # until the collection ends, an alias of it would make it hold itself
                anchors[event.anchor] = _Size(values=1, depth=_limits.DEPTH)
            values += 1
            deepest = len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            if anchor:
                anchors[anchor] = _Size(values - before.values, characters - before.characters, deepest - len(opened))
            deepest = max(deepest, before.depth)
        elif isinstance(event, yaml.AliasEvent):
            aliased = anchors.get(event.anchor, _Size())
            values += aliased.values
            characters += aliased.characters
            deepest = max(deepest, len(opened) + aliased.depth)
        if deepest > _limits.DEPTH:
            raise _limits.too_deep(where)
        if characters > _limits.TEXT:
            raise _limits.too_large(f"With its aliases written out, {where}", _limits.TEXT)
        if values > _limits.VALUES:
            raise InputError(f"{where} has more than {_limits.VALUES:,} values, the most that gpuenv reads.")


def compose(text: str, where: object) -> yaml.Node | None:
    """Parse YAML into nodes, which know their lines. Raises `yaml.YAMLError` for bad syntax."""
    _check_size(text, where)
    root: yaml.Node | None = yaml.compose(text, _LOADER)
    return root


def construct(root: yaml.Node | None) -> Any:
    """Turn nodes into dicts, lists and text."""
    if root is None:
        return None
    return yaml.constructor.BaseConstructor().construct_document(root)


class _Dumper(yaml.SafeDumper):
    """A dumper that also quotes text such as 1e3 and 0o17, which YAML 1.2, as conda reads it, takes for numbers."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(?:\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|0o[0-7]+)$"), "-+0123456789"
)


def dump_yaml(data: object) -> str:
    """Return data as YAML, with its keys in their order and no line wrapped."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1_000_000, allow_unicode=True)
