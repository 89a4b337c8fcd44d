"""cuDNN has a GPU floor of its own, and most frameworks accept releases that have dropped older cards."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from packaging.specifiers import SpecifierSet

from gpuenv._core.facts import Facts
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, matches, parse_version, patch_level, verdict_of
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements

CUDNN = "cudnn"


@lru_cache(maxsize=32)
def _releases(platform: str, line: int, facts: Facts) -> list[Build]:
    """The known cuDNN builds for a platform and a CUDA major."""
    return [
        release
        for release in facts.framework(CUDNN).builds
        if release.platform == platform and release.code and major(release.cuda or "0") == line
    ]


def _nearest(version: str, releases: Sequence[Build]) -> Build | None:
    """The known release that speaks for a version: itself, else the closest earlier one of its major."""
    wanted = patch_level(version)
    earlier = [r for r in releases if major(r.version) == wanted[0] and patch_level(r.version) <= wanted]
    return max(earlier, key=lambda r: (r.version == version, parse_version(r.version)), default=None)


def _accepted(user: Build, facts: Facts) -> str:
    return loadable_cudnn(user.cudnn or "") if runtime_requirements(user, facts).toolkit else user.cudnn or ""


def judge_cudnn(version: str, user: Build, host: Host, facts: Facts) -> list[Finding]:
    """Judge one cuDNN release as the library of `user`."""
    if not matches(version, accepted := _accepted(user, facts)):
        message = f"{user.framework} {user.version} needs cuDNN {accepted}, not {version}."
        return [Finding("cudnn-mismatch", "error", message)]
    return list(_judge_release(version, user.platform, major(user.cuda or "0"), host, facts))


@lru_cache(maxsize=1024)
def _judge_release(version: str, platform: str, line: int, host: Host, facts: Facts) -> list[Finding]:
    if not host.gpus:
        return []
    release = _nearest(version, _releases(platform, line, facts))
    findings = list(judge_code(release, f"cuDNN {version}", host, facts.cuda)) if release else []
    # A minor release beyond all that are known may have dropped a GPU, as 9.11 did.
    is_beyond = all(
        patch_level(known.version)[:2] < patch_level(version)[:2] for known in _releases(platform, line, facts)
    )
    if release is None or (is_beyond and verdict_of(findings) != "fails"):
        message = f"It is not known which GPUs cuDNN {version} has code for."
        return [Finding(UNKNOWN, "warning", message, "gpuenv matrix update measures new releases.")]
    return findings


def choose_cudnn(users: Sequence[Build], host: Host, facts: Facts) -> str | None:
    """The newest cuDNN that all the builds accept and that runs; if none runs, the oldest that they accept."""
    wanted = ",".join(sorted({_accepted(user, facts) if users[1:] else user.cudnn or "" for user in users}))
    return _choose(wanted, users[0].platform, major(users[0].cuda or "0"), host, facts)


@lru_cache(maxsize=1024)
def _choose(wanted: str, platform: str, line: int, host: Host, facts: Facts) -> str | None:
    known = _releases(platform, line, facts)
    # Wheels can only take a release that exists as a wheel. A bundled one may be known by its pin alone.
    offered = {r.version for r in known if r.source == "pypi" and not r.yanked}
    named = {clause.version.removesuffix(".*") for clause in SpecifierSet(wanted)}
    for versions in (offered, {r.version for r in known} | named):
        # The text settles the order of equal versions, such as 9 and 9.0.0.
        accepted = sorted((v for v in versions if matches(v, wanted)), key=lambda v: (parse_version(v), v))[::-1]
        for version in accepted:
            if verdict_of(_judge_release(version, platform, line, host, facts)) != "fails":
                return version
    return accepted[-1] if accepted else None


def judge_shared_cudnn(
    builds: Sequence[Build], version: str | None, host: Host, facts: Facts
) -> tuple[str | None, list[Finding]]:
    """Judge the one cuDNN that builds would share: `version`, or else the best there is. Returns it too."""
    users = [build for build in builds if build.cudnn and build.cuda]
    version = version or (choose_cudnn(users, host, facts) if users else None)
    if version:
        return version, [finding for user in users for finding in judge_cudnn(version, user, host, facts)]
    needs = " and ".join(f"{user.framework} {user.version} needs {user.cudnn}" for user in users)
    return None, [Finding("cudnn-mismatch", "error", f"No cuDNN release suits: {needs}.")] if users else []
