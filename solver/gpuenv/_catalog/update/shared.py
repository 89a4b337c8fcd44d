"""A site's shared copy: a zip of a folder laid out like `matrices/`, so that only one machine has to measure."""

from __future__ import annotations

import io
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from importlib.resources.abc import Traversable
from pathlib import Path

from gpuenv._base import limits as _limits
from gpuenv._base.atomic import drafting, hold_interrupts
from gpuenv._base.errors import DatabaseError, InputError
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import pip_settings, redact
from gpuenv._base.simple_index import local_path
from gpuenv._base.text import read_bytes, read_limited, user_path
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.layers import INSPECTED, SHARED_COPY, TORCH_SYMBOLS, Layer, matrix_files
from gpuenv._catalog.harvest.store import add_package_rows, add_torch_symbols, write_records
from gpuenv._core.gpu_packages.inspection import PackageRows

_MARK = b"Written by gpuenv."
_FOLDERS = ("frameworks", "measured", INSPECTED)


def _download(url: str) -> bytes:
    with closing(HttpClient(pip_settings())) as client:
        response, data = client.read(url, _limits.TEXT, {})
    if response.status_code != 200:
        raise refusal(url, response)
    return data


def _content(file: Traversable) -> bytes:
    with file.open("rb") as stream:
        return read_limited(stream, file)


def _matrices_in(root: Traversable, names: Sequence[str], where: str) -> dict[str, bytes]:
    """Return the matrix files, by path, under a folder or under the one folder that an archiver put around it."""
    visible = [entry for entry in root.iterdir() if entry.name[0] not in "._"]
    if len(visible) == 1 and visible[0].is_dir() and visible[0].name not in _FOLDERS:
        root = visible[0]
    return {path: _content(root.joinpath(path)) for path in matrix_files(root, names, where)}


def _read_copy(place: str, names: Sequence[str]) -> dict[str, bytes]:
    """Return the matrix files, by path, of a copy at a URL, in a zip or in a folder."""
    if place.lower().startswith(("http://", "https://")):
        data = _download(place)
    elif "://" in place and not place.startswith("file:"):
        raise InputError(f"Cannot fetch {redact(place)}: only http, https and file addresses can be read.")
    else:
        from_url = local_path(place) if place.startswith("file:") else None
        path = from_url or user_path(place)
        if path.is_dir():
            return _matrices_in(path, names, place)
        data = read_bytes(path)
    return _matrices_in_zip(data, names, place)


def _matrices_in_zip(data: bytes, names: Sequence[str], place: str) -> dict[str, bytes]:
    """Return the matrix files in a zip, by path."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        entries = archive.infolist()
        # The names count too: zipfile.Path makes a name for each folder above each member.
        if sum(entry.file_size + len(entry.filename) * entry.filename.count("/") for entry in entries) > _limits.TEXT:
            raise _limits.too_large(f"What {redact(place)} unpacks to", _limits.TEXT)
        _limits.check_archive(redact(place), packed=len(data), unpacked=0, members=len(entries))
        return _matrices_in(zipfile.Path(archive), names, redact(place))
    except InputError:
        raise
    except Exception:  # zipfile and its decompressors have no common error
        fix = "Make one with: gpuenv matrix update --export FILE"
        raise InputError(f"{redact(place)} is not a shared copy: it is not a zip, or it is damaged.", fix) from None


def _subject(member: str) -> str:
    """Return the framework or package that a file of a copy is about."""
    return "torch" if member == TORCH_SYMBOLS else Path(member).stem


def _load(database: Database, member: str) -> object:
    """Make a database read one file of its layers."""
    if member == TORCH_SYMBOLS:
        return database.torch_symbols
    if member.startswith(f"{INSPECTED}/"):
        return database.package_rows(_subject(member))
    return database.framework(_subject(member))


def _write_zip(members: dict[str, bytes], path: Path, bundled: Traversable) -> list[str]:
    """Check the files, replace `path` with a zip of them in one step, and return the names that they have rows for."""
    names = sorted({_subject(name) for name in members})
    with drafting(path) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            archive.comment = _MARK
            for name, data in sorted(members.items()):
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        try:
            trial = Database(bundled, [Layer(draft)])
            for member in members:
                _load(trial, member)
        except DatabaseError as error:
            raise DatabaseError(error.message.replace(f"{draft}/", ""), error.fix) from None
        del trial  # which holds the draft open
        hold_interrupts()
    return names


def import_copy(place: str, cache: Path, database: Database) -> list[str]:
    """Put a copy in place of the one taken before, unless it is invalid. Return the names that it has rows for."""
    members = _read_copy(place, database.names)
    if not members:
        files = "frameworks/NAME.toml, measured/NAME.json or inspected/NAME.json"
        raise InputError(f"{redact(place)} has no {files} in it.")
    try:
        return _write_zip(members, cache / SHARED_COPY, database.root)
    except DatabaseError as error:
        raise DatabaseError(f"{redact(place)} was not taken. {error.message}", error.fix) from None


def _is_copy(path: Path) -> bool:
    """Tell whether gpuenv wrote a zip, so that it may be replaced."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _MARK
    except (OSError, zipfile.BadZipFile):
        return False


