"""Remedies that take another build, or that supply the CUDA of this one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.database.load_steps import Component
from gpuenv._core.facts import Facts
from gpuenv._core.model import Build, Host, major, matches, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.runtime_packages import runtimes_for
from gpuenv._core.plan import plan
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._core.rules import Stack, judge, judge_build
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements, split_requirement
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.packages import ExaminedPackage
from gpuenv._doctor.model import Remedy


def fitting_build(
    like: Build, cuda: str, cudnn: str | None, python: str | None, host: Host, facts: Facts
) -> Build | None:
    """The newest build from the same source for a CUDA and cuDNN that are there already. Either may be a bare major."""

    def suits_cudnn(build: Build) -> bool:
        return not (cudnn and build.cudnn) or any(
            matches(v, loadable_cudnn(build.cudnn)) for v in (cudnn, f"{cudnn}.99")
        )

    builds = [
        build
        for build in facts.framework(like.framework).builds
        if (build.source, build.platform) == (like.source, like.platform)
        and build.cuda
        and not build.yanked
        and not parse_version(build.version).is_prerelease
        and matches(cuda, runtime_requirements(build, facts).toolkit or "<0")
        and (not python or not build.pythons or python in build.pythons)
    ]
    builds.sort(key=lambda build: (suits_cudnn(build), parse_version(build.version)), reverse=True)
    return next((build for build in builds if _is_sound(build, host, facts)), None)


def _is_sound(build: Build, host: Host, facts: Facts) -> bool:
    findings = judge_build(build, replace(host, platform=build.platform), facts)
    return not any(f.severity == "error" or (f.code, f.severity) == ("known-issue", "warning") for f in findings)


def _planned(family: Sequence[InstalledFramework], case: DoctorContext, *, keep: int) -> Stack | None:
    """The best stack for this host and Python, in which the first `keep` frameworks stay at their releases."""
    from_conda = family[0].package.manager == "conda"
    sources = ("conda",) if from_conda else tuple(s for s in case.asker.sources if s != "conda") or ("pypi",)
    wishes = [FrameworkSpec(s.build.framework, f"=={s.build.version}" * (n < keep)) for n, s in enumerate(family)]
    python = case.env.python
    try:
        request = Request(tuple(wishes), python, sources=sources, cpu=not case.host.gpus)
        choice = plan(request, case.host, case.facts, [python] if python else None).choice
    except InputError:
        return None
    return choice.stack if choice and verdict_of(choice.findings) != "unknown" else None


def other_build(subject: InstalledFramework, case: DoctorContext) -> Remedy | None:
    """Swap a framework and its companions for builds that run here: of the same releases, if there are such."""
    family = case.family(subject)
    stacks = (_planned(family, case, keep=keep) for keep in dict.fromkeys((len(family), 1, 0)))
    present = [member.build for member in family]
    stack = next((stack for stack in stacks if stack and list(stack.builds) != present), None)
    if stack:
        return installing(stack, family, case)
    words = [word for member in family for word in ("--framework", member.build.framework)]
    text = f"No build that runs here is known for Python {case.env.python} from this source. See what else would."
    return Remedy(text, (case.commands.gpuenv("plan", *words),))


def companion_for(subject: InstalledFramework, base: InstalledFramework, case: DoctorContext) -> Remedy | None:
    """The build of a companion that goes with the framework as it is."""
    ours = (base.build.source, base.build.platform, base.build.cuda)
    builds = [b for b in case.facts.framework(subject.build.framework).builds if (b.source, b.platform, b.cuda) == ours]
    builds.sort(key=lambda build: parse_version(build.version), reverse=True)
    for build in (build for build in builds if not build.yanked and build != subject.build):
        findings = judge(Stack((base.build, build), case.env.python), replace(case.host, gpus=()), case.facts)[1]
        if verdict_of(findings) != "fails" and base.known:
            return installing(Stack((build,)), [subject], case)
    return other_build(subject, case)


def installing(
    stack: Stack, old: Sequence[InstalledFramework], case: DoctorContext, *, with_cuda: bool = True
) -> Remedy:
    new = [build for build in stack.builds if all(build != subject.build for subject in old)]
    text = f"Install {' and '.join(map(str, new))}."
    commands = case.commands
    if relock := _relocking(stack, text, case):
        return relock
    if stack.builds[0].source == "conda":
        specs = [f"{build.package}={build.version}={build.variant or '*'}" for build in stack.builds]
        specs += [spec for build in stack.builds for spec in runtime_requirements(build, case.facts).packages]
        specs += [f"cuda-version={major(cuda)}"] if (cuda := stack.builds[0].cuda) else []
        specs += [f"cudnn<={stack.cudnn}"] if stack.cudnn else []
        return Remedy(text, (commands.conda("install", *specs),))
    published = next((build for build in stack.builds if build.source != "pypi"), None)
    index = commands.index(published.source, published.variant) if published else None
    specs = [spec for build in stack.builds for spec in _wheel_specs(build, case.facts)]
    paths: list[str] = []
    if with_cuda:
        runtime = runtimes_for(stack.builds, case.facts, has_conda=False)
        specs += runtime[0].pypi if runtime else ()
        user = next((build for build in stack.builds if build.cudnn and build.cuda), None)
        is_shared = any(other.build.cudnn and other.build.cuda for other in case.subjects if other not in old)
        if user and stack.cudnn and not is_shared and not (user.cudnn or "").startswith("==") and user.source == "pypi":
            specs.append(f"nvidia-cudnn-cu{major(user.cuda or '0')}=={stack.cudnn}")
        paths = [line for build in stack.builds[:1] for line in _finding_wheels(build, case)]
    return Remedy(
        text, (*commands.uninstall(list(_in_the_way(stack, old, case))), commands.install(specs, index), *paths)
    )


def _relocking(stack: Stack, text: str, case: DoctorContext) -> Remedy | None:
    """An environment of gpuenv's changes through its lock. Its guard would refuse pip and conda."""
    lock, host = case.env.lock, case.host
    if lock is None or lock.request is None:
        return None

    def essence(one: Host) -> object:
        return one.driver, {gpu.capability for gpu in one.gpus}

    flags = []
    if host.gpus and essence(host) not in [essence(kind) for stored in lock.hosts for kind in stored.kinds]:
        cards = dict.fromkeys(str(gpu.capability) for gpu in host.gpus if gpu.capability)
        flags = [
            *(word for card in cards for word in ("--gpu", card)),
            *(["--driver", host.driver] if host.driver else []),
        ]
        flags = flags if case.asker.described else ["--this-host"]
    wishes = {wish.framework: wish for wish in lock.request.frameworks}
    is_allowed = all(b.framework in wishes and wishes[b.framework].accepts(b.version) for b in stack.builds)
    cuda = stack.builds[0].cuda
    more = [build.source for build in stack.builds if build.source not in lock.request.sources]
    if flags and is_allowed and not more and lock.request.accepts_cuda(cuda):
        command = case.commands.gpuenv("update", "-p", case.env.prefix, *flags)
        return Remedy("It was locked for another host. Lock it again for this one.", (command,))
    flags += ["--cuda", cuda] if cuda and not lock.request.accepts_cuda(cuda) else []
    sources = dict.fromkeys([*lock.request.sources, *more] if more else ())
    flags += [word for source in sources for word in ("--source", source)]
    pins = [word for build in stack.builds for word in ("--framework", f"{build.framework}=={build.version}")]
    return Remedy(text, (case.commands.gpuenv("add", "-p", case.env.prefix, *pins, *flags),))


