"""Writing a folder of measured files, atomically and in a form that diffs well."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from gpuenv._base.atomic import drafting
from gpuenv._base.errors import OutsideError
from gpuenv._catalog.database.inspected import format_package_rows, load_package_rows, merge_package_rows
from gpuenv._catalog.database.layers import INSPECTED, SCHEMA, TORCH_SYMBOLS
from gpuenv._catalog.database.measured import MeasuredLibrary, Record, format_counts, load_records, merge_records
from gpuenv._catalog.database.torch_symbols import TorchSymbols, format_torch_symbols, load_torch_symbols
from gpuenv._core.gpu_packages.inspection import PackageRows


def _unwritable(folder: Path, error: OSError) -> OutsideError:
    fix = "Make room there, or name another folder in GPUENV_CACHE."
    return OutsideError(f"Cannot write to {folder}: {error.strerror or error}.", fix)


@contextmanager
def _updating(folder: Path) -> Iterator[None]:
    """Keep other processes from changing a folder's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise _unwritable(folder, error) from None


def _replace(path: Path, text: str) -> None:
    """Replace a file. A reader sees the old one or the new one, never a part."""
    try:
        with drafting(path) as draft:
            draft.write_bytes(text.encode())
    except OSError as error:
        raise _unwritable(path.parent, error) from None


def add_records(folder: Path, records: Iterable[Record]) -> None:
    """Merge records into a folder's files, which other processes may be updating too."""
    records = list(records)
    with _updating(folder):
        for framework in sorted({record.framework for record in records}):
            added = [record for record in records if record.framework == framework]
            write_records(folder, framework, merge_records(load_records(folder, framework), added))


def add_package_rows(root: Path, name: str, rows: PackageRows) -> None:
    """Merge rows into a package's file, under a folder that is laid out like `matrices/`."""
    with _updating(root / INSPECTED):
        merged = merge_package_rows(load_package_rows(root, name), rows, keep_yanks=False)
        _replace(root / INSPECTED / f"{name}.json", format_package_rows(name, merged))


def add_torch_symbols(root: Path, torch: TorchSymbols) -> None:
    """Add one minor to the symbols under such a folder."""
    with _updating(root / INSPECTED):
        _replace(root / TORCH_SYMBOLS, format_torch_symbols({**load_torch_symbols(root), torch.minor: torch}))


def write_records(folder: Path, framework: str, records: Iterable[Record]) -> None:
    """Replace a framework's file."""
    rows = ",\n".join(_format_record(record) for record in merge_records(records))
    text = f'{{"schema": {SCHEMA}, "framework": {json.dumps(framework)}, "records": [\n{rows}\n]}}\n'
    _replace(folder / f"{framework}.json", text)


def _members(**values: object) -> str:
    """Return the members of a JSON object without its braces, leaving out empty ones."""
    return json.dumps({name: value for name, value in values.items() if value})[1:-1]


def _format_library(library: MeasuredLibrary) -> str:
    """Return a library as one line of JSON, with its commonest targets first."""
    code = format_counts(library.code)
    imports = " ".join(library.imports)
    members = _members(name=library.name, toolkit=library.toolkit, glibc=library.glibc, code=code, imports=imports)
    return "{" + members + "}"


def _format_record(record: Record) -> str:
    """Return a record as a few lines of JSON, so that a yank or a new Python changes one short line."""
    lines = [
        _members(
            package=record.package,
            version=record.version,
            variant=record.variant,
            platform=record.platform,
            source=record.source,
        ),
        _members(artifact=record.artifact, sha256=record.sha256, companions=dict(record.companions), size=record.size),
        _members(
            cuda=record.cuda,
            cudnn=record.cudnn,
            pythons=" ".join(record.pythons),
            glibc=record.glibc,
            macos=record.macos,
            yanked=record.yanked,
        ),
        _members(requires=record.requires, extras=dict(record.extras)),
        _members(owns={folder: " ".join(names) for folder, names in record.owns.items()}),
    ]
    if record.libraries:
        lines.append('"libraries": [\n  ' + ",\n  ".join(map(_format_library, record.libraries)) + "]")
    return "{" + ",\n ".join(line for line in lines if line) + "}"
