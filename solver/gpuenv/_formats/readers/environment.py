"""Reading conda's `environment.yml`, as written by hand or by `conda env export`.

It is read as YAML nodes, not as values, because nodes know their lines.
"""

from __future__ import annotations

import re
from dataclasses import replace

import yaml

from gpuenv._base.errors import InputError
from gpuenv._base.limits import check_count
from gpuenv._formats.lock.environment_yml import is_untouched
from gpuenv._formats.readers.channels import channel_name
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.requirements import ReadFile, logical_lines, read_requirements
from gpuenv._formats.readers.specs import channel_address, conda_entry

# conda-lock lets a comment such as `# [linux]` limit a line to some systems.
_SELECTOR = re.compile(r"#\s*\[(?P<negated>not\s+)?(?P<system>linux|win|osx|unix)(64)?\]\s*$")


def read_environment(root: yaml.Node, text: str, path: str, target: MarkerEnvironment, read: ReadFile) -> Manifest:
    """Read an environment file, given as its text and as the root of its nodes."""
    sections = _mapping(root, path)
    entries, pip_lines = _dependencies(sections["dependencies"], _deselected_lines(text, target), path)
    if "pip" in sections:
        message = f"{path}, line {_line(sections['pip'])}: conda ignores a 'pip' list outside 'dependencies'."
        raise InputError(message, "Move it there, as '- pip:'.")
    manifest = read_requirements(pip_lines, path, target, read)
    channels = []
    for number, channel in _texts(sections.get("channels"), "channels", path):
        if channel.lower() != "nodefaults":
            channels.append(channel_address(channel, f"{path}, line {number}"))
    return replace(
        manifest,
        entries=(*entries, *manifest.entries),
        kind="environment.yml",
        complete=is_untouched(text),
        name=_name(sections.get("name")),
        channels=tuple(map(channel_name, channels)),
        channel_addresses=tuple(channels),
        unused=tuple(key for key in sections if key not in ("name", "channels", "dependencies")),
    )


def _dependencies(node: yaml.Node, deselected: set[int], path: str) -> tuple[list[Entry], list[tuple[int, str]]]:
    """Return the conda packages of the `dependencies` list, and the numbered lines of its `pip:` list."""
    items = _items(node, "dependencies", path)
    check_count(len(items), path)
    entries = []
    pip_lines = []
    for item in items:
        where = f"{path}, line {_line(item)}"
        if isinstance(item, yaml.ScalarNode):
            if re.search(r"\s-\s", item.value):
                raise InputError(f"{where}: the next item is indented further, so YAML joins the two.", "Align them.")
            if _line(item) not in deselected:
                entries.append(conda_entry(item.value, where))
            continue
        nested = _mapping(item, path) if isinstance(item, yaml.MappingNode) else {}
        if list(nested) != ["pip"]:
            raise InputError(f"{where}: a dependency must be text such as numpy=1.26, or the list under 'pip:'.")
        pip_lines += [(number, line) for number, line in _texts(nested["pip"], "pip", path) if number not in deselected]
    return entries, pip_lines


def _deselected_lines(text: str, target: MarkerEnvironment) -> set[int]:
    """Return the numbers of the lines whose selector is for other systems."""
    system = target.platform.partition("-")[0]
    names = {system} if system == "win" else {system, "unix"}
    numbers = set()
    for number, line in enumerate(text.split("\n"), 1):
        selector = _SELECTOR.search(line[-200:]) if "#" in line else None
        if selector and (selector["system"] in names) == bool(selector["negated"]):
            numbers.add(number)
    return numbers


def _name(node: yaml.Node | None) -> str | None:
    if isinstance(node, yaml.ScalarNode) and node.value not in ("", "null"):
        return str(node.value)
    return None


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _mapping(node: yaml.Node, path: str) -> dict[str, yaml.Node]:
    """Return the values of a mapping by their keys in lower case, and refuse a key that appears twice."""
    found: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = str(key.value).lower()
        if name in found:
            raise InputError(f"{path}, line {_line(key)}: '{name}' appears twice.", "Merge the two.")
        found[name] = value
    return found


def _items(node: yaml.Node | None, name: str, path: str) -> list[yaml.Node]:
    """Return the items of the list called `name`, without the empty ones."""
    if node is None or node.value == "":
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise InputError(f"{path}, line {_line(node)}: '{name}' must be a list, with '- ' before each item.")
    return [item for item in node.value if item.value != ""]


def _texts(node: yaml.Node | None, name: str, path: str) -> list[tuple[int, str]]:
    """Return the lines of a list of texts, each with its number in the file."""
    lines = []
    for item in _items(node, name, path):
        if not isinstance(item, yaml.ScalarNode):
            raise InputError(f"{path}, line {_line(item)}: an item of '{name}' must be plain text.")
        lines += [(_line(item), line) for _, line in logical_lines(item.value)]
    return lines
