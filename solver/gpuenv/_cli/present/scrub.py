"""Taking user names and tokens out of a text that is meant for a bug tracker."""

from __future__ import annotations

import getpass
import os
import re
from contextlib import suppress

from gpuenv._base.index_config import redact

# A Windows user's name may hold spaces, so there it runs to the next separator if one follows soon.
_HOME = re.compile(
    r"""(?ix) ((?:[\\/]Users|Documents[ ]and[ ]Settings)[\\/]+) ([^\\/\n"':;]{1,40}(?=[\\/])|[^\\/\s"':;]+)
    | (/(?:home\d*|homes|u|users?|scratch|media)/) ([^/\s"':;]+)"""
)
_SECRETS = (
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[a-z]-|nvapi-|AKIA|ASIA|AIza)[\w-]{12,}",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    # An address, or a prompt's user and machine. A versioned symbol looks much the same.
    r"(?<![\w.+-])[\w.+-]{1,64}@(?!lib|[A-Z]+_)[A-Za-z][\w-]*(?:\.[\w-]+)*(?=[:\s>)]|$)",
)
_ASSIGNED = re.compile(
    r"""(?i)((?:token|secret|passw(?:or)?d|(?:api|access|private)[_-]?key|credentials?)\w{0,20}["']?(?:\s{0,3}[=:]\s{0,3})["']?
    |--(?:token|password|api-key)[ ]|\b(?:Bearer|Basic)[ ])[^\s"',;]+""",
    re.VERBOSE,
)
_COMMON_NAMES = {"root", "user", "users", "public", "shared", "default"}
_MAX_NAMES = 200


def _own_names() -> set[str]:
    """Return the names by which this machine knows the user."""
    names = {os.path.basename(os.path.expanduser("~"))}
    names.update(os.environ.get(variable, "") for variable in ("USER", "USERNAME", "LOGNAME"))
    with suppress(OSError, KeyError, ImportError):
        names.add(getpass.getuser())
    return names


def scrub(text: str) -> str:
    """Replace secrets by REMOVED and user names by USER.

    Names are learnt from the home folders in the text, and then replaced wherever else they stand as a word.
    """
    names = _own_names() | {home[2] or home[4] for home in _HOME.finditer(text)}
    text = _ASSIGNED.sub(r"\1REMOVED", redact(text))
    for pattern in _SECRETS:
        text = re.sub(pattern, "REMOVED", text, flags=re.MULTILINE)
    text = _HOME.sub(lambda home: f"{home[1] or home[3]}USER", text)
    personal = [name for name in names if len(name) > 2 and name.lower() not in _COMMON_NAMES]
    if not personal:
        return text
    longest_first = sorted(personal, key=len, reverse=True)[:_MAX_NAMES]
    return re.sub(rf"(?i)(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])", "USER", text)
