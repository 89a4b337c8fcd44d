"""The hashes of the scripts that gpuenv wrote into an environment, by which it tells that one was edited."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from gpuenv._base.atomic import replace_file

SCRIPTS_RECORD = "etc/gpuenv/scripts.json"
_FORMAT = 1


def script_hashes(prefix: Path) -> dict[str, str]:
    """Return the recorded SHA-256 of each script, by its path in the environment. A damaged record is empty."""
    try:
        return dict(json.loads((prefix / SCRIPTS_RECORD).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_scripts(prefix: Path, scripts: Mapping[Path, bytes]) -> None:
    """Write scripts and record their hashes. The record comes first, so that a kill leaves none unaccounted for."""
    hashes = script_hashes(prefix)
    for path, content in scripts.items():
        hashes[path.relative_to(prefix).as_posix()] = hashlib.sha256(content).hexdigest()
    text = json.dumps({"format": _FORMAT, "sha256": hashes}, indent=1, sort_keys=True)
    replace_file(prefix / SCRIPTS_RECORD, f"{text}\n".encode())
    for path, content in scripts.items():
        replace_file(path, content)
