"""`gpuenv create`: lock or read a lock, confirm, install, verify."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import UNFINISHED, recorded_lock
from gpuenv._base.text import read_text, real_path, user_path
from gpuenv._cli.commands.verify import named_prefix
from gpuenv._cli.deliver import Delivery, has_kernel
from gpuenv._cli.inputs import is_described, says_request, targets_from
from gpuenv._cli.present.lock_diff import size_line
from gpuenv._cli.project import host_flags, is_lock, says_host
from gpuenv._cli.report import Report, Session, stack_report
from gpuenv._core.lock import Lock
from gpuenv._core.model import Host, verdict_of
from gpuenv._core.plan import with_assumed_driver
from gpuenv._core.rules import judge_host
from gpuenv._environment.install.offline_folder import MARKER, DownloadedFolder
from gpuenv._environment.state import active_environment, environments_of, project_of, read_state
from gpuenv._environment.transaction import check_replaceable, recover
from gpuenv._formats.lock.condalock import FILE_NAME, read_lock
from gpuenv._formats.lock.environment_yml import is_untouched
from gpuenv._host import probe
from gpuenv._operations.audit import judged
from gpuenv._operations.saved_environment import lists_lock, read_saved
from gpuenv._resolve.conda import Conda, find_conda


def _place(arguments: Namespace, default: str, conda: Conda | None, root: Path | None) -> Path:
    if arguments.prefix == "":
        raise InputError("--prefix is empty.")
    if arguments.prefix:
        return real_path(arguments.prefix)
    if arguments.name is None and arguments.file and root:
        # The default name follows the frameworks, which may have changed since the environment was made.
        made = (prefix for prefix in environments_of(root) if (prefix / "conda-meta").is_dir() == bool(conda))
        if own := next((p for p in made if p == active_environment() or read_state(p).is_default), None):
            return own
    # A folder called torch would shadow the package for scripts beside it.
    fallback = default if conda else f".venv-{default}"
    return named_prefix(fallback if arguments.name is None else arguments.name, conda)


def _environment(
    arguments: Namespace, default: str, conda: Conda | None, root: Path | None, session: Session
) -> tuple[Path, Lock | None]:
    """Where it goes; and if one of gpuenv's is there, to be brought in line with a file, what it was made from."""
    prefix = _place(arguments, default, conda, root)
    if not arguments.dry_run:
        recover(prefix, session.tell)
    if arguments.force or not arguments.file or not recorded_lock(prefix).exists() or (prefix / UNFINISHED).exists():
        check_replaceable(prefix, force=arguments.force)
        return prefix, None
    origin = read_state(prefix).origin
    if not (arguments.name or arguments.prefix) and origin not in (None, root) and (origin / FILE_NAME).exists():
        fix = "Choose another place with -n NAME or -p PREFIX, or name this one so to take it over."
        raise InputError(f"The environment {prefix} already exists, and belongs to the lock in {origin}.", fix)
    return prefix, read_lock(recorded_lock(prefix))


def _own(hosts: Sequence[Host], here: Host, arguments: Namespace, session: Session) -> Host:
    """Of several platforms, the one that is installed here."""
    own = next((host for host in hosts if host.platform == here.platform), None)
    if own is None and not arguments.dry_run:
        fix = f"Write the files with {session.program} lock, and run create --file conda-lock.yml there."
        raise InputError(f"An environment for {hosts[0].platform} cannot be installed on {here.platform}.", fix)
    return own or hosts[0]


def _from_request(arguments: Namespace, hosts: Sequence[Host], here: Host, session: Session) -> Report:
    # Installing a lock needs none of the resolving code, which is slow to import.
    from gpuenv._cli.commands.lock import choose_conda, make_locks, prepare

    own = _own(hosts, here, arguments, session)
    conda, notes = choose_conda(arguments)
    locking = prepare(arguments, hosts, conda, session)
    root = real_path(locking.order.files.folder)
    prefix, old = _environment(arguments, locking.order.name, conda, root, session)
    if root.is_relative_to(prefix):
        raise InputError("The lock's folder is inside the environment.", "Choose another with --output-dir.")
    locking.order.check_files(locking.hosts, force=arguments.force)
    order, report, locks = make_locks(locking, conda, session, prefix if old else None)
    report = replace(report, findings=[*report.findings, *notes])
    if not locks:
        return report
    order.files.check_unchanged()
    order.files.check(order.request, locking.hosts, force=arguments.force)
    lock = next(lock for lock in locks if lock.platform == own.platform)
    if locking.keeps_pins and old is None:
        report = replace(report, lines=[*report.lines, size_line(lock)])
    if locking.keeps_pins and not says_host(arguments):  # the hosts that were kept may not be like this machine
        findings = judged(lock, with_assumed_driver(own, session.database), session.database)[1]
        report = replace(report, findings=[*report.findings, *findings])
        if verdict_of(findings) == "fails":
            advice = _way_out(str(order.files.paths[1]), lock, own, arguments, session)
            return replace(report, extra={**report.extra, **advice.extra}, closing=advice.closing)
    delivery = Delivery(
        *(lock, prefix, conda, here, root, arguments, session, old),
        is_for_another=is_described(arguments),
        output=locking.output(order, locks, arguments.name),
    )
    return delivery.run(report, needs_consent=order.needs_consent)


