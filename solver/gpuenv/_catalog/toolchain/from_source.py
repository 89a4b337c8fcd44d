"""Choosing the release, CUDA, cuDNN and Python with which to build a project from its sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuenv._base.errors import InputError
from gpuenv._catalog.toolchain.choice import ToolchainChoice, judge_targets, needs_jetpack
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.ranges import describe, tool
from gpuenv._catalog.toolchain.rows import Job, Rows
from gpuenv._catalog.toolchain.targets import gpu_targets
from gpuenv._core.model import UNKNOWN, Build, CodeTarget, Finding, Host, major, matches, parse_version, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN, choose_cudnn, judge_cudnn
from gpuenv._core.plan import PlanProblem
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._core.rules.issues import known_issues

_NOT_MENDED_BY_CUDA = ("python-unsupported", "platform-unsupported")
_VERDICT_COST = {"works": 0, "caveat": 0, "unknown": 1, "fails": 2}


class _Obstacles(NamedTuple):
    """What stands between a choice and a build that runs, the most serious first. Less is better."""

    verdict: int = 0
    errors: int = 0
    needs_ptx: bool = False


class _Rank(NamedTuple):
    """How good a choice is. Less is better."""

    obstacles: _Obstacles = _Obstacles()
    cuda_distance: int = 0  # from a CUDA that the project's authors build with


def known_versions(spec: FrameworkSpec, data: Toolchains) -> tuple[list[str], list[Finding]]:
    """Return the releases that a spec accepts, newest first. A pin on an unknown release comes with a warning."""
    known = {build.version for build in _published_builds(spec.framework, data)}
    known.update(data.project(spec.framework).versions)
    if not spec.specifier:
        # A post-release repackages the same sources.
        known = {version for version in known if not parse_version(version).is_postrelease}
    if found := sorted(filter(spec.accepts, known), key=parse_version, reverse=True):
        return found, []
    pin = spec.specifier.removeprefix("==").removesuffix(".*")
    if not pin.replace(".", "").isdigit():
        in_order = sorted(known, key=parse_version)
        raise InputError(f"No known release matches {spec}.", f"They go from {in_order[0]} to {in_order[-1]}.")
    message = f"The database has no release {spec}: this is only what others suggest."
    return [pin], [Finding(UNKNOWN, "warning", message)]


def from_source(
    request: Request, host: Host, data: Toolchains, *, on_gpu: bool, options: frozenset[str] = frozenset()
) -> ToolchainChoice:
    """Choose the newest release that builds for the host, with the installed CUDA if that will do."""
    spec, *others = request.frameworks
    versions, warnings = known_versions(spec, data)
    ranked = []
    for version in versions:
        job = Job(spec.framework, version, "source", host.system, cuda=None, glibc=host.glibc, options=options)
        release = _SourceRelease(job, request, host, data)
        choice = release.best(on_gpu)
        for conflict in _base_conflicts(job, others, data):
            choice = choice.with_findings_first(conflict)
        rank = release.rank(choice)
        ranked.append((rank, release, choice))
        if rank == _Rank():  # nothing can be better
            break
    _, release, choice = min(ranked, key=lambda entry: entry[0])
    if on_gpu:
        choice = release.prefer_installed_cuda(choice)
    return choice.with_findings_first(*warnings)


def _published_builds(name: str, data: Toolchains) -> Sequence[Build]:
    """Return the prebuilt packages of a project, of which most projects have none."""
    return data.database.framework(name).builds if name in data.database.names else ()


def _base_conflicts(job: Job, others: Sequence[FrameworkSpec], data: Toolchains) -> Iterator[Finding]:
    """Yield an error if the framework that a project extends is requested in a release that it does not work with."""
    base = data.rows(job).tested_with("base")
    for other in others:
        if base and not other.accepts(base):
            yield Finding("package-conflict", "error", f"{job} works with {other.framework} {base} only, not {other}.")


def _outside_limits(job: Job, rows: Rows, name: str, version: str, code: str) -> Iterator[Finding]:
    """Yield an error for each of a project's limits that a version of CUDA or cuDNN breaks."""
    for row in rows.limits:
        if name in row.accepts and not tool(name, version).within(row.accepts[name]):
            message = f"{job} needs {describe(name, row.accepts[name], {})}, not {version}. {row.why or ''}"
            yield Finding(code, "error", message.strip())


