"""A wheel beside a conda build. They go together only on one copy of CUDA, which is conda's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, Finding, major, matches, parse_version
from gpuenv._core.runtime_requirements import runtime_requirements

MIXED = "mixed-sources"
KEEP_APART = "Should they clash in one process, give each an environment of its own."
LAST_CUDATOOLKIT = 11  # until this CUDA, one conda package holds every library that a wheel could ask for
_LIBRARY_WHEEL = re.compile(r"nvidia-(cu(blas|dnn|fft|rand|solver|sparse)|cuda-(cupti|nvrtc|runtime)|nccl)(-cu\d+)?")


def may_mix(build: Build, facts: Facts) -> bool:
    """Whether it can lend conda's cudatoolkit, or borrow it."""
    has_toolkit = build.cuda is not None and major(build.cuda) <= LAST_CUDATOOLKIT
    return has_toolkit and (build.source == "conda" or runtime_requirements(build, facts).toolkit is not None)


def is_mixed(builds: Sequence[Build]) -> bool:
    return len({build.source == "conda" for build in builds if build.cuda}) > 1


def judge_mixed(lender: Build, wheel: Build, facts: Facts) -> Finding:
    one, other = (f"{build.framework} {build.version}" for build in (lender, wheel))
    toolkit = runtime_requirements(wheel, facts).toolkit
    if not (lender.cuda and wheel.cuda):
        message = f"{one} is from conda and {other} is a wheel; gpuenv takes frameworks from one source."
    elif not (toolkit and may_mix(lender, facts) and may_mix(wheel, facts)):
        message = f"{one} and {other} would bring CUDA from both conda and wheels."
    # Some wheels refuse a CUDA older than their own, and a conda build gets none older than its own.
    elif not matches(lender.cuda, toolkit) or parse_version(lender.cuda) < parse_version(wheel.cuda):
        message = f"{other} is a wheel for CUDA {wheel.cuda}, and conda's {one} is built for {lender.cuda}."
    else:
        message = f"{other} is a wheel, and borrows CUDA from a conda build. Their publishers do not test that."
        return Finding(MIXED, "warning", message, KEEP_APART)
    return Finding("package-conflict", "error", message)


def judge_second_copy(builds: Sequence[Build], wheels: Iterable[str], facts: Facts) -> Iterator[Finding]:
    """`wheels` names those of the environment."""
    copy = min(filter(_LIBRARY_WHEEL.fullmatch, wheels), default=None)
    if copy and is_mixed(builds) and all(may_mix(build, facts) for build in builds):
        way_out = "Leave it out, or take the package that requires it from conda."
        yield Finding("package-conflict", "error", f"{copy} would bring CUDA from wheels, beside conda's. {way_out}")
