"""Supplying CUDA and cuDNN to wheels that bring none, from conda's toolkit or from NVIDIA's wheels. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, major, matches
from gpuenv._core.nvidia.mixed_sources import LAST_CUDATOOLKIT, is_mixed
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements

_FIRST_WHEELS = "11.8"  # NVIDIA's cuda-toolkit wheels start here
_LAST_SUFFIXED = 12  # later wheels do not have their CUDA major in their names
# The components whose wheel is not named nvidia-COMPONENT. Their versions follow the toolkit's.
_CORE_WHEELS = {"cudart": "cuda-runtime", "cupti": "cuda-cupti", "nvcc": "cuda-nvcc", "nvrtc": "cuda-nvrtc"}


@dataclass(frozen=True)
class Runtime:
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # wheels that count as present, with their versions


def _for_conda(specifier: str) -> str:
    """conda writes `==8.*` as `8.*`."""
    return ",".join(part.removeprefix("==") if part.endswith("*") else part for part in specifier.split(","))


def _toolkit_wheels(components: Sequence[str], toolkit: str, line: int, pinned: set[str] | None) -> list[str]:
    """`pinned` names the wheels that other builds ask for themselves; None if there are no such builds.

    cuda-toolkit pins one coherent set, and the pins of a framework such as torch often match none of its releases.
    """
    suffix = f"-cu{line}" if line <= _LAST_SUFFIXED else ""
    names = {part: f"nvidia-{_CORE_WHEELS.get(part, part)}{suffix}" for part in components}
    if pinned is None or "cuda-toolkit" in pinned:
        return [f"cuda-toolkit[{','.join(part for part in components if names[part] not in (pinned or ()))}]{toolkit}"]
    return [name + (toolkit if part in _CORE_WHEELS else "") for part, name in names.items()]


def _from_conda(toolkit: str, cudnn: str) -> tuple[str, ...]:
    return f"cudatoolkit {_for_conda(toolkit)}", *([f"cudnn {_for_conda(cudnn)}"] if cudnn else [])


def runtimes_for(builds: Sequence[Build], facts: Facts, *, has_conda: bool) -> list[Runtime]:
    """The ways to supply them, best first. Each has one source for all, so that no library is there twice."""
    wheels = [(build, runtime_requirements(build, facts)) for build in builds if build.source != "conda" and build.cuda]
    borrowing = [(build, needs) for build, needs in wheels if needs.toolkit]
    # Alone, a build gets the very releases that its publisher tested.
    declared = [text for _, needs in borrowing for text in (needs.shared if wheels[1:] else needs.declared)]
    if is_mixed(builds):  # cudatoolkit has all but the compiler
        toolkit = ",".join(sorted({needs.toolkit or "" for _, needs in borrowing}))
        cudnn = ",".join(sorted({loadable_cudnn(build.cudnn) for build, _ in borrowing if build.cudnn}))
        compiler = tuple(text for text in declared if text.startswith(f"nvidia-{_CORE_WHEELS['nvcc']}"))
        return [Runtime(_from_conda(toolkit, cudnn), compiler)]
    lacking = [(build, needs) for build, needs in borrowing if needs.components]
    if not lacking:
        return [Runtime(pypi=tuple(declared))]
    line, toolkit = major(lacking[0][0].cuda or "0"), ",".join(sorted({needs.toolkit or "" for _, needs in lacking}))
    cudnn = ",".join(sorted({build.cudnn for build, _ in lacking if build.cudnn}))
    suppliers = [needs for build, needs in wheels if not needs.components and (needs.requirements or build.variant)]
    found = []
    if line <= LAST_CUDATOOLKIT and has_conda and not any(needs.requirements for needs in suppliers):
        found.append(Runtime(conda=_from_conda(toolkit, cudnn)))
    if line > major(_FIRST_WHEELS) or matches(_FIRST_WHEELS, toolkit):
        components = sorted({name for _, needs in lacking for name in needs.components})
        pinned = {name for needs in suppliers for name, _ in needs.requirements} if suppliers else None
        libraries = _toolkit_wheels(components, toolkit, line, pinned)
        found.append(Runtime(pypi=(*declared, *libraries, *([f"nvidia-cudnn-cu{line}{cudnn}"] if cudnn else []))))
    return found
