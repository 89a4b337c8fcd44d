"""Running self-tests in an environment and reading their report."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import activated, deactivated, python_in
from gpuenv._base.process import Command, EnvironmentChanges, capture
from gpuenv._environment.verify.available import SELFTESTS

Job = Literal["alone", "bare", "together", "nccl"]
# A driver that compiles a framework's PTX on first use can need many minutes.
TIMEOUT = 30 * 60


@dataclass(frozen=True)
class EnvironmentSurvey:
    """What the environment's Python says before any framework is imported."""

    python: str
    frameworks: list[str]
    variables: dict[str, str]  # as a framework will find them
    hooked: bool


@dataclass(frozen=True)
class SelfTestStep:
    framework: str
    name: str
    device: int | None  # None for the CPU, and for what is not done on one device
    value: Any = None
    error: str | None = None
    job: Job = "alone"

    @property
    def is_check(self) -> bool:
        """Whether work was tried whose result is compared with the reference."""
        tried = self.error is not None or self.value is not None
        return tried and self.name not in ("import", "devices", "libraries", "exit")


def value_of(steps: Sequence[SelfTestStep], name: str) -> Any:
    return next((step.value for step in steps if step.name == name), None)


class Tester:
    """Runs as the user's programs would: PYTHONPATH, user packages and LD_LIBRARY_PATH all apply."""

    def __init__(self, prefix: Path, *, bare: bool = False) -> None:
        python = python_in(prefix)
        if python is None:
            raise InputError(f"{prefix} is not an environment with a Python in it.")
        self._prefix, self._python = prefix, python
        self._env: EnvironmentChanges = {**(deactivated if bare else activated)(prefix), "PYTHONSAFEPATH": None}

    def survey(self, among: Sequence[str]) -> EnvironmentSurvey:
        command: Command = [self._python, "-B", SELFTESTS / "survey.py", *among]
        try:
            done = capture(command, self._env, timeout=120)
        except subprocess.TimeoutExpired:
            raise InputError(f"The Python in {self._prefix} does not start in 120 seconds.") from None
        answers = [line for line in done.out.splitlines() if line.startswith('{"python": ')]
        if done.status != 0 or not answers:
            raise InputError(f"The Python in {self._prefix} does not start: {done.err.strip()[-300:]}")
        return EnvironmentSurvey(**json.loads(answers[-1]))

    def run(self, job: Job, frameworks: Sequence[str], *, gpu: bool, timeout: int = TIMEOUT) -> list[SelfTestStep]:
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            report = Path(folder, "report")
            report.touch()
            command = [self._python, "-B", SELFTESTS / "runner.py", report, job, "gpu" if gpu else "cpu", *frameworks]
            try:
                done = capture(list(map(str, command)), self._env, timeout=timeout)
                # Windows reports a crash as a number that is known in hexadecimal, such as 0xC0000005.
                number = f"0x{done.status:X}" if done.status >> 30 else done.status
                status = f"signal {-done.status}" if done.status < 0 else f"status {number}"
                ending = f"Python ended with {status}. {' '.join(done.err.strip().splitlines()[-3:])}".strip()
                crashed = done.status != 0
            except subprocess.TimeoutExpired:
                ending, crashed = f"It did not finish in {timeout} seconds.", True
            lines = [json.loads(line) for line in report.read_text(encoding="utf-8").splitlines() if line.endswith("}")]
        steps = []
        for line in {(line["framework"], line["step"], line["device"]): line for line in lines}.values():
            error = None if "value" in line else " ".join([line.get("error", ending), *line.get("warnings", ())[-1:]])
            steps.append(SelfTestStep(line["framework"], line["step"], line["device"], line.get("value"), error, job))
        if not steps or (crashed and not any(step.error for step in steps)):
            steps.append(SelfTestStep(frameworks[-1], "exit" if steps else "import", None, error=ending, job=job))
        return steps
