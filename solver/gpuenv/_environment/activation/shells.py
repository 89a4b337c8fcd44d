"""Setting variables and undoing that, in the language of each shell. Pure.

Undoing is harmless when nothing was set. Every activation starts with it, so a second one, as in a child shell, is the
same as the first.
"""

from __future__ import annotations

import re
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

HEADER = "Written by gpuenv."


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    separator: str | None = None  # of a list, whose entries are kept behind this value; None replaces the old value
    if_file: str | None = None  # only while this file exists
    if_equal: tuple[str, str] | None = None  # only if this other variable has that value

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.name) or not re.fullmatch("[ :;,]", self.separator or " "):
            raise ValueError(f"{self.name!r} with the separator {self.separator!r} cannot be a variable of a shell")


class Shell:
    suffix: str
    comment = "#"

    def __init__(self, prefix: PurePath) -> None:
        self.prefix = prefix

    def saved(self, variable: Variable) -> str:
        """Where the old value waits: after a + if there was one, else as a lone -."""
        return f"_GPUENV_OLD_{variable.name}_{zlib.crc32(bytes(self.prefix)):08X}"

    def do(self, variable: Variable) -> list[str]:
        raise NotImplementedError

    def undo(self, variable: Variable) -> list[str]:
        raise NotImplementedError

    def remember(self, undoing: list[str]) -> list[str]:
        """Leave a venv's `deactivate` the means to undo."""
        raise NotImplementedError

    def encode(self, lines: Sequence[str]) -> bytes:
        return "\n".join([f"{self.comment} {HEADER}", *lines, ""]).encode(errors="surrogateescape")

    def scripts(self, wanted: Sequence[Variable], retired: Sequence[Variable], *, venv: bool) -> tuple[bytes, bytes]:
        """For activation and deactivation. `retired` are no longer set, but may be in a shell that is still open."""
        off = [line for variable in reversed([*retired, *wanted]) for line in self.undo(variable)]
        on = [line for variable in wanted for line in self.do(variable)]
        return self.encode([*off, *on, *(self.remember(off) if venv else ())]), self.encode(off)


class Posix(Shell):
    suffix = ".sh"

    def do(self, variable: Variable) -> list[str]:
        name, value, saved = variable.name, shlex.quote(variable.value), self.saved(variable)
        if variable.separator:
            lines = [f'export {name}={value}"${{{name}:+{variable.separator}${name}}}"']
        else:
            keep = f'if [ -n "${{{name}+set}}" ]; then export {saved}="+${name}"; else export {saved}=-; fi'
            lines = [keep, f"export {name}={value}"]
        equal = variable.if_equal and f'[ "${{{variable.if_equal[0]}-}}" = {shlex.quote(variable.if_equal[1])} ]'
        for test in filter(None, [equal, variable.if_file and f"[ -f {shlex.quote(variable.if_file)} ]"]):
            lines = [f"if {test}; then", *lines, "fi"]
        return lines

    def undo(self, variable: Variable) -> list[str]:
        name, separator, saved = variable.name, variable.separator, self.saved(variable)
        if not separator:  # the first format had = for +
            choice = f'-) unset {name} ;; ?*) export {name}="${{{saved}#?}}" ;;'
            return [f'case "${{{saved}-}}" in {choice} esac', f"unset {saved}"]
        # Only our own entry is taken out, so what was added meanwhile, or by another environment, stays.
        return [
            f"_gpuenv_own={shlex.quote(separator + variable.value + separator)}",
            f'_gpuenv_all="{separator}${{{name}-}}{separator}"',
            'case $_gpuenv_all in *"$_gpuenv_own"*)',
            f'    _gpuenv_all="${{_gpuenv_all%%"$_gpuenv_own"*}}{separator}${{_gpuenv_all#*"$_gpuenv_own"}}"',
            f'    _gpuenv_all=${{_gpuenv_all#"{separator}"}}; _gpuenv_all=${{_gpuenv_all%"{separator}"}}',
            f'    if [ -n "$_gpuenv_all" ]; then export {name}="$_gpuenv_all"; else unset {name}; fi',
            "esac",
            "unset _gpuenv_own _gpuenv_all",
        ]

    def remember(self, undoing: list[str]) -> list[str]:
        return ["_GPUENV_UNDO=" + shlex.quote("\n".join(undoing))]


