"""The variables that an environment sets on activation, and the scripts that set and undo them.

Each part of gpuenv that wants variables names itself as their owner. They are kept in the environment, so that one
owner can change its own and leave the others'.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import InputError
from gpuenv._base.prefix import activated, activation_scripts, hook_folder
from gpuenv._base.text import read_text
from gpuenv._core.runtime_requirements import TOOLKIT_FOLDER, RuntimeRequirements
from gpuenv._environment.activation.alias_modules import provide_modules
from gpuenv._environment.activation.cuda_home import library_folders, link_toolkit, toolkit_folder
from gpuenv._environment.activation.shells import Batch, Csh, Fish, Posix, PowerShell, Shell, Variable
from gpuenv._environment.activation.startup import write_hook
from gpuenv._environment.activation.venv_scripts import hook_venv
from gpuenv._environment.scripts_record import write_scripts

__all__ = ["Variable", "complete", "constraints_file", "kernel_variables", "set_variables"]

_FORMAT = 1
_CUDA = "cuda"  # the owner of what the frameworks need
_HOOK = "startup"  # of what only the start-up hook sets
_ABOUT_CUDA = re.compile("CUDA|CUPY|NVCC|TRITON|XLA")
_LISTS = {"XLA_FLAGS": " "}  # among the database's variables, with the separator
_INHERITED = ("PATH", "HOME", "SYSTEMROOT", "COMSPEC", "PIP_CONFIG_FILE")
_RETIRED = 64  # how many earlier values are still undone


@dataclass
class _State:
    owners: dict[str, list[Variable]] = field(default_factory=dict)
    retired: list[Variable] = field(default_factory=list)

    @property
    def variables(self) -> list[Variable]:
        """Where two owners set one variable, the later in the alphabet wins."""
        found = [variable for owner in sorted(self.owners) if owner != _HOOK for variable in self.owners[owner]]
        return list({(v.name, v.separator and v.value): v for v in found}.values())


def constraints_file(prefix: Path) -> Path:
    return prefix / "etc" / "gpuenv" / "constraints.txt"


def _state_file(prefix: Path) -> Path:
    return prefix / "etc" / "gpuenv" / "variables.json"


def _load(prefix: Path) -> _State:
    path = _state_file(prefix)
    if not path.exists():
        return _State()
    try:
        data = json.loads(read_text(path))
        if data["format"] != _FORMAT:
            raise InputError(f"{path} has format {data['format']}, and this gpuenv reads {_FORMAT}.", "Update gpuenv.")
        owners = {owner: [_variable(*row) for row in rows] for owner, rows in data["owners"].items()}
        return _State(owners, [_variable(*row) for row in data["retired"]])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}.", "Delete it, and run the command again.") from None


def _variable(name: str, value: str, separator: str | None) -> Variable:
    return Variable(name, os.fspath(value), separator)


def _save(prefix: Path, state: _State) -> None:
    def rows(variables: Sequence[Variable]) -> list[list[str | None]]:
        return [[variable.name, variable.value, variable.separator] for variable in variables]

    owners = {owner: rows(variables) for owner, variables in sorted(state.owners.items()) if variables}
    data = {"format": _FORMAT, "owners": owners, "retired": rows(state.retired)}
    replace_file(_state_file(prefix), json.dumps(data, indent=1).encode() + b"\n")


def _guard(prefix: Path) -> list[Variable]:
    """pip and uv split these at spaces, so the file is named by a URI.

    pip has the file from the environment's pip.conf, unless it is told to read none.
    """
    path = constraints_file(prefix)
    for_uv = Variable("UV_CONSTRAINT", path.as_uri(), " ", if_file=str(path))
    return [for_uv, replace(for_uv, name="PIP_CONSTRAINT", if_equal=("PIP_CONFIG_FILE", os.devnull))]


def _write_scripts(prefix: Path, state: _State) -> None:
    folder, is_venv = hook_folder(prefix), not (prefix / "conda-meta").is_dir()
    shells: tuple[type[Shell], ...] = (Batch, PowerShell, Posix) if os.name == "nt" else (Posix, Fish, Csh, PowerShell)
    contents = {}
    for shell in shells:
        wanted, retired = [*state.variables, *_guard(prefix)], state.retired
        if os.name == "nt" and shell is Posix:  # Git Bash has a PATH of another form
            wanted, retired = ([v for v in variables if v.name != "PATH"] for variables in (wanted, retired))
        scripts = shell(prefix).scripts(wanted, retired, venv=is_venv)
        for moment, script in zip(("activate.d", "deactivate.d"), scripts, strict=True):
            contents[folder / moment / f"gpuenv{shell.suffix}"] = script
    write_scripts(prefix, contents)
    if is_venv:
        hook_venv(prefix)


def _change(prefix: Path, owners: dict[str, list[Variable]]) -> None:
    state = _load(prefix)
    before = [*state.retired, *state.variables]
    state.owners |= owners
    kept = {(v.name, v.separator and v.value) for v in state.variables}
    gone = {key: v for v in before if (key := (v.name, v.separator and v.value)) not in kept}
    state.retired = list(gone.values())[-_RETIRED:]
    _save(prefix, state)
    _write_scripts(prefix, state)
    for_hook = state.owners.get(_HOOK, [])
    loaders = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    libraries = [Path(variable.value) for variable in for_hook if variable.name == loaders]
    replaced = {variable.name for variable in state.variables if not variable.separator}
    write_hook(prefix, [*(v for v in for_hook if v.name not in replaced), *state.variables], libraries)


def set_variables(prefix: Path, owner: str, variables: Sequence[Variable]) -> None:
    """Have activation and the start-up hook set these, in place of what this owner asked for before."""
    _change(prefix.absolute(), {owner: list(variables)})


def _cuda_variables(prefix: Path, needs: Sequence[RuntimeRequirements]) -> list[Variable]:
    folder = toolkit_folder(prefix)
    if not folder.exists():
        return []
    # XLA takes a backslash in its flags for an escape.
    wanted = {
        name: text.replace(TOOLKIT_FOLDER, folder.as_posix()) for n in needs for name, text in n.variables.items()
    }
    named = [Variable(name, value, _LISTS.get(name)) for name, value in wanted.items()]
    if os.name == "nt":
        return [*(Variable("PATH", str(found), ";") for found in library_folders(prefix)), *named]
    return [Variable("LD_LIBRARY_PATH", str(folder / "lib"), ":"), *named]


def _inherited() -> dict[str, str]:
    """No more than a script needs to run."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def _from_packages(prefix: Path) -> list[Variable]:
    """What the activation scripts of conda's packages say about CUDA."""
    scripts = [script for script in activation_scripts(prefix) if script.stem != "gpuenv"]
    try:
        found = activated(prefix, _inherited(), scripts)
    except InputError:  # verify reports it
        return []
    about = sorted(name for name in found if _ABOUT_CUDA.search(name) and not name.startswith(("_", "CONDA_")))
    return [Variable(name, value, _LISTS.get(name)) for name in about if (value := found[name]) and name.isidentifier()]


