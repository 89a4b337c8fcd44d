"""What would change the answer: found by planning again with one thing changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpuenv._core.facts import CudaFacts, Toolkit, driver_reaches
from gpuenv._core.fleet import change_each
from gpuenv._core.model import Finding, Host, major, parse_version, verdict_of
from gpuenv._core.nvidia.driver import forward_name, forward_packages
from gpuenv._core.nvidia.jetson import jetson_gpu
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.plan.search import Choice, PlanProblem, choices
from gpuenv._core.request import INSTALLABLE_SOURCES, Request
from gpuenv._core.rules import judge_host


def _best(problem: PlanProblem) -> Choice | None:
    found = next(choices(problem), None)
    return found if found and verdict_of(found.findings) != "unknown" else None


def _updated(host: Host, driver: str, cuda: CudaFacts) -> Host:
    """The machine with a later driver, unless it has one already or that one would drop a card."""
    if not host.driver or driver_reaches(host.driver, driver):
        return host
    if not all(cuda.drives(driver, gpu.capability) for gpu in host.gpus):
        return host
    return replace(host, driver=driver, findings=())


def _drivers(problem: PlanProblem) -> Iterator[tuple[str, PlanProblem]]:
    """Later branches that a toolkit came with, as long as they still drive every GPU."""
    host, cuda = problem.host, problem.facts.cuda
    if not host.driver or not host.gpus or jetson_gpu(host, cuda):
        return
    system = host.driver_system
    needs = {need[system] for t in cuda.toolkits for need in (t.floor, t.driver) if system in need}
    later = [need for need in sorted(needs, key=parse_version) if not driver_reaches(host.driver, need)]
    for driver in dict.fromkeys(need if major(need) == major(host.driver) else str(major(need)) for need in later):
        changed = change_each(host, partial(_updated, driver=driver, cuda=cuda))
        if changed.kinds != host.kinds and verdict_of(judge_host(changed, cuda)) != "fails":
            yield f"driver {driver}", replace(problem, host=changed)


def _loading(host: Host, toolkit: Toolkit, cuda: CudaFacts) -> Host:
    is_later = parse_version(toolkit.version) > parse_version(host.cuda or "0")
    return replace(host, cuda=toolkit.version) if is_later and toolkit in forward_packages(host, cuda) else host


def _forward_packages(problem: PlanProblem) -> Iterator[tuple[str, PlanProblem]]:
    host, cuda = problem.host, problem.facts.cuda
    for toolkit in (toolkit for toolkit in cuda.toolkits if toolkit.version in cuda.forward.branches):
        changed = change_each(host, partial(_loading, toolkit=toolkit, cuda=cuda))
        if changed.kinds != host.kinds:
            yield forward_name(toolkit), replace(problem, host=changed)


def _jetpacks(problem: PlanProblem) -> Iterator[tuple[str, PlanProblem]]:
    host, cuda = problem.host, problem.facts.cuda
    for jetpack in cuda.jetpacks if jetson_gpu(host, cuda) and not host.members else ():
        if parse_version(jetpack.cuda) > parse_version(host.cuda or "0"):
            changed = replace(host, cuda=jetpack.cuda, l4t=jetpack.l4t, driver=None)
            yield f"JetPack {jetpack.version}", replace(problem, host=changed)


def _wsl(problem: PlanProblem) -> Iterator[tuple[str, PlanProblem]]:
    """The same machine and driver, with the builds for Linux."""
    if problem.host.system == "win" and problem.host.gpus:
        glibc = problem.facts.defaults.glibc
        linux = change_each(problem.host, lambda kind: replace(kind, platform="linux-64", wsl=True, glibc=glibc))
        yield "Linux under WSL2", replace(problem, host=linux)


def _on_glibc(host: Host, glibc: str) -> Host:
    return replace(host, glibc=max(glibc, host.glibc or glibc, key=parse_version))


def _glibcs(problem: PlanProblem) -> Iterator[tuple[str, PlanProblem]]:
    floors = {build.glibc for wish in problem.request.frameworks for build in problem.offered(wish) if build.glibc}
    for glibc in sorted(floors, key=parse_version):
        if problem.host.glibc and parse_version(glibc) > parse_version(problem.host.glibc):
            yield f"glibc {glibc}", replace(problem, host=change_each(problem.host, partial(_on_glibc, glibc=glibc)))


def _changes(problem: PlanProblem) -> Iterator[list[tuple[str, PlanProblem]]]:
    """Kinds of change, each as a list from the smallest step to the largest."""

    def asking(label: str, request: Request) -> list[tuple[str, PlanProblem]]:
        return [(label, replace(problem, request=request))]

    request = problem.request
    yield list(_drivers(problem))
    yield list(_forward_packages(problem))
    yield list(_jetpacks(problem))
    yield list(_wsl(problem))
    yield list(_glibcs(problem))
    for source in INSTALLABLE_SOURCES:
        if source not in request.sources and (source != "conda" or problem.pythons is None):
            yield asking(f"adding --source {source}", replace(request, sources=(*request.sources, source)))
    if request.python:
        yield asking("leaving out --python", replace(request, python=None))
    if request.cuda:
        yield asking(f"not asking for CUDA {request.cuda}", replace(request, cuda=None))
    if problem.pythons is not None:
        yield [("another Python", replace(problem, pythons=None))]


def unlocks(problem: PlanProblem, choice: Choice | None) -> Iterator[str]:
    """For each kind of change, the smallest step that gains the most: "driver 580 would allow torch 2.16.0"."""
    current = parse_version(choice.stack.builds[0].version if choice else "0")
    for steps in _changes(problem):
        # The largest step shows what there is to gain, which is most often nothing.
        best = _best(steps[-1][1]) if steps else None
        if best is None or parse_version(best.stack.builds[0].version) <= current:
            continue
        for label, changed in steps:
            found = _best(changed)
            if found and (build := found.stack.builds[0]).version == best.stack.builds[0].version:
                python = f" with Python {found.stack.python}" if "python" in label.lower() else ""
                yield f"{label} would allow {build.framework} {build.version}{python}"
                break


def with_source_build(findings: Sequence[Finding], problem: PlanProblem) -> list[Finding]:
    """Where the binaries have no code for a GPU, compiling is a way out."""
    on_jetson = jetson_gpu(problem.host, problem.facts.cuda) is not None
    codes = ("gpu-too-old", "gpu-too-new", *["platform-unsupported"] * on_jetson)
    first = next((finding for finding in findings if finding.code in codes and finding.severity == "error"), None)
    wishes = problem.request.frameworks
    wish = next((w for w in wishes if first and re.search(rf"\b{w.framework}\b", first.message)), wishes[0])
    spec = problem.facts.framework(wish.framework).base or wish.framework + wish.specifier
    flags = f"--framework {f'{spec!r}' if set(spec) & set('<>*!') else spec} --from-source"
    advice = (
        f"To compile it for this GPU, `gpuenv toolchain {flags}` names the tools, and `gpuenv create {flags}`"
        " installs them."
    )
    return [replace(f, fix=f"{f.fix} {advice}" if f.fix else advice) if f is first else f for f in findings]


def _nearest(problem: PlanProblem) -> Choice | None:
    """Versions are what people care about most, so Python and CUDA give way first. Sources give way last."""
    request = problem.request

    def changed(**fields: Any) -> PlanProblem:
        return replace(problem, request=replace(request, **fields))

    unpinned = (found for fields in ({"python": None}, {"cuda": None}) if (found := _best(changed(**fields))))
    wider = (changed(), changed(cuda=None), changed(cuda=None, sources=INSTALLABLE_SOURCES))
    return next(unpinned, None) or next(filter(None, map(nearest, dict.fromkeys(wider))), None)


def nearest_request(problem: PlanProblem) -> str | None:
    """The flags of the closest request that works on the same host."""
    request = problem.request
    if choice := _nearest(problem):
        stack = choice.stack
        flags = [f"--framework {build.framework}=={build.version}" for build in stack.builds]
        flags += [f"--python {stack.python}"] if request.python else []
        cudas = {build.cuda for build in stack.builds if build.cuda}
        flags += [f"--cuda {major(min(cudas)) if len(cudas) > 1 else min(cudas)}"] if request.cuda and cudas else []
        sources = dict.fromkeys(build.source for build in stack.builds)
        flags += [f"--source {source}" for source in sources if not sources.keys() <= set(request.sources)]
        return " ".join(flags)
    if problem.host.gpus and _best(replace(problem, host=replace(problem.host, gpus=()))):
        return " ".join(f"--framework '{wish}'" for wish in request.frameworks) + " --cpu"
    return None
