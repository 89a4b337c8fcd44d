"""Probing this machine: each probe runs only if those before it left a question open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuenv._catalog.database import Database
from gpuenv._core.model import Finding, Gpu, Host, parse_version
from gpuenv._host import system
from gpuenv._host.adapters import nvidia_adapter, other_gpus
from gpuenv._host.machine import Machine
from gpuenv._host.nvidia import system_toolkit as toolkit
from gpuenv._host.nvidia.driver import DriverReading, ask_cuda, ask_kernel_module, ask_nvml, ask_smi
from gpuenv._host.nvidia.driver_findings import (
    BROKEN,
    DriverSurvey,
    diagnose,
    mig_note,
    other_gpu_note,
    visibility_note,
)
from gpuenv._host.nvidia.gpu_names import with_capability
from gpuenv._host.nvidia.kernel_module import Kernel, read_kernel


def probe(database: Database, machine: Machine | None = None) -> Host:
    """This machine. What is wrong with its driver is in the findings, never raised."""
    machine = machine or Machine.local()
    host = Host(
        platform=machine.platform,
        glibc=machine.glibc,
        macos=machine.macos,
        cpu_features=system.cpu_features(machine),
        system_cuda=toolkit.system_cuda(machine),
        system_cudnn=toolkit.system_cudnn(machine),
        wsl=system.in_wsl(machine),
        l4t=system.jetson_linux(machine),
    )
    kernel = read_kernel(machine)
    readings, libcuda = ([], None) if machine.system == "osx" else _ask_driver(database, machine, host)
    survey = DriverSurvey(
        readings=readings,
        libcuda=libcuda,
        kernel=kernel,
        container=system.in_container(machine),
        cuda_image=system.in_cuda_image(machine),
        scheduler=system.has_scheduler(machine),
        wsl=host.wsl,
        jetson=host.l4t is not None,
        adapter=nvidia_adapter(machine),
    )
    findings, stands_in = diagnose(survey)
    gpus = _merge_gpus(readings)
    broken = any(finding.code == BROKEN for finding in findings)
    if machine.system == "linux" and machine.glibc is None:
        message = "This Linux does not use glibc, which conda's packages and the frameworks' wheels need."
        findings += (Finding("platform-unsupported", "warning", message, "Use a distribution or image with glibc."),)
    slices = [count for reading in readings for count in reading.slices]
    notes = (
        other_gpu_note(other_gpus(machine), alone=not gpus and not broken and not stands_in),
        mig_note(empty=0 in slices) if slices else None,
        None if slices else visibility_note(machine.environ.get("CUDA_VISIBLE_DEVICES"), len(gpus)),
    )
    host = replace(host, findings=(*findings, *filter(None, notes)), stands_in=stands_in)
    if not gpus and not broken:
        return host
    driver = next((reading.driver for reading in readings if reading.driver), kernel.module)
    # The libcuda that starts is what frameworks get. It is a later one where a forward-compatibility package is loaded.
    cuda = next((reading.cuda for reading in readings if reading.cuda), None)
    if libcuda and not libcuda.fault and libcuda.cuda:
        cuda = max(cuda or libcuda.cuda, libcuda.cuda, key=parse_version)
    gpus = gpus or _gpus_from_kernel(machine, kernel, hung=survey.first("hung") is not None)
    host = replace(host, driver=driver, gpus=tuple(with_capability(database, gpu, driver) for gpu in gpus))
    return replace(host, cuda=cuda or database.cuda.of(host))


def _ask_driver(database: Database, machine: Machine, host: Host) -> tuple[list[DriverReading], DriverReading | None]:
    """Every reading, and the CUDA driver API's among them. After a hang, the next probe would only hang too."""
    if host.l4t:  # a Jetson has no NVML before JetPack 6, and little of it after
        libcuda = ask_cuda(machine)
        return [libcuda], libcuda
    nvml = ask_nvml(machine)
    # A libcuda later than the driver is from a forward-compatibility package, which starts only on some machines.
    native = database.cuda.of(replace(host, driver=nvml.driver))
    is_own = bool(nvml.cuda) and nvml.cuda == nvml.libcuda and (host.system != "linux" or native in (None, nvml.cuda))
    if nvml.fault == "hung" or (nvml.fault is None and _complete([nvml]) and is_own):
        return [nvml], None
    libcuda = ask_cuda(machine)
    readings = [nvml, libcuda]
    if libcuda.fault != "hung" and not _complete(readings):
        readings.append(ask_smi(machine))
    return readings, libcuda


def _complete(readings: Sequence[DriverReading]) -> bool:
    gpus = _merge_gpus(readings)
    return bool(gpus) and all(gpu.name and gpu.capability for gpu in gpus) and any(r.driver for r in readings)


def _merge_gpus(readings: Sequence[DriverReading]) -> tuple[Gpu, ...]:
    """The first whole list, its gaps filled from the others. They share an order, but MIG can change their length."""
    lists = [reading.gpus for reading in sorted(readings, key=lambda r: r.fault is not None) if reading.gpus]
    gpus = lists[0] if lists else ()
    for other in lists[1:]:
        if len(other) == len(gpus):
            gpus = tuple(
                Gpu(a.name or b.name, a.capability or b.capability, a.memory_mib or b.memory_mib)
                for a, b in zip(gpus, other, strict=True)
            )
    return gpus


def _gpus_from_kernel(machine: Machine, kernel: Kernel, *, hung: bool) -> tuple[Gpu, ...]:
    named = ask_kernel_module(machine, list(kernel.information)).gpus if kernel.information and not hung else ()
    return named or (Gpu(None, None),) * len(kernel.information or kernel.cards)
