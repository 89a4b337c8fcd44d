"""The results of the self-tests as labelled lines and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from gpuenv._cli.report import Line

if TYPE_CHECKING:
    from gpuenv._environment.verify.assess import Proof


def _passed_lines(proof: Proof) -> Iterator[Line]:
    passed = [(step, device) for step, device in proof.checks if not step.error]
    alone = [(step, device) for step, device in passed if step.job != "together"]
    for (framework, device), checks in groupby(alone, key=lambda check: (check[0].framework, check[1])):
        yield "Passed", f"{framework} on {device}: {', '.join(step.name for step, _ in checks)}"
    together = [(step, device) for step, device in passed if step.job == "together"]
    for device, checks in groupby(together, key=lambda check: check[1]):
        work = ", ".join(f"{step.framework} {step.name}" for step, _ in checks)
        yield "Passed", f"in one process on {device}: {work}"


def proof_lines(proof: Proof) -> list[Line]:
    """Say which tests passed, which libraries loaded, and what also works without activation."""
    lines = list(_passed_lines(proof))
    for framework, loaded in proof.libraries.items():
        count = len(loaded["paths"])
        if count and not loaded["missing"]:
            lines.append(("Loaded", f"{framework}: {count} CUDA {'library' if count == 1 else 'libraries'}"))
    if names := [name for name, result in proof.bare.items() if result == "passed"]:
        lines.append(("Bare", f"{', '.join(names)} also passed without activation"))
    if names := [name for name, result in proof.bare.items() if result == "same"]:
        lines.append(("Bare", f"{', '.join(names)}: activation changes nothing that matters"))
    return lines


def proof_json(proof: Proof) -> dict[str, object]:
    checks = [
        {"framework": step.framework, "check": step.name, "gpu": step.device, "run": step.job, "passed": not step.error}
        for step, _ in proof.checks
    ]
    libraries = {name: {**loaded, "missing": list(loaded["missing"])} for name, loaded in proof.libraries.items()}
    return {"gpu_tested": proof.ran_on_gpu, "checks": checks, "libraries": libraries, "bare": dict(proof.bare)}
