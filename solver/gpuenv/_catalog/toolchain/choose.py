"""Settling what is compiled: the release, its CUDA, cuDNN and Python, and the GPU code. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.ranges import describe, tool
from gpuenv._catalog.toolchain.rows import Job, Mode, Rows
from gpuenv._catalog.toolchain.targets import gpu_targets
from gpuenv._core.model import UNKNOWN, Build, CodeTarget, Finding, Gpu, Host, major, matches, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN, choose_cudnn, judge_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.driver import judge_driver
from gpuenv._core.nvidia.jetson import jetson_gpu
from gpuenv._core.plan import PlanProblem, context_findings, plan, with_assumed_driver
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._core.rules.issues import known_issues

_FINAL = ("python-unsupported", "platform-unsupported")
_ORDER = ("works", "caveat", "unknown", "fails")


@dataclass(frozen=True)
class ToolchainChoice:
    jobs: tuple[Job, ...]  # several only for extensions, in an environment with several frameworks
    host: Host
    pythons: tuple[str, ...] = ()  # best first
    cudnn: str | None = None
    targets: tuple[CodeTarget, ...] = ()
    prebuilt: tuple[Build, ...] = ()  # what extensions are compiled against
    findings: tuple[Finding, ...] = ()
    is_proven: bool = True  # whether the project's authors build with this CUDA

    @property
    def job(self) -> Job:
        return self.jobs[0]

    def rows(self, data: Toolchains, compiler: str | None = None) -> Rows:
        jobs = [replace(job, compiler=compiler) for job in self.jobs]
        return sum((data.project(job.project).rows.about(job) for job in jobs), data.tools.rows.about(jobs[0]))


def needs_jetpack(host: Host, data: Toolchains) -> bool:
    """Whether this is a Jetson that takes no other CUDA and cuDNN than those of its JetPack."""
    gpu = jetson_gpu(host, data.database.cuda)
    first = data.database.cuda.server_cuda(gpu.capability) if gpu else None
    return gpu is not None and not (first and host.cuda and parse_version(host.cuda) >= parse_version(first))


def _judge_jetpack(cuda: str | None, targets: Sequence[CodeTarget], host: Host) -> Finding:
    if host.cuda is None:
        return Finding(UNKNOWN, "warning", f"It is not known whether this Jetson's JetPack has CUDA {cuda}.")
    if cuda != host.cuda:
        return Finding("cuda-mismatch", "error", f"This Jetson's JetPack has CUDA {host.cuda}, not {cuda}.")
    if not {gpu.capability for gpu in host.gpus} <= {target.capability for target in targets}:
        return Finding(UNKNOWN, "warning", "It is not known whether this Jetson runs code for another GPU.")
    return Finding("untested", "warning", "On a Jetson the build takes JetPack's own cuDNN, which is not judged.")


def _judge_targets(job: Job, targets: Sequence[CodeTarget], host: Host, data: Toolchains) -> list[Finding]:
    """What would come out of the compiler, under the rules for any build."""
    code = (frozenset(targets),) if targets else ()
    build = Build(job.project, job.version, "source", host.platform, job.project, cuda=job.cuda, code=code)
    subject = f"{'An extension for' if job.mode == 'extensions' else 'A build of'} {job}"
    cuda, is_jetpacks = data.database.cuda, job.mode == "source" and needs_jetpack(host, data)
    return [
        *judge_code(build, f"{subject} with CUDA {job.cuda}", host, cuda),
        *([_judge_jetpack(job.cuda, targets, host)] if is_jetpacks else judge_driver(build, subject, host, cuda)),
    ]


def for_extensions(builds: Sequence[Build], host: Host, data: Toolchains, cuda: str | None = None) -> ToolchainChoice:
    """`cuda` names another nvcc than that of the builds."""
    cuda = cuda or max(filter(None, (build.cuda for build in builds)), key=parse_version, default=None)
    jobs = tuple(Job(b.framework, b.version, "extensions", host.system, cuda, host.glibc) for b in builds)
    choice = ToolchainChoice(jobs, host, prebuilt=tuple(builds))
    if not (cuda and host.gpus):
        return choice
    targets = gpu_targets(cuda, host, choice.rows(data), data.tools, data.database.cuda)
    judged = [finding for finding in _judge_targets(jobs[0], targets, host, data) if finding.severity != "info"]
    return replace(choice, targets=targets, findings=tuple(judged))


def outside_limits(job: Job, rows: Rows, name: str, version: str, code: str) -> Iterator[Finding]:
    for row in rows.limits:
        if name in row.accepts and not (named := tool(name, version)).within(row.accepts[name]):
            message = f"{job} needs {describe(name, row.accepts[name], {})}, not {named.version}. {row.why or ''}"
            yield Finding(code, "error", message.strip())


class _Release:
    """One release of a project, to be built from source."""

    def __init__(self, job: Job, request: Request, host: Host, data: Toolchains) -> None:
        self.job, self.request, self.host, self.data = job, request, host, data
        project, database = data.project(job.project), data.database
        # A project that extends a framework runs on that framework's Pythons.
        name, version = job.project, job.version
        if project.extends:
            name, version = project.extends, data.rows(job).tested_with("base") or "0"
        builds = database.framework(name).builds if name in database.names else ()
        self.published = [build for build in builds if build.version == version and build.source != "conda"]
        tested = data.rows(job).tested_with("cuda")
        built = sorted({build.cuda for build in self.published if build.cuda}, key=parse_version, reverse=True)
        self.proven = list(dict.fromkeys([*([tested] if tested else []), *built]))  # the CUDAs of its own authors
        # The majors with which anyone has built it.
        self.lines = {*map(major, self.proven), *(major(b.cuda) for b in builds if b.cuda and b.version == version)}

    def distance(self, cuda: str) -> int:
        def number(text: str) -> int:
            return major(text) * 100 + parse_version(text).minor

        return min((abs(number(cuda) - number(proven)) for proven in self.proven), default=0)

    def _pythons(self, job: Job, rows: Rows) -> tuple[tuple[str, ...], list[Finding]]:
        tested = rows.tested_with("python")
        known = {tested} if tested else {python for build in self.published for python in build.pythons}
        problem = PlanProblem(self.request, self.host, self.data.database, tuple(known))
        if (pythons := problem.pythons_for([])) or not known:
            return tuple(pythons), []
        message = f"{job} is built for Python {', '.join(sorted(known, key=parse_version))}, not {self.request.python}."
        unasked = replace(problem, request=Request(())).pythons_for([])
        return tuple(unasked), [Finding("python-unsupported", "error", message)]

    def _cudnn(self, job: Job, rows: Rows) -> tuple[str | None, list[Finding]]:
        host, database, line = self.host, self.data.database, major(job.cuda or "0")
        tested = rows.tested_with("cudnn")
        theirs = [build.cudnn for build in self.published if build.cudnn and major(build.cuda or "0") == line]
        user = Build(CUDNN, "0", "source", host.platform, CUDNN, cuda=job.cuda)
        if rows.downloads("cudnn") or not (tested or theirs or rows.accepted("cudnn")):
            return tested, judge_cudnn(tested, user, host, database) if tested else []
        wanted = [*theirs[:1], *([f">={tested},<{major(tested) + 1}"] if tested else []), rows.accepted("cudnn")]
        if tested and job.cuda == rows.tested_with("cuda"):
            wanted.insert(0, f"=={tested}.*")
        kin = [build for build in database.framework(CUDNN).builds if major(build.cuda or "0") == line]
        usable = [spec for spec in wanted if spec and any(matches(build.version, spec) for build in kin)] or [""]
        found = list(filter(None, (choose_cudnn([replace(user, cudnn=spec)], host, database) for spec in usable)))
        running = (v for v in found if verdict_of(judge_cudnn(v, user, host, database)) in ("works", "caveat"))
        version = host.system_cudnn or next(running, None) or next(iter(found), None)
        if version is None:
            return tested, []
        findings = list(outside_limits(job, rows, "cudnn", version, "cudnn-mismatch"))
        if kin and all(major(build.version) != major(version) for build in kin):
            findings.append(Finding("cudnn-mismatch", "error", f"cuDNN {major(version)} has no build for CUDA {line}."))
        elif "." in version and not findings:
            findings += judge_cudnn(version, user, host, database)
        return version, findings

    def _judge_cuda(self, job: Job, rows: Rows, cuda: str) -> list[Finding]:
        if job.system == "osx":
            return [Finding("platform-unsupported", "error", "There is no CUDA for macOS.", "Use --cpu.")]
        if self.data.tools.nvcc(cuda) is None:
            return [Finding(UNKNOWN, "warning", f"The database has no nvcc {cuda}.")]
        if refused := list(outside_limits(job, rows, "cuda", cuda, "cuda-mismatch")):
            return refused
        if not self.proven or cuda in self.proven:
            return []
        told = f"{job} is tested upstream with CUDA {', '.join(sorted(self.proven, key=parse_version))}"
        # A release says how old a CUDA it takes, and cannot know the later ones.
        is_declared = major(cuda) < max(self.lines) and ">=" in rows.accepted("cuda")
        if major(cuda) not in self.lines and not is_declared:
            return [Finding(UNKNOWN, "warning", f"{told}, and it is not known whether CUDA {major(cuda)} builds it.")]
        return [Finding("untested", "warning", f"{told}, not {cuda}.")]

    def _judge_oldest(self, targets: Sequence[CodeTarget]) -> Iterator[Finding]:
        """nvcc may write code for a GPU that the sources have left behind."""
        floor = min((t.capability for build in self.published for code in build.code for t in code), default=None)
        if floor and targets and targets[0].capability < floor:
            message = f"The published builds of {self.job} start at {floor}: its sources may not compile for"
            yield Finding("untested", "warning", f"{message} {targets[0].capability}.")

    def _judge_ptx(self, cuda: str, targets: Sequence[CodeTarget]) -> Iterator[Finding]:
        """A build that reaches a GPU only as the published one does may well share its faults."""
        twins = (build for build in self.published if (build.cuda, build.platform) == (cuda, self.host.platform))
        twin = next(twins, None) if any(target.ptx for target in targets) else None
        for finding in known_issues(twin, self.host, self.data.database) if twin else ():
            if finding.severity == "error":
                message = f"This build may fail as the published one does. {finding.message}"
                yield Finding(UNKNOWN, "warning", message, "Build native code, with a later CUDA.")

    def with_cuda(self, cuda: str | None) -> ToolchainChoice:
        job, host, data = replace(self.job, cuda=cuda), self.host, self.data
        rows = data.rows(job)
        pythons, findings = self._pythons(job, rows)
        if cuda is None:
            return ToolchainChoice((job,), host, pythons, findings=tuple(findings))
        findings += self._judge_cuda(job, rows, cuda)
        targets = gpu_targets(cuda, host, rows, data.tools, data.database.cuda)
        job = replace(job, capability=str(targets[-1].capability) if targets else None)
        judged = _judge_targets(job, targets, host, data) if host.gpus and job.system != "osx" else []
        if verdict_of(judged) != "fails":
            judged += [*self._judge_oldest(targets), *self._judge_ptx(cuda, targets)]
        cudnn, about_cudnn = (host.system_cudnn, []) if needs_jetpack(host, data) else self._cudnn(job, rows)
        # Where the build's own code does not fit a GPU, that cuDNN's does not either adds nothing.
        about_cudnn = [f for f in about_cudnn if f.code == "cudnn-mismatch" or all(f.code != j.code for j in judged)]
        return ToolchainChoice(
            (job,), host, pythons, cudnn, targets, (), (*findings, *judged, *about_cudnn), cuda in self.proven
        )

    def _all_findings(self, choice: ToolchainChoice) -> list[Finding]:
        notes = (note for note in self.data.project(self.job.project).rows.notes if note.when.holds(choice.job))
        return [*choice.findings, *(Finding(note.code, note.severity, "") for note in notes)]

    def rank(self, choice: ToolchainChoice) -> tuple[object, ...]:
        """Whether it can be built and run; then native code; then how close its CUDA is to a proven one."""
        findings = self._all_findings(choice)
        return (
            max(1, _ORDER.index(verdict_of(findings))),
            sum(finding.severity == "error" for finding in findings),
            any(target.ptx for target in choice.targets),
            self.distance(choice.job.cuda) if choice.job.cuda else 0,
        )

    def best(self, on_gpu: bool) -> ToolchainChoice:
        if not on_gpu:
            return self.with_cuda(None)
        known = [toolkit.version for toolkit in reversed(self.data.database.cuda.toolkits)]
        cudas = [cuda for cuda in dict.fromkeys([*self.proven, *known]) if self.request.accepts_cuda(cuda)]
        if self.host.cuda in cudas and needs_jetpack(self.host, self.data):
            return self.with_cuda(self.host.cuda)
        asked = self.request.cuda or ""
        choices: list[ToolchainChoice] = []
        for cuda in sorted(cudas, key=self.distance) or [asked if "." in asked else f"{asked}.0"]:
            choices.append(self.with_cuda(cuda))
            # No other CUDA mends a Python or a platform.
            is_lost = any(finding.code in _FINAL for finding in self._all_findings(choices[-1]))
            if is_lost or self.rank(choices[-1])[:3] == (1, 0, False):
                break
        return min(choices, key=self.rank)


def known_versions(wish: FrameworkSpec, data: Toolchains) -> tuple[list[str], list[Finding]]:
    """Newest first."""
    database = data.database
    builds = database.framework(wish.framework).builds if wish.framework in database.names else ()
    known = {build.version for build in builds} | set(data.project(wish.framework).versions)
    # A post-release repackages the same sources.
    known = {version for version in known if not parse_version(version).is_postrelease or wish.specifier}
    if found := sorted(filter(wish.accepts, known), key=parse_version, reverse=True):
        return found, []
    pin = wish.specifier.removeprefix("==").removesuffix(".*")
    if not pin.replace(".", "").isdigit():
        first, *_, last = sorted([*known, *known], key=parse_version)
        raise InputError(f"No known release matches {wish}.", f"They go from {first} to {last}.")
    return [pin], [
        Finding(UNKNOWN, "warning", f"The database has no release {wish}: this is only what others suggest.")
    ]


def from_source(
    request: Request, host: Host, data: Toolchains, *, on_gpu: bool, options: frozenset[str] = frozenset()
) -> ToolchainChoice:
    """The newest release that builds for the host, with the installed CUDA if that will do."""
    wish, *others = request.frameworks
    versions, unknown = known_versions(wish, data)
    ranked = []
    for version in versions:
        job = Job(wish.framework, version, "source", host.system, None, host.glibc, options=options)
        release = _Release(job, request, host, data)
        choice, base = release.best(on_gpu), data.rows(job).tested_with("base")
        for other in (other for other in others if base and not other.accepts(base)):
            message = f"{job} works with {other.framework} {base} only, not {other}."
            choice = replace(choice, findings=(Finding("package-conflict", "error", message), *choice.findings))
        ranked.append((release.rank(choice), release, choice))
        if ranked[-1][0] == (1, 0, False, 0):
            break
    rank, release, choice = min(ranked, key=lambda entry: entry[0])
    installed = host.system_cuda if on_gpu and not data.rows(choice.job).downloads("cuda") else None
    if installed and "." in installed and installed != choice.job.cuda and request.accepts_cuda(installed):
        own = release.with_cuda(installed)
        # If that one fails, the user hears why, and the recipe is for one that works.
        refusals = [finding for finding in own.findings if finding.code == "cuda-mismatch"]
        choice = own if release.rank(own)[:3] <= rank[:3] else replace(choice, findings=(*refusals, *choice.findings))
    return replace(choice, findings=(*unknown, *choice.findings))


def _with_installed(builds: Sequence[Build], host: Host, data: Toolchains) -> ToolchainChoice:
    """Another minor release of the builds' CUDA will do, and then its limits on compilers and GPUs hold."""
    choice, installed = for_extensions(builds, host, data), host.system_cuda or ""
    built = choice.job.cuda
    if not (built and "." in installed and installed != built and major(installed) == major(built) >= 11):
        return choice
    choice = for_extensions(builds, host, data, installed)
    message = f"{choice.job} is built with CUDA {built}, and the installed one is {installed}. That mostly works."
    fix = f"Install CUDA {built} beside it and set CUDA_HOME, or use gpuenv create --build-tools."
    return replace(choice, findings=(Finding("cuda-mismatch", "warning", message, fix), *choice.findings))


