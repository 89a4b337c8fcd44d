"""Test packages that are no frameworks: package_runner.py REPORT gpu|cpu SECONDS PACKAGES

PACKAGES is a JSON list of {"name", "module", "script", "essential", "borrows"}. Each package is imported within
SECONDS, does the checks of its script, and has its libraries loaded. The report is that of runner.py.

A package needs no script. If it installs the module NAME, then `package_checks/check_NAME.py` is its script, which
imports it and defines:

    check_NAME(device)   (result, expected) as nested lists, or None if it does not apply;
                         `device` is 0 for the first GPU, or None for the CPU
    has_cuda()           optional: False for a build without GPU code, which is then tested on the CPU only

A script raises `NotTested` where it cannot tell, and `ToolMissing` for what the machine must supply. A name or a
signature that the package no longer has counts as not tested, and any other exception as a failure.
"""

import ctypes
import faulthandler
import importlib
import importlib.util
import json
import os
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import IO, Any, Callable, Dict, List, Optional, Set

import loader
from package_checks import NotTested, ToolMissing
from runner import SelfTest, keep_bytecode

_HERE = Path(__file__).parent
_SCRIPTS = _HERE / "package_checks"
_PASSES_ON = re.compile(r"__getattr__|_?wrap\w*|decorate\w*")  # functions between a script and what it calls
_WANTS_TORCH = re.compile(r"lib(c10|torch)\w*\.so: cannot open|DLL load failed|Could not find module")
# A library may take other symbols from one that its package loads first.
_UNDEFINED_OTHER = re.compile(r"undefined symbol: (?!_Z\w{1,4}(2at|3c10|5torch|6caffe2)|aoti_|torch_|.*, version )")


def _is_changed_interface(error: BaseException, module: str) -> bool:
    """Tell whether a script itself asked for a name or a signature that the package does not have."""
    frames = traceback.extract_tb(error.__traceback__)
    while frames and Path(frames[-1].filename).parent != _SCRIPTS:
        frame = frames.pop()
        if not _PASSES_ON.fullmatch(frame.name):
            return False
    if not frames:
        return False
    if isinstance(error, ModuleNotFoundError):
        return (error.name or "").startswith(module + ".")
    if isinstance(error, ImportError):
        return "cannot import name" in str(error)
    return isinstance(error, (AttributeError, TypeError))


def _after_torch_if_needed(work: Callable[[], Any]) -> Any:
    """Do some loading, and again after torch if it failed for want of torch's libraries, as users of it must."""
    try:
        return work()
    except (ImportError, OSError) as error:
        if "torch" in sys.modules or not _WANTS_TORCH.search(str(error)) or not importlib.util.find_spec("torch"):
            raise
    importlib.import_module("torch")
    return work()


def _from_its_root(module: str) -> str:
    """Shorten a module's name by the folders that a .pth file has put on the path."""
    parts = module.split(".")
    for depth in range(len(parts) - 1, 0, -1):
        ending = os.path.join("site-packages", *parts[:depth])
        if any(folder.endswith(ending) for folder in sys.path):
            return ".".join(parts[depth:])
    return module


def _find_in_environment(file_name: str) -> Optional[Path]:
    sites = [Path(folder) for folder in sys.path if folder.endswith("site-packages")]
    return next((path for site in sites for path in site.rglob(file_name) if "stubs" not in path.parts), None)


def _load_with_others(path: Path, tried: Set[str]) -> None:
    """Load a library after those of other packages that it lacks, as a package's own loading code does."""
    while True:
        try:
            _after_torch_if_needed(partial(ctypes.CDLL, str(path)))
            return
        except OSError as error:
            name = str(error).partition(": cannot open shared")[0]
            other = _find_in_environment(name) if re.fullmatch(r"[\w.+-]+", name) and name not in tried else None
            if other is None:
                raise
        tried.add(name)
        _load_with_others(other, tried)


def _load_essential(path: Path) -> str:
    """Load a library, unless the package has loaded it or another variant of it. Return its name."""
    if not loader.mapped(r"(lib)?" + re.escape(path.name) + "$"):
        try:
            _load_with_others(path, set())
        except OSError as error:
            if _UNDEFINED_OTHER.search(str(error)):
                raise NotTested(f"{path.name} loads only after another library: {error}") from None
            raise
    return path.name


class PackageTest(SelfTest):
    """One package, whose steps are written to the report. Making this imports the package."""

    def __init__(self, package: Dict[str, Any], report: IO[str], seconds: int) -> None:
        self.package = package
        # This also ends an import that hangs in compiled code.
        faulthandler.dump_traceback_later(seconds, exit=True)
        super().__init__(package["name"], report)
        faulthandler.cancel_dump_traceback_later()

    def kind_of(self, error: BaseException) -> str:
        """Return what an exception means: failed, not-tested or tool-missing."""
        if isinstance(error, ToolMissing):
            return "tool-missing"
        if isinstance(error, NotTested) or _is_changed_interface(error, self.package["module"] or ""):
            return "not-tested"
        return "failed"

    def _import(self) -> Dict[str, Any]:
        """Import the package, through its script if it has one."""
        if self.package["script"]:
            script = "package_checks.check_" + self.package["script"]
            self.script = _after_torch_if_needed(partial(importlib.import_module, script))
        elif self.package["module"]:
            _after_torch_if_needed(partial(importlib.import_module, _from_its_root(self.package["module"])))
        return {"module": self.package["module"]}

    def run_checks(self, gpu: bool) -> None:
        """Do the script's checks on the CPU, and on the first GPU."""
        has_cuda = self.step("build", None, getattr(self.script, "has_cuda", lambda: True))
        for device in [None, 0] if gpu and has_cuda else [None]:
            for name in self.checks():
                self.run(name, device)

    def load_libraries(self) -> None:
        """Find the libraries that it borrows as it would, and then load its own essential ones."""
        essential = [Path(path) for path in self.package["essential"]]
        if essential and self.package["borrows"] and sys.platform == "linux":
            self.step("libraries", None, partial(self._borrowed, essential))
        for path in essential:
            self.step("load " + path.name, None, partial(_load_essential, path))

    def _borrowed(self, essential: List[Path]) -> Dict[str, Any]:
        names = self.package["borrows"]
        missing = {name: why for name, why in loader.missing(essential, names).items() if name in names}
        paths = loader.mapped("|".join(map(re.escape, names)))
        return {"missing": missing, "paths": [str(path) for path in paths]}


def _make_way() -> None:
    """Let the environment's modules have the names that ours have, and see no arguments."""
    sys.path[:] = [folder for folder in sys.path if Path(folder) != _HERE]
    for name in ("loader", "reference", "runner"):
        del sys.modules[name]
    del sys.argv[1:]


def main(path: str, mode: str, seconds: str, packages: str) -> None:
    """Test the packages one after another."""
    keep_bytecode()
    _make_way()
    # A program that a package starts must not keep gpuenv waiting for the end of our output.
    with open(path + ".log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    with open(path, "w", encoding="utf-8") as report:
        for package in json.loads(packages):
            test = PackageTest(package, report, int(seconds))
            if test.about and test.script:
                test.run_checks(mode == "gpu")
            if test.about:  # last, so that nothing loaded here can help a check to pass
                test.load_libraries()
    os._exit(0)  # without waiting for the threads that they have started


if __name__ == "__main__":
    main(*sys.argv[1:])
