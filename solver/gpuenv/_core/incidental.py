"""Telling a framework that someone wants on the GPU from one that only came with another package."""

from __future__ import annotations

from collections.abc import Collection

from gpuenv._core.facts import Facts


def is_incidental(framework: str, facts: Facts, *, requested: Collection[str], on_gpu: Collection[str]) -> bool:
    """Tell whether it is harmless that a framework is a CPU build, as the JAX that TensorFlow 2.12 brings is.

    That is so if the environment has a GPU build of something else, and nobody asked for this framework. A framework
    and its companions, such as torch and torchvision, count as one: they must be built for each other.

    `requested` names the frameworks that the user asked for, and `on_gpu` those that have a CUDA build there.
    """
    if not on_gpu:
        return False
    wanted = {_family(name, facts) for name in (*requested, *on_gpu)}
    return _family(framework, facts) not in wanted


def _family(framework: str, facts: Facts) -> str:
    """Return the framework that a companion extends, or else the framework itself."""
    if framework not in facts.names:
        return framework
    return facts.framework(framework).base or framework
