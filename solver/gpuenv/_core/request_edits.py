"""Adding to a request and taking from it. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._core.facts import Facts
from gpuenv._core.lock import Package
from gpuenv._core.request import Request, conda_name, merge_framework_specs
from gpuenv._core.source_location import SourceLocation


def _name(spec: str) -> str:
    return canonicalize_name(conda_name(spec))


def _names_of(place: SourceLocation, locked: Sequence[Package]) -> set[str]:
    held = (package.name for package in locked if package.source and package.source.asked == place)
    return {*held, *filter(None, [place.name]), f"{place.address}#{place.subdirectory or ''}"}


def extended(request: Request, more: Request, locked: Sequence[Package], facts: Facts) -> Request:
    """What is asked for anew takes the place of what was asked of the same package, whichever source that was from."""
    anew = {_name(spec) for spec in (*more.conda, *more.pip)}
    anew |= {name for place in more.code for name in _names_of(place, locked)}
    markers = {(_name(spec), str(Requirement(spec).marker)) for spec in more.pip if Requirement(spec).marker}

    def stays(spec: str) -> bool:
        """One for other platforms or Pythons than the new one's is not replaced."""
        key = _name(spec), str(Requirement(spec).marker)
        return key[0] not in anew or (key[1] != "None" and key not in markers and key[0] in dict(markers))

    # A companion brings a bare wish for its base, which must not loosen the one that is there.
    bases = {facts.framework(wish.framework).base for wish in more.frameworks}
    wishes = {wish.framework: wish for wish in request.frameworks}
    wishes |= {w.framework: w for w in more.frameworks if w.specifier or w.framework not in bases & set(wishes)}
    code = (place for place in request.code if not _names_of(place, locked) & anew)
    # A package that is now named by its own address no longer comes from where it was bound to.
    placed = {_name(spec) for spec in more.conda}
    placed |= {_name(spec) for spec in more.pip if Requirement(spec).url}
    placed |= {name for place in more.code for name in _names_of(place, locked)}
    rebound = {binding.name for binding in more.origins.bindings}
    return replace(
        request,
        origins=request.origins.unbound(placed - rebound).bound(more.origins.bindings),
        frameworks=merge_framework_specs(wishes.values(), facts),
        python=more.python or request.python,
        cuda=more.cuda or (None if more.cpu else request.cuda),
        cpu=more.cpu or (request.cpu and not more.cuda),
        conda=tuple(sorted({*(spec for spec in request.conda if _name(spec) not in anew), *more.conda})),
        pip=tuple(sorted({*filter(stays, request.pip), *more.pip})),
        code=tuple(sorted({*code, *more.code}, key=str)),
        as_of=more.as_of or request.as_of,
        build_tools=more.build_tools or request.build_tools,
    )


def asked_names(request: Request, locked: Sequence[Package]) -> set[str]:
    names = {*(wish.framework for wish in request.frameworks), *map(_name, (*request.conda, *request.pip))}
    return names | {name for place in request.code for name in _names_of(place, locked)}


def reduced(request: Request, names: set[str], locked: Sequence[Package], facts: Facts) -> Request:
    """`names` are those of `asked_names`."""
    wishes = tuple(wish for wish in request.frameworks if wish.framework not in names)
    for wish in wishes:
        if (base := facts.framework(wish.framework).base) in names:
            raise InputError(f"{wish.framework} needs {base}.", "Remove both.")
    if not wishes:
        raise InputError("A lock needs at least one framework.", "Add the other one first.")
    conda, pip = (tuple(spec for spec in specs if _name(spec) not in names) for specs in (request.conda, request.pip))
    code = tuple(place for place in request.code if not _names_of(place, locked) & names)
    return replace(request, frameworks=wishes, conda=conda, pip=pip, code=code)
