"""Several machines as one host. Pure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._core.model import Finding, Host, parse_version

NO_GPU = "no-gpu"
HIDDEN = "gpu-hidden"
OTHER_GPU = "other-gpu"
MIG = "mig"
_ALIKE_TOLD = 5


def label(hosts: Sequence[Host]) -> str:
    """A few words for some machines: "node1", "node1 and 11 more", or what the first one holds."""
    first, count = hosts[0], sum(host.count for host in hosts)
    if first.names:
        name = first.names[0]
    else:
        card = str(first.gpus[0]) if first.gpus else "no GPU"
        name = f"{card} on driver {first.driver}" if first.gpus and first.driver else card
    return name if count == 1 else f"{name} and {count - 1:,} more"


def with_gpus(host: Host) -> Sequence[Host]:
    """The kinds of machine that the rules about GPUs and drivers concern. The others run any build on the CPU."""
    return [kind for kind in host.kinds if kind.gpus] or host.kinds


def on_each(hosts: Sequence[Host], judge: Callable[[Host], Iterable[Finding]]) -> list[Finding]:
    """Judge each kind of machine. A finding that holds for only some of them starts with their name."""
    if len(hosts) == 1:
        return list(judge(hosts[0]))
    holders: dict[Finding, list[Host]] = {}
    for host in hosts:
        for finding in dict.fromkeys(judge(host)):
            holders.setdefault(finding, []).append(host)
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in holders:
        alike.setdefault((finding.code, finding.severity), []).append(finding)
    told = []
    for finding, some in holders.items():
        kin = alike[finding.code, finding.severity]
        if len(some) == len(hosts):
            told.append(finding)
        elif finding in kin[:_ALIKE_TOLD]:
            rest = len(kin) - _ALIKE_TOLD if finding is kin[:_ALIKE_TOLD][-1] else 0
            more = f" There are {rest:,} more findings like this for other machines." if rest > 0 else ""
            told.append(replace(finding, message=f"{label(some)}: {finding.message}{more}"))
    return told


def _oldest(versions: Iterable[str | None]) -> str | None:
    """Not known if any one is not."""
    found = set(versions)
    return None if None in found else min(sorted(filter(None, found)), key=parse_version, default=None)


def _shared(versions: Iterable[str | None]) -> str | None:
    found = set(versions)
    return found.pop() if len(found) == 1 else None


def _distinct(hosts: Iterable[Host]) -> list[Host]:
    names: dict[Host, dict[str, None]] = {}
    for host in hosts:
        for kind in host.kinds:
            names.setdefault(replace(kind, names=()), {}).update(dict.fromkeys(kind.names))
    return [replace(kind, names=tuple(found)) for kind, found in names.items()]


def combine(hosts: Iterable[Host]) -> Host:
    """One host for machines of one platform. Identical ones become one member, which has all their names."""
    hosts = list(hosts)
    members = _distinct(hosts) if hosts[1:] else list(hosts[0].kinds)
    if len(members) == 1:
        return members[0]
    platforms = {member.platform: member for member in reversed(members)}
    if len(platforms) > 1:
        listed = ", ".join(f"{label([member])} is {platform}" for platform, member in reversed(platforms.items()))
        raise InputError(f"The hosts have different platforms: {listed}.", "This command takes one at a time.")
    has_gpus = any(member.gpus for member in members)
    driven = [member for member in members if member.gpus or (member.driver and not has_gpus)]
    features = [set(member.cpu_features) for member in members if member.cpu_features]

    def told(member: Host) -> Iterable[Finding]:
        return (f for f in member.findings if member.gpus or not has_gpus or f.code != NO_GPU)

    return Host(
        platform=members[0].platform,
        glibc=_oldest(member.glibc for member in members),
        macos=_oldest(member.macos for member in members),
        driver=_oldest(member.driver for member in driven),
        cuda=_oldest(member.cuda for member in driven),
        gpus=tuple(dict.fromkeys(gpu for member in members for gpu in member.gpus)),
        cpu_features=tuple(sorted(set.intersection(*features))) if features else (),
        system_cuda=_shared(member.system_cuda for member in driven or members),
        system_cudnn=_shared(member.system_cudnn for member in driven or members),
        stands_in=None if has_gpus else next((member.stands_in for member in members if member.stands_in), None),
        assumed=tuple(dict.fromkeys(name for member in members for name in member.assumed)),
        findings=tuple(on_each(members, told)),
        wsl=all(member.wsl for member in members),
        members=tuple(members),
    )


def by_platform(hosts: Iterable[Host]) -> list[Host]:
    """One combined host for each platform, in the order in which the platforms first appear."""
    groups: dict[str, list[Host]] = {}
    for host in hosts:
        groups.setdefault(host.platform, []).append(host)
    return [combine(group) for group in groups.values()]


def change_each(host: Host, change: Callable[[Host], Host]) -> Host:
    """Change every member and sum them up again, which `dataclasses.replace` on a combined host would not do."""
    return combine(map(change, host.kinds))


def _essential(host: Host) -> Host:
    """With each model of GPU once. Of its memory, the rules ask only whether a driver reported it."""
    models = tuple(dict.fromkeys(replace(gpu, memory_mib=gpu.memory_mib and 1) for gpu in dict.fromkeys(host.gpus)))
    findings = tuple(finding for finding in host.findings if finding.severity != "info")
    return replace(host, gpus=models, cpu_features=(), findings=findings, names=())


def essentials(host: Host) -> Host:
    """A fleet with those members merged that the rules need not tell apart, so that each is judged once."""
    if not host.members:
        return host
    reduced = [(member, _essential(member)) for member in host.members]
    # Work across cards needs more libraries. If one machine of a kind has several, all of that kind count as having.
    several = {kind for member, kind in reduced if len(member.gpus) > len(kind.gpus) == 1}
    return combine(
        replace(kind, names=member.names, gpus=kind.gpus * (2 if kind in several else 1)) for member, kind in reduced
    )
