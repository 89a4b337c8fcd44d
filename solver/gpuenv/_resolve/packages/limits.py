"""What has been learned about releases that must not be locked, and the constraints that say so to uv."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuenv._core.gpu_packages.verdicts import PresentPackage
from gpuenv._core.model import Build, Finding, parse_version


class Exclusion(NamedTuple):
    """A release of a PyPI project that does not run."""

    name: str
    version: str | None  # None for every release
    reason: Finding | None  # None for a framework's, which only the planner can explain
    beside: tuple[Build, ...] | None = None  # the builds that it fails beside; None if it fails beside any


@dataclass(frozen=True)
class Limits:
    """The releases that are ruled out, and the packages for whose sake builds of the frameworks are."""

    exclusions: tuple[Exclusion, ...] = ()
    paired: tuple[PresentPackage, ...] = ()  # each stays at its release, and the frameworks have to suit it

    def excluding(self, exclusions: Iterable[Exclusion]) -> Limits:
        return replace(self, exclusions=(*self.exclusions, *exclusions))

    def beside(self, builds: tuple[Build, ...]) -> Limits:
        """Return the limits that hold once these builds are fixed."""
        holding = [entry for entry in self.exclusions if entry.reason and entry.beside in (None, builds)]
        return Limits(tuple(holding))

    def exclusion_of(self, name: str, version: str) -> Exclusion | None:
        """Return the exclusion that covers a release, if there is one."""
        for entry in self.exclusions:
            if entry.name == name and (not entry.version or parse_version(entry.version) == parse_version(version)):
                return entry
        return None

    def constraints(self) -> tuple[str, ...]:
        """Return these limits as constraints for uv."""
        clauses: dict[str, dict[str, None]] = {}
        for entry in self.exclusions:
            clauses.setdefault(entry.name, {})[f"!={entry.version}" if entry.version else "<0"] = None
        lines = [name + ",".join(specifiers) for name, specifiers in clauses.items()]
        return (*lines, *(f"{package.name}=={package.version}" for package in self.paired))
