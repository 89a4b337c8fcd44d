"""What the flags and the text together say about the machine and the builds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from packaging.utils import canonicalize_name

from gpuenv._catalog.database import Database
from gpuenv._core.model import SOURCES, Build, Capability, CodeTarget, Gpu, Host, parse_version
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._doctor.logs.catalog import Catalog
from gpuenv._doctor.logs.text import WRAP, Log
from gpuenv._host.nvidia.gpu_names import with_capability
from gpuenv._host.nvidia.pasted_output import read_transcript

_OF_BUILD = ("version", "variant", "build_cuda", "archs")
_OF_HOST = ("driver", "glibc", "system_cuda", "system_cudnn")
# Only with its brand: a bare "T4" or "A10" may be anything.
_CARD = re.compile(
    r"(?<![a-z0-9])(?:(?:quadro )?(?:rtx|gtx) ?(?:pro )?a?\d{3,4}(?: ?(?:ti|super|ada))?"
    r"|(?:tesla|quadro|nvidia) [a-z]{1,2}\d{1,4}s?|titan (?:rtx|xp|v))(?![a-z0-9])",
    re.IGNORECASE | re.ASCII,
)
_LISTED = re.compile(r"([A-Za-z][\w-]{1,40}) +(\d{1,3}\.\d{1,3}\.\d{1,3})(?:\+(cpu|cu\d{2,3}))?(?:\s|$)")


def _known(values: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}


@dataclass(frozen=True)
class LogContext:
    """Flags outrank the text, and the text outranks what was only assumed."""

    database: Database
    host: Host
    request: Request
    values: Mapping[str, str]  # about the machine
    stated: Mapping[str, Mapping[str, str]]  # about each framework's build
    mentions: tuple[tuple[int, str], ...]  # the lines that speak of a framework, in order

    def framework_at(self, line: int) -> str | None:
        """Whose error stands at a line: the last framework that the text named, of those asked about."""
        wished = [wish.framework for wish in self.request.frameworks]
        named = [(at, name) for at, name in self.mentions if not wished or name in wished or at == line]
        earlier = [name for at, name in named if at <= line]
        return earlier[-1] if earlier else named[0][1] if named else next(iter(wished), None)

    def wish(self, framework: str) -> FrameworkSpec:
        wish = next((wish for wish in self.request.frameworks if wish.framework == framework), FrameworkSpec(framework))
        stated = self.stated.get(framework, {})
        if "version" not in stated or not wish.accepts(stated["version"]):
            return wish
        return FrameworkSpec(framework, f"=={stated['version']}.*", wish.variant or stated.get("variant"))

    def builds(self, framework: str) -> list[Build]:
        """The builds that the program may have been, likeliest first. None unless its release is known."""
        wish, stated = self.wish(framework), self.stated.get(framework, {})
        if not wish.specifier.startswith("=="):
            return []
        cuda = self.request.cuda or stated.get("build_cuda")
        sources = (self.values["source"],) if "source" in self.values else self.request.sources
        builds = [
            build
            for build in self.database.framework(framework).builds
            if wish.accepts(build.version)
            if build.platform == self.host.platform and build.source in sources
            if replace(self.request, cuda=cuda).accepts_cuda(build.cuda)
            # A wheel from PyPI reports the same local version as its twin on the publisher's index.
            if wish.variant in (None, build.variant) or (build.source == "pypi" and _variant(build) == wish.variant)
        ]
        if len({parse_version(build.version).release[:2] for build in builds}) > 1:
            return []
        builds.sort(key=lambda build: parse_version(build.version), reverse=True)
        return sorted(
            builds, key=lambda b: (b.cuda is None, b.source != "pypi", b.source == "conda", SOURCES.index(b.source))
        )

    def targets(self, framework: str) -> frozenset[CodeTarget]:
        """The GPU code that the text itself lists for a build."""
        words = re.findall(r"(sm|compute)_([1-9]\d\d?[af]?)", self.stated.get(framework, {}).get("archs", "").lower())
        return frozenset(CodeTarget.parse(number if kind == "sm" else f"ptx{number}") for kind, number in words)

    def about(self, framework: str | None) -> dict[str, str]:
        """The fields that hold for any message of a framework."""
        values = dict(self.values)
        if framework:
            builds = self.builds(framework)
            # Of several possible builds, only what they agree on is known.
            alike = {
                "version": {build.version for build in builds},
                "build_cuda": {build.cuda for build in builds if build.cuda},
                "build_cudnn": {(build.cudnn or "").removeprefix("==") for build in builds if build.cuda},
            }
            values |= {"framework": framework, **self.stated.get(framework, {})}
            values |= {name: value for name, found in alike.items() if len(found) == 1 and (value := found.pop())}
        if self.request.cuda and "." in self.request.cuda:
            values["build_cuda"] = self.request.cuda
        return values


def _variant(build: Build) -> str:
    return f"cu{build.cuda.replace('.', '')}" if build.cuda else "cpu"


def _clues(log: Log, catalog: Catalog) -> Iterator[tuple[int, str | None, dict[str, str]]]:
    """In the order of the data, so that the surer wordings come first."""
    for clue in catalog.clues:
        for pattern in clue.patterns:
            for match in pattern.find(log):
                yield match.first, clue.framework, {**clue.values, **match.values}


def _listed(log: Log, database: Database, named: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The releases in a pasted `pip list` or `conda list`, of the frameworks that the log is about."""
    packages = {
        package: name
        for name in named
        for package in (name, *database.framework(name).names("pypi"), *database.framework(name).names("conda"))
    }
    for line in log.lines if packages else ():
        if (row := _LISTED.match(line)) and (framework := packages.get(canonicalize_name(row[1]))):
            yield framework, _known({"version": row[2], "variant": row[3]})


