"""The `remove` operation: take packages out of a lock's request and its environment."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.source_projects import facts_for
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Finding
from gpuenv._core.request_edits import asked_names, reduced
from gpuenv._core.rules.audit import packages_of
from gpuenv._operations.context import Context
from gpuenv._operations.options import ChangeOptions
from gpuenv._operations.package_names import project_name, unknown_name
from gpuenv._operations.project import Project, open_project
from gpuenv._operations.relock import apply_relock, relock
from gpuenv._operations.results import Outcome


def _all_packages(locks: Sequence[Lock]) -> list[Package]:
    return [package for lock in locks for package in lock.packages]


def _requested_names(texts: Sequence[str], project: Project, database: Database) -> set[str]:
    """Return the request's names for what the user typed, and refuse what the request does not ask for."""
    locked = _all_packages(project.locks)
    requested = asked_names(project.request, locked)
    names = set()
    for text in texts:
        name = project_name(text, requested, project, database)
        if name in requested:
            names.add(name)
        elif any(canonicalize_name(package.name) == name for package in locked):
            fix = f"The request is: {project.request.as_flags()}"
            raise InputError(f"{text} is locked as a dependency, and goes when nothing needs it.", fix)
        else:
            raise unknown_name(text, "request", requested)
    return names


def _is_locked(name: str, packages: Sequence[Package], database: Database) -> bool:
    if any(canonicalize_name(package.name) == name for package in packages):
        return True
    return name in database.names and bool(packages_of(database.framework(name), packages))


def remove(texts: Sequence[str], options: ChangeOptions, context: Context) -> Outcome:
    """Remove frameworks or packages from a request. What nothing else needs goes with them."""
    if not texts:
        raise InputError("Name a package to remove.")
    database = context.database
    project = open_project(options, context)
    names = _requested_names(texts, project, database)
    request = reduced(project.request, names, _all_packages(project.locks), facts_for(project.request, database))
    outcome = relock(project, request, project.hosts, context)
    remaining = _all_packages(outcome.locks)
    notes = []
    for name in sorted(names):
        if _is_locked(name, remaining, database):
            notes.append(Finding("still-needed", "info", f"{name} stays: another package needs it."))
    return apply_relock(project, outcome.with_findings(notes), options, context)
