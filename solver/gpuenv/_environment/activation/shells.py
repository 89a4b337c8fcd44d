"""Writing the scripts that set an environment's variables and undo that, in the language of each shell.

Undoing is harmless when nothing was set. Every activation starts with it, so a second one, as in a child shell, is the
same as the first.
"""

from __future__ import annotations

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from gpuenv._base.shell_syntax import escape_for_batch, string_literal

HEADER = "Written by gpuenv."


@dataclass(frozen=True)
class Variable:
    """A variable to set, or an entry to put in front of the list that one holds."""

    name: str
    value: str
    separator: str | None = None  # of a list, whose entries are kept behind this value; None replaces the old value
    if_file: str | None = None  # only while this file exists
    if_equal: tuple[str, str] | None = None  # only if this other variable has that value

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.name) or not re.fullmatch("[ :;,]", self.separator or " "):
            raise ValueError(f"{self.name!r} with the separator {self.separator!r} cannot be a variable of a shell")

    @property
    def is_path_entry(self) -> bool:
        """Whether it is put in front of PATH. conda and venv rewrite that too, so its old value must not come back."""
        return self.name == "PATH" and bool(self.separator)


class ScriptWriter(ABC):
    """Writes an environment's scripts for one shell."""

    shell: str  # as shell_syntax names it
    suffix: str
    comment = "#"

    def __init__(self, prefix: PurePath) -> None:
        self.prefix = prefix

    def scripts(self, wanted: Sequence[Variable], retired: Sequence[Variable], *, venv: bool) -> tuple[bytes, bytes]:
        """Return the scripts for activation and deactivation.

        The `retired` variables are no longer set, but may be in a shell that is still open.
        """
        undoing = [line for variable in reversed([*retired, *wanted]) for line in self.undo_lines(variable)]
        setting = [line for variable in wanted for line in self.set_lines(variable)]
        if venv:
            setting += self.leave_undo(undoing)
        return self.encode([*undoing, *setting]), self.encode(undoing)

    @abstractmethod
    def set_lines(self, variable: Variable) -> list[str]:
        """Return the lines that set a variable."""

    @abstractmethod
    def undo_lines(self, variable: Variable) -> list[str]:
        """Return the lines that undo `set_lines`."""

    @abstractmethod
    def leave_undo(self, undoing: list[str]) -> list[str]:
        """Return the lines that leave a venv's `deactivate` the means to undo."""

    def quote(self, text: str) -> str:
        """Return text as the shell needs it in a value."""
        return string_literal(text, self.shell)

    def backup_name(self, variable: Variable) -> str:
        """Return the variable in which the old value waits: after a + if there was one, else as a lone -."""
        return f"_GPUENV_OLD_{variable.name}_{zlib.crc32(bytes(self.prefix)):08X}"

    def encode(self, lines: Sequence[str]) -> bytes:
        """Return the bytes of a script."""
        return "\n".join([f"{self.comment} {HEADER}", *lines, ""]).encode(errors="surrogateescape")


class Posix(ScriptWriter):
    """sh, bash, dash and zsh."""

    shell = "bash"
    suffix = ".sh"

    def set_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        value = self.quote(variable.value)
        backup = self.backup_name(variable)
        if variable.separator:
            lines = [f'export {name}={value}"${{{name}:+{variable.separator}${name}}}"']
        else:
            keep = f'if [ -n "${{{name}+set}}" ]; then export {backup}="+${name}"; else export {backup}=-; fi'
            lines = [keep, f"export {name}={value}"]
        if variable.if_equal:
            other, wanted = variable.if_equal
            lines = [f'if [ "${{{other}-}}" = {self.quote(wanted)} ]; then', *lines, "fi"]
        if variable.if_file:
            lines = [f"if [ -f {self.quote(variable.if_file)} ]; then", *lines, "fi"]
        return lines

    def undo_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        separator = variable.separator
        backup = self.backup_name(variable)
        if not separator:  # the first format had = for +
            cases = f'-) unset {name} ;; ?*) export {name}="${{{backup}#?}}" ;;'
            return [f'case "${{{backup}-}}" in {cases} esac', f"unset {backup}"]
        # Only our own entry is taken out, so what was added meanwhile, or by another environment, stays.
        return [
            f"_gpuenv_own={self.quote(separator + variable.value + separator)}",
            f'_gpuenv_all="{separator}${{{name}-}}{separator}"',
            'case $_gpuenv_all in *"$_gpuenv_own"*)',
            f'    _gpuenv_all="${{_gpuenv_all%%"$_gpuenv_own"*}}{separator}${{_gpuenv_all#*"$_gpuenv_own"}}"',
            f'    _gpuenv_all=${{_gpuenv_all#"{separator}"}}; _gpuenv_all=${{_gpuenv_all%"{separator}"}}',
            f'    if [ -n "$_gpuenv_all" ]; then export {name}="$_gpuenv_all"; else unset {name}; fi',
            "esac",
            "unset _gpuenv_own _gpuenv_all",
        ]

    def leave_undo(self, undoing: list[str]) -> list[str]:
        return ["_GPUENV_UNDO=" + self.quote("\n".join(undoing))]


