"""Seeded samples of hosts and requests. PROPERTY_SEEDS=2000 draws more of them."""

import os
import random
import re
import shlex
from dataclasses import replace

import pytest

from gpuenv._core.model import major, parse_version, verdict_of
from gpuenv._core.plan import PlanProblem, choices, plan
from gpuenv._core.rules import judge_host
from gpuenv._formats.readers.requested import judged_names
from gpuenv._formats.request_words import parse_request
from gpuenv._host import resolve_host
from gpuenv._operations.check import ask, check

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "40")))
GPUS = ["3.7", "5.2", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]
SOURCES = [[], [], ["pypi"], ["conda"], ["pypi", "nvidia"], ["pypi", "pytorch"]]


def hosts_by_driver(chance, database):
    """One machine under each driver that supports its GPUs, oldest first."""
    platform = chance.choice(["linux-64"] * 4 + ["win-64", "linux-aarch64"])
    system = platform.partition("-")[0]
    glibc = chance.choice(["2.17", "2.28", "2.35", "2.41"]) if system == "linux" else None
    first = chance.randrange(len(GPUS))
    gpus = GPUS[first : first + chance.choice([1, 1, 3]) : 2]
    drivers = {need[system] for t in database.cuda.toolkits for need in (t.floor, t.driver) if system in need}
    hosts = (
        resolve_host(database, gpus=gpus, driver=driver, platform=platform, glibc=glibc)
        for driver in sorted(drivers, key=parse_version)
    )
    return [host for host in hosts if verdict_of(judge_host(host, database.cuda)) != "fails"]


def draw(seed, database):
    chance, among = random.Random(seed), judged_names(database)
    specs = []
    for name in chance.sample(among, chance.choice([1, 1, 2])):
        version = chance.choice(sorted({build.version for build in database.framework(name).builds}))
        specs.append(name + chance.choice(["", "", f"=={version}", f"<={version}"]))
    python, sources = chance.choice([None, None, "3.9", "3.12"]), chance.choice(SOURCES)
    request = parse_request(database, among, specs, python=python, sources=sources)
    hosts = hosts_by_driver(chance, database)
    return request, [hosts[index] for index in sorted(chance.sample(range(len(hosts)), min(3, len(hosts))))]


def solution(request, host, database):
    found = next(choices(PlanProblem(request, host, database)), None)
    return found if found and verdict_of(found.findings) != "unknown" else None


def test_the_samples_hold_both_outcomes(bundled):
    solved = [bool(solution(request, hosts[-1], bundled)) for request, hosts in (draw(s, bundled) for s in SEEDS)]
    assert len(solved) / 3 < sum(solved) < len(solved)


@pytest.mark.parametrize("seed", SEEDS)
def test_check_accepts_what_plan_picks(seed, bundled):
    request, hosts = draw(seed, bundled)
    for host in hosts:
        if choice := solution(request, host, bundled):
            builds = choice.stack.builds
            specs = [f"{b.framework}=={b.version}" + (f"+{b.variant}" if b.source == "pytorch" else "") for b in builds]
            question = ask(bundled, specs, python=choice.stack.python, sources=[build.source for build in builds])
            checked = check(question, host, bundled)
            assert verdict_of(checked.findings) in ("works", "caveat"), (specs, host, checked.findings)
            assert [build.version for build in checked.stack.builds] == [build.version for build in builds]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_newer_driver_never_loses_a_solution(seed, bundled):
    request, hosts = draw(seed, bundled)
    found = [solution(request, host, bundled) for host in hosts]
    newest = [parse_version(choice.stack.builds[0].version if choice else "0") for choice in found]
    assert newest == sorted(newest), (request.as_flags(), hosts)


@pytest.mark.parametrize("seed", SEEDS)
def test_advice_works_and_never_names_a_driver_that_dropped_the_card(seed, bundled):
    request, (host, *_) = draw(seed, bundled)
    planned = plan(request, host, bundled)
    checked = check(replace(ask(bundled, ["torch"]), request=request), host, bundled)
    advice = [*planned.unlocks, *(finding.fix or "" for finding in (*planned.findings, *checked.findings))]
    limits = [bundled.cuda.architecture(gpu.capability).last_driver for gpu in host.gpus]
    for driver in re.findall(r"driver (?:to |of branch )?(\d{3})", " ".join(advice)):
        assert all(int(driver) <= major(last) for last in filter(None, limits)), (request.as_flags(), host, advice)
    if checked.nearest:
        words = shlex.split(checked.nearest)
        values = {flag: words[1::2][i] for i, flag in enumerate(words[::2])}
        specs, sources = (
            [v for f, v in zip(words[::2], words[1::2], strict=True) if f == flag]
            for flag in ("--framework", "--source")
        )
        again = ask(bundled, specs, python=values["--python"], cuda=values["--cuda"], sources=sources)
        assert solution(again.request, host, bundled), checked.nearest
        assert verdict_of(check(again, host, bundled).findings) in ("works", "caveat"), checked.nearest
