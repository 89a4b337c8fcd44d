"""From the messages found in a log to ranked causes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuenv._core.model import Build, Evidence, Finding, Severity
from gpuenv._core.runtime_requirements import loadable_cudnn
from gpuenv._doctor.logs.catalog import Catalog, Explanation, Role, Signature
from gpuenv._doctor.logs.context import LogContext
from gpuenv._doctor.logs.fields import values_of
from gpuenv._doctor.logs.judge import Ruling, advice, other_way, rule
from gpuenv._doctor.logs.patterns import Match
from gpuenv._doctor.logs.templates import fill
from gpuenv._doctor.logs.text import Log

_NEAR = 250
_QUOTED = 3
_WARNING = re.compile(r"^[WI](?:\d{4} | \w+/)|\wWarning:")  # in the logs of TensorFlow and XLA, and from Python
_ROLES = ("cause", "symptom", "program", "noise")


@dataclass(frozen=True)
class Cause:
    finding: Finding
    evidence: tuple[str, ...] = ()  # the lines that show it
    sources: tuple[Evidence, ...] = ()  # where the meaning of those lines is stated
    alternatives: tuple[Finding, ...] = ()  # other causes of the same message, likeliest first
    consequences: tuple[Cause, ...] = ()


@dataclass(frozen=True)
class LogReading:
    """What one signature makes of its matches."""

    signature: Signature
    role: Role
    cause: Cause
    lines: frozenset[int]
    is_warning: bool
    framework: str | None
    build: Build | None


@dataclass(frozen=True)
class _Sighting:
    match: Match
    values: Mapping[str, str]


def _matches(signature: Signature, log: Log) -> Iterator[Match]:
    """Of two wordings that match one line, the earlier in the data stands."""
    if any(words in log.squashed for words in signature.unless_seen):
        return
    taken: set[int] = set()
    for pattern in signature.patterns:
        found = [match for match in pattern.find(log) if match.last not in taken]
        for match in found:
            near = log.around(match.first, match.last, _NEAR)
            is_near = not signature.near or any(words in near for words in signature.near)
            if is_near and not any(words in near for words in signature.not_near):
                taken.add(match.last)
                yield match


def _possible(signature: Signature, values: Mapping[str, str]) -> tuple[Explanation, ...]:
    possible = []
    for explanation in signature.explanations:
        if all(c.holds(values) for c in explanation.when) and not any(c.holds(values) for c in explanation.unless):
            if explanation.likely or not explanation.when:
                possible.append(explanation)
            elif not any(earlier.when for earlier in possible):
                return (explanation,)
    # A wording for a known case replaces the general one of the same code.
    special = {explanation.code for explanation in possible if explanation.when}
    return tuple(explanation for explanation in possible if explanation.when or explanation.code not in special)


def _finding(explanation: Explanation, values: Mapping[str, str]) -> Finding:
    severity: Severity = "error" if explanation.role in ("cause", "symptom") else "info"
    fix = fill(explanation.fix, values) if explanation.fix else None
    return Finding(explanation.code, severity, fill(explanation.message, values), fix)


def _less_likely(finding: Finding) -> Finding:
    return replace(finding, severity="info", message=f"Less likely: {finding.message}")


def _ruled(ruling: Ruling, scene: LogContext, values: Mapping[str, str]) -> Finding:
    """The rules' first finding, with a way out that needs no root before their own advice."""
    first, build = ruling.findings[0], ruling.build
    if first.code in ("known-issue", "driver-broken"):
        return replace(first, severity="error", fix=first.fix or values["install"])
    if build and build.cuda and first.code in ("cuda-mismatch", "cudnn-mismatch"):
        cudnn = f" and cuDNN {loadable_cudnn(build.cudnn)}" if build.cudnn else ""
        own = f"Make an environment that holds CUDA {build.cuda}{cudnn}: {values['reinstall']}."
        if build.source == "nuget":
            own += " Start the program with that environment active."
        return replace(first, fix=" ".join(filter(None, (own, other_way(build, scene)))))
    fixes = (values["install"], f"Or: {first.fix}" if first.fix else None)
    return replace(first, fix=" ".join(filter(None, fixes)))


