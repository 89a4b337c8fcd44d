"""The variables that an environment sets on activation, and the scripts that set and undo them.

Each part of gpuenv that wants variables names itself as their owner. They are kept in the environment, in
`etc/gpuenv/variables.json`, so that one owner can change its own and leave the others'.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.conda_records import is_conda_environment
from gpuenv._base.errors import InputError
from gpuenv._base.prefix import activated, activation_scripts, hook_folder
from gpuenv._base.text import read_text
from gpuenv._core.runtime_requirements import TOOLKIT_FOLDER, RuntimeRequirements
from gpuenv._environment.activation.alias_modules import provide_modules
from gpuenv._environment.activation.shells import Batch, Csh, Fish, Posix, PowerShell, ScriptWriter, Variable
from gpuenv._environment.activation.startup import write_hook
from gpuenv._environment.activation.toolkit_links import dll_folders, link_runtime, runtime_folder
from gpuenv._environment.activation.venv_scripts import hook_venv
from gpuenv._environment.scripts_record import write_scripts

__all__ = ["Variable", "constraints_file", "kernel_variables", "set_up_packages", "set_up_runtime", "set_variables"]

_FORMAT = 1
_CUDA_OWNER = "cuda"  # of what the frameworks need
_PACKAGES_OWNER = "packages"  # of what the other GPU packages need
_HOOK_OWNER = "startup"  # of what only the start-up hook sets
_CONSTRAINTS = "etc/gpuenv/constraints.txt"
_ABOUT_CUDA = re.compile("CUDA|CUPY|NVCC|TRITON|XLA")
_SEPARATORS = {"XLA_FLAGS": " "}  # of the lists among the database's variables
_NEEDED_BY_SCRIPTS = ("HOME", "SYSTEMROOT", "COMSPEC", "PIP_CONFIG_FILE")  # besides PATH
_SET_BY_SHELLS = ("PWD", "OLDPWD", "SHLVL", "PROMPT", "PATHEXT", "LC_CTYPE", "PYTHONIOENCODING")
_RETIRED_LIMIT = 64  # how many earlier values are still undone


@dataclass
class _VariablesRecord:
    """The contents of `variables.json`."""

    owners: dict[str, list[Variable]] = field(default_factory=dict)
    retired: list[Variable] = field(default_factory=list)  # no longer set, but maybe in a shell that is still open
    # For each module, the libraries that the start-up hook loads before it, by their paths from the prefix.
    borrowed: dict[str, list[str]] = field(default_factory=dict)

    @property
    def for_shells(self) -> list[Variable]:
        """What activation sets. Where two owners set one variable, the later in the alphabet wins."""
        variables = []
        for owner in sorted(self.owners):
            if owner != _HOOK_OWNER:
                variables += self.owners[owner]
        return list(_by_slot(variables).values())


def _by_slot(variables: Iterable[Variable]) -> dict[tuple[str, str | None], Variable]:
    """Key variables so that a later one displaces an earlier: by name, and for the entry of a list by value too."""
    return {(variable.name, variable.value if variable.separator else None): variable for variable in variables}


def constraints_file(prefix: Path) -> Path:
    """Return the file of the guard's constraints for pip and uv."""
    return prefix / _CONSTRAINTS


def set_variables(prefix: Path, owner: str, variables: Sequence[Variable]) -> None:
    """Have activation and the start-up hook set these, in place of what this owner asked for before."""
    _update(prefix.absolute(), {owner: list(variables)})


def set_up_runtime(prefix: Path, needs: Sequence[RuntimeRequirements]) -> None:
    """Do for installed builds what their packages leave to the user. Run it again whenever they change."""
    prefix = prefix.absolute()
    provide_modules(prefix, {name: real for need in needs for name, real in need.modules.items()})
    needs_toolkit = any(need.toolkit for need in needs)
    if needs_toolkit or runtime_folder(prefix).exists():
        link_runtime(prefix)
    cuda = _cuda_variables(prefix, needs) if needs_toolkit else []
    # On Windows the hook serves every Python. conda would keep our folders on PATH on going to another environment.
    if os.name != "nt":
        for_shells = cuda
    elif is_conda_environment(prefix):
        for_shells = []
    else:
        for_shells = [variable for variable in cuda if variable.name == "PATH"]
    _update(prefix, {_CUDA_OWNER: for_shells, _HOOK_OWNER: [*_cuda_variables_of_packages(prefix), *cuda]})


