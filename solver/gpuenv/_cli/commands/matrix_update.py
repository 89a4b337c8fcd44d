"""The `matrix update` command."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.text import user_path
from gpuenv._catalog.database.layers import SHARED_COPY, cache_folder, user_layers
from gpuenv._catalog.database.measured import Record
from gpuenv._catalog.update import export_copy, import_copy
from gpuenv._cli.inputs import request_options
from gpuenv._cli.report import INTERRUPTED, Line, Report
from gpuenv._cli.session import Session
from gpuenv._core.model import Finding, verdict_of
from gpuenv._operations.matrix_update import MatrixUpdate, update_matrix

_RECORD_FIELDS = ("framework", "version", "source", "platform", "cuda", "artifact", "yanked")
_INSPECTION_FIELDS = ("name", "version", "platform", "artifact")


def _share(arguments: Namespace, session: Session) -> Report:
    """Write this machine's additions to a shared copy, or take a site's copy."""
    if arguments.specs or arguments.frameworks or arguments.sources or arguments.platforms:
        message = "--from and --export move a whole copy, so they take no package, --framework, --source or --platform."
        raise InputError(message)
    if arguments.export:
        names = export_copy(user_path(arguments.export), user_layers(), session.database)
        lines = [("Wrote", f"{arguments.export}, with rows for {', '.join(names)}")]
    elif arguments.shared:
        names = import_copy(arguments.shared, cache_folder(), session.database)
        lines = [("Updated", ", ".join(names)), ("Wrote", str(cache_folder() / SHARED_COPY))]
    else:
        raise InputError("The name of the copy is empty.")
    return Report(extra={"frameworks": names}, lines=lines, status=0, judged=False)


def _lines(update: MatrixUpdate) -> Iterator[Line]:
    result = update.result
    for record in result.measured:
        yield "Measured", f"{record.build()} for {record.platform}"
    for record in result.relisted:
        state = "yanked" if record.yanked else f"offered for Python {', '.join(record.pythons) or '3'}"
        yield "Changed", f"{record.build()} for {record.platform} is now {state}"
    for minor in update.packages.torch_minors:
        yield "Measured", f"the symbols of torch {minor}"
    for inspection in update.packages.inspected:
        yield "Measured", f"{inspection.name} {inspection.version} for {inspection.platform}"
    if update.packages.relisted:
        yield "Changed", f"the list of releases of {', '.join(update.packages.relisted)}"
    if result.current:
        what = "No unmeasured release matches" if update.is_by_version else "Nothing is newer than the database"
        yield "Current", f"{what} on {', '.join(result.current)}."
    if update.packages.has_changes:
        yield "Wrote", str(cache_folder())
    elif result.measured or result.relisted:
        yield "Wrote", str(cache_folder() / "measured")


def _records_json(records: Sequence[Record]) -> list[dict[str, object]]:
    return [{name: getattr(record, name) for name in _RECORD_FIELDS} for record in records]


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.shared is not None or arguments.export is not None:
        return _share(arguments, session)
    try:
        update = update_matrix(request_options(arguments), arguments.platforms, session.context)
    except KeyboardInterrupt:
        stopped = Finding("interrupted", "error", "Interrupted. What was measured is kept.", "Run it again to go on.")
        return Report([stopped], status=INTERRUPTED, judged=False)
    result = update.result
    was_answered = result.measured or result.relisted or result.current or update.packages.has_changes
    findings = [*result.findings, *update.packages.findings]
    inspected = [{name: getattr(row, name) for name in _INSPECTION_FIELDS} for row in update.packages.inspected]
    return Report(
        [*update.repairs, *findings],
        extra={
            "measured": _records_json(result.measured),
            "changed": _records_json(result.relisted),
            "inspected": inspected,
        },
        lines=list(_lines(update)),
        status=0 if was_answered and verdict_of(findings) != "fails" else OutsideError.status,
        judged=False,
    )
