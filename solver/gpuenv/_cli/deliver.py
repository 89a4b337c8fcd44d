"""Making or changing an environment to match a lock, and proving it. Any failure leaves what was there."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.index_config import user_indexes
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.threads import in_background
from gpuenv._base.uv import cache_folder
from gpuenv._cli.commands.verify import proof_json, proof_lines, prove
from gpuenv._cli.inputs import publishers
from gpuenv._cli.lock_output import LockOutput
from gpuenv._cli.present.lock_diff import as_installed, with_difference
from gpuenv._cli.prompt import confirm
from gpuenv._cli.report import Report, Session
from gpuenv._core.lock import Lock
from gpuenv._core.model import UNKNOWN, Finding, Host, verdict_of
from gpuenv._environment.install import apply, base_python, start
from gpuenv._environment.install import jupyter as kernel
from gpuenv._environment.install.changes import Changes, by_hand, changes
from gpuenv._environment.install.installers import Installers
from gpuenv._environment.install.offline_folder import DownloadedFolder
from gpuenv._environment.install.space import check_space, size_text
from gpuenv._environment.install.unmanaged_packages import carry_over, mend
from gpuenv._environment.inventory import Inventory, inventory
from gpuenv._environment.state import State, read_state, write_state
from gpuenv._environment.transaction import building, changing, check_replaceable, is_occupied
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.verify.assess import NOT_TESTED
from gpuenv._environment.verify.compiler import try_compiling
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._operations.audit import judged
from gpuenv._resolve.conda import Conda
from gpuenv._resolve.conda.client import writable_folder


class _Unproven(Exception):
    """Leaves the transaction, so that the environment that was there comes back."""


def is_same_machine(one: Host, other: Host) -> bool:
    """As far as the choice of a build goes."""
    first, second = ((h.platform, h.driver, {gpu.capability for gpu in h.gpus}) for h in (one, other))
    return first == second


@dataclass(frozen=True)
class Delivery:
    lock: Lock
    prefix: Path
    conda: Conda | None
    here: Host  # this machine
    root: Path | None  # the lock's folder
    arguments: Namespace
    session: Session
    old: Lock | None = None  # what the environment was made from, if it is to be changed and not made anew
    exact: bool = True  # undo what was done by hand to the locked packages
    is_for_another: bool = False  # the lock is for a machine that was described
    bundle: DownloadedFolder | None = None
    output: LockOutput | None = None  # written once the environment is proven

    @cached_property
    def _copied_from(self) -> Path | None:
        return read_state(self.prefix).copied_from if self.old else None

    @property
    def _is_in_place(self) -> bool:
        """Whether the environment can be changed where it is.

        Packages lie in a folder named after the Python, so another minor version takes a new environment. So does one
        that was copied or moved, whose scripts lead to its first place.
        """
        if self.old is None or self._copied_from:
            return False
        return (self.old.python, self.old.is_venv) == (self.lock.python, self.lock.is_venv)

    def _changes(self, found: Inventory) -> Changes:
        old = self.old if self._is_in_place else None
        return changes(old, self.lock, found if old else {}, self.root, self.session.database, exact=self.exact)

    @cached_property
    def _found(self) -> Inventory:
        """What the environment held when the change was shown."""
        try:
            return inventory(self.prefix)
        except InputError:
            if self.old:
                raise
            return {}  # --force is the way out of a damaged environment

    @cached_property
    def _foreseen(self) -> Changes:
        return self._changes(self._found)

    def _with_difference(self, report: Report) -> Report:
        """Add what will change: in the environment if there is one, and in the rest of the lock's files."""
        old = {lock.platform: lock for lock in self.output.replaced} if self.output else {}
        if self._is_in_place:
            touched = {package.key for package in self._foreseen.install}
            touched |= {package.key for package in self._foreseen.remove}
        elif self.old:  # what was installed by hand is carried over
            touched = {package.key for package in self.lock.packages}
        else:
            touched = set(self._found)
        if self.old or self._found:
            recorded = self.old or replace(self.lock, packages=())
            old[self.lock.platform] = as_installed(recorded, self.lock, self._found, touched)
        if not old:
            return report
        report = with_difference(report, list(old.values()), self.output.locks if self.output else [self.lock])
        return replace(report, findings=[*report.findings, *self._foreseen.notes])

    def _check_as_shown(self) -> None:
        """Fail if the environment or the lock's files were changed after the preview, as while a prompt waited."""
        if self.output:
            self.output.files.check_unchanged()
        if self.old and (read_lock(recorded_lock(self.prefix)) != self.old or inventory(self.prefix) != self._found):
            message = f"{self.prefix} was changed while this command ran, so it is left as it is."
            raise OutsideError(message, "Run the command again.")

    def _transaction(self) -> AbstractContextManager[None]:
        if self._is_in_place:
            journal = Journal.of(self._foreseen.install, self._foreseen.remove)
            return changing(self.prefix, journal, self.session.tell, check=self._check_as_shown)
        carried = by_hand(self.old, self._found) if self.old else []
        journal = Journal.of([*self.lock.packages, *carried])
        force = self.old is not None or self.arguments.force
        return building(self.prefix, journal, self.session.tell, force=force, check=self._check_as_shown)

    @property
    def _sizes(self) -> list[tuple[str, int]]:
        """A lock that was read from a file knows only its totals."""
        return [(p.manager, p.size or 0) for p in self._foreseen.install] if self._is_in_place else [*self.lock.sizes]

    def _told(self, report: Report) -> Report:
        if self._is_in_place:
            incoming, size = {p.key for p in self._foreseen.install}, sum(size for _, size in self._sizes)
            gone = sum(package.key not in incoming for package in self._foreseen.remove)
            how = f" ({len(incoming)} to install{f', {size_text(size)}' if size else ''}; {gone} to remove)"
        elif self._copied_from:
            how = (
                f" (made anew, with what was installed by hand, since it was copied or moved from {self._copied_from})"
            )
        elif self.old:
            how = f" (made anew for Python {self.lock.python}, with what was installed by hand)"
        else:
            how = " (replacing the environment there)" if is_occupied(self.prefix) else ""
        extra = {**report.extra, "prefix": str(self.prefix)}
        return replace(report, lines=[*report.lines, ("Prefix", f"{self.prefix}{how}")], extra=extra)

    def _state(self, before: State) -> State:
        kinds = [kind for host in self.lock.hosts for kind in host.kinds]
        machines = (host for host in (self.here, before.machine) if host)
        machine = next((host for host in machines if any(is_same_machine(host, kind) for kind in kinds)), None)
        is_default = before.is_default if self.old else not (self.arguments.name or self.arguments.prefix)
        return replace(before, origin=self.root, machine=machine, is_default=is_default, copied_from=None)

    def _install(self) -> list[Finding]:
        database, lock, before = self.session.database, self.lock, self._found
        indexes = cache(lambda: [*user_indexes(), *publishers(database).values()])
        installers = Installers(self.prefix, self.conda, self.arguments.installer, indexes, self.root, self.bundle)
        self.session.progress(f"Installing into {self.prefix}")
        if not self._is_in_place:
            start(lock, self.prefix)
        builds = judged(lock, self.here, database)[0].builds
        apply(self._foreseen, lock, builds, installers, database, publishers(database))
        if self.old is None:
            return []
        if self._is_in_place:
            return list(mend(before, lock, installers))
        return list(carry_over(by_hand(self.old, before), lock, installers))

    def _prove(self, report: Report) -> tuple[Report, bool]:
        request = self.lock.request
        if self.arguments.no_verify:
            fix = f"{self.session.program} verify -p {shlex.quote(str(self.prefix))}"
            findings = [*report.findings, Finding(NOT_TESTED, "warning", "Nothing was tested, as asked.", fix)]
            return replace(report, findings=findings, extra={**report.extra, "gpu_tested": False}), True
        if not (request and (request.build_tools or request.from_source)):
            return self._prove_frameworks(report)
        # An environment for building a framework does not hold it yet.
        report, is_proven = (report, True) if request.from_source else self._prove_frameworks(report)
        passed, findings = try_compiling(self.prefix)
        lines, extra = (
            [*report.lines, *([("Passed", passed)] if passed else [])],
            {**report.extra, "compiler_tested": bool(passed)},
        )
        report = replace(report, findings=[*report.findings, *findings], lines=lines, extra=extra)
        return report, is_proven and verdict_of(findings) != "fails"

    def _prove_frameworks(self, report: Report) -> tuple[Report, bool]:
        database, here = self.session.database, self.here
        # An environment for another machine is tried on this one's GPU only if it should run here.
        skip = None
        if self.is_for_another and not here.gpus:
            skip = "this machine has no working NVIDIA GPU"
        elif self.is_for_another and verdict_of(judged(self.lock, here, database)[1]) == "fails":
            skip = "this machine cannot run a build for the one described"
        proof = prove(self.prefix, here, self.lock, self.session, skip)
        # A run on the very GPU that this is for settles what the database did not know.
        settled = proof.ran_on_gpu and not any(finding.code == NOT_TESTED for finding in proof.findings)
        told = {finding.code for finding in report.findings if finding.severity == "warning"}
        findings = [finding for finding in report.findings if not (settled and finding.code == UNKNOWN)]
        findings += [f for f in proof.findings if not (f.severity == "warning" and f.code == "cpu-build" in told)]
        lines, extra = [*report.lines, *proof_lines(proof)], {**report.extra, **proof_json(proof)}
        return replace(report, findings=findings, lines=lines, extra=extra), verdict_of(proof.findings) != "fails"

    def _carry_out(self, report: Report) -> tuple[Report, bool]:
        prefix, had_environment = self.prefix, is_occupied(self.prefix)
        state = read_state(prefix) if self.old else State()
        try:
            with self._transaction():
                notes = self._install()
                report, is_proven = self._prove(replace(report, findings=[*report.findings, *notes]))
                if not is_proven and had_environment:
                    raise _Unproven
                state = self._state(state)
                wants_kernel = state.kernel or getattr(self.arguments, "kernel", False)
                if is_proven and wants_kernel and has_kernel(self.lock):
                    state = replace(state, kernel=kernel.register(prefix))
                    lines, extra = (
                        [*report.lines, ("Kernel", f"{state.kernel}")],
                        {**report.extra, "kernel": state.kernel},
                    )
                    report = replace(report, lines=lines, extra=extra)
                elif is_proven and state.kernel:
                    kernel.unregister(prefix, state.kernel, self.session.tell)
                    state = replace(state, kernel=None)
                write_state(prefix, state)
                if self.output and (is_proven or not self.output.replaces_files):
                    report = self.output.write(report, self.session)
        except _Unproven:
            return replace(report, closing=[("Kept", f"The earlier environment is back in {prefix}.")]), False
        if not is_proven:
            report = replace(report, closing=[*report.closing, ("Kept", f"{prefix}, so that you can look into it.")])
        return report, is_proven

    def _caches(self) -> dict[str, Path]:
        return {"pip": cache_folder(), "conda": writable_folder(self.conda.settings.caches) if self.conda else Path()}

    def _activation(self) -> str:
        if self.conda is None:
            script = self.prefix / ("Scripts" if os.name == "nt" else "bin") / "activate"
            return f'"{script}"' if os.name == "nt" else f"source {shlex.quote(str(script))}"
        place = f'"{self.prefix}"' if os.name == "nt" else shlex.quote(str(self.prefix))
        is_named = not self.arguments.prefix and self.conda.prefix_of(self.prefix.name).resolve() == self.prefix
        return f"{self.conda.activator} activate {self.prefix.name if is_named else place}"

    def run(self, report: Report, *, needs_consent: bool = False, activates: bool = True) -> Report:
        if self.old and not self._is_in_place:
            check_replaceable(self.prefix, force=True)
        if self.lock.is_venv and not self._is_in_place:
            base_python(self.lock)
        report = self._told(self._with_difference(report))
        if self.output:
            report = self.output.previewed(report)
        if self.arguments.dry_run:
            return replace(report, closing=[("Dry run", "Nothing was written or installed.")])
        caches = None if self.arguments.skip_space_check else in_background(self._caches)
        self.session.preview(report)
        if self.bundle:
            self.bundle.check(self._foreseen.install)
        if caches:
            check_space(self._sizes, self.prefix, caches.result())
        if not self.arguments.yes:
            confirm(self.session, by_default=not needs_consent)
        report, is_proven = self._carry_out(report)
        if not is_proven or not activates:
            return report
        command = self._activation()
        is_windows_venv = os.name == "nt" and self.conda is None
        powershell = [("Activate", f'& {command[:-1]}.ps1"  # in PowerShell')] if is_windows_venv else []
        return replace(
            report,
            extra={**report.extra, "activate": command},
            closing=[*report.closing, ("Activate", command), *powershell],
        )


def has_kernel(lock: Lock) -> bool:
    return any(package.name == kernel.PACKAGE for package in lock.packages)