def _is_for_cuda_major(build: Build, cuda_major: int) -> bool:
    return build.cuda is not None and major(build.cuda) == cuda_major


class _SourceRelease:
    """One release of a project, and the ways of building it for a host."""

    def __init__(self, job: Job, request: Request, host: Host, data: Toolchains) -> None:
        self.job = job
        self.request = request
        self.host = host
        self.data = data
        rows = data.rows(job)
        name, version = job.project, job.version
        if extended := data.project(job.project).extends:
            # A project that extends a framework runs on that framework's Pythons.
            name, version = extended, rows.tested_with("base") or "0"
        builds = [build for build in _published_builds(name, data) if build.version == version]
        self.wheels = [build for build in builds if build.source != "conda"]  # the builds of its own authors
        self.proven_cudas = self._proven_cudas(rows)
        # The majors with which anyone has built it.
        self.cuda_majors = {major(cuda) for cuda in (*self.proven_cudas, *(build.cuda for build in builds)) if cuda}

    def _proven_cudas(self, rows: Rows) -> list[str]:
        """Return the CUDAs that its authors build with: the tested one, then those of the wheels, newest first."""
        cudas = sorted({build.cuda for build in self.wheels if build.cuda}, key=parse_version, reverse=True)
        if tested := rows.tested_with("cuda"):
            cudas.insert(0, tested)
        return list(dict.fromkeys(cudas))

    def best(self, on_gpu: bool) -> ToolchainChoice:
        """Return the best way to build it, trying the CUDAs that are closest to a proven one first."""
        if not on_gpu:
            return self.with_cuda(None)
        known = [toolkit.version for toolkit in reversed(self.data.database.cuda.toolkits)]
        cudas = [cuda for cuda in dict.fromkeys([*self.proven_cudas, *known]) if self.request.accepts_cuda(cuda)]
        if self.host.cuda in cudas and needs_jetpack(self.host, self.data):
            return self.with_cuda(self.host.cuda)
        if not cudas:  # the request names one that the database lacks
            asked = self.request.cuda or ""
            return self.with_cuda(asked if "." in asked else f"{asked}.0")
        choices = []
        for cuda in sorted(cudas, key=self._distance):
            choice = self.with_cuda(cuda)
            choices.append(choice)
            is_hopeless = any(finding.code in _NOT_MENDED_BY_CUDA for finding in self._all_findings(choice))
            if is_hopeless or self.rank(choice).obstacles == _Obstacles():
                break
        return min(choices, key=self.rank)

    def prefer_installed_cuda(self, choice: ToolchainChoice) -> ToolchainChoice:
        """Return the choice with the host's own toolkit instead, if that does as well."""
        installed = self.host.system_cuda
        if not installed or "." not in installed or installed == choice.job.cuda:
            return choice
        if self.data.rows(choice.job).downloads("cuda") or not self.request.accepts_cuda(installed):
            return choice
        with_installed = self.with_cuda(installed)
        if self.rank(with_installed).obstacles <= self.rank(choice).obstacles:
            return with_installed
        # The user hears why the installed one fails, and the recipe is for one that works.
        refusals = [finding for finding in with_installed.findings if finding.code == "cuda-mismatch"]
        return choice.with_findings_first(*refusals)

    def with_cuda(self, cuda: str | None) -> ToolchainChoice:
        """Return the choice that builds it with one CUDA, or with None for the CPU."""
        host, data = self.host, self.data
        job = replace(self.job, cuda=cuda)
        rows = data.rows(job)
        pythons, findings = self._choose_pythons(job, rows)
        if cuda is None:
            return ToolchainChoice((job,), host, pythons=pythons, findings=tuple(findings))

        findings += self._judge_cuda(job, rows, cuda)
        targets = gpu_targets(cuda, host, rows, data.tools, data.database.cuda)
        job = replace(job, capability=str(targets[-1].capability) if targets else None)
        about_code = self._judge_code(job, cuda, targets)
        cudnn, about_cudnn = self._choose_cudnn(job, rows, cuda)
        # Where the build's own code does not fit a GPU, it adds nothing that cuDNN's does not either.
        reported = {finding.code for finding in about_code} - {"cudnn-mismatch"}
        about_cudnn = [finding for finding in about_cudnn if finding.code not in reported]
        return ToolchainChoice(
            (job,),
            host,
            pythons=pythons,
            cudnn=cudnn,
            targets=targets,
            findings=(*findings, *about_code, *about_cudnn),
            is_proven=cuda in self.proven_cudas,
        )

    def rank(self, choice: ToolchainChoice) -> _Rank:
        """Rank a choice: by whether it builds and runs, then native code, then how proven its CUDA is."""
        findings = self._all_findings(choice)
        obstacles = _Obstacles(
            verdict=_VERDICT_COST[verdict_of(findings)],
            errors=sum(finding.severity == "error" for finding in findings),
            needs_ptx=any(target.ptx for target in choice.targets),
        )
        return _Rank(obstacles, self._distance(choice.job.cuda) if choice.job.cuda else 0)

    def _all_findings(self, choice: ToolchainChoice) -> list[Finding]:
        """Return a choice's findings, and wordless ones for the notes that its recipe will bring."""
        notes = (note for note in self.data.project(self.job.project).rows.notes if note.when.holds(choice.job))
        return [*choice.findings, *(Finding(note.code, note.severity, "") for note in notes)]

    def _distance(self, cuda: str) -> int:
        """Return how far a CUDA is from the nearest proven one, in minor releases. A major counts for 100."""

        def number(text: str) -> int:
            return major(text) * 100 + parse_version(text).minor

        return min((abs(number(cuda) - number(proven)) for proven in self.proven_cudas), default=0)

    def _choose_pythons(self, job: Job, rows: Rows) -> tuple[tuple[str, ...], list[Finding]]:
        """Return the Pythons to build with, best first, and an error if the requested one is not among them."""
        tested = rows.tested_with("python")
        known = {tested} if tested else {python for build in self.wheels for python in build.pythons}
        problem = PlanProblem(self.request, self.host, self.data.database, tuple(known))
        pythons = problem.pythons_for([])
        if pythons or not known:
            return tuple(pythons), []
        message = f"{job} is built for Python {', '.join(sorted(known, key=parse_version))}, not {self.request.python}."
        whatever_was_asked = replace(problem, request=Request(())).pythons_for([])
        return tuple(whatever_was_asked), [Finding("python-unsupported", "error", message)]

    def _choose_cudnn(self, job: Job, rows: Rows, cuda: str) -> tuple[str | None, list[Finding]]:
        """Return the cuDNN to build with, and what is wrong with it. The host's own comes before any other."""
        host, database = self.host, self.data.database
        if needs_jetpack(host, self.data):
            return host.system_cudnn, []
        tested = rows.tested_with("cudnn")
        user = Build(CUDNN, "0", "source", host.platform, CUDNN, cuda=cuda)  # stands for whatever loads cuDNN
        wanted = self._wanted_cudnns(rows, cuda)
        if rows.downloads("cudnn") or not wanted:
            return tested, judge_cudnn(tested, user, host, database) if tested else []

        available = [build for build in database.framework(CUDNN).builds if _is_for_cuda_major(build, major(cuda))]
        version = host.system_cudnn or self._best_cudnn(wanted, available, user)
        if version is None:
            return tested, []
        findings = list(_outside_limits(job, rows, "cudnn", version, "cudnn-mismatch"))
        if available and all(major(build.version) != major(version) for build in available):
            message = f"cuDNN {major(version)} has no build for CUDA {major(cuda)}."
            findings.append(Finding("cudnn-mismatch", "error", message))
        elif "." in version and not findings:
            findings += judge_cudnn(version, user, host, database)
        return version, findings

    def _wanted_cudnns(self, rows: Rows, cuda: str) -> list[str]:
        """Return specifiers for cuDNN, the best attested first. There are none if the project does not use it."""
        tested = rows.tested_with("cudnn")
        wanted = []
        if tested and cuda == rows.tested_with("cuda"):
            wanted.append(f"=={tested}.*")
        for build in self.wheels:
            if build.cudnn and _is_for_cuda_major(build, major(cuda)):
                wanted.append(build.cudnn)
                break
        if tested:
            wanted.append(f">={tested},<{major(tested) + 1}")
        if accepted := rows.accepted("cudnn"):
            wanted.append(accepted)
        return wanted

    def _best_cudnn(self, wanted: Sequence[str], available: Sequence[Build], user: Build) -> str | None:
        """Return the cuDNN for the first specifier whose choice runs on the host, or else for the first of all."""
        host, database = self.host, self.data.database
        satisfiable = [spec for spec in wanted if any(matches(build.version, spec) for build in available)]
        candidates = []
        for spec in satisfiable or [""]:
            if version := choose_cudnn([replace(user, cudnn=spec)], host, database):
                candidates.append(version)
        for version in candidates:
            if verdict_of(judge_cudnn(version, user, host, database)) in ("works", "caveat"):
                return version
        return candidates[0] if candidates else None

    def _judge_cuda(self, job: Job, rows: Rows, cuda: str) -> list[Finding]:
        """Judge whether the sources compile with a CUDA."""
        if job.system == "osx":
            return [Finding("platform-unsupported", "error", "There is no CUDA for macOS.", "Use --cpu.")]
        if self.data.tools.nvcc(cuda) is None:
            return [Finding(UNKNOWN, "warning", f"The database has no nvcc {cuda}.")]
        if refused := list(_outside_limits(job, rows, "cuda", cuda, "cuda-mismatch")):
            return refused
        if not self.proven_cudas or cuda in self.proven_cudas:
            return []
        tested = f"{job} is tested upstream with CUDA {', '.join(sorted(self.proven_cudas, key=parse_version))}"
        # A release says how old a CUDA it takes, and cannot know the later ones.
        is_declared = major(cuda) < max(self.cuda_majors) and ">=" in rows.accepted("cuda")
        if major(cuda) not in self.cuda_majors and not is_declared:
            return [Finding(UNKNOWN, "warning", f"{tested}, and it is not known whether CUDA {major(cuda)} builds it.")]
        return [Finding("untested", "warning", f"{tested}, not {cuda}.")]

    def _judge_code(self, job: Job, cuda: str, targets: Sequence[CodeTarget]) -> list[Finding]:
        """Judge whether the GPU code that would come out runs on the host."""
        findings = []
        if self.host.gpus and job.system != "osx":
            findings = judge_targets(job, targets, self.host, self.data)
        if verdict_of(findings) != "fails":
            findings += self._judge_oldest_target(targets)
            findings += self._judge_ptx(cuda, targets)
        return findings

    def _judge_oldest_target(self, targets: Sequence[CodeTarget]) -> Iterator[Finding]:
        """Warn if nvcc is to write code for a GPU that the sources may have left behind."""
        published = [target.capability for build in self.wheels for code in build.code for target in code]
        if published and targets and targets[0].capability < min(published):
            message = (
                f"The published builds of {self.job} start at {min(published)}:"
                f" its sources may not compile for {targets[0].capability}."
            )
            yield Finding("untested", "warning", message)

    def _judge_ptx(self, cuda: str, targets: Sequence[CodeTarget]) -> Iterator[Finding]:
        """Warn of the published build's faults, if this one too reaches a GPU only through PTX."""
        alike = [build for build in self.wheels if (build.cuda, build.platform) == (cuda, self.host.platform)]
        if not alike or not any(target.ptx for target in targets):
            return
        for finding in known_issues(alike[0], self.host, self.data.database):
            if finding.severity == "error":
                message = f"This build may fail as the published one does. {finding.message}"
                yield Finding(UNKNOWN, "warning", message, "Build native code, with a later CUDA.")
