"""Whether an environment also works from its bare interpreter, as kernels and editors start it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuenv._base.prefix import recorded_lock
from gpuenv._core.model import Finding
from gpuenv._environment.verify.run import EnvironmentSurvey

NEEDS_ACTIVATION = "needs-activation"
# The book-keeping of shells and of activation, and settings of installers: no framework reads them.
_IDLE = re.compile(
    r"_|_GPUENV_.*|_OLD_.*|_CONDA_.*|(OLD)?PWD|SHLVL|PS1|PROMPT|=.*|VIRTUAL_ENV.*|CONDA_(?!PREFIX$).*|(UV|PIP)_.*"
)
# What frameworks look for on PATH when they compile.
_TOOLS = ("ptxas", "nvcc", "nvlink", "cc", "gcc", "c++", "g++", "cl", "ld", "ninja")


def _reached(path: str) -> list[str | None]:
    folders = dict.fromkeys(filter(None, path.split(os.pathsep)) if os.name == "nt" else ())
    with_dlls = sorted(folder.lower() for folder in folders if any(Path(folder).glob("*.dll")))
    return [*(shutil.which(tool, path=path) for tool in _TOOLS), *with_dlls]


def differences(active: EnvironmentSurvey, bare: EnvironmentSurvey) -> list[str]:
    """The variables that a framework would find different. With none, the same program gets the same input."""
    names = {*active.variables, *bare.variables}
    found = {n for n in names if active.variables.get(n) != bare.variables.get(n) and not _IDLE.fullmatch(n)}
    if "PATH" in found and _reached(active.variables.get("PATH", "")) == _reached(bare.variables.get("PATH", "")):
        found.remove("PATH")
    return sorted(found)


def judge_bare(
    found: Sequence[Finding], known: Sequence[Finding], unlike: Sequence[str], prefix: Path, bare: EnvironmentSurvey
) -> Iterator[Finding]:
    """`found` comes from the bare run and `known` from the activated one."""
    codes = {finding.code for finding in known}
    news = [f for f in found if f.severity == "error" or (f.severity == "warning" and f.code not in codes)]
    if news:
        worst = min(news, key=lambda finding: (finding.code != "library-missing", finding.severity != "error"))
        message = f"Without activation, as in a Jupyter kernel or an editor, {worst.message}"
        yield Finding(NEEDS_ACTIVATION, "warning", message, _fix(unlike, prefix, bare.variables, hooked=bare.hooked))


def _fix(unlike: Sequence[str], prefix: Path, variables: Mapping[str, str], *, hooked: bool) -> str:
    names = ", ".join(unlike[:6]) + (", ..." if unlike[6:] else "")
    fix = f"Start Jupyter or the editor from the activated environment, or give it what activation sets: {names}."
    if variables.get("GPUENV_NO_STARTUP"):
        return f"Unset GPUENV_NO_STARTUP. {fix}"
    if not hooked and recorded_lock(prefix).exists():
        return f"{fix} This environment lacks gpuenv's start-up hook; create --file with its lock adds it."
    return fix