class Fish(ScriptWriter):
    """fish, which splits and joins the variables whose names end in PATH by itself, so they can be handled as text."""

    shell = "fish"
    suffix = ".fish"

    def set_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        value = self.quote(variable.value)
        backup = self.backup_name(variable)
        if variable.separator:
            prepend = f'set -gx {name} {value}"{variable.separator}${name}"'
            lines = [f'if test -n "${name}"; {prepend}; else; set -gx {name} {value}; end']
        else:
            keep = f'if set -q {name}; set -gx {backup} "+${name}"; else; set -gx {backup} -; end'
            lines = [keep, f"set -gx {name} {value}"]
        if variable.if_equal:
            other, wanted = variable.if_equal
            lines = [f'if test "${other}" = {self.quote(wanted)}', *lines, "end"]
        if variable.if_file:
            lines = [f"if test -f {self.quote(variable.if_file)}", *lines, "end"]
        return lines

    def undo_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        separator = variable.separator
        backup = self.backup_name(variable)
        if not separator:
            restore = f'set -gx {name} (string sub -s 2 -- "${backup}" | string collect; or echo)'
            return [
                f"if set -q {backup}",
                f'if test "${backup}" = -; set -eg {name}; else; {restore}; end',
                f"set -eg {backup}",
                "end",
            ]
        entry = self.quote(separator + variable.value + separator)
        return [
            f'if set -l rest (string replace -- {entry} "{separator}" "{separator}${name}{separator}")',
            f"set rest (string replace -ra -- '^{separator}|{separator}$' '' \"$rest\")",
            f'if test -n "$rest"; set -gx {name} "$rest"; else; set -eg {name}; end',
            "end",
        ]

    def leave_undo(self, undoing: list[str]) -> list[str]:
        return ["function _gpuenv_undo", *undoing, "end"]


class Csh(ScriptWriter):
    """csh and tcsh, which cannot cut text, so a list other than PATH gets its old value back as a whole."""

    shell = "csh"
    suffix = ".csh"

    def set_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        value = self.quote(variable.value)
        backup = self.backup_name(variable)
        if variable.is_path_entry:
            return [f'setenv PATH {value}":$PATH:q"']
        lines = [f"set _gpuenv_new = {value}", f"setenv {backup} -"]
        lines += [f"if ( $?{name} ) then", f'setenv {backup} "+${{{name}:q}}"']
        if variable.separator:
            lines.append(f'if ( "${{{name}:q}}" != "" ) set _gpuenv_new = {value}"{variable.separator}${{{name}:q}}"')
        lines += ["endif", f'setenv {name} "$_gpuenv_new:q"', "unset _gpuenv_new"]
        if variable.if_equal:
            other, wanted = variable.if_equal
            if_equal = f'if ( "x${{{other}:q}}" == x{self.quote(wanted)} ) then'
            lines = [f"if ( $?{other} ) then", if_equal, *lines, "endif", "endif"]
        if variable.if_file:
            lines = [f"if ( -f {self.quote(variable.if_file)} ) then", *lines, "endif"]
        return lines

    def undo_lines(self, variable: Variable) -> list[str]:
        if variable.is_path_entry:
            is_foreign = " && ".join(f'"$_gpuenv_one:q" != {self.quote(own)}' for own in variable.value.split(":"))
            return [
                "set _gpuenv_rest = ()",
                "foreach _gpuenv_one ( $path:q )",
                f"if ( {is_foreign} ) set _gpuenv_rest = ( $_gpuenv_rest:q $_gpuenv_one:q )",
                "end",
                "set path = ( $_gpuenv_rest:q )",
                "unset _gpuenv_rest _gpuenv_one",
            ]
        backup = self.backup_name(variable)
        return [
            f"if ( $?{backup} ) then",
            f"unsetenv {variable.name}",
            f'if ( "x${backup}:q" != x- ) setenv {variable.name} "${backup}:s/+//:q"',
            f"unsetenv {backup}",
            "endif",
        ]

    def leave_undo(self, undoing: list[str]) -> list[str]:
        return [f"set _gpuenv_undo = {self.quote(str(self.prefix / 'etc/gpuenv/deactivate.d/gpuenv.csh'))}"]


