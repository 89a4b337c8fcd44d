"""`gpuenv add`: more packages, frameworks or hosts for a lock."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError, Refused
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.source_projects import facts_for
from gpuenv._cli.inputs import publishers, targets_from
from gpuenv._cli.order import flags_from, origins_from
from gpuenv._cli.project import Project, open_project, says_host, this_host
from gpuenv._cli.relock import carry_out, check_files, relock
from gpuenv._cli.report import Report, Session
from gpuenv._core.fleet import by_platform
from gpuenv._core.model import Host
from gpuenv._core.request import Request, conda_name, parse_framework_spec
from gpuenv._core.request_edits import extended
from gpuenv._core.rules.audit import packages_of
from gpuenv._core.source_location import parse_location
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._resolve.indexes.finder import Finder


def _managers(spec: str, project: Project, finder: Finder, database: Database) -> list[str]:
    """Where a package that was named without a flag may come from, the first choice first."""
    if re.match(r"(?i)python\s*[<>=!~\d]", spec) and conda_name(spec) == "python":
        return ["conda"]  # which the request reads as --python, in a venv too
    if project.conda is None or parse_location(spec) or re.search(r"\[[\w, -]+\]|[@;]|\.whl", spec):
        return ["pip"]
    if "::" in spec or project.request.sources == ("conda",):
        return ["conda"]
    lock, name = project.locks[0], canonicalize_name(conda_name(spec))
    own = [package for package in lock.packages if canonicalize_name(package.name) == name]
    if finder.is_bound(name) or (not own and finder.may_be_private(name)):
        return ["pip"]  # conda's package of that name may be a stranger's
    facts = facts_for(project.request, database)
    leaders = own or packages_of(facts.framework(project.request.frameworks[0].framework), lock.packages)
    return ["conda", "pip"] if leaders and leaders[0].manager == "conda" else ["pip", "conda"]


def _is_framework(spec: str, database: Database) -> bool:
    with suppress(InputError):
        return bool(parse_framework_spec(spec, database, verifiable_frameworks(database)))
    return False


def _request(project: Project, arguments: Namespace, bare: dict[str, list[str]], database: Database) -> Request:
    flags = Namespace(**vars(arguments))
    flags.frameworks = [*arguments.frameworks, *(spec for spec in arguments.specs if spec not in bare)]
    flags.conda = [*arguments.conda, *(spec for spec in bare if bare[spec][0] == "conda")]
    for_pip = (re.sub(r"^([\w.-]+)=(\d[\d.]*)$", r"\1==\2.*", spec) for spec in bare if bare[spec][0] == "pip")
    flags.pip = [*arguments.pip, *for_pip]
    flags.from_source = project.request.from_source
    flags.sources = arguments.sources or list(project.request.sources)
    more = flags_from(flags, database).rebased(Path(), project.files.folder)
    facts = facts_for(project.request, database)
    return replace(extended(project.request, more, project.locks[0].packages, facts), sources=more.sources)


def _more_hosts(project: Project, arguments: Namespace, database: Database) -> Iterator[Host]:
    if arguments.this_host:
        yield from this_host(database)
    if says_host(arguments):
        # A new platform or driver alone stands for the same GPUs there.
        like = [host for host in project.hosts if host.gpus] or project.hosts
        yield from targets_from(arguments, database, () if arguments.gpus else like[:1])


def _elsewhere(bare: dict[str, list[str]], refusal: Refused) -> Sequence[str]:
    """The packages that their first source does not have, and that have a second."""
    named = (
        spec for spec in bare if bare[spec][1:] and canonicalize_name(conda_name(spec)) in refusal.causes.conflicting
    )
    return list(named) if refusal.causes.has_missing_package else []


def run(arguments: Namespace, session: Session) -> Report:
    database, project = session.database, open_project(arguments, session)
    check_files(project, arguments)
    hosts = by_platform([*project.hosts, *_more_hosts(project, arguments, database)])
    origins = project.request.origins.bound(origins_from(arguments, database).bindings)
    finder = Finder(origins, project.files.folder, publishers(database).values(), database)
    specs = [spec for spec in arguments.specs if not _is_framework(spec, database)]
    bare = {spec: _managers(spec, project, finder, database) for spec in specs}
    refusals: list[Refused] = []
    while True:
        try:
            report, locks = relock(project, _request(project, arguments, bare, database), hosts, (), session)
            return carry_out(project, report, locks, arguments, session)
        except Refused as refusal:
            if not (moved := _elsewhere(bare, refusal)):
                if refusals and refusal.causes.has_missing_package:
                    raise Refused(f"Neither conda nor PyPI has it. {refusal.message}", refusal.fix) from None
                raise
            refusals.append(refusal)
            bare |= {spec: bare[spec][1:] for spec in moved}
