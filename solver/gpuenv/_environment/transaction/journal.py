"""What a run set out to install and remove, by which its work is told from the user's after a kill."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuenv._core.lock import Package
from gpuenv._environment.inventory import InstalledPackage
from gpuenv._environment.transaction.ownership import InstalledRelease

_FORMAT = 2


@dataclass(frozen=True)
class Journal:
    install: frozenset[InstalledRelease] = frozenset()
    remove: frozenset[InstalledRelease] = frozenset()
    linked: tuple[str, ...] = ()  # links that lead out of the environment to folders with its packages

    @classmethod
    def of(cls, install: Iterable[Package | InstalledPackage], remove: Iterable[InstalledPackage] = ()) -> Journal:
        return cls(
            install=frozenset(
                InstalledRelease.of(package.manager, package.name, package.version) for package in install
            ),
            remove=frozenset(InstalledRelease.of(package.manager, package.name, package.version) for package in remove),
        )

    @classmethod
    def read(cls, path: Path) -> Journal:
        """Read a journal. One that lists nothing, as format 1, makes every package count as the user's work."""
        try:
            data = json.loads(path.read_bytes())
            return cls(
                install=frozenset(InstalledRelease(*row) for row in data.get("install", ())),
                remove=frozenset(InstalledRelease(*row) for row in data.get("remove", ())),
                linked=tuple(data.get("linked", ())),
            )
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return cls()

    def write(self, path: Path) -> None:
        data = {"format": _FORMAT, "install": sorted(self.install), "remove": sorted(self.remove)}
        path.write_text(json.dumps({**data, "linked": self.linked}), encoding="utf-8")
