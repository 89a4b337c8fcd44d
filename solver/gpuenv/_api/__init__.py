"""The Python API, which `gpuenv` exports. Each function checks its arguments and calls one operation."""

from gpuenv._api.environments import create, lock
from gpuenv._api.questions import check, detect, plan
from gpuenv._api.types import Build, CreateResult, Finding, Gpu, GpuPackage, Host, LockResult, Package, Result
from gpuenv._base.errors import GpuenvError

__all__ = [
    "Build",
    "CreateResult",
    "Finding",
    "Gpu",
    "GpuPackage",
    "GpuenvError",
    "Host",
    "LockResult",
    "Package",
    "Result",
    "check",
    "create",
    "detect",
    "lock",
    "plan",
]
