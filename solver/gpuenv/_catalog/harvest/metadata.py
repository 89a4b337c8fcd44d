"""The requirements that matter to a GPU environment, from a wheel's METADATA or a conda package's index.json."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.harvest.recipes import HarvestRecipes
from gpuenv._catalog.wheel_metadata import metadata_of_wheel

_MARKERS = ("os_name", "sys_platform", "platform_system", "platform_machine")
_ENVIRONMENTS = {
    "linux-64": ("posix", "linux", "Linux", "x86_64"),
    "linux-aarch64": ("posix", "linux", "Linux", "aarch64"),
    "win-64": ("nt", "win32", "Windows", "AMD64"),
    "osx-arm64": ("posix", "darwin", "Darwin", "arm64"),
    "osx-64": ("posix", "darwin", "Darwin", "x86_64"),
}


def wheel_requirements(archive: Archive, recipes: HarvestRecipes) -> list[Requirement]:
    """Return a wheel's requirements on frameworks and on NVIDIA's packages."""
    try:
        return metadata_of_wheel(archive).requirements(recipes.is_tracked)
    except ValueError as error:
        raise BinaryError(f"Cannot read {archive.filename}: {error}.") from None


def applying(requirements: Iterable[Requirement], platform: str, pythons: Sequence[str], extra: str) -> tuple[str, ...]:
    """Those that hold on a platform for every one of `pythons`, without their markers and URLs."""
    base = dict(zip(_MARKERS, _ENVIRONMENTS[platform], strict=True)) | {"extra": extra}
    environments = [base | {"python_version": python, "python_full_version": f"{python}.99"} for python in pythons]
    return tuple(
        dict.fromkeys(
            canonicalize_name(r.name) + (f"[{','.join(sorted(r.extras))}]" if r.extras else "") + str(r.specifier)
            for r in requirements
            if r.marker is None or all(r.marker.evaluate(environment) for environment in environments)
        )
    )


def conda_requirements(depends: Iterable[str]) -> Iterator[Requirement]:
    """conda's match specs as requirements. Build strings are dropped, as is a version that PEP 440 cannot express."""
    for spec in depends:
        name, _, rest = spec.partition(" ")
        versions = rest.partition(" ")[0]
        for text in (name + ("==" if versions[:1].isdigit() else "") + versions, name):
            try:
                yield Requirement(text)
                break
            except InvalidRequirement:
                continue
