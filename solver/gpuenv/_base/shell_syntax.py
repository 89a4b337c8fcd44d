"""Variables and commands in the syntax of bash, cmd or PowerShell. Pure.

A value is plain text, apart from what `reference` marks as the name of another variable.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

SHELLS = ("bash", "cmd", "powershell")
_MARK = "\0"  # which no path or argument can hold


def reference(name: str) -> str:
    return f"{_MARK}{name}{_MARK}"


def _parts(value: str) -> Iterator[tuple[str, bool]]:
    """Each piece, with whether it names a variable."""
    return ((part, bool(index % 2)) for index, part in enumerate(value.split(_MARK)) if part)


def _single_quoted(text: str) -> str:
    """PowerShell also takes the typographic quotes for its own."""
    return "'" + re.sub("['\u2018-\u201b]", lambda found: found[0] * 2, text) + "'"


def plain(value: str, shell: str) -> str:
    """For reading, and for JSON: unquoted."""
    form = {"bash": "${}", "cmd": "%{}%", "powershell": "$env:{}"}[shell]
    return "".join(form.format(part) if named else part for part, named in _parts(value))


def assignment(name: str, value: str, shell: str) -> str:
    parts = list(_parts(value))
    if shell == "cmd":
        text = "".join(f"%{part}%" if named else part.replace("%", "%%") for part, named in parts)
        return f'set "{name}={text}"'
    if shell == "powershell":
        return f"$env:{name} = " + " + ".join(
            f'"$env:{part}"' if named else _single_quoted(part) for part, named in parts
        )
    return f"export {name}=" + "".join(f'"${part}"' if named else shlex.quote(part) for part, named in parts)


def command(words: Sequence[str], shell: str) -> str:
    if shell == "bash":
        return shlex.join(words)
    program, *arguments = words
    if shell == "cmd":
        quoted = [word if re.fullmatch(r"[\w./:=+\\-]+", word) else f'"{word}"' for word in arguments]
        return " ".join([program.replace("/", "\\"), *quoted]).replace("%", "%%")
    # PowerShell splits an argument such as -DA=1.2 at its dot, unless it is quoted.
    bare = r"(?!-[^-]*[.:])[\w./:=+\\-]+"
    return " ".join([program, *(word if re.fullmatch(bare, word) else _single_quoted(word) for word in arguments)])


def comment(text: str, shell: str) -> str:
    if shell == "cmd":
        return "rem " + re.sub(r"[%^&|<>]", " ", " ".join(text.split()))
    return f"# {' '.join(text.split())}"
