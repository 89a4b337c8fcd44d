"""What the scripts of packages share. The docstring of package_runner.py says what a script defines."""

import math
import os
import shutil
from typing import Any, List, Optional, Tuple

import reference

# The scripts cannot import that module by its name.
convolution = reference.convolution
formula = reference.formula
product = reference.product


class NotTested(Exception):
    """The check cannot tell whether the package works."""


class ToolMissing(Exception):
    """The package needs a program or a library that is not its own, and that is not there."""


def require_program(names: List[Optional[str]], message: str) -> None:
    """Raise `ToolMissing` unless one of some programs can be run."""
    if not any(shutil.which(name) for name in names if name):
        raise ToolMissing(message)


def require_host_compiler(variable: str, *names: str) -> None:
    """Raise `ToolMissing` if Linux has no compiler for the host's side of a kernel."""
    if os.name != "nt" and not os.environ.get(variable):
        require_program(list(names), f"it compiles its kernels as it runs, and there is no {names[0]} on PATH")


def on(device: Optional[int], values: Any) -> Any:
    """Return values as a torch tensor: in half precision on a GPU, and in single precision on the CPU for None."""
    import torch  # only the scripts of packages that use torch call this

    if device is None:
        return torch.tensor(values)
    return torch.tensor(values, dtype=torch.float16, device=f"cuda:{device}")


def torch_has_cuda() -> bool:
    """Tell whether the torch that a package works through is a CUDA build."""
    import torch  # as above

    return bool(torch.version.cuda)


def gated_activation() -> Tuple[Any, Any]:
    """Return rows of 1,024 numbers, and for each the SiLU of its first half times its second half."""
    first, second, _ = formula()
    rows = [first, second]
    return rows, [[x / (1 + math.exp(-x)) * y for x, y in zip(row[:512], row[512:])] for row in rows]


def line() -> Tuple[Any, List[float]]:
    """Return points with two coordinates, and the value of a linear function at each."""
    first, second, _ = formula()
    return [[x, y] for x, y in zip(first, second)], [2 * x - y + 1 for x, y in zip(first, second)]
