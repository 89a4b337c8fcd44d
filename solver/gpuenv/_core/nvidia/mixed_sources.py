"""Rules for a wheel beside a conda build. They go together only on one copy of CUDA, which is conda's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, Finding, matches, parse_version
from gpuenv._core.nvidia.package_names import LAST_CUDATOOLKIT, is_library_wheel
from gpuenv._core.runtime_requirements import runtime_requirements

MIXED = "mixed-sources"
KEEP_APART = "Should they clash in one process, give each an environment of its own."


def may_mix(build: Build, facts: Facts) -> bool:
    """Tell whether a build can lend conda's cudatoolkit, or borrow it. That has every library that a wheel needs."""
    if build.cuda_major is None or build.cuda_major > LAST_CUDATOOLKIT:
        return False
    return build.source == "conda" or runtime_requirements(build, facts).toolkit is not None


def is_mixed(builds: Sequence[Build]) -> bool:
    """Tell whether some of the CUDA builds are from conda and others are wheels."""
    from_conda = [build.source == "conda" for build in builds if not build.is_cpu]
    return any(from_conda) and not all(from_conda)


def judge_mixed(lender: Build, wheel: Build, facts: Facts) -> Finding:
    """Judge a wheel that would have to borrow its CUDA from the conda build `lender`."""
    toolkit = runtime_requirements(wheel, facts).toolkit
    if not (lender.cuda and wheel.cuda):
        message = (
            f"{lender.release} is from conda and {wheel.release} is a wheel; gpuenv takes frameworks from one source."
        )
    elif not (toolkit and may_mix(lender, facts) and may_mix(wheel, facts)):
        message = f"{lender.release} and {wheel.release} would bring CUDA from both conda and wheels."
    # Some wheels refuse a CUDA older than their own, and a conda build gets none older than its own.
    elif not matches(lender.cuda, toolkit) or parse_version(lender.cuda) < parse_version(wheel.cuda):
        message = (
            f"{wheel.release} is a wheel for CUDA {wheel.cuda}, "
            f"and conda's {lender.release} is built for {lender.cuda}."
        )
    else:
        message = f"{wheel.release} is a wheel, and borrows CUDA from a conda build. Their publishers do not test that."
        return Finding(MIXED, "warning", message, KEEP_APART)
    return Finding("package-conflict", "error", message)


def judge_second_copy(builds: Sequence[Build], wheels: Iterable[str], facts: Facts) -> Iterator[Finding]:
    """Report a wheel of a CUDA library beside builds that share conda's. `wheels` names those of the environment."""
    libraries = [name for name in wheels if is_library_wheel(name)]
    if libraries and is_mixed(builds) and all(may_mix(build, facts) for build in builds):
        message = (
            f"{min(libraries)} would bring CUDA from wheels, beside conda's. "
            "Leave it out, or take the package that requires it from conda."
        )
        yield Finding("package-conflict", "error", message)
