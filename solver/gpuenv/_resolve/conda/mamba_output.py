"""Turning what mamba and micromamba print into errors with fields.

They explain a failure in English only. This is the one module that knows their wording, and its tests run both.
"""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Causes

# A line of libmamba's tree of problems: a package, and what is said of the package.
_BRANCH = re.compile(r"(?m)^.*?[├└]─ (?:\S*::)?([\w.+-]+)(.*)$")


def tree_causes(tree: str) -> Causes:
    """Return the causes in libmamba's tree of problems."""
    branches = _BRANCH.findall(tree)
    last_mention: dict[str, int] = {}
    missing, missing_dependencies = set(), set()
    for position, (written_name, remark) in enumerate(branches):
        name = canonicalize_name(written_name)
        last_mention[name] = position
        if "which does not exist" in remark:
            missing_dependencies.add(name)
        elif "does not exist" in remark:
            missing.add(name)
    return Causes(
        conflicting=tuple(sorted(last_mention, key=last_mention.__getitem__)),
        missing=frozenset(missing),
        missing_dependencies=frozenset(missing_dependencies),
    )