def _prebuilt(
    request: Request, host: Host, data: Toolchains, on_gpu: bool
) -> tuple[ToolchainChoice | None, list[Finding]]:
    """The builds that `plan` chooses, or why there are none."""
    if on_gpu and not host.gpus:  # as on a build server: any build of that CUDA will do
        problem = PlanProblem(request, replace(host, gpus=(Gpu(None, None),)), data.database)
        builds = [
            build for build in problem.offered(request.frameworks[0]) if build.cuda and problem.pythons_for([build])
        ]
        if not builds:
            return None, []
        choice = _with_installed(builds[:1], host, data)
        return replace(choice, pythons=tuple(problem.pythons_for(builds[:1]))), []
    planned = plan(replace(request, cpu=not on_gpu), host, data.database)
    if planned.choice is None:
        return None, [finding for finding in planned.findings if finding.severity == "error" or finding.code == UNKNOWN]
    stack = planned.choice.stack
    choice = _with_installed(stack.builds, host, data)
    choice = replace(choice, jobs=tuple(replace(job, cuda=job.cuda if on_gpu else None) for job in choice.jobs))
    findings = (*planned.choice.findings, *choice.findings)
    return replace(choice, pythons=planned.choice.pythons, cudnn=stack.cudnn, findings=findings), []


