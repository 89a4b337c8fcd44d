"""The builds that an installer could take for one framework, in the order in which it would try them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, parse_version
from gpuenv._core.request import Request
from gpuenv._formats.readers import Entry, Manifest
from gpuenv._formats.readers.requested import RequestedFramework, stem

CHANNEL = "conda-forge"
CPU_SWITCH = "cpuonly"
TOOLKITS = ("cuda-version", "cudatoolkit", "pytorch-cuda", "cuda-toolkit", "cuda-cudart", "cuda")
_PLAIN_ORDER = ("pypi", "nvidia", "pytorch", "conda", "nuget")
# A variant's folder on PyTorch's index or a mirror of it, or the page of links that holds every variant.
_FOLDER = re.compile(r"/(?:(nightly|test)/)?(cpu|cu\d+|rocm[\d.]*|xpu)(?:/|$)|/(?:torch_stable|torch_nightly)\.html$")
_WHEEL_SYSTEMS = {"linux": "linux", "win": "win", "osx": "macosx"}


@dataclass(frozen=True)
class Candidate:
    wanted: RequestedFramework
    builds: tuple[Build, ...] = ()
    findings: tuple[Finding, ...] = ()
    # Nothing says which of a release's builds is meant.
    is_open: bool = False


def _unknown(wanted: RequestedFramework, message: str, fix: str | None = None) -> Candidate:
    return Candidate(wanted, findings=(Finding(UNKNOWN, "warning", message, fix),))


def _cpu_only(wanted: RequestedFramework, host: Host, cause: str = "") -> Candidate:
    if not host.gpus:
        return _unknown(wanted, f"The database has no CPU build that matches {wanted.label}.")
    return Candidate(wanted, findings=(Finding("cpu-build", "error", f"{wanted.label} is a CPU-only build{cause}."),))


def _newest_first(builds: Iterable[Build], *, cuda: bool = True) -> tuple[Build, ...]:
    def rank(build: Build) -> tuple[object, ...]:
        return parse_version(build.version), bool(build.cuda) == cuda, parse_version(build.cuda or "0")

    return tuple(sorted(builds, key=rank, reverse=True))


def _nothing(wanted: RequestedFramework, host: Host, sources: Sequence[str]) -> Candidate:
    """PyPI is measured for every platform. What the database has of other sources is partial."""
    known = wanted.framework.builds
    released = [build for build in known if wanted.accepts(build.version)]
    if not released:
        newest = max((build.version for build in known), key=parse_version, default="none")
        return _unknown(wanted, f"The database has no release that matches {wanted.label}; its newest is {newest}.")
    wheels = [build for build in released if build.source == "pypi"]
    if "pypi" in sources and wheels and not wanted.variant and all(b.platform != host.platform for b in wheels):
        message = f"PyPI has no build of {wanted.label} for {host.platform}."
        return Candidate(wanted, findings=(Finding("platform-unsupported", "error", message),))
    return _unknown(
        wanted, f"The database has no build of {wanted.label} for {host.platform} from {' or '.join(sources)}."
    )


def _here(wanted: RequestedFramework, host: Host) -> list[Build]:
    return [b for b in wanted.framework.builds if b.platform == host.platform and wanted.accepts(b.version)]


def _for_cuda(offer: Candidate, request: Request) -> Candidate:
    builds = tuple(build for build in offer.builds if request.accepts_cuda(build.cuda))
    if builds or not offer.builds:
        return replace(offer, builds=builds)
    cudas = ", ".join(sorted({build.cuda for build in offer.builds if build.cuda}, key=parse_version))
    offered = f"only for CUDA {cudas}" if cudas else "only for the CPU"
    message = f"{offer.wanted.label} is not built for CUDA {request.cuda}, {offered}."
    return Candidate(offer.wanted, findings=(Finding("cuda-mismatch", "error", message),))


def _named(wanted: RequestedFramework, earlier: Sequence[Candidate], request: Request, host: Host) -> Candidate:
    """From the first source that has it, PyPI before all. A companion follows the framework that it extends."""
    builds = [b for b in _here(wanted, host) if b.source in request.sources and wanted.variant in (None, b.variant)]
    if not builds:
        return _nothing(wanted, host, request.sources)
    offer = _for_cuda(Candidate(wanted, _newest_first(builds, cuda=bool(host.gpus)), is_open=True), request)
    base = [o.builds[0].source for o in earlier if o.builds and o.wanted.framework.name == wanted.framework.base]
    source = next((s for s in (*base, *_PLAIN_ORDER) if any(build.source == s for build in offer.builds)), None)
    return replace(offer, builds=tuple(build for build in offer.builds if build.source == source))


def _by_package(wanted: RequestedFramework, builds: Sequence[Build], host: Host) -> Candidate:
    """Narrow wheels by the names and extras that were asked for: one framework goes by several."""
    names, majors = {entry.name for entry in wanted.entries}, wanted.cuda_majors
    wheels = [build for build in wanted.framework.builds if build.source not in ("conda", "nuget")]
    with_cuda = {canonicalize_name(build.package) for build in wheels if build.cuda}
    without = {canonicalize_name(build.package) for build in wheels} - with_cuda
    holders = sorted(name for name in names & with_cuda)
    rivals = [name for name in names if name not in with_cuda and stem(name) in map(stem, holders)]
    findings = []
    if len(majors) > 1 or (len(holders) > 1 and majors) or (holders and rivals and "cpu" in wanted.devices):
        listed = " and ".join(sorted({*holders, *rivals}) or [f"CUDA {line}" for line in sorted(majors)])
        findings.append(Finding("package-conflict", "error", f"{listed} would overwrite each other's files."))
    elif holders and (twins := sorted(set(rivals) & without)):
        message = f"{holders[0]} and the CPU-only {twins[0]} would overwrite each other's files."
        findings.append(Finding("package-conflict", "error", message, f"Remove {twins[0]}."))

    if holders and not (majors and all(stem(name) == wanted.framework.name for name in holders)):
        offer = _held_by(wanted, holders, builds)
        return replace(offer, findings=(*findings, *offer.findings))
    if majors:
        return Candidate(wanted, tuple(b for b in builds if b.cuda and major(b.cuda) in majors), tuple(findings))
    if any("cuda" in extra for entry in wanted.entries for extra in entry.extras) and "cpu" not in wanted.devices:
        return Candidate(wanted, tuple(build for build in builds if build.cuda), is_open=True)
    if "cpu" not in wanted.devices and not without:
        fix = f"Name a package for one CUDA, such as {max(with_cuda, default=wanted.framework.name)}."
        return _unknown(wanted, f"{wanted.label} is not a package whose builds are known.", fix)
    chosen = [build for build in builds if canonicalize_name(build.package) in (names if wanted.devices else without)]
    return Candidate(wanted, tuple(chosen)) if chosen else _cpu_only(wanted, host)


def _held_by(wanted: RequestedFramework, holders: Sequence[str], builds: Sequence[Build]) -> Candidate:
    """A package that held the code in some releases may stand for another package in the rest."""
    own = [build for build in builds if canonicalize_name(build.package) in holders]
    last = max((parse_version(build.version) for build in own), default=parse_version("0"))
    later = [build for build in builds if build.cuda and parse_version(build.version) > last]
    if behind := [build for build in later if build.package.startswith(f"{holders[0]}-cu")]:
        return Candidate(wanted, (*own, *behind), is_open=True)
    if alike := [build for build in later if build.package in map(stem, holders)]:
        message = f"The database does not know {wanted.label}, so {alike[0].package} is judged in its place."
        return Candidate(wanted, (*own, *alike), (Finding(UNKNOWN, "warning", message),))
    return Candidate(wanted, tuple(own))


def _folder(address: str) -> str | None:
    """The variant that an index serves, "*" for the page that has them all, or None for any other index."""
    found = _FOLDER.search(address.lower())
    return ("/".join(filter(None, found.groups())) or "*") if found else None


def _wheel_file(entry: Entry, builds: Sequence[Build], host: Host) -> list[Build] | Finding:
    """A wheel given by address serves one platform, and most often one Python."""
    python, _, platform = (entry.url or "").partition("#")[0].removesuffix(".whl").split("-")[-3:]
    is_arm = host.platform.endswith(("aarch64", "arm64"))
    wrong_machine = "universal" not in platform and is_arm != bool(re.search("aarch64|arm64", platform))
    if platform != "any" and (_WHEEL_SYSTEMS[host.system] not in platform or wrong_machine):
        message = f"The {entry.name} wheel ({entry.where}) is for {platform}, not {host.platform}."
        return Finding("platform-unsupported", "error", message)
    if platform.startswith("linux") and not entry.local and not _folder(entry.url or ""):
        return Finding(UNKNOWN, "warning", f"The {entry.name} wheel ({entry.where}) is not one that PyPI offers.")
    tag = re.fullmatch(r"cp(\d)(\d+)", python) if "-abi3-" not in (entry.url or "") else None
    return [replace(build, pythons=(f"{tag[1]}.{tag[2]}",)) if tag else build for build in builds]


def _pip(wanted: RequestedFramework, manifest: Manifest, request: Request, host: Host) -> Candidate:
    source = next((entry for entry in wanted.entries if entry.is_source), None)
    # A front package may be a source stub around the wheel that holds the code.
    holders = {canonicalize_name(build.package) for build in wanted.framework.builds}
    if source and not any(entry.name in holders and not entry.is_source for entry in wanted.entries):
        return _unknown(wanted, f"{source.text} ({source.where}) is source code, so its GPU code is not known.")
    own = [address for entry in wanted.entries if (address := entry.url or entry.origin)]
    name, has_folders = wanted.framework.name, any(build.source == "pytorch" for build in wanted.framework.builds)
    first = [address for address in manifest.first_indexes if has_folders or not _folder(address)]
    sole = own[:1] or first[:1]
    indexes = sole or [manifest.index or "", *manifest.extra_indexes]
    addresses = [*indexes, *(() if sole else manifest.links)]
    for address in indexes if not any(entry.url for entry in wanted.entries) and not manifest.complete else ():
        if not _folder(address) and re.search(rf"[^/]/{re.escape(name)}[-_]", address):
            return _unknown(wanted, f"{wanted.label} may come from {address}, whose builds are not known.")
    folders = {folder for address in addresses if (folder := _folder(address))}
    has_pypi = not all(map(_folder, indexes))
    if not has_pypi and not has_folders:
        return _unknown(wanted, f"{wanted.label} is sought only at {indexes[0]}, whose builds of it are not known.")
    folders, findings = folders if has_folders else set(), []
    if wanted.variant:
        is_frozen = manifest.kind != "environment.yml" and all(entry.pin for entry in manifest.entries if entry.name)
        if has_folders and not {wanted.variant, "*"} & folders and not own and not manifest.complete:
            message = f"PyPI does not have {wanted.label}, and the file names no index that does."
            fix = f"Give pip the {wanted.variant} folder of PyTorch's index with --extra-index-url."
            findings.append(Finding("index-missing", "info" if is_frozen else "warning", message, fix))
        folders, has_pypi = {wanted.variant}, False
    elif has_folders and not folders and "pypi" not in request.sources and "pytorch" in request.sources:
        return replace(_named(wanted, (), replace(request, sources=("pytorch",)), host), is_open=True)
    elif foreign := sorted(folder for folder in folders if not re.fullmatch(r"cpu|cu\d+", folder)):
        where = "a page that lists every variant" if foreign[0] == "*" else f"the folder {foreign[0]}"
        fix = "Name the build, as in ==2.7.1+cu126."
        return _unknown(wanted, f"{wanted.label} may come from {where}; which build that gives is not known.", fix)

    builds = [
        build
        for build in _here(wanted, host)
        if (build.variant in folders if build.source == "pytorch" else has_pypi and build.source in ("pypi", "nvidia"))
    ]
    offer = _by_package(wanted, builds, host)
    # pip takes the highest version of any index, and a local version is higher than the plain one.
    builds = sorted(
        _newest_first(offer.builds), key=lambda b: (parse_version(b.version), b.variant or ""), reverse=True
    )
    for entry in (entry for entry in wanted.entries if entry.url):
        narrowed = _wheel_file(entry, builds, host)
        if isinstance(narrowed, Finding):
            return Candidate(wanted, findings=(narrowed,))
        builds = narrowed
    if builds or offer.findings:
        return replace(offer, builds=tuple(builds), findings=(*offer.findings, *findings))
    if folders == {"cpu"} and not has_pypi:
        return _cpu_only(wanted, host)
    return _nothing(wanted, host, ["pypi"] * has_pypi + ["pytorch"] * bool(folders))


def toolkit_pin(entries: Sequence[Entry]) -> Entry | None:
    """The conda package that fixes the environment's CUDA."""
    pins = {entry.name: entry for entry in entries if entry.manager == "conda" and entry.versions not in ((), ("",))}
    return next((pins[name] for name in TOOLKITS if name in pins), None)


