"""The source packages of one run: each is fetched and read once, and not at all if the last lock describes it."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpuenv._base.credentials import anonymous, file_name
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings
from gpuenv._base.simple_index import Link
from gpuenv._core.lock import Package, Source
from gpuenv._core.model import Build, parse_version
from gpuenv._core.origins import Binding
from gpuenv._core.runtime_requirements import split_requirement
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.locations import parse_location, rebased
from gpuenv._formats.readers.model import MarkerEnvironment
from gpuenv._formats.readers.origins import binding_of, has_own_place, location_of
from gpuenv._formats.readers.pyproject import read_redirects
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.sdists import fetch
from gpuenv._resolve.sdists.project import SourceTree


def located_requirement(text: str) -> SourceLocation | None:
    """The place in a requirement such as `clip @ git+https://... ; extra == 'vision'`."""
    requirement = Requirement(text)
    requirement.marker = None
    return parse_location(str(requirement)) if requirement.url else None


def _inner_places(source: Source, extras: tuple[str, ...], target: MarkerEnvironment) -> Iterator[SourceLocation]:
    """Give the places of a project's requirements, for the extras that are asked of it."""
    redirected = {place.name: place for place in source.places}
    for text in source.requires:
        requirement = Requirement(text)
        if not replace(target, groups=extras).meets(str(requirement.marker or ""), text):
            continue
        if place := redirected.get(canonicalize_name(requirement.name)):
            yield replace(place, extras=tuple(sorted(map(canonicalize_name, requirement.extras))))
        elif place := located_requirement(text):
            yield place


def _in_repository(place: SourceLocation, repository: SourceLocation, checkout: Path) -> SourceLocation:
    """Name a folder of a checkout by its repository, since the checkout does not last."""
    folder = Path(place.address).resolve()
    if not folder.is_relative_to(checkout.resolve()):
        raise InputError(f"It lies outside {repository.address}.")
    subdirectory = folder.relative_to(checkout.resolve()).as_posix()
    return replace(repository, name=place.name, extras=(), subdirectory=None if subdirectory == "." else subdirectory)