def _context(request: Request, host: Host, device: str | None, data: Toolchains) -> tuple[bool, list[Finding]]:
    """Whether to build for a GPU, and what holds of the host whatever is built."""
    name = request.frameworks[0].framework
    if device == "gpu" and request.cpu:
        raise InputError(f"{name} has no build for the CPU.")
    if device == "cpu" and request.cuda:
        raise InputError(f"gpuenv knows only {name}'s build for the CPU.", "Leave out --cuda.")
    if device == "cpu" or request.cpu:
        return False, []
    if host.gpus or not (request.cuda or device):
        return bool(host.gpus), context_findings(request, host, data.database)
    message = "The host has no GPU, so the architectures to build for are left open."
    return True, [Finding("no-gpu", "warning", message, "Name the GPUs with --gpu NAME or --host FILE.")]


def choose(
    request: Request, host: Host, data: Toolchains, mode: Mode | None, options: frozenset[str] = frozenset()
) -> ToolchainChoice:
    """Without a `mode`, a project's usual one; and its own build where there is no prebuilt one to extend."""
    project = data.project(request.frameworks[0].framework)
    host = with_assumed_driver(host, data.database)
    on_gpu, context = _context(request, host, project.device, data)
    target = host if on_gpu else replace(host, gpus=())
    choice, lacking = None, list[Finding]()
    if (mode or project.usual) == "extensions":
        choice, lacking = _prebuilt(request, target, data, on_gpu)
        lacking = [finding for finding in lacking if finding not in context]
        if choice is None and mode:
            lacking = lacking or [Finding("build-unavailable", "error", f"No prebuilt {request.frameworks[0]} fits.")]
        elif choice is None:
            told = " ".join(finding.message for finding in lacking if finding.severity == "error")
            message = f"No prebuilt {request.frameworks[0]} fits, so this is about building it. {told}".strip()
            lacking = [Finding("from-source", "info", message)]
    if choice is None:
        choice = from_source(request, target, data, on_gpu=on_gpu, options=options)
    return replace(choice, host=host, findings=tuple(dict.fromkeys((*context, *lacking, *choice.findings))))
