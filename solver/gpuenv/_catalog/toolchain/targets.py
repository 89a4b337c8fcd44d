"""Which GPU and CPU code to generate for a host. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpuenv._catalog.toolchain.rows import CpuFeature, Rows, ToolFacts
from gpuenv._core.facts import CudaFacts
from gpuenv._core.model import Capability, CodeTarget, Finding, Host, matches


def gpu_targets(cuda: str, host: Host, rows: Rows, tools: ToolFacts, facts: CudaFacts) -> tuple[CodeTarget, ...]:
    """For each GPU the closest cubin that this nvcc and project can write, or else the newest PTX."""
    toolkit = facts.toolkit(cuda)
    allowed = ",".join([rows.accepted("capability"), *(row.targets for row in rows.setups)])
    known = sorted(
        capability
        for capability, releases in tools.targets.items()
        if matches(cuda, releases)
        and matches(str(capability), allowed)
        and (not toolkit or capability >= toolkit.oldest)
    )
    targets = set()
    for gpu in {gpu.capability for gpu in host.gpus if gpu.capability} if known else ():
        # For a GPU that is too old this gives code that it cannot load, which the rules then report.
        # A Jetson's code serves no other GPU.
        usable = [capability for capability in known if capability == gpu or not facts.is_jetson(capability)]
        best = max((capability for capability in usable if capability <= gpu), default=usable[0])
        targets.add(CodeTarget(best))
        if best.major < gpu.major:
            targets.add(CodeTarget(best, ptx=True))
    return tuple(sorted(targets))


def target_words(targets: Iterable[CodeTarget]) -> dict[str, str]:
    """The targets as each build system spells them."""
    with_ptx: dict[Capability, bool] = {target.capability: target.ptx for target in sorted(targets)}
    numbers = {f"{capability.major}{capability.minor}": ptx for capability, ptx in with_ptx.items()}
    codes = [(number, kind) for number, ptx in numbers.items() for kind in ("sm", "compute")[: 1 + ptx]]
    return {
        "capabilities": ",".join(map(str, with_ptx)),
        "torch_archs": ";".join(f"{capability}{'+PTX' * ptx}" for capability, ptx in with_ptx.items()),
        "cmake_archs": ";".join(numbers),
        "gencode": ";".join(f"arch=compute_{number},code={kind}_{number}" for number, kind in codes),
    }


@dataclass(frozen=True)
class Cpu:
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def cpu_targets(host: Host, compiler: str | None, known: Iterable[CpuFeature]) -> Cpu:
    """What every machine of the host has, whatever the machine that compiles has."""
    if not host.platform.endswith("-64"):
        return Cpu()
    if blind := sum(kind.count for kind in host.kinds if not kind.cpu_features):
        whose = "the CPU" if blind == host.count else f"the CPUs of {blind:,} of the machines"
        message = f"The features of {whose} are not known, so the build uses none beyond plain x86-64."
        fix = "Give a host file from gpuenv detect --json, or name them: --cpu-features avx2,fma"
        return Cpu(findings=(Finding("cpu-features-unknown", "info", message, fix),))
    common = [feature for feature in known if all(feature.name in kind.cpu_features for kind in host.kinds)]
    flags = [feature.gcc for feature in common]
    if compiler == "msvc":
        flags = [feature.msvc for feature in common if feature.msvc][-1:]
    return Cpu(tuple(feature.name for feature in common), tuple(flags))
