"""What wheel names say: which platforms, Pythons and system releases a release can be installed on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from packaging.specifiers import InvalidSpecifier
from packaging.tags import Tag
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from gpuenv._base.simple_index import Link
from gpuenv._core.model import matches, parse_version

_PLATFORMS = {
    "linux-64": r"(many)?linux[\d_]*_x86_64",
    "linux-aarch64": r"(many)?linux[\d_]*_aarch64",
    "win-64": r"win_amd64",
    "osx-arm64": r"macosx[\d_]+_(arm64|universal2)",
    "osx-64": r"macosx[\d_]+_(x86_64|universal2|intel)",
}
_LEGACY = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}  # PEP 600


@dataclass(frozen=True)
class Wheel:
    """One file as one platform sees it."""

    link: Link
    package: str
    version: str
    variant: str | None
    platform: str
    build: BuildTag
    pythons: tuple[str, ...]  # empty when any will do
    floor: str | None  # the oldest glibc or macOS that its tags allow

    @property
    def full_version(self) -> str:
        """Its version with the local part."""
        return f"{self.version}+{self.variant}" if self.variant else self.version

    @property
    def is_pure(self) -> bool:
        """Whether it is for any platform, and so holds no native code."""
        return self.link.filename.endswith("-any.whl")


@dataclass(frozen=True)
class PublishedWheels:
    """The wheels of one release for one platform, summed up as an installer would see them."""

    wheels: tuple[Wheel, ...]  # the one to measure comes first
    pythons: tuple[str, ...]
    floor: str | None
    yanked: bool

    @property
    def wheel(self) -> Wheel:
        """The wheel to measure."""
        return self.wheels[0]

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.wheel.version, self.wheel.variant, self.wheel.platform


def upload_day(time: str | None) -> str | None:
    """Return the day of an ISO 8601 time, or None if it is not one."""
    try:
        return date.fromisoformat((time or "")[:10]).isoformat()
    except ValueError:
        return None


def parse_wheels(link: Link, pythons: Sequence[str], folder: str | None = None) -> Iterator[Wheel]:
    """Yield a file once for each of our platforms that it serves.

    `pythons` are the minors that `abi3` and `py3` can mean. `folder` is the variant of a wheel that has no local
    version.
    """
    try:
        package, version, build, tags = parse_wheel_filename(link.filename)
    except (InvalidWheelFilename, InvalidVersion):
        return
    for platform, pattern in _PLATFORMS.items():
        fitting = [tag for tag in tags if tag.platform == "any" or re.fullmatch(pattern, tag.platform)]
        usable = _usable_pythons(fitting, link.requires_python, pythons)
        if usable is None:
            continue
        floors = [floor for tag in fitting if (floor := _floor_of_tag(tag.platform))]
        yield Wheel(
            link=link,
            package=package,
            version=version.public,
            variant=version.local or folder,
            platform=platform,
            build=build,
            pythons=usable,
            floor=min(floors, key=parse_version, default=None),
        )


def _usable_pythons(tags: Sequence[Tag], requires_python: str, known: Sequence[str]) -> tuple[str, ...] | None:
    """Return the Pythons that can install a wheel: an empty tuple if any can, and None if none can."""
    tagged = {minor for tag in tags for minor in _pythons_of_tag(tag, known)}
    usable = {minor for minor in tagged if _allows(requires_python, minor)}
    if not usable:
        return None
    if usable == tagged and any(tag.interpreter == "py3" for tag in tags):
        return ()
    return tuple(sorted(usable, key=parse_version))


def _pythons_of_tag(tag: Tag, known: Sequence[str]) -> Sequence[str]:
    """Return the minors of ordinary CPython that a tag stands for."""
    if tag.interpreter == "py3":
        return known
    found = re.fullmatch(r"(cp|py)3(\d+)", tag.interpreter)
    if not found or tag.abi.endswith("t"):  # free-threaded
        return ()
    minor = f"3.{found[2]}"
    if tag.abi == "abi3" or found[1] == "py":
        return [minor, *(later for later in known if parse_version(later) > parse_version(minor))]
    return [minor]


def _allows(requires_python: str, minor: str) -> bool:
    """Tell whether the first or the latest patch of a minor is accepted. Installers ignore a bad specifier."""
    try:
        return matches(f"{minor}.99", requires_python) or matches(f"{minor}.0", requires_python)
    except InvalidSpecifier:
        return True


def _floor_of_tag(platform: str) -> str | None:
    """Return the oldest glibc or macOS that a platform tag allows."""
    found = re.match(r"(?:manylinux|macosx)_(\d+)_(\d+)_", platform)
    return f"{found[1]}.{found[2]}" if found else _LEGACY.get(platform.partition("_")[0])


def offers(wheels: Iterable[Wheel]) -> list[PublishedWheels]:
    """Group wheels by release, variant and platform."""
    groups: dict[tuple[str, str | None, str], list[Wheel]] = defaultdict(list)
    for wheel in wheels:
        groups[wheel.version, wheel.variant, wheel.platform].append(wheel)
    return [_sum_up(group) for group in groups.values()]


def _sum_up(wheels: list[Wheel]) -> PublishedWheels:
    """Sum up the wheels of one release for one platform."""

    def preference(wheel: Wheel) -> tuple[object, ...]:
        # Installers take a platform's own wheel before one for any, and then the highest build number.
        # The oldest Python is the choice that later uploads leave alone.
        oldest = parse_version(wheel.pythons[0]).minor if wheel.pythons else 0
        return not wheel.link.yanked, not wheel.is_pure, wheel.build, -oldest, wheel.link.filename

    wheels.sort(key=preference, reverse=True)
    live = [wheel for wheel in wheels if not wheel.link.yanked] or wheels
    floors: dict[str, list[str]] = {}  # by Python, or under "" for a wheel that suits any
    for wheel in live:
        for python in wheel.pythons or ("",):
            of_python = floors.setdefault(python, [])
            if wheel.floor:
                of_python.append(wheel.floor)
    # Each Python gets its least demanding wheel; the floor is the one at which every Python has a wheel.
    lowest = [min(found, key=parse_version) for found in floors.values() if found]
    return PublishedWheels(
        wheels=tuple(wheels),
        pythons=() if "" in floors else tuple(sorted(floors, key=parse_version)),
        floor=max(lowest, key=parse_version, default=None),
        yanked=live[0].link.yanked,
    )
