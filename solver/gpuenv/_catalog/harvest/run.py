"""Measuring what an index offers and the database lacks."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from packaging.utils import canonicalize_name

from gpuenv._base.errors import GpuenvError, InputError, OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings
from gpuenv._base.remote_file import open_remote
from gpuenv._base.simple_index import Link, list_files, local_path
from gpuenv._base.threads import as_finished
from gpuenv._catalog.binaries.archives import WheelArchive
from gpuenv._catalog.database.measured import Record
from gpuenv._catalog.database.schema import check_specifier
from gpuenv._catalog.harvest.layout import check_layout, predecessor
from gpuenv._catalog.harvest.local import listed_record, open_local
from gpuenv._catalog.harvest.measure import measure
from gpuenv._catalog.harvest.metadata import wheel_requirements
from gpuenv._catalog.harvest.recipes import Distribution, HarvestRecipe, HarvestRecipes, load_recipes
from gpuenv._catalog.harvest.releases import find_offers, newest_version, thin
from gpuenv._catalog.harvest.wheels import PublishedWheels
from gpuenv._core.model import matches, parse_version

_AT_A_TIME = 2
WHEEL_SOURCES = ("pypi", "pytorch", "nvidia")


@dataclass(frozen=True)
class Progress:
    artifact: str  # the wheel that this report is about
    done: int  # wheels finished, measured or not
    total: int
    fetched: int  # bytes, in the whole harvest


@dataclass(frozen=True)
class Harvest:
    records: tuple[Record, ...]  # new or changed
    failures: tuple[GpuenvError, ...]  # one for each wheel that could not be measured; the next run tries it again


@dataclass(frozen=True)
class _Job:
    listed: Record
    offers: tuple[PublishedWheels, ...]  # the distribution's own, then its companions'
    distribution: Distribution
    previous: Record | None = None


def harvest(
    framework: str,
    source: str,
    index_urls: Sequence[str],
    known: Iterable[Record] = (),
    *,
    versions: str = "",
    platforms: Sequence[str] = (),
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_record: Callable[[Record], None] = lambda record: None,
    client: HttpClient | None = None,
    recipes: HarvestRecipes | None = None,
) -> Harvest:
    """Measure the releases that `known` lacks, newest first, and refresh the yanks and Pythons of those it has.

    `versions` (a specifier) and `platforms` narrow the work. `on_record` gets each record as it is finished, in the
    caller's thread: storing it there makes the harvest resumable. `on_progress` is called from any thread, never from
    two at once. An index that cannot be listed raises; a wheel that cannot be read is only reported.
    """
    if source not in WHEEL_SOURCES:
        raise InputError(f"Cannot harvest from {source}: the choices are {', '.join(WHEEL_SOURCES)}.")
    try:
        check_specifier(versions)
    except ValueError:
        raise InputError(f"{versions!r} is not a version specifier such as >=2.10.") from None
    recipes = recipes or load_recipes()
    recipe, before = recipes.recipe(framework), {record.key: record for record in known}
    records, failures, jobs = [], [], []
    with ExitStack() as stack:
        if client is None:
            client = HttpClient(pip_settings())
            stack.callback(client.close)
        for distribution in recipe.distributions:
            for job in _jobs(client, recipes, recipe, distribution, source, index_urls, versions):
                if platforms and job.listed.platform not in platforms:
                    continue
                old = before.get(job.listed.key)
                if old is None or not _still_offered(old, job.offers[0]):
                    jobs.append(replace(job, previous=predecessor(job.listed, before.values())))
                elif (fresh := _relisted(old, job.listed)) != old:
                    records.append(fresh)
                    on_record(fresh)
        jobs.sort(key=lambda job: parse_version(job.listed.version), reverse=True)
        meter = _Meter(len(jobs), on_progress)
        stack.callback(meter.stop.set)  # so that no gigabyte is fetched after an interrupt
        work = partial(_measure, client, recipes, meter=meter)
        for index, future in stack.enter_context(closing(as_finished(work, jobs, _AT_A_TIME))):
            try:
                record = future.result()
            except GpuenvError as error:
                failures.append(error)
            else:
                records.append(record)
                on_record(record)
            meter.report(jobs[index].listed.artifact, done=1)
    return Harvest(tuple(records), tuple(failures))


def newest_release(distribution: str, index_urls: Sequence[str], *, client: HttpClient | None = None) -> str | None:
    """The newest final release on the first index that has any. An index that fails is passed over."""
    with ExitStack() as stack:
        if client is None:
            client = HttpClient(pip_settings(), attempts=1, timeout=5)
            stack.callback(client.close)
        links: list[Link] = []
        for index in index_urls:
            try:
                links = links or list_files(client, index, distribution)
            except GpuenvError:
                continue
    return newest_version(links)


def _jobs(
    client: HttpClient,
    recipes: HarvestRecipes,
    recipe: HarvestRecipe,
    distribution: Distribution,
    source: str,
    indexes: Sequence[str],
    versions: str,
) -> Iterator[_Job]:
    found = find_offers(client, recipes, source, indexes, distribution.name)
    # A wheel for any platform can complete a build, and never is one.
    # Old patches are thinned out only afterwards, so one that is asked for by version is measured.
    wanted = f"{distribution.versions},{versions}"
    found = [o for o in found if matches(o.wheel.version, wanted) and not o.wheel.is_pure]
    companions = [
        {offer.key: offer for offer in find_offers(client, recipes, source, indexes, name)}
        for name in (distribution.companions if found else ())
    ]
    for offer in found if recipe.every_release else thin(found, recipes.every_release_since):
        if all(offer.key in others for others in companions):  # else it cannot be installed
            offers = (offer, *(others[offer.key] for others in companions))
            yield _Job(listed_record(recipe.framework, source, offers), offers, distribution)


def _still_offered(record: Record, offer: PublishedWheels) -> bool:
    """Whether the measured file is still what an installer gets: not replaced, nor outdone by a rebuild."""
    return any(
        wheel.link.filename == record.artifact
        and wheel.link.sha256 in (None, record.sha256)
        and wheel.build == offer.wheel.build
        for wheel in offer.wheels
    )


def _relisted(old: Record, listed: Record) -> Record:
    return replace(old, pythons=listed.pythons, glibc=listed.glibc, macos=listed.macos, yanked=listed.yanked)


class _Meter:
    def __init__(self, total: int, on_progress: Callable[[Progress], None]) -> None:
        self.stop = threading.Event()
        self._lock, self._on_progress = threading.Lock(), on_progress
        self._state = Progress("", 0, total, 0)

    def report(self, artifact: str, *, done: int = 0, fetched: int = 0) -> None:
        if self.stop.is_set():
            raise CancelledError
        with self._lock:
            state = self._state
            self._state = Progress(artifact, state.done + done, state.total, state.fetched + fetched)
            self._on_progress(self._state)


def _measure(client: HttpClient, recipes: HarvestRecipes, job: _Job, meter: _Meter) -> Record:
    def on_bytes(count: int) -> None:
        meter.report(job.listed.artifact, fetched=count)

    on_bytes(0)
    archives, hashes, size = [], {}, 0
    with ExitStack() as stack:
        for link in (offer.wheel.link for offer in job.offers):
            path = local_path(link.url)
            try:
                file, digest = (
                    open_local(path, link.sha256) if path else open_remote(client, link.url, link.sha256, on_bytes)
                )
            except OSError as error:
                raise OutsideError(f"Cannot store {link.filename}: {error.strerror or error}.") from None
            stack.callback(file.close)
            size += file.seek(0, io.SEEK_END)
            hashes[link.filename] = digest
            archives.append(WheelArchive(link.filename, file))
        listed = replace(job.listed, sha256=hashes.pop(job.listed.artifact), companions=hashes, size=size)
        requirements = wheel_requirements(archives[0], recipes)
        for companion in archives[1:]:
            required = wheel_requirements(companion, recipes)
            requirements += [r for r in required if recipes.nvidia_packages.fullmatch(canonicalize_name(r.name))]
        record = measure(listed, job.distribution, archives, requirements, recipes)
        if job.previous:
            check_layout(record, job.previous, archives, recipes.recipe(record.framework))
        return record
