"""conda's hooks. Every conda command imports this module, so it imports nothing of gpuenv until it is called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from conda.plugins import hookimpl
from conda.plugins.types import CondaHealthCheck, CondaSubcommand


def _run(arguments: Sequence[str]) -> int:
    from gpuenv._cli.main import main

    return main(arguments, "conda gpuenv")


def _check(prefix: str, verbose: bool) -> None:
    from gpuenv._cli.commands.doctor import health_check

    health_check(prefix, verbose)


@hookimpl  # type: ignore[untyped-decorator]
def conda_health_checks() -> Iterator[Any]:
    summary = {"summary": "Check that the GPU frameworks can use the GPU"}
    # Older releases of conda have no such field.
    yield CondaHealthCheck(name="gpu", action=_check, **(summary if hasattr(CondaHealthCheck, "summary") else {}))


@hookimpl  # type: ignore[untyped-decorator]
def conda_subcommands() -> Iterator[Any]:
    # With no `configure_parser`, which conda would call for unrelated commands too, the arguments arrive unparsed.
    yield CondaSubcommand(
        name="gpuenv", summary="Create a pinned GPU environment and prove that it works.", action=_run
    )
