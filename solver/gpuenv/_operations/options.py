"""The plain values that the operations on locks and environments take."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuenv._operations.hosts import HostOptions
from gpuenv._operations.request_options import RequestOptions


@dataclass(frozen=True, kw_only=True)
class LockOptions:
    """What `lock` and `create` are to lock, for which hosts, and where the files go."""

    request: RequestOptions = field(default_factory=RequestOptions)
    hosts: HostOptions = field(default_factory=HostOptions)
    file: str | None = None  # a dependency file to start from; for `create`, also a lock to install
    output_dir: str | None = None
    venv: bool = False  # do without conda
    force: bool = False


@dataclass(frozen=True, kw_only=True)
class EnvironmentName:
    """An environment, named by its name or by its folder. With neither, the operation chooses."""

    name: str | None = None
    prefix: str | None = None

    @property
    def is_given(self) -> bool:
        return self.name is not None or self.prefix is not None


@dataclass(frozen=True, kw_only=True)
class InstallOptions:
    """How a lock is installed."""

    installer: str = "uv"  # of the wheels: uv or pip
    dry_run: bool = False
    verify: bool = True
    check_space: bool = True


@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """Which lock and environment `add`, `remove` and `update` change, and how."""

    file: str | None = None
    output_dir: str | None = None
    environment: EnvironmentName = field(default_factory=EnvironmentName)
    install: InstallOptions = field(default_factory=InstallOptions)
    lock_only: bool = False  # leave the environment as it is
    force: bool = False  # rewrite an environment.yml that was edited
