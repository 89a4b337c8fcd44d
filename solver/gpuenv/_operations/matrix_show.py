"""The `matrix show` operation: list the builds in the database, and with a host those that run on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.facts import CudaFacts
from gpuenv._core.model import SOURCES, Build, Capability, Finding, Host, major, parse_version, verdict_of
from gpuenv._core.nvidia.device_code import fits
from gpuenv._core.nvidia.driver import judge_driver, judge_system
from gpuenv._core.nvidia.required_targets import Targets
from gpuenv._core.plan import with_assumed_driver
from gpuenv._core.request import FrameworkSpec, Request, parse_cuda, parse_framework_spec, parse_sources
from gpuenv._core.rules import Stack, judge, judge_host
from gpuenv._host.machine import local_platform
from gpuenv._operations.hosts import HostOptions, find_target
from gpuenv._operations.request_options import RequestOptions

_EVIDENCE_KINDS = ("measured", "documented", "reported")  # the strongest first


@dataclass(frozen=True, kw_only=True)
class FrameworkSummary:
    """How much is known of a framework. Each build is counted under its strongest evidence."""

    name: str
    oldest: str | None
    newest: str | None
    measured: int
    documented: int
    reported: int
    issues: int


@dataclass(frozen=True, kw_only=True)
class ListedBuild:
    """A build, with what it needs and how it fares on the host."""

    build: Build
    needs: dict[str, str]  # for a companion, the releases of its base that it takes
    driver: str | None  # the oldest that loads it
    native: Sequence[Capability]  # the GPUs that it has code for
    jit: Sequence[Capability]  # further ones, for which the driver compiles its PTX
    host_cudnn: str | None  # the cuDNN that the host would get
    findings: Sequence[Finding]


@dataclass(frozen=True, kw_only=True)
class BuildListing:
    """The builds that match a request and do not fail on the host, the newest first."""

    host: Host
    findings: Sequence[Finding]
    frameworks: Sequence[Sequence[ListedBuild]] = field(default_factory=list)  # a list for each that has any
    left_out: int = 0


def summarize(database: Database) -> list[FrameworkSummary]:
    """Return a summary of each framework and library."""
    summaries = []
    for framework in map(database.framework, database.names):
        versions = sorted({build.version for build in framework.builds}, key=parse_version)
        counts: Counter[str] = Counter()
        for build in framework.builds:
            counts[min((evidence.kind for evidence in build.evidence), key=_EVIDENCE_KINDS.index)] += 1
        summary = FrameworkSummary(
            name=framework.name,
            oldest=versions[0] if versions else None,
            newest=versions[-1] if versions else None,
            measured=counts["measured"],
            documented=counts["documented"],
            reported=counts["reported"],
            issues=len(framework.issues),
        )
        summaries.append(summary)
    return summaries


def discrete_gpus(cuda: CudaFacts) -> list[Capability]:
    """Return the compute capabilities of all GPUs that are not part of a Jetson."""
    families = [family for family in cuda.architectures if not family.integrated]
    return sorted({capability for family in families for capability in family.capabilities})


def gpus_served(code: Sequence[Targets], cuda: CudaFacts, *, with_ptx: bool) -> list[Capability]:
    """Return the GPUs that can load one target of each set."""
    if not code:
        return []
    served = discrete_gpus(cuda)
    for targets in code:
        usable = [target for target in targets if with_ptx or not target.ptx]
        served = [gpu for gpu in served if any(fits(target, gpu, cuda) for target in usable)]
    return served


def _oldest_driver(build: Build, system: str, cuda: CudaFacts) -> str | None:
    """Return the oldest driver that loads a build. A CUDA minor newer than the database has the floor of its major."""
    if build.cuda is None:
        return None
    toolkit = cuda.toolkit(build.cuda)
    if toolkit is None:
        same_major = [other for other in cuda.toolkits if major(other.version) == major(build.cuda)]
        toolkit = next((other for other in same_major if other.floor != other.driver), None)
    return toolkit.floor.get(system) if toolkit else None


def _judge(build: Build, host: Host, database: Database) -> tuple[str | None, list[Finding]]:
    """Return the cuDNN that the host would get, and the findings on as much of the host as was described."""
    if host.gpus:
        stack, findings = judge(Stack((build,)), host, database)
        return stack.cudnn, [*judge_host(host, database.cuda), *findings]
    subject = f"{build.framework} {build.version}"
    findings = []
    if host.glibc and "glibc" not in host.assumed:
        findings += judge_system(build, subject, host)
    if host.driver and build.cuda:
        findings += judge_driver(build, subject, host, database.cuda)
    return None, findings


def _base_releases(build: Build, database: Database) -> dict[str, str]:
    base = database.framework(build.framework).base
    if base is None:
        return {}
    requirements = [requirement for requirement in map(Requirement, build.requires) if requirement.name == base]
    return {base: ",".join(str(requirement.specifier) for requirement in requirements)}


def _listed(build: Build, host: Host, database: Database) -> ListedBuild:
    cudnn, findings = _judge(build, host, database)
    native = gpus_served(build.code, database.cuda, with_ptx=False)
    return ListedBuild(
        build=build,
        needs=_base_releases(build, database),
        driver=_oldest_driver(build, host.system, database.cuda),
        native=native,
        jit=[gpu for gpu in gpus_served(build.code, database.cuda, with_ptx=True) if gpu not in native],
        host_cudnn=cudnn,
        findings=findings,
    )


def names_host(hosts: HostOptions) -> bool:
    """Tell whether the options name a host to list builds for. Without one, this machine is not probed."""
    return any((hosts.files, hosts.gpus, hosts.driver, hosts.platforms, hosts.glibc))


def _find_host(hosts: HostOptions, database: Database, *, cpu: bool) -> Host:
    if not names_host(hosts):
        return Host(local_platform())
    host = find_target(hosts, database)
    return replace(host, gpus=(), findings=()) if cpu else with_assumed_driver(host, database)


def _parse_filters(options: RequestOptions, database: Database) -> Request:
    if options.cpu and options.cuda:
        raise InputError("--cpu and --cuda contradict each other.")
    specs = [parse_framework_spec(text, database, database.names) for text in options.frameworks]
    if not specs:
        specs = [FrameworkSpec(name) for name in database.names if not database.framework(name).library]
    return Request(
        tuple(dict.fromkeys(specs)),
        cuda=parse_cuda(options.cuda) if options.cuda else None,
        cpu=options.cpu,
        sources=parse_sources(options.sources) if options.sources else SOURCES,
    )


def _matching_builds(spec: FrameworkSpec, request: Request, platform: str, database: Database) -> list[Build]:
    """Return a framework's builds that pass the filters: the newest release first, and in it the newest CUDA."""
    builds = [
        build
        for build in database.framework(spec.framework).builds
        if build.platform == platform
        and build.source in request.sources
        and (build.cuda is None) == request.cpu
        and request.accepts_cuda(build.cuda)
        and spec.accepts(build.version)
        and spec.variant in (None, build.variant)
    ]
    builds.sort(key=lambda build: SOURCES.index(build.source))
    if not request.cpu:
        builds.sort(key=lambda build: parse_version(str(build.cuda)), reverse=True)
    return sorted(builds, key=lambda build: parse_version(build.version), reverse=True)


