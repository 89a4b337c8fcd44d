"""Find the known messages in a log, and decide what each one means on this host."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuenv._core.model import Build, Evidence, Finding, Severity
from gpuenv._core.runtime_requirements import loadable_cudnn
from gpuenv._doctor.logs.advice import advice_values, keep_system_cuda
from gpuenv._doctor.logs.catalog import Catalog, Explanation, Role, Signature
from gpuenv._doctor.logs.context import LogContext
from gpuenv._doctor.logs.fields import match_values
from gpuenv._doctor.logs.judge import RulesAnswer, RulesQuestion, ask_rules
from gpuenv._doctor.logs.patterns import Match
from gpuenv._doctor.logs.templates import fill
from gpuenv._doctor.logs.text import Log

_NEAR = 250  # characters on either side of a match that count for a signature's `near` and `not_near`
_MOST_QUOTES = 3
_WARNING_LINE = re.compile(r"^[WI](?:\d{4} | \w+/)|\wWarning:")  # in the logs of TensorFlow and XLA, and from Python
_SETUP_ROLES = ("cause", "symptom")


@dataclass(frozen=True)
class Cause:
    """A finding, with the lines of the log that show it."""

    finding: Finding
    quotes: tuple[tuple[int, str], ...] = ()  # the number and the text of each line
    sources: tuple[Evidence, ...] = ()  # where the meaning of those lines is documented
    alternatives: tuple[Finding, ...] = ()  # other causes of the same message, likeliest first
    consequences: tuple[Cause, ...] = ()

    @property
    def evidence(self) -> tuple[str, ...]:
        """Return the quoted lines as they are shown."""
        return tuple(f"line {number}: {text}" for number, text in self.quotes)


@dataclass(frozen=True)
class Interpretation:
    """The meaning of one signature's matches, with what is needed to rank it among the others."""

    signature: Signature
    role: Role
    cause: Cause
    lines: frozenset[int]  # indexes of all the lines that matched
    is_warning: bool  # the program went on after it
    framework: str | None
    build: Build | None  # the one that is blamed


@dataclass(frozen=True)
class _Occurrence:
    """One match of a signature, with all the template fields that hold for it."""

    match: Match
    values: Mapping[str, str]


def interpret(log: Log, context: LogContext, catalog: Catalog) -> list[Interpretation]:
    """Return one interpretation for each meaning of each signature, however often the log repeats it."""
    interpretations = []
    for signature in catalog.signatures:
        by_meaning: dict[tuple[Explanation, ...], list[_Occurrence]] = {}
        for match in _find_signature(signature, log):
            framework = signature.framework or context.framework_at(match.first_line)
            values = match_values(match.values, framework, context, catalog)
            if explanations := _possible_explanations(signature, values):
                by_meaning.setdefault(explanations, []).append(_Occurrence(match, values))
        for explanations, occurrences in by_meaning.items():
            interpretations.append(_interpret_message(signature, explanations, occurrences, log, context))
    return interpretations


def _find_signature(signature: Signature, log: Log) -> Iterator[Match]:
    """Yield a signature's matches. Of two wordings that match one line, the earlier in the data stands."""
    if any(words in log.squashed for words in signature.unless_seen):
        return
    matched_lines: set[int] = set()
    for pattern in signature.patterns:
        new = [match for match in pattern.find(log) if match.last_line not in matched_lines]
        for match in new:
            if _fits_surroundings(signature, log.around(match.first_line, match.last_line, _NEAR)):
                matched_lines.add(match.last_line)
                yield match


def _fits_surroundings(signature: Signature, surroundings: str) -> bool:
    """Tell whether the text around a match meets a signature's `near` and `not_near`."""
    if any(words in surroundings for words in signature.not_near):
        return False
    return not signature.near or any(words in surroundings for words in signature.near)


def _possible_explanations(signature: Signature, values: Mapping[str, str]) -> tuple[Explanation, ...]:
    """Return the explanations that the known fields leave open, likeliest first."""
    possible = []
    conditional_codes: set[str] = set()
    for explanation in signature.explanations:
        if not _applies(explanation, values):
            continue
        if not explanation.when:
            possible.append(explanation)
        elif explanation.likely:
            possible.append(explanation)
            conditional_codes.add(explanation.code)
        elif not conditional_codes:
            return (explanation,)
    # A wording for a known case replaces the general one of the same code.
    return tuple(
        explanation for explanation in possible if explanation.when or explanation.code not in conditional_codes
    )


def _applies(explanation: Explanation, values: Mapping[str, str]) -> bool:
    """Tell whether all of an explanation's `when` are known to hold, and none of its `unless`."""
    if any(condition.holds(values) for condition in explanation.unless):
        return False
    return all(condition.holds(values) for condition in explanation.when)


