"""Treating several machines as one host, so that one environment can be chosen for all of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._core.model import Finding, Host, parse_version

# The codes of a probe's findings about the GPUs that it did or did not see.
NO_GPU = "no-gpu"
HIDDEN = "gpu-hidden"
OTHER_GPU = "other-gpu"
MIG = "mig"

_MOST_ALIKE = 5  # findings of one code and severity that are reported for parts of a fleet


def label(hosts: Sequence[Host]) -> str:
    """Return a few words for some machines: "node1", "node1 and 11 more", or what the first one holds."""
    first = hosts[0]
    if first.names:
        name = first.names[0]
    elif not first.gpus:
        name = "no GPU"
    elif first.driver:
        name = f"{first.gpus[0]} on driver {first.driver}"
    else:
        name = str(first.gpus[0])
    count = sum(host.count for host in hosts)
    return name if count == 1 else f"{name} and {count - 1:,} more"


def with_gpus(host: Host) -> Sequence[Host]:
    """Return the kinds of machine that the rules about GPUs and drivers concern. The rest run any build on the CPU."""
    return [machine for machine in host.kinds if machine.gpus] or host.kinds


def on_each(hosts: Sequence[Host], judge: Callable[[Host], Iterable[Finding]]) -> list[Finding]:
    """Judge each kind of machine. A finding that holds for only some of them starts with their name."""
    if len(hosts) == 1:
        return list(judge(hosts[0]))
    affected: dict[Finding, list[Host]] = {}
    for host in hosts:
        for finding in dict.fromkeys(judge(host)):
            affected.setdefault(finding, []).append(host)
    totals = Counter((finding.code, finding.severity) for finding in affected)
    seen: Counter[tuple[str, str]] = Counter()
    reported = []
    for finding, machines in affected.items():
        category = finding.code, finding.severity
        seen[category] += 1
        if len(machines) == len(hosts):
            reported.append(finding)
        elif seen[category] <= _MOST_ALIKE:
            message = f"{label(machines)}: {finding.message}"
            if seen[category] == _MOST_ALIKE and totals[category] > _MOST_ALIKE:
                message += f" There are {totals[category] - _MOST_ALIKE:,} more findings like this for other machines."
            reported.append(replace(finding, message=message))
    return reported


def combine(hosts: Iterable[Host]) -> Host:
    """Return one host for machines of one platform. Identical ones become one member, which has all their names."""
    hosts = list(hosts)
    members = _distinct(hosts) if len(hosts) > 1 else list(hosts[0].kinds)
    if len(members) == 1:
        return members[0]
    _require_one_platform(members)
    with_driver = _with_relevant_driver(members)
    return Host(
        platform=members[0].platform,
        glibc=_oldest(member.glibc for member in members),
        macos=_oldest(member.macos for member in members),
        driver=_oldest(member.driver for member in with_driver),
        cuda=_oldest(member.cuda for member in with_driver),
        gpus=tuple(dict.fromkeys(gpu for member in members for gpu in member.gpus)),
        cpu_features=_common_cpu_features(members),
        system_cuda=_shared(member.system_cuda for member in with_driver or members),
        system_cudnn=_shared(member.system_cudnn for member in with_driver or members),
        stands_in=_stands_in(members),
        assumed=tuple(dict.fromkeys(name for member in members for name in member.assumed)),
        findings=_probe_findings(members),
        wsl=all(member.wsl for member in members),
        members=tuple(members),
    )


def by_platform(hosts: Iterable[Host]) -> list[Host]:
    """Return one combined host for each platform, in the order in which the platforms first appear."""
    groups: dict[str, list[Host]] = {}
    for host in hosts:
        groups.setdefault(host.platform, []).append(host)
    return [combine(group) for group in groups.values()]


def change_each(host: Host, change: Callable[[Host], Host]) -> Host:
    """Change every member and sum them up again, which `dataclasses.replace` on a combined host would not do."""
    return combine(map(change, host.kinds))


def essentials(host: Host) -> Host:
    """Return a fleet with those members merged that the rules need not tell apart, so that each is judged once."""
    if not host.members:
        return host
    pairs = [(member, _essential(member)) for member in host.members]
    # Work across cards needs more libraries. If one machine of a kind has several cards, all of that kind get two.
    multi_gpu = {kind for member, kind in pairs if len(kind.gpus) == 1 and len(member.gpus) > 1}
    reduced = []
    for member, kind in pairs:
        gpus = (*kind.gpus, *kind.gpus) if kind in multi_gpu else kind.gpus
        reduced.append(replace(kind, names=member.names, gpus=gpus))
    return combine(reduced)


def _essential(host: Host) -> Host:
    """Return a machine with only what the rules ask about, and with each model of GPU once."""
    models = []
    for gpu in dict.fromkeys(host.gpus):
        # Of its memory, the rules ask only whether a driver reported it.
        models.append(replace(gpu, memory_mib=1) if gpu.memory_mib else gpu)
    findings = tuple(finding for finding in host.findings if finding.severity != "info")
    return replace(host, gpus=tuple(dict.fromkeys(models)), cpu_features=(), findings=findings, names=())


def _distinct(hosts: Iterable[Host]) -> list[Host]:
    """Return each kind of machine once, with the names of all that are of that kind."""
    names: dict[Host, list[str]] = {}
    for host in hosts:
        for machine in host.kinds:
            names.setdefault(replace(machine, names=()), []).extend(machine.names)
    return [replace(machine, names=tuple(dict.fromkeys(found))) for machine, found in names.items()]


def _require_one_platform(members: Sequence[Host]) -> None:
    """Raise `InputError` unless all machines have the same platform."""
    examples: dict[str, Host] = {}
    for member in members:
        examples.setdefault(member.platform, member)
    if len(examples) > 1:
        listed = ", ".join(f"{label([member])} is {platform}" for platform, member in examples.items())
        raise InputError(f"The hosts have different platforms: {listed}.", "This command takes one at a time.")


def _with_relevant_driver(members: Sequence[Host]) -> list[Host]:
    """Return the machines whose driver limits the fleet: those with GPUs, or else any that have a driver."""
    return [member for member in members if member.gpus] or [member for member in members if member.driver]


def _common_cpu_features(members: Sequence[Host]) -> tuple[str, ...]:
    """Return the features that all processors have, of those whose features are known."""
    known = [set(member.cpu_features) for member in members if member.cpu_features]
    return tuple(sorted(set.intersection(*known))) if known else ()


def _stands_in(members: Sequence[Host]) -> str | None:
    """Return why a fleet with no GPU at all is probably preparing for one."""
    if any(member.gpus for member in members):
        return None
    return next((member.stands_in for member in members if member.stands_in), None)


def _probe_findings(members: Sequence[Host]) -> tuple[Finding, ...]:
    """Return the machines' own findings. That one has no GPU is left out where others have."""
    has_gpus = any(member.gpus for member in members)

    def findings_of(member: Host) -> Sequence[Finding]:
        if has_gpus and not member.gpus:
            return [finding for finding in member.findings if finding.code != NO_GPU]
        return member.findings

    return tuple(on_each(members, findings_of))


def _oldest(versions: Iterable[str | None]) -> str | None:
    """Return the oldest of some versions, or None if any one is not known."""
    found = set(versions)
    if None in found:
        return None
    known = sorted(version for version in found if version)  # the text settles the order of 580 and 580.0
    return min(known, key=parse_version, default=None)


def _shared(versions: Iterable[str | None]) -> str | None:
    """Return the version that all have, or None if they differ."""
    found = set(versions)
    return found.pop() if len(found) == 1 else None
