"""`measured/NAME.json`: what the harvester read in each artifact, and the builds that follow from it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources.abc import Traversable
from itertools import chain
from typing import NamedTuple

from gpuenv._catalog.database.schema import (
    Row,
    minor_version,
    one_of,
    open_matrix,
    requirement,
    sha256,
    specifier,
    version,
)
from gpuenv._core.model import PLATFORMS, SOURCES, Build, Evidence, major, matches, parse_targets, parse_version
from gpuenv._core.nvidia.required_targets import Counts, required_code

_platform, _source = one_of(PLATFORMS), one_of(SOURCES)


class MeasuredLibrary(NamedTuple):
    name: str
    code: Counts
    imports: tuple[str, ...] = ()  # NVIDIA's libraries only
    toolkit: str | None = None  # the CUDA release that wrote its cubins
    glibc: str | None = None  # the newest symbol version that it needs


@dataclass(frozen=True)
class Record:
    """One release of one distribution on one platform."""

    framework: str
    package: str
    version: str
    source: str
    platform: str
    artifact: str
    sha256: str
    variant: str | None = None
    companions: Mapping[str, str] = field(default_factory=dict)  # hashes of further artifacts read, by file name
    size: int | None = None
    yanked: bool = False
    pythons: tuple[str, ...] = ()
    glibc: str | None = None  # by its tags
    macos: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    requires: tuple[str, ...] = ()
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    libraries: tuple[MeasuredLibrary, ...] = ()
    owns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # shared libraries' names, by folder

    @property
    def key(self) -> tuple[str, str, str, str | None, str]:
        return self.source, self.package, self.version, self.variant, self.platform

    @property
    def paths(self) -> tuple[str, ...]:
        """The shared libraries that it installs."""
        return tuple(f"{folder}/{name}".lstrip("/") for folder, names in self.owns.items() for name in names)

    @property
    def all_requirements(self) -> tuple[str, ...]:
        """Its requirements, followed by those of the extras that bring CUDA's libraries."""
        return tuple(dict.fromkeys(chain(self.requires, *self.extras.values())))

    def build(self) -> Build:
        # Tags can promise too much: torch was tagged manylinux1 long after it needed a newer glibc.
        floors = [floor for floor in (self.glibc, *(library.glibc for library in self.libraries)) if floor]
        artifacts = {self.artifact: self.sha256, **self.companions}
        return Build(
            framework=self.framework,
            version=self.version,
            source=self.source,
            platform=self.platform,
            package=self.package,
            variant=self.variant,
            cuda=self.cuda,
            cudnn=self.cudnn,
            code=required_code(tuple(library.code for library in self.libraries)),
            pythons=self.pythons,
            glibc=max(floors, key=parse_version, default=None),
            macos=self.macos,
            requires=self.all_requirements,
            owns=self.paths,
            size=self.size,
            yanked=self.yanked,
            evidence=tuple(Evidence("measured", name, digest) for name, digest in artifacts.items()),
        )


def load_records(folder: Traversable, framework: str) -> tuple[Record, ...]:
    """A framework's records in a folder of measured files; none if it has no file there."""
    file = folder / f"{framework}.json"
    if not file.is_file():
        return ()
    with open_matrix(file) as root:
        root.one("framework", one_of((framework,)))
        return tuple(_record(row, framework) for row in root.rows("records"))


def merge_records(*layers: Iterable[Record], keep_yanks: bool = False) -> tuple[Record, ...]:
    """One record for each key, in the order of the files. A later layer wins, except over a yank if asked."""
    merged: dict[object, Record] = {}
    for record in (record for layer in layers for record in layer):
        old = merged.get(record.key)
        merged[record.key] = (
            replace(record, yanked=True)
            if keep_yanks and old and old.yanked and old.sha256 == record.sha256
            else record
        )
    return tuple(
        sorted(
            merged.values(), key=lambda r: (r.source, r.package, parse_version(r.version), r.variant or "", r.platform)
        )
    )


