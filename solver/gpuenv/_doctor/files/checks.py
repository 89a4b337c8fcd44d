"""Examining an environment: every check, with root causes first and their consequences folded under them.

Whether one thing causes another is tested, where it can be: the suspect is taken away, and the checks run again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuenv._core.model import UNKNOWN, Finding
from gpuenv._core.rules import judge_host
from gpuenv._doctor.files import conflicts
from gpuenv._doctor.files import machine_checks as surroundings
from gpuenv._doctor.files.builds import (
    CPU_BUILD,
    companion_faults,
    head_faults,
    loaded_cudnn,
    release_of,
    runtime_faults,
    strangers,
)
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import unactivated
from gpuenv._doctor.files.extensions import extension_faults, link_problems, unloadable
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.libraries import LibraryFaults, if_called
from gpuenv._doctor.files.load_messages import listing
from gpuenv._doctor.files.load_simulation import Walk, follow, start
from gpuenv._doctor.files.remedies import companion_for
from gpuenv._doctor.files.shadows import SHADOWED, library_shadows, package_shadows, stub_driver
from gpuenv._doctor.model import SEVERITIES, Examination, Fault, Remedy, as_fault, fault, folded


@dataclass(frozen=True)
class _EnvironmentChecks:
    case: DoctorContext

    def walk(
        self, subject: InstalledFramework, variables: dict[str, str] | None = None, *, calls: bool = False
    ) -> Walk:
        case = self.case
        base = case.base_of(subject)
        before = self.walk(base, variables) if base else start(case.env, case.loading, variables or case.env.variables)
        return follow(before, subject, case.env, gpu=not case.for_cpu, calls=calls)

    @cached_property
    def walks(self) -> dict[str, Walk]:
        """No CUDA is loaded on a Mac, and its libraries are of a format that is not read."""
        subjects = self.case.subjects if self.case.env.system != "osx" else ()
        return {subject.build.framework: self.walk(subject) for subject in subjects}

    def loading(self, subject: InstalledFramework, walk: Walk) -> list[Fault]:
        """All that follows from the libraries that one walk arrives at."""
        case = self.case
        return [*LibraryFaults(case, subject, walk).of(walk.problems), *runtime_faults(subject, walk, case)]

    def _head(self, subject: InstalledFramework) -> Iterator[Fault]:
        case, walk = self.case, self.walks[subject.build.framework]
        call = next(
            (
                s.if_called
                for s in subject.habits.steps
                if s.if_called and s.if_source and subject.layout.says(s.if_source)
            ),
            None,
        )
        faults = self.loading(subject, walk)
        if call and faults and walk.problems and not self.walk(subject, calls=True).problems:
            faults = [if_called(found, call) if found.code == "library-missing" else found for found in faults]
        shadow = library_shadows(subject, walk, case)
        if shadow:
            root, variables = shadow
            remaining = self.loading(subject, self.walk(subject, variables))
            yield folded(root, [found for found in faults if not _among(found, remaining)])
            faults = remaining
        yield from faults
        yield from stub_driver(walk, case) if subject.build.cuda else ()
        if not walk.problems:
            yield from self._unactivated(subject)

    def _unactivated(self, subject: InstalledFramework) -> Iterator[Fault]:
        env = self.case.env
        bare = unactivated(env.variables, str(env.prefix))
        if env.system == "linux" and bare.get("LD_LIBRARY_PATH", "") != env.variables.get("LD_LIBRARY_PATH", ""):
            names = [problem.name for problem in self.walk(subject, bare).problems if not problem.optional]
            if names:
                message = f"{subject} finds {listing(names)} only while the environment is active."
                text = "Editors and notebooks often start Python without activating. Start them from an active shell."
                yield fault("needs-activation", "info", message, (), Remedy(text))

    def _companion(self, subject: InstalledFramework, base: InstalledFramework) -> Iterator[Fault]:
        case, before = self.case, self.walks[base.build.framework]
        paths = subject.layout.glob(pattern for step in subject.habits.steps for pattern in step.files)
        walk = Walk(before.process.copy(), before.loading, before.problems)
        for path in paths:
            if problems := link_problems(path, base, walk, case):
                if problems[0].kind in ("damaged", "architecture"):
                    yield from LibraryFaults(case, subject, walk).of(problems)
                else:
                    yield unloadable(subject.package, base, problems, case, companion_for(subject, base, case))
                return
            walk.process.load(path)

    def _family(self, head: InstalledFramework) -> Iterator[Fault]:
        case, walk = self.case, self.walks.get(head.build.framework)
        members = case.family(head)[1:]
        loaded = list(self._head(head)) if walk else []
        checks = (conflicts.overlaps, conflicts.lost_files, conflicts.out_of_step)
        files = [found for check in checks for subject in (head, *members) for found in check(subject, case)]
        if any(map(_is_error, files)):  # with the wrong files in place, nothing that is read from them is a cause
            lost = Finding("gpu-unused", "error", f"{head} fails, or goes on with the CPU.")
            files, loaded = _under_first(files, list(filter(_is_error, loaded)) or [lost]), []
        own = list(head_faults(head, case))
        joined: list[Fault] = []
        for member in members:
            ruled, linked = (
                list(companion_faults(member, head, case)),
                list(self._companion(member, head) if walk else ()),
            )
            joined += _under_first(ruled, linked) if any(map(_is_error, ruled)) else [*ruled, *linked]
        if any(map(_is_error, own)):  # the build that replaces this one brings its own libraries and companions
            old = [found for found in (*loaded, *joined) if _is_error(found) and found.code != SHADOWED]
            effects = [found for found in old if found.code in {other.code for other in own} or found in joined]
            own = _under_first(own, effects)
            loaded, joined = (
                [found for found in faults if found not in effects and found.code != "needs-jit"]
                for faults in (loaded, joined)
            )
        elif walk and all(problem.late for problem in walk.problems):
            joined += extension_faults(head, walk, case)
        yield from (*surroundings.processor(head, case), *files, *own, *loaded)
        yield from (found for subject in (head, *members) for found in conflicts.requirements(subject, case))
        yield from conflicts.absent([head, *members], case)
        yield from (*joined, *surroundings.switches(head, case), *surroundings.compilers(head, case))

    @cached_property
    def faults(self) -> list[Fault]:
        case = self.case
        faults = [
            found for subject in case.subjects if case.base_of(subject) is None for found in self._family(subject)
        ]
        faults += conflicts.numpy_users(case, told=any(found.code == conflicts.NUMPY_ABI for found in faults))
        return _merged([*faults, *strangers(case)])

    @property
    def cudnn(self) -> str | None:
        loaded = (
            loaded_cudnn(s, self.walks[s.build.framework], self.case)
            for s in self.case.subjects
            if s.build.cuda and self.walks
        )
        return next(filter(None, (release_of(library, self.case) for library in loaded if library)), None)


def _is_error(found: Finding) -> bool:
    return found.severity == "error"


def _under_first(faults: Sequence[Fault], effects: Sequence[Finding]) -> list[Fault]:
    """The same faults, with the effects under the first error."""
    root = next(filter(_is_error, faults))
    return [folded(found, effects) if found is root else found for found in faults]


def _among(found: Finding, others: Sequence[Finding]) -> bool:
    return any((other.code, other.message) == (found.code, found.message) for other in others)


def _merged(faults: Sequence[Fault]) -> list[Fault]:
    """Faults that one and the same remedy mends are one cause, however many frameworks meet it."""
    merged: dict[object, Fault] = {}
    for found in faults:
        commands = found.remedies[0].commands if found.remedies else ()
        key = (found.code, commands) if commands else (found.code, found.message)
        if first := merged.get(key):
            effects = found.consequences if first.message == found.message else [found]
            merged[key] = folded(as_fault(first, *found.evidence), effects)
        else:
            merged[key] = found
    return list(merged.values())


def _host_faults(case: DoctorContext) -> Iterator[Fault]:
    host = case.host
    if case.for_cpu and (case.env.lock and case.env.lock.request and case.env.lock.request.cpu):
        if host.gpus:
            message = "This environment was made with --cpu, so it does not use the GPU."
            yield fault(CPU_BUILD, "warning", message, (), Remedy("For the GPU, create one without --cpu."))
        return
    findings = judge_host(host, case.facts.cuda)
    hidden = list(surroundings.hidden_gpus(case))  # which knows the variables of activation, as the probe does not
    yield from (as_fault(found) for found in findings if not (hidden and found.code == hidden[0].code))
    if not host.gpus and not findings:
        absent = next((found for found in host.findings if found.code == "no-gpu"), None)
        message = f"{absent.message if absent else 'The host has no NVIDIA GPU.'} So everything runs on the CPU."
        yield fault("no-gpu", "warning", message, (), Remedy(absent.fix) if absent and absent.fix else None)
    yield from hidden


def _records(case: DoctorContext) -> Iterator[Fault]:
    env = case.env
    if not env.program.exists():
        message = f"The environment's Python is gone: {env.program} leads to a file that no longer exists."
        yield fault(
            "python-missing",
            "error",
            message,
            [f"It leads to {Path(env.program).resolve()}"],
            Remedy("Make the environment again."),
        )
    elif (now := env.python_now) and env.python and now != env.python and env.config:
        message = f"The venv was made for Python {env.python}, and its Python is now {now}, which sees no packages."
        text = f"Make the environment again, or install Python {env.python} and point {env.program} to it."
        yield fault("python-missing", "error", message, [f"It leads to {env.program.resolve()}"], Remedy(text))
    if env.unreadable:
        message = f"{listing(env.unreadable)} cannot be read, so what it describes was not examined."
        yield fault(UNKNOWN, "warning", message, ())
    if not case.subjects:
        names = ", ".join(name for name in case.loading.frameworks if not case.facts.framework(name).base)
        message = f"{env.prefix} has none of the frameworks that gpuenv knows: {names}."
        text = "If you installed one, it went into another Python. Name that environment with -n or -p."
        yield fault(UNKNOWN, "warning", message, [f"Looked in {site.path}" for site in env.sites], Remedy(text))


def examine(case: DoctorContext) -> Examination:
    checks = _EnvironmentChecks(case)
    faults, mended = checks.faults, case
    if shadow := package_shadows(case):
        root, variables = shadow
        mended = replace(case, env=case.env.changed(variables))
        remaining = _EnvironmentChecks(mended).faults
        effects: list[Finding] = [f for f in faults if f.severity != "info" and not _among(f, remaining)]
        seen = {subject.build.framework for subject in case.subjects}
        effects += [
            Finding("import-fails", "error", f"Importing {s.habits.module} gives files that are no installed package.")
            for s in mended.subjects
            if s.build.framework not in seen
        ]
        faults = [folded(root, effects), *remaining]
    of_host = list(_host_faults(case))
    if any(_is_error(found) and found.code.startswith("driver-") for found in of_host):
        # A driver that is broken, or too old for the card, is so for every build.
        effects = [found for found in faults if found.code.startswith(("driver-", "ptx-"))]
        of_host, faults = _under_first(of_host, effects), [found for found in faults if found not in effects]
    faults = [*_records(mended), *of_host, *faults]
    if case.host.gpus and not case.for_cpu and all(found.severity != "error" for found in faults):
        hints = (subject.habits.on_request for subject in case.subjects if subject.build.cuda)
        faults += [
            fault("gpu-on-request", "info", f"If it still runs on the CPU: {hint}", ()) for hint in hints if hint
        ]
    faults.sort(key=lambda found: SEVERITIES.index(found.severity))
    builds = tuple(subject.build for subject in case.subjects)
    return Examination(tuple(faults), builds, checks.cudnn, case.env.python, case.env.platform, case.env.kind)