def _runnable(
    builds: Sequence[Build], host: Host, database: Database, max_releases: int | None
) -> tuple[list[ListedBuild], list[Finding]]:
    """Split builds into those that can run, and one error for each of the others. It stops after `max_releases`."""
    runnable: list[ListedBuild] = []
    errors = []
    for build in builds:
        listed = _listed(build, host, database)
        error = next((finding for finding in listed.findings if finding.severity == "error"), None)
        if error:
            errors.append(error)
        elif max_releases and len({build.version, *(other.build.version for other in runnable)}) > max_releases:
            break
        else:
            runnable.append(listed)
    return runnable, errors


def _no_match(request: Request, platform: str, database: Database) -> Finding:
    other_device = replace(request, cpu=not request.cpu)
    if not any(_matching_builds(spec, other_device, platform, database) for spec in request.frameworks):
        fix = "`gpuenv matrix show` lists what is known, and `gpuenv matrix update` adds new releases."
    elif request.cpu:
        fix = "There are CUDA builds: leave out --cpu."
    else:
        fix = "There are CPU builds: add --cpu."
    device = "CPU" if request.cpu else "CUDA"
    return Finding("no-match", "info", f"No {device} build for {platform} matches these filters.", fix)


def list_builds(
    filters: RequestOptions, hosts: HostOptions, database: Database, *, max_releases: int | None = None
) -> BuildListing:
    """List the builds that pass the filters, with at most `max_releases` releases of each framework."""
    host = _find_host(hosts, database, cpu=filters.cpu)
    request = _parse_filters(filters, database)
    findings = judge_host(host, database.cuda)
    if verdict_of(findings) == "fails":
        return BuildListing(host=host, findings=findings)
    frameworks = []
    errors: list[Finding] = []
    for spec in request.frameworks:
        builds = _matching_builds(spec, request, host.platform, database)
        runnable, more_errors = _runnable(builds, host, database, max_releases)
        errors += more_errors
        if runnable:
            frameworks.append(runnable)
    if errors and not (max_releases and frameworks):  # a shortened listing has not counted them all
        message = f"Builds left out, since they do not run on this host: {len(errors)}. Of the newest one:"
        findings.append(Finding("left-out", "info", f"{message} {errors[0].message}"))
    elif not frameworks:
        findings.append(_no_match(request, host.platform, database))
    return BuildListing(host=host, findings=findings, frameworks=frameworks, left_out=len(errors))
