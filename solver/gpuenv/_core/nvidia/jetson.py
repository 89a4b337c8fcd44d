"""A Jetson takes its driver from JetPack, and most builds for Arm are made for servers, whose CUDA is another."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv._core.facts import CudaFacts
from gpuenv._core.model import UNKNOWN, Build, Finding, Gpu, Host, major, parse_version

_OWN_BUILDS = "Use the builds that NVIDIA makes for this JetPack"


def jetson_gpu(host: Host, cuda: CudaFacts) -> Gpu | None:
    return next((gpu for gpu in host.gpus if cuda.is_jetson(gpu.capability)), None)


def judge_jetpack(host: Host, gpu: Gpu, cuda: CudaFacts) -> Iterator[Finding]:
    if host.platform != "linux-aarch64":
        message = f"{gpu} is a Jetson part, so the platform is linux-aarch64 and not {host.platform}."
        yield Finding(UNKNOWN, "warning", message, "Pass --platform linux-aarch64.")
    elif host.cuda is None and cuda.server_cuda(gpu.capability):
        message = f"{gpu} is a Jetson part, and what runs on it depends on its JetPack, which is not known."
        yield Finding(UNKNOWN, "warning", message, "Give it with --jetpack, as in --jetpack 6.2.")


def judge_on_jetson(build: Build, subject: str, host: Host, gpu: Gpu, cuda: CudaFacts) -> Iterator[Finding]:
    """In place of the driver's thresholds."""
    built, first = build.cuda or "0", cuda.server_cuda(gpu.capability)
    if first and host.cuda is None:
        yield Finding(UNKNOWN, "warning", f"It is not known whether this Jetson's JetPack runs CUDA {built}.")
        return
    is_unified = bool(first and host.cuda and parse_version(host.cuda) >= parse_version(first))
    same_line = host.cuda is None or major(host.cuda) == major(built)
    own_code = any(target.capability == gpu.capability for targets in build.code for target in targets)
    if first and is_unified and parse_version(built) >= parse_version(first):
        if major(built) > major(host.cuda or "0"):
            message = f"{subject} uses CUDA {built}, and this Jetson's JetPack has {host.cuda}."
            yield Finding("driver-too-old", "error", message, "Install a later JetPack.")
    elif is_unified and same_line:
        message = (
            f"{subject} uses CUDA {built}, and builds for Arm servers are known to run on {gpu} only from {first}."
        )
        yield Finding(UNKNOWN, "warning", message)
    elif own_code and same_line:
        message = f"{subject} has code for {gpu}, but needs JetPack's own CUDA libraries, which gpuenv cannot judge."
        yield Finding(UNKNOWN, "warning", message, "Install it with pip, without its CUDA extra.")
    elif is_unified:
        message = f"{subject} uses CUDA {built}, and builds for Arm servers run on {gpu} only from {first}."
        yield Finding("platform-unsupported", "error", message)
    else:
        jetpack = next(
            (row for row in cuda.jetpacks if first and parse_version(row.cuda) >= parse_version(first)), None
        )
        message = f"{subject} is built for Arm servers, and does not run on {gpu}"
        if jetpack:
            fix = f"{_OWN_BUILDS}, or install JetPack {jetpack.version}."
            yield Finding("platform-unsupported", "error", f"{message} before JetPack {jetpack.version}.", fix)
        else:
            yield Finding("platform-unsupported", "error", f"{message}.", f"{_OWN_BUILDS}.")
