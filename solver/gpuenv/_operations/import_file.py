"""From a loose environment.yml or requirements.txt to a request that runs on a host, with what had to change."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import InvalidWheelFilename, canonicalize_name

from gpuenv._base.errors import Causes, InputError
from gpuenv._base.index_config import publisher_indexes
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.as_of import plan_as_of
from gpuenv._core.model import Host, verdict_of
from gpuenv._core.nvidia.package_names import CUDA_PACKAGES, is_chosen_by_gpuenv
from gpuenv._core.origins import Origins
from gpuenv._core.plan import PlanProblem
from gpuenv._core.plan.nearest import nearest
from gpuenv._core.request import FrameworkSpec, Request, merge_framework_specs
from gpuenv._core.rules import Stack, judge_host
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.readers import Document, Entry, Manifest, open_document
from gpuenv._formats.readers.origins import (
    binding_of,
    file_address,
    has_own_place,
    is_own_channel,
    is_replaced_channel,
    location_of,
    searched_by,
)
from gpuenv._formats.readers.requested import RequestedFramework, entries_of, wanted_from
from gpuenv._formats.readers.specs import channel_name, conda_entry, pip_entry
from gpuenv._operations.check.input import flags_only
from gpuenv._resolve.tags import WheelRanker

__all__ = ["Adoption", "Change", "adopt", "flags_only", "loosen"]


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# What `conda env export` adds to the packages that someone asked for.
_EXPORT_SIGNS = _any_of(r"_libgcc_mutex _openmp_mutex ca-certificates vs20\d\d_runtime libcxx")
_LOW_LEVEL = _any_of(
    r"_.+ lib(?!rosa$|cst$|pysal$|svm$).+ ld_impl_.+ mkl([-_].+)? intel-(openmp|cmplr.*) llvm-openmp tbb blas openssl "
    r"ca-certificates certifi ncurses readline sqlite tk xz zlib zstd bzip2 lz4-c expat tzdata python_abi numpy-base "
    r"setuptools wheel xorg-.+ jpeg giflib lcms2 lerc openjpeg freetype fontconfig gmp mpc mpfr gnutls nettle lame "
    r"openh264 x264 icu pcre2? glib dbus gst.+ krb5 keyutils yaml zeromq brotli-bin c-ares"
)
_ONLY_ON = {
    "win": _any_of(
        r"vc vc\d+_runtime vs20\d\d_runtime ucrt m2w64-.+ msys2-.+ icc_rt (py)?win(32.*|pty|certstore|[-_]inet.*)"
    ),
    "osx": _any_of(r"appnope libcxx(abi)? pyobjc.* python\.app"),
    "linux": _any_of(r".+_linux-(64|aarch64) lib(gcc|stdcxx|gfortran)-ng"),
}
# Where conda built a package, which `pip freeze` shows in place of its version.
_CONDA_BUILD_FOLDER = re.compile(
    r"file://.*(conda-bld|feedstock_root|[/\\]croot[/\\-]|/ci(_\w+)?/|/tmp/build/|_\d{13}\b).*[/\\]work([/\\]|$)"
)


@dataclass(frozen=True)
class Change:
    text: str
    needs_consent: bool = False


@dataclass(frozen=True)
class Adoption:
    request: Request
    name: str | None
    changes: tuple[Change, ...]
    given: Request | None = None  # the flags, which are never relaxed


def _names(entries: Iterable[Entry]) -> str:
    return ", ".join(dict.fromkeys(entry.name for entry in entries))


def _settings(manifest: Manifest) -> Iterator[Change]:
    for key in manifest.unused:
        yield Change(f"The file's '{key}' is not used.", needs_consent=key == "variables")
    channels = [*manifest.channel_addresses, *(entry.channel for entry in manifest.entries if entry.channel)]
    if replaced := dict.fromkeys(channel_name(channel) for channel in channels if is_replaced_channel(channel)):
        yield Change(f"Channels left out: {', '.join(replaced)}.")


def _origins(
    manifest: Manifest, kept: Sequence[Entry], host: Host, python: str, database: Database, changes: list[Change]
) -> Origins:
    """Return where the file takes its packages from. `kept` are the entries that go into the request."""
    publishers = publisher_indexes(database.defaults.indexes).values()
    origins, left_out = searched_by(manifest, publishers)
    for address in left_out:
        changes.append(Change(f"{address} is not searched: the frameworks' builds are chosen for the GPU."))
    searched = [index.address for index in (*origins.first_indexes, *origins.later_indexes)]
    searched += filter(is_own_channel, origins.channels)
    if searched:
        changes.append(Change(f"Searched, as the file says: {', '.join(searched)}."))
    # One that the request names by its address needs no binding.
    placed = {entry.name for entry in kept if entry.url or has_own_place(entry)}
    ranker, bindings = WheelRanker(host, python), []
    for entry in (*manifest.redirects, *(entry for entry in manifest.entries if entry.is_constraint), *kept):
        if entry.manager == "conda" or not entry.name or entry.name in placed:
            continue
        try:
            binding = binding_of(entry, publishers, ranker.best)
        except InvalidWheelFilename as error:
            raise InputError(f"{entry.where}: {error}") from None
        if binding and not is_chosen_by_gpuenv(entry.name, database):
            bindings.append(binding)
    return origins.bound(bindings)


def _wishes(wanted: Sequence[RequestedFramework], flags: Request, changes: list[Change]) -> Iterator[FrameworkSpec]:
    given = {wish.framework: wish for wish in flags.frameworks}
    for one in wanted:
        name, entries = one.framework.name, (*one.entries, *one.limits)
        if name in given and (given[name].specifier or not entries):
            changes += [Change(f"{one.label} gives way to --framework {given[name]}.")] if entries else []
            yield given[name]
            continue
        for entry in entries:
            if entry.is_source or not entry.versions:
                changes.append(Change(f"{entry.text} ({entry.where}) is replaced by a released build.", True))
            elif len(entry.versions) > 1:
                changes.append(Change(f"Of {entry.text} ({entry.where}), the last alternative is taken."))
        with_cuda = {canonicalize_name(b.package) for b in one.framework.builds if b.cuda and b.source != "conda"}
        on_gpu = one.cuda_majors or one.manager == "conda" or any(e.name in with_cuda or e.extras for e in entries)
        if entries and not flags.cpu and ("cpu" in one.devices or not (on_gpu or one.framework.gpu_only)):
            changes.append(Change(f"{one.label} is a CPU-only package: the GPU build of {name} is taken instead."))
        # Of a framework's packages, the one that holds the GPU code decides the release.
        holders = {canonicalize_name(build.package) for build in one.framework.builds}
        pins = sorted((entry for entry in entries if entry.pin), key=lambda entry: entry.name not in holders)
        for entry in (entry for entry in pins[1:] if not entry.accepts(pins[0].pin or "")):
            changes.append(Change(f"{entry.text} ({entry.where}) follows {pins[0].text}.", True))
        specifier = ",".join(entry.versions[-1] for entry in pins[:1] or entries if entry.versions)
        yield FrameworkSpec(name, specifier, one.variant)


def _location(entry: Entry) -> SourceLocation:
    """Return the place of a file's source code. No package of the same name may be taken for it."""
    try:
        return location_of(entry)
    except InputError as error:
        fix = error.fix or "Put it there, take it out of the file, or name its place with --pip 'NAME @ PLACE'."
        raise InputError(f"{entry.text} ({entry.where}) cannot be had from here. {error.message}", fix) from None


