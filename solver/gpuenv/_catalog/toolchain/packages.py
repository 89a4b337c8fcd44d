"""The packages that give an environment its build tools, and the steps that no package can take. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.choose import ToolchainChoice, choose, for_extensions, needs_jetpack
from gpuenv._catalog.toolchain.judge import Judge, Tools
from gpuenv._catalog.toolchain.load import Toolchains, toolchains_of
from gpuenv._catalog.toolchain.ranges import tightest
from gpuenv._catalog.toolchain.recipe import Places, best_major, write_recipe
from gpuenv._catalog.toolchain.rows import ToolkitPackages
from gpuenv._core.model import Build, Finding, Host, major, matches, parse_version, verdict_of
from gpuenv._core.plan import PlanProblem
from gpuenv._core.request import Request
from gpuenv._core.runtime_requirements import runtime_requirements

STEP = "manual-step"


@dataclass(frozen=True)
class Tooling:
    """One way to supply the tools."""

    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # PyPI projects to count as present, with a version
    findings: tuple[Finding, ...] = ()
    spare: tuple[str, ...] = ()  # conda packages whose lack is no reason to give up the rest

    def without(self, spec: str) -> Tooling:
        rest = replace(self, conda=tuple(other for other in self.conda if other != spec))
        fix = "The build may do without. If it does not, install it by hand."
        return rest + _step(f"Your channels have no {spec} that fits these packages.", fix)

    def __add__(self, other: Tooling) -> Tooling:
        conda, pypi, left_out = self.conda + other.conda, self.pypi + other.pypi, {**self.left_out, **other.left_out}
        return Tooling(conda, pypi, left_out, self.findings + other.findings, self.spare + other.spare)


@dataclass(frozen=True)
class SourceEnvironment:
    """For building a framework itself. It is not installed."""

    build: Build  # what the environment is to produce
    cudnn: str | None
    host: Host  # with assumptions filled in
    pythons: tuple[str, ...]  # best first
    toolings: tuple[Tooling, ...]  # best first
    findings: tuple[Finding, ...]


def _step(message: str, fix: str) -> Tooling:
    return Tooling(findings=(Finding(STEP, "warning", message, fix),))


def _compilers(judge: Judge, has_conda: bool) -> list[Tooling]:
    job, host, family = judge.job, judge.choice.host, judge.family
    if judge.choice.rows(judge.data, family).downloads("compiler"):
        return [Tooling()]
    if job.system == "win":
        fix = (
            f"Install {judge.told('msvc')} with Visual Studio's Build Tools, and build in its x64 Native Tools prompt."
        )
        return [_step("No package supplies Microsoft's compiler.", fix)]
    if job.system == "osx":
        return [_step("No package supplies Apple's SDK.", "Run xcode-select --install.")]
    if not has_conda:
        fix = (
            f"Install {judge.told(family)} with the system's package manager; if it is not the default, set CC and CXX."
        )
        return [_step("No wheel supplies a C++ compiler.", fix)]
    # What is compiled must run on the oldest machine, and CUDA's headers clash with those of a recent glibc.
    glibc = min(host.glibc or "0", judge.data.database.defaults.glibc, key=parse_version)
    sysroot, gxx = f"sysroot_{host.platform} <={glibc}", f"gxx_{host.platform}"
    ranged = f"{gxx} {judge.accepted('gcc')}".strip()
    # clang takes gcc's C++ library.
    name, beside = (gxx, (sysroot,)) if family == "gcc" else ("clangxx", (ranged, sysroot))
    accepted, best = judge.accepted(family), best_major(judge, family)
    if best and judge.rows.tested_with(family):
        accepted = tightest(f"{accepted},>={best},<{int(best) + 1}")
    return [Tooling((f"{name} {accepted}".strip(), *beside))]


def _toolkit(judge: Judge, packages: ToolkitPackages) -> Tooling:
    choice, cuda, source = judge.choice, judge.job.cuda or "", judge.job.mode == "source"
    needs = [runtime_requirements(build, judge.data.database) for build in choice.prebuilt]
    # On Linux, NVIDIA's wheels have the headers too, and a second copy of their libraries would be over 1 GB.
    brought = choice.host.system == "linux" and any(
        build.source != "conda" and (found.toolkit or found.requirements or build.variant)
        for build, found in zip(choice.prebuilt, needs, strict=True)
    )
    specs = [*packages.compiler, *(() if brought else packages.libraries), *(packages.complete if source else ())]
    filled = tuple(spec.format(cuda=cuda) for spec in specs)
    return Tooling(conda=filled, spare=packages.complete) if packages.manager == "conda" else Tooling(pypi=filled)


def _cudnn(judge: Judge, has_conda: bool) -> list[Tooling]:
    cudnn, cuda = judge.choice.cudnn, judge.job.cuda
    if judge.job.mode != "source" or not (cuda and cudnn) or judge.rows.downloads("cudnn"):
        return [Tooling()]
    release = parse_version(cudnn).release
    bounds = tightest(f"{judge.rows.accepted('cudnn')},>={release[0]},<{release[0]}.{(*release, 99)[1] + 1}")
    if not any(matches(cuda, packages.cuda) for packages in judge.data.packages):
        return [_step(f"cuDNN {cudnn} must lie in the CUDA toolkit's folder.", "Unpack NVIDIA's archive of it there.")]
    # conda has one cuDNN release for several majors of CUDA.
    by_conda = Tooling(conda=(f"cudnn {bounds}", f"cuda-version >={major(cuda)},<{major(cuda) + 1}"))
    fix = "Unpack NVIDIA's archive of it, and set CUDNN_INCLUDE_DIR and CUDNN_LIB_DIR."
    step = _step(f"Your channels and indexes have no cuDNN {cudnn} that fits these packages.", fix)
    return [*[by_conda] * has_conda, Tooling(pypi=(f"nvidia-cudnn-cu{major(cuda)}{bounds}",)), step]


def _bazel(judge: Judge, has_conda: bool) -> list[Tooling]:
    if not judge.uses("bazel") or judge.rows.downloads("bazel"):
        return [Tooling()]
    wanted = judge.accepted("bazel") or f"=={judge.rows.tested_with('bazel')}"
    who = "The channels have no" if has_conda else "No wheel supplies"
    fix = "Install it from Bazel's releases, or let Bazelisk fetch it: set USE_BAZEL_VERSION"
    step = _step(f"{who} {judge.told('bazel')}.", f"{fix}={judge.rows.tested_with('bazel')}.")
    return [Tooling(conda=(f"bazel {wanted}",)), step] if has_conda else [step]


def _plain_tools(judge: Judge, has_conda: bool) -> Tooling:
    rows = judge.rows
    # CMake 4 refuses the many projects, and the submodules of frameworks, that ask for a CMake before 3.5.
    cmake = tightest(f"{judge.accepted('cmake')},<4")
    tools = Tooling(conda=(f"cmake {cmake}", "ninja")) if has_conda else Tooling(pypi=(f"cmake{cmake}", "ninja"))
    own = Tooling(
        pypi=rows.listed("pypi") + rows.listed("no_deps"), left_out=dict.fromkeys(rows.listed("left_out"), "0")
    )
    if any(build.source == "conda" for build in judge.choice.prebuilt):  # which may be for someone without an index
        own = Tooling(conda=own.pypi)
    if wanted := rows.listed("conda"):
        step = _step(f"The build also needs conda's {', '.join(wanted)}.", "Make a conda environment instead.")
        own += Tooling(conda=wanted, spare=wanted) if has_conda else step
    return tools + own


def _toolkits(judge: Judge, has_conda: bool) -> list[Tooling]:
    """The ways in which packages supply the nvcc of this job."""
    cuda = judge.job.cuda
    if cuda is None or judge.rows.downloads("cuda"):
        return [Tooling()]
    # Wheels of CUDA beside a conda build would be a second copy of its libraries.
    managers = ["conda"] * has_conda + ["pypi"] * all(build.source != "conda" for build in judge.choice.prebuilt)
    return [_toolkit(judge, p) for p in judge.data.packages if p.manager in managers and matches(cuda, p.cuda)]


def _toolings(judge: Judge, toolkits: Sequence[Tooling], has_conda: bool) -> Iterator[Tooling]:
    parts = (toolkits, _cudnn(judge, has_conda), _compilers(judge, has_conda), _bazel(judge, has_conda))
    return (sum(chosen, _plain_tools(judge, has_conda)) for chosen in product(*parts))


def _neighbours(cuda: str, data: Toolchains) -> list[str]:
    """The next minor release and the last one."""
    kin = [toolkit.version for toolkit in data.database.cuda.toolkits if major(toolkit.version) == major(cuda)]
    later = [version for version in kin if parse_version(version) > parse_version(cuda)]
    return [*later[:1], *[version for version in kin if parse_version(version) < parse_version(cuda)][-1:]]


def _alternatives(
    choice: ToolchainChoice, others: Sequence[ToolchainChoice], data: Toolchains, has_conda: bool
) -> list[Tooling]:
    """`others` are the same with another minor release of nvcc, in case the channels lack the right one."""
    judge, cuda = Judge(choice, Tools(), data), choice.job.cuda
    by_hand = f"Install NVIDIA's CUDA Toolkit {cuda} and set CUDA_HOME to it"
    if cuda and needs_jetpack(choice.host, data):
        fix = "Install them with JetPack, and set CUDA_HOME."
        return list(_toolings(judge, [_step("No package supplies this Jetson's nvcc and cuDNN.", fix)], has_conda))
    if not (toolkits := _toolkits(judge, has_conda)):
        by_conda = not has_conda and _toolkits(judge, True)
        fix = by_hand + (", or make a conda environment." if by_conda else ".")
        return list(
            _toolings(judge, [_step(f"No {'wheel' if by_conda else 'package'} supplies nvcc {cuda}.", fix)], has_conda)
        )
    found = list(_toolings(judge, toolkits, has_conda))
    for other in others if not judge.rows.downloads("cuda") else ():
        if verdict_of(other.findings) != "fails":
            message = f"nvcc {other.job.cuda} stands in for {cuda}, which could not be had with these packages."
            told = Tooling(findings=(Finding("cuda-mismatch", "warning", message),))
            near = Judge(other, Tools(), data)
            found += [tooling + told for tooling in _toolings(near, _toolkits(near, has_conda), has_conda)]
    if cuda and not judge.rows.downloads("cuda"):
        lacking = _step(f"Your channels and indexes have no nvcc {cuda} that fits these packages.", f"{by_hand}.")
        found += _toolings(judge, [lacking], has_conda)
    return found


def build_tools(builds: Sequence[Build], host: Host, database: Database, *, has_conda: bool) -> list[Tooling]:
    """The ways to equip an environment for compiling extensions of these builds, best first."""
    data = toolchains_of(database)
    # A CUDA wheel that is to run on a CPU needs no nvcc.
    builds = builds if host.gpus else [replace(build, cuda=None) for build in builds]
    choice = for_extensions(builds, host, data)
    others = [for_extensions(builds, host, data, cuda) for cuda in _neighbours(choice.job.cuda or "0", data)]
    told = Tooling(findings=choice.findings)
    return [tooling + told for tooling in _alternatives(choice, others, data, has_conda)]


def locked_cuda(request: Request, host: Host) -> str | None:
    """One request can be locked for several platforms, and its CUDA then passes a Mac by."""
    return None if host.system == "osx" else request.cuda


def source_choice(request: Request, host: Host, data: Toolchains) -> ToolchainChoice:
    first, *others = (wish.framework for wish in request.frameworks)
    for other in others:
        if other in data.database.names and data.database.framework(other).base == first:
            fix = f"Use --framework {first} --build-tools."
            raise InputError(f"{other} is compiled against an installed {first}, so --from-source does not fit.", fix)
        if data.project(first).extends != other:
            raise InputError(f"{first} and {other} are compiled separately.", "Give --from-source one of them.")
    # The environment brings its own toolkit where it can, and the machine that installs it may have another.
    return choose(request, replace(host, system_cuda=None, system_cudnn=None), data, "source")


def source_environment(
    request: Request, host: Host, database: Database, *, has_conda: bool, at_hand: Sequence[str] | None = None
) -> SourceEnvironment:
    """`at_hand` are the only Pythons to be had, as for a venv."""
    data = toolchains_of(database)
    choice = source_choice(request, host, data)
    job, judge = choice.job, Judge(choice, Tools(), data)
    pinned = replace(request, frameworks=(replace(request.frameworks[0], specifier=f"=={job.version}"),))
    cudas = _neighbours(job.cuda, data) if job.cuda and "." not in (request.cuda or "") else []
    others = [source_choice(replace(pinned, cuda=cuda), host, data) for cuda in cudas]
    # conda's compiler comes with the headers of an older glibc.
    glibc = min(host.glibc, database.defaults.glibc, key=parse_version) if host.glibc and has_conda else host.glibc
    recipe = write_recipe(Judge(replace(choice, jobs=(replace(job, glibc=glibc),)), Tools(), data), Places())
    findings = (*choice.findings, *judge.findings(), *recipe.findings)
    build = Build(job.project, job.version, "source", host.platform, job.project, cuda=job.cuda)
    pythons = choice.pythons or tuple(PlanProblem(request, host, database).pythons_for([]))
    if at_hand is not None and not set(pythons) & set(at_hand):
        message = (
            f"{job} is built for Python {', '.join(sorted(pythons, key=parse_version))}, and this machine has none."
        )
        findings += (Finding("python-unsupported", "error", message, "Put one on PATH, or make a conda environment."),)
    pythons = tuple(python for python in pythons if at_hand is None or python in at_hand)
    how = f"gpuenv toolchain --framework {job.project}=={job.version} --from-source"
    # Given only the major, it takes the environment's nvcc, which may be a neighbour.
    how += f" --cuda {request.cuda or major(job.cuda)}" if job.cuda else " --cpu"
    findings += (
        Finding(
            "from-source",
            "info",
            f"{job} is not installed: this environment is for building it.",
            f"In it, this prints the commands: {how}",
        ),
    )
    toolings = tuple(_alternatives(choice, others, data, has_conda))
    return SourceEnvironment(build, choice.cudnn, choice.host, pythons, toolings, findings)
