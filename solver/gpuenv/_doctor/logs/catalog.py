"""Load and validate `matrices/signatures/`: the error messages that gpuenv knows, and what each can mean."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, get_args

from gpuenv._catalog.database import Database, framework_names
from gpuenv._catalog.database.row import Row, one_of, open_matrix
from gpuenv._core.model import PLATFORMS, Evidence
from gpuenv._doctor.logs.patterns import FIELD_REGEXES, PLAUSIBLE_VALUES, VERSION_FIELDS, Pattern
from gpuenv._doctor.logs.templates import Condition, check_template
from gpuenv._doctor.logs.text import squash

# A cause is at the root of a failure. A symptom has many possible causes, so it yields to one that is found.
# An error of the program's own, and harmless noise, are never blamed on the setup.
Role = Literal["cause", "symptom", "program", "noise"]
_FIXED_CODES = {"noise": "harmless", "program": "not-setup"}

# Templates may name these fields beside those that patterns capture. `fields.py` and `advice.py` work them out.
_ALWAYS_SET = frozenset({"install", "create", "reinstall", "search_path", "pytorch_index"})
_SOMETIMES_SET = (
    "system framework source libraries component wheel wanted_cuda wanted_cuda_major symbol_cuda build_cudnn"
    " needed_driver last_cuda package_of pythons"
)


def _version_parts(names: Collection[str]) -> set[str]:
    """Return the fields `NAME_major` and `NAME_minor` of those among some fields that are versions."""
    return {f"{name}_{part}" for name in VERSION_FIELDS.intersection(names) for part in ("major", "minor")}


_ALL_FIELDS = {*_ALWAYS_SET, *_SOMETIMES_SET.split(), *FIELD_REGEXES, *_version_parts(VERSION_FIELDS)}


@dataclass(frozen=True)
class Explanation:
    """One thing that a message can mean."""

    code: str
    role: Role
    message: str
    fix: str | None
    when: tuple[Condition, ...]  # all must be known to hold; it is then the only explanation, unless `likely`
    unless: tuple[Condition, ...]  # any that is known to hold rules it out
    likely: bool
    covered_by_rules: bool  # the compatibility rules would find it, so it is dropped when they find the build sound


@dataclass(frozen=True)
class Signature:
    """One error message, in all its wordings, with the things that it can mean."""

    id: str
    patterns: tuple[Pattern, ...]
    near: tuple[str, ...]  # squashed words, one of which must stand near a match
    not_near: tuple[str, ...]
    unless_seen: tuple[str, ...]  # words anywhere in the log that show it to be harmless
    warning: bool  # programs go on after it, so it ranks below an error that stops them
    framework: str | None
    rules: tuple[str, ...]  # codes of the compatibility rules' findings that would explain it
    issues: tuple[str, ...]  # words by which to tell the known issues that would explain it from the others
    follows: tuple[str, ...]  # ids or codes of the causes that it is a consequence of
    explanations: tuple[Explanation, ...]  # likeliest first
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Clue:
    """Words that are no error, but tell something about the machine or the build."""

    patterns: tuple[Pattern, ...]
    framework: str | None
    values: Mapping[str, str]  # the fields that a match implies, beside those that it captures


@dataclass(frozen=True)
class KnownLibrary:
    """One of NVIDIA's libraries, whose file name tells which CUDA it is from."""

    name: str
    stems: tuple[str, ...]  # globs for the name without `lib`, `64` and numbers
    cuda: Mapping[str, str]  # by the number in the file's name; `11 12` if it kept that number over two majors
    wheel: str | None  # without the suffix that wheels had up to CUDA 12


@dataclass(frozen=True)
class Catalog:
    """The contents of all the signature files."""

    signatures: tuple[Signature, ...]
    clues: tuple[Clue, ...]
    libraries: tuple[KnownLibrary, ...]


@lru_cache(maxsize=4)
def load_catalog(database: Database) -> Catalog:
    """Read a database's signature files. An error names the file and the field."""
    signatures: list[Signature] = []
    rows_by_id: dict[str, Row] = {}
    clues: list[Clue] = []
    libraries: list[KnownLibrary] = []
    for name in framework_names(database.root, "signatures"):
        with open_matrix(database.root / "signatures" / f"{name}.toml") as root:
            clues += [_read_clue(row, database.names) for row in root.rows("clue")]
            libraries += map(_read_library, root.rows("library"))
            numbered_wordings = [pattern.text for pattern in root.many("numbered", Pattern.parse)]
            for row in root.rows("signature"):
                signature = _read_signature(row, database.names, numbered_wordings)
                if signature.id in rows_by_id:
                    raise row.error("id", f"is {signature.id}, like that of another signature")
                rows_by_id[signature.id] = row
                signatures.append(signature)
    _check_follows(signatures, rows_by_id)
    return Catalog(tuple(signatures), tuple(clues), tuple(libraries))


