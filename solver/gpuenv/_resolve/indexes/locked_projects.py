"""Making sure that locking again does not turn a package into another project of the same name.

That happens to a teammate who lacks the private index or channel that the lock was made with.
"""

from __future__ import annotations

import shlex

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.credentials import file_name
from gpuenv._base.index_config import redact
from gpuenv._core.conda_spec import parse_conda_spec
from gpuenv._core.lock import Lock, Package
from gpuenv._core.request import Request
from gpuenv._formats.readers.channels import channel_of, is_own_channel, is_public_or_mirror
from gpuenv._resolve.conda import Conda
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.indexes.namesakes import Namesakes, storage_of


def _pip_requirements(request: Request) -> dict[str, Requirement]:
    requirements = map(Requirement, request.pip)
    return {canonicalize_name(requirement.name): requirement for requirement in requirements}


def _is_from_place(package: Package) -> bool:
    """Tell whether a package is source code that was asked for by its folder, repository or address."""
    return package.source is not None and package.source.asked is not None


def pypi_projects_to_keep(old: Lock, request: Request) -> list[Package]:
    """Return a lock's PyPI packages, without those whose place the new request states or deliberately drops."""
    before = _pip_requirements(old.request) if old.request else {}
    now = _pip_requirements(request)
    kept = []
    for package in old.of("pip"):
        earlier = before.get(package.name)
        requirement = now.get(package.name)
        had_place = _is_from_place(package) or bool(earlier and earlier.url)
        is_chosen = requirement is not None and (bool(requirement.url) or (had_place and requirement != earlier))
        if not is_chosen:
            kept.append(package)
    return kept


def check_same_projects(old: Lock, new: Lock, request: Request, conda: Conda | None, finder: Finder) -> None:
    """Raise `Namesakes` if a package of `old` has given way in `new` to what may be a stranger's.

    `conda` and `finder` are those that `new` was resolved with. A source is asked only about a package that has moved
    to it from another.
    """
    by_key = {(package.manager, canonicalize_name(package.name)): package for package in new.packages}
    for locked in (*pypi_projects_to_keep(old, request), *old.of("conda")):
        name = canonicalize_name(locked.name)
        taken = by_key.get((locked.manager, name)) or by_key.get(("conda", name)) or by_key.get(("pip", name))
        if taken is None or taken.identity == locked.identity or _is_from_place(taken) or finder.is_of_stack(name):
            continue
        if locked.manager != taken.manager:
            _check_other_manager(locked, taken, request, finder)
        elif locked.manager == "pip":
            if storage_of(taken.url) != storage_of(locked.url):
                finder.check_same_project(locked)
        elif conda and not _is_same_conda_project(locked, taken, request, conda, old.platform):
            raise _conda_namesakes(locked, taken)


def _is_same_conda_project(locked: Package, taken: Package, request: Request, conda: Conda, platform: str) -> bool:
    """Tell whether the channel of a new conda package has the locked one's project, or was chosen for this name."""
    old_channel = channel_of(locked.url)
    new_channel = channel_of(taken.url)
    if old_channel == new_channel:
        return True
    if not is_own_channel(old_channel) and is_public_or_mirror(new_channel):
        return True
    if any(spec.name == locked.name and spec.channel for spec in map(parse_conda_spec, request.conda)):
        return True
    for package in conda.search(locked.name, platform):
        has_same_hash = package.sha256 == locked.sha256 if locked.sha256 else package.md5 == locked.md5
        if has_same_hash and channel_of(package.url) == new_channel:
            return True
    return False


def _check_other_manager(locked: Package, taken: Package, request: Request, finder: Finder) -> None:
    """Stop if a private package has moved between conda and PyPI unasked. Their files cannot be compared."""
    if taken.manager == "pip":
        is_asked = taken.name in _pip_requirements(request) or finder.is_bound(taken.name)
        if is_asked or is_public_or_mirror(channel_of(locked.url)):
            return
    else:
        is_asked = any(parse_conda_spec(spec).name == taken.name for spec in request.conda)
        if is_asked or finder.main_index_has_project(locked):
            return
    raise _conda_namesakes(locked, taken)


def _described(package: Package) -> str:
    place = channel_of(package.url) if package.manager == "conda" else storage_of(package.url)
    return f"{file_name(package.url)} from {redact(place)}"


def _choice(package: Package) -> str:
    """Return the command that asks for a package from where this one is."""
    if package.manager == "pip":
        return f"gpuenv add --pip {package.name} --index {package.name}=URL"
    return f"gpuenv add --with {shlex.quote(f'{channel_of(package.url)}::{package.name}')}"


def _conda_namesakes(locked: Package, taken: Package) -> Namesakes:
    """Return the error for two packages of which one at least is conda's."""
    message = (
        f"Two different projects may be called {locked.name}: the lock has {_described(locked)}, "
        f"and {_described(taken)} would take its place. That source does not have the locked file."
    )
    source = "channel" if locked.manager == "conda" else "index"
    fix = (
        f"To keep the locked project, configure its {source}, or run: {_choice(locked)}. "
        f"To take the other, run: {_choice(taken)}"
    )
    return Namesakes(message, fix)