def _for_resolver(entry: Entry) -> Entry:
    """Give an entry the text that says where it comes from."""
    if entry.channel and is_own_channel(entry.channel):
        return replace(entry, text=f"{entry.channel}::{entry.text}")
    if entry.url and entry.manager == "pip":
        extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
        return replace(entry, text=f"{entry.name}{extras} @ {file_address(entry.url, entry)}")
    return entry


def _packages(entries: Sequence[Entry], manifest: Manifest, host: Host, changes: list[Change]) -> Iterator[Entry]:
    """The user's own packages, each with the text that a resolver is given."""
    is_export = any(entry.series and _EXPORT_SIGNS.fullmatch(entry.name) for entry in manifest.entries)
    asked = {entry.name for entry in entries if not entry.is_constraint}
    left: dict[str, list[Entry]] = {}
    for entry in entries:
        is_conda = entry.manager == "conda"
        if entry.name == "pip" or (is_conda and entry.name == "python"):
            continue
        if CUDA_PACKAGES.fullmatch(entry.name) and not has_own_place(entry):
            left.setdefault("Left out, since the chosen builds bring their own CUDA", []).append(entry)
        elif any(system != host.system and names.fullmatch(entry.name) for system, names in _ONLY_ON.items()):
            left.setdefault("Left out, as packages of another operating system", []).append(entry)
        elif (
            is_export and is_conda and (_LOW_LEVEL.fullmatch(entry.name) or _ONLY_ON[host.system].fullmatch(entry.name))
        ):
            left.setdefault("Left to the resolver, as low-level packages", []).append(entry)
        elif entry.is_constraint and entry.name not in asked:
            left.setdefault("Constraints not applied, since the file does not list these", []).append(entry)
        elif entry.is_source and entry.name and _CONDA_BUILD_FOLDER.search(entry.text):
            left.setdefault("Taken at any version, since the file has only conda's build folder", []).append(entry)
            yield replace(entry, text=entry.name, is_source=False, written=None)
        elif entry.is_source and not has_own_place(entry):  # a lock's sdist, which its index has too
            yield replace(entry, is_source=False)
        else:
            if entry.build:
                left.setdefault("Build strings dropped", []).append(entry)
            yield _for_resolver(entry)
    changes += [Change(f"{why}: {_names(found)}.", why.startswith("Constraints")) for why, found in left.items()]


