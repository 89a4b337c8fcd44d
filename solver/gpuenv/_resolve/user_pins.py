"""The user's own pins: pip's and uv's constraints, and conda's pinned packages.

A pin limits a package if that is in the solution, whichever installer supplies it. It does not ask for the package.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

import yaml
from packaging.version import InvalidVersion

from gpuenv._base import limits as _limits
from gpuenv._base.errors import Causes, InputError, Refused
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import pip_settings, redact
from gpuenv._base.simple_index import local_path
from gpuenv._base.text import decode, read_text
from gpuenv._base.yaml import compose, construct
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Package, conda_closure
from gpuenv._core.model import Build
from gpuenv._core.origins import Binding
from gpuenv._core.request import FrameworkSpec, Request, conda_name, merge_framework_specs
from gpuenv._formats.guard_settings import GUARD_PINS
from gpuenv._formats.readers.model import Entry, MarkerEnvironment
from gpuenv._formats.readers.origins import file_address, has_own_place
from gpuenv._formats.readers.requested import entries_of
from gpuenv._formats.readers.requirements import logical_lines, read_requirements
from gpuenv._formats.readers.specs import conda_entry
from gpuenv._resolve.conda import Conda

# The guard of an environment that gpuenv made. It keeps other tools from moving what gpuenv has locked.
_GUARD_CONSTRAINTS = "etc/gpuenv/constraints.txt"


def _constraints_text(place: str) -> str:
    if not place.startswith(("http://", "https://")):
        return read_text(local_path(place) or place)
    with closing(HttpClient(pip_settings())) as client:
        response, data = client.read(place, _limits.TEXT, {})
    if not response.ok:
        raise refusal(place, response)
    return decode(data)


def _pip_pins(target: MarkerEnvironment) -> Iterator[Entry]:
    settings = {
        "PIP_CONSTRAINT" if os.environ.get("PIP_CONSTRAINT") else "pip's constraint": pip_settings().get("constraint"),
        "UV_CONSTRAINT": os.environ.get("UV_CONSTRAINT"),
    }
    for setting, value in settings.items():
        places = [value] if value and os.path.isfile(value) else (value or "").split()
        for place in places:
            if place.replace("\\", "/").endswith(_GUARD_CONSTRAINTS):
                continue
            try:
                lines = logical_lines(_constraints_text(place))
                manifest = read_requirements(lines, str(local_path(place) or redact(place)), target, read_text)
            except InputError as error:
                raise InputError(f"{setting}: {error.message}", error.fix) from None
            for entry in manifest.entries:
                if entry.name and not entry.where.replace("\\", "/").partition(", ")[0].endswith(_GUARD_CONSTRAINTS):
                    address = file_address(entry.url, entry) if entry.url else None
                    yield replace(entry, where=f"{entry.where}, from {setting}", url=address)


def _pinned_in_condarc(path: Path) -> list[str]:
    try:
        settings = construct(compose(read_text(path), path)) if path.is_file() else None
    except yaml.YAMLError:
        raise InputError(f"{path} is not valid YAML.") from None
    pinned = settings.get("pinned_packages") if isinstance(settings, dict) else None
    return list(map(str, pinned)) if isinstance(pinned, list) else []


def _conda_pins(conda: Conda, prefix: Path | None) -> Iterator[Entry]:
    for spec in conda.settings.config.get("pinned_packages") or ():
        yield conda_entry(spec, "conda's pinned_packages")
    if prefix is None:
        return
    for spec in _pinned_in_condarc(prefix / ".condarc"):
        yield conda_entry(spec, f"pinned_packages in {prefix / '.condarc'}")
    pinned, guard = prefix / "conda-meta" / "pinned", prefix / GUARD_PINS
    guards = {line for _, line in logical_lines(read_text(guard))} if guard.is_file() else set()
    for number, line in logical_lines(read_text(pinned) if pinned.is_file() else ""):
        if line not in guards:
            yield conda_entry(line, f"{pinned}, line {number}")


def _accepts(pin: Entry, version: str) -> bool | None:
    """Tell whether a pin allows a version. None where only conda could tell."""
    if pin.versions == ("",):
        return True
    try:
        return pin.accepts(version) if pin.versions else None
    except InvalidVersion:
        return None


def _conda_expression(alternatives: Iterable[str]) -> str:
    """Write PEP 440 specifiers, of which one must hold, as conda's version expression."""
    return "|".join(re.sub(r"==([^,]*\*)", r"\1", specifier.strip(",")) or "*" for specifier in alternatives)


def _narrowed(spec: str, pin: Entry) -> str:
    """Join a conda spec and a pin in one spec, since a solver takes only one for each name."""
    own = conda_entry(spec, "--with")
    channel = own.channel or pin.channel
    if own.versions and pin.versions:
        versions = _conda_expression(",".join(pair) for pair in product(own.versions, pin.versions))
    else:  # conda's grammar is wider than PEP 440
        versions = ",".join(filter(None, (entry.text[len(entry.name) :].strip() for entry in (own, pin))))
    build = own.build if own.build not in (None, "*") else pin.build
    return f"{f'{channel}::' if channel else ''}{own.name} {versions or '*'} {build or ''}".strip()


def described(pin: Entry) -> str:
    """Name a pin and the place that it stands in."""
    build = f" {pin.build}" if pin.build else ""
    return f"{pin.text}{build} ({pin.where})"