def _beside_toolkit(build: Build, pin: Entry) -> bool:
    """A conda build accepts later minors of its CUDA, where the major has minor-version compatibility at all."""
    built = parse_version(build.cuda or "0")
    stated = re.findall(r"\d+\.\d+(?:\.\d+)?", ",".join(pin.versions))
    tried = [*stated, *(f"{built.major}.{minor}" for minor in range(built.minor, 30))]
    return any(pin.accepts(v) and major(v) == built.major and parse_version(v) >= built for v in tried)


def _conda(wanted: RequestedFramework, manifest: Manifest, host: Host) -> Candidate:
    strings = [entry.build for entry in wanted.entries if entry.build and entry.build != "*"]
    switched = any(entry.name == CPU_SWITCH for entry in manifest.entries)
    is_cpu = "cpu" in wanted.devices or any("cpu" in text and "cuda" not in text for text in strings)
    channel = next((entry.origin for entry in wanted.entries if entry.origin), None) or next(
        iter(manifest.channels), None
    )
    has_switch = any(build.source == "pytorch" for build in wanted.framework.builds)  # the same publisher's channel
    if switched and has_switch:
        return _cpu_only(wanted, host, f", because of {CPU_SWITCH}")
    if channel not in (None, CHANNEL):
        message = f"{wanted.label} would come from the channel {channel}; only {CHANNEL}'s builds are known."
        fix = "`gpuenv create --file` makes this environment from builds that are known."
        return _cpu_only(wanted, host) if is_cpu else _unknown(wanted, message, fix)
    builds = [build for build in _here(wanted, host) if build.source == "conda"]
    for entry in (entry for entry in wanted.entries if entry.build):
        text = entry.build or "*"
        if entry.name in {build.package for build in builds} or re.search("cpu|cuda", text):
            builds = [b for b in builds if fnmatchcase(text, b.variant or "*") or fnmatchcase(b.variant or "", text)]
    if wanted.devices:
        builds = [build for build in builds if bool(build.cuda) != is_cpu]
    if not builds:
        return _cpu_only(wanted, host) if is_cpu else _nothing(wanted, host, [CHANNEL])
    findings = []
    if channel is None and not strings:
        message = f"No channel is named, so {wanted.label} is taken to come from {CHANNEL}."
        findings.append(Finding("channel-assumed", "warning", message, f"List {CHANNEL} first under channels."))
    if pin := toolkit_pin(manifest.entries):
        fitting = [build for build in builds if not build.cuda or _beside_toolkit(build, pin)]
        if not fitting:
            message = f"{wanted.label} is built for CUDA {builds[0].cuda}, which rules out {pin.text} ({pin.where})."
            findings.append(Finding("cuda-mismatch", "error", message))
        builds = fitting or builds
    # In a listing, the solver has already chosen among the builds that share a build string.
    is_open = bool(strings) and not pin and not any("*" in text for text in strings)
    return Candidate(wanted, _newest_first(builds, cuda=bool(host.gpus)), tuple(findings), is_open)


