"""Finding the folder of the environment that the user means."""

from __future__ import annotations

import re
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.text import real_path
from gpuenv._environment.state import active_environment
from gpuenv._environment.transaction import is_environment, is_unfinished
from gpuenv._operations.options import EnvironmentName
from gpuenv._resolve.conda import Conda, find_conda


def prefix_for_name(name: str, conda: Conda | None) -> Path:
    """Return where the conda environment of that name is or would be; without conda, a folder here."""
    if not re.fullmatch(r"\.?\w[\w.+@-]*", name):
        fix = "Use letters, digits, . _ and -, or a folder with -p."
        raise InputError(f"{name!r} cannot name an environment.", fix)
    return real_path(conda.prefix_of(name) if conda else name)


def named_prefix(environment: EnvironmentName) -> Path | None:
    """Return the folder of an environment that should exist, or None if none was named.

    A name that conda does not know may be that of a venv here.
    """
    if environment.name is None:
        return None if environment.prefix is None else real_path(environment.prefix)
    prefix = prefix_for_name(environment.name, find_conda(will_solve=False))
    if not prefix.exists() and is_environment(Path(environment.name)):
        return real_path(environment.name)
    return prefix


def prefix_to_examine(environment: EnvironmentName, *, other_ways: str = "") -> Path:
    """Return the named environment, or else the active one. With neither, `other_ways` is added to the advice."""
    prefix = named_prefix(environment) if environment.name is not None or environment.prefix else active_environment()
    if prefix is None:
        raise InputError("No environment is active.", f"Name one with -n NAME or -p PREFIX. {other_ways}".strip())
    if not prefix.is_dir():
        raise InputError(f"There is no environment at {prefix}.")
    if is_unfinished(prefix):
        raise InputError(f"{prefix} is unfinished: work on it is under way or was killed.", "Run that command again.")
    return prefix
