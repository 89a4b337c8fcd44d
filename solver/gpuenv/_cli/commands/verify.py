"""`gpuenv verify`."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import real_path
from gpuenv._catalog.database import Database
from gpuenv._cli.left_lock import left_lock
from gpuenv._cli.report import Line, Report, Session, host_lines
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding, Host
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.rules.audit import identify, packages_of
from gpuenv._environment.inventory import inventory
from gpuenv._environment.transaction import is_environment, is_unfinished
from gpuenv._environment.verify.assess import Proof, verify
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock.condalock import read_lock
from gpuenv._host import probe
from gpuenv._resolve.conda import Conda, find_conda


def named_prefix(name: str, conda: Conda | None) -> Path:
    """A conda environment of that name; without conda, a folder here."""
    if not re.fullmatch(r"\w[\w.+@-]*|\.\w[\w.+@-]*", name):
        raise InputError(
            f"{name!r} cannot name an environment.", "Use letters, digits, . _ and -, or a folder with -p."
        )
    return real_path(conda.prefix_of(name) if conda else name)


def chosen_prefix(arguments: Namespace) -> Path:
    if arguments.name is not None:
        prefix = named_prefix(arguments.name, find_conda(will_solve=False))
        if not prefix.exists() and is_environment(Path(arguments.name)):
            prefix = Path(arguments.name).resolve()
    elif place := arguments.prefix or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        prefix = real_path(place)
    else:
        more = " For a program's folder use --app, and for an error text --log." * hasattr(arguments, "log")
        raise InputError("No environment is active.", f"Name one with -n NAME or -p PREFIX.{more}")
    if not prefix.is_dir():
        raise InputError(f"There is no environment at {prefix}.")
    if is_unfinished(prefix):
        raise InputError(f"{prefix} is unfinished: work on it is under way or was killed.", "Run that command again.")
    return prefix


def _lost_libraries(prefix: Path, session: Session) -> Iterator[Finding]:
    """The self-tests load only some of the libraries: cuDNN, for one, opens its parts as a program needs them."""
    for package in inventory(prefix).values():
        if package.lost_libraries and is_of_stack(package.name, session.database):
            lost = package.lost_libraries
            names = ", ".join(os.path.basename(path) for path in lost[:3]) + ", ..." * bool(lost[3:])
            message = f"{package} has lost {names}. The tests did not need that, but other work may."
            yield Finding("library-missing", "warning", message, f"Install {package.name} again.")


def prove(prefix: Path, here: Host, lock: Lock | None, session: Session, skip_gpu: str | None = None) -> Proof:
    """Verify an environment. If that fails, the causes that doctor finds lead the findings."""
    proof = verify(prefix, here, verifiable_frameworks(session.database), lock, session.progress, skip_gpu)
    errors = [finding for finding in proof.findings if finding.severity == "error" and finding not in here.findings]
    if not errors:
        return replace(proof, findings=(*proof.findings, *_lost_libraries(prefix, session)))
    from gpuenv._doctor.examine import explain_failure
    from gpuenv._doctor.model import folded

    host = here
    if lock and lock.request and lock.request.cpu:
        host = replace(here, gpus=(), findings=())
    elif lock and lock.hosts and (skip_gpu or not here.gpus):  # this machine's GPUs had no part in the failure
        host = next((other for other in lock.hosts if other.platform == here.platform), here)
    if lock:  # the environment holds its own CUDA, so the system's is not to blame
        host = replace(host, system_cuda=None, system_cudnn=None)
    session.progress("Looking for the cause")
    # An error that has a code of its own needs no guess from its text.
    text = "\n".join(error.message for error in errors if error.code == "verify-failed")
    causes, rest = [], list(proof.findings)
    for cause in explain_failure(prefix, host, text, session.database, session.program):
        if cause.code == "extension-mismatch":  # the self-tests load none
            continue
        same = [finding for finding in rest if finding.code == cause.code and finding.severity == "error"]
        rest = [finding for finding in rest if finding not in same]
        causes.append(folded(cause, [finding for finding in same if finding.message != cause.message]))
    return replace(proof, findings=(*causes, *rest))


def proof_lines(proof: Proof) -> list[Line]:
    lines = []
    passed = [(step, place) for step, place in proof.checks if not step.error]
    apart = (check for check in passed if check[0].job != "together")
    for (framework, place), checks in groupby(apart, key=lambda check: (check[0].framework, check[1])):
        lines.append(("Passed", f"{framework} on {place}: {', '.join(step.name for step, _ in checks)}"))
    together = (check for check in passed if check[0].job == "together")
    for place, checks in groupby(together, key=lambda check: check[1]):
        work = ", ".join(f"{step.framework} {step.name}" for step, _ in checks)
        lines.append(("Passed", f"in one process on {place}: {work}"))
    for framework, loaded in proof.libraries.items():
        if (count := len(loaded["paths"])) and not loaded["missing"]:
            lines.append(("Loaded", f"{framework}: {count} CUDA {'library' if count == 1 else 'libraries'}"))
    if names := [name for name, outcome in proof.bare.items() if outcome == "passed"]:
        lines.append(("Bare", f"{', '.join(names)} also passed without activation"))
    if names := [name for name, outcome in proof.bare.items() if outcome == "same"]:
        lines.append(("Bare", f"{', '.join(names)}: activation changes nothing that matters"))
    return lines


def proof_json(proof: Proof) -> dict[str, object]:
    checks = [
        {"framework": step.framework, "check": step.name, "gpu": step.device, "run": step.job, "passed": not step.error}
        for step, _ in proof.checks
    ]
    libraries = {name: {**loaded, "missing": list(loaded["missing"])} for name, loaded in proof.libraries.items()}
    return {"gpu_tested": proof.ran_on_gpu, "checks": checks, "libraries": libraries, "bare": dict(proof.bare)}


def _sources(lock: Lock, database: Database) -> Iterator[tuple[tuple[str, str], str]]:
    for framework in map(database.framework, verifiable_frameworks(database)):
        for package in packages_of(framework, lock.packages):
            if build := identify(package, framework, lock.platform, lock.packages):
                yield (build.framework, build.version), build.source


def run(arguments: Namespace, session: Session) -> Report:
    prefix, here = chosen_prefix(arguments), probe(session.database)
    lock = read_lock(recorded_lock(prefix)) if recorded_lock(prefix).exists() else None
    proof = prove(prefix, here, lock, session)
    sources, builds, found = dict(_sources(lock, session.database) if lock else ()), [], []
    for name, about in proof.builds.items():
        version, cuda, cudnn = about["version"].partition("+")[0], about["cuda"], about["cudnn"]
        builds.append(
            {
                "framework": name,
                "version": version,
                "source": sources.get((name, version)) or sources.get((name, version.partition(".post")[0])),
                "cuda": None if cuda == "unknown" else cuda,
                "cudnn": cudnn,
            }
        )
        device = f"CUDA {cuda}{f', cuDNN {cudnn}' if cudnn else ''}" if cuda else "CPU only"
        found.append(("Found", f"{name} {about['version']}: {device}"))
    lines = [
        *host_lines(here),
        ("Prefix", str(prefix)),
        *found,
        ("Found", f"Python {proof.python}"),
        *proof_lines(proof),
    ]
    findings = [*proof.findings, *left_lock(prefix, session)]
    return Report(findings, proof.python, builds, {"prefix": str(prefix), **proof_json(proof)}, lines)