class Fish(Shell):
    """fish splits and joins the variables whose names end in PATH by itself, so they can be handled as text."""

    suffix = ".fish"

    @staticmethod
    def quote(text: str) -> str:
        return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"

    def do(self, variable: Variable) -> list[str]:
        name, value, saved = variable.name, self.quote(variable.value), self.saved(variable)
        if variable.separator:
            longer = f'set -gx {name} {value}"{variable.separator}${name}"'
            lines = [f'if test -n "${name}"; {longer}; else; set -gx {name} {value}; end']
        else:
            keep = f'if set -q {name}; set -gx {saved} "+${name}"; else; set -gx {saved} -; end'
            lines = [keep, f"set -gx {name} {value}"]
        equal = variable.if_equal and f'test "${variable.if_equal[0]}" = {self.quote(variable.if_equal[1])}'
        for test in filter(None, [equal, variable.if_file and f"test -f {self.quote(variable.if_file)}"]):
            lines = [f"if {test}", *lines, "end"]
        return lines

    def undo(self, variable: Variable) -> list[str]:
        name, separator, saved = variable.name, variable.separator, self.saved(variable)
        if not separator:
            restore = f'set -gx {name} (string sub -s 2 -- "${saved}" | string collect; or echo)'
            return [
                f"if set -q {saved}",
                f'if test "${saved}" = -; set -eg {name}; else; {restore}; end',
                f"set -eg {saved}",
                "end",
            ]
        own = self.quote(separator + variable.value + separator)
        return [
            f'if set -l rest (string replace -- {own} "{separator}" "{separator}${name}{separator}")',
            f"set rest (string replace -ra -- '^{separator}|{separator}$' '' \"$rest\")",
            f'if test -n "$rest"; set -gx {name} "$rest"; else; set -eg {name}; end',
            "end",
        ]

    def remember(self, undoing: list[str]) -> list[str]:
        return ["function _gpuenv_undo", *undoing, "end"]


class Csh(Shell):
    """csh cannot cut text, so a list other than PATH gets its old value back as a whole."""

    suffix = ".csh"

    @staticmethod
    def quote(text: str) -> str:
        return "'" + re.sub("[!\n]", r"\\\g<0>", text.replace("'", "'\\''")) + "'"

    def do(self, variable: Variable) -> list[str]:
        name, value, saved = variable.name, self.quote(variable.value), self.saved(variable)
        longer = f'if ( "${{{name}:q}}" != "" ) set _gpuenv_new = {value}"{variable.separator}${{{name}:q}}"'
        if name == "PATH" and variable.separator:
            return [f'setenv PATH {value}":$PATH:q"']
        lines = [f"set _gpuenv_new = {value}", f"setenv {saved} -", f"if ( $?{name} ) then"]
        lines += [f'setenv {saved} "+${{{name}:q}}"', *([longer] if variable.separator else ()), "endif"]
        lines += [f'setenv {name} "$_gpuenv_new:q"', "unset _gpuenv_new"]
        if variable.if_equal:
            other, wanted = variable.if_equal
            equal = f'if ( "x${{{other}:q}}" == x{self.quote(wanted)} ) then'
            lines = [f"if ( $?{other} ) then", equal, *lines, "endif", "endif"]
        return [f"if ( -f {self.quote(variable.if_file)} ) then", *lines, "endif"] if variable.if_file else lines

    def undo(self, variable: Variable) -> list[str]:
        name, saved = variable.name, self.saved(variable)
        if name == "PATH" and variable.separator:  # conda and venv rewrite it too
            foreign = " && ".join(f'"$_gpuenv_one:q" != {self.quote(own)}' for own in variable.value.split(":"))
            lines = ["set _gpuenv_rest = ()", "foreach _gpuenv_one ( $path:q )"]
            lines += [f"if ( {foreign} ) set _gpuenv_rest = ( $_gpuenv_rest:q $_gpuenv_one:q )", "end"]
            return [*lines, "set path = ( $_gpuenv_rest:q )", "unset _gpuenv_rest _gpuenv_one"]
        lines = [f"unsetenv {name}", f'if ( "x${saved}:q" != x- ) setenv {name} "${saved}:s/+//:q"']
        return [f"if ( $?{saved} ) then", *lines, f"unsetenv {saved}", "endif"]

    def remember(self, undoing: list[str]) -> list[str]:
        return [f"set _gpuenv_undo = {self.quote(str(self.prefix / 'etc/gpuenv/deactivate.d/gpuenv.csh'))}"]


