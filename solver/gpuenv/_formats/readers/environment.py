"""conda's `environment.yml`, as written by hand or by `conda env export`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import yaml

from gpuenv._base.errors import InputError
from gpuenv._base.limits import check_count
from gpuenv._formats.lock.environment_yml import is_untouched
from gpuenv._formats.readers.model import Manifest, MarkerEnvironment
from gpuenv._formats.readers.requirements import Read, logical_lines, read_requirements
from gpuenv._formats.readers.specs import channel_address, channel_name, conda_entry

_SELECTOR = re.compile(r"#\s*\[(not\s+)?(linux|win|osx|unix)(64)?\]\s*$")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _mapping(node: yaml.Node, path: str) -> dict[str, yaml.Node]:
    found: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = str(key.value).lower()
        if name in found:
            raise InputError(f"{path}, line {_line(key)}: '{name}' appears twice.", "Merge the two.")
        found[name] = value
    return found


def _items(node: yaml.Node | None, name: str, path: str) -> list[yaml.Node]:
    if node is None or node.value == "":
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise InputError(f"{path}, line {_line(node)}: '{name}' must be a list, with '- ' before each item.")
    return [item for item in node.value if item.value != ""]


def _texts(node: yaml.Node | None, name: str, path: str) -> Iterator[tuple[int, str]]:
    for item in _items(node, name, path):
        if not isinstance(item, yaml.ScalarNode):
            raise InputError(f"{path}, line {_line(item)}: an item of '{name}' must be plain text.")
        yield from ((_line(item), line) for _, line in logical_lines(item.value))


def _selected(line: str, target: MarkerEnvironment) -> bool:
    """conda-lock lets a comment such as `# [linux]` limit a line to some systems."""
    found, system = _SELECTOR.search(line), target.platform.partition("-")[0]
    return not found or (found[2] == system or (found[2] == "unix" and system != "win")) != bool(found[1])


def read_environment(root: yaml.Node, text: str, path: str, target: MarkerEnvironment, read: Read) -> Manifest:
    sections, lines = (
        _mapping(root, path),
        {number: line[-200:] for number, line in enumerate(text.split("\n"), 1) if "#" in line},
    )
    entries, wheels = [], []
    check_count(len(items := _items(sections.get("dependencies"), "dependencies", path)), path)
    for item in items:
        where = f"{path}, line {_line(item)}"
        if isinstance(item, yaml.ScalarNode):
            if re.search(r"\s-\s", item.value):
                raise InputError(f"{where}: the next item is indented further, so YAML joins the two.", "Align them.")
            if _selected(lines.get(_line(item), ""), target):
                entries.append(conda_entry(item.value, where))
        elif isinstance(item, yaml.MappingNode) and list(nested := _mapping(item, path)) == ["pip"]:
            wheels += [row for row in _texts(nested["pip"], "pip", path) if _selected(lines.get(row[0], ""), target)]
        else:
            raise InputError(f"{where}: a dependency must be text such as numpy=1.26, or the list under 'pip:'.")
    if "pip" in sections:
        message = f"{path}, line {_line(sections['pip'])}: conda ignores a 'pip' list outside 'dependencies'."
        raise InputError(message, "Move it there, as '- pip:'.")
    manifest = read_requirements(wheels, path, target, read)
    channels = []
    for number, channel in _texts(sections.get("channels"), "channels", path):
        if channel.lower() != "nodefaults":
            channels.append(channel_address(channel, f"{path}, line {number}"))
    name = sections["name"].value if isinstance(sections.get("name"), yaml.ScalarNode) else ""
    return replace(
        manifest,
        entries=(*entries, *manifest.entries),
        kind="environment.yml",
        complete=is_untouched(text),
        name=name if name not in ("", "null") else None,
        channels=tuple(map(channel_name, channels)),
        channel_addresses=tuple(channels),
        unused=tuple(key for key in sections if key not in ("name", "channels", "dependencies")),
    )
