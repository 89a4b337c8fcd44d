"""The wheels that pip could take for a framework, given a file's indexes, package names, extras and addresses."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from gpuenv._core.model import UNKNOWN, Build, Finding, Host, parse_version
from gpuenv._core.request import Request
from gpuenv._formats.readers import Entry, Manifest
from gpuenv._formats.readers.requested import RequestedFramework, without_device
from gpuenv._operations.check.offer import (
    Offer,
    cpu_only_offer,
    matching_builds,
    named_offer,
    newest_first,
    no_build_offer,
    unknown_offer,
)

# The folder of one variant on PyTorch's index or a mirror of it, or the page of links that holds every variant.
_VARIANT_FOLDER = re.compile(
    r"/(?P<folder>(?:nightly/|test/)?(?:cpu|cu\d+|rocm[\d.]*|xpu))(?:/|$)|/(?:torch_stable|torch_nightly)\.html$"
)
_EVERY_VARIANT = "*"
_PLATFORM_TAGS = {"linux": "linux", "win": "win", "osx": "macosx"}  # by system, what its wheels' tags hold


@dataclass(frozen=True)
class _Places:
    """Where pip looks for one framework."""

    indexes: Sequence[str]  # an empty address stands for pip's default
    variants: frozenset[str]  # the folders of PyTorch's index, among the indexes and the pages of links
    has_pypi: bool  # some index is not such a folder, and is taken to serve what PyPI does

    def serve(self, build: Build) -> bool:
        """Tell whether a build is to be had there."""
        if build.source == "pytorch":
            return build.variant in self.variants
        return self.has_pypi and build.source in ("pypi", "nvidia")


def pip_offer(wanted: RequestedFramework, manifest: Manifest, request: Request, host: Host) -> Offer:
    """Return the offer for a framework that a file takes from pip."""
    places = _places_searched(wanted, manifest)
    if unknown := _if_source_code(wanted) or _if_unknown_index(wanted, manifest, places):
        return unknown
    if wanted.variant:
        only_variant = replace(places, variants=frozenset([wanted.variant]), has_pypi=False)
        return _offer_from(only_variant, wanted, host, notes=_judge_missing_index(wanted, manifest, places))
    only_pytorch_allowed = "pytorch" in request.sources and "pypi" not in request.sources
    if only_pytorch_allowed and _is_on_pytorch_index(wanted) and not places.variants:
        return replace(named_offer(wanted, replace(request, sources=("pytorch",)), host), is_ambiguous=True)
    return _if_unknown_variant(wanted, places) or _offer_from(places, wanted, host, notes=())


# ---- Where pip looks


def variant_at(address: str) -> str | None:
    """Return the variant that an index serves, `_EVERY_VARIANT` for the page with all, or None for another index."""
    found = _VARIANT_FOLDER.search(address.lower())
    if found is None:
        return None
    return found["folder"] or _EVERY_VARIANT


def _is_on_pytorch_index(wanted: RequestedFramework) -> bool:
    return any(build.source == "pytorch" for build in wanted.framework.builds)


def _own_addresses(wanted: RequestedFramework) -> list[str]:
    """Return the files and indexes that a framework's own entries name."""
    return [address for entry in wanted.entries if (address := entry.url or entry.origin)]


def _places_searched(wanted: RequestedFramework, manifest: Manifest) -> _Places:
    """Return where a framework is sought: at its own address, else in a first index, else in all of the file's."""
    is_pytorchs = _is_on_pytorch_index(wanted)
    first_indexes = [address for address in manifest.first_indexes if is_pytorchs or not variant_at(address)]
    if preferred := _own_addresses(wanted) or first_indexes:
        indexes = [preferred[0]]
        addresses = indexes
    else:
        indexes = [manifest.index or "", *manifest.extra_indexes]
        addresses = [*indexes, *manifest.links]
    variants: set[str] = set()
    if is_pytorchs:
        variants = {variant for variant in map(variant_at, addresses) if variant}
    return _Places(indexes, frozenset(variants), has_pypi=not all(map(variant_at, indexes)))


def _if_source_code(wanted: RequestedFramework) -> Offer | None:
    """Give up on a framework that is built from source. A front package may be a source stub around a known wheel."""
    holders = {canonicalize_name(build.package) for build in wanted.framework.builds}
    if any(entry.name in holders and not entry.is_source for entry in wanted.entries):
        return None
    for entry in wanted.entries:
        if entry.is_source:
            return unknown_offer(wanted, f"{entry.text} ({entry.where}) is source code, so its GPU code is not known.")
    return None


