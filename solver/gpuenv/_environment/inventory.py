"""What an environment holds now, whoever installed it.

Only records and metadata are read, and nothing is run, so the environment may be damaged or for another platform.
`conda_packages` and `distributions_in` take whatever they can read. `inventory` is for changing an environment, and
refuses one whose records are damaged.
"""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuenv._base.conda_records import CondaRecord, RecordedFile, read_records
from gpuenv._base.errors import InputError
from gpuenv._base.prefix import site_packages
from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._core.lock import Package

NATIVE_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|pyd)$", re.IGNORECASE)
_INFO_FOLDER = re.compile(r"site-packages/(?P<name>[^/-]+)-?(?P<version>[^/-]*)[^/]*\.(?:dist|egg)-info")
_TOP_METADATA = re.compile(r"(.*/)?site-packages/[^/]+\.dist-info/METADATA")


class DirectUrl(NamedTuple):
    """Where a distribution came from, if not from an index: its `direct_url.json`."""

    url: str = ""
    address: str | None = None  # as pip takes it, with the commit and the subdirectory
    editable: bool = False
    is_source_tree: bool = False  # a folder or a repository


@dataclass(frozen=True)
class InstalledPackage:
    """One conda package or Python distribution.

    The fields are read at once. The properties read the disk when they are first used, so they must not be left until
    the environment has changed.
    """

    manager: Literal["conda", "pip"]
    name: str
    version: str
    root: Path  # that its files are listed from: the prefix, or a site-packages folder
    info: Path | None = None  # its dist-info or egg-info folder
    build: str | None = None
    direct_url: DirectUrl = field(default_factory=DirectUrl)
    conda_record: CondaRecord | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def key(self) -> tuple[str, str]:
        """The manager and the name, as in a lock."""
        return self.manager, self.name

    @property
    def url(self) -> str:
        """Where it was downloaded from, if that is recorded."""
        return self.conda_record.url if self.conda_record else self.direct_url.url

    @property
    def channel(self) -> str:
        """The channel of a conda package."""
        return self.conda_record.channel if self.conda_record else ""

    @property
    def depends(self) -> tuple[str, ...]:
        """The specs that a conda package depends on."""
        return self.conda_record.depends if self.conda_record else ()

    @property
    def lock_entry(self) -> Package:
        """The package as a lock would list it, without a hash."""
        return Package(self.name, self.version, self.manager, self.url, None, build=self.build)

    @cached_property
    def release(self) -> Version | None:
        """Its version, if that follows PEP 440."""
        try:
            return Version(self.version)
        except InvalidVersion:
            return None

    @cached_property
    def projects(self) -> dict[str, str]:
        """The PyPI projects inside a conda package, with their versions."""
        if self.conda_record is None:
            return {}
        found = {}
        for name in self.conda_record.files:
            if "-info" in name and (match := _INFO_FOLDER.search(name)):
                found[str(canonicalize_name(match["name"]))] = match["version"]
        return dict(sorted(found.items()))

    @property
    def record_path(self) -> Path:
        """The file that lists what it installed. That of a distribution may be missing."""
        if self.conda_record:
            return self.conda_record.path
        assert self.info
        return self.info / ("RECORD" if self.info.suffix == ".dist-info" else "installed-files.txt")

    @cached_property
    def files(self) -> Mapping[str, RecordedFile]:
        """What it installed, by paths from `root` with forward slashes."""
        if self.conda_record:
            return self.conda_record.files
        return _read_file_list(self.record_path)

    @cached_property
    def libraries(self) -> dict[Path, int | None]:
        """Its native libraries, each with its recorded size."""
        found = {}
        for name, recorded in self.files.items():
            if NATIVE_LIBRARY.search(name):
                found[Path(os.path.normpath(self.root / name))] = recorded.size
        return found

    @cached_property
    def lost_libraries(self) -> list[Path]:
        """The native libraries that it installed and that are gone."""
        return [path for path in self.libraries if not os.path.lexists(path)]

    @cached_property
    def metadata(self) -> str:
        """The headers of its Python metadata, or nothing."""
        return _read_headers(self.info) if self.info else ""

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        """The requirements in its Python metadata, with their markers. Installers let invalid ones through."""
        if self.info is None or not self.metadata:
            return ()
        found = []
        for text in _LenientDistribution(self.info).requires or ():
            with suppress(InvalidRequirement):
                found.append(Requirement(text))
        return tuple(found)

    @cached_property
    def required_names(self) -> tuple[str, ...]:
        """The names of the packages that it requires, other than through an extra, without the cost of parsing."""
        if self.manager == "conda":
            return tuple(spec.partition(" ")[0] for spec in self.depends)
        found = re.findall(r"(?im)^Requires-Dist: *([\w.-]+)(?![\w.-]|.*\bextra *==)", self.metadata)
        return tuple(dict.fromkeys(canonicalize_name(name) for name in found))

    def mentions(self, name: str) -> bool:
        """Tell whether its metadata has a requirement on a project, without the cost of parsing them all."""
        return re.search(rf"(?im)^Requires-Dist: {re.escape(name)}(?![\w.-])", self.metadata) is not None

    @cached_property
    def is_local_build(self) -> bool:
        """Whether it was built from source on some machine, so that its name and version do not say what is in it."""
        if self.info is None or self.manager == "conda":
            return False
        if self.direct_url.is_source_tree or self.info.suffix == ".egg-info":
            return True
        platforms = re.findall(r"(?m)^Tag: .*-(\S+)", read_or_empty(self.info / "WHEEL"))
        return bool(platforms) and all(tag.startswith("linux_") for tag in platforms) and "+" not in self.version


Inventory = dict[tuple[str, str], InstalledPackage]


