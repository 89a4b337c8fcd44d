"""The results of the self-tests as labelled lines and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from gpuenv._base.text import some_of
from gpuenv._cli.report import Line

if TYPE_CHECKING:
    from gpuenv._environment.verify.assess import Proof
    from gpuenv._environment.verify.packages import PackageProof

_IMPORTS_SHOWN = 12


def _passed_lines(proof: Proof) -> Iterator[Line]:
    passed = [(step, device) for step, device in proof.checks if not step.error]
    alone = [(step, device) for step, device in passed if step.job != "together"]
    for (framework, device), checks in groupby(alone, key=lambda check: (check[0].framework, check[1])):
        yield "Passed", f"{framework} on {device}: {', '.join(step.name for step, _ in checks)}"
    together = [(step, device) for step, device in passed if step.job == "together"]
    for device, checks in groupby(together, key=lambda check: check[1]):
        work = ", ".join(f"{step.framework} {step.name}" for step, _ in checks)
        yield "Passed", f"in one process on {device}: {work}"


def _package_lines(proof: Proof) -> Iterator[Line]:
    """Yield the work that each package did, and then in one line the packages that were only imported or loaded."""
    imported = []
    for package in proof.packages:
        passed = [step for step in package.checks if not step.error]
        for is_on_cpu, steps in groupby(passed, key=lambda step: step.device is None):
            device = "the CPU" if is_on_cpu else "the GPU"
            yield "Passed", f"{package.name} on {device}: {', '.join(step.name for step in steps)}"
        if package.module and not passed and package.result != "failed":
            imported.append(f"{package.name} {package.version}")
    if imported:
        yield "Imported", some_of(imported, _IMPORTS_SHOWN)


def proof_lines(proof: Proof) -> list[Line]:
    """Say which tests passed, which libraries loaded, and what also works without activation."""
    lines = [*_passed_lines(proof), *_package_lines(proof)]
    for framework, loaded in proof.libraries.items():
        count = len(loaded["paths"])
        if count and not loaded["missing"]:
            lines.append(("Loaded", f"{framework}: {count} CUDA {'library' if count == 1 else 'libraries'}"))
    if names := [name for name, result in proof.bare.items() if result == "passed"]:
        lines.append(("Bare", f"{', '.join(names)} also passed without activation"))
    if names := [name for name, result in proof.bare.items() if result == "same"]:
        lines.append(("Bare", f"{', '.join(names)}: activation changes nothing that matters"))
    return lines


def _package_json(package: PackageProof) -> dict[str, object]:
    return {
        "name": package.name,
        "version": package.version,
        "result": package.result,
        "module": package.module,
        "libraries": package.libraries,
        "checks": [{"check": step.name, "gpu": step.device, "passed": not step.error} for step in package.checks],
    }


def proof_json(proof: Proof) -> dict[str, object]:
    checks = [
        {"framework": step.framework, "check": step.name, "gpu": step.device, "run": step.job, "passed": not step.error}
        for step, _ in proof.checks
    ]
    libraries = {name: {**loaded, "missing": list(loaded["missing"])} for name, loaded in proof.libraries.items()}
    return {
        "gpu_tested": proof.ran_on_gpu,
        "checks": checks,
        "libraries": libraries,
        "bare": dict(proof.bare),
        "tested_packages": [_package_json(package) for package in proof.packages],
    }
