"""Listings of the database as tables and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report, Table
from gpuenv._core.model import Capability, Evidence, Host, verdict_of
from gpuenv._operations.matrix_show import BuildListing, FrameworkSummary, ListedBuild

PYTHONS = [f"{major}.{minor}" for major in (2, 3) for minor in range(40)]
_BUILD_FIELDS = "framework version source platform package variant cuda cudnn pythons glibc yanked"
_LEGEND = (  # a column, what a cell of it holds, and what that means
    ("GPUs", ".", "GPUs: compute capabilities that the build itself has code for."),
    ("GPUs", "+PTX", "+PTX: later ones too, compiled by the driver on first use."),
    ("GPUs", "?", "?: not measured, and no document says."),
    ("Driver", "", "Driver: the oldest branch that loads the build."),
    ("Verdict", "caveat", "`gpuenv plan --framework NAME==VERSION` explains a verdict."),
    ("Verdict", "unknown", "`gpuenv plan --framework NAME==VERSION` explains a verdict."),
)


def overview_report(summaries: Sequence[FrameworkSummary], packages: Sequence[str]) -> Report:
    """Report how much is known of each framework, and which other packages have rows."""
    entries = [asdict(summary) for summary in summaries]
    rows = [["-" if value is None else str(value) for value in entry.values()] for entry in entries]
    columns = ("Name", "Oldest", "Newest", "Measured", "Documented", "Reported", "Issues")
    table = Table("Builds by their strongest evidence, and known issues", columns, rows)
    hints = [
        ("Packages", ", ".join(packages)),
        ("More", "Name a package to list its releases: gpuenv matrix show NAME"),
        ("More", "Add --framework NAME, --cuda VERSION or --gpu NAME to list builds."),
        ("More", "For this machine: gpuenv detect --json | gpuenv matrix show --host -"),
    ]
    return Report(
        extra={"frameworks": entries, "packages": list(packages)}, tables=[table], closing=hints, status=0, judged=False
    )


def as_ranges(chosen: Sequence[object], among: Sequence[object]) -> str:
    """Write neighbours as ranges: 3.9, 3.10, 3.11 and 3.13 become 3.9-3.11 3.13."""
    texts = []
    for is_chosen, group in groupby(among, key=lambda item: item in chosen):
        items = list(group)
        if is_chosen:
            texts.append(f"{items[0]}-{items[-1]}" if len(items) > 1 else str(items[0]))
    return " ".join(texts)


def _citation(evidence: Evidence) -> str:
    text = f"{evidence.kind}: {evidence.where}"
    return f"{text} sha256={evidence.sha256}" if evidence.sha256 else text


def _number_citations(listing: BuildListing) -> dict[str, int]:
    """Number each piece of evidence, since its text is too long for a cell."""
    numbers: dict[str, int] = {}
    for builds in listing.frameworks:
        for listed in builds:
            for evidence in listed.build.evidence:
                numbers.setdefault(_citation(evidence), len(numbers) + 1)
    return numbers


def _gpus_cell(listed: ListedBuild, all_gpus: Sequence[Capability]) -> str:
    text = as_ranges(listed.native, all_gpus)
    if listed.jit:
        text = f"{text} +PTX".strip()
    return "?" if listed.build.cuda and not text else text


def _cells(listed: ListedBuild, host: Host, all_gpus: Sequence[Capability], cited: dict[str, int]) -> dict[str, str]:
    """Return a build's row, by column. A cell that does not apply is empty."""
    build = listed.build
    cells = {"Version": f"{build.version} yanked" if build.yanked else build.version, "Source": build.source}
    for base, versions in listed.needs.items():
        cells[base] = versions.removeprefix("==") or "any"
    citations = dict.fromkeys(map(_citation, build.evidence))
    return cells | {
        "CUDA": build.cuda or "CPU",
        "cuDNN": listed.host_cudnn or (build.cudnn or "").removeprefix("=="),
        "GPUs": _gpus_cell(listed, all_gpus),
        "Driver": "" if host.gpus else (listed.driver or "").partition(".")[0],
        "Python": as_ranges(build.pythons, PYTHONS) or "any",
        "Verdict": verdict_of(listed.findings) if host.gpus else "",
        "Ref": " ".join(str(cited[text]) for text in citations if text in cited),
    }


def table_of(title: str, rows: Sequence[dict[str, str]]) -> Table:
    """Make a table without the columns that are empty throughout, which keeps it within 80 characters."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return Table(title, columns, [[row[column] or "-" for column in columns] for row in rows])


def _legend_lines(tables: Sequence[Table]) -> list[Line]:
    """Explain the marks that the tables use."""
    cells = {pair for table in tables for row in table.rows for pair in zip(table.columns, row, strict=True)}
    used: list[str] = []
    for column, mark, text in _LEGEND:
        if text not in used and any(name == column and mark in cell for name, cell in cells):
            used.append(text)
    return [("Key", text) for text in used]


def _build_json(listed: ListedBuild, host: Host) -> dict[str, Any]:
    build = listed.build
    return {
        **{name: getattr(build, name) for name in _BUILD_FIELDS.split()},
        "needs": listed.needs,
        "driver": listed.driver,
        "native": [str(gpu) for gpu in listed.native] if build.code else None,
        "jit": [str(gpu) for gpu in listed.jit],
        "verdict": verdict_of(listed.findings) if host.gpus else None,
        "host_cudnn": listed.host_cudnn,
        "findings": [asdict(finding) for finding in listed.findings],
        "evidence": [asdict(evidence) for evidence in build.evidence],
    }


def listing_report(listing: BuildListing, all_gpus: Sequence[Capability], *, with_evidence: bool) -> Report:
    """Report a table of builds for each framework. `all_gpus` are the capabilities from which ranges are made."""
    host = listing.host
    lines = host_lines(host) if host.gpus else []
    if verdict_of(listing.findings) == "fails":
        return Report(listing.findings, extra={"builds": []}, lines=lines, status=1, judged=False)
    cited = _number_citations(listing) if with_evidence else {}
    tables = []
    entries = []
    for builds in listing.frameworks:
        title = f"{builds[0].build.framework} on {host.platform}"
        tables.append(table_of(title, [_cells(listed, host, all_gpus, cited) for listed in builds]))
        entries += [_build_json(listed, host) for listed in builds]
    closing = [("Evidence", f"[{number}] {text}") for text, number in cited.items()]
    return Report(
        listing.findings,
        extra={"builds": entries, "left_out": listing.left_out},
        lines=lines,
        closing=[*closing, *_legend_lines(tables)],
        tables=tables,
        status=0,
        judged=False,
    )
