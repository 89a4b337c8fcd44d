"""Poetry's own grammar for versions."""

from __future__ import annotations

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError


def poetry_versions(text: str, where: str) -> tuple[str, ...]:
    """Return `^1.2`, `~1.2`, `1.2.*` or `a || b` as alternative PEP 440 specifiers, without local versions."""
    _limits.check_spec(text, where)
    compact = re.sub(r"\+[\w.]+|(?<=[<>=!~^])\s+", "", text)
    specifiers = []
    for alternative in re.split(r"\|\|?", compact):
        clauses = [_as_pep440(clause) for clause in re.split(r"[,\s]+", alternative.strip())]
        try:
            specifiers.append(str(SpecifierSet(",".join(clauses))))
        except InvalidSpecifier:
            raise InputError(f"{where}: cannot read the version {text!r}.") from None
    return tuple(specifiers)


def _as_pep440(clause: str) -> str:
    """Translate one clause. What is not valid is left for `packaging` to refuse."""
    if clause in ("", "*"):
        return ""
    if found := re.fullmatch(r"(?P<operator>[\^~])(?P<version>(?P<release>\d+(?:\.\d+)*).*)", clause):
        return f">={found['version']},<{_upper_bound(found['operator'], found['release'])}"
    if clause.startswith(("<", ">", "~=")):
        return clause.removesuffix(".*")
    if clause.startswith(("==", "!=")):
        return clause
    return f"=={clause.removeprefix('=')}"


def _upper_bound(operator: str, release: str) -> str:
    """Return the first release that is ruled out. `^` raises the first number that is not zero, and `~` the minor."""
    numbers = [int(number) for number in release.split(".")]
    last = len(numbers) - 1
    if operator == "^":
        position = next((index for index, number in enumerate(numbers) if number), last)
    else:
        position = min(1, last)
    return ".".join(map(str, [*numbers[:position], numbers[position] + 1]))
