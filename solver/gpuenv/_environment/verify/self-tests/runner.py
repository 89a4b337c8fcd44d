"""Run self-tests: runner.py REPORT JOB gpu|cpu FRAMEWORK...

    alone      one framework: every check on the CPU and on each GPU, then its libraries
    bare       the same on the first GPU only, or else on the CPU
    together   import the frameworks in this order, then repeat one check of each
    nccl       one framework's all-reduce over every GPU

Each step is written to REPORT before it starts and again when it ends, so a crash still shows where it happened.

The scripts in this folder run in the created environment's own Python, which may be as old as 3.6 and lacks
gpuenv. A framework's `check_NAME.py` imports the framework and defines:

    describe()           {"version", "cuda" (None for a CPU build, "unknown" if it does not tell), "cudnn", "file"}
    devices()            [{"name", "capability"}] for the visible GPUs; it may raise the framework's own error.
                         If GPUs are tested, it is called before any check.
    check_NAME(device)   (result, expected) as nested lists, or None if it does not apply;
                         `device` is an index, or None for the CPU

and, where they apply:

    libraries()          load the CUDA libraries that it needs, on Linux, with or without a GPU;
                         {name: reason} for failures
    all_reduce(count)    (result, expected) through NCCL on the first `count` GPUs, or None for a build without it
    NEEDS                the frameworks that it is useless without
"""

import importlib
import json
import os
import sys
import warnings
from functools import partial
from importlib.machinery import FileFinder, SourceFileLoader
from typing import IO, Any, Callable, Dict, Optional, Sequence

import loader
from reference import difference

# FFT and Winograd convolutions round differently from a plain sum. A wrong term is off by at least 1.
TOLERANCE = 0.05
Check = Callable[[Any], Any]


class _UncachedLoader(SourceFileLoader):
    """Loads a script without leaving its bytecode among gpuenv's files."""

    def set_data(self, path: str, data: Any, *, _mode: int = 0) -> None:
        """Write nothing."""


def keep_bytecode() -> None:
    """Let the environment keep its bytecode, as in any run. Compiling torch anew in each process takes seconds."""
    here = os.path.dirname(os.path.abspath(__file__))
    for folder in (here, os.path.join(here, "package_checks")):
        sys.path_importer_cache[folder] = FileFinder(folder, (_UncachedLoader, [".py"]))
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))


def compare(check: Check, argument: Optional[int]) -> Optional[float]:
    """Run a check, and return its largest error, or None if it does not apply. A wrong result raises."""
    outcome = check(argument)
    if outcome is None:
        return None
    error = difference(*outcome)
    if error > TOLERANCE:
        raise ArithmeticError(f"the result is wrong by {error:g}")
    return error


class SelfTest:
    """One framework's script, whose steps are written to the report. Making this imports the framework."""

    def __init__(self, framework: str, report: IO[str]) -> None:
        self.framework = framework
        self.report = report
        self.script: Any = None
        self.failed = False
        self.about = self.step("import", None, self._import)

    def step(self, name: str, device: Optional[int], work: Callable[[], Any]) -> Any:
        """Do one step and report it. Return its value, or None if it failed."""

        def write(**fields: Any) -> None:
            self.report.write(json.dumps(dict(fields, framework=self.framework, step=name, device=device)) + "\n")
            self.report.flush()

        write()
        with warnings.catch_warnings(record=True) as caught:
            try:
                value = work()
            except (Exception, SystemExit) as error:
                texts = [str(warning.message) for warning in caught]
                write(error=f"{type(error).__name__}: {error}", warnings=texts, kind=self.kind_of(error))
                self.failed = True
                return None
        write(value=value)
        return value

    def kind_of(self, error: BaseException) -> str:
        """Return what an exception means. For a framework, each is a failure."""
        return "failed"

    def _import(self) -> Dict[str, Any]:
        """Import the framework's script, and return what it says of the build."""
        self.script = importlib.import_module("check_" + self.framework.replace("-", "_"))
        needs = getattr(self.script, "NEEDS", [])
        nccl = hasattr(self.script, "all_reduce")
        return dict(self.script.describe(), needs=needs, nccl=nccl)

    def count_gpus(self, gpu: bool) -> int:
        """Return how many GPUs are to be tested."""
        if not (gpu and self.about["cuda"]):
            return 0
        return len(self.step("devices", None, self.script.devices) or ())

    def checks(self) -> Dict[str, Check]:
        """Return the script's checks, by their names in words."""
        named = vars(self.script).items()
        return {name[6:].replace("_", " "): f for name, f in named if name.startswith("check_") and callable(f)}

    def run(self, name: str, device: Optional[int]) -> Any:
        """Do one check on one device, as a step."""
        return self.step(name, device, partial(compare, self.checks()[name], device))

    def libraries(self) -> Dict[str, Any]:
        """Return the CUDA libraries that cannot be loaded, and the paths of those that are."""
        missing = self.script.libraries() if hasattr(self.script, "libraries") and sys.platform == "linux" else {}
        return {"missing": missing, "paths": [str(path) for path in loader.mapped()]}


def alone(tests: Sequence[SelfTest], gpu: bool, everywhere: bool = True) -> None:
    """Do every check of one framework: on the CPU and each GPU, or else on one device only."""
    (test,) = tests
    count = test.count_gpus(gpu)
    devices = [None, *range(count)]
    if not everywhere:
        devices = [0 if count else None]
    for device in devices:
        for name in test.checks():
            test.run(name, device)
    # Last, so that nothing loaded here can help a check to pass.
    if test.about["cuda"]:
        test.step("libraries", None, test.libraries)


def together(tests: Sequence[SelfTest], gpu: bool) -> None:
    """Do one check of each of several frameworks, which have all been imported."""
    for test in tests:
        device = 0 if test.count_gpus(gpu) else None
        # The convolution if there is one, since cuDNN is what frameworks most often disagree about.
        for name in sorted(test.checks(), key=lambda name: name != "convolution"):
            if test.run(name, device) is not None or test.failed:
                break


def nccl(tests: Sequence[SelfTest], gpu: bool) -> None:
    """Do one framework's all-reduce over every GPU."""
    (test,) = tests
    count = test.count_gpus(gpu)
    if count:
        test.step("all-reduce", None, partial(compare, test.script.all_reduce, count))


def main(path: str, job: str, mode: str, *frameworks: str) -> None:
    """Import the frameworks and, if all of them can be, do the job."""
    keep_bytecode()
    with open(path, "w", encoding="utf-8") as report:
        tests = [SelfTest(framework, report) for framework in frameworks]
        if all(test.about for test in tests):
            jobs: Dict[str, Any] = {
                "alone": alone,
                "bare": partial(alone, everywhere=False),
                "together": together,
                "nccl": nccl,
            }
            jobs[job](tests, mode == "gpu")


if __name__ == "__main__":
    main(*sys.argv[1:])
