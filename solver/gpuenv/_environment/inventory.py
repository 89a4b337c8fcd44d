"""What an environment holds now, whoever installed it."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import site_packages

_INFO = re.compile(r"site-packages/(([^/-]+)-?([^/-]*)[^/]*\.(?:dist|egg)-info)")
_LIBRARY = re.compile(r"\.(?:so(?:\.[\d.]+)?|dll|pyd)$")


@dataclass(frozen=True)
class Installed:
    manager: str
    name: str
    version: str
    build: str | None = None
    requires: tuple[str, ...] = ()  # in its manager's words
    projects: tuple[tuple[str, str], ...] = ()  # of a conda package: the PyPI projects in it, with their versions
    address: str | None = None  # of a PyPI package that came from one
    editable: bool = False
    lost: tuple[str, ...] = ()  # shared libraries that it installed and that are gone

    @property
    def key(self) -> tuple[str, str]:
        return self.manager, self.name

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


Inventory = dict[tuple[str, str], Installed]


def _address(found: PathDistribution) -> tuple[str | None, bool]:
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        data = json.loads(found.read_text("direct_url.json") or "")
        vcs, folder = data.get("vcs_info"), data.get("subdirectory")
        url = f"{vcs['vcs']}+{data['url']}@{vcs['commit_id']}" if vcs else data["url"]
        return url + (f"#subdirectory={folder}" if folder else ""), bool(data.get("dir_info", {}).get("editable"))
    return None, False


def _lost(folder: Path, files: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in filter(_LIBRARY.search, files) if not os.path.lexists(folder / name))


def inventory(prefix: Path) -> Inventory:
    found, owned = [], set()
    for path in sorted(prefix.glob("conda-meta/*.json")):
        try:
            record = json.loads(path.read_bytes())
            metadata = (name for name in record.get("files", ()) if "-info" in name)
            infos = {match.groups() for name in metadata if (match := _INFO.search(name))}
            projects = tuple(sorted((str(canonicalize_name(name)), version) for _, name, version in infos))
            depends = tuple(record.get("depends") or ())
            package = Installed("conda", record["name"], record["version"], record["build"], depends, projects)
            found.append(replace(package, lost=_lost(prefix, record.get("files", ()))))
        except (ValueError, KeyError, AttributeError, TypeError):
            raise InputError(f"{path} is damaged.", "Make the environment anew with create --force.") from None
        owned |= {folder for folder, _, _ in infos}
    for site in site_packages(prefix):
        for info in sorted(site.glob("*.*-info")):
            distribution = PathDistribution(info)
            is_whole = any(distribution.read_text(name) for name in ("METADATA", "PKG-INFO", ""))
            if info.name not in owned and is_whole and (name := distribution.name):
                version, requires = distribution.version, tuple(distribution.requires or ())
                package = Installed(
                    "pip", canonicalize_name(name), version, None, requires, (), *_address(distribution)
                )
                rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
                found.append(replace(package, lost=_lost(site, (row[0] for row in rows if row))))
    return {package.key: package for package in found}


def projects_in(found: Inventory) -> dict[str, tuple[Installed, str]]:
    """For each PyPI project, the package that provides it and its version there. pip's covers conda's."""
    conda = {name: (package, version) for package in found.values() for name, version in package.projects}
    return conda | {package.name: (package, package.version) for package in found.values() if package.manager == "pip"}
