"""conda's match specs, such as `conda-forge::numpy >=2 py312*`, and conda's versions.

py-rattler does the parsing and the matching. It takes about 50 ms to import, so each function imports it when called.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv._base.errors import InputError
from gpuenv._base.limits import DEPTH, check_spec

if TYPE_CHECKING:
    from rattler import MatchSpec


@dataclass(frozen=True)
class CondaSpec:
    """A parsed match spec. `str()` writes it in the form that conda, mamba and micromamba all read alike."""

    name: str  # in lower case
    version: str = ""  # normalised, as in `>=1.2,<2`, `1.2.*` or `==1.2|==1.4`; empty if any will do
    build: str | None = None  # a build string or a glob; None if any will do
    channel: str | None = None  # as it was written, with any secrets and platform folder
    options: tuple[tuple[str, str], ...] = ()  # the other keys in brackets, such as build_number or sha256

    @property
    def specifiers(self) -> tuple[str, ...]:
        """Return the version as PEP 440 specifiers, of which one must hold.

        Any version is `("",)`. The tuple is empty if PEP 440 cannot express the version, as with `1.1.1w`.
        """
        alternatives = []
        for alternative in self.version.split("|"):
            clauses = [_as_pep440_clause(clause) for clause in alternative.split(",")]
            try:
                alternatives.append(str(SpecifierSet(",".join(clauses))))
            except InvalidSpecifier:
                return ()
        return tuple(alternatives)

    def accepts(self, version: str, build: str | None = None) -> bool:
        """Tell whether a package's version, and its build string if one is given, meet this spec.

        The name, the channel and the options are not compared. A version that conda cannot read meets no bound.
        """
        from rattler import Version, VersionSpec
        from rattler.exceptions import InvalidVersionError

        if build is not None and self.build and not _build_matches(build, self.build):
            return False
        if not self.version:
            return True
        try:
            return VersionSpec(self.version).matches(Version(version))
        except InvalidVersionError:
            return False

    def pinned(self, version: str, build: str | None = None) -> CondaSpec:
        """Return a spec for exactly one version, and build if given, from the same channel."""
        return CondaSpec(self.name, f"=={version}", build, self.channel)

    def narrowed(self, other: CondaSpec) -> CondaSpec:
        """Return one spec with the bounds of both, since a solver takes only one spec for each name.

        Where both name a build or a channel, this spec's is kept.
        """
        return replace(
            self,
            version=_both(self.version, other.version),
            build=self.build or other.build,
            channel=self.channel or other.channel,
            options=tuple((dict(other.options) | dict(self.options)).items()),
        )

    def __str__(self) -> str:
        text = f"{self.channel}::{self.name}" if self.channel else self.name
        if self.build:
            text += f" {self.version or '*'} {self.build}"
        elif self.version:
            text += f" {self.version}"
        if self.options:
            text += "[" + ",".join(f"{key}='{value}'" for key, value in self.options) + "]"
        return text


def parse_conda_spec(text: str, where: str = "--with") -> CondaSpec:
    """Read a match spec, or raise `InputError`. `where` names the flag, or the file and line, for the error."""
    check_spec(text, where)
    spec = _parse(text.strip())
    if spec:
        return spec
    from gpuenv._base.index_config import redact  # only errors need it, and it is slow to import

    shown = repr(redact(text)[:80])
    subject = f"{where} {shown}" if where.startswith("-") else f"{where}: {shown}"
    if re.search(r"\w\s*\[[\w, -]+\]", text):
        fix = "Ask for it with --pip." if where.startswith("-") else "Move it to the pip: list."
        raise InputError(f"{subject} has an extra, which conda does not know.", fix)
    raise InputError(f"{subject} is not a conda package such as pandas or 'pandas>=2'.")


def split_channel(text: str) -> tuple[str | None, str]:
    """Split `channel::rest` into the channel, or None, and the rest. Both stay exactly as they were written."""
    channel, _, rest = text.rpartition("::")
    return channel or None, rest


def conda_version(specifiers: str | Iterable[str]) -> str:
    """Write a PEP 440 specifier, or several of which one must hold, as conda's version expression."""
    if isinstance(specifiers, str):
        specifiers = [specifiers]
    alternatives = []
    for specifier in specifiers:
        clauses = [_as_conda_clause(clause.strip()) for clause in specifier.split(",") if clause.strip()]
        alternatives.append(",".join(clauses) or "*")
    return "|".join(alternatives)


@lru_cache(maxsize=4096)
def _parse(text: str) -> CondaSpec | None:
    """Return the spec that a text stands for, or None if it is not one."""
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    # rattler would resolve the channel to an address, and escape a ${VARIABLE} in it.
    channel, rest = split_channel(text)
    rest = " ".join(rest.split())
    if not rest.isprintable() or rest.count("(") > DEPTH:  # rattler's parser recurses into parentheses
        return None
    if "://" in rest.partition("[")[0]:  # the address of a file, which is not a spec
        return None
    try:
        parsed = MatchSpec(rest)
    except InvalidMatchSpecError:
        return None
    name = parsed.name.normalized
    build = (parsed.build or "*").removeprefix("=")
    # rattler lets through a name that a solver would take for an option, and any number of words as the build.
    if not name or name.startswith(("-", ".")) or " " in build:
        return None
    return CondaSpec(
        name=name,
        version="" if parsed.version in (None, "*") else str(parsed.version),
        build=None if build == "*" else build,
        channel=_channel_in_brackets(parsed, rest) or channel,
        options=_options(parsed),
    )


def _channel_in_brackets(parsed: MatchSpec, text: str) -> str | None:
    """Return the channel of `name[channel=...]`, as a name or an address according to how it was written."""
    if parsed.channel is None:
        return None
    if "://" not in text:
        return parsed.channel.name
    return parsed.channel.base_url.rstrip("/").replace("$%7B", "${").replace("%7D", "}")


def _options(parsed: MatchSpec) -> tuple[tuple[str, str], ...]:
    """Return the keys in brackets that narrow a spec beyond its version, build and channel."""
    values = {
        "build_number": parsed.build_number,
        "subdir": parsed.subdir,
        "fn": parsed.file_name,
        "md5": parsed.md5.hex() if parsed.md5 else None,
        "sha256": parsed.sha256.hex() if parsed.sha256 else None,
    }
    return tuple((key, str(value).removeprefix("==")) for key, value in values.items() if value)


def _build_matches(build: str, pattern: str) -> bool:
    """Tell whether a build string meets a glob, or a regular expression between ^ and $."""
    if pattern.startswith("^") and pattern.endswith("$"):
        return re.match(pattern, build) is not None
    return fnmatchcase(build, pattern)


def _both(first: str, second: str) -> str:
    """Return the version expression that holds where two others both do."""
    if not first or not second:
        return first or second
    if "(" in first + second:
        return f"({first}),({second})"
    return "|".join(f"{one},{other}" for one in first.split("|") for other in second.split("|"))


def _as_pep440_clause(clause: str) -> str:
    """Give conda's `1.2.*` the operator that PEP 440 requires."""
    if clause == "*":
        return ""
    return f"=={clause}" if clause[:1].isalnum() else clause


def _as_conda_clause(clause: str) -> str:
    """Write PEP 440's `==1.2.*` as `1.2.*`, and its `===1.2` as `==1.2`."""
    if clause.endswith("*"):
        return clause.removeprefix("==")
    return clause.replace("===", "==")
