"""Resolving with build tools: each way of supplying them in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Refused
from gpuenv._catalog.toolchain.packages import Tooling
from gpuenv._core.lock import Package
from gpuenv._core.model import Finding
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._resolve.resolvers import Resolvers


def with_tools(
    toolings: Sequence[Tooling], stack: Stack, python: str, request: Request, resolvers: Resolvers
) -> tuple[list[Package], tuple[Finding, ...]]:
    """A tool that the request names itself is taken as it is asked for there."""
    named = set(map(conda_name, (*request.conda, *request.pip)))
    refusals: list[Refused] = []
    waiting = list(toolings)
    while waiting:
        tooling = waiting.pop(0)
        conda, pip = ([s for s in specs if conda_name(s) not in named] for specs in (tooling.conda, tooling.pypi))
        asked = replace(request, conda=(*request.conda, *conda), pip=(*request.pip, *pip))
        left_out = {name: version for name, version in tooling.left_out.items() if name not in named}
        try:
            return resolvers.resolve(stack, python, asked, left_out), tooling.findings
        except Refused as refusal:
            if not refusals and toolings[1:]:
                resolvers.resolve(stack, python, request)  # if the tools are not to blame, no others will help
            refusals.append(refusal)
            # A solver names what it could install before what it could not.
            spare = {str(canonicalize_name(conda_name(spec))): spec for spec in conda if spec in tooling.spare}
            blamed = [spare[name] for name in refusal.causes.conflicting if name in spare]
            if blamed:
                waiting.insert(0, tooling.without(blamed[-1]))
    # The last way asks for the least, so what it lacks is truly lacking.
    raise refusals[-1]