def _agreeing(wanted: RequestedFramework) -> tuple[RequestedFramework, tuple[Finding, ...]]:
    """A front package may be a release ahead of the one that holds the code, as jax is of jaxlib at times."""
    packages = {canonicalize_name(build.package) for build in wanted.framework.builds}
    pins = {(entry.name, parse_version(entry.pin)) for entry in (*wanted.entries, *wanted.limits) if entry.pin}
    if len({version for _, version in pins}) < 2:
        return wanted, ()
    listed = " and ".join(f"{e.text} ({e.where})" for e in (*wanted.entries, *wanted.limits) if e.pin)
    if len({version for name, version in pins if name in packages}) != 1:
        return wanted, (Finding("package-conflict", "error", f"{listed} contradict each other."),)
    entries = tuple(e if e.name in packages else replace(e, versions=("",)) for e in wanted.entries)
    return replace(wanted, entries=entries), (Finding(UNKNOWN, "warning", f"It is not known if {listed} go together."),)


def offers_for(
    wanted: Sequence[RequestedFramework], manifest: Manifest, request: Request, host: Host
) -> list[Candidate]:
    offers: list[Candidate] = []
    for one in wanted:
        one, findings = _agreeing(one)
        if findings and findings[0].severity == "error":
            offer = Candidate(one)
        elif one.manager is None:
            offer = _named(one, offers, request, host)
        else:
            offer = _conda(one, manifest, host) if one.manager == "conda" else _pip(one, manifest, request, host)
            offer = _for_cuda(offer, request)
        offers.append(replace(offer, findings=(*findings, *offer.findings)))
    return offers
