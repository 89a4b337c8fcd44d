"""Whether the GPU code in a build loads on a host's GPUs through its driver."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv._core.facts import CudaFacts, Toolkit, driver_reaches
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.model import UNKNOWN, Build, Capability, CodeTarget, Finding, Gpu, Host, parse_version
from gpuenv._core.nvidia.driver import driver_fix, through_forward


def fits(target: CodeTarget, gpu: Capability, cuda: CudaFacts) -> bool:
    if target.suffix == "a":
        return gpu == target.capability
    if target.suffix == "f":
        return gpu in cuda.families.get(target.capability, (target.capability,))
    return gpu >= target.capability and (target.ptx or gpu.major == target.capability.major)


def judge_code(build: Build, subject: str, host: Host, cuda: CudaFacts) -> Iterator[Finding]:
    """Judge a CUDA build's targets against every kind of GPU in the host. `subject` names it in messages."""
    toolkit = cuda.toolkit(build.cuda or "")

    def judged(kind: Host) -> Iterator[Finding]:
        for capability, gpu in {gpu.capability: gpu for gpu in kind.gpus if gpu.capability}.items():
            if finding := _judge_gpu(build, subject, gpu, capability, toolkit, kind, cuda):
                yield finding

    yield from on_each(with_gpus(host), judged)


def _judge_gpu(
    build: Build, subject: str, gpu: Gpu, capability: Capability, toolkit: Toolkit | None, host: Host, cuda: CudaFacts
) -> Finding | None:
    loadable = [[target for target in targets if fits(target, capability, cuda)] for targets in build.code]
    if not all(loadable):
        oldest = max(min(target.capability for target in targets) for targets in build.code)
        if capability < oldest:
            return Finding("gpu-too-old", "error", f"{subject} has no code for {gpu}: it starts at {oldest}.")
        lacking = build.code[loadable.index([])]
        listed = ", ".join(dict.fromkeys(f"{t.capability}{t.suffix}" for t in sorted(lacking)))
        return Finding("gpu-too-new", "error", f"{subject} has no code for {gpu}, only for {listed}.")
    if toolkit and capability < toolkit.oldest:
        message = f"{subject} uses CUDA {toolkit.version}, which starts at {toolkit.oldest} and leaves out {gpu}."
        return Finding("gpu-too-old", "error", message)
    if not build.code:
        return Finding(UNKNOWN, "warning", f"It is not known which GPUs {subject} has code for.")
    # The driver compiles the PTX of the newest target that fits, so that is the ISA it must know.
    compiled = [max(targets) for targets in loadable if all(target.ptx for target in targets)]
    if not compiled:
        return None
    isas = [target.isa or (toolkit.ptx if toolkit else "") for target in compiled]
    writer = cuda.first_with_ptx(max(isas, key=parse_version)) if all(isas) else None
    needed = writer.driver.get(host.driver_system) if writer else None
    if needed is None or host.driver is None:
        return Finding(UNKNOWN, "warning", f"{subject} reaches {gpu} only through PTX that the driver may not accept.")
    if not driver_reaches(host.driver, needed):
        message = f"{subject} reaches {gpu} only through PTX, which driver {host.driver} is too old to compile."
        caveat = through_forward(needed, f"The PTX of {subject}", host, cuda)
        return caveat or Finding("ptx-too-new", "error", message, driver_fix(needed, host, cuda))
    return Finding(
        "needs-jit",
        "warning",
        f"{subject} lacks native code for {gpu}: the driver compiles it on first use, which can take minutes.",
        "Set CUDA_CACHE_MAXSIZE=4294967296 to keep the result between runs.",
    )