class PowerShell(Shell):
    suffix = ".ps1"

    @staticmethod
    def quote(text: str) -> str:
        """Typographic single quotes end a string too."""
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"

    def do(self, variable: Variable) -> list[str]:
        name, value, saved = f"$env:{variable.name}", self.quote(variable.value), f"$env:{self.saved(variable)}"
        if variable.separator:
            line = f"{name} = {value} + $(if ({name}) {{ '{variable.separator}' + {name} }})"
        else:
            line = f"{saved} = $(if ($null -ne {name}) {{ '+' + {name} }} else {{ '-' }}); {name} = {value}"
        equal = variable.if_equal and f"$env:{variable.if_equal[0]} -ceq {self.quote(variable.if_equal[1])}"
        exists = variable.if_file and f"Test-Path -LiteralPath {self.quote(variable.if_file)}"
        for test in filter(None, [equal, exists]):
            line = f"if ({test}) {{ {line} }}"
        return [line]

    def undo(self, variable: Variable) -> list[str]:
        name, separator, saved = f"$env:{variable.name}", variable.separator, f"$env:{self.saved(variable)}"
        if not separator:
            restore = f"if ({saved} -eq '-') {{ {name} = $null }} else {{ {name} = {saved}.Substring(1) }}"
            return [f"if ({saved}) {{ {restore}; {saved} = $null }}"]
        return [
            "& {",
            f"    $own = {self.quote(separator + variable.value + separator)}",
            f"    $all = '{separator}' + {name} + '{separator}'",
            "    $at = $all.IndexOf($own, [StringComparison]::Ordinal)",
            "    if ($at -ge 0) {",
            f"        $all = $all.Remove($at, $own.Length - 1) -replace '^{separator}|{separator}$'",
            f"        if ($all) {{ {name} = $all }} else {{ {name} = $null }}",
            "    }",
            "}",
        ]

    def remember(self, undoing: list[str]) -> list[str]:
        return ["function global:_gpuenv_undo {", *undoing, "}"]

    def encode(self, lines: Sequence[str]) -> bytes:
        """Windows PowerShell reads a script with no byte order mark in the legacy code page."""
        return "\ufeff".encode() + super().encode(lines)


class Batch(Shell):
    """cmd reads a script in the console's code page, so the prefix is never spelt out: it is found from the script's
    own place. Its text substitution fails on = and %, so a list other than PATH gets its old value back as a whole.
    """

    suffix, comment = ".bat", "@rem"

    def quote(self, text: str) -> str:
        return "%_gpuenv_prefix%".join(part.replace("%", "%%") for part in text.split(str(self.prefix)))

    def _is_cut(self, variable: Variable) -> bool:
        """conda and venv rewrite PATH too, so its old value must not come back."""
        return variable.name == "PATH" and bool(variable.separator)

    def do(self, variable: Variable) -> list[str]:
        name, value, saved = variable.name, self.quote(variable.value), self.saved(variable)
        if self._is_cut(variable):
            commands = [f'set "PATH={value};%PATH%"']
        else:
            commands = [f'set "{saved}=+%{name}%"']
            if variable.separator:
                commands += [f'if defined {name} set "{name}={value}{variable.separator}%{name}%"']
            commands += [f'{f"if not defined {name} " if variable.separator else ""}set "{name}={value}"']
        test = f'if exist "{self.quote(variable.if_file)}" ' if variable.if_file else ""
        test += f'if "%{variable.if_equal[0]}%"=="{self.quote(variable.if_equal[1])}" ' if variable.if_equal else ""
        return [f"@{test}{command}" for command in commands]

    def undo(self, variable: Variable) -> list[str]:
        name, saved = variable.name, self.saved(variable)
        if self._is_cut(variable):
            cut = f'@call set "PATH=%%PATH:{self.quote(variable.value)};=%%"'
            return [] if set(variable.value) & set("=%") else [cut]
        # A part of a variable that is not defined expands to rubbish, even in a line that is not run.
        lines = ['@set "_gpuenv_old=-"', f'@if defined {saved} set "_gpuenv_old=%{saved}%"']
        return [*lines, f'@if defined {saved} set "{name}=%_gpuenv_old:~1%"', f'@set "{saved}="']

    def remember(self, undoing: list[str]) -> list[str]:
        return [r'@set "_GPUENV_UNDO_BAT=%_gpuenv_prefix%\etc\gpuenv\deactivate.d\gpuenv.bat"']

    def encode(self, lines: Sequence[str]) -> bytes:
        lines = [r'@for %%i in ("%~dp0..\..\..") do @set "_gpuenv_prefix=%%~fi"', *lines]
        if not all(map(str.isascii, lines)):
            chcp = r'"%SystemRoot%\System32\chcp.com"'
            ask = f"""@for /f "tokens=2 delims=:." %%a in ('{chcp}') do @set "_gpuenv_page=%%a\""""
            lines = [ask, f"@{chcp} 65001 > nul", *lines, f"@{chcp} %_gpuenv_page% > nul", '@set "_gpuenv_page="']
        lines += ['@set "_gpuenv_prefix="', '@set "_gpuenv_old="']
        # In a .bat file, removing a variable that is not defined can leave an error level, which conda would report.
        return super().encode([*lines, "@exit /b 0"]).replace(b"\n", b"\r\n")