def merge_builds(curated: Iterable[Build], measured: Iterable[Build]) -> tuple[Build, ...]:
    """Measured builds replace documented ones, which still supply what a binary does not state."""
    documented: dict[tuple[object, ...], list[Build]] = defaultdict(list)
    for build in curated:
        documented[_release(build)].append(build)
    replaced: set[int] = set()
    builds = []
    for build in measured:
        rivals = documented.get(_release(build), ())
        twins = [rival for rival in rivals if _cuda_major(rival) == _cuda_major(build)]
        # A package name stands for one wheel, so a document that gives it another CUDA is wrong.
        replaced.update(map(id, twins), (id(rival) for rival in rivals if rival.package == build.package))
        builds.append(_complete(build, twins[0]) if twins else build)
    return (*(build for rivals in documented.values() for build in rivals if id(build) not in replaced), *builds)


def _release(build: Build) -> tuple[object, ...]:
    return parse_version(build.version), build.source, build.platform, build.variant


def _cuda_major(build: Build) -> int | None:
    return major(build.cuda) if build.cuda else None


def _complete(measured: Build, documented: Build) -> Build:
    cudnn = measured.cudnn
    # An import names only cuDNN's major. A document that agrees with it may know the minor.
    known_major = re.fullmatch(r"==(\d+)\.\*", cudnn or "")
    if known_major and re.search(rf"[=>]{known_major[1]}\.\d", documented.cudnn or ""):
        open_ended = matches(f"{int(known_major[1]) + 1}.0", documented.cudnn or "")
        cudnn = f"{documented.cudnn},{cudnn}" if open_ended else documented.cudnn
    completed = replace(measured, cudnn=cudnn or documented.cudnn, code=measured.code or documented.code)
    return measured if completed == measured else replace(completed, evidence=measured.evidence + documented.evidence)


@cache
def _pythons(text: str) -> tuple[str, ...]:
    return tuple(map(minor_version, text.split()))


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _counts(row: Row) -> Counts:
    counts = []
    with row:
        for text in row:
            try:
                targets = parse_targets(text)
            except ValueError as error:
                raise row.error(text, f"is invalid: {error}") from None
            count = row.number(text)
            if not targets or count is None or count < 1:
                raise row.error(text, "must name targets and count at least one fat binary")
            counts.append((targets, count))
    return tuple(counts)


def _library(row: Row) -> MeasuredLibrary:
    return MeasuredLibrary(
        name=row.one("name", str),
        code=_counts(row.table("code")),
        imports=row.maybe("imports", _words) or (),
        toolkit=row.maybe("toolkit", minor_version),
        glibc=row.maybe("glibc", minor_version),
    )


def _record(row: Row, framework: str) -> Record:
    companions, extras, owns = row.table("companions"), row.table("extras"), row.table("owns")
    record = Record(
        framework=framework,
        package=row.one("package", str),
        version=row.one("version", version),
        source=row.one("source", _source),
        platform=row.one("platform", _platform),
        artifact=row.one("artifact", str),
        sha256=row.one("sha256", sha256),
        variant=row.maybe("variant", str),
        companions={name: companions.one(name, sha256) for name in companions},
        size=row.number("size"),
        yanked=row.flag("yanked"),
        pythons=row.maybe("pythons", _pythons) or (),
        glibc=row.maybe("glibc", minor_version),
        macos=row.maybe("macos", minor_version),
        cuda=row.maybe("cuda", minor_version),
        cudnn=row.maybe("cudnn", specifier),
        requires=row.many("requires", requirement),
        extras={name: extras.many(name, requirement) for name in extras},
        libraries=tuple(map(_library, row.rows("libraries"))),
        owns={folder: owns.one(folder, _words) for folder in owns},
    )
    if not record.cuda and any(library.code for library in record.libraries):
        raise row.error("cuda", "is missing from a record that has GPU code")
    return record