class PowerShell(ScriptWriter):
    """Windows PowerShell and pwsh."""

    shell = "powershell"
    suffix = ".ps1"

    def set_lines(self, variable: Variable) -> list[str]:
        name = f"$env:{variable.name}"
        value = self.quote(variable.value)
        backup = f"$env:{self.backup_name(variable)}"
        if variable.separator:
            line = f"{name} = {value} + $(if ({name}) {{ '{variable.separator}' + {name} }})"
        else:
            line = f"{backup} = $(if ($null -ne {name}) {{ '+' + {name} }} else {{ '-' }}); {name} = {value}"
        if variable.if_equal:
            other, wanted = variable.if_equal
            line = f"if ($env:{other} -ceq {self.quote(wanted)}) {{ {line} }}"
        if variable.if_file:
            line = f"if (Test-Path -LiteralPath {self.quote(variable.if_file)}) {{ {line} }}"
        return [line]

    def undo_lines(self, variable: Variable) -> list[str]:
        name = f"$env:{variable.name}"
        separator = variable.separator
        backup = f"$env:{self.backup_name(variable)}"
        if not separator:
            restore = f"if ({backup} -eq '-') {{ {name} = $null }} else {{ {name} = {backup}.Substring(1) }}"
            return [f"if ({backup}) {{ {restore}; {backup} = $null }}"]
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

    def leave_undo(self, undoing: list[str]) -> list[str]:
        return ["function global:_gpuenv_undo {", *undoing, "}"]

    def encode(self, lines: Sequence[str]) -> bytes:
        """Add a byte order mark, without which Windows PowerShell reads a script in the legacy code page."""
        return "\ufeff".encode() + super().encode(lines)


class Batch(ScriptWriter):
    """cmd, whose text substitution fails on = and %, so a list other than PATH gets its old value back as a whole.

    It reads a script in the console's code page, so the prefix is never spelt out, but found from the script's place.
    """

    shell = "cmd"
    suffix = ".bat"
    comment = "@rem"

    def quote(self, text: str) -> str:
        """Return text as it goes between double quotes, with a variable in place of the prefix."""
        return "%_gpuenv_prefix%".join(escape_for_batch(part) for part in text.split(str(self.prefix)))

    def set_lines(self, variable: Variable) -> list[str]:
        name = variable.name
        value = self.quote(variable.value)
        keep = f'set "{self.backup_name(variable)}=+%{name}%"'
        if variable.is_path_entry:
            commands = [f'set "PATH={value};%PATH%"']
        elif variable.separator:
            prepend = f'if defined {name} set "{name}={value}{variable.separator}%{name}%"'
            commands = [keep, prepend, f'if not defined {name} set "{name}={value}"']
        else:
            commands = [keep, f'set "{name}={value}"']
        conditions = ""
        if variable.if_file:
            conditions += f'if exist "{self.quote(variable.if_file)}" '
        if variable.if_equal:
            other, wanted = variable.if_equal
            conditions += f'if "%{other}%"=="{self.quote(wanted)}" '
        return [f"@{conditions}{command}" for command in commands]

    def undo_lines(self, variable: Variable) -> list[str]:
        if variable.is_path_entry:
            if "=" in variable.value or "%" in variable.value:
                return []
            return [f'@call set "PATH=%%PATH:{self.quote(variable.value)};=%%"']
        backup = self.backup_name(variable)
        # A part of a variable that is not defined expands to rubbish, even in a line that is not run.
        return [
            '@set "_gpuenv_old=-"',
            f'@if defined {backup} set "_gpuenv_old=%{backup}%"',
            f'@if defined {backup} set "{variable.name}=%_gpuenv_old:~1%"',
            f'@set "{backup}="',
        ]

    def leave_undo(self, undoing: list[str]) -> list[str]:
        return [r'@set "_GPUENV_UNDO_BAT=%_gpuenv_prefix%\etc\gpuenv\deactivate.d\gpuenv.bat"']

    def encode(self, lines: Sequence[str]) -> bytes:
        """Add the lines that find the prefix and tidy up, and switch to UTF-8 for a script that needs it."""
        lines = [r'@for %%i in ("%~dp0..\..\..") do @set "_gpuenv_prefix=%%~fi"', *lines]
        if not all(line.isascii() for line in lines):
            chcp = r'"%SystemRoot%\System32\chcp.com"'
            save_page = f"""@for /f "tokens=2 delims=:." %%a in ('{chcp}') do @set "_gpuenv_page=%%a\""""
            restore_page = [f"@{chcp} %_gpuenv_page% > nul", '@set "_gpuenv_page="']
            lines = [save_page, f"@{chcp} 65001 > nul", *lines, *restore_page]
        lines += ['@set "_gpuenv_prefix="', '@set "_gpuenv_old="']
        # In a .bat file, removing a variable that is not defined can leave an error level, which conda would report.
        return super().encode([*lines, "@exit /b 0"]).replace(b"\n", b"\r\n")