@dataclass
class Pins:
    """The pins that hold for one platform."""

    database: Database
    entries: tuple[Entry, ...] = ()
    in_the_way: dict[Entry, None] = field(default_factory=dict)  # those that have ruled something out

    @classmethod
    def of_user(cls, database: Database, target: MarkerEnvironment, conda: Conda | None, prefix: Path | None) -> Pins:
        """Read the user's pins. `prefix` is the environment that will change."""
        return cls(database, (*_pip_pins(target), *(_conda_pins(conda, prefix) if conda else ())))

    # ---- Frameworks and Python

    def _of_framework(self, name: str) -> list[Entry]:
        return entries_of(self.database.framework(name), self.entries) if self.entries else []

    def narrow(self, request: Request) -> Request:
        """Limit a request's frameworks and Python to what the pins allow, so that the choice of builds follows them."""
        wishes, python = list(request.frameworks), request.python
        for wish in request.frameworks:
            for pin in self._of_framework(wish.framework):
                if len(pin.versions) == 1:
                    wishes.append(FrameworkSpec(wish.framework, pin.versions[0], None if wish.variant else pin.local))
        for pin in self.entries:
            if (pin.manager, pin.name) == ("conda", "python") and len(pin.versions) == 1 and pin.versions[0]:
                python = ",".join(filter(None, [replace(request, python=python).python_specifier, pin.versions[0]]))
        if (tuple(wishes), python) == (request.frameworks, request.python):
            return request
        return replace(request, frameworks=merge_framework_specs(wishes, self.database), python=python)

    def steering(self, request: Request) -> list[Entry]:
        """Return the pins on a request's frameworks and on Python."""
        pins = [pin for wish in request.frameworks for pin in self._of_framework(wish.framework)]
        return pins + [pin for pin in self.entries if (pin.manager, pin.name) == ("conda", "python")]

    def against(self, build: Build) -> list[Entry]:
        """Return the pins that rule out a build."""
        return [pin for pin in self._of_framework(build.framework) if _accepts(pin, build.version) is False]

    def allows(self, build: Build) -> bool:
        pins = self.against(build)
        self.in_the_way |= dict.fromkeys(pins)
        return not pins

    # ---- Other packages

    def _projects(self, pin: Entry) -> tuple[str, ...]:
        """Return the PyPI projects that a pin limits."""
        if pin.manager == "pip":
            return (pin.name,)
        return () if pin.name == "python" else self.database.package_names.pypi(pin.name, is_python=True)

    def _of_package(self, package: Package) -> list[Entry]:
        if package.manager == "pip":
            return [pin for pin in self.entries if package.name in self._projects(pin)]
        projects = self.database.package_names.pypi(package.name, is_python=package.depends_on("python"))
        return [pin for pin in self.entries if pin.name in ((package.name,) if pin.manager == "conda" else projects)]

    def _is_met(self, pin: Entry, package: Package) -> bool | None:
        if package.manager == "conda":
            has_build = fnmatchcase(package.build or "", pin.build or "*")
            if not has_build or (pin.origin and f"/{pin.origin}/" not in package.url):
                return False
        return _accepts(pin, package.version)

    def keeps(self, package: Package) -> bool:
        """Tell whether a locked package may stay as it is."""
        return all(self._is_met(pin, package) is not False for pin in self._of_package(package))

    def solve(self, specs: Sequence[str], solve: Callable[[Sequence[str]], list[Package]]) -> list[Package]:
        """Solve conda specs within the pins. A spec asks for its package, so a pin is added only once it is broken."""
        narrowed, applied = list(specs), set()
        while True:
            packages = solve(narrowed)
            broken = [(pin, p) for p in packages for pin in self._of_package(p) if not self._is_met(pin, p)]
            new = [(pin, package) for pin, package in broken if (pin, package.name) not in applied]
            if not new:
                break
            for pin, package in new:
                applied.add((pin, package.name))
                self.in_the_way[pin] = None
                own = next((spec for spec in narrowed if conda_name(spec) == package.name), package.name)
                narrowed = [*(spec for spec in narrowed if spec != own), _narrowed(own, pin)]
        for pin, package in broken:
            if self._is_met(pin, package) is False:
                raise Refused(f"{package.name} {package.version} {package.build} is needed.")
        return conda_closure(map(conda_name, specs), packages) if applied else packages

    def constraints(self) -> tuple[str, ...]:
        """Return the pins as constraints for uv."""
        lines = []
        for pin in self.entries:
            if pin.url and pin.manager == "pip":
                lines.append(f"{pin.name} @ {pin.url}")
            elif len(pin.versions) == 1 and pin.versions[0] and not has_own_place(pin):
                lines += [name + pin.versions[0] for name in self._projects(pin)]
        return tuple(lines)

    def bindings(self) -> list[Binding]:
        """Return the packages that a pin takes from source code, so that no index serves them."""
        return [Binding(pin.name, code=described(pin)) for pin in self.entries if has_own_place(pin)]

    def note_refusal(self, causes: Causes) -> None:
        """Remember the pins on the packages that a resolver's refusal names."""
        for pin in self.entries:
            if not {pin.name, *self._projects(pin)}.isdisjoint(causes.conflicting):
                self.in_the_way[pin] = None
