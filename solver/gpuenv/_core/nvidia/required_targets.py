"""From counts of fat binaries to the code that a GPU must be able to load. Pure; docs/harvest.md gives the reasons."""

from __future__ import annotations

from functools import cache

from gpuenv._core.model import CodeTarget, parse_version

Targets = frozenset[CodeTarget]
Counts = tuple[tuple[Targets, int], ...]  # how many of a library's fat binaries hold each set of targets

_RARE = 0.1


@cache
def required_code(libraries: tuple[Counts, ...]) -> tuple[Targets, ...]:
    """The fewest sets such that a GPU which loads one target of each can run every library's main path."""
    sets = sorted({targets for counts in libraries for targets in main_path(counts)}, key=lambda s: (len(s), sorted(s)))
    kept: list[Targets] = []
    for targets in sets:
        if not any(_implies(other, targets) for other in kept):
            kept = [other for other in kept if not _implies(targets, other)] + [targets]
    return tuple(kept)


def main_path(counts: Counts) -> list[Targets]:
    """The sets of one library that are left once its optional paths are taken out."""
    # 1. Code for one generation is a fast path beside general code. With no general code, the library picks among them.
    general = [entry for entry in counts if len(_generations(entry[0])) > 1 or _is_sole_target(*entry, counts)]
    if not general:
        return [frozenset().union(*(targets for targets, _ in counts))] if counts else []
    # 2. Code that starts at a later generation than the library does is a path for later GPUs.
    general.sort(key=lambda entry: min(_generations(entry[0])))
    total, reached = sum(count for _, count in general), 0
    for targets, count in general:
        reached, first = reached + count, min(_generations(targets))
        if reached >= _RARE * total:
            break
    base = [(targets, count) for targets, count in general if min(_generations(targets)) <= first]
    # 3. The device linker adds one fat binary to a library, with the same cubins as the rest and never any PTX.
    linked = {frozenset(t for t in targets if not t.ptx) for targets, _ in base if any(t.ptx for t in targets)}
    base = [(targets, count) for targets, count in base if count > 1 or targets not in linked]
    # 4. A set that is rare among those left is a special case.
    least = min(_RARE * sum(count for _, count in base), max(count for _, count in base))
    return [targets for targets, count in base if count >= least]


def _is_sole_target(targets: Targets, count: int, counts: Counts) -> bool:
    """Whether a library was built for this one generation: most of it is these cubins, and little starts earlier."""
    total = sum(number for _, number in counts)
    if 2 * count <= total or all(target.ptx for target in targets):
        return False
    first = min(_generations(targets))
    return sum(number for other, number in counts if min(_generations(other)) < first) < _RARE * total


@cache
def _generations(targets: Targets) -> frozenset[int]:
    return frozenset(target.capability.major for target in targets)


def _implies(strict: Targets, loose: Targets) -> bool:
    """Whether every GPU and driver that load `strict` also load `loose`."""
    return all(any(_covers(other, target) for other in loose) for target in strict)


def _covers(wide: CodeTarget, narrow: CodeTarget) -> bool:
    if wide == narrow:
        return True
    if wide.suffix or wide.ptx != narrow.ptx or wide.capability > narrow.capability:
        return False
    if wide.ptx:
        return bool(wide.isa and narrow.isa) and parse_version(wide.isa) <= parse_version(narrow.isa)
    return wide.capability.major == narrow.capability.major
