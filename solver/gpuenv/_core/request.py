"""What the user asks for, read from the words that they type."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion

from gpuenv._base.errors import InputError
from gpuenv._base.limits import check_spec
from gpuenv._core.conda_spec import parse_conda_spec, split_channel
from gpuenv._core.facts import Facts, Framework
from gpuenv._core.model import SOURCES, canonical_name, matches, parse_version
from gpuenv._core.origins import Origins

# A plan for a framework's name alone must start fast, so what other requests need is imported where it is used.
if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from gpuenv._core.source_location import SourceLocation

INSTALLABLE_SOURCES = tuple(source for source in SOURCES if source != "nuget")
_SOURCE_SPELLINGS = {"conda-forge": "conda", "pip": "pypi", "torch": "pytorch"}
_SPEC = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*)\s*(?:\[[^\]=]*\])?\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class FrameworkSpec:
    """One framework, and which of its releases will do."""

    framework: str
    specifier: str = ""
    variant: str | None = None  # from a local version: torch==2.7.1+cu118

    def accepts(self, version: str) -> bool:
        return matches(version, self.specifier)

    def __str__(self) -> str:
        return self.framework + self.specifier + (f"+{self.variant}" if self.variant else "")


@dataclass(frozen=True)
class Request:
    frameworks: tuple[FrameworkSpec, ...]  # earlier ones have priority for being newest
    python: str | None = None  # as typed: 3.12, 3.12.4 or a range
    cuda: str | None = None  # 12 or 12.6
    cpu: bool = False
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    sources: tuple[str, ...] = INSTALLABLE_SOURCES
    code: tuple[SourceLocation, ...] = ()  # source code that is named by its place
    as_of: str | None = None  # the last day whose packages count, as 2021-01-01
    build_tools: bool = False
    from_source: bool = False
    origins: Origins = field(default_factory=Origins)

    @property
    def default_name(self) -> str:
        return "-".join(wish.framework for wish in self.frameworks)

    def as_flags(self) -> str:
        import shlex

        from gpuenv._base.credentials import set_aside

        pairs = [("--framework", str(wish)) for wish in self.frameworks]
        pairs += [("--python", self.python or ""), ("--cuda", self.cuda or "")]
        pairs += [*(("--with", spec) for spec in self.conda), *(("--pip", spec) for spec in self.pip)]
        pairs += [("-e" if place.editable else "--pip", str(replace(place, editable=False))) for place in self.code]
        pairs += [("--source", source) for source in self.sources if self.sources != INSTALLABLE_SOURCES]
        for binding in self.origins.bindings:
            if binding.index:
                flag = "--find-links" if binding.index.is_flat else "--index"
                pairs.append((flag, f"{binding.name}={binding.index.address}"))
        pairs += [("--as-of", self.as_of or "")]
        switches = {"--cpu": self.cpu, "--build-tools": self.build_tools, "--from-source": self.from_source}
        words = [set_aside(word) for pair in pairs if pair[1] for word in pair]
        return shlex.join([*words, *filter(switches.get, switches)])

    def rebased(self, old: Path, new: Path) -> Request:
        """With its folders, which were named from `old`, named from `new`."""
        code = tuple(sorted({place.rebased(old, new) for place in self.code}, key=str))
        return replace(self, code=code, origins=self.origins.rebased(old, new))

    def accepts_python(self, minor: str) -> bool:
        """Whether some patch release of this minor version meets `--python`."""
        if self.python is None:
            return True
        wanted = _specifier(self.python)
        patches = [f"{minor}.0", f"{minor}.99", *re.findall(rf"(?<![\d.]){re.escape(minor)}\.\d+", wanted)]
        return any(matches(patch, wanted) for patch in patches)

    @property
    def python_specifier(self) -> str:
        return _specifier(self.python or "")

    def accepts_cuda(self, cuda: str | None) -> bool:
        return self.cuda is None or (cuda is not None and matches(cuda, f"=={self.cuda}.*"))


def _specifier(text: str) -> str:
    """Read a PEP 440 specifier, or conda's `=2.7` and bare `2.7`, which mean any 2.7.x."""
    text = re.sub(r"\s+", "", text)
    if loose := re.fullmatch(r"=?(\d[\d.]*?)(?:\.?\*)?", text):
        text = f"=={loose[1]}.*"
    return ",".join(sorted(set(map(str, SpecifierSet(text))), reverse=True))


