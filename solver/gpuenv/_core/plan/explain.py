"""Why releases were passed over, and why a request has no solution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby, islice, product

from gpuenv._core.model import UNKNOWN, Build, Finding, major, parse_version, verdict_of
from gpuenv._core.plan.search import Choice, PlanProblem, candidates, choices, runs_alone
from gpuenv._core.request import FrameworkSpec
from gpuenv._core.rules import Stack, judge

_PAIRS_COMPARED = 20


@dataclass(frozen=True)
class PassedOver:
    """A run of releases that share their obstacles, which are told for the oldest of them."""

    framework: str
    versions: tuple[str, ...]  # newest first
    reasons: tuple[Finding, ...]


def _obstacles(problem: PlanProblem, builds: tuple[Build, ...]) -> list[Finding]:
    pythons = problem.pythons_for(builds)
    _, findings = judge(Stack(builds, next(iter(pythons), None)), problem.host, problem.facts)
    wanted = "error" if verdict_of(findings) == "fails" else UNKNOWN
    # One finding per code: when a framework lacks a GPU, that its cuDNN lacks it too adds nothing.
    first = {f.code: f for f in reversed(findings) if wanted in (f.severity, f.code)}
    obstacles = list(reversed(first.values()))
    if not pythons:
        obstacles.append(_python_conflict(problem, builds))
    return obstacles


def _python_conflict(problem: PlanProblem, builds: Sequence[Build]) -> Finding:
    offers = "; ".join(f"{b.framework} {b.version} is built for Python {', '.join(b.pythons)}" for b in builds)
    if replace(problem, pythons=None).pythons_for(builds):
        message = f"{offers}; this machine has {', '.join(problem.pythons or ()) or 'none'}."
        return Finding(
            "python-unsupported", "error", message, "Install such a Python, or micromamba, which brings one."
        )
    asked = f", not {problem.request.python}" if problem.request.python else ""
    return Finding("python-unsupported", "error", f"{offers}{asked}.")


def _closest(problem: PlanProblem, builds: Sequence[Build]) -> list[Finding]:
    """The obstacles of the build that comes closest to running. A CPU build is never the closest."""

    def distance(found: list[Finding]) -> tuple[bool, int, bool]:
        codes = {finding.code for finding in found}
        return "cpu-build" in codes, len(found), bool(codes & {"gpu-too-old", "gpu-too-new"})

    return min((_obstacles(problem, (build,)) for build in builds), key=distance)


def _clash(problem: PlanProblem, builds: Sequence[Build], other: FrameworkSpec) -> list[Finding]:
    """Why builds that run alone go with no build of another wish."""
    running = [build for build in builds if runs_alone(problem, build)]
    partners = candidates(problem, other)

    def apart(pair: tuple[Build, Build]) -> tuple[bool, bool]:
        first, second = pair
        return major(first.cuda or "0") != major(second.cuda or "0"), first.source != second.source

    pairs = (pair for pair in sorted(product(running, partners), key=apart) if runs_alone(problem, pair[1]))
    likeliest = list(islice(pairs, _PAIRS_COMPARED))
    closest = (_obstacles(problem, pair) for pair in likeliest if apart(pair) == apart(likeliest[0]))
    return min(closest, key=len, default=[])


def passed_over(problem: PlanProblem, choice: Choice) -> Iterator[PassedOver]:
    """Newer releases of the first framework; the others only follow it."""
    wish, *others = problem.request.frameworks
    chosen = parse_version(choice.stack.builds[0].version)
    newer = [build for build in problem.offered(wish) if parse_version(build.version) > chosen]
    explained = []
    for version, group in groupby(newer, key=lambda build: build.version):
        builds = list(group)
        # A patch release that exists for CPUs alone would only split the story of those around it.
        if (
            problem.host.gpus
            and not any(b.cuda for b in builds)
            and any(b.cuda for b in newer[: newer.index(builds[0])])
        ):
            continue
        reasons = _closest(problem, builds) or next(filter(None, (_clash(problem, builds, o) for o in others)), [])
        if not reasons and not problem.host.gpus:
            reasons = [Finding("cpu-build", "info", "without a GPU, conda-forge's and other CPU-only builds go first.")]
        reasons = reasons or [Finding("package-conflict", "error", "no set of the other frameworks goes with them.")]
        explained.append((version, reasons))
    for _, run in groupby(explained, key=lambda item: [finding.code for finding in item[1]]):
        items = list(run)
        yield PassedOver(wish.framework, tuple(version for version, _ in items), tuple(items[-1][1]))


def _nothing_offered(problem: PlanProblem, wish: FrameworkSpec) -> Finding:
    request, platform = problem.request, problem.host.platform
    if problem.facts.framework(wish.framework).gpu_only and not problem.host.gpus:
        fix = "Describe the GPU with --gpu NAME --driver VERSION, or --host FILE."
        return Finding("cpu-unsupported", "error", f"{wish.framework} cannot run without an NVIDIA GPU.", fix)
    everything = problem.facts.framework(wish.framework).builds
    released = [build for build in everything if wish.accepts(build.version)]
    if not released:
        newest = max((build.version for build in everything), key=parse_version, default="none")
        return Finding(UNKNOWN, "warning", f"The database has no release {wish}; its newest is {newest}.")
    here = [build for build in released if build.platform == platform and not build.yanked]
    if not here:
        problem_text = "was withdrawn by its publisher" if all(b.yanked for b in released) else "has no build"
        return Finding("platform-unsupported", "error", f"{wish} {problem_text} for {platform}.")
    sourced = [build for build in here if build.source in request.sources]
    if not sourced:
        sources = ", ".join(sorted({build.source for build in here}))
        message = f"{wish} for {platform} comes from {sources}, not from {', '.join(request.sources)}."
        return Finding("platform-unsupported", "error", message)
    if (
        wish.variant
        and (variant := next((b for b in here if b.variant == wish.variant), None))
        and variant not in sourced
    ):
        message = f"{wish} comes from the {variant.source} source, which is not among {', '.join(request.sources)}."
        return Finding("platform-unsupported", "error", message)
    cudas = ", ".join(sorted({build.cuda for build in sourced if build.cuda}, key=parse_version))
    asked = f"CUDA {request.cuda}" if request.cuda else wish.variant
    offer = f"only for CUDA {cudas}" if cudas else "only for the CPU"
    return Finding("cuda-mismatch", "error", f"{', '.join(request.sources)}: {wish} is not built for {asked}, {offer}.")


def conflict(problem: PlanProblem) -> list[Finding]:
    """The facts that leave a request without a solution: about one wish if possible, else about a pair."""

    def solvable(*wishes: FrameworkSpec) -> bool:
        return any(choices(replace(problem, request=replace(problem.request, frameworks=wishes))))

    wishes = problem.request.frameworks
    for wish in wishes:
        if not (offered := problem.offered(wish)):
            return [_nothing_offered(problem, wish)]
        if not solvable(wish):
            message = f"{', '.join(problem.request.sources)} has no CPU build of {wish}."
            first, *rest = _closest(problem, offered) or [Finding("platform-unsupported", "error", message)]
            if len({build.version for build in offered}) > 1:
                first = replace(first, message=f"No release of {wish} fits. The closest: {first.message}")
            return [first, *rest]
    for one, other in combinations(wishes, 2):
        if not solvable(one, other):
            together = Finding("package-conflict", "error", f"No builds of {one} and {other} go together here.")
            return [together, *_clash(problem, problem.offered(one), other)]
    return [Finding("package-conflict", "error", f"No builds of {', '.join(map(str, wishes))} all go together here.")]
