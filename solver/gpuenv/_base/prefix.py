"""The layout of an environment on disk."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from gpuenv._base.atomic import drafted
from gpuenv._base.errors import InputError
from gpuenv._base.process import capture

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
UNDO_DRAFT = ".gpuenv-scrap"  # a copy that is not whole, or that holds nothing of the user's
UNDO = ".gpuenv-undo"  # the copy to go back to, during a change in place
UNDO_SPENT = ".gpuenv-spent"  # that copy afterwards, until the user's files are saved from it
SCRAP = ".gpuenv-trash"  # what is being deleted
KEPT = "gpuenv-kept"  # the user's files that had to make way; gpuenv never deletes it
WORK_ENTRIES = {BUSY, UNFINISHED, MOVING, OLD, FAILED, UNDO_DRAFT, UNDO, UNDO_SPENT, SCRAP, KEPT}


def python_in(prefix: Path) -> Path | None:
    places = (prefix / "bin" / "python", prefix / "python.exe", prefix / "Scripts" / "python.exe")
    return next((path for path in places if path.exists()), None)


def recorded_lock(prefix: Path) -> Path:
    """The copy of its lock that an environment made by gpuenv carries."""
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


def contents_of(prefix: Path) -> list[str]:
    """Return the names at the top of a prefix, without those of gpuenv's transactions and of an empty disk."""
    return sorted(set(os.listdir(prefix)) - WORK_ENTRIES - {"lost+found"})


def foreign_entries(prefix: Path) -> list[str]:
    """Return what lies at the top of an environment and came from no package: a project, or a base's environments."""
    foreign = {name for name in contents_of(prefix) if not {name, drafted(name)} & LAYOUT}
    for record in prefix.glob("conda-meta/*.json") if foreign else ():
        with suppress(OSError, ValueError):
            foreign -= {name.partition("/")[0] for name in json.loads(record.read_bytes()).get("files", ())}
    for site in site_packages(prefix) if foreign else ():
        up = re.escape("../" * len(site.relative_to(prefix).parts))
        for record in site.glob("*.dist-info/RECORD"):
            foreign -= set(re.findall(rf"(?m)^{up}([^/,]+)", record.read_text(encoding="utf-8", errors="replace")))
    return sorted(foreign)


def hook_folder(prefix: Path) -> Path:
    """Holds `activate.d` and `deactivate.d`."""
    return prefix / "etc" / ("conda" if (prefix / "conda-meta").is_dir() else "gpuenv")


def program_folders(prefix: Path) -> list[Path]:
    """What activation puts first on PATH."""
    if os.name != "nt":
        return [prefix / "bin"]
    conda = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
    return [prefix / folder for folder in (conda if (prefix / "conda-meta").is_dir() else ("Scripts",))]


def activation_scripts(prefix: Path, folder: str = "activate.d") -> list[Path]:
    return sorted(hook_folder(prefix).glob(f"{folder}/*.{'bat' if os.name == 'nt' else 'sh'}"))


def _marker(prefix: Path) -> str:
    return "CONDA_PREFIX" if (prefix / "conda-meta").is_dir() else "VIRTUAL_ENV"


def activated(
    prefix: Path, start: Mapping[str, str] | None = None, scripts: Sequence[Path] | None = None
) -> dict[str, str | None]:
    """The variables after activation, the packages' own scripts included. It begins with `start`, or with ours."""
    start = os.environ if start is None else start
    env: dict[str, str | None] = {
        **dict.fromkeys(os.environ),
        **start,
        "PATH": os.pathsep.join([*map(str, program_folders(prefix)), start.get("PATH", "")]),
        _marker(prefix): str(prefix),
        "PYTHONHOME": None,
    }
    return _after(activation_scripts(prefix) if scripts is None else scripts, env, prefix)


def deactivated(prefix: Path) -> dict[str, str | None]:
    """Our variables as they would be if this environment were not active."""
    env: dict[str, str | None] = {**os.environ, "PYTHONHOME": None}
    active = env.get(_marker(prefix))
    if not active or os.path.realpath(active) != os.path.realpath(prefix):
        return env
    env = _after(activation_scripts(prefix, "deactivate.d")[::-1], env, prefix)
    own = {os.path.realpath(folder) for folder in program_folders(prefix)}
    rest = [folder for folder in (env.get("PATH") or "").split(os.pathsep) if os.path.realpath(folder) not in own]
    return {**env, "PATH": os.pathsep.join(rest), _marker(prefix): None}


def _after(scripts: Sequence[Path], env: dict[str, str | None], prefix: Path) -> dict[str, str | None]:
    windows = os.name == "nt"
    if not scripts:
        return env
    dump = [sys.executable, "-IS", "-c", "import json, os; print(); print(json.dumps(dict(os.environ)))"]
    with tempfile.TemporaryDirectory(prefix="gpuenv-") if windows else nullcontext("") as folder:
        if windows:
            # The paths travel in variables: cmd would take their & and ^ for its own, and reads files in a code page.
            paths = {f"_GPUENV_{index}": str(path) for index, path in enumerate([*scripts, dump[0]])}
            *names, python = paths
            lines = [*(f'@call "%{name}%"' for name in names), f'@"%{python}%" {subprocess.list2cmdline(dump[1:])}']
            Path(folder, "dump.bat").write_text("\n".join([*lines, ""]), encoding="ascii")
            env |= paths
            command = [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", r".\dump.bat"]
        else:
            sourced = "".join(f". {shlex.quote(str(script))}; " for script in scripts)
            command = [shutil.which("bash") or "/bin/sh", "-c", f"{sourced}exec {shlex.join(dump)}"]
        done = capture(command, env, folder=folder or None)
    try:
        return {**dict.fromkeys(os.environ), **json.loads(done.out.splitlines()[-1])}
    except (IndexError, ValueError, TypeError):
        raise InputError(f"The activation scripts of {prefix} fail: {done.err.strip()[-300:]}") from None
