"""Resolving PyPI packages, some of which exist only as source code.

uv is never allowed to build: it would run the code of each candidate, with this machine's Python and without the
framework. It sees each source release as an empty wheel. The real requirements of one that it picks are read and
written into that wheel, and it resolves again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv._base.credentials import file_name
from gpuenv._base.errors import Refused
from gpuenv._base.simple_index import Link
from gpuenv._core.facts import Facts
from gpuenv._core.lock import Package
from gpuenv._core.model import Host, parse_version
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._resolve.sdists.metadata_cache import SourceMetadataCache, located_requirement
from gpuenv._resolve.sdists.releases import IndexRelease, buildable, releases
from gpuenv._resolve.uv import StandIn, WheelQuery, is_stand_in, requirement_names, resolve_wheels

_SDISTS_READ = 40
_ANCIENT = timedelta(days=365)


def _stand_in(package: Package) -> StandIn:
    """One that is built against the framework needs its build requirements in the environment, so they are locked."""
    assert package.source
    requires = []
    for text in package.source.requires:
        requirement = Requirement(text)
        requirement.url = None if located_requirement(text) else requirement.url
        requires.append(str(requirement))
    building = (*package.source.against, *package.source.build_requires) if package.source.against else ()
    return StandIn(package.name, package.version, (*requires, *building))


class _SdistSearch:
    def __init__(self, query: WheelQuery, host: Host, shelf: SourceMetadataCache, facts: Facts) -> None:
        self._query, self._host, self._shelf, self._facts = query, host, shelf, facts
        self._offered: dict[tuple[str, Version], Link] = {}
        self._read = {
            (package.name, parse_version(package.version)): package
            for package in shelf.known
            if package.source and not package.source.asked and self._may_stay(package)
        }
        self._probed: set[tuple[str, str]] = set()

    def _may_stay(self, package: Package) -> bool:
        """Tell whether an sdist of the last lock is still to be offered. Its name may now be bound to another index."""
        finder = self._shelf.finder
        if package.name not in self._query.preferred:
            return False
        if not finder.is_bound(package.name):
            return True
        links = finder.files_of(package.name)
        return any(link.filename == file_name(package.url) and link.sha256 in (None, package.sha256) for link in links)

    def _releases(self, name: str) -> dict[Version, IndexRelease]:
        return releases(self._shelf.finder.files_of(name), self._query.python, self._query.as_of)

    def _offer(self, names: Iterable[str], above: Version | None = None) -> bool:
        """Let uv see more source releases. False if there were none."""
        before = len(self._offered)
        for name in names:
            # Their sdists are stubs that download a wheel while they build.
            if not is_of_stack(name, self._facts) and name not in self._query.supplied:
                found = buildable(self._releases(name), self._host.system)
                if above:  # a pre-release would not be taken in place of a release
                    found = {
                        v: link for v, link in found.items() if v > above and v.is_prerelease <= above.is_prerelease
                    }
                self._offered |= {(name, version): link for version, link in found.items()}
        return len(self._offered) > before

    def _resolve(self, *requirements: str) -> list[Package]:
        unread = [StandIn(name, str(version)) for name, version in self._offered if (name, version) not in self._read]
        offers = (*unread, *map(_stand_in, self._read.values()))
        query = replace(self._query, requirements=requirements or self._query.requirements, offers=offers)
        return resolve_wheels(query, self._host, self._shelf.finder)

    def _suspects(self, packages: Sequence[Package]) -> Iterator[Package]:
        """Those that may be at an old release only because it has a wheel: the ones asked for, and the aged ones."""
        asked, today = requirement_names(self._query.requirements), self._query.as_of or date.today().isoformat()
        for package in packages:
            is_kept = self._query.preferred.get(package.name) == package.version
            is_new = (package.name, package.version) not in self._probed and not is_stand_in(package)
            is_suspect = package.name in asked or _is_ancient(package.uploaded or "", today)
            if is_new and is_suspect and not is_kept and not is_of_stack(package.name, self._facts):
                self._probed.add((package.name, package.version))
                yield package

    def _offer_newer(self, packages: Sequence[Package]) -> bool:
        suspects, asked = list(self._suspects(packages)), requirement_names(self._query.requirements)
        with ThreadPoolExecutor(8) as pool:
            listings = list(pool.map(self._releases, [package.name for package in suspects]))
        behind = []
        for package, found in zip(suspects, listings, strict=True):
            version = parse_version(package.version)
            newest = max((other for other in found if not other.is_prerelease), default=version)
            if newest > version and (
                package.name in asked or _is_ancient(package.uploaded or "", found[newest].uploaded)
            ):
                behind.append(package)
        offered = [self._offer([package.name], above=parse_version(package.version)) for package in behind]
        with ThreadPoolExecutor(4) as pool:
            lacking = [name for names in pool.map(self._holding_back, behind) for name in names]
        return self._offer(lacking) or any(offered)

    def _holding_back(self, package: Package) -> list[str]:
        """The requirements of its later releases that have no wheels. It is resolved alone, which is quick."""
        own = (text for text in self._query.requirements if requirement_names([text]) == [package.name])
        try:
            self._resolve(*own, f"{package.name}>{parse_version(package.version).public}")
        except Refused as refusal:
            return sorted(refusal.causes.no_wheel - {package.name})
        return []

    def run(self) -> list[Package]:
        for _ in range(_SDISTS_READ):
            packages = self._settled()
            picked = {(p.name, parse_version(p.version)): p for p in packages if is_stand_in(p)}
            unread = [key for key in picked if key in self._offered and key not in self._read]
            for name, version in unread:
                package = self._shelf.sdist(self._offered[name, version])
                self._read[name, version] = replace(package, name=name, version=str(version))
            if not unread:
                return [
                    self._read.get((p.name, parse_version(p.version)), p) if is_stand_in(p) else p for p in packages
                ]
        raise Refused(f"No solution was found in {_SDISTS_READ} releases of {unread[0][0]}.", "Name its version.")

    def _settled(self) -> list[Package]:
        while True:
            try:
                packages = self._resolve()
            except Refused as refusal:
                if not self._offer(sorted(refusal.causes.no_wheel)):
                    raise
            else:
                if not self._offer_newer(packages):
                    return packages


def _is_ancient(uploaded: str, now: str) -> bool:
    try:
        return date.fromisoformat(now[:10]) - date.fromisoformat(uploaded[:10]) > _ANCIENT
    except ValueError:  # the index gives no dates
        return True


def resolve_pypi(
    query: WheelQuery, located: Sequence[Package], host: Host, shelf: SourceMetadataCache, facts: Facts
) -> list[Package]:
    """As `resolve_wheels`. `located` are the source packages that were named by their places."""
    placed = {package.name: package for package in located}
    query = replace(query, fixed=tuple(map(_stand_in, located)))
    return [placed.get(package.name, package) for package in _SdistSearch(query, host, shelf, facts).run()]
