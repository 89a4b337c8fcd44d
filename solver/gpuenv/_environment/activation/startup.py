"""Putting the start-up hook into an environment. Kernels and editors run its Python without activating it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import OutsideError
from gpuenv._base.prefix import program_folders, python_in, site_packages
from gpuenv._base.process import capture
from gpuenv._environment.activation.shells import Variable
from gpuenv._environment.verify.available import with_self_test

MODULE = "_gpuenv_startup"


def _write_module(path: Path, python: Path | None) -> None:
    """Compiled here, since whoever runs the environment may not be able to write to it."""
    source = Path(__file__).with_name("startup_hook.py").read_bytes()
    if not path.is_file() or path.read_bytes() != source:
        replace_file(path, source)
        with suppress(OutsideError):  # verify reports a Python that does not start
            if python:
                capture([python, "-IS", "-c", "import py_compile, sys; py_compile.compile(sys.argv[1])", path])


def write_hook(prefix: Path, variables: Sequence[Variable], libraries: Sequence[Path]) -> None:
    """`libraries` are the folders that the frameworks would not search by themselves."""
    ours = [Variable("PATH", str(folder), os.pathsep) for folder in reversed(program_folders(prefix))]
    if (prefix / "conda-meta").is_dir():  # CuPy and others look for CUDA under it
        ours.append(Variable("CONDA_PREFIX", str(prefix)))
    # The loader's own variables come too late in a running process.
    wanted = [variable for variable in dict.fromkeys([*ours, *variables]) if not variable.name.startswith("LD_")]
    rows = [(variable.name, variable.value.split(str(prefix)), variable.separator) for variable in wanted]
    for site in site_packages(prefix):
        settings = {
            "prefix": os.path.relpath(prefix, site),
            "frameworks": with_self_test(),
            "variables": rows,
            "libraries": [str(folder).split(str(prefix)) for folder in libraries],
        }
        _write_module(site / f"{MODULE}.py", python_in(prefix))
        # Most Pythons read a .pth file in the locale's encoding.
        replace_file(site / f"{MODULE}.pth", f"import {MODULE}; {MODULE}.start({settings!a})\n".encode("ascii"))
