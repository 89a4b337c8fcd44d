"""`gpuenv download`: fill a folder from which `create` needs no network."""

from __future__ import annotations

import json
import shutil
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from gpuenv._base.credentials import authenticated, file_name, filled_in
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings
from gpuenv._base.text import real_path
from gpuenv._base.threads import map_in_threads
from gpuenv._cli.commands.export import lock_for, open_lock
from gpuenv._cli.inputs import publishers
from gpuenv._cli.project import lock_path
from gpuenv._cli.report import Report, Session
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Finding, Host
from gpuenv._environment.install.offline_folder import FORMAT, MARKER, DownloadedFolder
from gpuenv._environment.install.space import size_text
from gpuenv._environment.transaction.trees import delete
from gpuenv._formats.lock.condalock import FILE_NAME, render_lock
from gpuenv._formats.lock.files import write_together
from gpuenv._resolve.conda import find_conda
from gpuenv._resolve.conda.backends import Settings
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.sdists import fetch
from gpuenv._resolve.uv import WheelQuery, resolve_wheels

_STARTED = ".gpuenv-download"
# What build backends ask for beyond their declared requirements: the first for a wheel, the second to be editable.
_ALSO_TO_BUILD = {"setuptools": "wheel", "hatchling": "editables"}


def _address(package: Package, finder: Finder, conda: Settings | None) -> str:
    """Return where to download a package, with the secrets that the lock leaves out."""
    url = package.url.partition("#")[0]
    if package.manager == "conda":
        return authenticated(url, [*finder.addresses, *(conda.addresses if conda else ())])
    return finder.download_address(package.name, url, package.sha256)


def _fetch(package: Package, target: Path, finder: Finder, conda: Settings | None) -> None:
    """A file gets its name only once it is whole and right, so an interrupted download can be taken up."""
    draft = target.with_name(f"{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        delete(draft)
        if package.source and (commit := package.source.location.revision):
            address, doing = package.source.location.address, f"Fetching {package.name}"
            fetch.git("clone", "--quiet", "--bare", "--no-hardlinks", "--", filled_in(address), draft, doing=doing)
            fetch.git(f"--git-dir={draft}", "fetch", "--quiet", "origin", f"{commit}:refs/heads/gpuenv", doing=doing)
            fetch.git(f"--git-dir={draft}", "remote", "set-url", "origin", address, doing=doing)
            (draft / "FETCH_HEAD").unlink(missing_ok=True)  # which names the address too
        else:
            settings = conda.network if conda and package.manager == "conda" else pip_settings()
            with closing(HttpClient(settings)) as client:
                sha256 = fetch.download(client, _address(package, finder, conda), draft)
            if package.sha256 not in (None, sha256) or (
                not package.sha256 and package.md5 not in (None, fetch.digest(draft, "md5"))
            ):
                raise OutsideError(f"{file_name(package.url)} came with another hash than the locked one.")
        delete(target)
        draft.rename(target)
    finally:
        delete(draft)


def _build_wheels(lock: Lock, finder: Finder) -> list[Package]:
    """For the source packages that are built in isolation, where an installer would turn to the index."""
    found: dict[str, Package] = {}
    lists = {p.source.build_requires for p in lock.packages if p.source and not p.source.against}
    for wanted in sorted(lists):
        more = [extra for name, extra in _ALSO_TO_BUILD.items() if any(text.startswith(name) for text in wanted)]
        query = WheelQuery((*wanted, *more), f"{lock.python}.99", as_of=lock.request.as_of if lock.request else None)
        host = lock.hosts[0] if lock.hosts else Host(lock.platform)
        found |= {package.url: package for package in resolve_wheels(query, host, finder)}
    return list(found.values())


def _fill(
    bundle: DownloadedFolder, lock: Lock, finder: Finder, conda: Settings | None, progress: Callable[[str], None]
) -> int:
    """Gives how many packages were not yet there."""
    wanted = [(package, path) for package in lock.packages if (path := bundle.path(package)) and bundle.fault(package)]
    for package in _build_wheels(lock, finder):
        wanted.append((package, bundle.build_folder / Path(file_name(package.url)).name))
    bundle.build_folder.mkdir(parents=True, exist_ok=True)
    progress(f"Downloading {len(wanted)} packages for {lock.platform}")
    map_in_threads(lambda job: _fetch(*job, finder, conda), wanted, 4)
    return len(wanted)


def run(arguments: Namespace, session: Session) -> Report:
    file, folder = open_lock(arguments.file), real_path(arguments.folder)
    locks = [lock_for(file, platform) for platform in dict.fromkeys(arguments.platforms or file.platforms)]
    is_ours = any((folder / name).exists() for name in (MARKER, _STARTED))
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, nor one that download has filled.", "Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours and (size := sum(lock.download_size for lock in locks)) > (free := shutil.disk_usage(folder).free):
        raise OutsideError(f"{folder} needs about {size_text(size)}, and its disk has {size_text(free)} free.")
    (folder / _STARTED).touch()
    conda = find_conda(will_solve=False) if any(lock.of("conda") for lock in locks) else None
    settings = conda.settings if conda else None
    origins = locks[0].request.origins if locks[0].request else None
    root = lock_path(arguments.file, ".").parent
    finder = Finder(origins, root, publishers(session.database).values(), session.database)
    fetched = sum(
        _fill(DownloadedFolder(folder, lock.platform), lock, finder, settings, session.progress) for lock in locks
    )
    marker = json.dumps({"format": FORMAT, "platforms": [lock.platform for lock in locks]})
    write_together({folder / FILE_NAME: render_lock(*locks), folder / MARKER: f"{marker}\n"}, f"to {folder}")
    (folder / _STARTED).unlink()
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    own = sorted(
        {p.name for lock in locks for p in lock.packages if DownloadedFolder(folder, lock.platform).path(p) is None}
    )
    fix = f"Carry the project too, and in it run {session.program} create --file {FILE_NAME} --packages DIR"
    notes = [Finding("folder-not-copied", "info", f"Folders are not copied: {', '.join(own)}.", fix)] if own else []
    count = sum(len(lock.packages) for lock in locks)
    lines = [("Packages", f"{count} in {size_text(size)}"), ("Wrote", str(folder))]
    extra = {"folder": str(folder), "packages": count, "downloaded": fetched, "size": size}
    closing_lines = [] if own else [("Next", f"Carry it over, and run {session.program} create --packages DIR")]
    return Report(notes, extra=extra, lines=lines, closing=closing_lines, judged=False)
