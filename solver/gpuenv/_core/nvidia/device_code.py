"""Rules about whether the GPU code in a build loads on a host's GPUs, as a cubin or as PTX that its driver compiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuenv._core.facts import CudaFacts, Toolkit, driver_reaches
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.model import UNKNOWN, Build, Capability, CodeTarget, Finding, Gpu, Host, parse_version
from gpuenv._core.nvidia.driver import driver_fix, through_forward


def fits(target: CodeTarget, gpu: Capability, cuda: CudaFacts) -> bool:
    """Tell whether a GPU can run the code for a target, given a driver that is new enough."""
    if target.suffix == "a":
        return gpu == target.capability
    if target.suffix == "f":
        return gpu in cuda.families.get(target.capability, (target.capability,))
    return gpu >= target.capability and (target.ptx or gpu.major == target.capability.major)


def judge_code(build: Build, subject: str, host: Host, cuda: CudaFacts) -> Iterator[Finding]:
    """Judge a CUDA build's targets against every kind of GPU in a host. `subject` names the build in messages."""
    toolkit = cuda.toolkit(build.cuda or "")

    def judge_on(machine: Host) -> Iterator[Finding]:
        gpus = {gpu.capability: gpu for gpu in machine.gpus if gpu.capability}
        for capability, gpu in gpus.items():
            # For each of the build's sets of targets, those that this GPU can load.
            loadable = [[target for target in targets if fits(target, capability, cuda)] for targets in build.code]
            if not all(loadable):
                yield _no_code(build, subject, gpu, capability, lacking=build.code[loadable.index([])])
            elif toolkit and capability < toolkit.oldest:
                message = (
                    f"{subject} uses CUDA {toolkit.version}, which starts at {toolkit.oldest} and leaves out {gpu}."
                )
                yield Finding("gpu-too-old", "error", message)
            elif not build.code:
                yield Finding(UNKNOWN, "warning", f"It is not known which GPUs {subject} has code for.")
            elif compiled := _compiled_by_driver(loadable):
                needed = _driver_for_ptx(compiled, toolkit, machine.driver_system, cuda)
                yield _judge_ptx(needed, subject, gpu, machine, cuda)

    yield from on_each(with_gpus(host), judge_on)


def _no_code(build: Build, subject: str, gpu: Gpu, capability: Capability, lacking: frozenset[CodeTarget]) -> Finding:
    """Return the error for a GPU that can load no target of the set `lacking`."""
    oldest = max(min(target.capability for target in targets) for targets in build.code)
    if capability < oldest:
        return Finding("gpu-too-old", "error", f"{subject} has no code for {gpu}: it starts at {oldest}.")
    listed = ", ".join(dict.fromkeys(f"{target.capability}{target.suffix}" for target in sorted(lacking)))
    return Finding("gpu-too-new", "error", f"{subject} has no code for {gpu}, only for {listed}.")


def _compiled_by_driver(loadable: Sequence[Sequence[CodeTarget]]) -> list[CodeTarget]:
    """Return the PTX that the driver compiles: of each set that offers the GPU no cubin, the newest that fits."""
    return [max(targets) for targets in loadable if all(target.ptx for target in targets)]


def _driver_for_ptx(targets: Sequence[CodeTarget], toolkit: Toolkit | None, system: str, cuda: CudaFacts) -> str | None:
    """Return the first driver that compiles some PTX, or None if that is not known.

    PTX whose own version was not recorded has that of the build's `toolkit`.
    """
    default_isa = toolkit.ptx if toolkit else ""
    isas = [target.isa or default_isa for target in targets]
    if not all(isas):
        return None
    writer = cuda.first_with_ptx(max(isas, key=parse_version))
    return writer.driver.get(system) if writer else None


def _judge_ptx(needed: str | None, subject: str, gpu: Gpu, machine: Host, cuda: CudaFacts) -> Finding:
    """Judge a build that reaches a GPU only through PTX, which the driver `needed` is the first to compile."""
    if needed is None or machine.driver is None:
        return Finding(UNKNOWN, "warning", f"{subject} reaches {gpu} only through PTX that the driver may not accept.")
    if not driver_reaches(machine.driver, needed):
        message = f"{subject} reaches {gpu} only through PTX, which driver {machine.driver} is too old to compile."
        caveat = through_forward(needed, f"The PTX of {subject}", machine, cuda)
        return caveat or Finding("ptx-too-new", "error", message, driver_fix(needed, machine, cuda))
    message = f"{subject} lacks native code for {gpu}: the driver compiles it on first use, which can take minutes."
    fix = "Set CUDA_CACHE_MAXSIZE=4294967296 to keep the result between runs."
    return Finding("needs-jit", "warning", message, fix)
