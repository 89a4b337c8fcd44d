"""Recognising errors in a text, and naming their causes. Only `read_log` does I/O."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpuenv._catalog.database import Database
from gpuenv._core.model import UNKNOWN, Build, Finding, Host
from gpuenv._core.request import Request
from gpuenv._doctor.logs.catalog import load_catalog
from gpuenv._doctor.logs.causes import Cause, explain, rank
from gpuenv._doctor.logs.context import read_scene
from gpuenv._doctor.logs.reading import END, clipped, read_log
from gpuenv._doctor.logs.text import GAP, Log

__all__ = ["Cause", "Diagnosis", "diagnose", "read_log"]

_NEXT = "If the GPU setup is in doubt, run gpuenv doctor on the environment itself, with -n NAME or -p PREFIX."


@dataclass(frozen=True)
class Diagnosis:
    causes: tuple[Cause, ...]  # roots first; then what is no fault of the setup, and what is harmless
    host: Host | None = None  # from the flags and the text, if they tell of a GPU or a driver
    builds: tuple[Build, ...] = ()  # those that were judged
    python: str | None = None

    @property
    def recognised(self) -> bool:
        """Whether a fault of the setup was named."""
        return any(cause.finding.severity == "error" for cause in self.causes)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for cause in self.causes for finding in _flat(cause))


def _flat(cause: Cause) -> Iterator[Finding]:
    yield cause.finding
    yield from cause.alternatives
    yield from (consequence.finding for consequence in cause.consequences)


def _unknown(causes: list[Cause]) -> Cause:
    """A log can show that a setup fails, and never that it works."""
    if any(cause.finding.code == "not-setup" for cause in causes):
        message = "Nothing in this text points to the GPU setup."
    elif causes:
        message = "gpuenv recognises only harmless messages in this text, and no cause of an error."
    else:
        message = "gpuenv does not recognise an error of the GPU setup in this text."
    return Cause(Finding(UNKNOWN, "warning", message, _NEXT))


def diagnose(text: str, host: Host | None, request: Request | None, database: Database) -> Diagnosis:
    """Name the causes of the errors in a text. `host` and `request` hold only what the user said."""
    text = clipped(text)
    log, catalog = Log(text), load_catalog(database)
    scene = read_scene(log, host, request, catalog, database)
    readings = explain(log, scene, catalog)
    causes = rank(readings)
    if not any(cause.finding.severity == "error" for cause in causes):
        causes.insert(sum(cause.finding.code == "not-setup" for cause in causes), _unknown(causes))
    if GAP in text:
        message = f"The text is long, so only its first and last {END // 2**20} MiB were read."
        causes.append(Cause(Finding("log-clipped", "info", message, "Pass the part around the first error by itself.")))
    builds = tuple(dict.fromkeys(reading.build for reading in readings if reading.build))
    shown = scene.host if scene.host.gpus or scene.host.driver else host
    return Diagnosis(tuple(causes), shown, builds, scene.values.get("python"))
