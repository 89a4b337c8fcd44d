"""Turning what mamba and micromamba print into errors with fields.

They explain a failure in English only. This is the one module that knows their wording, and its tests run both.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import Causes, GpuenvError, InputError
from gpuenv._base.index_config import redact
from gpuenv._resolve.conda.backends import RefusedAfterFailedDownload, refused, unreachable

_UNSOLVABLE = "Could not solve for environment specs"
# A line of libmamba's tree of problems: a package, and what is said of it.
_BRANCH = re.compile(r"(?m)[├└]─ (?:\S*::)?([\w.+-]+)(.*)$")
_RETRIES = 3  # mamba's, for one download
# mamba gives its advice for a broken installation after any failure, and warns of scripts in every run.
_BOILERPLATE = r"this message repeatedly|mamba clean --all|continue to meet|issue tracker|libmamba Security Warning"
_FAILED_DOWNLOAD = "libmamba Failed to download package"
_LINES_IN_ERROR = 12


def log_text(stderr: str, answer: Mapping[str, Any]) -> str:
    """Return what a run logged. Some releases write it to standard error, and others into their JSON answer."""
    messages = [str(entry.get("message", "")) for entry in answer.get("log_history", ())]
    return re.sub(r"(?m)^(critical|error) +libmamba ", "", "\n".join([stderr, *messages])).strip()


def is_unsolvable(log: str, answer: Mapping[str, Any]) -> bool:
    """Tell whether a run failed because its specs have no solution."""
    return bool(answer.get("solver_problems")) or _UNSOLVABLE in log


def problem_tree(log: str) -> str:
    """Return the solver's explanation without the warnings before it and the refrain around it, or "" if none."""
    return log.partition(_UNSOLVABLE)[2].replace(_UNSOLVABLE, "").strip()


def solve_failure(specs: Sequence[str], log: str, answer: Mapping[str, Any]) -> GpuenvError:
    """Return the error for specs that have no solution."""
    tree = problem_tree(log)
    causes = _causes(tree)
    explanation = tree.replace("\n    ", "\n") or "\n".join(answer.get("solver_problems", ())) or _UNSOLVABLE
    refusal = refused(specs, causes, explanation)
    if (causes.missing or causes.missing_dependencies) and log.count("Retrying in") >= _RETRIES:
        return RefusedAfterFailedDownload(refusal.message, causes=causes)
    return refusal


def other_failure(program: str, status: int, log: str) -> GpuenvError:
    """Return the error for a run that failed before any solve: on a spec, or on a channel."""
    is_about_an_index = "json.exception" in log
    if re.search(r"MatchSpec|pars(e|ing)", log) and not is_about_an_index:
        return InputError(f"{program} rejects the request: {redact(log)}")
    reason = log.partition("If you run into this error")[0]
    index = re.search(r"(https?://[^\s'\"\[\]]+)/[\w-]+/repodata", redact(reason))
    where = anonymous(index[1]) if index else None
    return unreachable(reason or f"{program} ended with status {status}", where=where)


def error_tail(output: str) -> str:
    """Return the last lines of any installer's output, without what mamba prints beside the cause of a failure."""
    output = output.rpartition("Transaction starting\n")[2]  # before it, mamba lists the packages
    if _FAILED_DOWNLOAD in output:
        # While mamba gives up, the threads that it leaves running call sound files corrupt.
        messages = re.split(r"(?m)^(?=\w+ +libmamba )", output)
        output = "".join(text for text in messages if _FAILED_DOWNLOAD in text or not text.startswith("error "))
    lines = [line for line in output.splitlines() if not re.search(_BOILERPLATE, line)]
    return "\n".join(lines[-_LINES_IN_ERROR:])


def _causes(tree: str) -> Causes:
    """Return the causes in libmamba's tree of problems."""
    last_mention: dict[str, int] = {}
    missing, missing_dependencies = set(), set()
    for position, (written_name, remark) in enumerate(_BRANCH.findall(tree)):
        name = canonicalize_name(written_name)
        last_mention[name] = position
        if "which does not exist" in remark:
            missing_dependencies.add(name)
        elif "does not exist" in remark:
            missing.add(name)
    return Causes(
        conflicting=tuple(sorted(last_mention, key=last_mention.__getitem__)),
        missing=frozenset(missing),
        missing_dependencies=frozenset(missing_dependencies),
    )
