"""`gpuenv matrix show`: which versions go together."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby, islice
from typing import Any

from packaging.requirements import Requirement

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._cli.inputs import host_options
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report, Table
from gpuenv._cli.session import Session
from gpuenv._core.facts import CudaFacts
from gpuenv._core.model import SOURCES, Build, Capability, Finding, Host, major, parse_version, verdict_of
from gpuenv._core.nvidia.device_code import fits
from gpuenv._core.nvidia.driver import judge_driver, judge_system
from gpuenv._core.plan import with_assumed_driver
from gpuenv._core.request import FrameworkSpec, Request, parse_cuda, parse_framework_spec, parse_sources
from gpuenv._core.rules import Stack, judge, judge_host
from gpuenv._host.machine import local_platform
from gpuenv._operations.hosts import find_target

_Entry = dict[str, Any]
_KINDS = ("measured", "documented", "reported")
_PYTHONS = [f"{first}.{second}" for first in (2, 3) for second in range(40)]
_DIGEST = 2  # releases of each framework in the text, when no framework is named
_KEY = (  # a column, what a cell of it holds, and what that means
    ("GPUs", ".", "GPUs: compute capabilities that the build itself has code for."),
    ("GPUs", "+PTX", "+PTX: later ones too, compiled by the driver on first use."),
    ("GPUs", "?", "?: not measured, and no document says."),
    ("Driver", "", "Driver: the oldest branch that loads the build."),
    ("Verdict", "caveat", "`gpuenv plan --framework NAME==VERSION` explains a verdict."),
    ("Verdict", "unknown", "`gpuenv plan --framework NAME==VERSION` explains a verdict."),
)


def _runs(chosen: Sequence[object], among: Sequence[object]) -> str:
    """Write 3.9, 3.10, 3.11, 3.13 as 3.9-3.11 3.13."""
    groups = [list(group) for inside, group in groupby(among, key=lambda item: item in chosen) if inside]
    return " ".join(f"{group[0]}-{group[-1]}" if group[1:] else str(group[0]) for group in groups)


def _desktop(cuda: CudaFacts) -> list[Capability]:
    return sorted({c for family in cuda.architectures if not family.integrated for c in family.capabilities})


def _served(build: Build, cuda: CudaFacts, *, ptx: bool) -> list[Capability]:
    sets = [[target for target in targets if ptx or not target.ptx] for targets in build.code]
    return [gpu for gpu in _desktop(cuda) if sets and all(any(fits(t, gpu, cuda) for t in found) for found in sets)]


def _driver(build: Build, system: str, cuda: CudaFacts) -> str | None:
    """A CUDA minor that is newer than the database has the floor of its major."""
    kin = [t for t in cuda.toolkits if build.cuda and major(t.version) == major(build.cuda) and t.floor != t.driver]
    toolkit = cuda.toolkit(build.cuda or "") or next(iter(kin), None)
    return toolkit.floor.get(system) if toolkit else None


def _judged(build: Build, host: Host, database: Database) -> tuple[str | None, list[Finding]]:
    """The cuDNN that the host would get, and the findings on as much of the host as was described."""
    if host.gpus:
        stack, findings = judge(Stack((build,)), host, database)
        return stack.cudnn, [*judge_host(host, database.cuda), *findings]
    subject = f"{build.framework} {build.version}"
    findings = list(judge_system(build, subject, host)) if host.glibc and "glibc" not in host.assumed else []
    return None, [*findings, *(judge_driver(build, subject, host, database.cuda) if host.driver and build.cuda else ())]


def _entry(build: Build, host: Host, database: Database, cudnn: str | None, findings: Sequence[Finding]) -> _Entry:
    native, base = _served(build, database.cuda, ptx=False), database.framework(build.framework).base
    needs = [str(found.specifier) for found in map(Requirement, build.requires if base else ()) if found.name == base]
    return {
        **{key: getattr(build, key) for key in ("framework", "version", "source", "platform", "package", "variant")},
        **{key: getattr(build, key) for key in ("cuda", "cudnn", "pythons", "glibc", "yanked")},
        "needs": {base: ",".join(needs)} if base else {},
        "driver": _driver(build, host.system, database.cuda),
        "native": list(map(str, native)) if build.code else None,
        "jit": [str(gpu) for gpu in _served(build, database.cuda, ptx=True) if gpu not in native],
        "verdict": verdict_of(findings) if host.gpus else None,
        "host_cudnn": cudnn,
        "findings": [asdict(finding) for finding in findings],
        "evidence": [asdict(evidence) for evidence in build.evidence],
    }


def _entries(builds: Sequence[Build], host: Host, database: Database, refused: list[Finding]) -> Iterator[_Entry]:
    """The builds that can run. `refused` gains one reason for each of the others."""
    for build in builds:
        cudnn, findings = _judged(build, host, database)
        if error := next((finding for finding in findings if finding.severity == "error"), None):
            refused.append(error)
        else:
            yield _entry(build, host, database, cudnn, findings)


def _citation(evidence: dict[str, str]) -> str:
    return f"{evidence['kind']}: {evidence['where']}" + (f" sha256={evidence['sha256']}" if evidence["sha256"] else "")


def _cells(entry: _Entry, desktop: Sequence[str], cited: dict[str, int] | None) -> dict[str, str | None]:
    """A row by column. `cited` numbers the evidence, which is too long for a cell."""
    gpus = _runs(entry["native"] or (), desktop) + (" +PTX" if entry["jit"] else "")
    citations = dict.fromkeys(map(_citation, entry["evidence"]))
    numbers = [] if cited is None else [cited.setdefault(text, len(cited) + 1) for text in citations]
    return {
        "Version": entry["version"] + (" yanked" if entry["yanked"] else ""),
        "Source": entry["source"],
        **{base: versions.removeprefix("==") or "any" for base, versions in entry["needs"].items()},
        "CUDA": entry["cuda"] or "CPU",
        "cuDNN": entry["host_cudnn"] or (entry["cudnn"] or "").removeprefix("=="),
        "GPUs": gpus.strip() or ("?" if entry["cuda"] else None),
        "Driver": None if entry["verdict"] else (entry["driver"] or "").partition(".")[0],
        "Python": _runs(entry["pythons"], _PYTHONS) or "any",
        "Verdict": entry["verdict"],
        "Ref": " ".join(map(str, numbers)),
    }


def _table(entries: Sequence[_Entry], cuda: CudaFacts, cited: dict[str, int] | None) -> Table:
    """Columns that are empty throughout are left out, which keeps a table within 80 characters."""
    desktop = list(map(str, _desktop(cuda)))
    rows = [_cells(entry, desktop, cited) for entry in entries]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    title = f"{entries[0]['framework']} on {entries[0]['platform']}"
    return Table(title, columns, [[row[column] or "-" for column in columns] for row in rows])


def _key(tables: Sequence[Table]) -> list[Line]:
    cells = {pair for table in tables for row in table.rows for pair in zip(table.columns, row, strict=True)}
    used = (text for column, mark, text in _KEY if any(name == column and mark in cell for name, cell in cells))
    return [("Key", text) for text in dict.fromkeys(used)]


def _overview(database: Database) -> Report:
    rows, frameworks = [], []
    for framework in map(database.framework, database.names):
        versions = sorted({build.version for build in framework.builds}, key=parse_version)
        counts: Counter[str] = Counter(
            min((e.kind for e in build.evidence), key=_KINDS.index) for build in framework.builds
        )
        span = {"oldest": next(iter(versions), None), "newest": next(reversed(versions), None)}
        figures = {**{kind: counts[kind] for kind in _KINDS}, "issues": len(framework.issues)}
        frameworks.append({"name": framework.name, **span, **figures})
        rows.append(["-" if value is None else str(value) for value in frameworks[-1].values()])
    columns = ("Name", "Oldest", "Newest", "Measured", "Documented", "Reported", "Issues")
    hints = [
        ("More", "Add --framework NAME, --cuda VERSION or --gpu NAME to list builds."),
        ("More", "For this machine: gpuenv detect --json | gpuenv matrix show --host -"),
    ]
    table = Table("Builds by their strongest evidence, and known issues", columns, rows)
    return Report(extra={"frameworks": frameworks}, tables=[table], closing=hints, status=0, judged=False)


def _is_described(arguments: Namespace) -> bool:
    return any((arguments.hosts, arguments.gpus, arguments.driver, arguments.platform, arguments.glibc))


def _host(arguments: Namespace, database: Database) -> Host:
    if not _is_described(arguments):
        return Host(local_platform())
    host = find_target(host_options(arguments), database)
    return replace(host, gpus=(), findings=()) if arguments.cpu else with_assumed_driver(host, database)


def _request(arguments: Namespace, database: Database) -> Request:
    if arguments.cpu and arguments.cuda:
        raise InputError("--cpu and --cuda contradict each other.")
    wishes = [parse_framework_spec(text, database, database.names) for text in arguments.frameworks]
    wishes = wishes or [FrameworkSpec(name) for name in database.names if not database.framework(name).library]
    return Request(
        tuple(dict.fromkeys(wishes)),
        cuda=parse_cuda(arguments.cuda) if arguments.cuda else None,
        cpu=arguments.cpu,
        sources=parse_sources(arguments.sources) if arguments.sources else SOURCES,
    )


def _matching(wish: FrameworkSpec, request: Request, platform: str, database: Database) -> list[Build]:
    builds = [
        build
        for build in database.framework(wish.framework).builds
        if build.platform == platform
        and build.source in request.sources
        and (build.cuda is None) == request.cpu
        and request.accepts_cuda(build.cuda)
        and wish.accepts(build.version)
        and wish.variant in (None, build.variant)
    ]
    builds.sort(key=lambda build: SOURCES.index(build.source))
    return sorted(builds, key=lambda b: (parse_version(b.version), parse_version(b.cuda or "0")), reverse=True)


def _no_match(request: Request, platform: str, database: Database) -> Finding:
    other = replace(request, cpu=not request.cpu)
    fix = "`gpuenv matrix show` lists what is known, and `gpuenv matrix update` adds new releases."
    if any(_matching(wish, other, platform, database) for wish in request.frameworks):
        fix = "There are CPU builds: add --cpu." if other.cpu else "There are CUDA builds: leave out --cpu."
    message = f"No {'CPU' if request.cpu else 'CUDA'} build for {platform} matches these filters."
    return Finding("no-match", "info", message, fix)


def run(arguments: Namespace, session: Session) -> Report:
    database = session.database
    filters = (arguments.frameworks, arguments.cuda, arguments.cpu, arguments.sources, arguments.evidence)
    if not any(filters) and not _is_described(arguments):
        return _overview(database)
    host, request = _host(arguments, database), _request(arguments, database)
    lines = host_lines(host) if host.gpus else []
    findings = judge_host(host, database.cuda)
    if verdict_of(findings) == "fails":
        return Report(findings, extra={"builds": []}, lines=lines, status=1, judged=False)
    digest = not (arguments.frameworks or session.as_json)
    cited: dict[str, int] = {}
    refused: list[Finding] = []
    entries, tables = [], []
    for wish in request.frameworks:
        listed = _entries(_matching(wish, request, host.platform, database), host, database, refused)
        releases = islice(groupby(listed, key=lambda entry: entry["version"]), _DIGEST if digest else None)
        if found := [entry for _, release in releases for entry in release]:
            entries += found
            tables.append(_table(found, database.cuda, cited if arguments.evidence else None))
    if refused and not (digest and entries):
        message = f"Builds left out, since they do not run on this host: {len(refused)}. Of the newest one:"
        message += f" {refused[0].message}"
        findings.append(Finding("left-out", "info", message))
    elif not entries:
        findings.append(_no_match(request, host.platform, database))
    closing = [*(("Evidence", f"[{number}] {text}") for text, number in cited.items()), *_key(tables)]
    if digest and entries:
        closing.append(("More", f"These are the newest {_DIGEST} releases of each. --framework NAME lists all."))
    extra = {"builds": entries, "left_out": len(refused)}
    return Report(findings, extra=extra, lines=lines, closing=closing, tables=tables, status=0, judged=False)
