"""`gpuenv matrix update`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.index_config import publisher_indexes, user_indexes
from gpuenv._base.text import user_path
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.layers import SHARED_COPY, cache_folder, user_layers
from gpuenv._catalog.database.measured import Record
from gpuenv._catalog.harvest.run import Progress
from gpuenv._catalog.update import UpdateResult, discard_damaged, export_copy, import_copy, measure_new
from gpuenv._cli.report import INTERRUPTED, Line, Report
from gpuenv._cli.session import Session
from gpuenv._core.model import PLATFORMS, Finding, verdict_of
from gpuenv._core.request import FrameworkSpec, merge_framework_specs, parse_framework_spec
from gpuenv._host import resolve_host
from gpuenv._host.machine import local_platform
from gpuenv._operations.options import RequestOptions


def _share(arguments: Namespace, session: Session) -> Report:
    if arguments.frameworks or arguments.sources or arguments.platforms:
        raise InputError("--from and --export move a whole copy, so they take no --framework, --source or --platform.")
    if not (arguments.export or arguments.shared):
        raise InputError("The name of the copy is empty.")
    if arguments.export:
        names = export_copy(user_path(arguments.export), user_layers(), session.database)
        lines = [("Wrote", f"{arguments.export}, with rows for {', '.join(names)}")]
    else:
        names = import_copy(arguments.shared, cache_folder(), session.database)
        lines = [("Updated", ", ".join(names)), ("Wrote", str(cache_folder() / SHARED_COPY))]
    return Report(extra={"frameworks": names}, lines=lines, status=0, judged=False)


def _wishes(arguments: Namespace, database: Database) -> tuple[FrameworkSpec, ...]:
    wishes = [parse_framework_spec(text, database, database.names) for text in arguments.frameworks or database.names]
    # A new framework cannot be judged without the libraries that it pins.
    return merge_framework_specs(
        [*wishes, *(FrameworkSpec(name) for name in database.names if database.framework(name).library)], database
    )


def _platforms(arguments: Namespace, database: Database) -> list[str]:
    platforms = [resolve_host(database, platform=name).platform for name in arguments.platforms] or [local_platform()]
    if unknown := [platform for platform in platforms if platform not in PLATFORMS]:
        raise InputError(f"gpuenv knows no builds for {unknown[0]}.", f"Choose --platform from {', '.join(PLATFORMS)}.")
    return list(dict.fromkeys(platforms))


def _indexes(arguments: Namespace, database: Database) -> dict[str, list[str]]:
    addresses = {
        "pypi": user_indexes(),
        **{source: [url] for source, url in publisher_indexes(database.defaults.indexes).items()},
    }
    indexes = {
        source: addresses[source]
        for source in RequestOptions(sources=arguments.sources).allowed_sources()
        if source in addresses
    }
    if not indexes:
        raise InputError("Only wheel indexes can be measured.", f"Choose --source from {', '.join(addresses)}.")
    return indexes


def _lines(outcome: UpdateResult, *, by_version: bool) -> Iterator[Line]:
    for record in outcome.measured:
        yield "Measured", f"{record.build()} for {record.platform}"
    for record in outcome.relisted:
        state = "yanked" if record.yanked else f"offered for Python {', '.join(record.pythons) or '3'}"
        yield "Changed", f"{record.build()} for {record.platform} is now {state}"
    if outcome.current:
        what = "No unmeasured release matches" if by_version else "Nothing is newer than the database"
        yield "Current", f"{what} on {', '.join(outcome.current)}."
    if outcome.measured or outcome.relisted:
        yield "Wrote", str(cache_folder() / "measured")


def _as_json(records: Sequence[Record]) -> list[dict[str, object]]:
    keys = ("framework", "version", "source", "platform", "cuda", "artifact", "yanked")
    return [{key: getattr(record, key) for key in keys} for record in records]


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.shared is not None or arguments.export is not None:
        return _share(arguments, session)
    bundled, cache = Database(), cache_folder()  # the session's database must not see the cache before its repair
    wishes, platforms = _wishes(arguments, bundled), _platforms(arguments, bundled)
    indexes = _indexes(arguments, bundled)
    findings = discard_damaged(cache, bundled.names)
    announced = set()

    def on_progress(progress: Progress) -> None:
        if progress.artifact not in announced:
            announced.add(progress.artifact)
            session.progress(f"Measuring {progress.artifact} ({progress.done} of {progress.total} done)")

    session.progress(f"Looking for {' and '.join(platforms)} releases on {', '.join(indexes)}")
    try:
        outcome = measure_new(wishes, platforms, indexes, session.database, cache, on_progress)
    except KeyboardInterrupt:
        stopped = Finding("interrupted", "error", "Interrupted. What was measured is kept.", "Run it again to go on.")
        return Report([stopped], status=INTERRUPTED, judged=False)
    if outcome == UpdateResult():
        message = f"None of these frameworks comes from {' or '.join(indexes)}."
        raise InputError(message, "See the sources of one with: gpuenv matrix show --framework NAME")
    answered = outcome.measured or outcome.relisted or outcome.current
    return Report(
        [*findings, *outcome.findings],
        extra={"measured": _as_json(outcome.measured), "changed": _as_json(outcome.relisted)},
        lines=list(_lines(outcome, by_version=any(wish.specifier for wish in wishes))),
        status=0 if answered and verdict_of(outcome.findings) != "fails" else OutsideError.status,
        judged=False,
    )
