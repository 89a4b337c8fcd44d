"""Running the scripts of `self-tests` in an environment's own Python, and reading their report."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._base.prefix import activated, deactivated, python_in
from gpuenv._base.process import Command, EnvironmentChanges, ProcessResult, capture
from gpuenv._base.text import read_or_empty
from gpuenv._environment.verify.available import SELFTESTS
from gpuenv._environment.verify.package_choice import PackageToTest

Job = Literal["alone", "bare", "together", "nccl"]  # self-tests/runner.py explains them
TIMEOUT = 30 * 60  # seconds; a driver that compiles a framework's PTX on first use can need many minutes
_START_TIMEOUT = 120


@dataclass(frozen=True)
class EnvironmentSurvey:
    """What the environment's Python says before any framework is imported."""

    python: str
    frameworks: list[str]
    variables: dict[str, str]  # as a framework will find them
    hooked: bool  # gpuenv's start-up hook is running


@dataclass(frozen=True)
class SelfTestStep:
    """One step of a self-test, such as the import or a convolution on one GPU, with its value or its error."""

    framework: str  # or the name of a package
    name: str
    device: int | None  # None for the CPU, and for what is not done on one device
    value: Any = None
    error: str | None = None
    job: Job = "alone"
    kind: Literal["failed", "not-tested", "tool-missing"] = "failed"  # what an error means

    @property
    def is_load(self) -> bool:
        """Whether it loads one of a package's essential libraries."""
        return self.name.startswith("load ")

    @property
    def is_check(self) -> bool:
        """Whether work was tried whose result is compared with the reference."""
        was_tried = self.error is not None or self.value is not None
        return was_tried and not self.is_load and self.name not in ("import", "build", "devices", "libraries", "exit")


def seconds_from(variable: str, default: int) -> int:
    """Return the time limit that a variable sets."""
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not 0 < int(text) <= 86400:
        raise InputError(f"{variable} is {text!r}, not a number of seconds from 1 to 86400.")
    return int(text)


def value_of(steps: Sequence[SelfTestStep], name: str) -> Any:
    """Return the value of the first step of this name, or None."""
    return next((step.value for step in steps if step.name == name), None)


class SelfTestRunner:
    """Runs self-tests as the user's programs would run: PYTHONPATH, user packages and LD_LIBRARY_PATH all apply."""

    def __init__(self, prefix: Path, *, activate: bool = True) -> None:
        python = python_in(prefix)
        if python is None:
            raise InputError(f"{prefix} is not an environment with a Python in it.")
        self._prefix = prefix
        self._python = python
        variables = activated(prefix) if activate else deactivated(prefix)
        # The scripts import one another from their folder.
        self._env: EnvironmentChanges = {**variables, "PYTHONSAFEPATH": None}

    def survey(self, among: Sequence[str]) -> EnvironmentSurvey:
        """Ask the Python for its version, its variables, and which of these frameworks it has."""
        command: Command = [self._python, "-B", SELFTESTS / "survey.py", *among]
        try:
            done = capture(command, self._env, timeout=_START_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise InputError(f"The Python in {self._prefix} does not start in {_START_TIMEOUT} seconds.") from None
        answers = [line for line in done.out.splitlines() if line.startswith('{"python": ')]
        if done.status != 0 or not answers:
            raise InputError(f"The Python in {self._prefix} does not start: {done.err.strip()[-300:]}")
        return EnvironmentSurvey(**json.loads(answers[-1]))

    def run(self, job: Job, frameworks: Sequence[str], *, gpu: bool, timeout: int = TIMEOUT) -> list[SelfTestStep]:
        """Run one job in a new process, and return its steps. A crash becomes the error of a step."""
        arguments = [job, "gpu" if gpu else "cpu", *frameworks]
        return self._run_script("runner.py", arguments, job=job, last=frameworks[-1], timeout=timeout)

    def run_packages(self, packages: Sequence[PackageToTest], *, gpu: bool, import_timeout: int) -> list[SelfTestStep]:
        """Test some packages in one new process. Those after one that ends it have no steps."""
        described = json.dumps([asdict(package) for package in packages], default=str)
        arguments = ["gpu" if gpu else "cpu", str(import_timeout), described]
        return self._run_script("package_runner.py", arguments, job="alone", last=packages[0].name, timeout=TIMEOUT)

    def _run_script(
        self, script: str, arguments: Sequence[str], *, job: Job, last: str, timeout: int
    ) -> list[SelfTestStep]:
        """Run a script that writes a report. An ending outside any step is put down to `last`."""
        with tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True) as folder:
            report = Path(folder, "report")
            report.touch()
            command: Command = [self._python, "-B", SELFTESTS / script, report, *arguments]
            try:
                done = capture(command, self._env, timeout=timeout)
                ending = _describe_ending(done, log=redact(read_or_empty(report.with_suffix(".log"))))
                has_crashed = done.status != 0
            except subprocess.TimeoutExpired:
                ending = f"It did not finish in {timeout} seconds."
                has_crashed = True
            steps = _parse_report(report.read_text(encoding="utf-8"), job, ending)
        if not steps:
            return [SelfTestStep(last, "import", device=None, error=ending, job=job)]
        if has_crashed and not any(step.error for step in steps):
            steps.append(SelfTestStep(last, "exit", device=None, error=ending, job=job))
        return steps


def _describe_ending(done: ProcessResult, *, log: str) -> str:
    """Say how the Python ended, with the last lines that it printed, which `log` has if it sent them to a file."""
    if hang := re.search(r"(?m)^Timeout \((\d+):(\d+):(\d+)\)!", log):  # as faulthandler writes it
        hours, minutes, seconds = map(int, hang.groups())
        return f"It did not finish in {hours * 3600 + minutes * 60 + seconds} seconds."
    if done.status < 0:
        status = f"signal {-done.status}"
    elif done.status >= 0x40000000:  # Windows reports a crash as a number that is known in hexadecimal
        status = f"status 0x{done.status:X}"
    else:
        status = f"status {done.status}"
    last_lines = " ".join((log or done.err).strip().splitlines()[-3:])
    return f"Python ended with {status}. {last_lines}".strip()


def _parse_report(text: str, job: Job, ending: str) -> list[SelfTestStep]:
    """Read a report, which has a line of JSON as each step starts and another as it ends.

    A step that never ended gets `ending` as its error.
    """
    latest = {}
    for line in text.splitlines():
        if line.endswith("}"):  # a crash may have cut the last line
            entry = json.loads(line)
            latest[entry["framework"], entry["step"], entry["device"]] = entry
    steps = []
    for (framework, name, device), entry in latest.items():
        error = None
        kind = entry.get("kind", "failed")
        if "value" not in entry:
            last_warning = entry.get("warnings", ())[-1:] if kind == "failed" else ()
            error = " ".join([entry.get("error", ending), *last_warning])
        steps.append(SelfTestStep(framework, name, device, value=entry.get("value"), error=error, job=job, kind=kind))
    return steps
