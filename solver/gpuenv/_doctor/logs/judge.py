"""Ask the compatibility rules why the build that wrote a log fails on its host."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from gpuenv._core.model import Build, Finding, Gpu, Host, major, verdict_of
from gpuenv._core.nvidia.cudnn import choose_cudnn, judge_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.rules import Stack, judge, judge_host, judge_runtime
from gpuenv._doctor.logs.context import LogContext
from gpuenv._doctor.model import UNVERSIONED


@dataclass(frozen=True)
class RulesAnswer:
    """What the rules say about one message."""

    build: Build | None = None  # the one that is taken to have written it
    findings: tuple[Finding, ...] = ()  # those that explain the message, errors first
    is_sound: bool = False  # the build is known, and the rules find that it runs on the host


@dataclass(frozen=True)
class RulesQuestion:
    """Which findings of the rules would explain a message."""

    codes: Collection[str]
    issue_words: Collection[str]  # a known issue explains it if its description has one of these

    def select(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Return the findings that explain the message, errors first."""
        explaining = dict.fromkeys(finding for finding in findings if self._is_explained_by(finding))
        return tuple(sorted(explaining, key=lambda finding: finding.severity != "error"))

    def _is_explained_by(self, finding: Finding) -> bool:
        # A known issue stops being a mere warning once its error is in the log.
        if finding.code == "known-issue":
            return any(words in finding.message.lower() for words in self.issue_words)
        return finding.code in self.codes and finding.severity == "error"


def ask_rules(framework: str | None, question: RulesQuestion, context: LogContext) -> RulesAnswer:
    """Look for an explanation in the host, then in the GPU code that the text lists, then in the possible builds."""
    host = context.host
    builds = context.possible_builds(framework) if framework else []
    if not question.codes:
        return RulesAnswer(build=_only(builds))
    if findings := question.select(judge_host(host, context.database.cuda)):
        return RulesAnswer(findings=findings)
    if framework and (targets := context.listed_targets(framework)):
        listed = Build(
            framework, UNVERSIONED, source="pypi", platform=host.platform, package=framework, code=(targets,)
        )
        if findings := question.select(judge_code(listed, f"This build of {framework}", host, context.database.cuda)):
            return RulesAnswer(build=_only(builds), findings=findings)
        builds = [replace(build, code=(targets,)) for build in builds]
    if "cpu-build" not in question.codes:  # a CPU build is the likeliest one only where it would be the cause
        builds = [build for build in builds if build.cuda]
    return _ask_about_builds(builds, question, context)


def _ask_about_builds(builds: Sequence[Build], question: RulesQuestion, context: LogContext) -> RulesAnswer:
    """Judge each possible build. Since the error did happen, the likeliest one that explains it is the one."""
    judged = [judge_plain_install(build, context) for build in builds]
    explanations = [question.select(findings) for findings in judged]
    for build, findings in zip(builds, explanations, strict=True):
        if not findings:
            continue
        if not all(explanations):
            assumption = f"This takes the build to be {build}; say which with --source and --cuda."
            findings = (replace(findings[0], message=f"{findings[0].message} {assumption}"), *findings[1:])
        return RulesAnswer(build=build, findings=findings)
    all_run = all(verdict_of(findings) in ("works", "caveat") for findings in judged)
    return RulesAnswer(build=_only(builds), is_sound=bool(builds and context.host.gpus) and all_run)


def _only(builds: Sequence[Build]) -> Build | None:
    """Return the build, if there is exactly one."""
    return builds[0] if len(builds) == 1 else None


def judge_plain_install(build: Build, context: LogContext) -> list[Finding]:
    """Judge a build on the log's host, as pip or NuGet would install it."""
    database = context.database
    python = context.values.get("python")
    cudnn = context.values.get("cudnn")
    host = context.host
    if host.system == "linux":  # on Windows a CUDA spans several branches, so the guess might name the wrong driver
        host = with_driver_branch(context)
    _, findings = judge(Stack((build,), python, cudnn), host, database)
    findings += judge_runtime(build, with_some_gpu(host), database, installed=(), python=python)
    if cudnn or not build.cudnn or verdict_of(findings) == "fails":
        return findings
    # The rules pick a cuDNN that runs, but an installer takes the newest.
    if newest := choose_cudnn((build,), replace(host, gpus=()), database):
        for finding in judge_cudnn(newest, build, host, database):
            message = f"{finding.message} A plain install of {build.framework} takes that one."
            findings.append(replace(finding, message=message))
    return findings


def with_driver_branch(context: LogContext) -> Host:
    """Return the log's host. A driver that is known only by its CUDA becomes the branch that came with that CUDA."""
    host = context.host
    toolkit = context.database.cuda.toolkit(host.cuda or "")
    if host.driver or toolkit is None or host.system not in toolkit.driver:
        return host
    return replace(host, driver=str(major(toolkit.driver[host.system])))


def with_some_gpu(host: Host) -> Host:
    """Return the host, with an unidentified GPU if none is known.

    Which libraries a build needs does not depend on the card, but the rules ask only if there is one.
    """
    return replace(host, gpus=host.gpus or (Gpu(None, None),))