def _interpret_message(
    signature: Signature,
    explanations: Sequence[Explanation],
    occurrences: Sequence[_Occurrence],
    log: Log,
    context: LogContext,
) -> Interpretation:
    """Word the cause of one message: the rules' finding if they have one, and else the signature's explanations."""
    framework = occurrences[0].values.get("framework")
    role = explanations[0].role
    answer = ask_rules(framework, _question(signature, explanations[0]), context)
    values = _wording_values(occurrences, answer.build, context)
    if answer.is_sound:
        explanations = [explanation for explanation in explanations if not explanation.covered_by_rules] or explanations

    if answer.findings:
        finding = _combine(_rules_finding(answer, context, values), explanations, values)
        alternatives: tuple[Finding, ...] = ()
        if role == "program":  # the rules have found a fault of the setup behind it
            role = "symptom"
    else:
        finding = _word(explanations[0], values)
        alternatives = tuple(_as_less_likely(_word(explanation, values)) for explanation in explanations[1:])

    matches = [occurrence.match for occurrence in occurrences]
    return Interpretation(
        signature=signature,
        role=role,
        cause=Cause(finding, quotes=_quotes(matches, log), sources=signature.evidence, alternatives=alternatives),
        lines=_lines_of(matches),
        is_warning=signature.warning or all(_WARNING_LINE.search(log.lines[match.first_line]) for match in matches),
        framework=framework,
        build=answer.build if role in _SETUP_ROLES else None,
    )


def _question(signature: Signature, likeliest: Explanation) -> RulesQuestion:
    """Return what to ask the rules about a message."""
    # The text may already show a cause of another kind, such as a 32-bit DLL. Other faults do not undo that.
    if likeliest.when and likeliest.code not in (*signature.rules, "library-missing"):
        return RulesQuestion(codes=(), issue_words=signature.issues)
    return RulesQuestion(codes=signature.rules, issue_words=signature.issues)


def _wording_values(occurrences: Sequence[_Occurrence], build: Build | None, context: LogContext) -> dict[str, str]:
    """Return the fields of the first occurrence, with the libraries of all and the advice on what to install."""
    values = dict(occurrences[0].values)
    libraries = [occurrence.values["library"] for occurrence in occurrences if "library" in occurrence.values]
    values["libraries"] = ", ".join(dict.fromkeys(libraries))
    release = values.get("version") if "package" in values else None
    return values | advice_values(values.get("framework"), context, used=build, release=release)


def _word(explanation: Explanation, values: Mapping[str, str]) -> Finding:
    """Fill in an explanation's templates."""
    severity: Severity = "error" if explanation.role in _SETUP_ROLES else "info"
    fix = fill(explanation.fix, values) if explanation.fix else None
    return Finding(explanation.code, severity, fill(explanation.message, values), fix)


def _as_less_likely(finding: Finding) -> Finding:
    return replace(finding, severity="info", message=f"Less likely: {finding.message}")


def _rules_finding(answer: RulesAnswer, context: LogContext, values: Mapping[str, str]) -> Finding:
    """Return the rules' first finding, with a fix that needs no root ahead of their own."""
    finding = answer.findings[0]
    build = answer.build
    if finding.code in ("known-issue", "driver-broken"):
        return replace(finding, severity="error", fix=finding.fix or values["install"])
    if build and build.cuda and finding.code in ("cuda-mismatch", "cudnn-mismatch"):
        cudnn = f" and cuDNN {loadable_cudnn(build.cudnn)}" if build.cudnn else ""
        sentences = [f"Make an environment that holds CUDA {build.cuda}{cudnn}: {values['reinstall']}."]
        if build.source == "nuget":
            sentences.append("Start the program with that environment active.")
        if alternative := keep_system_cuda(build, context):
            sentences.append(alternative)
    else:
        sentences = [values["install"]]
        if finding.fix:
            sentences.append(f"Or: {finding.fix}")
    return replace(finding, fix=" ".join(sentences))


def _combine(from_rules: Finding, explanations: Sequence[Explanation], values: Mapping[str, str]) -> Finding:
    """Return the rules' finding, with whatever the signature's own explanations add to it."""
    likeliest = explanations[0]
    own = _word(likeliest, values)
    if len(explanations) == 1:
        # What the message itself says, such as the name of a file, stays before the rules' account of it.
        if likeliest.role == "cause" and not likeliest.covered_by_rules:
            return replace(from_rules, message=f"{own.message} {from_rules.message}")
        return from_rules
    # A symptom with one meaning keeps its code and its own fix, when a known issue says why it came.
    has_one_meaning = all(explanation.code == own.code for explanation in explanations)
    if from_rules.code == "known-issue" and likeliest.role == "symptom" and has_one_meaning:
        return replace(from_rules, code=own.code, fix=f"{own.fix} {from_rules.fix}")
    return from_rules


def _quotes(matches: Sequence[Match], log: Log) -> tuple[tuple[int, str], ...]:
    """Return the first few different lines that matched, each with its number."""
    # Going backwards lets the first match of a repeated line give the number.
    numbers = {match.quote: log.numbers[match.first_line] for match in reversed(matches)}
    in_order = sorted(numbers, key=numbers.__getitem__)
    return tuple((numbers[quote], quote) for quote in in_order[:_MOST_QUOTES])


def _lines_of(matches: Sequence[Match]) -> frozenset[int]:
    """Return the indexes of all the lines that some matches span."""
    return frozenset(line for match in matches for line in range(match.first_line, match.last_line + 1))
