"""The packages in an environment, from conda's records and from dist-info folders."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._core.lock import Package

NATIVE = re.compile(r"\.(so(\.\d+)*|dll|pyd)$", re.IGNORECASE)
_CHUNK = 1 << 20


@dataclass(eq=False)
class ExaminedPackage:
    name: str
    version: str
    manager: Literal["conda", "pip"]
    root: Path  # that its files are listed from: the prefix, or a site-packages folder
    info: Path | None = None  # its dist-info or egg-info folder
    build: str | None = None
    url: str = ""
    channel: str = ""
    listed: Mapping[str, int | None] | None = field(default=None, repr=False)  # conda's files, with their sizes

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def package(self) -> Package:
        return Package(self.name, self.version, self.manager, self.url, None, build=self.build)

    @cached_property
    def release(self) -> Version | None:
        try:
            return Version(self.version)
        except InvalidVersion:
            return None

    @cached_property
    def files(self) -> Mapping[str, int | None]:
        """What it installed, with each size where that is recorded."""
        if self.listed is not None or self.info is None:
            return self.listed or {}
        files = {}
        with suppress(csv.Error):
            for row in csv.reader(read_or_empty(self.info / "RECORD").splitlines()):
                if len(row) == 3:
                    files[row[0].replace("\\", "/")] = int(row[2]) if re.fullmatch(r"\d{1,18}", row[2]) else None
        return files

    @cached_property
    def libraries(self) -> dict[Path, int | None]:
        """The native ones among its files."""
        names = (
            name for name in self.files if (".so" in name or name[-4:] in (".dll", ".pyd")) and NATIVE.search(name)
        )
        return {Path(os.path.normpath(self.root / name)): self.files[name] for name in names}

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        """From its Python metadata, with their markers."""
        head = read_or_empty(self.info / "METADATA").partition("\n\n")[0] if self.info else ""
        found = []
        for text in HeaderParser().parsestr(head).get_all("Requires-Dist", ()):
            with suppress(InvalidRequirement):
                found.append(Requirement(text))
        return tuple(found)

    def mentions(self, name: str) -> bool:
        """Whether its metadata has a requirement on a package, without the cost of parsing them all."""
        return bool(re.search(rf"(?im)^Requires-Dist: {re.escape(name)}(?![\w.-])", self._metadata))

    @cached_property
    def _metadata(self) -> str:
        return read_or_empty(self.info / "METADATA") if self.info else ""

    @cached_property
    def is_local_build(self) -> bool:
        """Built on some machine from source, so that its name and version do not say what is in it."""
        if self.info is None or self.manager == "conda":
            return False
        from_source = re.search(r'"(dir|vcs)_info"', read_or_empty(self.info / "direct_url.json"))
        tags = re.findall(r"(?m)^Tag: .*-(\S+)", read_or_empty(self.info / "WHEEL"))
        untagged = bool(tags) and all(tag.startswith("linux_") for tag in tags) and "+" not in self.version
        return bool(from_source) or untagged or self.info.suffix == ".egg-info"


class Files:
    """The installed files of some packages, as the archive that the harvester's probes search."""

    def __init__(self, paths: Collection[str]) -> None:
        self.filename = "the installed files"
        self.names = list(paths)

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        return ((name, self._chunks(name)) for name in names)

    @staticmethod
    def _chunks(name: str) -> Iterator[bytes]:
        with suppress(OSError), open(name, "rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk


def conda_packages(prefix: Path) -> tuple[list[ExaminedPackage], list[Path]]:
    """conda's packages, and the records that cannot be read."""
    found, damaged = [], []
    for path in glob_or_empty(prefix / "conda-meta", "*.json"):
        try:
            record = json.loads(path.read_bytes())
            sizes = {
                entry["_path"]: entry.get("size_in_bytes") for entry in record.get("paths_data", {}).get("paths", ())
            }
            files = {name.replace("\\", "/"): sizes.get(name) for name in record.get("files", ())}
            info = next(
                (prefix / name for name in files if name.endswith(".dist-info/METADATA") and _is_top(name)), None
            )
            name, version, build = (str(record[key]) for key in ("name", "version", "build"))
            url, channel = (str(record.get(key) or "") for key in ("url", "channel"))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            damaged.append(path)
            continue
        found.append(ExaminedPackage(name, version, "conda", prefix, info and info.parent, build, url, channel, files))
    return found, damaged


def _is_top(name: str) -> bool:
    return name.split("/")[-3:-2] == ["site-packages"]


def wheels_in(site: Path, of_conda: Mapping[str, int | None]) -> list[ExaminedPackage]:
    """The distributions in a folder of sys.path. `of_conda` are the sizes of conda's files there, by relative path."""
    found = []
    for info in glob_or_empty(site, "*-info"):
        name, _, version = info.stem.partition("-")
        if info.suffix not in (".dist-info", ".egg-info") or name.startswith("~"):  # pip's leftovers start so
            continue
        if any(f"{info.name}/{part}" in of_conda for part in ("METADATA", "PKG-INFO")) or info.name in of_conda:
            # It is conda's, unless the same release has been installed over it.
            installer = of_conda.get(f"{info.name}/INSTALLER")
            if (
                installer is None
                or not (info / "INSTALLER").exists()
                or (info / "INSTALLER").stat().st_size == installer
            ):
                continue
        if not version:
            stated = re.search(r"(?m)^Version: (\S+)", read_or_empty(info / "PKG-INFO"))
            version = stated[1] if stated else "0"
        url = re.search(r'"url": ?"([^"]+)"', read_or_empty(info / "direct_url.json"))
        found.append(
            ExaminedPackage(
                canonicalize_name(name), version.partition("-")[0], "pip", site, info, url=url[1] if url else ""
            )
        )
    return found
