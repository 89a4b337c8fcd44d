"""Curated cases where the binary looks fine and the program fails."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuenv._core.facts import Facts, KnownIssue
from gpuenv._core.model import Build, Finding, Host, matches
from gpuenv._core.runtime_requirements import split_requirement


def _holds(value: object, specifier: str) -> bool:
    return not specifier or (value is not None and matches(str(value), specifier))


def _applies(issue: KnownIssue, host: Host, python: str | None, others: Sequence[Build]) -> bool:
    name, versions = split_requirement(issue.beside) if issue.beside else ("", "")
    # A bare branch stands for its latest release, as it does in `driver_reaches`.
    driver = f"{host.driver}.999" if host.driver and "." not in host.driver else host.driver
    return (
        (not issue.capabilities or any(_holds(gpu.capability, issue.capabilities) for gpu in host.gpus))
        and (not issue.drivers or (bool(host.gpus) and _holds(driver, issue.drivers)))
        and _holds(host.glibc, issue.glibc)
        and _holds(python, issue.python)
        and (not name or any(other.framework == name and matches(other.version, versions) for other in others))
    )


def known_issues(
    build: Build,
    host: Host,
    facts: Facts,
    python: str | None = None,
    others: Sequence[Build] = (),
    *,
    plain_install: bool = False,
    runtime: str | None = None,
) -> Iterator[Finding]:
    """Those that hold anywhere, or with `plain_install` those that hold only outside gpuenv's environments."""
    for issue in facts.framework(build.framework).issues:
        in_scope = issue.plain_install == plain_install and issue.scope.covers(build) and _holds(runtime, issue.runtime)
        if in_scope and any(_applies(issue, kind, python, others) for kind in host.kinds):
            yield Finding("known-issue", issue.severity, issue.message, issue.fix)