def _reading(
    signature: Signature, possible: Sequence[Explanation], seen: Sequence[_Sighting], log: Log, scene: LogContext
) -> LogReading:
    values, role = dict(seen[0].values), possible[0].role
    framework = values.get("framework")
    # The text may already show a cause of another kind, such as a 32-bit DLL. Other faults do not undo that.
    is_settled = bool(possible[0].when) and possible[0].code not in (*signature.rules, "library-missing")
    ruling = rule(framework, () if is_settled else signature.rules, signature.issues, scene)
    values["libraries"] = ", ".join(dict.fromkeys(one.values["library"] for one in seen if "library" in one.values))
    values |= advice(framework, scene, ruling.build, values.get("version") if "package" in values else None)
    if ruling.is_sound:
        possible = [explanation for explanation in possible if not explanation.ruled] or possible
    first, *others = (_finding(explanation, values) for explanation in possible)
    if ruling.findings:
        ruled = _ruled(ruling, scene, values)
        # What the message itself says, such as the name of a file, stays before the rules' account of it.
        if role == "cause" and not others and not possible[0].ruled:
            ruled = replace(ruled, message=f"{first.message} {ruled.message}")
        # A message with one meaning keeps its code and its own way out, when a known issue says why it came.
        if ruled.code == "known-issue" and role == "symptom" and others and all(o.code == first.code for o in others):
            ruled = replace(ruled, code=first.code, fix=f"{first.fix} {ruled.fix}")
        first, others, role = ruled, [], "symptom" if role == "program" else role
    quoted = {one.match.quote: log.numbers[one.match.first] for one in reversed(seen)}
    evidence = [f"line {number}: {quote}" for quote, number in sorted(quoted.items(), key=lambda item: item[1])]
    cause = Cause(first, tuple(evidence[:_QUOTED]), signature.evidence, tuple(map(_less_likely, others)))
    lines = frozenset(line for one in seen for line in range(one.match.first, one.match.last + 1))
    is_warning = signature.warning or all(_WARNING.search(log.lines[one.match.first]) for one in seen)
    return LogReading(
        signature, role, cause, lines, is_warning, framework, ruling.build if role in ("cause", "symptom") else None
    )


def explain(log: Log, scene: LogContext, catalog: Catalog) -> list[LogReading]:
    """One reading for each meaning of each signature, however often the log repeats it."""
    readings = []
    for signature in catalog.signatures:
        groups: dict[tuple[Explanation, ...], list[_Sighting]] = {}
        for match in _matches(signature, log):
            values = values_of(match.values, signature.framework or scene.framework_at(match.first), scene, catalog)
            if possible := _possible(signature, values):
                groups.setdefault(possible, []).append(_Sighting(match, values))
        readings += [_reading(signature, possible, seen, log, scene) for possible, seen in groups.items()]
    return readings


def _follows(effect: LogReading, root: LogReading) -> bool:
    """A symptom follows from the causes that it names, or from any cause if it names none."""
    follows = effect.signature.follows
    if "noise" in (root.role, effect.role) or root.signature is effect.signature:
        return False
    is_certain = root.role == "cause" or (root.role == "symptom" and not root.cause.alternatives)
    if root.signature.id in follows or (is_certain and root.cause.finding.code in follows):
        return True
    is_related = effect.framework == root.framework or None in (effect.framework, root.framework)
    is_deeper = root.role == "cause" or (root.role == "symptom" and bool(root.signature.follows))
    return effect.role == "symptom" and not follows and is_related and is_deeper


def _consequence(reading: LogReading) -> Cause:
    message = f"Follows from the cause above: {reading.cause.evidence[0].partition(': ')[2]}"
    return Cause(Finding("consequence", "info", message), reading.cause.evidence, reading.cause.sources)


def _order(reading: LogReading) -> tuple[object, ...]:
    """What stopped the program, then what it only warned of. Nothing works without the driver."""
    is_driver = reading.cause.finding.code == "driver-broken"
    return max(_ROLES.index(reading.role), 1), reading.is_warning, reading.role, not is_driver, min(reading.lines)


def rank(readings: Sequence[LogReading]) -> list[Cause]:
    """The roots, each with what follows from it."""
    ordered = sorted(readings, key=_order)
    # A line that is known to be harmless, or the program's own fault, is no symptom of anything.
    cleared = {line for reading in ordered if reading.role in ("noise", "program") for line in reading.lines}
    ordered = [reading for reading in ordered if reading.role != "symptom" or not reading.lines <= cleared]
    parents: dict[int, int] = {}

    def top(index: int) -> int:
        return top(parents[index]) if index in parents else index

    for index, effect in reversed(list(enumerate(ordered))):
        for other, root in enumerate(ordered):
            is_repeat = other < index and root.cause.finding == effect.cause.finding
            if top(other) != index and (is_repeat or _follows(effect, root)):
                parents[index] = other
                break
    causes = []
    for index, root in enumerate(ordered):
        if index not in parents:
            effects = [one for at, one in enumerate(ordered) if top(at) == index and not one.lines <= root.lines]
            causes.append(replace(root.cause, consequences=tuple(map(_consequence, effects))))
    return causes