def _lock_file(arguments: Namespace) -> str | None:
    """Return the file that is to be installed as it is, or None if there is a request to lock first.

    An environment file that gpuenv wrote stands for the lock beside it only if it lists the same packages.
    """
    path: str | None = arguments.file
    if path is None or user_path(path).is_dir():
        return str(user_path(folder) / FILE_NAME) if (folder := path or arguments.packages) else None
    if is_lock(path):
        return path
    sibling = user_path(path).with_name(FILE_NAME)
    if not sibling.is_file() or not user_path(path).is_file() or not is_untouched(read_text(path)):
        return None
    if lists_lock(path, sibling):
        return str(sibling)
    return None if arguments.output_dir else path


def _way_out(path: str, lock: Lock, host: Host, arguments: Namespace, session: Session) -> Report:
    """What to do about a lock that does not run on a host."""
    if lock.request is None or path == "-" or verdict_of(judge_host(host, session.database.cuda)) == "fails":
        flags = lock.request.as_flags() if lock.request else "--framework NAME"
        return Report(closing=[("Try", f"{session.program} create {flags} --output-dir DIR")])
    words = [*(host_flags(arguments) or ["--this-host"]), *(["--file", path] if path != FILE_NAME else [])]
    command = f"{session.program} add {shlex.join(words)}"
    told = "One lock can serve its hosts and this one. This moves as few pins as it can:"
    return Report(extra={"relock": command}, closing=[("Relock", told), ("Try", command)])


def _from_file(path: str, arguments: Namespace, host: Host, here: Host, session: Session) -> Report:
    if says_request(Namespace(**{**vars(arguments), "kernel": False})) or arguments.output_dir:
        fix = f"Change the lock with {session.program} add."
        raise InputError("--file installs a lock as it is, so it takes no request flags and no --output-dir.", fix)
    host = with_assumed_driver(host, session.database)
    if is_lock(path) or not user_path(path).is_file() or not is_untouched(read_text(path)):
        lock = read_lock(path, host.platform)
    else:
        lock = read_saved(path, host, None if arguments.venv else find_conda())
    # It starts up while the lock is judged.
    conda = None if lock.is_venv or arguments.venv else find_conda(will_solve=False)
    stack, findings = judged(lock, host, session.database)
    report = replace(stack_report(stack, findings, host, "Locked"), extra={"download_size": lock.download_size})
    if report.verdict == "fails":
        advice = _way_out(path, lock, host, arguments, session)
        return replace(report, extra={**report.extra, **advice.extra}, closing=advice.closing)
    if arguments.kernel and not has_kernel(lock):
        raise InputError(f"{path} holds no ipykernel.", f"Add it with {session.program} add --kernel")
    if conda is None and not lock.is_venv:
        again = f"{session.program} create {lock.request.as_flags() if lock.request else '--framework NAME'}"
        fix = f"Run it inside conda or with micromamba on PATH, or lock wheels alone: {again} --venv"
        raise InputError(f"{path} holds conda packages, which a venv cannot take.", fix)
    root = None if path == "-" else project_of(real_path(user_path(path).parent))
    carried = (
        real_path(arguments.packages) if arguments.packages else root if root and (root / MARKER).exists() else None
    )
    bundle = DownloadedFolder.open(carried, lock.platform) if carried else None
    name = lock.request.default_name if lock.request else "-".join(b.framework for b in stack.builds) or "gpuenv"
    prefix, old = _environment(Namespace(**{**vars(arguments), "file": path}), name, conda, root, session)
    if old is None:
        report = replace(report, lines=[*report.lines, size_line(lock)])
    place = (lock, prefix, conda, here, root, arguments, session, old)
    return Delivery(*place, is_for_another=is_described(arguments), bundle=bundle).run(report)


def run(arguments: Namespace, session: Session) -> Report:
    hosts = targets_from(arguments, session.database)
    here = probe(session.database) if is_described(arguments) else hosts[0]
    if (path := _lock_file(arguments)) is not None:
        return _from_file(path, arguments, _own(hosts, here, arguments, session), here, session)
    if arguments.packages:
        raise InputError("--packages installs a lock, and --file does not name one.")
    return _from_request(arguments, hosts, here, session)
