"""Rules about the driver and the operating system."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv._core.facts import CudaFacts, Toolkit, driver_reaches
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.model import UNKNOWN, Build, Finding, Gpu, Host, major, parse_version, verdict_of
from gpuenv._core.nvidia.jetson import jetson_gpu, judge_jetpack, judge_on_jetson

MINOR_COMPATIBILITY = "minor-version-compatibility"
FORWARD = "forward-compatibility"


def judge_host(host: Host, cuda: CudaFacts) -> list[Finding]:
    """What stands between this host and any CUDA build at all."""
    probed = [finding for finding in host.findings if finding.severity != "info"]
    return probed + on_each(with_gpus(host), lambda kind: _judge_cards(kind, cuda))


def _judge_cards(host: Host, cuda: CudaFacts) -> Iterator[Finding]:
    for gpu in dict.fromkeys(host.gpus):
        architecture = cuda.architecture(gpu.capability) if gpu.capability else None
        if gpu.capability is None:
            if verdict_of(host.findings) != "fails":  # a broken driver is why it is not known
                yield unidentified(gpu)
        elif architecture and architecture.integrated:
            yield from judge_jetpack(host, gpu, cuda)
        # Only a driver can report a card's memory, and one that reports a card evidently drives it.
        elif architecture and host.driver and gpu.memory_mib is None:
            first, last = architecture.first_driver, architecture.last_driver
            if cuda.drops(host.driver, architecture):
                message = f"Driver {host.driver} has dropped {architecture.name} cards such as {gpu}."
                yield Finding("driver-broken", "error", message, f"Install a driver of branch {last}.")
            elif first and major(host.driver) < major(first):
                message = f"Driver {host.driver} is older than {gpu}."
                yield Finding("driver-too-old", "error", message, f"Install driver {first} or later.")


def unidentified(gpu: Gpu) -> Finding:
    message = f"The compute capability of {gpu} is not known."
    if gpu.name and gpu.name.endswith("..."):
        message = f"nvidia-smi cut the card's name to {gpu.name!r}, which does not tell its compute capability."
    return Finding(UNKNOWN, "warning", message, "Name the card or its capability with --gpu (nvidia-smi -L names it).")


def _takes_forward(host: Host, toolkit: Toolkit, cuda: CudaFacts) -> bool:
    """The package is a later driver's libraries, so that driver must still serve the cards."""
    return (
        host.driver_system == "linux"
        and bool(host.gpus)
        and all(cuda.forward.serves(gpu) and cuda.drives(toolkit.driver["linux"], gpu.capability) for gpu in host.gpus)
    )


def forward_packages(host: Host, cuda: CudaFacts) -> list[Toolkit]:
    """The toolkits whose forward-compatibility package this machine could load, oldest first."""
    branch = major(host.driver) if host.driver else None
    listed = (cuda.toolkit(version) for version, branches in cuda.forward.branches.items() if branch in branches)
    taken = [toolkit for toolkit in listed if toolkit and _takes_forward(host, toolkit, cuda)]
    return sorted(taken, key=lambda toolkit: parse_version(toolkit.version))


def through_forward(needed: str, subject: str, host: Host, cuda: CudaFacts) -> Finding | None:
    """A caveat if a machine gets what driver `needed` has from a loaded package, which shows as a later CUDA."""
    loaded = cuda.toolkit(host.cuda or "")
    if not loaded or "linux" not in loaded.driver or not driver_reaches(loaded.driver["linux"], needed):
        return None
    message = f"{subject} runs on driver {host.driver} only through the forward-compatibility package for {host.cuda}."
    fix = "Keep that package's folder on the loader's path wherever the environment runs."
    return Finding(FORWARD, "warning", message, fix) if _takes_forward(host, loaded, cuda) else None


def forward_name(toolkit: Toolkit) -> str:
    return f"NVIDIA's forward-compatibility package cuda-compat-{toolkit.version.replace('.', '-')}"


def driver_fix(needed: str, host: Host, cuda: CudaFacts) -> str | None:
    """Advice to update, unless that driver has dropped one of the cards."""
    found = [cuda.architecture(gpu.capability) for gpu in host.gpus if gpu.capability]
    ending = [architecture for architecture in found if architecture and architecture.last_driver]
    if any(cuda.drops(needed, architecture) for architecture in ending):
        return None
    last = min((major(architecture.last_driver or "0") for architecture in ending), default=None)
    limit = f", and not past branch {last}" if last else " or later"
    fix = f"Update {'the Windows' if host.wsl else 'the'} driver to {needed}{limit}."
    packages = [toolkit for toolkit in forward_packages(host, cuda) if driver_reaches(toolkit.driver["linux"], needed)]
    return f"{fix} Or keep it, and load {forward_name(packages[-1])}." if packages else fix


def judge_driver(build: Build, subject: str, host: Host, cuda: CudaFacts) -> Iterator[Finding]:
    yield from on_each(with_gpus(host), lambda kind: _judge_driver(build, subject, kind, cuda))


def _judge_driver(build: Build, subject: str, host: Host, cuda: CudaFacts) -> Iterator[Finding]:
    if gpu := jetson_gpu(host, cuda):
        yield from judge_on_jetson(build, subject, host, gpu, cuda)
        return
    toolkit = cuda.toolkit(build.cuda or "")
    if toolkit is None:
        # A minor that is newer than the database still loads its cubins from the major's floor on.
        kin = [t for t in cuda.toolkits if build.cuda and major(t.version) == major(build.cuda) and t.floor != t.driver]
        toolkit = kin[-1] if kin else None
    floor = toolkit.floor.get(host.driver_system) if toolkit else None
    if toolkit is None or floor is None or host.driver is None:
        yield Finding(UNKNOWN, "warning", f"It is not known whether the driver runs CUDA {build.cuda}.")
        return
    own = toolkit.driver.get(host.driver_system, floor)
    floor = min(floor, own, key=parse_version)
    if not driver_reaches(host.driver, floor):
        message = f"{subject} uses CUDA {build.cuda}, which needs driver {floor}; this one is {host.driver}."
        caveat = through_forward(floor, subject, host, cuda)
        yield caveat or Finding("driver-too-old", "error", message, driver_fix(floor, host, cuda))
    elif not driver_reaches(host.driver, own) or toolkit.version != build.cuda:
        message = f"CUDA {build.cuda} runs on driver {host.driver} through minor-version compatibility."
        yield Finding(MINOR_COMPATIBILITY, "info", message)


def judge_system(build: Build, subject: str, host: Host) -> Iterator[Finding]:
    if build.platform != host.platform:
        yield Finding("platform-unsupported", "error", f"{subject} is built for {build.platform}, not {host.platform}.")
    for code, name, needed, found in (
        ("glibc-too-old", "glibc", build.glibc, host.glibc),
        ("platform-unsupported", "macOS", build.macos, host.macos),
    ):
        if needed and found and parse_version(found) < parse_version(needed):
            yield Finding(code, "error", f"{subject} needs {name} {needed}; the host has {found}.")
    if host.system == "linux" and host.glibc is None:
        message = f"{subject} needs glibc, and this Linux has another C library."
        yield Finding("platform-unsupported", "error", message, "Use a glibc distribution or container.")
