"""Stop create, create --force, update and matrix update at every stage, and check that nothing is lost.

    python scripts/check_faults.py [--tool venv|micromamba|mamba|conda] [--command NAME] [--fault NAME]

It needs Linux, the development dependencies, and a conda base in GPUENV_TEST_CONDA for any tool but venv (for conda,
one with gpuenv installed). The packages are tiny ones on loopback. `tmpfs` is a real full disk and `read-only` a
real read-only home; they mount, so run them as root or under `unshare -rm`.
As conda's plugin, gpuenv is stopped only at requests.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent / "tests")  # in place of this folder, whose names clash
FAULTS = ("ctrl-c", "kill", "full", "tmpfs", "read-only")
PLENTY, PAGE, SIZES = 256 << 20, 4096, 16


def new_user(root: Path, registry: Any, tool: str) -> Any:
    command, tools = [sys.executable, "-m", "gpuenv"], []
    if tool != "venv":
        programs = Path(os.environ["GPUENV_TEST_CONDA"], "bin")
        tools = [programs / ("uv" if tool == "conda" else tool)]
        command = [str(programs / "python"), "-m", "conda", "gpuenv"] if tool == "conda" else command
    return import_module("rig.world").User(root, registry, command, tools)


def resize(disk: Path, room: int | None) -> None:
    size = PLENTY if room is None else shutil.disk_usage(disk).used + room
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)


def without_home(scene: Any) -> int:
    scene.reset(cold=True)
    subprocess.run(["mount", "--bind", "-o", "ro", scene.user.home, scene.user.home], check=True)
    try:
        if scene.has_conda and scene.command != "matrix":  # conda does nothing without a package cache
            assert "CONDA_PKGS_DIRS" in scene.user(*scene.words, status=4).text
            scene.user.env["CONDA_PKGS_DIRS"] = str(scene.user.home.with_name("pkgs"))
        scene.finish()
    finally:
        subprocess.run(["umount", scene.user.home], check=True)
    return 0


def trials(scene: Any, fault: str, disk: Path) -> Iterator[tuple[object, Callable[[], int]]]:
    if fault == "read-only":
        yield "the start", partial(without_home, scene)
        return
    if fault != "tmpfs":
        for stage in [*scene.sample(fault), *(() if fault == "full" else range(1, scene.requests + 1))]:
            yield stage, partial(scene.trial, stage, fault)
        return
    scene.words += [] if scene.command == "matrix" else ["--skip-space-check"]
    scene.reset(cold=True)
    used = shutil.disk_usage(disk).used
    scene.finish()
    needed = (shutil.disk_usage(disk).used - used) * 5 // 4 + 4 * PAGE
    for room in sorted({0, PAGE, *(needed * step // SIZES // PAGE * PAGE for step in range(1, SIZES + 1))}):
        yield f"{room} bytes free", partial(scene.squeezed, partial(resize, disk), room)


def sweep(tool: str, command: str, fault: str) -> int:
    """Gives the number of failures."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        (disk := scratch / "disk").mkdir()
        if fault == "tmpfs":
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={PLENTY}", "tmpfs", disk], check=True)
            stack.callback(lambda: subprocess.run(["umount", "--lazy", disk], check=True))
        registry = import_module("rig.registry").Registry(scratch / "served")
        stack.callback(registry.close)
        import_module("rig.world").populate(registry, disk / "matrices")
        scene = import_module("rig.stages").Scene(new_user(disk, registry, tool), command)
        ends: Counter[str] = Counter()
        for stage, trial in trials(scene, fault, disk):
            try:
                ends[f"status {trial()}"] += 1
            except (AssertionError, ValueError) as error:
                ends["FAILED"] += 1
                print(f"  FAILED at {stage}: {str(error)[-700:]}", flush=True)
    print(f"{tool}, {command}, {fault}: {ends.total()} stages; {dict(ends)}", flush=True)
    return ends["FAILED"]


def main() -> int:
    commands = import_module("rig.stages").COMMANDS
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tool", choices=("venv", "micromamba", "mamba", "conda"), default="venv")
    parser.add_argument("--command", choices=commands, action="append")
    parser.add_argument("--fault", choices=FAULTS, action="append")
    chosen = parser.parse_args()
    failed = [sweep(chosen.tool, one, fault) for one in chosen.command or commands for fault in chosen.fault or FAULTS]
    return int(any(failed))


if __name__ == "__main__":
    raise SystemExit(main())
