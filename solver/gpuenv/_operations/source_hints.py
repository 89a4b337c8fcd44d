"""Hints about compiling from source, from the toolchains' rows, for a request that has no prebuilt package.

Those rows are slow to load, so they and their modules are loaded only once a request has failed.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.model import Finding, Host, verdict_of
from gpuenv._core.request import Request, UnknownFramework


def explained(findings: Sequence[Finding], request: Request, host: Host, database: Database) -> list[Finding]:
    """Return the findings of a plan. If nothing is known to run, add why the releases have no package for the host."""
    result = list(findings)
    if verdict_of(findings) not in ("fails", "unknown"):
        return result
    with_notes = database.cached_on_disk("noted", lambda: _projects_with_notes(database))
    for spec in request.frameworks:
        if spec.framework in with_notes:
            from gpuenv._catalog.toolchain.source_projects import install_notes  # slow to import

            result += install_notes(spec, host, database)
    return result


def with_source_hint(error: InputError, database: Database) -> InputError:
    """Return a better error in place of "unknown framework", for a project that can only be compiled."""
    if not isinstance(error, UnknownFramework):
        return error
    from gpuenv._catalog.toolchain.load import toolchains_of  # slow to import

    name = error.name.lower()
    if name not in toolchains_of(database).names:
        return error
    fix = f"`gpuenv toolchain --framework {name}` says how, and create --from-source installs the tools."
    return InputError(f"gpuenv has no packages of {name}: it has to be compiled.", fix)


def _projects_with_notes(database: Database) -> list[str]:
    """Return the projects that have notes about their prebuilt packages."""
    from gpuenv._catalog.toolchain.load import toolchains_of  # slow to import

    toolchains = toolchains_of(database)
    return [name for name in toolchains.names if any(note.prebuilt for note in toolchains.project(name).rows.notes)]
