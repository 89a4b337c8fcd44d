"""The requirements that matter to a GPU environment, from a wheel's METADATA or a conda package's index.json."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.harvest.recipes import HarvestRecipes
from gpuenv._catalog.wheel_metadata import metadata_of_wheel
from gpuenv._core.conda_spec import parse_conda_spec
from gpuenv._core.markers import marker_environment


def wheel_requirements(archive: Archive, recipes: HarvestRecipes) -> list[Requirement]:
    """Return a wheel's requirements on frameworks and on NVIDIA's packages."""
    try:
        return metadata_of_wheel(archive).requirements(recipes.is_tracked)
    except ValueError as error:
        raise BinaryError(f"Cannot read {archive.filename}: {error}.") from None


def applying(requirements: Iterable[Requirement], platform: str, pythons: Sequence[str], extra: str) -> tuple[str, ...]:
    """Return the requirements that hold on a platform for every one of `pythons`, without markers and URLs."""
    environments = [marker_environment(platform, python, extra=extra) for python in pythons]
    texts = []
    for requirement in requirements:
        marker = requirement.marker
        if marker is None or all(marker.evaluate(environment) for environment in environments):
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            texts.append(f"{canonicalize_name(requirement.name)}{extras}{requirement.specifier}")
    return tuple(dict.fromkeys(texts))


def conda_requirements(depends: Iterable[str], is_wanted: Callable[[str], bool]) -> list[Requirement]:
    """Return a conda package's dependencies on the wanted names, as requirements.

    Build strings go, as does a version that PEP 440 cannot express.
    """
    requirements = []
    for text in depends:
        with suppress(InputError, InvalidRequirement):  # a virtual package, such as __glibc, has no such name
            spec = parse_conda_spec(text)
            specifier = spec.specifiers[0] if len(spec.specifiers) == 1 else ""
            if is_wanted(spec.name):
                requirements.append(Requirement(spec.name + specifier))
    return requirements