def _if_unknown_index(wanted: RequestedFramework, manifest: Manifest, places: _Places) -> Offer | None:
    """Give up on a framework that may come from an index with builds of its own, or is sought in the wrong one."""
    names_its_file = manifest.complete or any(entry.url for entry in wanted.entries)
    if not names_its_file:
        # An index that is named after a framework, such as .../onnxruntime-cuda-12/, has other builds than PyPI.
        named_after_it = re.compile(rf"[^/]/{re.escape(wanted.framework.name)}[-_]")
        for address in places.indexes:
            if not variant_at(address) and named_after_it.search(address):
                return unknown_offer(wanted, f"{wanted.label} may come from {address}, whose builds are not known.")
    if not places.has_pypi and not _is_on_pytorch_index(wanted):
        message = f"{wanted.label} is sought only at {places.indexes[0]}, whose builds of it are not known."
        return unknown_offer(wanted, message)
    return None


def _if_unknown_variant(wanted: RequestedFramework, places: _Places) -> Offer | None:
    """Give up on a framework that may come from a folder of nightly builds or for other makers' GPUs."""
    for variant in sorted(places.variants):
        if not re.fullmatch(r"cpu|cu\d+", variant):
            where = "a page that lists every variant" if variant == _EVERY_VARIANT else f"the folder {variant}"
            message = f"{wanted.label} may come from {where}; which build that gives is not known."
            return unknown_offer(wanted, message, "Name the build, as in ==2.7.1+cu126.")
    return None


def _judge_missing_index(wanted: RequestedFramework, manifest: Manifest, places: _Places) -> tuple[Finding, ...]:
    """Report a local version such as +cu126 whose index the file does not name."""
    has_index = wanted.variant in places.variants or _EVERY_VARIANT in places.variants or _own_addresses(wanted)
    if has_index or manifest.complete or not _is_on_pytorch_index(wanted):
        return ()
    # `pip freeze` never names the index, and describes what is installed already.
    is_frozen = manifest.kind != "environment.yml" and all(entry.pin for entry in manifest.entries if entry.name)
    message = f"PyPI does not have {wanted.label}, and the file names no index that does."
    fix = f"Give pip the {wanted.variant} folder of PyTorch's index with --extra-index-url."
    return (Finding("index-missing", "info" if is_frozen else "warning", message, fix),)


# ---- What it finds there


def _offer_from(places: _Places, wanted: RequestedFramework, host: Host, *, notes: tuple[Finding, ...]) -> Offer:
    """Offer the wheels that some places have, in pip's order. `notes` are added if there is anything to judge."""
    served = [build for build in matching_builds(wanted, host) if places.serve(build)]
    offer = _narrowed_by_names(wanted, served, host)
    # pip takes the highest version of any index, and a local version is higher than the plain one.
    builds = list(newest_first(offer.builds))
    builds.sort(key=lambda build: (parse_version(build.version), build.variant or ""), reverse=True)
    for entry in wanted.entries:
        if entry.url:
            if problem := _judge_wheel_file(entry, entry.url, host):
                return Offer(wanted, findings=(problem,))
            builds = _for_wheels_python(builds, entry.url)
    if builds or offer.findings:
        return replace(offer, builds=tuple(builds), findings=(*offer.findings, *notes))
    if places.variants == {"cpu"} and not places.has_pypi:
        return cpu_only_offer(wanted, host)
    sources = []
    if places.has_pypi:
        sources.append("pypi")
    if places.variants:
        sources.append("pytorch")
    return no_build_offer(wanted, host, sources)


def _narrowed_by_names(wanted: RequestedFramework, builds: Sequence[Build], host: Host) -> Offer:
    """Narrow wheels by the packages and extras that were asked for, since one framework goes by several names."""
    cuda_packages, cpu_packages = _package_names(wanted)
    holders = sorted({entry.name for entry in wanted.entries} & cuda_packages)
    conflicts = _judge_overwriting(wanted, holders, cuda_packages, cpu_packages)
    majors = wanted.cuda_majors
    # With an extra such as tensorrt[cuda12], the framework's own name is only a front for the package of that CUDA.
    is_front = majors and all(without_device(name) == wanted.framework.name for name in holders)
    if holders and not is_front:
        offer = _held_by(wanted, holders, builds)
        return replace(offer, findings=(*conflicts, *offer.findings))
    if majors:
        return Offer(wanted, tuple(build for build in builds if build.cuda_major in majors), conflicts)
    return _without_cuda_package(wanted, builds, host)


def _package_names(wanted: RequestedFramework) -> tuple[set[str], set[str]]:
    """Return the names of a framework's wheels that have held CUDA code, and of those that never have."""
    wheels = [build for build in wanted.framework.builds if build.source not in ("conda", "nuget")]
    with_cuda = {str(canonicalize_name(build.package)) for build in wheels if not build.is_cpu}
    return with_cuda, {str(canonicalize_name(build.package)) for build in wheels} - with_cuda


