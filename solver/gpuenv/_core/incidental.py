"""Telling a framework that someone wants on the GPU from one that only came with another package."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gpuenv._core.facts import Facts
from gpuenv._core.gpu_packages.identify import KnownPackage


def is_incidental(
    framework: str,
    facts: Facts,
    *,
    requested: Collection[str],
    on_gpu: Collection[str],
    gpu_packages: Sequence[KnownPackage] = (),
) -> bool:
    """Tell whether it is harmless that a framework is a CPU build, as the JAX that TensorFlow 2.12 brings is.

    That is so if the environment has a GPU build of something else, and nobody asked for this framework. A framework
    and its companions, such as torch and torchvision, count as one: they must be built for each other.

    `requested` names the frameworks that the user asked for, and `on_gpu` those that have a CUDA build there.
    The `gpu_packages` count as such builds too, unless one of them depends on the framework.
    """
    if not on_gpu and not _work_without(framework, gpu_packages, facts):
        return False
    wanted = {_family(name, facts) for name in (*requested, *on_gpu)}
    return _family(framework, facts) not in wanted


def _work_without(framework: str, gpu_packages: Sequence[KnownPackage], facts: Facts) -> bool:
    """Tell whether some packages have GPU code, and none of those needs a framework to run it."""
    holders = [package for package in gpu_packages if package.profile.gpu_code and not package.profile.serves]
    if not holders:
        return False
    family = facts.framework(_family(framework, facts))
    names = {*family.names("pypi"), *family.names("conda")}
    return not any(names & holder.dependencies for holder in holders)


def _family(framework: str, facts: Facts) -> str:
    """Return the framework that a companion extends, or else the framework itself."""
    if framework not in facts.names:
        return framework
    return facts.framework(framework).base or framework
