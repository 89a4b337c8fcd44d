"""Sorting what is named without a flag, as in `create torch timm`, into frameworks and packages of conda or PyPI."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from gpuenv._base.errors import InputError, Refused
from gpuenv._base.index_config import redact
from gpuenv._base.limits import check_spec
from gpuenv._catalog.database import Database
from gpuenv._core.model import canonical_name
from gpuenv._core.request import conda_name, find_framework
from gpuenv._formats.locations import parse_location, parse_requirement
from gpuenv._operations.request_options import RequestOptions

Managers = tuple[str, ...]  # those that may supply a package, the first choice first
PYPI_FIRST: Managers = ("pip", "conda")
CONDA_FIRST: Managers = ("conda", "pip")

_NAME = re.compile(r"[A-Za-z0-9_][\w.-]*", re.ASCII)
_PYTHON_SPEC = re.compile(r"python\s*[<>=!~\d]", re.IGNORECASE)
_PIP_SYNTAX = re.compile(r"\[[\w, -]+\]|[@;]|\.whl")  # extras, an address, a marker or a wheel
_CONDA_STYLE_PIN = re.compile(r"([\w.-]+(?:\[[\w, -]+\])?)=(\d[\d.]*)")
_DEPENDENCY_FILE = re.compile(r"(?i)(?!ruamel\.)[^@:]*\.(txt|ya?ml|toml|lock)(\[[^\]]*\])?")
_SHORTEST_GUARDED_NAME = 5  # shorter names are a letter away from too many real packages


@dataclass(frozen=True)
class NamedPackages:
    """A request in the user's words, with the managers that each of its flagless packages may still come from."""

    flagged: RequestOptions  # has no `specs`; the frameworks that were among them are in its `frameworks`
    managers: Mapping[str, Managers]
    known_names: Callable[[], Mapping[str, str]]  # see `known_names`; asked only about a name that was not found
    has_tried_both: bool = False

    @property
    def options(self) -> RequestOptions:
        """The request with each package under the flag of its first manager."""
        conda = list(self.flagged.conda)
        pip = list(self.flagged.pip)
        for spec, managers in self.managers.items():
            if managers[0] == "conda":
                conda.append(spec)
            else:
                pip.append(_as_pip_requirement(spec))
        return replace(self.flagged, conda=conda, pip=pip)

    def after(self, refusal: Refused) -> NamedPackages | None:
        """Move each package that its first manager lacks to its second, or return None if the refusal is not of one.

        Raises a refusal in plain words for a name that no manager has.
        """
        if not refusal.causes.has_missing_package:
            return None
        blamed = {spec: _name_in(spec) for spec in self.managers if _name_in(spec) in refusal.causes.conflicting}
        moved = {spec: self.managers[spec][1:] for spec in blamed if len(self.managers[spec]) > 1}
        if moved:
            return replace(self, managers={**self.managers, **moved}, has_tried_both=True)
        for spec, name in blamed.items():
            if name in refusal.causes.missing and (self.has_tried_both or self.managers[spec] == ("pip",)):
                start = "Neither conda nor PyPI has" if self.has_tried_both else "PyPI does not have"
                fix = suggestion(name, self.known_names()) or "Check its name and version."
                raise Refused(f"{start} {redact(spec)}.", fix) from None
        return None


def sort_specs(
    options: RequestOptions,
    database: Database,
    among: Sequence[str],
    *,
    has_conda: bool = True,
    preference: Callable[[str], Managers] = lambda name: PYPI_FIRST,
) -> NamedPackages:
    """Tell the frameworks `among` from the other packages in `options.specs`, or raise `InputError`.

    `preference` gives the managers for the canonical name of a package whose spelling leaves them open.
    """
    frameworks = list(options.frameworks)
    managers: dict[str, Managers] = {}
    for spec in map(str.strip, options.specs):
        check_spec(spec, "The request")
        _refuse_other_words(spec)
        if _PYTHON_SPEC.match(spec) and conda_name(spec) == "python":
            managers[spec] = ("conda",)  # which the request reads as --python, in a venv too
        elif "::" in spec and "://" not in spec.partition("::")[2]:
            managers[spec] = ("conda",)
        elif parse_location(spec) or re.search(r"[@;]|\.whl", spec):
            managers[spec] = ("pip",)
        elif _is_framework(spec, database, among):
            frameworks.append(spec)
        else:
            _refuse_misspelling(_name_in(spec), known_names(database, among))
            managers[spec] = _managers_for(spec, options, has_conda, preference)
    flagged = replace(options, specs=(), frameworks=frameworks)
    return NamedPackages(flagged, managers, known_names=lambda: known_names(database, among))


