"""What the toolchains' rows know about releases that have no package for a system."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.model import Finding, Host, verdict_of
from gpuenv._core.request import Request


def _have_notes(database: Database) -> list[str]:
    from gpuenv._catalog.toolchain.load import toolchains_of

    data = toolchains_of(database)
    return [name for name in data.names if any(note.prebuilt for note in data.project(name).rows.notes)]


def explained(findings: Sequence[Finding], request: Request, host: Host, database: Database) -> list[Finding]:
    """Those rows are loaded only where nothing runs, to keep the usual answer quick."""
    if verdict_of(findings) not in ("fails", "unknown"):
        return list(findings)
    noted = database.kept("noted", lambda: _have_notes(database))
    if not (wishes := [wish for wish in request.frameworks if wish.framework in noted]):
        return list(findings)
    from gpuenv._catalog.toolchain.source_projects import install_notes

    return [*findings, *(note for wish in wishes for note in install_notes(wish, host, database))]


def with_source_hint(error: InputError, specs: Sequence[str], database: Database) -> InputError:
    """In place of "unknown framework", for a project that can only be compiled."""
    from gpuenv._catalog.toolchain.source_projects import WithProjects

    for name in (re.split(r"[^\w.-]", spec.strip().lower())[0] for spec in specs):
        if error.message.startswith("Unknown framework") and name in {*WithProjects(database).names} - {
            *database.names
        }:
            fix = f"`gpuenv toolchain --framework {name}` says how, and create --from-source installs the tools."
            return InputError(f"gpuenv has no packages of {name}: it has to be compiled.", fix)
    return error
