"""A venv has no folder for hooks, so its own scripts are made to call ours.

The added lines never change, and are plain ASCII. The undoing is left in the shell on activation, so that it also
runs when another of our venvs takes over.
"""

from __future__ import annotations

import re
from pathlib import Path

from gpuenv._base.atomic import replace_file

_ON = "etc/gpuenv/activate.d/gpuenv"
_UNDO_BAT = '@if exist "%_GPUENV_UNDO_BAT%" call "%_GPUENV_UNDO_BAT%"\n@set "_GPUENV_UNDO_BAT="\n'
# For each script: where its deactivation starts, what to put there, and the line to end with.
_PATCHES = {
    "activate": (
        r"^deactivate \(\) \{\r?\n",
        '    eval "${_GPUENV_UNDO-}"; unset _GPUENV_UNDO\n',
        f'if [ -f "$VIRTUAL_ENV/{_ON}.sh" ]; then . "$VIRTUAL_ENV/{_ON}.sh"; fi\n',
    ),
    "activate.fish": (
        r"^function deactivate\b.*\n",
        "    if functions -q _gpuenv_undo; _gpuenv_undo; functions -e _gpuenv_undo; end\n",
        f'if test -f "$VIRTUAL_ENV/{_ON}.fish"; source "$VIRTUAL_ENV/{_ON}.fish"; end\n',
    ),
    "activate.csh": (
        r"^alias deactivate '",
        'test $?_gpuenv_undo != 0 && test -f "$_gpuenv_undo:q" && source "$_gpuenv_undo:q"; unset _gpuenv_undo; ',
        f'if ( -f "$VIRTUAL_ENV:q/{_ON}.csh" ) source "$VIRTUAL_ENV:q/{_ON}.csh"\n',
    ),
    "activate.ps1": (
        r"^function global:deactivate\b.*\{\r?\n",
        "    if (Test-Path function:_gpuenv_undo) { _gpuenv_undo; Remove-Item function:_gpuenv_undo }\n",
        f'if (Test-Path -LiteralPath "$env:VIRTUAL_ENV/{_ON}.ps1") {{ . "$env:VIRTUAL_ENV/{_ON}.ps1" }}\n',
    ),
    "activate.bat": (
        r"\A",
        _UNDO_BAT,
        '@if exist "%~dp0..\\{0}.bat" call "%~dp0..\\{0}.bat"\n'.format(_ON.replace("/", "\\")),
    ),
    "deactivate.bat": (r"\A", _UNDO_BAT, ""),
}
# What the first format appended: the scripts' full paths, and the undoing itself.
_FIRST_FORMAT = re.compile(
    r"""(?m)^\. .*/gpuenv\.sh'?\n_GPUENV_UNDO=(?:'[^']*'|"'")+\n|^@call ".*\\gpuenv\.bat"\r?\n"""
)
# uv spells the venv's path out in UTF-8, which cmd misreads wherever the code page cannot be switched.
_SPELT_OUT = re.compile(r'(?m)(?<=^@for %%i in \(")[^"]*(?="\) do @set "VIRTUAL_ENV=)')


def hook_venv(prefix: Path) -> None:
    for name, (start, undo, last) in _PATCHES.items():
        script = prefix / "Scripts" / name
        if not script.is_file() and not name.endswith(".bat"):
            script = prefix / "bin" / name
        if not script.is_file():
            continue
        old = script.read_bytes().decode("latin-1")  # which keeps every byte
        ending = "\r\n" if "\r\n" in old else "\n"
        undo, last = (part.replace("\n", ending) for part in (undo, last))
        text = _SPELT_OUT.sub("%~dp0..", _FIRST_FORMAT.sub("", old))
        if undo not in text:
            found = re.search(start, text, re.MULTILINE)
            if found is None:  # what could not be undone is not set
                continue
            text = text[: found.end()] + undo + text[found.end() :]
        if last not in text:
            text += ending + last
        replace_file(script, text.encode("latin-1"))
