"""What a folder of source code says about itself without being run."""

from __future__ import annotations

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_toml
from gpuenv._base.text import read_text

_DEFAULT_BUILD = {"requires": ["setuptools>=40.8.0", "wheel"], "build-backend": "setuptools.build_meta:__legacy__"}

_KINDS = {
    "build-system": {"requires": list, "build-backend": str, "backend-path": list},
    "project": {"name": str, "dependencies": list, "dynamic": list, "optional-dependencies": dict},
    "tool": dict,
}


def _check_kinds(value: Any, kind: Any, key: str) -> None:
    if not isinstance(value, dict if isinstance(kind, dict) else kind) or (
        kind is list and not all(isinstance(item, str) for item in value)
    ):
        raise ValueError(f"'{key}' is not of the kind that the standard asks for")
    for name in kind.keys() & value.keys() if isinstance(kind, dict) else ():
        _check_kinds(value[name], kind[name], name)


class Metadata(NamedTuple):
    name: str
    version: str
    requires: tuple[str, ...]


def metadata_in(info: Path) -> Metadata:
    """Of a `.dist-info` or `.egg-info` folder, or of an sdist's own."""
    found = PathDistribution(info)
    if not (found.name and found.version):
        raise InputError(f"The metadata in {info.name} has no name or no version.")
    return Metadata(canonicalize_name(found.name), found.version, tuple(found.requires or ()))


def _for_extra(text: str, extra: str) -> str:
    requirement = Requirement(text)
    marker, requirement.marker = requirement.marker, None
    return f"{requirement} ; {f'({marker}) and ' if marker else ''}extra == '{canonicalize_name(extra)}'"


@dataclass(frozen=True)
class SourceTree:
    folder: Path
    label: str  # how the user knows it

    def __post_init__(self) -> None:
        if not any((self.folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            what = "has no pyproject.toml or setup.py" if self.folder.is_dir() else "is not a folder"
            raise InputError(f"{self.label} {what}, so it cannot be installed.")

    def _text(self, name: str) -> str:
        return read_text(self.folder / name) if (self.folder / name).is_file() else ""

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        try:
            data = parse_toml(self._text("pyproject.toml"), f"The pyproject.toml of {self.label}")
            _check_kinds(data, _KINDS, "")
        except ValueError as error:
            raise InputError(f"The pyproject.toml of {self.label} is not valid: {error}.") from None
        return data

    @property
    def build_system(self) -> dict[str, Any]:
        return {**_DEFAULT_BUILD, **self._pyproject.get("build-system", {})}

    def _checked(self, texts: Iterable[str]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(str(Requirement(text)) for text in texts))
        except (InvalidRequirement, TypeError, RecursionError) as error:
            raise InputError(f"{self.label} has a requirement that is not valid: {error}") from None

    def _setup_requires(self) -> Iterator[str]:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(self._text("setup.py"))))
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: nested too deeply
            return
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == "setup_requires" and isinstance(node.value, ast.List):
                yield from (str(item.value) for item in node.value.elts if isinstance(item, ast.Constant))

    @property
    def build_requires(self) -> tuple[str, ...]:
        return self._checked([*self.build_system["requires"], *self._setup_requires()])

    def build_imports(self, module: str) -> bool:
        is_required = any(canonicalize_name(Requirement(text).name) == module for text in self.build_requires)
        return is_required or bool(re.search(rf"(?m)^[ \t]*(import|from)\s+{module}\b", self._text("setup.py")))

    def _declared(self) -> tuple[str, ...] | None:
        """The requirements, if pyproject.toml has the last word on them."""
        table = self._pyproject.get("project")
        if not table or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
            return None
        extras = table.get("optional-dependencies", {})
        optional = (_for_extra(text, extra) for extra in extras for text in self._checked(extras[extra]))
        return self._checked([*table.get("dependencies", ()), *optional])

    def stated(self, *, is_sdist: bool) -> Metadata | None:
        """None if only its build backend knows."""
        table, declared = self._pyproject.get("project", {}), self._declared()
        if declared is not None and "name" in table and "version" in table:
            return Metadata(canonicalize_name(table["name"]), str(table["version"]), declared)
        if not is_sdist or not (info := self._text("PKG-INFO")):
            return None
        own = metadata_in(self.folder)
        if declared is not None or own.requires:
            return own._replace(requires=own.requires if declared is None else declared)
        # setuptools left what setup.py told it when the sdist was made.
        for egg in (*self.folder.glob("*.egg-info"), *self.folder.glob("*/*.egg-info")):
            if canonicalize_name(egg.stem) == own.name and (egg / "PKG-INFO").is_file():
                return own._replace(requires=metadata_in(egg).requires)
        is_binding = (
            re.search(r"(?m)^Metadata-Version: 2\.[2-9]", info) and "dynamic: requires-dist" not in info.lower()
        )
        return own if is_binding else None

    def _uv_sources(self) -> object:
        uv = self._pyproject.get("tool", {}).get("uv")
        return uv.get("sources") if isinstance(uv, dict) else None

    @property
    def fingerprint(self) -> str:
        """Changes when the requirements may have. If they are computed, that is with any edit of the usual files."""
        basis: object = self._declared()
        if basis is None:
            listed = (path for pattern in ("require*.txt", "requirements/*.txt") for path in self.folder.glob(pattern))
            names = ["setup.py", "setup.cfg", *sorted(path.relative_to(self.folder).as_posix() for path in listed)]
            tools = self._pyproject.get("tool", {})
            basis = [*map(self._text, names), *(tools.get(tool) for tool in ("setuptools", "poetry", "hatch"))]
        if sources := self._uv_sources():
            basis = [basis, sources]
        return hashlib.sha256(json.dumps([basis, self.build_requires], default=str).encode()).hexdigest()[:16]
