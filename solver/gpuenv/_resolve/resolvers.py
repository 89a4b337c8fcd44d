"""Resolving one choice with one Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Causes, Refused
from gpuenv._base.uv import installed_pythons
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Package
from gpuenv._core.model import Build, Host, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN, judge_cudnn
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.nvidia.runtime_packages import Runtime, runtimes_for
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import packages_of
from gpuenv._core.runtime_requirements import runtime_requirements
from gpuenv._host.machine import local_platform
from gpuenv._resolve import constraints as specs
from gpuenv._resolve.conda import Conda
from gpuenv._resolve.preferences import PreferredPins, solve_near
from gpuenv._resolve.sdists.metadata_cache import SourceMetadataCache
from gpuenv._resolve.sdists.search import resolve_pypi
from gpuenv._resolve.user_pins import Pins
from gpuenv._resolve.uv import WheelQuery, requirement_names


@dataclass
class Resolvers:
    """Both resolvers for one host, remembering what they have already said."""

    database: Database
    host: Host
    conda: Conda | None  # None for a venv
    indexes: Mapping[str, str]
    shelf: SourceMetadataCache
    pins: Pins
    held: PreferredPins = field(default_factory=PreferredPins)
    as_of: str | None = None
    located: tuple[Package, ...] = ()  # the source packages that the request names by their places
    _solved: dict[tuple[str, ...], list[Package] | Refused] = field(default_factory=dict)
    _listed: dict[str, list[Package]] = field(default_factory=dict)
    _unlisted: set[tuple[str | None, ...]] = field(default_factory=set)  # wheels; a version of None means all

    def _solve(self, wanted: Sequence[str]) -> list[Package]:
        return self.conda.solve(wanted, self.host, self.as_of) if self.conda else []

    def solve(self, wanted: Sequence[str]) -> list[Package]:
        key = tuple(wanted)
        if key not in self._solved:
            try:
                self._solved[key] = self.pins.solve(wanted, self._solve)
            except Refused as refusal:
                self._solved[key] = refusal
        outcome = self._solved[key]
        if isinstance(outcome, Refused):
            raise outcome
        return outcome

    def solve_held(self, wanted: Sequence[str]) -> list[Package]:
        return solve_near(wanted, self.held, self.solve)

    def wheels(self, query: WheelQuery) -> list[Package]:
        # What conda supplies has met the pins already, and a stand-in's version need not be a real one.
        pins = [pin for pin in self.pins.constraints() if requirement_names([pin])[0] not in query.supplied]
        query = replace(query, as_of=self.as_of, constraints=(*query.constraints, *pins))
        try:
            return resolve_pypi(query, self.located, self.host, self.shelf, self.database)
        except Refused as refusal:
            self.pins.note_refusal(refusal.causes)
            raise

    def learn(self, builds: Sequence[Build], causes: Causes) -> None:
        """Find out what the sources lack. Listing a full channel is slow, so it waits for a first refusal."""
        for build in builds:
            if build.source != "conda" and canonicalize_name(build.package) in causes.missing:
                self._unlisted.add((build.source, build.variant, build.package, None))
            elif (
                build.source != "conda" and (canonicalize_name(build.package), build.version) in causes.missing_versions
            ):
                self._unlisted.add((build.source, build.variant, build.package, build.version))
            elif self.conda and build.source == "conda" and build.package not in self._listed:
                self._listed[build.package] = self.conda.search(build.package, self.host.platform, self.as_of)
        # A mirror may list a build and lack its parts. Or else it would be tried beside every release of the others.
        if builds[1:] and (causes.missing or causes.missing_dependencies) and not self.absent(builds):
            for build in filter(self._is_incomplete, builds):
                self._unlisted.add((build.source, build.variant, build.package, build.version))
                break

    def _is_incomplete(self, build: Build) -> bool:
        try:
            if build.source == "conda":
                self.solve(specs.merged([*specs.conda_specs([build], self.host, self.database)]))
        except Refused as refusal:
            return bool(refusal.causes.missing or refusal.causes.missing_dependencies)
        return False

    def absent(self, builds: Sequence[Build], python: str | None = None) -> Build | None:
        """A build that its source is known not to have, at all or for one Python."""

        def listed(build: Build, package: Package) -> bool:
            abi = dict(package.dependencies).get("python_abi") or ""
            return (
                package.version == build.version
                and fnmatchcase(package.build or "", build.variant or "*")
                and (not python or not abi or abi.startswith(f"{python}."))
            )

        for build in builds:
            if any((build.source, build.variant, build.package, v) in self._unlisted for v in (None, build.version)):
                return build
        known = (build for build in builds if build.source == "conda" and build.package in self._listed)
        return next((b for b in known if not any(listed(b, package) for package in self._listed[b.package])), None)

    def exact_python(self, minor: str, packages: Sequence[Package]) -> str:
        if self.conda is None:
            is_here = self.host.platform == local_platform() and minor in installed_pythons()
            return installed_pythons()[minor][0] if is_here else f"{minor}.99"  # the latest patch release
        return next(package.version for package in packages if package.name == "python")

    def _conda_side(self, stack: Stack, python: str, request: Request, runtime: Runtime) -> list[Package]:
        facts = self.database
        wanted = [*specs.python_specs(python, request), "pip", *specs.conda_specs(stack.builds, self.host, facts)]
        wanted += [*runtime.conda, *request.conda]
        packages = self.solve_held(specs.merged(wanted))
        # Limits bind a package only if something brings it in, and conda has no spec that says so.
        bounds = [spec for row in specs.limits(stack.builds, facts) for spec in row.conda]
        bounds = [spec for spec in bounds if any(package.name == conda_name(spec) for package in packages)]
        users = [build for build in stack.builds if build.cudnn and build.cuda]
        for package in packages_of(facts.framework(CUDNN), packages) if stack.cudnn and users else ():
            if verdict_of(judge_cudnn(package.version, users[0], self.host, facts)) in ("fails", "unknown"):
                bounds.append(f"{package.name} <{specs.next_patch(stack.cudnn or '')}")
        bounds += specs.library_bounds(stack.builds, packages, self.host, facts)
        return self.solve_held(specs.merged([*wanted, *bounds])) if bounds else packages

    def resolve(
        self, stack: Stack, python: str, request: Request, left_out: Mapping[str, str] | None = None
    ) -> list[Package]:
        """The whole closure: conda first, then wheels on top of what conda supplies. `left_out` count as present."""
        has_conda, refusals = self.conda is not None, []
        for runtime in (
            runtimes_for(stack.builds, self.database, has_conda=has_conda) if self.host.gpus else [Runtime()]
        ):
            try:
                return self._closure(stack, python, request, replace(runtime, left_out=left_out or {}))
            except Refused as refusal:
                refusals.append(refusal)
        raise next(iter(refusals), Refused("Only conda has its cudatoolkit. Use conda, or put micromamba on PATH."))

    def _closure(
        self, stack: Stack, python: str, request: Request, runtime: Runtime, moved: Sequence[str] = ()
    ) -> list[Package]:
        """`moved` are the conda packages that have already been made to suit the wheels."""
        facts, has_conda = self.database, self.conda is not None
        packages = self._conda_side(stack, python, request, runtime)
        wheels = [build for build in stack.builds if build.source != "conda"]
        if not wheels and not request.pip:
            return packages
        chosen = [
            *map(specs.wheel_pin, wheels),
            *(spec for build in wheels for spec in runtime_requirements(build, facts).packages),
        ]
        optional = [name for build in wheels for name in facts.framework(build.framework).recommends]
        optional += [] if has_conda else ["pip"]
        supplied = specs.left_out(stack.builds, requirement_names(chosen), facts) | dict(runtime.left_out)
        supplied |= specs.supplied_by(packages, facts.package_names)
        constraints = tuple(specs.wheel_constraints(stack, self.host, facts))
        while True:
            query = WheelQuery(
                requirements=(*chosen, *runtime.pypi, *request.pip, *optional),
                python=self.exact_python(python, packages),
                constraints=constraints,
                indexes=specs.wheel_indexes(wheels, self.indexes),
                supplied=supplied,
                glibc=tuple(build.glibc for build in wheels),
                preferred=self.held.versions("pip"),
            )
            try:
                return [*packages, *self.wheels(query)]
            except Refused as refusal:
                # A curated index may not carry a package that is only a courtesy.
                missing = [name for name in optional if canonicalize_name(name) in refusal.causes.missing]
                optional = [name for name in optional if name not in missing]
                if missing:
                    continue
                if not (bounds := self._suited(query, packages, refusal, moved)):
                    raise
                try:
                    suited = replace(runtime, conda=(*runtime.conda, *bounds.values()))
                    return self._closure(stack, python, request, suited, (*moved, *bounds))
                except Refused:
                    raise refusal from None

    def _suited(
        self, query: WheelQuery, packages: Sequence[Package], refusal: Refused, moved: Sequence[str]
    ) -> dict[str, str]:
        """Specs that take conda's packages to releases that the wheels accept: torch caps setuptools, for one."""
        named = {
            project: package
            for package in packages
            for project in specs.supplied_by([package], self.database.package_names)
            if package.name not in moved
            and not is_of_stack(project, self.database)
            and project in refusal.causes.conflicting
        }
        supplied = {project: version for project, version in query.supplied.items() if project not in named}
        try:
            taken = self.wheels(replace(query, supplied=supplied)) if named else []
        except Refused:
            return {}
        bounds = {}
        for wheel in (wheel for wheel in taken if wheel.name in named):
            version, name = parse_version(wheel.version), named[wheel.name].name
            if version != parse_version(query.supplied[wheel.name]):
                is_lower = version < parse_version(query.supplied[wheel.name])
                bounds[name] = f"{name} {'' if is_lower else f'>{named[wheel.name].version},'}<={version.public}"
        return bounds