def _spellings(framework: Framework) -> set[str]:
    return {canonical_name(name) for name in (framework.name, *framework.aliases)}


def find_framework(name: str, facts: Facts, among: Sequence[str]) -> Framework:
    """The framework that a name or alias stands for, out of `among`."""
    wanted = canonical_name(name)
    if wanted in among:
        return facts.framework(wanted)
    known = {spelling: other for other in among for spelling in _spellings(facts.framework(other))}
    if wanted in known:
        return facts.framework(known[wanted])
    choices = f"Choose from {', '.join(among)}."
    if any(wanted in _spellings(facts.framework(other)) for other in facts.names):
        raise InputError(f"gpuenv knows {name}'s builds but cannot make an environment for it.", choices)
    from difflib import get_close_matches

    close = get_close_matches(wanted, known, n=1)
    raise InputError(f"Unknown framework {name!r}.", f"Did you mean {known[close[0]]}?" if close else choices)


def parse_framework_spec(text: str, facts: Facts, among: Sequence[str]) -> FrameworkSpec:
    found = _SPEC.fullmatch(text.strip())
    if not found:
        raise InputError(f"{text!r} is not a framework such as torch or torch==2.7.1.")
    framework = find_framework(found[1], facts, among)
    versions, _, variant = found[2].partition("+")
    try:
        specifier = _specifier(f"={versions}" if variant and re.match(r"=\d", versions) else versions)
    except InvalidSpecifier:
        raise InputError(
            f"Cannot read the version in {text!r}.", f"Write it as {framework.name}==1.2.3 or '{framework.name}>=1.2'."
        ) from None
    # TensorRT 10.8 is released as 10.8.0.43. A pin that is only the start of known releases means those.
    if re.fullmatch(r"==[\d.]*\d", specifier) and not any(matches(b.version, specifier) for b in framework.builds):
        specifier += ".*" * any(b.version.startswith(f"{specifier[2:]}.") for b in framework.builds)
    return FrameworkSpec(framework.name, specifier, variant.strip().lower() or None)


def conda_name(spec: str) -> str:
    """Return the name, in lower case, that a conda spec or a pip requirement starts with."""
    found = re.match(r"\w[\w.-]*", split_channel(spec)[1].strip(), re.ASCII)
    if not found:
        raise InputError(f"--with {spec!r} is not a conda package such as pandas or 'pandas>=2'.")
    return found[0].lower()


def conda_versions(spec: str) -> str:
    """Return the version of a conda spec as one PEP 440 specifier, or raise `InputError` if it says more than that."""
    parsed = parse_conda_spec(spec)
    problem = f"gpuenv cannot translate the version in --with {spec!r}."
    if parsed.build or parsed.options:
        raise InputError(problem, "Leave out the build.")
    if len(parsed.specifiers) != 1:
        raise InputError(problem, f"Give one range of versions, as in '{parsed.name}>=1.2,<2'.")
    return _specifier(parsed.specifiers[0])


def _pip_requirement(spec: str) -> Requirement:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(spec)
    except InvalidRequirement:
        from gpuenv._base.index_config import redact

        raise InputError(f"--pip {redact(spec)!r} is not a requirement such as timm or 'timm>=1.0'.") from None
    return requirement


