"""Writing a folder of measured files, atomically and in a form that diffs well."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from gpuenv._base.atomic import drafting
from gpuenv._base.errors import OutsideError
from gpuenv._catalog.database.layers import SCHEMA
from gpuenv._catalog.database.measured import MeasuredLibrary, Record, load_records, merge_records


def _unwritable(folder: Path, error: OSError) -> OutsideError:
    fix = "Make room there, or name another folder in GPUENV_CACHE."
    return OutsideError(f"Cannot write to {folder}: {error.strerror or error}.", fix)


def add_records(folder: Path, records: Iterable[Record]) -> None:
    """Merge records into a folder's files, which other processes may be updating too."""
    records = list(records)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for framework in sorted({record.framework for record in records}):
                added = [record for record in records if record.framework == framework]
                write_records(folder, framework, merge_records(load_records(folder, framework), added))
    except OSError as error:
        raise _unwritable(folder, error) from None


def write_records(folder: Path, framework: str, records: Iterable[Record]) -> None:
    """Replace a framework's file. A reader sees the old file or the new one, never a part."""
    rows = ",\n".join(_format(record) for record in merge_records(records))
    text = f'{{"schema": {SCHEMA}, "framework": {json.dumps(framework)}, "records": [\n{rows}\n]}}\n'
    try:
        with drafting(folder / f"{framework}.json") as draft:
            draft.write_bytes(text.encode())
    except OSError as error:
        raise _unwritable(folder, error) from None


def _fields(**values: object) -> str:
    """The members of a JSON object, leaving out empty ones."""
    return json.dumps({name: value for name, value in values.items() if value})[1:-1]


def _library(library: MeasuredLibrary) -> str:
    counts = sorted((-count, " ".join(map(str, sorted(targets)))) for targets, count in library.code)
    code = {targets: -count for count, targets in counts}
    imports = " ".join(library.imports)
    return (
        "{" + _fields(name=library.name, toolkit=library.toolkit, glibc=library.glibc, code=code, imports=imports) + "}"
    )


def _format(r: Record) -> str:
    """A few lines to a record, so that a yank or a new Python changes one short line."""
    lines = [
        _fields(package=r.package, version=r.version, variant=r.variant, platform=r.platform, source=r.source),
        _fields(artifact=r.artifact, sha256=r.sha256, companions=dict(r.companions), size=r.size),
        _fields(cuda=r.cuda, cudnn=r.cudnn, pythons=" ".join(r.pythons), glibc=r.glibc, macos=r.macos, yanked=r.yanked),
        _fields(requires=r.requires, extras=dict(r.extras)),
        _fields(owns={folder: " ".join(names) for folder, names in r.owns.items()}),
        '"libraries": [\n  ' + ",\n  ".join(map(_library, r.libraries)) + "]" if r.libraries else "",
    ]
    return "{" + ",\n ".join(filter(None, lines)) + "}"
