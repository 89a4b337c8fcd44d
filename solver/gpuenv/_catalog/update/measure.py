"""Finding releases that are newer than the database, and measuring them into the user's cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from packaging.version import Version

from gpuenv._base.errors import DatabaseError, GpuenvError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings, redact
from gpuenv._catalog.database import Database, matrix_names
from gpuenv._catalog.database.inspected import load_package_rows
from gpuenv._catalog.database.layers import INSPECTED, TORCH_SYMBOLS
from gpuenv._catalog.database.measured import Record, load_records
from gpuenv._catalog.database.torch_symbols import load_torch_symbols
from gpuenv._catalog.harvest.recipes import HarvestRecipes, load_recipes
from gpuenv._catalog.harvest.releases import find_offers
from gpuenv._catalog.harvest.run import Progress, harvest
from gpuenv._catalog.harvest.store import add_records
from gpuenv._core.model import Finding, parse_version
from gpuenv._core.request import FrameworkSpec


@dataclass
class UpdateResult:
    """What `matrix update` found and did."""

    measured: list[Record] = field(default_factory=list)
    relisted: list[Record] = field(default_factory=list)  # known before; yanked since, or offered for other Pythons
    current: list[str] = field(default_factory=list)  # the sources that answered and had nothing to add
    failed: list[str] = field(default_factory=list)  # the sources that could not be listed
    findings: list[Finding] = field(default_factory=list)


def discard_damaged(cache: Path, names: Sequence[str]) -> list[Finding]:
    """Delete the cached measurements that cannot be read, so that they are taken again."""
    readers: dict[Path, Callable[[], object]] = {cache / TORCH_SYMBOLS: partial(load_torch_symbols, cache)}
    for name in names:
        readers[cache / "measured" / f"{name}.json"] = partial(load_records, cache / "measured", name)
    for name in matrix_names(cache, INSPECTED, ".json"):
        readers[cache / INSPECTED / f"{name}.json"] = partial(load_package_rows, cache, name)
    findings = []
    for path, read in readers.items():
        try:
            read()
        except DatabaseError:
            path.unlink(missing_ok=True)
            findings.append(Finding("cache-reset", "info", f"The damaged cache of {path.stem} was discarded."))
    return findings


def _versions_to_check(spec: FrameworkSpec, source: str, platform: str, bundled: Database) -> str | None:
    """Return a specifier for the releases to look at, or None if this source has never had wheels of a framework."""
    framework = bundled.framework(spec.framework)
    wheels = framework.names("pypi")
    builds = [build for build in framework.builds if build.source == source and build.package in wheels]
    if not builds:
        return None
    if spec.specifier:
        return spec.specifier
    # A library has a line of releases for each CUDA major, and all that were out have been measured.
    if framework.library and source == "pypi":
        return ">=0"
    # Counting from the bundled data, not from the cache, lets a later run fill in what an interrupted one left out.
    here = [build for build in builds if build.platform == platform] or builds
    newest = max(parse_version(build.version) for build in here)
    measured = {parse_version(record.version) for record in bundled.records(spec.framework) if record.source == source}
    return f">={_start_version(newest, measured)}"


def _start_version(newest: Version, measured: set[Version]) -> Version:
    """Return the last measured release of the minor before the newest, or else the newest itself.

    A measured release costs nothing to look at again, so a late patch of that minor is found for free.
    """
    earlier = [version for version in measured if version.release[:2] < newest.release[:2]]
    return max(earlier) if earlier and newest in measured else newest


@dataclass(frozen=True)
class _UpdateRun:
    """One run of `matrix update`, which gathers its results in `outcome`."""

    database: Database
    bundled: Database  # the same without the user's layers
    cache: Path
    client: HttpClient
    recipes: HarvestRecipes
    on_progress: Callable[[Progress], None]
    outcome: UpdateResult

    def update_source(
        self, source: str, addresses: Sequence[str], specs: Sequence[FrameworkSpec], platforms: Sequence[str]
    ) -> None:
        """Measure what is new on one source. If nothing is, note whether it is up to date or lists nothing."""
        checked = []
        had_work = False
        for spec, platform in product(specs, platforms):
            if versions := _versions_to_check(spec, source, platform, self.bundled):
                checked.append(spec.framework)
                had_work |= self.measure(spec.framework, source, addresses, versions=versions, platform=platform)
        if had_work or not checked:
            return
        if self.offers_any(checked, source, addresses):
            self.outcome.current.append(source)
        else:
            message = f"{source} lists none of these packages at {redact(', '.join(addresses)) or 'any index'}."
            self.outcome.findings.append(Finding("index-empty", "warning", message, "Check the index's address."))

    def measure(self, name: str, source: str, addresses: Sequence[str], versions: str, platform: str) -> bool:
        """Harvest one framework for one platform, and return whether there was anything to do."""
        known = self.database.records(name)
        done = harvest(
            name,
            source,
            addresses,
            known,
            versions=versions,
            platforms=[platform],
            on_progress=self.on_progress,
            on_record=lambda record: add_records(self.cache / "measured", [record]),
            client=self.client,
            recipes=self.recipes,
        )
        before = {(record.key, record.sha256) for record in known}
        for record in done.records:
            if (record.key, record.sha256) in before:
                self.outcome.relisted.append(record)
            else:
                self.outcome.measured.append(record)
        for error in done.failures:
            self.outcome.findings.append(Finding(error.code, "error", error.message, error.fix))
        return bool(done.records or done.failures)

    def offers_any(self, names: Sequence[str], source: str, addresses: Sequence[str]) -> bool:
        """Tell whether a source lists any wheel of these frameworks."""
        distributions = (found.name for name in names for found in self.recipes.recipe(name).distributions)
        return any(find_offers(self.client, self.recipes, source, addresses, name) for name in distributions)


def measure_new(
    specs: Sequence[FrameworkSpec],
    platforms: Sequence[str],
    indexes: Mapping[str, Sequence[str]],
    database: Database,
    cache: Path,
    on_progress: Callable[[Progress], None],
) -> UpdateResult:
    """Add each release to the cache as soon as it is measured. `indexes` has the addresses of each source."""
    outcome = UpdateResult()
    for spec in specs:
        database.framework(spec.framework)  # so that a site's bad file is not taken for a failure of an index
    with closing(HttpClient(pip_settings())) as client:
        run = _UpdateRun(
            database=database,
            bundled=Database(database.root),
            cache=cache,
            client=client,
            recipes=load_recipes(),
            on_progress=on_progress,
            outcome=outcome,
        )
        for source, addresses in indexes.items():
            try:
                run.update_source(source, addresses, specs, platforms)
            except GpuenvError as error:  # the other sources may still answer
                outcome.failed.append(source)
                fix = error.fix or "Run it again, or choose other sources with --source or GPUENV_SOURCES."
                outcome.findings.append(Finding(error.code, "error", f"{source}: {error.message}", fix))
    return outcome