def _read(
    document: Document, python: str, flags: Request, host: Host, database: Database, among: Sequence[str]
) -> Adoption:
    manifest = document.manifest(host.platform, python)
    changes = list(_settings(manifest))
    wanted = [one for one in wanted_from(manifest.entries, flags.frameworks, database) if one.framework.name in among]
    if not wanted:
        fix = "If its packages bring one in, name it, as in --framework torch."
        raise InputError(f"{document.path} names no framework that gpuenv can install for {host.platform}.", fix)
    wishes = merge_framework_specs(_wishes(wanted, flags, changes), database)
    taken = {entry for one in wanted for entry in entries_of(one.framework, manifest.entries)}
    kept = list(_packages([entry for entry in manifest.entries if entry not in taken], manifest, host, changes))
    conda = [conda_entry(spec, "--with") for spec in flags.conda]
    added = [*conda, *filter(None, (pip_entry(spec, "--pip") for spec in flags.pip))]
    origins = _origins(manifest, kept, host, python, database, changes)
    # A version on the command line keeps the file's index. A place there replaces it.
    placed = {place.name for place in flags.code if place.name} | {entry.name for entry in added if entry.url}
    origins = origins.unbound(placed).bound(flags.origins.bindings)
    overridden = {*placed, *(entry.name for entry in added)}
    for entry in [entry for entry in kept if entry.name in overridden]:
        changes.append(Change(f"{entry.text} ({entry.where}) gives way to the command line's."))
        kept.remove(entry)
    code = {*flags.code, *(_location(entry) for entry in kept if entry.is_source)}
    stated = re.sub(r"^==(\d+\.\d+)\.\*$", r"\1", manifest.python) if manifest.python else None
    if stated and flags.python:
        changes.append(Change(f"Python {stated} gives way to --python {flags.python}."))
    request = replace(
        flags,
        frameworks=wishes,
        python=flags.python or stated,
        conda=tuple(sorted({*flags.conda, *(entry.text for entry in kept if entry.manager == "conda")})),
        pip=tuple(
            sorted({*flags.pip, *(entry.text for entry in kept if entry.manager == "pip" and not entry.is_source)})
        ),
        code=tuple(sorted(code, key=str)),
        origins=origins,
    )
    return Adoption(request, manifest.name, tuple(changes), flags)


