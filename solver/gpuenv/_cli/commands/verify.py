"""The `verify` command."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from gpuenv._cli.lock_inputs import environment_name
from gpuenv._cli.present.builds import device_text, with_packages
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.present.proof import proof_json, proof_lines
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.tested_packages import as_tested
from gpuenv._operations.verify import verify


def run(arguments: Namespace, session: Session) -> Report:
    result = verify(environment_name(arguments), session.context)
    proof = result.proof
    lines = [*host_lines(result.host), ("Prefix", str(result.prefix))]
    builds = []
    for name, found in proof.builds.items():
        version = found["version"].partition("+")[0]
        source = result.sources.get((name, version)) or result.sources.get((name, version.partition(".post")[0]))
        cuda = None if found["cuda"] == "unknown" else found["cuda"]
        builds.append({"framework": name, "version": version, "source": source, "cuda": cuda, "cudnn": found["cudnn"]})
        lines.append(("Found", f"{name} {found['version']}: {device_text(found['cuda'], found['cudnn'])}"))
    lines.append(("Found", f"Python {proof.python}"))
    extra = {"prefix": str(result.prefix), **proof_json(proof)}
    report = Report(result.findings, proof.python, builds, extra=extra, lines=lines)
    report = with_packages(report, as_tested(result.gpu_packages, proof))
    return replace(report, lines=[*report.lines, *proof_lines(proof)])
