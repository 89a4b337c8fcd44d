"""Asking before something is changed."""

from __future__ import annotations

import sys

from gpuenv._base.errors import GpuenvError, InputError
from gpuenv._cli.report import Session


class _Declined(GpuenvError):
    code = "declined"


def confirm(session: Session, *, by_default: bool) -> None:
    """Ask whether to go on, and raise unless the answer is yes."""
    print(f"Proceed? {'[Y/n]' if by_default else '[y/N]'} ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print(file=sys.stderr)
        raise InputError("This needs confirming, and there is nobody to ask.", "Add --yes.")
    if answer.strip().lower() not in ("y", "yes", *([""] if by_default else [])):
        raise _Declined(f"Declined. {session.nothing_changed}")