class _LenientDistribution(PathDistribution):
    """A distribution whose files may be unreadable, or in another encoding than UTF-8."""

    def read_text(self, filename: str | os.PathLike[str]) -> str | None:
        return read_or_empty(Path(str(self._path), filename))


def _read_headers(info: Path) -> str:
    """Return the headers of a distribution's metadata. The oldest egg-info is that file itself, and no folder."""
    text = read_or_empty(info / "METADATA") or read_or_empty(info / "PKG-INFO") or read_or_empty(info)
    return text.replace("\r\n", "\n").partition("\n\n")[0]


def _read_file_list(record: Path) -> dict[str, RecordedFile]:
    """Read a wheel's RECORD, or the `installed-files.txt` of an egg-info, whose paths start inside that folder."""
    start = "" if record.name == "RECORD" else f"{record.parent.name}/"
    files = {}
    with suppress(csv.Error):
        for row in csv.reader(read_or_empty(record).splitlines()):
            path, digest, size = [*row, "", "", ""][:3]
            if path:
                files[start + path.replace("\\", "/")] = RecordedFile(
                    size=int(size) if re.fullmatch(r"[0-9]{1,18}", size) else None,
                    hashes=(digest.removeprefix("sha256=").rstrip("="),) if digest else (),
                )
    return files


def _read_direct_url(info: Path) -> DirectUrl:
    """Read a dist-info's `direct_url.json`. A missing or damaged one says nothing."""
    try:
        data = json.loads(read_or_empty(info / "direct_url.json"))
        address = url = str(data["url"])
        if vcs := data.get("vcs_info"):
            address = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if subdirectory := data.get("subdirectory"):
            address += f"#subdirectory={subdirectory}"
        editable = bool(data.get("dir_info", {}).get("editable"))
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
        return DirectUrl()
    return DirectUrl(url, address, editable, is_source_tree="dir_info" in data or "vcs_info" in data)


def _read_distribution(info: Path) -> InstalledPackage:
    """Read a dist-info or egg-info. Where its metadata is lost, its own name gives the project and the version."""
    headers = _read_headers(info)
    stated_name = re.search(r"(?im)^Name: *(\S+)", headers)
    stated_version = re.search(r"(?im)^Version: *(\S+)", headers)
    name, _, rest = info.stem.partition("-")
    version = rest.partition("-")[0] or "0"
    return InstalledPackage(
        manager="pip",
        name=canonicalize_name(stated_name[1] if stated_name else name),
        version=stated_version[1] if stated_version else version,
        root=info.parent,
        info=info,
        direct_url=_read_direct_url(info),
    )


def conda_packages(prefix: Path) -> tuple[list[InstalledPackage], list[Path]]:
    """Return conda's packages, and the records that cannot be read."""
    records, damaged = read_records(prefix)
    packages = []
    for record in records:
        metadata = next((name for name in record.files if _TOP_METADATA.fullmatch(name)), None)
        packages.append(
            InstalledPackage(
                manager="conda",
                name=record.name,
                version=record.version,
                root=prefix,
                info=(prefix / metadata).parent if metadata else None,
                build=record.build,
                conda_record=record,
            )
        )
    return packages, damaged


def _metadata_files(packages: Iterable[InstalledPackage]) -> dict[str, RecordedFile]:
    """Return the files of Python metadata that conda's packages installed, by their paths in site-packages."""
    found = {}
    for package in packages:
        for name, recorded in package.files.items():
            if "-info" in name:
                found[name.partition("site-packages/")[2]] = recorded
    return found


def _is_installed_by_conda(info: Path, conda_files: Mapping[str, RecordedFile]) -> bool:
    """Tell whether a dist-info or egg-info is conda's, and the same release has not been installed over it."""
    if not any(name in conda_files for name in (f"{info.name}/METADATA", f"{info.name}/PKG-INFO", info.name)):
        return False
    recorded = conda_files.get(f"{info.name}/INSTALLER", RecordedFile())
    try:
        return recorded.size in (None, (info / "INSTALLER").stat().st_size)
    except OSError:
        return True


def distributions_in(site: Path, *, conda: Iterable[InstalledPackage] = ()) -> list[InstalledPackage]:
    """Return the distributions in a folder of `sys.path`, without those that the `conda` packages put there."""
    conda_files = _metadata_files(conda)
    found = []
    for info in glob_or_empty(site, "*-info"):
        if info.suffix not in (".dist-info", ".egg-info") or info.name.startswith("~"):  # pip's leftovers start so
            continue
        if not _is_installed_by_conda(info, conda_files):
            found.append(_read_distribution(info))
    return found


def inventory(prefix: Path) -> Inventory:
    """Return the packages of an environment by manager and name. A distribution without metadata does not count."""
    conda, damaged = conda_packages(prefix)
    if damaged:
        raise InputError(f"{damaged[0]} is damaged.", "Make the environment anew with create --force.")
    return _with_distributions(conda, prefix)


def readable_packages(prefix: Path) -> Inventory:
    """Return the same as `inventory`, but pass over damaged records."""
    return _with_distributions(conda_packages(prefix)[0], prefix)


def _with_distributions(conda: list[InstalledPackage], prefix: Path) -> Inventory:
    packages = list(conda)
    for site in site_packages(prefix):
        packages += [package for package in distributions_in(site, conda=conda) if package.metadata]
    return {package.key: package for package in packages}


def projects_in(found: Inventory) -> dict[str, tuple[InstalledPackage, str]]:
    """Return, for each PyPI project, the package that provides it and its version there. pip's covers conda's."""
    providers = {}
    for package in found.values():
        for name, version in package.projects.items():
            providers[name] = (package, version)
    for package in found.values():
        if package.manager == "pip":
            providers[package.name] = (package, package.version)
    return providers
