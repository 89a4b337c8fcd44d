"""Which releases an index offers, and which of them deserve measuring."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from gpuenv._base.http import HttpClient
from gpuenv._base.simple_index import Link, list_files, list_page
from gpuenv._catalog.harvest.recipes import HarvestRecipes
from gpuenv._catalog.harvest.wheels import PublishedWheels, Wheel, offers, parse_wheels
from gpuenv._core.model import parse_version


def find_offers(
    client: HttpClient, recipes: HarvestRecipes, source: str, indexes: Sequence[str], name: str
) -> list[PublishedWheels]:
    """A distribution's final releases. As for the resolver, only the first index that has it counts."""
    for index in indexes:
        listed = list(dict.fromkeys(_wheels(client, recipes, source, index.rstrip("/"), name)))
        wheels = [
            wheel
            for wheel in listed
            if wheel.package == name
            and not parse_version(wheel.version).is_prerelease
            and not recipes.foreign_variants.fullmatch(wheel.variant or "")
        ]
        if listed:
            return offers(wheels)
    return []


def _wheels(client: HttpClient, recipes: HarvestRecipes, source: str, index: str, name: str) -> Iterator[Wheel]:
    def at(url: str, folder: str | None) -> list[Wheel]:
        links = list_files(client, url, name, forbidden_is_absent=source in recipes.folders)
        return [wheel for link in links for wheel in parse_wheels(link, recipes.pythons, folder)]

    is_folder = recipes.folders.get(source)
    if is_folder is None:
        yield from at(index, None)
        return
    if is_folder.fullmatch(last := index.rpartition("/")[2]):
        pages = {last: index}
    else:
        # The root may list the folders; its page of all variants reveals them too.
        names = {link.filename for link in list_page(client, f"{index}/", True)}
        names |= {wheel.variant for wheel in at(index, None) if wheel.variant}
        pages = {folder: f"{index}/{folder}" for folder in sorted(filter(is_folder.fullmatch, names))}
    for folder, url in pages.items():
        # A CUDA folder also links to CPU wheels for Arm and macOS, which carry no local version.
        yield from (wheel for wheel in at(url, folder) if wheel.variant == folder and _belongs(wheel))


def _belongs(wheel: Wheel) -> bool:
    return "+" in wheel.link.filename or wheel.variant == "cpu"


def thin(found: Sequence[PublishedWheels], since: date) -> list[PublishedWheels]:
    """Every release uploaded since a date, or at an unknown one, and of earlier ones the last patch of each minor."""

    def series(offer: PublishedWheels) -> tuple[object, ...]:
        return parse_version(offer.wheel.version).release[:2], offer.wheel.variant, offer.wheel.platform

    last = {series(o): o for o in sorted(found, key=lambda o: (not o.yanked, parse_version(o.wheel.version)))}
    recent = since.isoformat()
    return [o for o in found if last[series(o)] is o or (o.wheel.link.uploaded or recent) >= recent]


def newest_version(links: Iterable[Link]) -> str | None:
    """The newest final release that is not yanked, among wheels and source distributions."""
    versions: list[Version] = []
    for link in links:
        parse = parse_wheel_filename if link.filename.endswith(".whl") else parse_sdist_filename
        try:
            version = parse(link.filename)[1]
        except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
            continue
        if not link.yanked and not version.is_prerelease:
            versions.append(version)
    return max(versions).public if versions else None