def _named_wheel(spec: str) -> str:
    """A wheel given by its path or address alone, with the name that a requirement needs."""
    found = re.fullmatch(r"(?![\w.\[\], -]+@)([^?]*?([\w.]+)-[^/\\]+\.whl(?:[?#]\S*)?)", spec.strip())
    if not found:
        return spec
    return f"{found[2]} @ {found[1] if '://' in spec else Path(found[1]).expanduser().absolute().as_uri()}"


def parse_date(text: str) -> str:
    from datetime import date

    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"--as-of {text!r} is not a date such as 2021-01-31.") from None
    if day > date.today():
        raise InputError(f"--as-of {day} is in the future.", "Leave it out to get the newest packages.")
    return day.isoformat()


def parse_sources(words: Iterable[str]) -> tuple[str, ...]:
    names = [name.lower() for word in words for name in re.split(r"[,\s]+", word) if name]
    chosen = {_SOURCE_SPELLINGS.get(name, name) for name in names}
    if unknown := sorted(chosen - set(SOURCES)):
        raise InputError(f"Unknown source {unknown[0]!r}.", f"Choose from {', '.join(SOURCES)}.")
    return tuple(source for source in SOURCES if source in chosen) or INSTALLABLE_SOURCES


def parse_cuda(text: str) -> str:
    """Read 12, 12.6, 12.6.3, 12.x or cu126."""
    text = text.strip().lower()
    found = re.fullmatch(r"cu(?:da)?(\d\d?)(\d)", text) or re.fullmatch(r"(\d\d?)(?:\.(\d+)(?:\.\d+)?|\.[x*])?", text)
    if not found:
        raise InputError(f"--cuda {text!r} is not a CUDA version such as 12 or 12.6.")
    return f"{found[1]}.{found[2]}" if found[2] else found[1]


def parse_python(text: str) -> str:
    text = re.sub(r"^python", "", text.strip().lower()).strip()
    try:
        if re.fullmatch(r"[23](\.\d+){0,2}(\.\*)?|[<>=!~].+", text) and _specifier(text):
            return text
    except InvalidSpecifier:
        pass
    raise InputError(f"--python {text!r} is not a Python version such as 3.12.")


def merge_framework_specs(wishes: Iterable[FrameworkSpec], facts: Facts) -> tuple[FrameworkSpec, ...]:
    """One wish per framework, each companion after the framework that it extends."""
    merged: dict[str, FrameworkSpec] = {}
    for wish in wishes:
        if base := facts.framework(wish.framework).base:
            merged.setdefault(base, FrameworkSpec(base))
        old = merged.get(wish.framework, wish)
        if old.variant and wish.variant and old.variant != wish.variant:
            raise InputError(f"{old} and {wish} contradict each other.")
        specifier = _specifier(f"{old.specifier},{wish.specifier}")
        merged[wish.framework] = FrameworkSpec(wish.framework, specifier, wish.variant or old.variant)
    return tuple(merged.values())


def _is_contradictory(wish: FrameworkSpec) -> bool:
    """If any version meets all the bounds, then so does one at or just beside one of them."""
    named = [clause.version.removesuffix(".*") for clause in SpecifierSet(wish.specifier)]
    try:
        near = [parse_version(text).base_version + tail for text in named for tail in (".0.0.0.1", ".999")]
    except InvalidVersion:
        return False
    return not any(map(wish.accepts, ["0", "9999", *named, *near]))


def _framework_packages(facts: Facts, among: Sequence[str]) -> dict[tuple[str, str], str]:
    """The packages that hold a framework's GPU builds. Someone who asks for a CPU-only one, by its name, gets that."""
    packages: dict[tuple[str, str], str] = {}
    for framework in map(facts.framework, among):
        packages |= {("conda", name): framework.name for name in (framework.name, *framework.names("conda"))}
        wheels = {canonical_name(b.package) for b in framework.builds if b.cuda and b.source != "conda"}
        named = framework.names("pypi") if framework.gpu_only else ()
        packages |= {("pypi", name): framework.name for name in (*wheels, *named)}
    return packages


