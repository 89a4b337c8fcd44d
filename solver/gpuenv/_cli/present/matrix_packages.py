"""The measured releases of GPU packages, as tables and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuenv._cli.present.matrix import PYTHONS, as_ranges, table_of
from gpuenv._cli.report import Line, Report
from gpuenv._core.gpu_packages.inspection import Inspection
from gpuenv._core.model import Capability, Finding, parse_version
from gpuenv._operations.matrix_packages import ListedRelease, PackageListing

_LEGEND = {
    "GPUs": "GPUs: compute capabilities that any of its libraries has code for. +PTX: later ones too.",
    "torch": "torch: the releases that its libraries load with. A ? marks an estimate.",
    "Compiler": "Compiler: the CUDA release of each ptxas or nvcc that it brings.",
}


def _span(versions: set[str]) -> str:
    """Write some releases of CUDA as the oldest and the newest."""
    ordered = sorted(versions, key=parse_version)
    return f"{ordered[0]}-{ordered[-1]}" if len(ordered) > 1 else "".join(ordered)


def _torch_cell(inspection: Inspection) -> str:
    """Return the narrowest pairings among the libraries: single minors, or else the latest first release."""
    texts = set()
    for library in inspection.libraries:
        if library.torch and library.torch != ">=0":
            texts.add(library.torch.removeprefix("==").removesuffix(".*") + ("?" if library.is_torch_estimated else ""))
    single = sorted(text for text in texts if not text.startswith(">="))
    return " ".join(single) or max(texts, key=lambda text: (len(text), text), default="")


def _cells(release: ListedRelease, all_gpus: Sequence[Capability]) -> dict[str, str]:
    cells = {
        "Version": f"{release.version} yanked" if release.yanked else release.version,
        "Day": release.uploaded or "",
        "Python": as_ranges(release.pythons, PYTHONS) or "any",
        **dict.fromkeys(("CUDA", "GPUs", "torch", "Compiler", "Note"), ""),
    }
    inspection = release.inspection
    if inspection is None:
        return cells | {"Note": "not measured"}
    return cells | {
        "CUDA": _span({library.cuda for library in inspection.libraries if library.cuda}),
        "GPUs": f"{as_ranges(release.native, all_gpus)}{' +PTX' if release.jit else ''}".strip(),
        "torch": _torch_cell(inspection),
        "Compiler": " ".join(sorted({cuda for _, cuda in inspection.compilers}, key=parse_version)),
        "Note": "empty" if inspection.is_empty else "",
    }


def _release_json(listing: PackageListing, release: ListedRelease) -> dict[str, Any]:
    entry = {"name": listing.name, "platform": listing.platform, **asdict(release)}
    entry["native"] = [str(gpu) for gpu in release.native]
    entry["jit"] = [str(gpu) for gpu in release.jit]
    if release.inspection:
        for written, library in zip(entry["inspection"]["libraries"], release.inspection.libraries, strict=True):
            written["code"] = {" ".join(map(str, sorted(targets))): count for targets, count in library.code}
    return entry


def packages_report(
    listings: Sequence[PackageListing], all_gpus: Sequence[Capability], *, with_evidence: bool
) -> Report:
    """Report a table of releases for each package. `all_gpus` are the capabilities from which ranges are made."""
    tables = []
    findings = []
    entries = []
    closing: list[Line] = []
    for listing in listings:
        if not listing.releases:
            message = f"No known release of {listing.name} for {listing.platform} matches."
            findings.append(Finding("no-match", "info", message, f"`gpuenv matrix update {listing.name}` looks again."))
            continue
        rows = [_cells(release, all_gpus) for release in listing.releases]
        tables.append(table_of(f"{listing.name} on {listing.platform}", rows))
        for release in listing.releases:
            entries.append(_release_json(listing, release))
            if with_evidence and release.inspection:
                closing.append(("Evidence", f"{release.inspection.artifact} sha256={release.inspection.sha256}"))
    columns = {column for table in tables for column in table.columns}
    closing += [("Key", text) for column, text in _LEGEND.items() if column in columns]
    return Report(findings, extra={"releases": entries}, tables=tables, closing=closing, status=0, judged=False)
