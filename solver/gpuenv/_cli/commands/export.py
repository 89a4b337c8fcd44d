"""`gpuenv export`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.text import read_text, user_path
from gpuenv._cli.project import lock_path
from gpuenv._cli.report import Report, Session
from gpuenv._core.lock import Lock
from gpuenv._core.model import Host
from gpuenv._core.rules.audit import audit
from gpuenv._core.runtime_requirements import runtime_requirements
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock import export_checksums as checksums
from gpuenv._formats.lock import exports
from gpuenv._formats.lock.condalock import LockFile
from gpuenv._formats.lock.files import keep_copy, write_together
from gpuenv._host.machine import local_platform

_FORMATS = {"requirements": exports.requirements, "explicit": exports.explicit, "dockerfile": exports.dockerfile}


def open_lock(path: str) -> LockFile:
    return LockFile(path if path == "-" else lock_path(path, "."))


def lock_for(file: LockFile, platform: str) -> Lock:
    if platform not in file.platforms:
        fix = f"Add it with gpuenv add --platform {platform}"
        raise InputError(f"The lock is for {', '.join(file.platforms)}, not for {platform}.", fix)
    return file.lock(platform)


def _save(text: str, path: Path, session: Session, *, force: bool) -> None:
    """Write an export over an untouched earlier one. Any other file takes `force`, and is kept beside it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder.", "Name a file.")
    if path.exists():
        earlier = read_text(path)
        fix = "Name another file, or add --force, which keeps a copy."
        if not force and exports.HEADER not in earlier:
            raise InputError(f"{path} exists, and gpuenv did not export it.", fix)
        if not force and checksums.is_edited(earlier):
            raise InputError(f"{path} was edited after gpuenv exported it.", fix)
        # An export without a checksum may have been edited too.
        if checksums.content(earlier) != checksums.content(text) and not checksums.is_untouched(earlier):
            session.tell(keep_copy(path))
    write_together({path: text}, str(path))


def run(arguments: Namespace, session: Session) -> Report:
    file, database = open_lock(arguments.file), session.database
    fitting = [name for name in file.platforms if arguments.format != "dockerfile" or name.startswith("linux")]
    default = local_platform() if local_platform() in fitting else (fitting or file.platforms)[0]
    lock = lock_for(file, arguments.platform or default)
    builds = audit(lock, verifiable_frameworks(database), Host(lock.platform), database)[0].builds
    export = _FORMATS[arguments.format](lock, [runtime_requirements(build, database) for build in builds])
    text = checksums.with_checksum(export.text)
    extra = {"format": arguments.format, "platform": lock.platform}
    if arguments.output not in (None, "-"):
        _save(text, path := user_path(arguments.output), session, force=arguments.force)
        return Report(
            export.findings, extra={**extra, "files": [str(path)]}, closing=[("Wrote", str(path))], judged=False
        )
    if session.as_json:
        return Report(export.findings, extra={**extra, "text": text}, judged=False)
    # Standard output holds the export alone, with the same bytes on every system.
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    for finding in export.findings:
        print(f"Caveat: {finding.message}", file=sys.stderr)
    return Report(judged=False)
