"""The `add` operation: more packages, frameworks or hosts for a lock and its environment."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError, Refused
from gpuenv._base.index_config import pip_settings_of
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.source_projects import facts_for
from gpuenv._core.fleet import by_platform
from gpuenv._core.model import Host
from gpuenv._core.request import Request, conda_name, parse_framework_spec
from gpuenv._core.request_edits import extended
from gpuenv._core.rules.audit import packages_of
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.locations import parse_location, rebased
from gpuenv._operations.context import Context
from gpuenv._operations.hosts import HostOptions, find_targets, this_host
from gpuenv._operations.lock_input import parse_lock_request, parse_origins
from gpuenv._operations.options import ChangeOptions
from gpuenv._operations.project import Project, open_project
from gpuenv._operations.relock import apply_relock, relock
from gpuenv._operations.request_options import RequestOptions
from gpuenv._operations.results import Outcome
from gpuenv._resolve.indexes.finder import Finder

_PYTHON_SPEC = re.compile(r"python\s*[<>=!~\d]", re.IGNORECASE)
_PIP_SYNTAX = re.compile(r"\[[\w, -]+\]|[@;]|\.whl")  # extras, an address, a marker or a wheel
_CONDA_STYLE_PIN = re.compile(r"([\w.-]+)=(\d[\d.]*)")


def _is_framework(spec: str, database: Database) -> bool:
    try:
        parse_framework_spec(spec, database, verifiable_frameworks(database))
    except InputError:
        return False
    return True


def _managers_for(spec: str, project: Project, finder: Finder, database: Database) -> list[str]:
    """Return the managers that may supply a package that was named without a flag, the first choice first."""
    if _PYTHON_SPEC.match(spec) and conda_name(spec) == "python":
        return ["conda"]  # which the request reads as --python, in a venv too
    if project.conda is None or parse_location(spec) or _PIP_SYNTAX.search(spec):
        return ["pip"]
    if "::" in spec or project.request.sources == ("conda",):
        return ["conda"]
    name = canonicalize_name(conda_name(spec))
    packages = project.locks[0].packages
    locked = [package for package in packages if canonicalize_name(package.name) == name]
    if finder.is_bound(name) or (not locked and finder.may_be_private(name)):
        return ["pip"]  # conda's package of that name may be a stranger's
    framework = facts_for(project.request, database).framework(project.request.frameworks[0].framework)
    models = locked or packages_of(framework, packages)
    if models and models[0].manager == "conda":
        return ["conda", "pip"]
    return ["pip", "conda"]


def _as_pip_requirement(spec: str) -> str:
    pin = _CONDA_STYLE_PIN.fullmatch(spec)
    return f"{pin[1]}=={pin[2]}.*" if pin else spec


def _extended_request(
    project: Project, more: RequestOptions, managers: Mapping[str, list[str]], database: Database
) -> Request:
    """Return the project's request with what is added. Each spec in `managers` comes from its first manager."""
    conda = list(more.conda)
    pip = list(more.pip)
    for spec, (manager, *_) in managers.items():
        if manager == "conda":
            conda.append(spec)
        else:
            pip.append(_as_pip_requirement(spec))
    sources = more.sources or project.request.sources
    more = replace(more, conda=conda, pip=pip, sources=sources, from_source=project.request.from_source)
    added = rebased(parse_lock_request(more, database), Path(), project.files.folder)
    request = extended(project.request, added, project.locks[0].packages, facts_for(project.request, database))
    return replace(request, sources=added.sources)


def _added_hosts(project: Project, hosts: HostOptions, database: Database) -> list[Host]:
    """Return the hosts that the options add. A new platform or driver alone stands for the same GPUs there."""
    if not hosts.is_given:
        return []
    if hosts.gpus:
        return find_targets(hosts, database)
    with_gpus = [host for host in project.hosts if host.gpus]
    return find_targets(hosts, database, (with_gpus or project.hosts)[:1])


def _specs_to_try_elsewhere(managers: Mapping[str, list[str]], refusal: Refused) -> list[str]:
    """Return the specs that their first manager lacks, and that have a second."""
    if not refusal.causes.has_missing_package:
        return []
    named = refusal.causes.conflicting
    return [spec for spec in managers if len(managers[spec]) > 1 and canonicalize_name(conda_name(spec)) in named]


def _relock_from_any_manager(
    project: Project, more: RequestOptions, managers: dict[str, list[str]], hosts: Sequence[Host], context: Context
) -> Outcome:
    """Lock the extended request. A package that its first manager lacks is tried with the second."""
    has_tried_both = False
    while True:
        try:
            return relock(project, _extended_request(project, more, managers, context.database), hosts, context)
        except Refused as refusal:
            elsewhere = _specs_to_try_elsewhere(managers, refusal)
            if not elsewhere and has_tried_both and refusal.causes.has_missing_package:
                raise Refused(f"Neither conda nor PyPI has it. {refusal.message}", refusal.fix) from None
            if not elsewhere:
                raise
            has_tried_both = True
            for spec in elsewhere:
                managers[spec] = managers[spec][1:]


def add(
    specs: Sequence[str],
    more: RequestOptions,
    hosts: HostOptions,
    options: ChangeOptions,
    context: Context,
    *,
    add_this_host: bool = False,
) -> Outcome:
    """Add to a lock's request and hosts. `specs` are frameworks or packages whose manager the user left open."""
    database = context.database
    project = open_project(options, context)
    all_hosts = list(project.hosts)
    if add_this_host:
        all_hosts += this_host(database)
    all_hosts += _added_hosts(project, hosts, database)

    origins = project.request.origins.with_bindings(parse_origins(more, database).bindings)
    finder = Finder(origins, project.files.folder, context.publishers.values(), database)
    frameworks = list(more.frameworks)
    managers = {}
    for spec in specs:
        if _is_framework(spec, database):
            frameworks.append(spec)
        else:
            with pip_settings_of(project.prefix):
                managers[spec] = _managers_for(spec, project, finder, database)
    more = replace(more, frameworks=frameworks)
    outcome = _relock_from_any_manager(project, more, managers, by_platform(all_hosts), context)
    return apply_relock(project, outcome, options, context, wants_kernel=more.kernel)