def set_up_packages(prefix: Path, borrowed: Mapping[str, Sequence[Path]], variables: Sequence[Variable]) -> None:
    """Have the start-up hook load some libraries before each of some modules, and set what the GPU packages need."""
    paths = {module: [os.path.relpath(path, prefix) for path in borrowed[module]] for module in sorted(borrowed)}
    record = _load(prefix)
    if (record.borrowed, record.owners.get(_PACKAGES_OWNER, [])) != (paths, list(variables)):
        _update(prefix.absolute(), {_PACKAGES_OWNER: list(variables)}, borrowed=paths)


def kernel_variables(prefix: Path) -> dict[str, str]:
    """Return the `env` of a Jupyter kernelspec: what activation sets, the packages' own scripts included.

    Jupyter fills in `${NAME}` and `$$`. It leaves the name in place when there is no such variable, which only a list
    of folders can bear. The user's own constraints are therefore copied as they are now.
    """
    prefix = prefix.absolute()
    start = {**_minimal_variables(), **_user_constraints()}
    mark = f"{os.devnull}{os.pathsep}"  # on PATH, it shows where the folders that activation adds end
    start["PATH"] = mark + start.get("PATH", os.defpath)
    folder_lists = {"PATH", "LD_LIBRARY_PATH"}
    folder_lists.update(variable.name for variable in _load(prefix).for_shells if variable.separator == os.pathsep)
    found = {}
    for name, value in activated(prefix, start).items():
        if not value or name in _SET_BY_SHELLS + _NEEDED_BY_SCRIPTS or name.startswith(("_", "=", "CONDA_BACKUP_")):
            continue
        if name == "PATH":
            value = value.partition(os.pathsep + mark)[0]
        found[name] = value.replace("$", "$$")
        if name in folder_lists:
            found[name] += f"{os.pathsep}${{{name}}}"
    return found


def _user_constraints() -> dict[str, str]:
    """Return our variables that name files of constraints, without the guard of any environment."""
    found = {}
    for name in ("UV_CONSTRAINT", "PIP_CONSTRAINT"):
        files = [entry for entry in os.environ.get(name, "").split() if not entry.endswith(f"/{_CONSTRAINTS}")]
        if files:
            found[name] = " ".join(files)
    return found


def _minimal_variables() -> dict[str, str]:
    """Return no more of our variables than a script needs to run."""
    return {name: os.environ[name] for name in ("PATH", *_NEEDED_BY_SCRIPTS) if name in os.environ}


def _cuda_variables(prefix: Path, needs: Sequence[RuntimeRequirements]) -> list[Variable]:
    """Return the variables that lead builds without CUDA of their own to the environment's."""
    folder = runtime_folder(prefix)
    if not folder.exists():
        return []
    values = {}
    for need in needs:
        for name, text in need.variables.items():
            values[name] = text.replace(TOOLKIT_FOLDER, folder.as_posix())  # XLA takes a backslash for an escape
    if os.name == "nt":
        search_paths = [Variable("PATH", str(dlls), ";") for dlls in dll_folders(prefix)]
    else:
        search_paths = [Variable("LD_LIBRARY_PATH", str(folder / "lib"), ":")]
    return [*search_paths, *(Variable(name, value, _SEPARATORS.get(name)) for name, value in values.items())]


def _cuda_variables_of_packages(prefix: Path) -> list[Variable]:
    """Return what the activation scripts of conda's packages say about CUDA."""
    scripts = [script for script in activation_scripts(prefix) if script.stem != "gpuenv"]
    try:
        values = activated(prefix, _minimal_variables(), scripts)
    except InputError:  # verify reports it
        return []
    variables = []
    for name, value in sorted(values.items()):
        if value and _ABOUT_CUDA.search(name) and name.isidentifier() and not name.startswith(("_", "CONDA_")):
            variables.append(Variable(name, value, _SEPARATORS.get(name)))
    return variables