def _wheel_specs(build: Build, facts: Facts) -> Iterator[str]:
    local = f"+{build.variant}" if build.source == "pytorch" and build.variant else ""
    yield f"{build.package}=={build.version}{local}"
    yield from runtime_requirements(build, facts).packages
    yield from (
        spec for row in facts.framework(build.framework).constraints if row.scope.covers(build) for spec in row.pypi
    )


def _in_the_way(stack: Stack, old: Sequence[InstalledFramework], case: DoctorContext) -> Iterator[ExaminedPackage]:
    """What an installer would take for the new build, or would leave to be overwritten by it."""
    wanted = dict(split_requirement(spec) for build in stack.builds for spec in _wheel_specs(build, case.facts))
    for package in (
        package for subject in old if subject.build not in stack.builds for package in subject.layout.packages
    ):
        same_release = wanted.get(package.name) == f"=={package.version.partition('+')[0]}"
        if package.name not in wanted or (same_release and ("+" in package.version or package.is_local_build)):
            yield package
    cuda = stack.builds[0].cuda
    if cuda and not any(subject.build.cuda for subject in case.subjects if subject not in case.family(old[0])):
        for component in (component for component in case.loading.components.values() if component.separate):
            lines = (p for p in case.env.packages if p.name.startswith(f"nvidia-{component.wheel}-cu"))
            yield from (package for package in lines if package.name != component.package(cuda))


