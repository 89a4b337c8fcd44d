"""The JSON forms of a request and of source packages, as a lock's `custom_metadata` holds them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv._base import limits as _limits
from gpuenv._base.credentials import set_aside
from gpuenv._core.lock import Package, Source
from gpuenv._core.origins import Binding, Index, Origins
from gpuenv._core.request import FrameworkSpec, Request, parse_cuda, parse_sources
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.locations import parse_location


def without_credentials(request: Request) -> Request:
    conda, pip = (tuple(sorted(map(set_aside, specs))) for specs in (request.conda, request.pip))
    is_clean = (set(conda), set(pip)) == (set(request.conda), set(request.pip))
    return request if is_clean else replace(request, conda=conda, pip=pip)


def _without_empty(fields: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if value}


def _index_to_json(index: Index) -> dict[str, object]:
    return {"links" if index.is_flat else "index": index.address}


def _bindings_to_json(bindings: Sequence[Binding]) -> dict[str, object]:
    table: dict[str, object] = {}
    for binding in bindings:
        index = _index_to_json(binding.index) if binding.index else {}
        table[binding.name] = index | _without_empty({"file": binding.known_file, "code": binding.code})
    return table


def _origins_to_json(origins: Origins) -> dict[str, object]:
    fields = {
        "packages": _bindings_to_json(origins.bindings),
        "first": list(map(_index_to_json, origins.first_indexes)),
        "later": list(map(_index_to_json, origins.later_indexes)),
        "ignores_configured": origins.ignores_configured,
        "channels": origins.channels,
    }
    return _without_empty(fields)


def request_to_json(request: Request) -> dict[str, object]:
    request = without_credentials(request)
    optional = {
        "code": list(map(str, request.code)),
        "as_of": request.as_of,
        "build_tools": request.build_tools,
        "from_source": request.from_source,
        "origins": _origins_to_json(request.origins),
    }
    return {
        "frameworks": [str(wish) for wish in request.frameworks],
        "python": request.python,
        "cuda": request.cuda,
        "cpu": request.cpu,
        "with": request.conda,
        "pip": request.pip,
        "sources": request.sources,
        **_without_empty(optional),
    }


def _location(text: str) -> SourceLocation:
    if (location := parse_location(text)) is None:
        raise ValueError
    return location


def _words(data: object) -> tuple[str, ...]:
    if not isinstance(data, list) or not all(isinstance(word, str) and len(word) <= _limits.SPEC for word in data):
        raise TypeError
    return tuple(data)


def _wish(text: str) -> FrameworkSpec:
    found = re.fullmatch(r"([\w-]+)([^+]*)(?:\+(.+))?", text)
    if not found:
        raise ValueError
    SpecifierSet(found[2])
    return FrameworkSpec(found[1], found[2], found[3])


def _word(data: object) -> str:
    return _words([data])[0]


def _index_from_json(data: dict[str, Any]) -> Index:
    if "links" in data:
        return Index(_word(data["links"]), is_flat=True)
    return Index(_word(data["index"]))


def _bindings_from_json(table: dict[str, Any]) -> tuple[Binding, ...]:
    bindings = []
    for name, data in sorted(table.items()):
        canonicalize_name(name, validate=True)
        if "code" in data:
            bindings.append(Binding(name, code=_word(data["code"])))
        else:
            bindings.append(Binding(name, _index_from_json(data), _word(data.get("file", "")) or None))
    return tuple(bindings)


def _origins_from_json(data: dict[str, Any]) -> Origins:
    return Origins(
        bindings=_bindings_from_json(data.get("packages", {})),
        first_indexes=tuple(map(_index_from_json, data.get("first", ()))),
        later_indexes=tuple(map(_index_from_json, data.get("later", ()))),
        ignores_configured=data.get("ignores_configured") is True,
        channels=_words(data.get("channels", [])),
    )


def request_from_json(data: dict[str, Any]) -> Request:
    request = Request(
        frameworks=tuple(map(_wish, _words(data["frameworks"]))),
        python=data["python"],
        cuda=None if data["cuda"] is None else parse_cuda(data["cuda"]),
        cpu=data["cpu"],
        conda=_words(data["with"]),
        pip=_words(data["pip"]),
        sources=_words(data["sources"]),
        code=tuple(map(_location, _words(data.get("code", [])))),
        as_of=date.fromisoformat(data["as_of"]).isoformat() if "as_of" in data else None,
        build_tools=data.get("build_tools") is True,
        from_source=data.get("from_source") is True,
        origins=_origins_from_json(data.get("origins", {})),
    )
    SpecifierSet(request.python_specifier)
    parse_sources(request.sources)
    if not request.frameworks or not isinstance(request.cpu, bool):
        raise ValueError
    return without_credentials(request)


def source_to_json(package: Package) -> dict[str, object]:
    assert package.source
    source = package.source
    fields = {
        "version": package.version,
        "location": str(source.location),
        "asked": source.asked and str(source.asked),
        "requires": list(map(set_aside, source.requires)),
        "build_requires": list(map(set_aside, source.build_requires)),
        "against": source.against,
        "fingerprint": source.fingerprint,
        "places": list(map(str, source.places)),
        "bindings": _bindings_to_json(source.bindings),
    }
    return _without_empty(fields)


def source_from_json(name: str, data: dict[str, Any]) -> Package:
    """An archive's hash is still to be added, from its entry in the list of packages."""
    requires, build_requires, against = (_words(data.get(key, [])) for key in ("requires", "build_requires", "against"))
    for text in (*requires, *build_requires):
        Requirement(text)
    if Requirement(name).name != name or re.search(r"\s", data["version"]):
        raise ValueError
    Version(data["version"])
    location = _location(data["location"])
    if location.kind == "git" and not re.fullmatch(r"[0-9a-f]{40,64}", location.revision or ""):
        raise ValueError
    source = Source(
        location=location,
        asked=_location(data["asked"]) if "asked" in data else None,
        requires=requires,
        build_requires=build_requires,
        against=against,
        fingerprint=data.get("fingerprint"),
        places=tuple(map(_location, _words(data.get("places", [])))),
        bindings=_bindings_from_json(data.get("bindings", {})),
    )
    return Package(name, data["version"], "pip", location.url, None, source=source)
