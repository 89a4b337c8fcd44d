"""Carrying the user's comments from one version of a lock's file to the next."""

from __future__ import annotations

import re

_OWN_COMMENT = re.compile(
    r"# Written by gpuenv|# gpuenv format \d|# On a machine without the GPU, first set|#   gpuenv create --file"
)
# A package, a channel or a key at the top of the file.
_SUBJECT = re.compile(r"""\s*- (?:name: )?['"]?((?:-e )?[^\s='"]+)|(\w+):""")


def _subject(line: str) -> str | None:
    found = _SUBJECT.match(line)
    if found is None:
        return None
    return found[1] or f"{found[2]}:"


def _is_users_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not _OWN_COMMENT.match(line)


def has_comments(text: str) -> bool:
    """Tell whether the user has added a comment line."""
    return any(_is_users_comment(line) for line in text.split("\n"))


def with_comments(new: str, old: str) -> str:
    """Return `new` with the user's comment lines of `old`, each above what it stood above.

    A comment whose package is gone stands above the next one that is still there.
    """
    lines = new.splitlines()
    subjects = {_subject(line) for line in lines} - {None}
    above: dict[str | None, list[str]] = {}
    waiting: list[str] = []
    for line in old.split("\n"):
        if _is_users_comment(line):
            waiting.append(line)
        elif waiting and _subject(line) in subjects:
            above.setdefault(_subject(line), []).extend(waiting)
            waiting = []
    merged = []
    for line in lines:
        merged += above.pop(_subject(line), [])
        merged.append(line)
    return "\n".join([*merged, *waiting, ""])