def _judge_overwriting(
    wanted: RequestedFramework, holders: Sequence[str], cuda_packages: Collection[str], cpu_packages: Collection[str]
) -> tuple[Finding, ...]:
    """Report packages of one framework that install the same files. `holders` are those asked for with CUDA code."""
    stems = {without_device(name) for name in holders}
    # Such as onnxruntime beside onnxruntime-gpu.
    twins = sorted({e.name for e in wanted.entries if e.name not in cuda_packages and without_device(e.name) in stems})
    majors = sorted(wanted.cuda_majors)
    if len(majors) > 1 or (len(holders) > 1 and majors) or (twins and "cpu" in wanted.devices):
        names = sorted([*holders, *twins]) or [f"CUDA {number}" for number in majors]
        return (Finding("package-conflict", "error", f"{' and '.join(names)} would overwrite each other's files."),)
    for twin in twins:
        if twin in cpu_packages:
            message = f"{holders[0]} and the CPU-only {twin} would overwrite each other's files."
            return (Finding("package-conflict", "error", message, f"Remove {twin}."),)
    return ()


def _held_by(wanted: RequestedFramework, holders: Sequence[str], builds: Sequence[Build]) -> Offer:
    """Offer the builds of some packages. One that held the code in early releases may stand for another in the rest."""
    own = [build for build in builds if canonicalize_name(build.package) in holders]
    later = [build for build in builds if not build.is_cpu]
    if own:
        last = max(parse_version(build.version) for build in own)
        later = [build for build in later if parse_version(build.version) > last]
    if per_cuda := [build for build in later if build.package.startswith(f"{holders[0]}-cu")]:
        return Offer(wanted, (*own, *per_cuda), is_ambiguous=True)
    stems = {without_device(name) for name in holders}
    if renamed := [build for build in later if build.package in stems]:
        message = f"The database does not know {wanted.label}, so {renamed[0].package} is judged in its place."
        return Offer(wanted, (*own, *renamed), (Finding(UNKNOWN, "warning", message),))
    return Offer(wanted, tuple(own))


def _without_cuda_package(wanted: RequestedFramework, builds: Sequence[Build], host: Host) -> Offer:
    """Offer what a framework gives when no name holds CUDA code or names a CUDA: by its extras, or else a CPU build."""
    cuda_packages, cpu_packages = _package_names(wanted)
    if "cpu" not in wanted.devices:
        if any("cuda" in extra for entry in wanted.entries for extra in entry.extras):
            return Offer(wanted, tuple(build for build in builds if not build.is_cpu), is_ambiguous=True)
        if not cpu_packages:
            fix = f"Name a package for one CUDA, such as {max(cuda_packages, default=wanted.framework.name)}."
            return unknown_offer(wanted, f"{wanted.label} is not a package whose builds are known.", fix)
    names = {entry.name for entry in wanted.entries} if wanted.devices else cpu_packages
    chosen = tuple(build for build in builds if canonicalize_name(build.package) in names)
    return Offer(wanted, chosen) if chosen else cpu_only_offer(wanted, host)


# ---- A wheel that is given by its address


def _wheel_tags(url: str) -> list[str]:
    """Return the Python, ABI and platform tags in a wheel's address."""
    return url.partition("#")[0].removesuffix(".whl").split("-")[-3:]


def _judge_wheel_file(entry: Entry, url: str, host: Host) -> Finding | None:
    """Report a wheel that is for another platform, or that someone other than the publisher must have built."""
    _, _, platform = _wheel_tags(url)
    is_arm_wheel = "aarch64" in platform or "arm64" in platform
    fits_processor = "universal" in platform or is_arm_wheel == host.platform.endswith(("aarch64", "arm64"))
    if platform != "any" and not (_PLATFORM_TAGS[host.system] in platform and fits_processor):
        message = f"The {entry.name} wheel ({entry.where}) is for {platform}, not {host.platform}."
        return Finding("platform-unsupported", "error", message)
    # PyPI takes only manylinux tags, and PyTorch's index marks its wheels with a variant.
    if platform.startswith("linux") and not entry.local and not variant_at(url):
        return Finding(UNKNOWN, "warning", f"The {entry.name} wheel ({entry.where}) is not one that PyPI offers.")
    return None


def _for_wheels_python(builds: list[Build], url: str) -> list[Build]:
    """Limit builds to the one Python that a wheel is for, unless it serves several."""
    python, abi, _ = _wheel_tags(url)
    tag = re.fullmatch(r"cp(\d)(\d+)", python)
    if tag is None or abi == "abi3":
        return builds
    return [replace(build, pythons=(f"{tag[1]}.{tag[2]}",)) for build in builds]
