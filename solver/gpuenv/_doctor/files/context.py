"""One environment on one host: what every check starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from gpuenv._base.errors import InputError
from gpuenv._catalog.database.load_steps import Loading
from gpuenv._core.facts import Facts
from gpuenv._core.model import Host, Severity
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.fix_commands import Commands, Invocation
from gpuenv._doctor.files.installed_frameworks import InstalledFramework, subjects_in
from gpuenv._doctor.model import Fault, Remedy, as_fault, remedied
from gpuenv._environment.drift import drift_from
from gpuenv._environment.inventory import inventory
from gpuenv._environment.state import installed_lock_file


@dataclass(frozen=True)
class DoctorContext:
    env: Environment
    host: Host
    facts: Facts
    loading: Loading
    asker: Invocation

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.env, self.asker)

    @cached_property
    def subjects(self) -> tuple[InstalledFramework, ...]:
        return tuple(subjects_in(self.env, self.facts, self.loading))

    def base_of(self, subject: InstalledFramework) -> InstalledFramework | None:
        base = self.facts.framework(subject.build.framework).base
        return next((other for other in self.subjects if other.build.framework == base), None)

    def family(self, subject: InstalledFramework) -> list[InstalledFramework]:
        """A framework and those that extend it."""
        head = self.base_of(subject) or subject
        return [head, *(other for other in self.subjects if self.base_of(other) is head)]

    @cached_property
    def for_cpu(self) -> bool:
        """Whether gpuenv made it for the CPU, on request or for want of a GPU."""
        lock = self.env.lock
        if lock is None or lock.request is None:
            return False
        return lock.request.cpu or not any(host.gpus for host in (self.host, *lock.hosts))

    @cached_property
    def gravity(self) -> Severity:
        """Of a fault that only work on a GPU would meet. With no GPU, and nothing installed for one, it is a caveat."""
        meant = any(
            p.name.startswith(("nvidia-", "cuda")) or "gpu" in p.name or "-cuda" in p.name for p in self.env.packages
        )
        return "error" if self.host.gpus or meant else "warning"

    @cached_property
    def drift(self) -> dict[str, str]:
        """How the packages differ from the lock that the environment was made from, by name."""
        try:
            drifts = drift_from(self.env.lock, inventory(self.env.prefix)) if self.env.lock else []
        except InputError:  # a damaged record, which is reported by itself
            return {}
        return {_key(drift.locked.name): str(drift) for drift in drifts}

    def restoring(self, found: Fault, *names: str) -> Fault:
        """Where one of these packages has left the environment's lock, going back to the lock is the first remedy."""
        changes = [self.drift[name] for name in map(_key, names) if name in self.drift]
        if not changes:
            return found
        command = self.commands.gpuenv("create", "--file", installed_lock_file(self.env.prefix), "-p", self.env.prefix)
        back = Remedy("Bring the environment back to its lock.", (command,))
        # The guard of such an environment would refuse the other remedies.
        return remedied(as_fault(replace(found, remedies=()), *changes), back)


def _key(name: str) -> str:
    return name.lower().replace("_", "-")
