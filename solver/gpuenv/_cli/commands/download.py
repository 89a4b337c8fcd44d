"""The `download` command."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._core.model import Finding
from gpuenv._environment.install.space import size_text
from gpuenv._operations.download import download


def run(arguments: Namespace, session: Session) -> Report:
    result = download(arguments.file, arguments.folder, arguments.platforms, session.context)
    report = Report(
        extra={
            "folder": str(result.folder),
            "packages": result.packages,
            "downloaded": result.downloaded,
            "size": result.size,
        },
        lines=[("Packages", f"{result.packages} in {size_text(result.size)}"), ("Wrote", str(result.folder))],
        judged=False,
    )
    if not result.local_projects:
        return replace(report, closing=[("Next", f"Carry it over, and run {session.program} create --packages DIR")])
    message = f"Folders are not copied: {', '.join(result.local_projects)}."
    fix = f"Carry the project too, and in it run {session.program} create --file conda-lock.yml --packages DIR"
    return replace(report, findings=[Finding("folder-not-copied", "info", message, fix)])