def known_names(database: Database, among: Sequence[str]) -> dict[str, str]:
    """Return the frameworks `among` and the packages that the database knows, by each of their spellings."""
    names = {name: name for name in database.known_packages}
    for framework in map(database.framework, among):
        for spelling in (framework.name, *framework.aliases):
            names[canonical_name(spelling)] = framework.name
    return names


def suggestion(name: str, known: Mapping[str, str]) -> str | None:
    """Return a question that names the known framework or package whose name is closest, if any is close."""
    close = get_close_matches(name, known, n=1, cutoff=0.8)
    return f"Did you mean {known[close[0]]}?" if close and close[0] != name else None


def _managers_for(
    spec: str, options: RequestOptions, has_conda: bool, preference: Callable[[str], Managers]
) -> Managers:
    """Return the managers that may supply a package that is named by neither an address nor a channel."""
    if not has_conda or _PIP_SYNTAX.search(spec):
        managers: Managers = ("pip",)
    elif options.allowed_sources() == ("conda",):
        managers = ("conda",)
    else:
        managers = preference(_name_in(spec))
    if "pip" not in managers or _is_requirement(spec):
        return managers
    if has_conda and "conda" in managers and _is_conda_spec(spec):
        return ("conda",)
    raise InputError(f"{redact(spec)!r} is not a package such as vllm or 'vllm>=0.20'.")


def _is_requirement(spec: str) -> bool:
    try:
        parse_requirement(_as_pip_requirement(spec))
    except InputError:
        return False
    return True


def _is_conda_spec(spec: str) -> bool:
    """Tell whether a spec has a version in a form that only conda reads, as in `numpy 2.1` or `numpy=2.1=py312*`."""
    return re.fullmatch(r"[\w.-]+(?:(?:\s+|\s*[<>=!~]=?\s*)[\d*].*|\[\w+=.*\])", spec) is not None


def _name_in(spec: str) -> str:
    """Return the canonical name that a spec starts with, after any channel. A path has none."""
    found = _NAME.match(spec.rpartition("::")[2])
    return canonical_name(found[0]) if found else ""


def _as_pip_requirement(spec: str) -> str:
    pin = _CONDA_STYLE_PIN.fullmatch(spec)
    return f"{pin[1]}=={pin[2]}.*" if pin else spec


def _is_framework(spec: str, database: Database, among: Sequence[str]) -> bool:
    try:
        find_framework(_name_in(spec), database, among)
    except InputError:
        return False
    return True


def _refuse_other_words(spec: str) -> None:
    """Raise `InputError` for a word that could pass for a package's name, and is surely something else."""
    if _DEPENDENCY_FILE.fullmatch(spec):
        raise InputError(f"{spec} is the name of a file, not of a package.", f"Name a file as --file {spec}.")
    if re.fullmatch(r"[\d.]+\d", spec):
        fix = "Join a version to its package, as in torch==2.7.1, and put quotes around a GPU's name."
        raise InputError(f"{spec} is a number, not a package.", fix)


def _refuse_misspelling(name: str, known: Mapping[str, str]) -> None:
    """Raise `InputError` for a known name with its letters swapped, or with one left out or doubled.

    An index may well have a package of that name, since strangers register such names.
    """
    if name in known:
        return
    for spelling in get_close_matches(name, known, cutoff=0.8):
        letters, own_letters = Counter(spelling), Counter(name)
        differences = (letters - own_letters).total() + (own_letters - letters).total()
        is_slip = differences <= 1 and own_letters.keys() <= letters.keys() and name[0] == spelling[0]
        is_longer_name = name.startswith(spelling) and name[-1] != spelling[-1]
        if is_slip and not is_longer_name and len(spelling) >= _SHORTEST_GUARDED_NAME:
            message = f"Unknown framework or package {name!r}. A name so close to {spelling} needs --pip."
            raise InputError(message, f"Did you mean {known[spelling]}?")
