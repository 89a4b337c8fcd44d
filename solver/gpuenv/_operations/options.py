"""The plain values that operations take, grouped as the command line groups its flags."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._core.request import parse_sources
from gpuenv._operations.hosts import HostOptions


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """What is wanted, in the user's words."""

    frameworks: Sequence[str] = ()
    python: str | None = None
    cuda: str | None = None
    cpu: bool = False
    conda: Sequence[str] = ()
    pip: Sequence[str] = ()
    sources: Sequence[str] = ()
    editable: Sequence[str] = ()
    indexes: Sequence[str] = ()  # each as PACKAGE=URL
    links: Sequence[str] = ()  # each as PACKAGE=PLACE
    as_of: str | None = None
    kernel: bool = False
    build_tools: bool = False
    from_source: bool = False

    @property
    def is_given(self) -> bool:
        """Whether the user asked for anything."""
        return any(vars(self).values())

    def allowed_sources(self) -> tuple[str, ...]:
        """Return the sources that were named, or else those of GPUENV_SOURCES, or else all."""
        if self.sources:
            return parse_sources(self.sources)
        try:
            return parse_sources([os.environ.get("GPUENV_SOURCES", "")])
        except InputError as error:
            raise InputError(f"GPUENV_SOURCES: {error.message}", error.fix) from None

    def keywords(self) -> dict[str, Any]:
        """Return what every kind of request takes besides its frameworks, as keyword arguments for its parser."""
        return {
            "python": self.python,
            "cuda": self.cuda,
            "cpu": self.cpu,
            "conda": self.conda,
            "pip": self.pip,
            "sources": self.allowed_sources(),
        }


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
