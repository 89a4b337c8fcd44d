"""The single values that `detect --field` prints, for scripts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gpuenv._base.errors import InputError
from gpuenv._core.model import Capability, Host, parse_version


def _listed(values: Iterable[object]) -> str:
    """Join distinct values as CMake and TORCH_CUDA_ARCH_LIST write lists."""
    return ";".join(dict.fromkeys(str(value) for value in values if value))


def _oldest(versions: Iterable[str | None]) -> str:
    return min((version for version in versions if version), key=parse_version, default="")


def _capabilities(machines: Sequence[Host]) -> list[Capability]:
    return sorted(gpu.capability for machine in machines for gpu in machine.gpus if gpu.capability)


_FIELDS: dict[str, Callable[[Sequence[Host]], str]] = {
    "gpu-count": lambda machines: str(sum(len(machine.gpus) * machine.count for machine in machines)),
    "gpus": lambda machines: _listed(gpu.name for machine in machines for gpu in machine.gpus),
    "capabilities": lambda machines: _listed(_capabilities(machines)),
    "cuda-architectures": lambda machines: _listed(f"{major}{minor}" for major, minor in _capabilities(machines)),
    "driver": lambda machines: _oldest(machine.driver for machine in machines),
    "cuda": lambda machines: _oldest(machine.cuda for machine in machines),
    "platform": lambda machines: _listed(machine.platform for machine in machines),
    "glibc": lambda machines: _oldest(machine.glibc for machine in machines),
    "system-cuda": lambda machines: _oldest(machine.system_cuda for machine in machines),
    "system-cudnn": lambda machines: _oldest(machine.system_cudnn for machine in machines),
}
_ALIASES = {
    "count": "gpu-count",
    "capability": "capabilities",
    "compute-capability": "capabilities",
    "compute-capabilities": "capabilities",
    "driver-version": "driver",
}


def parse_field(text: str) -> str:
    """Return the name of the field that the user typed."""
    name = text.strip().lower().replace("_", "-")
    name = _ALIASES.get(name, name)
    if name not in _FIELDS:
        raise InputError(f"--field: there is no field {text!r}.", f"Choose among {', '.join(_FIELDS)}.")
    return name


def field_value(name: str, hosts: Sequence[Host]) -> str:
    """Return a field's value over all the machines: their sum, their distinct values, or the oldest version."""
    return _FIELDS[name]([kind for host in hosts for kind in host.kinds])