def _finding_wheels(build: Build, case: DoctorContext, more: Sequence[Component] = ()) -> list[str]:
    """For a build that does not look in NVIDIA's wheels, the command that shows them to the loader."""
    needs, known = runtime_requirements(build, case.facts), case.loading.components
    searches = any(
        step.searches and step.scope.covers(build) for step in case.loading.frameworks[build.framework].steps
    )
    if not build.cuda or not needs.components or searches or case.env.startup_folders:
        return []
    parts = [*(known[name] for name in (*needs.components, *[CUDNN] * bool(build.cudnn)) if name in known), *more]
    site = case.subjects[0].layout.site
    shell = case.commands.shell
    return [shell.prepend(shell.library_path, (site / part.folder(build.cuda, case.env.system) for part in parts))]


def supplying(subject: InstalledFramework, lacking: Sequence[Component], case: DoctorContext) -> Remedy | None:
    """Install the libraries of NVIDIA's that a build cannot find."""
    build, commands = subject.build, case.commands
    if build.cuda is None:
        return None
    text = f"Install the CUDA {major(build.cuda)} libraries that {subject} needs into the environment."
    if subject.package.manager == "conda":
        specs = [f"{subject.package.name}={subject.package.version}={subject.package.build}"]
        toolkit = "cudatoolkit" if major(build.cuda) < 12 else None
        names = dict.fromkeys(part.conda if part.separate else toolkit or part.conda for part in lacking)
        return Remedy(text, (commands.conda("install", *specs, *names),))
    if runtime_requirements(build, case.facts).toolkit is None:
        if any(requirement.name.startswith(("nvidia", "cuda")) for requirement in subject.package.requires):
            return Remedy(text, (commands.install([f"{subject.package.name}=={subject.package.version}"]),))
        folders = (subject.layout.site / part.folder(build.cuda, case.env.system) for part in lacking)
        specs = [part.package(build.cuda) for part in lacking]
        return Remedy(text, (commands.install(specs), commands.shell.prepend(commands.shell.library_path, folders)))
    line = [s.build for s in case.subjects if s.build.cuda and major(s.build.cuda) == major(build.cuda)]
    for runtime in runtimes_for(line, case.facts, has_conda=False):
        # cuDNN's wheels for two CUDA majors hold the same files.
        if not _would_overwrite(runtime.pypi, build, case):
            specs = list(runtime.pypi or (part.package(build.cuda) for part in lacking))
            return Remedy(text, (commands.install(specs), *_finding_wheels(build, case)))
    if not subject.known:
        return None
    words = ("--framework", f"{build.framework}=={build.version}", "--cuda", str(major(build.cuda)))
    return Remedy(f"Give {subject} an environment of its own, with its CUDA.", (commands.gpuenv("create", *words),))


def _would_overwrite(specs: Sequence[str], build: Build, case: DoctorContext) -> bool:
    ours = f"nvidia-cudnn-cu{major(build.cuda or '0')}"
    theirs = [p for p in case.env.packages if p.name.startswith("nvidia-cudnn-cu") and p.name != ours and p.release]
    wanted = dict(map(split_requirement, specs)).get(ours)
    return wanted is not None and any(matches(f"{major(p.version)}.99", loadable_cudnn(wanted)) for p in theirs)
