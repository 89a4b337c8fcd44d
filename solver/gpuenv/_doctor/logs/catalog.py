"""Loading and validating `matrices/signatures/`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, get_args

from gpuenv._catalog.database import Database, framework_names
from gpuenv._catalog.database.row import Row, one_of, open_matrix
from gpuenv._core.model import PLATFORMS, Evidence
from gpuenv._doctor.logs.patterns import CHECKED, FIELDS, VERSIONS, Pattern
from gpuenv._doctor.logs.templates import Condition, check_template
from gpuenv._doctor.logs.text import squash

# A cause is at the root. A symptom has many causes, so it yields to one. The other two are never blamed.
Role = Literal["cause", "symptom", "program", "noise"]
# Worked out from the flags, the database and the fields of patterns.
_ALWAYS = frozenset({"install", "create", "reinstall", "search_path", "pytorch_index"})
_DERIVED = (
    "system framework source libraries component wheel wanted_cuda wanted_cuda_major symbol_cuda build_cudnn"
    " needed_driver last_cuda package_of pythons"
)
_KNOWN = {*_ALWAYS, *_DERIVED.split(), *FIELDS, *(f"{name}_{part}" for name in VERSIONS for part in ("major", "minor"))}


@dataclass(frozen=True)
class Explanation:
    """One thing that a message can mean."""

    code: str
    role: Role
    message: str
    fix: str | None
    when: tuple[Condition, ...]  # all must be known to hold; it then stands alone, unless `likely`
    unless: tuple[Condition, ...]  # any that is known to hold rules it out
    likely: bool
    ruled: bool  # the shared rules would have found it, so it is dropped when they find the build sound


@dataclass(frozen=True)
class Signature:
    id: str
    patterns: tuple[Pattern, ...]
    near: tuple[str, ...]  # squashed words, one of which must stand near a match
    not_near: tuple[str, ...]
    unless_seen: tuple[str, ...]  # words anywhere in the log that show it to be harmless
    warning: bool  # programs go on after it, so it ranks below an error that stops them
    framework: str | None
    rules: tuple[str, ...]  # codes of the shared rules' findings that would explain it
    issues: tuple[str, ...]  # words by which to tell the known issues that would explain it from the others
    follows: tuple[str, ...]  # ids or codes of the causes that it is folded under
    explanations: tuple[Explanation, ...]  # likeliest first
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Clue:
    """Words that tell of the machine or the build, and of no error."""

    patterns: tuple[Pattern, ...]
    framework: str | None
    values: Mapping[str, str]


@dataclass(frozen=True)
class KnownLibrary:
    """One of NVIDIA's libraries, whose file name tells which CUDA it is from."""

    name: str
    stems: tuple[str, ...]  # globs for the name without `lib`, `64` and numbers
    cuda: Mapping[str, str]  # by the number in the file's name; `11 12` if it kept that number over two majors
    wheel: str | None  # without the suffix that wheels had up to CUDA 12


@dataclass(frozen=True)
class Catalog:
    signatures: tuple[Signature, ...]
    clues: tuple[Clue, ...]
    libraries: tuple[KnownLibrary, ...]


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        raise ValueError(f"{text!r} is not a name such as driver-too-old")
    return text


def _conditions(row: Row, key: str) -> tuple[Condition, ...]:
    with row.table(key) as table:
        names = [name for name in table if name in _KNOWN]
        return tuple(table.one(name, partial(Condition.parse, name, known=_KNOWN)) for name in names)


def _explanation(row: Row, role: Role, captured: Collection[str]) -> Explanation:
    when = _conditions(row, "when")
    # A captured value that cannot be what it seems is dropped, so only plain ones are certain.
    certain = {*_ALWAYS, *(name for name in captured if name not in CHECKED), *(condition.field for condition in when)}
    certain |= {"libraries"} if "library" in certain else set()
    certain |= {f"{name}_{part}" for name in certain & VERSIONS for part in ("major", "minor")}

    def template(text: str) -> str:
        return check_template(text, _KNOWN, certain)

    role = row.maybe("role", one_of(get_args(Role))) or role
    code = {"noise": "harmless", "program": "not-setup"}.get(role) or row.one("code", _name)
    fix = row.maybe("fix", template) if role in ("noise", "program") else row.one("fix", template)
    unless = _conditions(row, "unless")
    return Explanation(
        code, role, row.one("message", template), fix, when, unless, row.flag("likely"), row.flag("ruled")
    )


def _signature(row: Row, frameworks: Collection[str], numbered: Collection[str]) -> Signature:
    patterns = row.many("match", Pattern.parse, required=True)
    numbers = row.many("numbers", lambda text: str(int(text)))
    patterns += tuple(Pattern.parse(wording.replace("{number}", number)) for number in numbers for wording in numbered)
    captured = frozenset.intersection(*(pattern.fields for pattern in patterns))
    role: Role = row.maybe("role", one_of(get_args(Role))) or "cause"
    explanations = tuple(_explanation(cause, role, captured) for cause in row.rows("cause"))
    return Signature(
        id=row.one("id", _name),
        patterns=patterns,
        near=row.many("near", squash),
        not_near=row.many("not_near", squash),
        unless_seen=row.many("unless_seen", squash),
        warning=row.flag("warning"),
        framework=row.maybe("framework", one_of(frameworks)),
        rules=row.many("rules", _name),
        issues=row.many("issues", str.lower),
        follows=row.many("follows", _name),
        explanations=explanations or (_explanation(row, role, captured),),
        evidence=row.evidence(),
    )


def _clue(row: Row, frameworks: Collection[str]) -> Clue:
    values = {"platform": row.maybe("platform", one_of(PLATFORMS)), "source": row.maybe("source", _name)}
    return Clue(
        row.many("match", Pattern.parse, required=True),
        row.maybe("framework", one_of(frameworks)),
        {name: value for name, value in values.items() if value},
    )


def _library(row: Row) -> KnownLibrary:
    row.evidence()
    table = row.table("cuda")
    return KnownLibrary(
        row.one("name", str),
        row.many("stems", str.lower, required=True),
        {number: table.one(number, str) for number in table},
        row.maybe("wheel", str),
    )


@lru_cache(maxsize=4)
def load_catalog(database: Database) -> Catalog:
    signatures: dict[str, tuple[Signature, Row]] = {}
    clues: list[Clue] = []
    libraries: list[KnownLibrary] = []
    for name in framework_names(database.root, "signatures"):
        with open_matrix(database.root / "signatures" / f"{name}.toml") as root:
            clues += [_clue(row, database.names) for row in root.rows("clue")]
            libraries += map(_library, root.rows("library"))
            numbered = [pattern.text for pattern in root.many("numbered", Pattern.parse)]
            for row in root.rows("signature"):
                signature = _signature(row, database.names, numbered)
                if signature.id in signatures:
                    raise row.error("id", f"is {signature.id}, like that of another signature")
                signatures[signature.id] = signature, row
    codes = {explanation.code for signature, _ in signatures.values() for explanation in signature.explanations}
    for signature, row in signatures.values():
        if unknown := sorted(set(signature.follows) - codes - set(signatures)):
            raise row.error("follows", f"names {unknown[0]}, which is neither a signature nor a code")
    return Catalog(tuple(signature for signature, _ in signatures.values()), tuple(clues), tuple(libraries))