def _check_follows(signatures: Sequence[Signature], rows_by_id: Mapping[str, Row]) -> None:
    """Raise an error if a `follows` names something that does not exist."""
    codes = {explanation.code for signature in signatures for explanation in signature.explanations}
    for signature in signatures:
        if unknown := sorted(set(signature.follows) - codes - set(rows_by_id)):
            row = rows_by_id[signature.id]
            raise row.error("follows", f"names {unknown[0]}, which is neither a signature nor a code")


def _read_signature(row: Row, frameworks: Collection[str], numbered_wordings: Collection[str]) -> Signature:
    """Read a `[[signature]]`. `numbered_wordings` are the ways in which programs print an error's `{number}`."""
    patterns = list(row.many("match", Pattern.parse, required=True))
    for number in row.many("numbers", lambda text: str(int(text))):
        patterns += [Pattern.parse(wording.replace("{number}", number)) for wording in numbered_wordings]
    always_captured = frozenset.intersection(*(pattern.fields for pattern in patterns))
    role: Role = row.maybe("role", one_of(get_args(Role))) or "cause"
    explanations = [_read_explanation(cause, role, always_captured) for cause in row.rows("cause")]
    if not explanations:  # a signature with a single meaning states it in its own row
        explanations.append(_read_explanation(row, role, always_captured))
    return Signature(
        id=row.one("id", _parse_name),
        patterns=tuple(patterns),
        near=row.many("near", squash),
        not_near=row.many("not_near", squash),
        unless_seen=row.many("unless_seen", squash),
        warning=row.flag("warning"),
        framework=row.maybe("framework", one_of(frameworks)),
        rules=row.many("rules", _parse_name),
        issues=row.many("issues", str.lower),
        follows=row.many("follows", _parse_name),
        explanations=tuple(explanations),
        evidence=row.evidence(),
    )


def _read_explanation(row: Row, default_role: Role, always_captured: Collection[str]) -> Explanation:
    """Read one meaning of a signature. A fault of the setup must have a code and a fix."""
    when = _read_conditions(row, "when")
    template = partial(check_template, known=_ALL_FIELDS, certain=_certain_fields(always_captured, when))
    role: Role = row.maybe("role", one_of(get_args(Role))) or default_role
    if role in _FIXED_CODES:
        code = _FIXED_CODES[role]
        fix = row.maybe("fix", template)
    else:
        code = row.one("code", _parse_name)
        fix = row.one("fix", template)
    return Explanation(
        code=code,
        role=role,
        fix=fix,
        when=when,
        unless=_read_conditions(row, "unless"),
        message=row.one("message", template),
        likely=row.flag("likely"),
        covered_by_rules=row.flag("ruled"),
    )


def _certain_fields(always_captured: Collection[str], when: Sequence[Condition]) -> set[str]:
    """Return the fields that are sure to have a value when an explanation applies."""
    certain = set(_ALWAYS_SET)
    # A captured value that is implausible is dropped, so only fields without such a check are certain.
    certain.update(name for name in always_captured if name not in PLAUSIBLE_VALUES)
    certain.update(condition.field for condition in when)
    if "library" in certain:
        certain.add("libraries")
    return certain | _version_parts(certain)


def _read_conditions(row: Row, key: str) -> tuple[Condition, ...]:
    """Read a table of conditions. A key that is no field stays unread, which the table reports when it closes."""
    with row.table(key) as table:
        names = [name for name in table if name in _ALL_FIELDS]
        return tuple(table.one(name, partial(Condition.parse, name, known=_ALL_FIELDS)) for name in names)


def _read_clue(row: Row, frameworks: Collection[str]) -> Clue:
    """Read a `[[clue]]`."""
    values = {"platform": row.maybe("platform", one_of(PLATFORMS)), "source": row.maybe("source", _parse_name)}
    return Clue(
        patterns=row.many("match", Pattern.parse, required=True),
        framework=row.maybe("framework", one_of(frameworks)),
        values={name: value for name, value in values.items() if value},
    )


def _read_library(row: Row) -> KnownLibrary:
    """Read a `[[library]]`."""
    row.evidence()  # required and checked, but never shown
    table = row.table("cuda")
    return KnownLibrary(
        name=row.one("name", str),
        stems=row.many("stems", str.lower, required=True),
        cuda={number: table.one(number, str) for number in table},
        wheel=row.maybe("wheel", str),
    )


def _parse_name(text: str) -> str:
    """Return an id or a code, after checking its form."""
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        raise ValueError(f"{text!r} is not a name such as driver-too-old")
    return text
