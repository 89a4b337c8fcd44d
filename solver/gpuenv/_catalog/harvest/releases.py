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
    """Return a distribution's final releases. As for the resolver, only the first index that has it counts."""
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
    """Yield a distribution's wheels on one index. PyTorch's index has a folder for each variant, such as cu126."""

    def wheels_at(url: str, folder: str | None) -> list[Wheel]:
        links = list_files(client, url, name, forbidden_is_absent=source in recipes.folders)
        return [wheel for link in links for wheel in parse_wheels(link, recipes.pythons, folder)]

    folder_name = recipes.folders.get(source)
    if folder_name is None:
        yield from wheels_at(index, None)
        return
    last_part = index.rpartition("/")[2]
    if folder_name.fullmatch(last_part):  # the address is that of one folder
        pages = {last_part: index}
    else:
        # The root may list the folders; its page of all variants reveals them too.
        names = {link.filename for link in list_page(client, f"{index}/", True)}
        names |= {wheel.variant for wheel in wheels_at(index, None) if wheel.variant}
        pages = {folder: f"{index}/{folder}" for folder in sorted(filter(folder_name.fullmatch, names))}
    for folder, url in pages.items():
        yield from (wheel for wheel in wheels_at(url, folder) if _belongs_in(wheel, folder))


def _belongs_in(wheel: Wheel, folder: str) -> bool:
    """Tell whether a wheel is of a folder's variant. A CUDA folder also links to CPU wheels for Arm and macOS."""
    return wheel.variant == folder and ("+" in wheel.link.filename or folder == "cpu")


def thin_out(found: Sequence[PublishedWheels], since: date) -> list[PublishedWheels]:
    """Keep every release uploaded since a date or at an unknown one, and of earlier ones each minor's last patch."""

    def series(offer: PublishedWheels) -> tuple[object, ...]:
        return parse_version(offer.wheel.version).release[:2], offer.wheel.variant, offer.wheel.platform

    def is_recent(offer: PublishedWheels) -> bool:
        uploaded = offer.wheel.link.uploaded
        return not uploaded or uploaded >= since.isoformat()

    best_last = sorted(found, key=lambda offer: (not offer.yanked, parse_version(offer.wheel.version)))
    last_patch = {series(offer): offer for offer in best_last}
    return [offer for offer in found if last_patch[series(offer)] is offer or is_recent(offer)]


def newest_version(links: Iterable[Link]) -> str | None:
    """Return the newest final release that is not yanked, among wheels and source distributions."""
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
