"""The builds that conda could take for a framework, given a file's channels, build strings and toolkit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from gpuenv._core.model import Build, Finding, Host, major, parse_version
from gpuenv._core.nvidia.package_names import CPU_SWITCH, CUDA_VERSION_PACKAGES
from gpuenv._formats.readers import Entry, Manifest
from gpuenv._formats.readers.requested import RequestedFramework
from gpuenv._operations.check.offer import (
    Offer,
    cpu_only_offer,
    matching_builds,
    newest_first,
    no_build_offer,
    unknown_offer,
)

CHANNEL = "conda-forge"  # the only one whose builds the database has
_MINORS_TRIED = 30  # more than any major of CUDA has had


def conda_offer(wanted: RequestedFramework, manifest: Manifest, host: Host) -> Offer:
    """Return the offer for a framework that a file takes from conda."""
    if _is_switched_to_cpu(wanted, manifest):
        return cpu_only_offer(wanted, host, because_of=CPU_SWITCH)
    build_strings = [entry.build for entry in wanted.entries if entry.build and entry.build != "*"]
    asks_for_cpu = "cpu" in wanted.devices or any("cpu" in text and "cuda" not in text for text in build_strings)
    channel = _first_channel(wanted, manifest)
    is_known_channel = channel in (None, CHANNEL)
    builds = _matching_conda_builds(wanted, host, asks_for_cpu=asks_for_cpu) if is_known_channel else []
    if builds:
        return _offer_of(builds, wanted, manifest, host, build_strings)
    if asks_for_cpu:
        return cpu_only_offer(wanted, host)
    if is_known_channel:
        return no_build_offer(wanted, host, [CHANNEL])
    message = f"{wanted.label} would come from the channel {channel}; only {CHANNEL}'s builds are known."
    return unknown_offer(wanted, message, "`gpuenv create --file` makes this environment from builds that are known.")


def toolkit_pin(entries: Sequence[Entry]) -> Entry | None:
    """Return the conda package that fixes an environment's CUDA, or None."""
    limited = {entry.name: entry for entry in entries if entry.manager == "conda" and any(entry.versions)}
    return next((limited[name] for name in CUDA_VERSION_PACKAGES if name in limited), None)


def _is_switched_to_cpu(wanted: RequestedFramework, manifest: Manifest) -> bool:
    """Tell whether a file has PyTorch's package that selects CPU builds, and the framework is one of PyTorch's."""
    has_switch = any(entry.name == CPU_SWITCH for entry in manifest.entries)
    return has_switch and any(build.source == "pytorch" for build in wanted.framework.builds)


def _first_channel(wanted: RequestedFramework, manifest: Manifest) -> str | None:
    """Return the channel that a framework is bound to, or else the file's first, or None."""
    for entry in wanted.entries:
        if entry.origin:
            return entry.origin
    return manifest.channels[0] if manifest.channels else None


def _matching_conda_builds(wanted: RequestedFramework, host: Host, *, asks_for_cpu: bool) -> list[Build]:
    """Return conda's builds that fit the build strings, and the device in a name such as pytorch-gpu."""
    builds = [build for build in matching_builds(wanted, host) if build.source == "conda"]
    for entry in wanted.entries:
        if not entry.build:
            continue
        # The build string of a metapackage, such as pytorch-gpu, counts only if it names a device.
        if any(build.package == entry.name for build in builds) or re.search("cpu|cuda", entry.build):
            builds = [build for build in builds if _has_build_string(build, entry.build)]
    if wanted.devices:
        builds = [build for build in builds if build.is_cpu == asks_for_cpu]
    return builds


def _has_build_string(build: Build, text: str) -> bool:
    """Tell whether a build's glob and a file's build string, which may be a glob too, can name the same package."""
    return fnmatchcase(text, build.variant or "*") or fnmatchcase(build.variant or "", text)


def _offer_of(
    builds: list[Build], wanted: RequestedFramework, manifest: Manifest, host: Host, build_strings: Sequence[str]
) -> Offer:
    """Offer those of some builds that go with the file's toolkit, and say what is assumed or contradictory."""
    findings = []
    if _first_channel(wanted, manifest) is None and not build_strings:
        message = f"No channel is named, so {wanted.label} is taken to come from {CHANNEL}."
        findings.append(Finding("channel-assumed", "warning", message, f"List {CHANNEL} first under channels."))
    pin = toolkit_pin(manifest.entries)
    if pin:
        fitting = [build for build in builds if _goes_with_toolkit(build, pin)]
        if fitting:
            builds = fitting
        else:
            message = f"{wanted.label} is built for CUDA {builds[0].cuda}, which rules out {pin.text} ({pin.where})."
            findings.append(Finding("cuda-mismatch", "error", message))
    # Exact build strings mean a listing: one of these builds is installed, and only a toolkit's pin can tell which.
    is_listed = bool(build_strings) and not any("*" in text for text in build_strings)
    ordered = newest_first(builds, prefer_cpu=not host.gpus)
    return Offer(wanted, ordered, tuple(findings), is_ambiguous=is_listed and not pin)


def _goes_with_toolkit(build: Build, pin: Entry) -> bool:
    """Tell whether a pin allows a toolkit that a conda build accepts: its own CUDA, or a later minor of that major."""
    if build.cuda is None:
        return True
    built = parse_version(build.cuda)
    # A pin can be tested only against real versions, so try those that it names and every later minor.
    versions = re.findall(r"\d+\.\d+(?:\.\d+)?", ",".join(pin.versions))
    versions += [f"{built.major}.{minor}" for minor in range(built.minor, _MINORS_TRIED)]
    usable = [version for version in versions if major(version) == built.major and parse_version(version) >= built]
    return any(map(pin.accepts, usable))