def _moved(request: Request, stack: Stack, reason: str) -> tuple[Request, list[Change]]:
    """The request, changed only where it rules out a stack."""
    wishes, changes = [], []
    for wish, build in zip(request.frameworks, stack.builds, strict=True):
        if wish.accepts(build.version) and wish.variant in (None, build.variant):
            wishes.append(wish)
            continue
        wishes.append(
            FrameworkSpec(wish.framework, wish.specifier if wish.accepts(build.version) else f"=={build.version}")
        )
        changes.append(Change(f"{wish} becomes {build}, the nearest that runs here.{reason}", needs_consent=True))
        reason = ""
    python = request.python
    if stack.python and not request.accepts_python(stack.python):
        changes.append(Change(f"Python {python} becomes {stack.python}, the nearest that has a build.{reason}", True))
        python = stack.python
    return replace(request, frameworks=tuple(wishes), python=python), changes


def _fitted(
    adoption: Adoption, flags: Request, host: Host, database: Database, pythons: Sequence[str] | None
) -> tuple[Adoption, str | None]:
    """Also gives the Python that the request leads to. One that nothing can save is left for `plan` to explain."""
    planned = plan_as_of(adoption.request, host, database, pythons)
    if planned.choice:
        return adoption, planned.choice.stack.python
    fixed = [wish.framework for wish in flags.frameworks if wish.specifier]
    is_sound = flags.cpu or verdict_of(judge_host(planned.host, database.cuda)) in ("works", "caveat")
    choice = nearest(planned.problem, fixed=fixed, keep_python=bool(flags.python)) if is_sound else None
    if choice is None:
        return adoption, None
    request, changes = _moved(adoption.request, choice.stack, f" {planned.findings[0].message}")
    return replace(adoption, request=request, changes=(*changes, *adoption.changes)), choice.stack.python


def adopt(
    path: str | os.PathLike[str],
    flags: Request,
    host: Host,
    database: Database,
    among: Sequence[str],
    pythons: Sequence[str] | None = None,
) -> Adoption:
    """Read a file, and change as little of it as this host needs. `flags` add to it, and outrank it."""
    document, default = open_document(path), database.defaults.python
    stated = replace(flags, python=flags.python or document.manifest(host.platform, default).python)
    python = next(iter(PlanProblem(stated, host, database).pythons_for(())), default)
    first = _read(document, python, flags, host, database, among)
    adoption, chosen = _fitted(first, flags, host, database, pythons)
    if chosen in (None, python) or (second := _read(document, chosen or python, flags, host, database, among)) == first:
        return adoption
    # The file's markers select other packages for the Python that was chosen, so that Python must stay.
    adoption, chosen = _fitted(second, flags, host, database, pythons)
    return replace(adoption, request=replace(adoption.request, python=adoption.request.python or chosen))


def _relaxed(spec: str, *, is_conda: bool) -> tuple[str, str] | None:
    """A package's name, and its spec without a version. None if it has none."""
    entry = conda_entry(spec, "--with") if is_conda else pip_entry(spec, "--pip")
    if entry is None or entry.url or entry.versions == ("",):
        return None
    extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
    return entry.name, f"{spec.rpartition('::')[0]}::{entry.name}" if "::" in spec else entry.name + extras


def loosen(adoption: Adoption, causes: Causes) -> Adoption | None:
    """Free the file's pins that a resolver's refusal names, or all of them if it names none."""
    request, given = adoption.request, adoption.given or Request(())
    options = {
        spec: found
        for specs, own, is_conda in ((request.conda, given.conda, True), (request.pip, given.pip, False))
        for spec in specs
        if spec not in own and (found := _relaxed(spec, is_conda=is_conda))
    }
    patch = re.fullmatch(r"(?:==)?(\d+\.\d+)\.\d+(?:\.\*)?", request.python or "") if not given.python else None
    named = {spec: found for spec, found in options.items() if canonicalize_name(found[0]) in causes.conflicting}
    freed = {spec: text for spec, (_, text) in (named or options).items()}
    changes = [
        Change(f"{spec} becomes {text}, at any version: the resolver refused.", True) for spec, text in freed.items()
    ]
    python = request.python
    if patch and not named:
        python = patch[1]
        changes.append(Change(f"Python {request.python} becomes {python}, at any patch release.", True))
    if not changes:
        return None
    conda, pip = (tuple(sorted({freed.get(spec, spec) for spec in specs})) for specs in (request.conda, request.pip))
    loosened = replace(request, conda=conda, pip=pip, python=python)
    return replace(adoption, request=loosened, changes=(*adoption.changes, *changes))