def _curated_files(layers: Sequence[Layer], names: Sequence[str]) -> tuple[dict[str, bytes], set[str]]:
    """Return the layers' files under frameworks/, and the paths of all their files."""
    members: dict[str, bytes] = {}
    first_holder: dict[str, Path] = {}
    for layer in layers:
        try:
            found = _matrices_in(layer.open(), names, str(layer.path))
        except (DatabaseError, zipfile.BadZipFile, zlib.error) as error:
            raise DatabaseError(f"Nothing was exported, since {layer.path} cannot be read: {error}") from None
        for name, data in found.items():
            holder = first_holder.setdefault(name, layer.path)
            if name.startswith("frameworks/") and members.setdefault(name, data) != data:
                message = f"{holder} and {layer.path} have different {name}, and a copy holds one."
                raise InputError(message, "Join them in one file, or delete the older one.")
    return members, set(first_holder)


def _write_additions(root: Path, member: str, database: Database, bundled: Database) -> None:
    """Write the measurements that the layers add to the bundled data on the subject of one of their files."""
    name = _subject(member)
    if member == TORCH_SYMBOLS:
        for minor, torch in database.torch_symbols.items():
            if torch != bundled.torch_symbols.get(minor):
                add_torch_symbols(root, torch)
    elif member.startswith(f"{INSPECTED}/"):
        known = {*bundled.inspections(name), *bundled.releases(name)}
        rows = PackageRows(
            inspections=tuple(row for row in database.inspections(name) if row not in known),
            releases=tuple(row for row in database.releases(name) if row not in known),
        )
        if rows != PackageRows():
            add_package_rows(root, name, rows)
    else:
        shipped = {record.key: record for record in bundled.records(name)}
        if added := [record for record in database.records(name) if record != shipped.get(record.key)]:
            write_records(root / "measured", name, added)


def export_copy(path: Path, layers: Sequence[Layer], database: Database) -> list[str]:
    """Write all that the layers add to the bundled data, and return the names that it has rows for."""
    if path.exists() and not _is_copy(path):
        raise InputError(f"{path} exists and is not an earlier copy.", "Choose another name.")
    members, paths = _curated_files(layers, database.names)
    bundled = Database(database.root)
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        for member in paths:
            _write_additions(Path(folder), member, database, bundled)
        if database.warnings:
            raise DatabaseError("Nothing was exported, since the copy would lack what is damaged.")
        members |= _matrices_in(Path(folder), database.names, folder)
    if not members:
        raise InputError(
            "There is nothing to export: the bundled data is all that is known.", "Run matrix update first."
        )
    return _write_zip(members, path, database.root)
