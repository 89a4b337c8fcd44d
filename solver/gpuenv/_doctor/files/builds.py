"""Installed builds before the shared rules, with remedies that suit an environment which exists already."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from gpuenv._catalog.binaries.dynamic_loader import Loaded
from gpuenv._catalog.database.load_steps import library_name
from gpuenv._core.fleet import change_each
from gpuenv._core.model import Build, Finding, major, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN, choose_cudnn, judge_cudnn
from gpuenv._core.nvidia.mixed_sources import KEEP_APART, MIXED, judge_second_copy
from gpuenv._core.rules import Stack, judge, judge_pair, judge_runtime
from gpuenv._core.runtime_requirements import loadable_cudnn
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.load_messages import version_in
from gpuenv._doctor.files.load_simulation import Walk, file_for
from gpuenv._doctor.files.remedies import companion_for, other_build, supplying
from gpuenv._doctor.model import Fault, Remedy, as_fault, folded, remedied

CPU_BUILD = "cpu-build"


def _judged(builds: Sequence[Build], case: DoctorContext) -> list[Finding]:
    """The cuDNN that is really loaded is judged apart. So is the Python, which evidently took the package."""
    plain = tuple(replace(build, cudnn=None, pythons=()) for build in builds)
    host = replace(case.host, gpus=()) if case.for_cpu else case.host
    return [found for found in judge(Stack(plain, case.env.python), host, case.facts)[1] if found.code != "cuda-build"]


def _is_incidental(subject: InstalledFramework, case: DoctorContext) -> bool:
    """Whether a framework only came with another package, into an environment that has a GPU build of something."""
    lock = case.env.lock
    if lock and lock.request:
        return all(wish.framework != subject.build.framework for wish in lock.request.frameworks)
    others = [other for other in case.subjects if other not in case.family(subject)]
    is_required = any(p.mentions(subject.package.name) for p in case.env.packages if p not in subject.layout.packages)
    return any(other.build.cuda for other in others) and is_required


def head_faults(head: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """One other build mends all that is wrong with this one, so its errors are one fault."""
    findings = _judged([head.build], case)
    if errors := [found for found in findings if found.severity == "error"]:
        root = folded(remedied(as_fault(errors[0], head.grounds), other_build(head, case)), errors[1:])
        if root.code == CPU_BUILD:
            root = folded(root, [Finding("gpu-unused", "warning", f"{head} runs on the CPU, and never sees the GPU.")])
            root = replace(root, severity="warning") if _is_incidental(head, case) else root
        yield case.restoring(root, *(package.name for package in head.layout.packages))
    yield from (as_fault(found) for found in findings if found.severity != "error")


def companion_faults(member: InstalledFramework, head: InstalledFramework, case: DoctorContext) -> Iterator[Fault]:
    """A new environment takes both from one source. One that exists works if their releases and CUDA agree."""
    base, own = head.build, member.build
    twin = replace(own, source=base.source, variant=base.variant)
    if own.cuda and base.cuda and major(own.cuda) == major(base.cuda):
        twin = replace(twin, cuda=base.cuda)
    elif base.source == "conda" and not (own.cuda and base.cuda):
        twin = replace(twin, cuda=base.cuda, code=base.code)
    apart = [*_judged([base], case), *_judged([twin], case)]
    findings = [found for found in _judged([base, twin], case) if found not in apart]
    # One without compiled code of its own is no worse for being a CPU build.
    if member.layout.glob(pattern for step in member.habits.steps for pattern in step.files):
        findings += [found for found in _judged([own], case) if found.code != CPU_BUILD or base.cuda]
    if errors := [found for found in findings if found.severity == "error"]:
        root = remedied(as_fault(errors[0], member.grounds, head.grounds), companion_for(member, head, case))
        yield case.restoring(folded(root, errors[1:]), member.package.name, head.package.name)
    yield from (as_fault(found) for found in findings if found.severity == "warning")


def strangers(case: DoctorContext) -> Iterator[Fault]:
    """Unrelated frameworks that would not be installed together. Where that does harm, their files show it."""
    heads = [subject for subject in case.subjects if subject.build.cuda and case.base_of(subject) is None]
    builds = [head.build for head in heads]
    wheels = (package.name for package in case.env.packages if package.manager == "pip")
    copies = list(judge_second_copy(builds, wheels, case.facts))
    pairs = (found for first, second in combinations(builds, 2) for found in judge_pair(first, second, case.facts))
    for found in dict.fromkeys([*copies, *(found for found in pairs if not (copies and found.code == MIXED))]):
        yield remedied(as_fault(replace(found, severity="warning")), Remedy(KEEP_APART))


def release_of(library: Loaded, case: DoctorContext, parts: int = 4) -> str | None:
    """The release of one of NVIDIA's libraries: that of its own package, or else the one in its file's name."""
    owner, component = case.env.owner(library.path), case.loading.component(library.name)
    if owner and owner.release and component and (component.wheel in owner.name or component.conda in owner.name):
        return ".".join(owner.version.split(".")[:parts])
    return version_in(library.path, parts)


def loaded_cudnn(subject: InstalledFramework, walk: Walk, case: DoctorContext) -> Loaded | None:
    names = (library_name(CUDNN, parts.version, case.env.system) for parts in case.loading.parts)
    name = file_for(CUDNN, subject.build, case.loading, case.env.system)
    return walk.process.get(name) if name else next(filter(None, map(walk.process.get, names)), None)


def runtime_faults(subject: InstalledFramework, walk: Walk, case: DoctorContext) -> Iterator[Fault]:
    """The releases of CUDA and cuDNN that the walk arrived at."""
    build = subject.build
    if not build.cuda or not case.host.gpus:
        return
    library = loaded_cudnn(subject, walk, case)
    if library and build.cudnn and (version := release_of(library, case)):
        # A pin names the release that was tested. Later ones load, and whether they serve the GPU is judged.
        user = replace(
            build, cudnn=loadable_cudnn(build.cudnn.removesuffix(".*") if build.cudnn.count(".") > 2 else build.cudnn)
        )
        owner = case.env.owner(library.path)
        for found in judge_cudnn(version, user, case.host, case.facts):
            fault = as_fault(found, f"It loads {library.path}")
            if found.severity == "error":
                fault = remedied(fault, _other_cudnn(subject, library, case))
            yield case.restoring(fault, owner.name) if owner else fault
    name = file_for("cudart", build, case.loading, case.env.system)
    runtime = walk.process.get(name) if name else None
    cuda = release_of(runtime, case, 2) if runtime else case.host.system_cuda if case.asker.described else None
    if cuda and major(cuda) == major(build.cuda):

        def judged(version: str | None) -> list[Finding]:
            host = change_each(case.host, lambda host: replace(host, system_cuda=version))
            return judge_runtime(build, host, case.facts, installed=[CUDNN])

        for found in judged(cuda):
            if found not in judged(None):
                message = found.message.replace("the system has", "it finds")
                seen = [f"It loads {runtime.path}"] if runtime else []
                remedy = supplying(subject, [case.loading.components["cudart"]], case)
                yield remedied(as_fault(replace(found, message=message, fix=None), *seen), remedy)


def _other_cudnn(subject: InstalledFramework, library: Loaded, case: DoctorContext) -> Remedy | None:
    build, owner = subject.build, case.env.owner(library.path)
    version = choose_cudnn([build], case.host, case.facts)
    if version is None or any(f.severity == "error" for f in judge_cudnn(version, build, case.host, case.facts)):
        return other_build(subject, case)
    if owner is None:
        return supplying(subject, [case.loading.components[CUDNN]], case)
    series = ".".join(map(str, parse_version(version).release[:2]))
    command = (
        case.commands.conda("install", f"cudnn={series}")
        if owner.manager == "conda"
        else case.commands.require(owner, f"=={version}")
    )
    return Remedy(f"Install cuDNN {version}.", (command,))
