"""The requirements that matter to a GPU environment, from a wheel's METADATA or a conda package's index.json."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv._catalog.binaries.archives import Archive, read_member
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.harvest.recipes import HarvestRecipes

_MARKERS = ("os_name", "sys_platform", "platform_system", "platform_machine")
_ENVIRONMENTS = {
    "linux-64": ("posix", "linux", "Linux", "x86_64"),
    "linux-aarch64": ("posix", "linux", "Linux", "aarch64"),
    "win-64": ("nt", "win32", "Windows", "AMD64"),
    "osx-arm64": ("posix", "darwin", "Darwin", "arm64"),
    "osx-64": ("posix", "darwin", "Darwin", "x86_64"),
}


def wheel_metadata(archive: Archive) -> RawMetadata:
    # One of torch's wheels spells the folder dist.info.
    name = next((name for name in archive.names if re.fullmatch(r"[^/]+\.dist[-.]info/METADATA", name)), "METADATA")
    return parse_email(read_member(archive, name))[0]


def wheel_requirements(archive: Archive, recipes: HarvestRecipes) -> list[Requirement]:
    found = []
    for text in wheel_metadata(archive).get("requires_dist", ()):
        name = re.match(r"[\w.-]*", text)
        if name and recipes.is_tracked(name[0]):
            try:
                found.append(requirement := Requirement(text))
                if requirement.marker:
                    requirement.marker.evaluate()  # some parse and yet cannot be evaluated
            except (ValueError, KeyError, RecursionError):
                raise BinaryError(f"Cannot read {archive.filename}: {text[:200]!r} is not a requirement.") from None
    return found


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
