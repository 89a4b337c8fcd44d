"""Handing one plain install to the shared rules."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv._catalog.database import Database
from gpuenv._core.fleet import change_each
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, matches, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.libraries import judge_runtime
from gpuenv._core.nvidia.mixed_sources import judge_second_copy
from gpuenv._core.rules import Stack, judge
from gpuenv._core.rules.audit import audit
from gpuenv._core.runtime_requirements import runtime_requirements
from gpuenv._formats.readers import Entry, Manifest
from gpuenv._operations.check.candidates import TOOLKITS, toolkit_pin
from gpuenv._operations.check.predict_install import Pick, judge_pins, judge_requirements, library_wheels, plain_cudnn


def _serves(name: str, version: str | None, build: Build) -> bool:
    """Whether a package of NVIDIA's is of a build's CUDA major. Those of CUDA 13 on have no suffix."""
    line = major(build.cuda or "0")
    if suffix := re.search(r"-cu(\d+)$", name):
        return int(suffix[1]) == line
    is_toolkit = name in TOOLKITS or name == "nvidia-cuda-runtime"
    return not is_toolkit or (version is not None and version.partition(".")[0] == str(line))


def _extra_assumed(pick: Pick, host: Host, database: Database) -> Iterator[Finding]:
    """A named build is judged with its CUDA extra. That matters if the system's own libraries would not do."""
    build, extra = pick.build, runtime_requirements(pick.build, database).extra
    for finding in () if pick.offer.wanted.entries else judge_runtime(build, host, database, installed=()):
        if finding.severity == "error":
            fix = f"Install it with its CUDA libraries, as in {build.package}[{extra}], or use gpuenv create."
            yield Finding(finding.code, "warning", f"Without its CUDA extra it would fail: {finding.message}", fix)


def _runtime(
    pick: Pick, picks: Sequence[Pick], entries: Sequence[Entry], host: Host, python: str | None, database: Database
) -> list[Finding]:
    build = pick.build
    if pick.has_extra:
        return [*judge_runtime(build, host, database, python=python), *_extra_assumed(pick, host, database)]
    beside = {entry.name: entry.series for entry in entries if not entry.is_constraint}
    beside |= {name: other.build.cuda for other in picks for name, _ in other.requirements}
    installed = {name for name, version in beside.items() if _serves(name, version, build)}
    pin, toolkit = toolkit_pin(entries), runtime_requirements(build, database).toolkit
    if not (pin and pin.series and "." in pin.series and toolkit) or matches(pin.series, toolkit):
        return judge_runtime(build, host, database, installed=installed, python=python)
    # The wrong toolkit is in the environment. It is judged as the system's would be, unless the system has one.
    installed -= {entry.name for entry in entries if entry.manager == "conda" and "cudnn" not in entry.name}
    standing_in = change_each(host, lambda kind: replace(kind, system_cuda=kind.system_cuda or pin.series))
    findings = judge_runtime(build, standing_in, database, installed=installed, python=python)
    if any(kind.system_cuda for kind in host.kinds):
        return findings
    return [replace(found, message=found.message.replace("the system has", f"{pin.where} has")) for found in findings]


def _closure(wheels: Sequence[Build], entries: Sequence[Entry], host: Host, database: Database) -> list[Finding]:
    """What the audit of a lock says of NVIDIA's wheels, and of the files that the entries name."""
    packages = [Package(wheel.package, wheel.version, "pip", "", None) for wheel in wheels]
    for entry in entries:
        if entry.url and entry.pin:
            needs = (("__glibc", entry.glibc),) if entry.glibc else ()
            packages = [
                package for package in packages if (package.manager, package.name) != (entry.manager, entry.name)
            ]
            packages.append(Package(entry.name, entry.pin, entry.manager, entry.url, None, dependencies=needs))
    return audit(Lock(host.platform, "", tuple(packages)), (), host, database)[1] if packages else []


def _missing(pick: Pick, manifest: Manifest, database: Database) -> Iterator[Finding]:
    """A full listing shows the version of a build, not where it came from. Its dependencies do."""
    listed = {entry.name for entry in manifest.entries}
    needed = [name for name, _ in pick.requirements if name not in database.names]
    if manifest.complete and pick.offer.wanted.manager == "pip" and needed and not listed & set(needed):
        message = f"{pick.build} needs {needed[0]}, which is not listed: this is another build, or a broken install."
        yield Finding(UNKNOWN, "warning", message)


def _with_cudnn(stack: Stack, cudnn: str | None, host: Host, database: Database) -> tuple[Stack, list[Finding], str]:
    """Judge with the installer's cuDNN. The last value is a release that would do better, if there is one."""
    judged, findings = judge(replace(stack, cudnn=cudnn), host, database)
    if cudnn and verdict_of(findings) == "fails":
        best, left = judge(stack, host, database)
        if verdict_of(left) != "fails":
            return judged, findings, best.cudnn or ""
    return judged, findings, ""


def _borrows(pick: Pick, database: Database) -> bool:
    return not pick.has_extra and runtime_requirements(pick.build, database).toolkit is not None


def judge_install(
    picks: Sequence[Pick], manifest: Manifest, host: Host, python: str | None, database: Database, *, plain: bool
) -> tuple[Stack, list[Finding]]:
    """With `plain` false the question is about the builds themselves, so they get the cuDNN that suits them best."""
    if not picks:
        return Stack((), python), []
    entries = manifest.entries
    wheels = list(library_wheels(picks, entries, database).values())
    cudnn = plain_cudnn(picks, wheels, entries, database)
    unpinned = Stack(tuple(pick.build for pick in picks), python)
    stack, findings, better = _with_cudnn(unpinned, cudnn, host, database)
    closure = _closure(wheels, entries, host, database)
    if better:
        is_lower = parse_version(better) < parse_version(cudnn or better)
        bound = f"<={better}" if is_lower else f"={'.'.join(better.split('.')[:2])}"
        packages = (wheel.package for wheel in wheels if wheel.framework == CUDNN and wheel.version == cudnn)
        fix = f"Pin {package}=={better}." if (package := next(packages, None)) else f"Pin cudnn{bound}."
        if plain:
            findings = [replace(f, fix=f.fix or fix) if f.severity == "error" else f for f in findings]
        else:
            cause = next(finding.message for finding in findings if finding.severity == "error")
            stack, findings = judge(unpinned, host, database)
            findings.append(Finding("cudnn-mismatch", "warning", f"A plain install takes another cuDNN. {cause}", fix))
    findings += [*closure, *judge_requirements(picks)]
    named = [entry.name for entry in entries if entry.manager == "pip" and not entry.is_constraint]
    findings += judge_second_copy(stack.builds, [*(wheel.package for wheel in wheels), *named], database)
    if cudnn is None and host.system_cudnn and any(_borrows(pick, database) for pick in picks):
        stack = replace(stack, cudnn=host.system_cudnn)
    for pick in picks:
        findings += _runtime(pick, picks, entries, host, python, database)
        findings += judge_pins(pick, entries, database.names)
        findings += _missing(pick, manifest, database)
    return stack, findings
