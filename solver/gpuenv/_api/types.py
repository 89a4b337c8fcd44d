"""The public types. They are the API's own, so that the model behind them stays free to change."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that gpuenv found. Programs should go by `code` and `severity`: the wording may change."""

    code: str
    severity: Literal["error", "warning", "info"]
    message: str
    fix: str | None = None


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One card. None means not known."""

    name: str | None = None
    compute_capability: str | None = None
    memory_mib: int | None = None


@dataclass(frozen=True, kw_only=True)
class Host:
    """A machine, as `detect` gives it; or several, which are then its `members`. None means not known."""

    platform: str
    glibc: str | None = None
    macos: str | None = None
    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[Gpu, ...] = ()
    system_cuda: str | None = None
    system_cudnn: str | None = None
    stands_in: str | None = None
    assumed: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    wsl: bool = False
    l4t: str | None = None
    names: tuple[str, ...] = ()
    members: tuple[Host, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Build:
    """One release of a framework from one source. `cuda` is None for a CPU build."""

    framework: str
    version: str
    source: str
    cuda: str | None = None
    cudnn: str | None = None


@dataclass(frozen=True, kw_only=True)
class GpuPackage:
    """A package beside the frameworks that holds or runs GPU code, and how it fares on the host."""

    name: str
    version: str | None  # None where a file or a plan leaves it open
    manager: Literal["conda", "pip"]
    result: Literal["works", "caveat", "fails", "unknown", "not-judged", "unused"]
    cuda: str | None = None  # that of the libraries which it loads
    torch: str | None = None  # the releases of torch that it goes with, as a specifier; None if it uses no torch
    named: bool = False  # the request names it
    optional: bool = False  # the packages that brought it work without it
    codes: tuple[str, ...] = ()  # of the findings about it


@dataclass(frozen=True, kw_only=True)
class Result:
    """The answer of `plan` or `check`."""

    verdict: Literal["works", "caveat", "fails", "unknown"]
    python: str | None = None
    builds: tuple[Build, ...] = ()
    gpu_packages: tuple[GpuPackage, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __bool__(self) -> bool:
        """True only if it is known to run, so that `if check(...)` cannot pass a failure."""
        return self.verdict in ("works", "caveat")


@dataclass(frozen=True, kw_only=True)
class Package:
    """One pinned package of a lock."""

    name: str
    version: str
    manager: Literal["conda", "pip"]
    platform: str


@dataclass(frozen=True, kw_only=True)
class LockResult(Result):
    """The answer of `lock`. With several platforms, `python`, `builds` and `gpu_packages` are those of the first."""

    packages: tuple[Package, ...] = ()
    changes: tuple[str, ...] = ()  # what was adapted in the request of a file
    files: tuple[Path, ...] = ()  # those that were written


@dataclass(frozen=True, kw_only=True)
class CreateResult(LockResult):
    """The answer of `create`."""

    prefix: Path | None = None  # None if it did not get as far as choosing a place
    gpu_tested: bool = False
    activate: str | None = None  # the command that activates the environment
