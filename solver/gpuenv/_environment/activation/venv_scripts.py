"""Patching a venv's activation scripts to call ours, since a venv has no folder for hooks.

The added lines never change, and are plain ASCII. The undoing is left in the shell on activation, so that it also
runs when another of our venvs takes over.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from gpuenv._base.atomic import replace_file


class _Patch(NamedTuple):
    """What is added to one of a venv's scripts."""

    deactivation: str  # a regular expression for where its deactivation starts
    undo: str  # what to put there
    last_line: str


_HOOK = "etc/gpuenv/activate.d/gpuenv"
_UNDO_BAT = '@if exist "%_GPUENV_UNDO_BAT%" call "%_GPUENV_UNDO_BAT%"\n@set "_GPUENV_UNDO_BAT="\n'
_PATCHES = {
    "activate": _Patch(
        r"^deactivate \(\) \{\r?\n",
        '    eval "${_GPUENV_UNDO-}"; unset _GPUENV_UNDO\n',
        f'if [ -f "$VIRTUAL_ENV/{_HOOK}.sh" ]; then . "$VIRTUAL_ENV/{_HOOK}.sh"; fi\n',
    ),
    "activate.fish": _Patch(
        r"^function deactivate\b.*\n",
        "    if functions -q _gpuenv_undo; _gpuenv_undo; functions -e _gpuenv_undo; end\n",
        f'if test -f "$VIRTUAL_ENV/{_HOOK}.fish"; source "$VIRTUAL_ENV/{_HOOK}.fish"; end\n',
    ),
    "activate.csh": _Patch(
        r"^alias deactivate '",
        'test $?_gpuenv_undo != 0 && test -f "$_gpuenv_undo:q" && source "$_gpuenv_undo:q"; unset _gpuenv_undo; ',
        f'if ( -f "$VIRTUAL_ENV:q/{_HOOK}.csh" ) source "$VIRTUAL_ENV:q/{_HOOK}.csh"\n',
    ),
    "activate.ps1": _Patch(
        r"^function global:deactivate\b.*\{\r?\n",
        "    if (Test-Path function:_gpuenv_undo) { _gpuenv_undo; Remove-Item function:_gpuenv_undo }\n",
        f'if (Test-Path -LiteralPath "$env:VIRTUAL_ENV/{_HOOK}.ps1") {{ . "$env:VIRTUAL_ENV/{_HOOK}.ps1" }}\n',
    ),
    "activate.bat": _Patch(
        r"\A",
        _UNDO_BAT,
        '@if exist "%~dp0..\\{0}.bat" call "%~dp0..\\{0}.bat"\n'.format(_HOOK.replace("/", "\\")),
    ),
    "deactivate.bat": _Patch(r"\A", _UNDO_BAT, ""),
}
# What the first format appended: the scripts' full paths, and the undoing itself.
_FIRST_FORMAT = re.compile(
    r"""(?m)^\. .*/gpuenv\.sh'?\n_GPUENV_UNDO=(?:'[^']*'|"'")+\n|^@call ".*\\gpuenv\.bat"\r?\n"""
)
# uv spells the venv's path out in UTF-8, which cmd misreads wherever the code page cannot be switched.
_SPELT_OUT = re.compile(r'(?m)(?<=^@for %%i in \(")[^"]*(?="\) do @set "VIRTUAL_ENV=)')


def hook_venv(prefix: Path) -> None:
    """Patch each of a venv's scripts that has not been patched yet."""
    for name, patch in _PATCHES.items():
        script = prefix / "Scripts" / name
        if not script.is_file() and not name.endswith(".bat"):
            script = prefix / "bin" / name
        if script.is_file():
            text = script.read_bytes().decode("latin-1")  # which keeps every byte
            replace_file(script, _patched(text, patch).encode("latin-1"))


def _patched(original: str, patch: _Patch) -> str:
    """Return a script with the patch. One whose deactivation is not found stays as it is: nothing could be undone."""
    newline = "\r\n" if "\r\n" in original else "\n"
    undo = patch.undo.replace("\n", newline)
    last_line = patch.last_line.replace("\n", newline)
    text = _SPELT_OUT.sub("%~dp0..", _FIRST_FORMAT.sub("", original))
    if undo not in text:
        start = re.search(patch.deactivation, text, re.MULTILINE)
        if start is None:
            return original
        text = text[: start.end()] + undo + text[start.end() :]
    if last_line not in text:
        text += newline + last_line
    return text
