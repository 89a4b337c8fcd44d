"""`gpuenv remove`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.source_projects import facts_for
from gpuenv._cli.project import Project, open_project
from gpuenv._cli.relock import carry_out, check_files, relock
from gpuenv._cli.report import Report, Session
from gpuenv._core.model import Finding
from gpuenv._core.request import conda_name, find_framework
from gpuenv._core.request_edits import asked_names, reduced
from gpuenv._core.rules.audit import packages_of
from gpuenv._core.source_location import parse_location
from gpuenv._environment.verify.available import verifiable_frameworks


def name_in(text: str, known: Collection[str], project: Project, database: Database) -> str:
    """The name by which a request or a lock knows what the user typed."""
    if place := parse_location(text):
        return f"{place.rebased(Path(), project.files.folder).address}#{place.subdirectory or ''}"
    name = canonicalize_name(conda_name(text))
    with suppress(InputError):
        return name if name in known else find_framework(name, database, verifiable_frameworks(database)).name
    return name


def unknown_name(text: str, where: str, known: Collection[str]) -> InputError:
    close = get_close_matches(text, known, n=1)
    return InputError(f"{text} is not in the {where}.", f"Did you mean {close[0]}?" if close else None)


def run(arguments: Namespace, session: Session) -> Report:
    if not (typed := [*arguments.names, *arguments.flagged]):
        raise InputError("Name a package to remove.")
    database, project = session.database, open_project(arguments, session)
    check_files(project, arguments)
    locked = [package for lock in project.locks for package in lock.packages]
    asked, names = asked_names(project.request, locked), set[str]()
    for text in typed:
        names.add(name := name_in(text, asked, project, database))
        if name not in asked and any(canonicalize_name(package.name) == name for package in locked):
            fix = f"The request is: {project.request.as_flags()}"
            raise InputError(f"{text} is locked as a dependency, and goes when nothing needs it.", fix)
        if name not in asked:
            raise unknown_name(text, "request", asked)
    request = reduced(project.request, names, locked, facts_for(project.request, database))
    report, locks = relock(project, request, project.hosts, (), session)
    left = [package for lock in locks for package in lock.packages]
    staying = names & {canonicalize_name(package.name) for package in left}
    staying |= {name for name in names & set(database.names) if packages_of(database.framework(name), left)}
    notes = [Finding("still-needed", "info", f"{name} stays: another package needs it.") for name in sorted(staying)]
    return carry_out(project, replace(report, findings=[*report.findings, *notes]), locks, arguments, session)
