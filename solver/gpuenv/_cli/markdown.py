"""A report for a bug tracker, without the user's name or tokens."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpuenv import __version__
from gpuenv._base.index_config import redact
from gpuenv._core.model import Finding, verdict_of
from gpuenv._doctor.model import as_fault

_LABELS = {"error": "Error", "warning": "Caveat", "info": "Note"}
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
_NOBODY = {"root", "user", "users", "public", "shared", "default"}


def _own_names() -> set[str]:
    names = {
        os.path.basename(os.path.expanduser("~")),
        *(os.environ.get(v, "") for v in ("USER", "USERNAME", "LOGNAME")),
    }
    with suppress(OSError, KeyError, ImportError):
        names.add(getpass.getuser())
    return names


def scrub(text: str) -> str:
    """Names are learnt from the home folders in the text, and then removed wherever else they stand as a word."""
    names = {*_own_names(), *(found[2] or found[4] for found in _HOME.finditer(text))}
    text = _ASSIGNED.sub(r"\1REMOVED", redact(text))
    for pattern in _SECRETS:
        text = re.sub(pattern, "REMOVED", text, flags=re.MULTILINE)
    text = _HOME.sub(lambda found: f"{found[1] or found[3]}USER", text)
    words = sorted((name for name in names if len(name) > 2 and name.lower() not in _NOBODY), key=len, reverse=True)
    return (
        re.sub(rf"(?i)(?<![^\W_])(?:{'|'.join(map(re.escape, words[:200]))})(?![^\W_])", "USER", text)
        if words
        else text
    )


def _prose(text: str) -> str:
    return re.sub(r"([\\`*<\[|]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _block(lines: Sequence[str]) -> Iterator[str]:
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    yield from (fence, *lines, fence, "") if lines else ()


def render(facts: Sequence[tuple[str, str]], findings: Sequence[Finding]) -> str:
    """`facts` are the labelled lines that describe what was examined."""
    faults = list(map(as_fault, findings))
    texts = [
        *(text for _, text in facts),
        *(text for f in faults for text in (f.message, *f.evidence, *(effect.message for effect in f.consequences))),
        *(text for found in faults for way in found.remedies for text in (way.text, *way.commands)),
    ]
    # All in one go, so that a name seen in one place is known in the others; and before escapes break it up.
    clean = dict(zip(texts, scrub("\n".join(" ".join(text.splitlines()) for text in texts)).split("\n"), strict=False))
    lines = [f"## gpuenv doctor: {verdict_of(findings)}", "", "| | |", "|---|---|", f"| gpuenv | {__version__} |"]
    lines += [*(f"| {label} | {_prose(clean[text])} |" for label, text in facts), ""]
    for found in faults:
        lines += [f"### {_LABELS[found.severity]}: `{found.code}`", "", _prose(clean[found.message]), ""]
        lines += _block([clean[text] for text in found.evidence])
        lines += [
            line for effect in found.consequences for line in (f"- As a result: {_prose(clean[effect.message])}", "")
        ]
        for number, way in enumerate(found.remedies):
            lines += [f"**{'Or' if number else 'Fix'}:** {_prose(clean[way.text])}", ""]
            lines += _block([clean[command] for command in way.commands])
    return "\n".join(lines)
