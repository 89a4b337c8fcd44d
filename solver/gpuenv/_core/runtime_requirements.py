"""All that a build needs around it, gathered from its framework's `install` rows. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, canonical_name, major, parse_version

TOOLKIT_FOLDER = "{toolkit}"
_PLAIN = re.compile(r"([a-z0-9-]+)(?:\[[\w,-]*\])?((?:[<>=!~]=?[\w.*+]+(?:,(?!$)|$))*)")
_PIN = re.compile(r"(?<![=<>!~])==(\d+)(\.\d+)[\d.]*\d$")


def _or_later(pin: re.Match[str]) -> str:
    return f">={pin[1]}{pin[2]},<{int(pin[1]) + 1}"


def loadable_cudnn(cudnn: str) -> str:
    """An extra's exact pin is the release that was tested. Any of that minor version or a later one loads."""
    return _PIN.sub(_or_later, cudnn)


@cache
def split_requirement(requirement: str) -> tuple[str, str]:
    """The canonical name and the specifier."""
    if plain := _PLAIN.fullmatch(requirement):  # nearly all of the database's, and packaging's parser is slow to import
        return canonical_name(plain[1]), ",".join(sorted(set(plain[2].split(","))))
    from packaging.requirements import Requirement

    parsed = Requirement(requirement)
    return canonical_name(parsed.name), str(parsed.specifier)


@dataclass(frozen=True)
class RuntimeRequirements:
    packages: tuple[str, ...]  # to install beside it, from the same manager
    declared: tuple[str, ...]  # its own requirements on NVIDIA's wheels and other frameworks, extras included
    # The same, beside other frameworks. A build that borrows its CUDA also runs on later libraries of the same major.
    shared: tuple[str, ...]
    from_conda: tuple[str, ...]
    unused: Mapping[str, str]
    toolkit: str | None  # None if the build brings its own CUDA
    older_untested: bool
    components: tuple[str, ...]
    extra: str | None
    extra_is_usual: bool
    variables: Mapping[str, str]
    modules: Mapping[str, str]
    requirements: tuple[tuple[str, str], ...]  # `shared`, split
    pins: Mapping[str, str]  # the exact versions among them, of NVIDIA's wheels


@lru_cache(maxsize=4096)
def runtime_requirements(build: Build, facts: Facts) -> RuntimeRequirements:
    rows = [row for row in facts.framework(build.framework).installs if row.scope.covers(build)]

    def filled(text: str) -> str:
        cuda = build.cuda or "0"
        return text.format(version=build.version, cuda=cuda, cuda_major=major(cuda), toolkit=TOOLKIT_FOLDER)

    omitted = [pattern for row in rows for pattern in row.omit]
    declared = tuple(r for r in build.requires if not any(fnmatchcase(split_requirement(r)[0], p) for p in omitted))
    clauses = [clause for row in rows if row.toolkit for clause in filled(row.toolkit).split(",")]
    floors = sorted((clause for clause in clauses if clause.startswith(">=")), key=lambda text: parse_version(text[2:]))
    toolkit = ",".join(dict.fromkeys(clause for clause in clauses if clause not in floors[:-1] or clause == floors[-1]))
    shared = tuple(_PIN.sub(_or_later, text) for text in declared) if toolkit else declared
    requirements = tuple(map(split_requirement, shared))
    return RuntimeRequirements(
        packages=tuple(filled(text) for row in rows for text in (row.conda if build.source == "conda" else row.pypi)),
        declared=declared,
        shared=shared,
        from_conda=tuple(spec for row in rows for spec in row.from_conda),
        unused={name: version for row in rows for name, version in row.unused.items()},
        toolkit=f"{toolkit},<{major(build.cuda) + 1}" if toolkit and build.cuda else None,
        older_untested=any(row.older_untested for row in rows),
        components=tuple(dict.fromkeys(name for row in rows for name in row.components)),
        extra=next((row.extra for row in rows if row.extra), None),
        extra_is_usual=not any(row.extra_is_rare for row in rows),
        variables={name: filled(text) for row in rows for name, text in row.variables.items()},
        modules={name: module for row in rows for name, module in row.modules.items()},
        requirements=requirements,
        pins={
            name: versions[2:]
            for name, versions in requirements
            if name not in facts.names and versions.startswith("==") and not set(versions) & set("*,")
        },
    )
