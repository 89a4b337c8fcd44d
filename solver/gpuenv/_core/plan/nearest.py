"""The working choice that lies closest to a request which has none."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import islice

from gpuenv._core.model import UNKNOWN, Build, parse_version
from gpuenv._core.plan.search import Choice, PlanProblem, choices
from gpuenv._core.request import FrameworkSpec, Request

_CHOICES_TRIED = 12  # a few releases of a companion, each in a few variants


@dataclass(frozen=True)
class _NearestSearch:
    problem: PlanProblem
    ruled_out: Callable[[Build], bool]
    keep_python: bool
    avoided: tuple[str, ...] = (UNKNOWN,)  # codes of findings

    def best(self, request: Request) -> Choice | None:
        first = islice(choices(replace(self.problem, request=request), self.ruled_out), _CHOICES_TRIED)
        return next((one for one in first if not any(found.code in self.avoided for found in one.findings)), None)

    def any_python(self, request: Request) -> Choice | None:
        return self.best(request if self.keep_python else replace(request, python=None))

    def nearest_python(self, request: Request) -> Choice | None:
        found = self.best(request)
        if found or not self.any_python(request):
            return found
        free = replace(self.problem, request=replace(request, python=None)).pythons_for(())
        asked = [parse_version(python).minor for python in free if request.accepts_python(python)] or [0]
        free.sort(key=lambda python: min(abs(parse_version(python).minor - minor) for minor in asked))
        return next(filter(None, (self.best(replace(request, python=python)) for python in free)), None)

    def by_distance(self, wish: FrameworkSpec) -> list[str]:
        """The releases that a wish rules out, closest first; of two equally close, the later."""
        versions = sorted({b.version for b in self.problem.offered(FrameworkSpec(wish.framework))}, key=parse_version)
        places = [float(index) for index, version in enumerate(versions) if wish.accepts(version)]
        stated = map(parse_version, re.findall(r"\d+(?:\.\d+)*", wish.specifier)[:1])
        places = places or [bisect_left(versions, version, key=parse_version) - 0.5 for version in stated]
        order = sorted(range(len(versions)), key=lambda i: (min(abs(i - place) for place in places), -i))
        return [versions[index] for index in order if not wish.accepts(versions[index])]


def nearest(
    problem: PlanProblem,
    *,
    fixed: Collection[str] = (),
    keep_python: bool = False,
    ruled_out: Callable[[Build], bool] = lambda build: False,
) -> Choice | None:
    """Change as little as can be: first Python, then the variant, then each release by the fewest steps.

    The wishes for the frameworks in `fixed` are left as they are. Earlier wishes are moved least.
    """
    search, request = _NearestSearch(problem, ruled_out, keep_python), problem.request

    def asking(wishes: list[FrameworkSpec]) -> Request:
        return replace(request, frameworks=tuple(wishes))

    plain = [wish if wish.framework in fixed else replace(wish, variant=None) for wish in request.frameworks]
    if found := search.best(request) or search.best(asking(plain)) or search.nearest_python(asking(plain)):
        return found
    wishes = [wish if wish.framework in fixed else FrameworkSpec(wish.framework) for wish in plain]
    # A release that has to move anyway moves on to native code, if there is any for this GPU.
    native = replace(search, avoided=(UNKNOWN, "needs-jit"))
    if native.any_python(asking(wishes)):
        search = native
    elif not search.any_python(asking(wishes)):
        return None
    for index, wish in enumerate(plain):
        if wish != wishes[index]:
            steps = [wish, *(FrameworkSpec(wish.framework, f"=={version}") for version in search.by_distance(wish))]
            trials = ([*wishes[:index], step, *wishes[index + 1 :]] for step in steps)
            wishes = next((trial for trial in trials if search.any_python(asking(trial))), wishes)
    return search.nearest_python(asking(wishes))
