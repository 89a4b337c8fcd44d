"""Reading the files that describe an environment. The format is told from the content, whatever the name."""

from __future__ import annotations

import json
import os.path
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_json, parse_toml
from gpuenv._base.text import clean_pasted, read_text
from gpuenv._base.yaml import compose, construct
from gpuenv._formats.readers import listings, locks
from gpuenv._formats.readers.environment import read_environment
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.pyproject import read_pyproject
from gpuenv._formats.readers.requirements import Read, logical_lines, read_requirements

__all__ = ["Document", "Entry", "Manifest", "MarkerEnvironment", "is_conda_lock", "open_document", "parse_document"]

_Reader = Callable[[MarkerEnvironment], Manifest]
_FORMATS = (
    "gpuenv reads environment.yml, requirements.txt, pyproject.toml, conda-lock.yml, pixi.lock, uv.lock, pylock.toml, "
    "and the output of pip freeze, pip list and conda list."
)
_TOML = re.compile(r"""(?m)^[ \t]*+(\[\[?[\w."' -]+\]\]?[ \t]*+(#.*)?$|lock-version\s*=)""")
_YAML = re.compile(r"""(?im)^[ \t]*+["']?(name|channels|dependencies|package|environments|version)["']?\s*:(\s|$)""")


@dataclass(frozen=True)
class Document:
    """A parsed file. What it installs depends on the platform and on the Python."""

    path: str
    groups: tuple[str, ...]
    reader: _Reader

    def manifest(self, platform: str, python: str) -> Manifest:
        try:
            manifest = self.reader(MarkerEnvironment(platform, python, self.groups))
            SpecifierSet(manifest.python or "")
        except InvalidSpecifier as error:
            raise InputError(f"{self.path}: cannot read the Python version. {error}") from None
        except RecursionError:  # in the brackets of a marker
            raise _limits.too_deep(self.path) from None
        except KeyError as error:
            raise InputError(f"{self.path}: a table lacks {error}.") from None
        except (TypeError, AttributeError, ValueError, IndexError) as error:
            raise InputError(f"{self.path}: a value is not of the kind that its format asks for ({error}).") from None
        for group in set(self.groups) - set(map(canonicalize_name, manifest.groups)):
            raise InputError(f"{self.path} has no group {group!r}.", f"It has {', '.join(manifest.groups) or 'none'}.")
        interpreter = next((e for e in manifest.entries if (e.manager, e.name) == ("conda", "python")), None)
        if interpreter is None:
            return manifest
        if not interpreter.versions:
            raise InputError(f"{interpreter.where}: cannot read the version in {interpreter.text!r}.")
        return replace(manifest, python=interpreter.versions[-1] or None)


def is_conda_lock(text: str) -> bool:
    return all(re.search(rf"""(?m)^([ \t]*+\{{?[ \t]*+"{key}"|{key})\s*:""", text) for key in ("package", "metadata"))


def _toml(text: str, path: str, read: Read) -> _Reader:
    try:
        data = parse_toml(text, path)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if "lock-version" in data:
        return partial(locks.read_pylock, data, path)
    if "version" in data and ("package" in data or "requires-python" in data):
        return partial(locks.read_uv_lock, data, path)
    if data.keys() & {"project", "tool", "dependency-groups"} and "dependencies" not in data:
        return lambda target: read_pyproject(data, text, path, target, read)
    raise InputError(f"{path} is a kind of TOML file that gpuenv does not read.", _FORMATS)


def _yaml(text: str, path: str, read: Read) -> _Reader:
    try:
        root = compose(text, path)
        keys = {str(key.value).lower() for key, _ in root.value} if isinstance(root, yaml.MappingNode) else set()
        if root and "dependencies" in keys:
            return lambda target: read_environment(root, text, path, target, read)
        if keys >= {"package", "metadata"} or "environments" in keys:
            data = construct(root)
            if "environments" in keys:
                return partial(locks.read_pixi_lock, data, path)
            return cache(partial(locks.read_conda_lock, data, text, path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = text.split("\n")[mark.line : mark.line + 1] if mark else []
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML: {getattr(error, 'problem', error)}.",
            "Indent with spaces, not tabs." if "\t" in "".join(line) else None,
        ) from None
    raise InputError(f"{path} has no 'dependencies' list.", _FORMATS)


def _json(text: str, path: str, read: Read) -> _Reader:
    try:
        data = parse_json(text, path)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except ValueError:
        raise InputError(f"{path} holds a number of thousands of digits.") from None
    if isinstance(data, dict) and data.keys() & {"dependencies", "package"}:  # `conda env export --json`
        return _yaml(text.expandtabs(), path, read)
    rows = data.get("packages") if isinstance(data, dict) else data
    if not isinstance(rows, list):
        raise InputError(f"{path} is JSON, but not a list of packages.", _FORMATS)
    return lambda _: listings.read_json_list(rows, path)


def _reader(text: str, path: str, read: Read) -> _Reader:
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "\0" in text:
        raise InputError(f"{path} is not a text file.", _FORMATS)
    if conflict := re.search(r"(?m)^<<<<<<< ", text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise InputError(f"{path}, line {line}: there is an unresolved merge conflict.")
    if re.match(r"\s*(\{|\[\s*[{\]])", text):
        return _json(text, path, read)
    if _TOML.search(text):
        return _toml(text, path, read)
    if _YAML.search(text):
        return _yaml(text, path, read)
    if listings.is_spec_list(text):
        return lambda _: listings.read_spec_list(text, path)
    if listings.is_table(text):
        return lambda _: listings.read_table(text, path)
    return lambda target: read_requirements(logical_lines(text), path, target, read)


def parse_document(text: str, path: str, read: Read, groups: tuple[str, ...] = ()) -> Document:
    """`read` gives the text of a file that this one includes."""
    return Document(path, groups, _reader(clean_pasted(text), path, read))


def open_document(path: str | os.PathLike[str]) -> Document:
    """Read a file; `-` is standard input. `FILE[a,b]` adds the optional groups a and b, as pip's extras do."""
    name, groups = os.path.expanduser(path), ""
    if not os.path.exists(name) and (found := re.fullmatch(r"(.+)\[([\w., -]+)\]", name)):
        name, groups = found[1], found[2]
    chosen = tuple(canonicalize_name(group.strip()) for group in groups.split(","))
    shown = "standard input" if name == "-" else name
    return parse_document(read_text(name), shown, cache(read_text), tuple(filter(None, chosen)))