def _named_cuda(specs: Sequence[str], cuda: str | None, *, cpu: bool) -> str | None:
    """Names such as cupy-cuda12x and jax[cuda13] also ask for a CUDA major."""
    for spec in specs:
        if found := re.match(r"[^<>=!~]*[-_\[]cu(?:da)?(\d\d)", spec, re.IGNORECASE):
            if cpu or (cuda or found[1]).partition(".")[0] != found[1]:
                raise InputError(
                    f"{spec} is for CUDA {found[1]}, and the request is for {f'CUDA {cuda}' if cuda else 'the CPU'}."
                )
            cuda = cuda or found[1]
    return cuda


def parse_request(
    facts: Facts,
    among: Sequence[str],
    frameworks: Sequence[str],
    *,
    python: str | None = None,
    cuda: str | None = None,
    cpu: bool = False,
    conda: Sequence[str] = (),
    pip: Sequence[str] = (),
    sources: Sequence[str] = (),
    as_of: str | None = None,
    build_tools: bool = False,
    from_source: bool = False,
    may_be_empty: bool = False,
) -> Request:
    """Check and normalise a request. An extra package that is itself a framework becomes a wish, so it is judged."""
    for text in (*frameworks, *conda, *pip, python or "", cuda or ""):
        check_spec(text, "The request")
    if cpu and cuda:
        raise InputError("--cpu and --cuda contradict each other.")
    frameworks = [part for text in frameworks for part in re.split(r",\s*(?=[A-Za-z][^\]]*(?:\[|$))", text)]
    wishes = [parse_framework_spec(text, facts, among) for text in frameworks]
    packages = _framework_packages(facts, among) if conda or pip else {}
    cuda = parse_cuda(cuda) if cuda is not None else None
    conda_specs, pip_specs, promoted, code = set(), set(), [], set()
    for spec in conda:
        # conda-forge's pytorch-gpu and pytorch-cpu hold nothing but the choice of a build.
        stem = re.sub(r"-[cg]pu$", "", conda_name(spec))
        if name := packages.get(("conda", stem)):
            wishes.append(FrameworkSpec(name, conda_versions(spec)))
            if conda_name(spec) == f"{stem}-cpu" and not cpu:
                raise InputError(f"--with {spec} asks for a CPU build.", "Use --cpu for that.")
        elif conda_name(spec) == "python":
            if python and conda_versions(spec):
                raise InputError(f"--python {python} and --with {spec} both choose the Python.", "Keep one of them.")
            python = python or conda_versions(spec) or None
        else:
            conda_specs.add(spec.strip())
    for spec in pip:
        from gpuenv._core.source_location import parse_location

        if location := parse_location(spec):
            code.add(location)
            continue
        requirement = _pip_requirement(_named_wheel(spec))
        name = packages.get(("pypi", canonical_name(requirement.name)))
        if name and requirement.url:
            raise InputError(f"gpuenv cannot judge a {name} wheel given by address.", f"Use --framework {name}.")
        if name:
            wishes.append(parse_framework_spec(f"{name}{requirement.specifier}", facts, among))
            promoted.append(spec)
        else:
            pip_specs.add(str(requirement))
    if not wishes and not may_be_empty:
        raise InputError("Name a framework.", "For example: --framework torch")
    merged = merge_framework_specs(wishes, facts)
    for wish in filter(_is_contradictory, merged):
        raise InputError(f"No version can meet {wish}.")
    return Request(
        frameworks=merged,
        python=parse_python(python) if python is not None else None,
        cuda=_named_cuda([*frameworks, *promoted], cuda, cpu=cpu),
        cpu=cpu,
        conda=tuple(sorted(conda_specs)),
        pip=tuple(sorted(pip_specs)),
        sources=parse_sources(sources),
        code=tuple(sorted(code, key=str)),
        as_of=None if as_of is None else parse_date(as_of),
        build_tools=build_tools,
        from_source=from_source,
    )
