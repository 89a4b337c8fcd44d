"""The frameworks that the named packages bring in, and which of their builds those packages can use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuenv._core.facts import Facts, Framework
from gpuenv._core.gpu_packages.environment import TORCH
from gpuenv._core.gpu_packages.verdicts import PackageVerdict
from gpuenv._core.lock import Package
from gpuenv._core.model import Build, canonical_name
from gpuenv._core.request import FrameworkSpec, Request, merge_framework_specs
from gpuenv._core.rules.audit import identify, packages_of


def with_brought_frameworks(
    request: Request,
    packages: Sequence[Package],
    verdicts: Sequence[PackageVerdict],
    among: Sequence[str],
    platform: str,
    facts: Facts,
) -> Request:
    """Add the frameworks that some packages hold, so that their builds are chosen and not left to a resolver.

    A CPU build is left alone where something else is there for the GPU: it loads no CUDA to clash with.
    """
    requested = {spec.framework for spec in request.frameworks}
    needed = [verdict for verdict in verdicts if not verdict.is_optional]
    brought = [TORCH] if any(verdict.torch is not None for verdict in needed) else []
    on_cpu = []
    for framework in map(facts.framework, among):
        for package in packages_of(framework, packages):
            build = identify(package, framework, platform)
            if framework.base in requested or (build and not build.is_cpu):
                brought.append(framework.name)
            elif not requested and _is_name_of_gpu_builds(package, framework):
                brought.append(framework.name)  # as torch on Windows, where PyPI's wheel is for the CPU
            else:
                on_cpu.append(framework)
    if not requested and not brought and not needed:
        brought = [framework.name for framework in on_cpu]
    brought += [framework.name for framework in on_cpu if framework.base in brought]
    specs = [*request.frameworks, *map(FrameworkSpec, brought)]
    return replace(request, frameworks=merge_framework_specs(specs, facts))


def required_cuda_majors(packages: Sequence[Package], request: Request, facts: Facts) -> dict[str, int]:
    """Return the CUDA major of each framework that is required by a name for one major alone, as cupy-cuda12x is."""
    majors = {}
    for spec in request.frameworks:
        framework = facts.framework(spec.framework)
        for package in packages_of(framework, packages):
            own = {build.cuda_major for build in _builds_named(package, framework)}
            if package.manager == "pip" and len(own) == 1 and (number := own.pop()):
                majors[spec.framework] = number
    return majors


def _is_name_of_gpu_builds(package: Package, framework: Framework) -> bool:
    """Tell whether a package's name gives a GPU build on some platform. onnxruntime's on PyPI never does."""
    return any(not build.is_cpu for build in _builds_named(package, framework))


def _builds_named(package: Package, framework: Framework) -> list[Build]:
    """Return the builds that a package's manager has under its name."""
    name, is_conda = canonical_name(package.name), package.manager == "conda"
    return [b for b in framework.builds if canonical_name(b.package) == name and (b.source == "conda") == is_conda]
