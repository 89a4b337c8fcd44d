"""Bringing source code onto this machine: downloading and unpacking an archive, or checking out a repository."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from gpuenv._base import limits as _limits
from gpuenv._base.credentials import filled_in
from gpuenv._base.errors import InputError, OutsideError, advice_for
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.process import capture
from gpuenv._base.simple_index import local_path
from gpuenv._core.source_location import SourceLocation

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
# git has no time-out of its own. With these it gives up on a server that sends nothing for a minute.
_GIT_TIMEOUT = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
_COMPRESSIONS = {b"\x1f\x8b": gzip, b"BZ": bz2, b"\xfd7": lzma}  # by a file's first two bytes


def download(client: HttpClient, url: str, target: Path) -> str:
    """Save a remote or local file as `target`, and return its SHA-256."""
    if path := local_path(url):
        shutil.copyfile(path, target)
    else:
        with target.open("wb") as file:
            response = client.save(url, file, _limits.PACKAGE)
        if response.status_code != 200:
            raise refusal(url, response)
    return digest(target)


def digest(path: Path, algorithm: str = "sha256") -> str:
    """Return a file's hash in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _check_stream_size(archive: Path, label: str) -> None:
    """Measure a tar file's stream before tarfile sees it, which would take a header of any size into memory."""
    with archive.open("rb") as raw:
        compression = _COMPRESSIONS.get(raw.read(2))
    packed = archive.stat().st_size
    unpacked = 0
    with compression.open(archive) if compression else archive.open("rb") as stream:
        while chunk := stream.read(_limits.MIB):
            unpacked += len(chunk)
            _limits.check_archive(label, packed, unpacked)


def _untar(archive: Path, folder: Path, label: str) -> None:
    _check_stream_size(archive, label)
    packed = archive.stat().st_size
    unpacked = 0
    files = []
    with tarfile.open(archive) as tarred:
        for count, member in enumerate(tarred, 1):
            unpacked += member.size  # a sparse file takes more than its place in the stream
            _limits.check_archive(label, packed, unpacked, count)
            if member.isfile():
                files.append(member)
        tarred.extractall(folder, files, filter="data")


def unpack(archive: Path, folder: Path, label: str) -> Path:
    """Unpack an sdist or a wheel, and return its top folder. Only plain files are taken, and none lands outside."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                sizes = [entry.file_size for entry in zipped.infolist()]
                _limits.check_archive(label, archive.stat().st_size, sum(sizes), len(sizes))
                zipped.extractall(folder)
        else:
            _untar(archive, folder, label)
        entries = list(folder.iterdir())
    except (*_DAMAGE, IndexError, OSError) as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, OSError) and (fix := advice_for(cause)):
            raise OutsideError(f"{label} cannot be unpacked: {cause}", fix) from None
        raise InputError(f"{label} cannot be unpacked: {cause}") from None
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def git(*arguments: str | Path, doing: str) -> str:
    """Run git and return its output. `doing` starts the message of an error, as in "Fetching URL"."""
    if shutil.which("git") is None:
        raise OutsideError(f"{doing} needs git, which is not on PATH.")
    timeout = {name: os.environ.get(name, value) for name, value in _GIT_TIMEOUT.items()}
    variables = {**timeout, "GIT_TERMINAL_PROMPT": "0", "GIT_DIR": None, "GIT_WORK_TREE": None}
    done = capture(["git", *arguments], variables)
    if done.status != 0:
        raise OutsideError(f"{doing} failed: {done.err.strip()[-500:]}", advice_for(done.err))
    return done.out.strip()


def check_out(location: SourceLocation, folder: Path) -> str:
    """Clone a repository at its revision, and return the commit.

    The history comes too, since many projects take their version from its tags.
    """
    doing = f"Fetching {location.address}"
    revision = location.revision or "HEAD"
    git("clone", "--quiet", "--no-checkout", "--", filled_in(location.address), folder, doing=doing)
    if revision.startswith("refs/"):  # such as a pull request's, which a clone leaves out
        git("-C", folder, "fetch", "--quiet", "origin", f"{revision}:refs/remotes/origin/{revision}", doing=doing)
    for name in (f"origin/{revision}", revision):
        done = capture(["git", "-C", folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"])
        if done.status == 0:
            git("-C", folder, "checkout", "--quiet", "--detach", done.out.strip(), doing=doing)
            return done.out.strip()
    raise InputError(f"{location.address} has no branch, tag or commit {revision}.")
