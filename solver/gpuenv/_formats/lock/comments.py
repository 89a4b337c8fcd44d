"""Carrying the user's comments from one version of a lock's file to the next."""

from __future__ import annotations

import re

_OWN_COMMENT = re.compile(
    r"# Written by gpuenv|# gpuenv format \d|# On a machine without the GPU, first set|#   gpuenv create --file"
)
# A package, a channel or a key at the top of the file.
_SUBJECT = re.compile(r"""\s*- (?:name: )?['"]?((?:-e )?[^\s='"]+)|(\w+):""")
_QUOTED_VALUE = re.compile(r"""\s*(?:- )?(?:\w+: )?(?:'(?:[^']|'')*'|"(?:[^"\\]|\\.)*")""")
_COMMENT = re.compile(r"(?:^|\s)#")


def _subject(line: str) -> str | None:
    """Return the package, channel or top key that a line starts, by which it is found again in the next version."""
    found = _SUBJECT.match(line)
    if found is None:
        return None
    return found[1] or f"{found[2]}:"


def split_comment(line: str) -> tuple[str, str]:
    """Split a line of YAML into its content and its comment, either of which may be empty."""
    quoted = _QUOTED_VALUE.match(line)
    comment = _COMMENT.search(line, quoted.end() if quoted else 0)
    if comment is None:
        return line, ""
    return line[: comment.start()], line[comment.start() :].strip()


def _users_comment(line: str) -> str | None:
    """Return the user's comment on a line, as a line of its own with the same indent."""
    comment = split_comment(line)[1]
    if not comment or _OWN_COMMENT.match(comment):
        return None
    return line[: len(line) - len(line.lstrip())] + comment


def has_comments(text: str) -> bool:
    """Tell whether the user has added a comment."""
    return any(_users_comment(line) for line in text.split("\n"))


def with_comments(new: str, old: str) -> str:
    """Return `new` with the user's comments of `old`, each placed above the entry that it belonged to.

    A comment whose package is gone stands above the next one that is still there.
    """
    lines = new.splitlines()
    subjects = {_subject(line) for line in lines} - {None}
    above: dict[str | None, list[str]] = {}
    waiting: list[str] = []  # comments whose subject is still to come
    for line in old.split("\n"):
        if comment := _users_comment(line):
            waiting.append(comment)
        if waiting and _subject(line) in subjects:
            above.setdefault(_subject(line), []).extend(waiting)
            waiting = []
    merged = []
    for line in lines:
        merged += above.pop(_subject(line), [])
        merged.append(line)
    return "\n".join([*merged, *waiting, ""])
