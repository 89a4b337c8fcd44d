"""Registering an environment as a Jupyter kernel, without undoing the user's edits to it."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuenv._base.atomic import replace_file
from gpuenv._base.prefix import python_in
from gpuenv._base.text import read_text
from gpuenv._environment.activation.variables import kernel_variables
from gpuenv._environment.transaction.user_files import Notify
from gpuenv._formats.lock.files import keep_copy

_WRITTEN = "gpuenv_written"  # in the metadata: the spec as gpuenv would have it, to detect the user's edits

KernelSpec = dict[str, Any]


def _kernels_folder() -> Path:
    """Return the user's own folder of kernels, as jupyter_core finds it."""
    if chosen := os.environ.get("JUPYTER_DATA_DIR"):
        return Path(chosen, "kernels")
    if os.name == "nt":
        return Path(os.environ.get("APPDATA") or Path.home() / ".jupyter" / "data", "jupyter", "kernels")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Jupyter" / "kernels"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "jupyter", "kernels")


def _spec_file(name: str) -> Path:
    return _kernels_folder() / name / "kernel.json"


def _read_our_spec(path: Path) -> tuple[KernelSpec, KernelSpec] | None:
    """Return a spec as it is now and as gpuenv last wrote it, or None if it is not one of gpuenv's."""
    if not path.is_file():
        return None
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        spec = json.loads(read_text(path, errors="surrogateescape"))
        if "gpuenv" in spec["metadata"]:
            written = spec["metadata"].pop(_WRITTEN, None) or {"argv": list(spec["argv"])}
            return spec, written
    return None


def _may_overwrite(path: Path, python: Path | None) -> bool:
    """Tell whether a spec is absent, is this environment's, or is an unedited one whose environment is gone."""
    if not path.exists():
        return True
    own = _read_our_spec(path)
    if own is None:
        return False
    spec, written = own
    return str(python) in written["argv"] or (spec == written and not Path(written["argv"][0]).exists())


def _available_name(stem: str, python: Path | None) -> str:
    """Return the stem as a kernel's name, with a number added if another kernel has it."""
    name = stem
    number = 1
    while not _may_overwrite(_spec_file(name), python):
        number += 1
        name = f"{stem}-{number}"
    return name


def _merged(current: KernelSpec, before: KernelSpec, after: KernelSpec) -> KernelSpec:
    """Make in `current` the changes from `before` to `after`, except to values that the user has changed."""
    merged = dict(current)
    for key in {**before, **after}:
        if isinstance(current.get(key), dict) and isinstance(after.get(key), dict):
            merged[key] = _merged(current[key], before.get(key, {}), after[key])
        elif current.get(key) == before.get(key):
            if key in after:
                merged[key] = after[key]
            else:
                del merged[key]
    return merged


def register(prefix: Path) -> str:
    """Write the kernel's spec. Returns its name: the environment's, with a number if another kernel has that."""
    python = python_in(prefix)
    title = prefix.name.removeprefix(".venv-").lstrip(".")
    stem = re.sub(r"[^a-z0-9._-]+", "-", title.lower()).strip("-.") or "gpuenv"
    name = _available_name(stem, python)
    wanted: KernelSpec = {
        "argv": [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": f"Python ({title}{name.removeprefix(stem)})",
        "language": "python",
        "env": kernel_variables(prefix),
        "metadata": {"debugger": True, "gpuenv": 1},
    }
    path = _spec_file(name)
    current, written = _read_our_spec(path) or ({}, {})
    has_no_saved_spec = bool(current) and "env" not in written
    if has_no_saved_spec:  # so all that is there may be the user's
        written = {}
    spec = _merged(current, written, wanted)
    spec["metadata"] = {**spec["metadata"], _WRITTEN: wanted}
    replace_file(path.resolve(), json.dumps(spec, indent=1).encode())
    return name


def unregister(prefix: Path, name: str, notify: Notify) -> None:
    """Delete the kernel's spec. One that the user has edited is kept beside it, where Jupyter does not look."""
    path = _spec_file(name)
    own = _read_our_spec(path)
    if own is None or not _may_overwrite(path, python_in(prefix)):
        return
    current, written = own
    if current != written:
        notify(keep_copy(path))
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()
