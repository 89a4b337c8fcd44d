"""The core computes on values. It opens no file, and asks nothing of the clock, the network or the environment."""

import ast
from pathlib import Path

import gpuenv._core

STANDARD = {"__future__", "bisect", "collections", "dataclasses", "difflib", "fnmatch", "functools", "itertools"}
ALLOWED = {*STANDARD, "re", "shlex", "typing", "urllib.parse", "packaging", "rattler", "gpuenv._core"}
# Of the layer below: errors, limits, and the functions that take secrets out of a text.
ALLOWED |= {"gpuenv._base.errors", "gpuenv._base.limits", "gpuenv._base.index_config.redact"}
ALLOWED |= {"gpuenv._base.credentials.file_name", "gpuenv._base.credentials.without_secrets"}


def used_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Name) and node.id in ("open", "print", "input"):
            yield node.id


def test_the_core_uses_nothing_that_does_io():
    files = list(Path(gpuenv._core.__file__).parent.rglob("*.py"))
    used = {(path.name, name) for path in files for name in used_names(ast.parse(path.read_text()))}
    assert len(files) > 20
    assert [(file, name) for file, name in used if not any(f"{name}.".startswith(f"{ok}.") for ok in ALLOWED)] == []