def _guard_variables(prefix: Path) -> list[Variable]:
    """Return the variables that give uv and pip the guard's constraints.

    Both split these at spaces, so the file is named by a URI. pip has the file from the environment's pip.conf,
    unless it is told to read none.
    """
    path = constraints_file(prefix)
    for_uv = Variable("UV_CONSTRAINT", path.as_uri(), " ", if_file=str(path))
    for_pip = replace(for_uv, name="PIP_CONSTRAINT", if_equal=("PIP_CONFIG_FILE", os.devnull))
    return [for_uv, for_pip]


def _update(prefix: Path, owners: dict[str, list[Variable]], borrowed: dict[str, list[str]] | None = None) -> None:
    """Give some owners new variables, and write the record, the scripts and the start-up hook again."""
    record = _load(prefix)
    before = _by_slot([*record.retired, *record.for_shells])
    record.owners |= owners
    if borrowed is not None:
        record.borrowed = borrowed
    after = _by_slot(record.for_shells)
    record.retired = [variable for slot, variable in before.items() if slot not in after][-_RETIRED_LIMIT:]
    _save(prefix, record)
    _write_activation_scripts(prefix, record)
    _write_startup_hook(prefix, record)


def _write_activation_scripts(prefix: Path, record: _VariablesRecord) -> None:
    """Write the scripts for each shell of this system, and have a venv's own call them."""
    folder = hook_folder(prefix)
    is_venv = not is_conda_environment(prefix)
    writers: list[type[ScriptWriter]] = (
        [Batch, PowerShell, Posix] if os.name == "nt" else [Posix, Fish, Csh, PowerShell]
    )
    contents = {}
    for writer in writers:
        wanted = [*record.for_shells, *_guard_variables(prefix)]
        retired = record.retired
        if os.name == "nt" and writer is Posix:  # Git Bash has a PATH of another form
            wanted = [variable for variable in wanted if variable.name != "PATH"]
            retired = [variable for variable in retired if variable.name != "PATH"]
        activate, deactivate = writer(prefix).scripts(wanted, retired, venv=is_venv)
        contents[folder / "activate.d" / f"gpuenv{writer.suffix}"] = activate
        contents[folder / "deactivate.d" / f"gpuenv{writer.suffix}"] = deactivate
    write_scripts(prefix, contents)
    if is_venv:
        hook_venv(prefix)


def _write_startup_hook(prefix: Path, record: _VariablesRecord) -> None:
    for_hook = record.owners.get(_HOOK_OWNER, [])
    library_path = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    libraries = [Path(variable.value) for variable in for_hook if variable.name == library_path]
    overridden = {variable.name for variable in record.for_shells if not variable.separator}
    hook_only = [variable for variable in for_hook if variable.name not in overridden]
    write_hook(prefix, [*hook_only, *record.for_shells], libraries, record.borrowed)


def _record_file(prefix: Path) -> Path:
    return prefix / "etc" / "gpuenv" / "variables.json"


def _load(prefix: Path) -> _VariablesRecord:
    """Read the record. An environment without one has no variables yet."""
    path = _record_file(prefix)
    if not path.exists():
        return _VariablesRecord()
    try:
        data = json.loads(read_text(path))
        if data["format"] != _FORMAT:
            raise InputError(f"{path} has format {data['format']}, and this gpuenv reads {_FORMAT}.", "Update gpuenv.")
        owners = {owner: _from_rows(rows) for owner, rows in data["owners"].items()}
        borrowed = {module: list(map(os.fspath, paths)) for module, paths in data.get("borrowed", {}).items()}
        return _VariablesRecord(owners, _from_rows(data["retired"]), borrowed)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}.", "Delete it, and run the command again.") from None


def _save(prefix: Path, record: _VariablesRecord) -> None:
    owners = {owner: _to_rows(variables) for owner, variables in sorted(record.owners.items()) if variables}
    data: dict[str, object] = {"format": _FORMAT, "owners": owners, "retired": _to_rows(record.retired)}
    if record.borrowed:
        data["borrowed"] = record.borrowed
    replace_file(_record_file(prefix), json.dumps(data, indent=1).encode() + b"\n")


def _from_rows(rows: Iterable[tuple[str, str, str | None]]) -> list[Variable]:
    # os.fspath raises TypeError for a value that is not text.
    return [Variable(name, os.fspath(value), separator) for name, value, separator in rows]


def _to_rows(variables: Iterable[Variable]) -> list[tuple[str, str, str | None]]:
    return [(variable.name, variable.value, variable.separator) for variable in variables]
