"""The `matrix update` operation: measure the releases that are newer than the database."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import publisher_indexes, user_indexes
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.layers import cache_folder
from gpuenv._catalog.harvest.run import Progress
from gpuenv._catalog.update import UpdateResult, discard_damaged, measure_new
from gpuenv._core.model import PLATFORMS, Finding
from gpuenv._core.request import FrameworkSpec, merge_framework_specs, parse_framework_spec
from gpuenv._host import resolve_host
from gpuenv._host.machine import local_platform
from gpuenv._operations.context import Context
from gpuenv._operations.request_options import RequestOptions


@dataclass(frozen=True, kw_only=True)
class MatrixUpdate:
    """What an update measured, and what it had to repair first."""

    result: UpdateResult
    repairs: Sequence[Finding]
    is_by_version: bool  # releases were named, in place of the newest


def _parse_frameworks(texts: Sequence[str], database: Database) -> tuple[FrameworkSpec, ...]:
    """Return the named frameworks, or all, with the libraries, without which a new release cannot be judged."""
    specs = [parse_framework_spec(text, database, database.names) for text in texts or database.names]
    specs += [FrameworkSpec(name) for name in database.names if database.framework(name).library]
    return merge_framework_specs(specs, database)


def _parse_platforms(names: Sequence[str], database: Database) -> list[str]:
    platforms = [resolve_host(database, platform=name).platform for name in names] or [local_platform()]
    for platform in platforms:
        if platform not in PLATFORMS:
            raise InputError(
                f"gpuenv knows no builds for {platform}.", f"Choose --platform from {', '.join(PLATFORMS)}."
            )
    return list(dict.fromkeys(platforms))


def _indexes(sources: Sequence[str], database: Database) -> dict[str, list[str]]:
    """Return the addresses of each of the sources that is a wheel index."""
    addresses = {"pypi": user_indexes()}
    for source, url in publisher_indexes(database.defaults.indexes).items():
        addresses[source] = [url]
    indexes = {source: addresses[source] for source in sources if source in addresses}
    if not indexes:
        raise InputError("Only wheel indexes can be measured.", f"Choose --source from {', '.join(addresses)}.")
    return indexes


def update_matrix(request: RequestOptions, platform_names: Sequence[str], context: Context) -> MatrixUpdate:
    """Measure new wheels of the request's frameworks and sources into the user's cache."""
    bundled = Database()  # the user's database must not read the cache before it is repaired
    specs = _parse_frameworks(request.frameworks, bundled)
    platforms = _parse_platforms(platform_names, bundled)
    indexes = _indexes(request.allowed_sources(), bundled)
    repairs = discard_damaged(cache_folder(), bundled.names)
    announced = set()

    def on_progress(progress: Progress) -> None:
        if progress.artifact not in announced:
            announced.add(progress.artifact)
            context.reporter.progress(f"Measuring {progress.artifact} ({progress.done} of {progress.total} done)")

    context.reporter.progress(f"Looking for {' and '.join(platforms)} releases on {', '.join(indexes)}")
    result = measure_new(specs, platforms, indexes, context.database, cache_folder(), on_progress)
    if result == UpdateResult():
        message = f"None of these frameworks comes from {' or '.join(indexes)}."
        raise InputError(message, "See the sources of one with: gpuenv matrix show --framework NAME")
    return MatrixUpdate(result=result, repairs=repairs, is_by_version=any(spec.specifier for spec in specs))
