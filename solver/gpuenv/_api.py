"""The Python API. Its types are its own, so that the model behind them stays free to change."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core import model as _model
from gpuenv._core import plan as _plan
from gpuenv._core.request import parse_request
from gpuenv._core.rules import Stack
from gpuenv._formats.readers import open_document
from gpuenv._formats.readers.requested import judged_names
from gpuenv._host import host_from_json, resolve_host
from gpuenv._operations import check as _check
from gpuenv._operations.source_hints import explained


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
class Result:
    """The answer of `plan` or `check`."""

    verdict: Literal["works", "caveat", "fails", "unknown"]
    python: str | None = None
    builds: tuple[Build, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __bool__(self) -> bool:
        """True only if it is known to run, so that `if check(...)` cannot pass a failure."""
        return self.verdict in ("works", "caveat")


def _all_text(**values: object) -> None:
    """Numbers are refused, not converted: 3.10 would become 3.1."""
    for name, value in values.items():
        if value is not None and not isinstance(value, str):
            raise InputError(f"{name} takes text, not {value!r}.")


def _several(words: str | Iterable[str]) -> list[str]:
    found = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [words]
    if not all(isinstance(word, str) for word in found):
        raise InputError(f"Expected text or a list of it, not {words!r}.")
    return found


def _findings(findings: Iterable[_model.Finding]) -> tuple[Finding, ...]:
    return tuple(Finding(code=f.code, severity=f.severity, message=f.message, fix=f.fix) for f in findings)


def _target(host: Host | None, database: Database) -> _model.Host:
    if host is None:
        found = resolve_host(database)
    elif not isinstance(host, Host):
        raise InputError(f"host takes the result of detect(), not {host!r}.")
    else:
        found = host_from_json(asdict(host), "host")
    if found.platform not in _model.PLATFORMS:
        raise InputError(f"gpuenv knows no builds for {found.platform}.", f"It knows {', '.join(_model.PLATFORMS)}.")
    return found


def _sources(sources: str | Iterable[str]) -> list[str]:
    return _several(sources) or [os.environ.get("GPUENV_SOURCES", "")]


def _result(stack: Stack, findings: Sequence[_model.Finding], database: Database) -> Result:
    every = [*findings, *database.warnings]
    builds = tuple(
        Build(
            framework=build.framework,
            version=build.version,
            source=build.source,
            cuda=build.cuda,
            cudnn=stack.cudnn if build.cudnn and build.cuda else None,
        )
        for build in stack.builds
    )
    return Result(verdict=_model.verdict_of(every), python=stack.python, builds=builds, findings=_findings(every))


def detect(
    *,
    file: str | os.PathLike[str] | None = None,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    platform: str | None = None,
    jetpack: str | None = None,
    glibc: str | None = None,
    system_cuda: str | None = None,
    system_cudnn: str | None = None,
) -> Host:
    """This machine; or, given a host file, GPUs, a driver or a platform, the machine that they describe."""
    _all_text(driver=driver, platform=platform, glibc=glibc, system_cuda=system_cuda, system_cudnn=system_cudnn)
    _all_text(jetpack=jetpack)
    host = resolve_host(
        Database.of_user(),
        files=[] if file is None else [os.fspath(file)],
        gpus=_several(gpus),
        driver=driver,
        platform=platform,
        jetpack=jetpack,
        glibc=glibc,
        system_cuda=system_cuda,
        system_cudnn=system_cudnn,
    )
    return _public(host)


def _public(host: _model.Host) -> Host:
    return Host(
        platform=host.platform,
        glibc=host.glibc,
        macos=host.macos,
        driver=host.driver,
        cuda=host.cuda,
        gpus=tuple(
            Gpu(name=g.name, compute_capability=str(g.capability) if g.capability else None, memory_mib=g.memory_mib)
            for g in host.gpus
        ),
        system_cuda=host.system_cuda,
        system_cudnn=host.system_cudnn,
        stands_in=host.stands_in,
        assumed=host.assumed,
        findings=_findings(host.findings),
        wsl=host.wsl,
        l4t=host.l4t,
        names=host.names,
        members=tuple(map(_public, host.members)),
    )


def plan(
    frameworks: str | Iterable[str],
    *,
    host: Host | None = None,
    python: str | None = None,
    cuda: str | None = None,
    cpu: bool = False,
    sources: str | Iterable[str] = (),
) -> Result:
    """Choose the newest builds that run together on a host. With no solution, the result has no builds."""
    _all_text(python=python, cuda=cuda)
    database = Database.of_user()
    names, among = _several(frameworks), judged_names(database)
    request = parse_request(database, among, names, python=python, cuda=cuda, cpu=cpu, sources=_sources(sources))
    planned = _plan.plan(request, _target(host, database), database)
    findings = explained(planned.findings, request, planned.host, database)
    return _result(planned.choice.stack if planned.choice else Stack(()), findings, database)


def check(
    frameworks: str | Iterable[str] = (),
    *,
    file: str | os.PathLike[str] | None = None,
    host: Host | None = None,
    python: str | None = None,
    cuda: str | None = None,
    cpu: bool = False,
    sources: str | Iterable[str] = (),
) -> Result:
    """Judge named builds, or what a file would install, on a host. It never picks a substitute."""
    _all_text(python=python, cuda=cuda)
    database = Database.of_user()
    names, document = _several(frameworks), None if file is None else open_document(file)
    question = _check.ask(database, names, document, python=python, cuda=cuda, cpu=cpu, sources=_sources(sources))
    checked = _check.check(question, _target(host, database), database)
    return _result(checked.stack, explained(checked.findings, question.request, checked.host, database), database)
