"""Quoting words, and writing commands and assignments, for bash, fish, csh, PowerShell and cmd.

A shell is named "bash" (which stands for every POSIX shell), "fish", "csh", "powershell" or "cmd". The value of a
variable is plain text, apart from what `reference` marks as the name of another variable.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

SHELLS = ("bash", "cmd", "powershell")  # those for which whole scripts are written
_MARK = "\0"  # which no path or argument can hold
_BARE_ON_WINDOWS = re.compile(r"[\w./:=+\\-]+")
_SPLIT_BY_POWERSHELL = re.compile(r"-[^-]*[.:]")  # as -DA=1.2 is, at its dot


def shell_in_use(system: str, variables: Mapping[str, str]) -> str:
    """Return the shell that a user has, from their system ("win" or another) and their variables."""
    if system == "win":
        return "cmd" if "PROMPT" in variables else "powershell"  # cmd always sets it
    program = os.path.basename(variables.get("SHELL", "sh"))
    if program.endswith("csh"):
        return "csh"
    return "fish" if program == "fish" else "bash"


def string_literal(text: str, shell: str) -> str:
    """Return text as a string in which the shell expands nothing. In cmd, `%NAME%` is expanded even so."""
    if shell == "powershell":  # which also takes the typographic single quotes for its own
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    if shell == "fish":
        return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"
    if shell == "csh":
        return "'" + re.sub("[!\n]", r"\\\g<0>", text.replace("'", "'\\''")) + "'"
    if shell == "cmd":
        return f'"{text}"'
    return shlex.quote(text)


def quote(word: str | PurePath, shell: str) -> str:
    """Return a word as one argument of a command, in quotes only if it needs them."""
    text = str(word)
    if shell == "powershell" and _SPLIT_BY_POWERSHELL.match(text):
        is_bare = False
    elif shell in ("cmd", "powershell"):
        is_bare = _BARE_ON_WINDOWS.fullmatch(text) is not None
    else:
        is_bare = shlex.quote(text) == text
    return text if is_bare else string_literal(text, shell)


def escape_for_batch(text: str) -> str:
    """Return text with its percent signs doubled, as a batch file needs them and cmd's prompt does not."""
    return text.replace("%", "%%")


def command_line(words: Iterable[str | PurePath], shell: str) -> str:
    """Return a command as it is typed at the shell's prompt."""
    line = " ".join(quote(word, shell) for word in words)
    if shell == "powershell" and line.startswith("'"):  # alone, a quoted program is only a string
        return f"& {line}"
    return line


def command(words: Sequence[str], shell: str) -> str:
    """Return a command as a line of a script."""
    if shell != "cmd":
        return command_line(words, shell)
    program, *arguments = words
    return escape_for_batch(command_line([program.replace("/", "\\"), *arguments], shell))


def comment(text: str, shell: str) -> str:
    """Return text as a comment on one line."""
    line = " ".join(text.split())
    if shell == "cmd":  # which acts on these signs even in a comment
        return "rem " + re.sub(r"[%^&|<>]", " ", line)
    return f"# {line}"


def reference(name: str) -> str:
    """Return the mark that stands for another variable inside a value."""
    return f"{_MARK}{name}{_MARK}"


def _pieces(value: str) -> Iterator[tuple[str, bool]]:
    """Yield each piece of a value, and whether it is the name of a variable."""
    for index, piece in enumerate(value.split(_MARK)):
        if piece:
            yield piece, index % 2 == 1


def _expansion(name: str, shell: str) -> str:
    if shell == "cmd":
        return f"%{name}%"
    return f"$env:{name}" if shell == "powershell" else f"${name}"


def plain(value: str, shell: str) -> str:
    """Return a value without quotes, for reading and for JSON."""
    return "".join(_expansion(piece, shell) if is_name else piece for piece, is_name in _pieces(value))


def assignment(name: str, value: str, shell: str, *, in_script: bool = True) -> str:
    """Return the line that sets a variable. Only cmd needs to know whether it is for a script or for the prompt."""
    if shell == "cmd":
        text = plain(escape_for_batch(value) if in_script else value, shell)
        return f'set "{name}={text}"'
    quote_text = string_literal if shell == "powershell" else quote
    pieces = []
    for piece, is_name in _pieces(value):
        pieces.append(f'"{_expansion(piece, shell)}"' if is_name else quote_text(piece, shell))
    if shell == "powershell":
        return f"$env:{name} = " + (" + ".join(pieces) or "''")
    if shell == "csh":
        return f"setenv {name} {''.join(pieces)}"
    return f"export {name}={''.join(pieces)}"


def prepending(name: str, value: str, separator: str, shell: str) -> str:
    """Return the line, for the prompt, that puts a value in front of the list that a variable holds."""
    if shell == "cmd":
        return assignment(name, value + separator + reference(name), shell, in_script=False)
    if shell == "powershell":
        return f"{assignment(name, value + separator, shell)} + $env:{name}"
    return f'{assignment(name, value, shell)}"{separator}${name}"'


def removal(name: str, shell: str) -> str:
    """Return the line that removes a variable."""
    if shell in ("cmd", "powershell"):  # an empty value removes it there
        return assignment(name, "", shell)
    remove = {"bash": "unset", "fish": "set -e", "csh": "unsetenv"}[shell]
    return f"{remove} {name}"
