"""The layout of an environment on disk, and the variables that it has when it is active."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv._base.atomic import target_of_draft
from gpuenv._base.conda_records import is_conda_environment, read_records
from gpuenv._base.errors import InputError
from gpuenv._base.process import ProcessResult, capture
from gpuenv._base.shell_syntax import command_line

# What conda, venv, pip and uv themselves put at the top of an environment.
LAYOUT = {
    *("bin", "conda-meta", "etc", "include", "lib", "lib64", "man", "share", "Include", "Lib", "Scripts"),
    *("pyvenv.cfg", "pip.conf", "pip.ini", "CACHEDIR.TAG", ".gitignore", ".lock", ".messages.txt"),
    *(".nonadmin", ".DS_Store", ".condarc"),
}

# What gpuenv's transactions put there.
BUSY = ".gpuenv-busy"  # held by the run that is at work
UNFINISHED = ".gpuenv-unfinished"  # marks a new environment that does not count yet, and holds the run's journal
MOVING = ".gpuenv-moving"  # the old environment, on its way to OLD or back
OLD = ".gpuenv-old"  # the old environment, while a new one is made
FAILED = ".gpuenv-failed"  # a new environment that is being taken away
UNDO_DRAFT = ".gpuenv-scrap"  # an undo copy that is incomplete, or ready to be deleted
UNDO = ".gpuenv-undo"  # the copy to go back to, during a change in place
UNDO_SPENT = ".gpuenv-spent"  # that copy afterwards, until the user's files are saved from it
TRASH = ".gpuenv-trash"  # what is being deleted; further ones have a number appended
KEPT = "gpuenv-kept"  # the user's files that had to make way, never deleted; further ones have a date appended
_WORK_ENTRIES = {BUSY, UNFINISHED, MOVING, OLD, FAILED, UNDO_DRAFT, UNDO, UNDO_SPENT}
_TRASH_OR_KEPT = re.compile(rf"({re.escape(TRASH)}|{KEPT})(-[0-9]+)*")

_CONDA_PROGRAMS_ON_WINDOWS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_PRINT_VARIABLES = ["-IS", "-c", "import json, os; print(); print(json.dumps(dict(os.environ)))"]

Variables = dict[str, str | None]  # None stands for a variable of this process that is to be removed


def python_in(prefix: Path) -> Path | None:
    """Return the environment's interpreter, if it has one."""
    places = (prefix / "bin" / "python", prefix / "python.exe", prefix / "Scripts" / "python.exe")
    return next((path for path in places if path.exists()), None)


def recorded_lock(prefix: Path) -> Path:
    """Return the path of the copy of its lock that an environment made by gpuenv carries."""
    return prefix / "etc" / "gpuenv" / "conda-lock.yml"


def site_packages(prefix: Path) -> list[Path]:
    """Return the environment's folders of Python packages, by their paths inside it even where they are links."""
    folders = [*prefix.glob("lib/python*/site-packages"), prefix / "Lib" / "site-packages"]
    by_target: dict[Path, Path] = {}
    # conda links lib/python3.1 to lib/python3.11, and the real name is the one that records use.
    for folder in sorted(folders, key=lambda folder: folder.parent.is_symlink()):
        if folder.is_dir():
            by_target.setdefault(folder.resolve(), folder)
    return sorted(by_target.values())


def work_entries(prefix: Path) -> set[str]:
    """Return the names at the top of a prefix that belong to gpuenv's transactions."""
    return {name for name in os.listdir(prefix) if name in _WORK_ENTRIES or _TRASH_OR_KEPT.fullmatch(name)}


def contents_of(prefix: Path) -> list[str]:
    """Return the names at the top of a prefix, without those of gpuenv's transactions and a disk's lost+found."""
    return sorted(set(os.listdir(prefix)) - work_entries(prefix) - {"lost+found"})


def foreign_entries(prefix: Path) -> list[str]:
    """Return what lies at the top of an environment and came from no package: a project, or a base's environments."""
    foreign = {name for name in contents_of(prefix) if name not in LAYOUT and target_of_draft(name) not in LAYOUT}
    if foreign:
        foreign -= _top_entries_of_conda(prefix)
    if foreign:
        foreign -= _top_entries_of_wheels(prefix)
    return sorted(foreign)


def _top_entries_of_conda(prefix: Path) -> set[str]:
    return {name.partition("/")[0] for record in read_records(prefix).records for name in record.files}


