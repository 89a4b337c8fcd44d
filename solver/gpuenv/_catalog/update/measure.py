"""Finding releases that are newer than the database, and measuring them into the user's cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from gpuenv._base.errors import DatabaseError, GpuenvError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings, redact
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.measured import Record, load_records
from gpuenv._catalog.harvest.recipes import HarvestRecipes, load_recipes
from gpuenv._catalog.harvest.releases import find_offers
from gpuenv._catalog.harvest.run import Progress, harvest, newest_release
from gpuenv._catalog.harvest.store import add_records
from gpuenv._core.model import Finding, parse_version
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._core.rules import Stack


@dataclass
class UpdateResult:
    measured: list[Record] = field(default_factory=list)
    relisted: list[Record] = field(default_factory=list)  # known before; yanked since, or offered for other Pythons
    current: list[str] = field(default_factory=list)  # the sources that answered and had nothing to add
    findings: list[Finding] = field(default_factory=list)


def newer_releases(request: Request, stack: Stack, database: Database, indexes: Sequence[str]) -> list[Finding]:
    """One line for each requested framework of which the user's index has a release that the database lacks."""
    findings = []
    packages = {build.framework: build.package for build in stack.builds if build.source != "conda"}
    for wish in request.frameworks:
        if (package := packages.get(wish.framework)) is None:
            continue
        offered, builds = newest_release(package, indexes), database.framework(wish.framework).builds
        # Each distribution has its own newest release, but any build of this one shows that it is known.
        kin = [parse_version(b.version) for b in builds if b.package == package or b.version == offered]
        if offered and wish.accepts(offered) and all(parse_version(offered) > version for version in kin):
            message = f"{wish.framework} {offered} is newer than the database: `gpuenv matrix update` measures it."
            findings.append(Finding("database-outdated", "info", message))
    return findings


def discard_damaged(cache: Path, names: Sequence[str]) -> list[Finding]:
    """Delete the cached measurements that cannot be read, so that they are taken again."""
    findings = []
    for name in names:
        try:
            load_records(cache / "measured", name)
        except DatabaseError:
            (cache / "measured" / f"{name}.json").unlink(missing_ok=True)
            findings.append(Finding("cache-reset", "info", f"The damaged cache of {name} was discarded."))
    return findings


def _versions(wish: FrameworkSpec, source: str, platform: str, bundled: Database) -> str | None:
    """Which releases to look at; None if this source has never offered the framework as wheels."""
    framework = bundled.framework(wish.framework)
    builds = [b for b in framework.builds if b.source == source and b.package in framework.names("pypi")]
    if wish.specifier or not builds:
        return wish.specifier if builds else None
    # A library has a line of releases for each CUDA major, and all that were out have been measured.
    if framework.library and source == "pypi":
        return ">=0"
    # Counting from the bundled data, not from the cache, lets a later run fill in what an interrupted one left out.
    here = [build for build in builds if build.platform == platform] or builds
    newest = max(parse_version(build.version) for build in here)
    # A measured release costs nothing to look at again, so a late patch of the minor before is found for free.
    measured = {parse_version(r.version) for r in bundled.records(wish.framework) if r.source == source}
    earlier = [version for version in measured if version.release[:2] < newest.release[:2]]
    return f">={max(earlier) if earlier and newest in measured else newest}"


@dataclass(frozen=True)
class _Run:
    database: Database
    cache: Path
    client: HttpClient
    recipes: HarvestRecipes
    on_progress: Callable[[Progress], None]
    outcome: UpdateResult

    def measure(self, name: str, source: str, addresses: Sequence[str], versions: str, platform: str) -> bool:
        """Returns whether there was anything to do."""
        known = self.database.records(name)
        done = harvest(
            *(name, source, addresses, known),
            versions=versions,
            platforms=[platform],
            on_progress=self.on_progress,
            on_record=lambda record: add_records(self.cache / "measured", [record]),
            client=self.client,
            recipes=self.recipes,
        )
        before = {(record.key, record.sha256) for record in known}
        for record in done.records:
            (self.outcome.relisted if (record.key, record.sha256) in before else self.outcome.measured).append(record)
        self.outcome.findings.extend(Finding(e.code, "error", e.message, e.fix) for e in done.failures)
        return bool(done.records or done.failures)

    def offers_any(self, names: Sequence[str], source: str, addresses: Sequence[str]) -> bool:
        distributions = (found.name for name in names for found in self.recipes.recipe(name).distributions)
        return any(find_offers(self.client, self.recipes, source, addresses, name) for name in distributions)


def measure_new(
    wishes: Sequence[FrameworkSpec],
    platforms: Sequence[str],
    indexes: Mapping[str, Sequence[str]],
    database: Database,
    cache: Path,
    on_progress: Callable[[Progress], None],
) -> UpdateResult:
    """Add each release to the cache as soon as it is measured. `indexes` has the addresses of each source."""
    bundled, outcome = Database(database.root), UpdateResult()
    for wish in wishes:
        database.framework(wish.framework)  # so that a site's bad file is not taken for a failure of an index
    with closing(HttpClient(pip_settings())) as client:
        run = _Run(database, cache, client, load_recipes(), on_progress, outcome)
        for source, addresses in indexes.items():
            jobs = [
                (wish.framework, versions, platform)
                for wish, platform in product(wishes, platforms)
                if (versions := _versions(wish, source, platform, bundled))
            ]
            try:
                busy = [run.measure(name, source, addresses, versions, platform) for name, versions, platform in jobs]
                if not jobs or any(busy):
                    continue
                if run.offers_any([name for name, _, _ in jobs], source, addresses):
                    outcome.current.append(source)
                else:
                    message = f"{source} lists none of these packages at {redact(', '.join(addresses)) or 'any index'}."
                    outcome.findings.append(Finding("index-empty", "warning", message, "Check the index's address."))
            except GpuenvError as error:  # the other sources may still answer
                fix = error.fix or "Run it again, or choose other sources with --source or GPUENV_SOURCES."
                outcome.findings.append(Finding(error.code, "error", f"{source}: {error.message}", fix))
    return outcome