@dataclass
class SourceMetadataCache:
    root: Path  # the lock's folder
    frameworks: Sequence[Build]  # those that are planned
    progress: Callable[[str], None]
    finder: Finder
    target: MarkerEnvironment
    check_build: Callable[[Sequence[str]], None]  # stops if one of a build's requirements may be a stranger's
    known: Sequence[Package] = ()  # from the last lock
    _read: dict[SourceLocation, Package] = field(default_factory=dict)

    def sdist(self, link: Link) -> Package:
        location = SourceLocation("archive", anonymous(link.url))
        return self._package(location, None, link.sha256)

    def located(self, asked: Sequence[SourceLocation], named_otherwise: Collection[str] = ()) -> list[Package]:
        """Return the packages at some places, and then those that their requirements take from places.

        What the request says of a name outranks what a project says of it. So do `named_otherwise`.
        """
        packages = [self._package(place, place) for place in asked]
        waiting, seen = deque(zip(asked, packages, strict=True)), set(asked)
        settled = {*named_otherwise, *(package.name for package in packages)}
        while waiting:
            place, package = waiting.popleft()
            assert package.source
            self.finder.bind(package.source.bindings)
            for inner in _inner_places(package.source, place.extras, self.target):
                if inner not in seen and inner.name not in settled:
                    seen.add(inner)
                    packages.append(self._package(inner, inner))
                    waiting.append((inner, packages[-1]))
        return packages

    def _package(self, location: SourceLocation, asked: SourceLocation | None, sha256: str | None = None) -> Package:
        if location not in self._read:
            self._read[location] = self._remembered(location, asked) or self._fetched(location, asked, sha256)
        return self._read[location]

    def _remembered(self, location: SourceLocation, asked: SourceLocation | None) -> Package | None:
        for package in self.known:
            if (source := package.source) and (source.asked or source.location) == location and source.asked == asked:
                is_folder = location.kind == "folder"
                if not is_folder:
                    return package
                if source.fingerprint == (project := project_at(location, self.root)).fingerprint:
                    return replace(package, source=self._with_redirects(source, project, None))
        return None

    def _fetched(self, location: SourceLocation, asked: SourceLocation | None, expected: str | None) -> Package:
        label, pinned, sha256 = location.url if asked else file_name(location.address), location, None
        if location.kind == "folder":
            return self._described(project_at(location, self.root), location, asked, None)
        self.progress(f"Reading the source code of {label}")
        with tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "code")
            if location.kind == "git":
                pinned = replace(location, revision=fetch.check_out(location, folder))
            else:
                with closing(HttpClient(pip_settings())) as client:
                    url = self.finder.download_address(location.name or "", location.address, None)
                    sha256 = fetch.download(client, url, Path(scratch, "archive"))
                if expected not in (None, sha256):
                    raise OutsideError(f"{label} does not have the hash that its index states.")
                folder = fetch.unpack(Path(scratch, "archive"), folder, label)
            project = SourceTree(folder / (location.subdirectory or ""), label)
            return self._described(project, pinned, asked, sha256, folder)

    def _with_redirects(self, source: Source, project: SourceTree, checkout: Path | None) -> Source:
        """Add where a project's own tables take its requirements from. As in uv, those of an sdist do not count."""
        if source.location.kind == "archive":
            return source
        places, bindings = [], []
        target = replace(self.target, groups=source.asked.extras if source.asked else ())
        for entry in read_redirects(project.folder, target):
            if self.finder.is_of_stack(entry.name):
                continue
            binding = binding_of(entry, self.finder.publishers)
            if binding and binding.index:
                bindings.append(replace(binding, index=rebased(binding.index, Path(), self.root)))
                continue
            if not has_own_place(entry):
                continue
            # Should a package ask for it that is not the project itself, no namesake is taken.
            bindings.append(Binding(entry.name, code=f"a source of the project {source.location.address}"))
            with suppress(InputError):
                place = location_of(entry)
                if checkout and place.kind == "folder":
                    place = _in_repository(place, source.location, checkout)
                places.append(rebased(place, Path(), self.root))
        return replace(source, places=tuple(places), bindings=tuple(bindings))

    def _described(
        self,
        project: SourceTree,
        location: SourceLocation,
        asked: SourceLocation | None,
        sha256: str | None,
        checkout: Path | None = None,
    ) -> Package:
        imported = [build for build in self.frameworks if project.build_imports(build.framework)]
        metadata = project.stated(is_sdist=location.kind == "archive")
        if metadata is None:
            from gpuenv._resolve.sdists.backend import ask_backend

            self.progress(f"Running the build code of {project.label} to learn its requirements")
            metadata = ask_backend(project, imported, self.finder, self.check_build, self.progress)
        if asked and asked.name not in (None, metadata.name):
            raise InputError(f"{project.label} holds {metadata.name}, not {asked.name}.")
        against = tuple(build.framework for build in imported)
        try:
            version, requires = str(parse_version(metadata.version)), [str(Requirement(r)) for r in metadata.requires]
        except (InvalidVersion, InvalidRequirement) as error:
            raise InputError(f"The metadata of {project.label} is not valid: {error}") from None
        source = Source(
            location=replace(location, name=None, extras=()),
            asked=asked,
            requires=tuple(requires),
            # It is built against the locked framework, whichever release it asks for.
            build_requires=tuple(text for text in project.build_requires if split_requirement(text)[0] not in against),
            against=against,
            fingerprint=project.fingerprint if location.kind == "folder" else None,
        )
        if not against:
            self.check_build(source.build_requires)
        source = self._with_redirects(source, project, checkout)
        return Package(metadata.name, version, "pip", location.url, sha256, source=source)


def project_at(location: SourceLocation, root: Path) -> SourceTree:
    folder = (root / location.address).resolve()
    return SourceTree(folder, str(folder))