def _top_entries_of_wheels(prefix: Path) -> set[str]:
    """Return the top entries that hold wheels' data files, which a RECORD lists as `../../../NAME/...`."""
    names = set()
    for site in site_packages(prefix):
        up = re.escape("../" * len(site.relative_to(prefix).parts))
        for record in site.glob("*.dist-info/RECORD"):
            names.update(re.findall(rf"(?m)^{up}([^/,]+)", record.read_text(encoding="utf-8", errors="replace")))
    return names


def hook_folder(prefix: Path) -> Path:
    """Return the folder that holds `activate.d` and `deactivate.d`."""
    return prefix / "etc" / ("conda" if is_conda_environment(prefix) else "gpuenv")


def program_folders(prefix: Path) -> list[Path]:
    """Return the folders that activation puts first on PATH."""
    if os.name != "nt":
        return [prefix / "bin"]
    if is_conda_environment(prefix):
        return [prefix / folder for folder in _CONDA_PROGRAMS_ON_WINDOWS]
    return [prefix / "Scripts"]


def activation_scripts(prefix: Path, folder: str = "activate.d") -> list[Path]:
    """Return the hooks in a folder that this system's plain shell runs, in their order."""
    suffix = "bat" if os.name == "nt" else "sh"
    return sorted(hook_folder(prefix).glob(f"{folder}/*.{suffix}"))


def _prefix_variable(prefix: Path) -> str:
    """Return the variable that names this environment while it is active."""
    return "CONDA_PREFIX" if is_conda_environment(prefix) else "VIRTUAL_ENV"


def activated(prefix: Path, start: Mapping[str, str] | None = None, scripts: Sequence[Path] | None = None) -> Variables:
    """Return the variables after activation, which begins with `start` or else with this process's.

    The environment's hooks are run, those of its packages included, or else just `scripts`.
    """
    if start is None:
        start = os.environ
    if scripts is None:
        scripts = activation_scripts(prefix)
    variables: Variables = {
        **dict.fromkeys(os.environ),  # removes the inherited variables that `start` lacks
        **start,
        "PATH": os.pathsep.join([*map(str, program_folders(prefix)), start.get("PATH", "")]),
        _prefix_variable(prefix): str(prefix),
        "PYTHONHOME": None,
    }
    return _after_scripts(scripts, variables, prefix)


def deactivated(prefix: Path) -> Variables:
    """Return our variables as they would be if this environment were not active."""
    variables: Variables = {**os.environ, "PYTHONHOME": None}
    active = variables.get(_prefix_variable(prefix))
    if not active or os.path.realpath(active) != os.path.realpath(prefix):
        return variables
    variables = _after_scripts(activation_scripts(prefix, "deactivate.d")[::-1], variables, prefix)
    own_folders = {os.path.realpath(folder) for folder in program_folders(prefix)}
    path = (variables.get("PATH") or "").split(os.pathsep)
    other_folders = [folder for folder in path if os.path.realpath(folder) not in own_folders]
    return {**variables, "PATH": os.pathsep.join(other_folders), _prefix_variable(prefix): None}


def _after_scripts(scripts: Sequence[Path], variables: Variables, prefix: Path) -> Variables:
    """Return the variables that a shell has once it has run the scripts."""
    if not scripts:
        return variables
    run = _run_in_cmd if os.name == "nt" else _run_in_bash
    done = run(scripts, variables)
    try:
        return {**dict.fromkeys(os.environ), **json.loads(done.out.splitlines()[-1])}
    except (IndexError, ValueError, TypeError):
        raise InputError(f"The activation scripts of {prefix} fail: {done.err.strip()[-300:]}") from None


def _run_in_bash(scripts: Sequence[Path], variables: Variables) -> ProcessResult:
    """Source the scripts, and print the variables as JSON."""
    lines = [command_line([".", script], "bash") for script in scripts]
    lines.append(command_line(["exec", sys.executable, *_PRINT_VARIABLES], "bash"))
    return capture([shutil.which("bash") or "/bin/sh", "-c", "; ".join(lines)], variables)


def _run_in_cmd(scripts: Sequence[Path], variables: Variables) -> ProcessResult:
    """Call the scripts, and print the variables as JSON.

    The paths travel in variables: cmd would take their & and ^ for its own, and reads files in a code page.
    """
    paths = {f"_GPUENV_{index}": str(path) for index, path in enumerate([*scripts, sys.executable])}
    *script_variables, python_variable = paths
    lines = [f'@call "%{name}%"' for name in script_variables]
    lines.append(f'@"%{python_variable}%" {subprocess.list2cmdline(_PRINT_VARIABLES)}')
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "dump.bat").write_text("\n".join([*lines, ""]), encoding="ascii")
        command = [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", r".\dump.bat"]
        return capture(command, {**variables, **paths}, folder=folder)
