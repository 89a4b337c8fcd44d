"""An offer: the builds that an installer could take for one framework, or the reason why there are none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuenv._core.model import UNKNOWN, Build, Finding, Host, parse_version
from gpuenv._core.plan.explain import offered_cudas
from gpuenv._core.request import Request
from gpuenv._formats.readers.requested import RequestedFramework

# Where a framework that is named without a file comes from: the first of these sources that has it.
_SOURCE_ORDER = ("pypi", "nvidia", "pytorch", "conda", "nuget")


@dataclass(frozen=True)
class Offer:
    """The builds for one requested framework, in the order in which an installer would try them."""

    wanted: RequestedFramework
    builds: tuple[Build, ...] = ()
    findings: tuple[Finding, ...] = ()
    is_ambiguous: bool = False  # nothing says which of a release's builds is meant

    @property
    def is_cpu_only(self) -> bool:
        """Tell whether it was refused as a CPU build."""
        return any(finding.code == "cpu-build" for finding in self.findings)


def is_exact(wanted: RequestedFramework) -> bool:
    """Tell whether a framework is pinned to one release."""
    return any(entry.pin for entry in wanted.entries) or bool(re.fullmatch(r"===?[^*,]+", wanted.spec.specifier))


def matching_builds(wanted: RequestedFramework, host: Host) -> list[Build]:
    """Return the builds of the requested releases for a host's platform, from any source."""
    builds = wanted.framework.builds
    return [build for build in builds if build.platform == host.platform and wanted.accepts(build.version)]


def newest_first(builds: Iterable[Build], *, prefer_cpu: bool = False) -> tuple[Build, ...]:
    """Sort builds by release, then by whether they are for the preferred device, then by CUDA."""

    def rank(build: Build) -> tuple[object, ...]:
        return parse_version(build.version), build.is_cpu == prefer_cpu, build.cuda_order

    return tuple(sorted(builds, key=rank, reverse=True))


def named_offer(wanted: RequestedFramework, request: Request, host: Host, base_source: str | None = None) -> Offer:
    """Return the offer for a framework that is named by itself, with no package or index.

    It comes from the first source that has it. A companion tries `base_source` first, that of the framework it extends.
    """
    builds = [
        build
        for build in matching_builds(wanted, host)
        if build.source in request.sources and wanted.variant in (None, build.variant)
    ]
    if not builds:
        return no_build_offer(wanted, host, request.sources)
    offer = Offer(wanted, newest_first(builds, prefer_cpu=not host.gpus), is_ambiguous=True)
    offer = for_requested_cuda(offer, request)
    sources = {build.source for build in offer.builds}
    source = next((source for source in (base_source, *_SOURCE_ORDER) if source in sources), None)
    return replace(offer, builds=tuple(build for build in offer.builds if build.source == source))


def for_requested_cuda(offer: Offer, request: Request) -> Offer:
    """Narrow an offer to the builds for the request's `--cuda`, or refuse it if that leaves none."""
    builds = tuple(build for build in offer.builds if request.accepts_cuda(build.cuda))
    if builds or not offer.builds:
        return replace(offer, builds=builds)
    message = f"{offer.wanted.label} is not built for CUDA {request.cuda}, {offered_cudas(offer.builds)}."
    return refused_offer(offer.wanted, "cuda-mismatch", message)


def refused_offer(wanted: RequestedFramework, code: str, message: str) -> Offer:
    """Return an offer of nothing, with an error."""
    return Offer(wanted, findings=(Finding(code, "error", message),))


def unknown_offer(wanted: RequestedFramework, message: str, fix: str | None = None) -> Offer:
    """Return an offer of nothing, because the database cannot tell what would be installed."""
    return Offer(wanted, findings=(Finding(UNKNOWN, "warning", message, fix),))


def cpu_only_offer(wanted: RequestedFramework, host: Host, *, because_of: str | None = None) -> Offer:
    """Return the offer for what is surely a CPU build, though the database has no record of it."""
    if not host.gpus:
        return unknown_offer(wanted, f"The database has no CPU build that matches {wanted.label}.")
    cause = f", because of {because_of}" if because_of else ""
    return refused_offer(wanted, "cpu-build", f"{wanted.label} is a CPU-only build{cause}.")


def no_build_offer(wanted: RequestedFramework, host: Host, sources: Sequence[str]) -> Offer:
    """Return the offer for a framework of which the database has no matching build from some sources.

    Only for PyPI is that proof of absence: it is measured for every platform, and the other sources in part.
    """
    known = wanted.framework.builds
    released = [build for build in known if wanted.accepts(build.version)]
    if not released:
        newest = max((build.version for build in known), key=parse_version, default="none")
        message = f"The database has no release that matches {wanted.label}; its newest is {newest}."
        return unknown_offer(wanted, message)
    pypi_platforms = {build.platform for build in released if build.source == "pypi"}
    if "pypi" in sources and not wanted.variant and pypi_platforms and host.platform not in pypi_platforms:
        message = f"PyPI has no build of {wanted.label} for {host.platform}."
        return refused_offer(wanted, "platform-unsupported", message)
    message = f"The database has no build of {wanted.label} for {host.platform} from {' or '.join(sources)}."
    return unknown_offer(wanted, message)