def _named_gpus(log: Log, database: Database) -> list[Gpu]:
    """A card that the text names in passing. Where it names different kinds, it does not say which one failed."""
    names = dict.fromkeys(islice((name for line in log.lines for name in _CARD.findall(line)), 200))
    gpus = [gpu for name in names if (gpu := _gpu({"gpu": name}, database))]
    return gpus[:1] if len({gpu.capability for gpu in gpus}) == 1 else []


def _gpu(values: Mapping[str, str], database: Database) -> Gpu | None:
    name = " ".join(values.get("gpu", "").split()) or None
    capability = Capability.parse(values["capability"]) if "capability" in values else None
    gpu = with_capability(database, Gpu(name, capability))
    return gpu if gpu.capability else None


def _host(given: Host | None, told: Mapping[str, str], gpus: list[Gpu], database: Database) -> Host:
    host = given or Host("linux-64", assumed=("platform",))
    known = {name: None if name in host.assumed else getattr(host, name) for name in ("platform", *_OF_HOST)}
    found = {name: value or told.get(name) for name, value in known.items()}
    platform = found["platform"] or host.platform
    named = {gpu.capability for gpu in gpus if gpu.name}
    host = replace(
        host,
        platform=platform,
        glibc=found["glibc"] or database.defaults.glibc if platform.startswith("linux") else None,
        driver=found["driver"],
        system_cuda=found["system_cuda"],
        system_cudnn=found["system_cudnn"],
        gpus=host.gpus or tuple(dict.fromkeys(gpu for gpu in gpus if gpu.name or gpu.capability not in named)),
        assumed=tuple(name for name in ("platform", "glibc") if not found[name]),
    )
    native = database.cuda.native(host.driver, host.system) if host.driver else None
    own = host.cuda if known["driver"] else told.get("driver_cuda")
    return replace(host, cuda=own or (native.version if native else None))


def _host_values(host: Host) -> dict[str, str]:
    values = {name: getattr(host, name) for name in _OF_HOST if name not in host.assumed}
    values |= {"driver_cuda": host.cuda, "system": None if "platform" in host.assumed else host.system}
    if len({gpu.capability for gpu in host.gpus}) == 1 and (capability := host.gpus[0].capability):
        values |= {"gpu": str(host.gpus[0]), "capability": str(capability)}
    return _known(values)


def _pasted(log: Log, database: Database) -> tuple[dict[str, str], list[Gpu]]:
    """What the output of nvidia-smi or collect_env in the text says."""
    if "nvidia-smi" not in log.squashed and "pytorchversion:" not in log.squashed:
        return {}, []
    for host in read_transcript("\n".join(log.lines).replace(WRAP, ""), "linux-64", database):
        if host.driver or any(gpu.capability for gpu in host.gpus):
            values = {name: getattr(host, name) for name in ("platform", *_OF_HOST) if name not in host.assumed}
            return _known({**values, "driver_cuda": host.cuda}), [gpu for gpu in host.gpus if gpu.capability]
    return {}, []


def read_scene(
    log: Log, host: Host | None, request: Request | None, catalog: Catalog, database: Database
) -> LogContext:
    told, gpus = _pasted(log, database)
    stated: dict[str, dict[str, str]] = {}
    mentions = []
    for line, framework, values in _clues(log, catalog):
        if gpu := _gpu(values, database):
            gpus.append(gpu)
        if framework:
            mentions.append((line, framework))
            own = {name: value for name, value in values.items() if name in _OF_BUILD}
            before = stated.get(framework, {})
            # A log may name several releases. What it says of the others is not about this one.
            if before.get("version", own.get("version")) == own.get("version", before.get("version")):
                stated[framework] = own | before
        told = values | told
    request = request or Request(())
    named = {*stated, *(wish.framework for wish in request.frameworks)}
    for framework, release in _listed(log, database, named):
        if "version" not in stated.get(framework, {}):
            stated[framework] = release | stated.get(framework, {})
    merged = _host(host, told, gpus or _named_gpus(log, database), database)
    values = _host_values(merged)
    python = request.python if re.fullmatch(r"\d\.\d+", request.python or "") else told.get("python")
    source = request.sources[0] if len(request.sources) == 1 else told.get("source")
    values |= {name: value for name, value in (("python", python), ("source", source)) if value}
    values |= {name: told[name] for name in ("cudnn",) if name in told}
    return LogContext(database, merged, request, values, stated, tuple(sorted(mentions)))