def complete(prefix: Path, needs: Sequence[RuntimeRequirements]) -> None:
    """Do for installed builds what their packages leave to the user. Run it again whenever they change."""
    prefix = prefix.absolute()
    provide_modules(prefix, {name: real for found in needs for name, real in found.modules.items()})
    borrows = any(found.toolkit for found in needs)
    if borrows or toolkit_folder(prefix).exists():
        link_toolkit(prefix)
    cuda = for_shells = _cuda_variables(prefix, needs) if borrows else []
    if os.name == "nt":
        # The hook serves every Python there. conda would keep our folders on PATH when it goes to another environment.
        for_shells = [] if (prefix / "conda-meta").is_dir() else [v for v in cuda if v.name == "PATH"]
    _change(prefix, {_CUDA: for_shells, _HOOK: [*_from_packages(prefix), *cuda]})


def kernel_variables(prefix: Path) -> dict[str, str]:
    """The `env` of a Jupyter kernelspec: what activation sets, the packages' own scripts included.

    Jupyter fills in `${NAME}` and `$$`. It leaves the name in place when there is no such variable, which only a list
    of folders can bear. The user's own constraints are therefore copied as they are now.
    """
    prefix = prefix.absolute()
    start = _inherited()
    start["PATH"] = f"{os.devnull}{os.pathsep}{start.get('PATH', os.defpath)}"  # a mark that shows what came after
    for name in ("UV_CONSTRAINT", "PIP_CONSTRAINT"):
        ours = "/etc/gpuenv/constraints.txt"
        if own := [entry for entry in os.environ.get(name, "").split() if not entry.endswith(ours)]:
            start[name] = " ".join(own)
    shells_own = {"PWD", "OLDPWD", "SHLVL", "PROMPT", "PATHEXT", "LC_CTYPE", "PYTHONIOENCODING", *_INHERITED[1:]}
    lists = {"PATH", "LD_LIBRARY_PATH", *(v.name for v in _load(prefix).variables if v.separator == os.pathsep)}
    found = {}
    for name, value in activated(prefix, start).items():
        if value and name not in shells_own and not name.startswith(("_", "=", "CONDA_BACKUP_")):
            value = value.partition(f"{os.pathsep}{os.devnull}{os.pathsep}")[0] if name == "PATH" else value
            found[name] = value.replace("$", "$$") + (f"{os.pathsep}${{{name}}}" if name in lists else "")
    return found
