"""The frameworks that gpuenv makes environments for: those that it can prove."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from gpuenv._core.facts import Facts

SELFTESTS = Path(__file__).with_name("self-tests")


def with_self_test() -> list[str]:
    """Return the frameworks that have a self-test, by the names that they are imported under."""
    return sorted(path.stem.removeprefix("check_") for path in SELFTESTS.glob("check_*.py"))


@cache
def package_scripts() -> frozenset[str]:
    """Return the modules of the packages beside the frameworks that have a script with real work."""
    return frozenset(path.stem.removeprefix("check_") for path in SELFTESTS.glob("package_checks/check_*.py"))


def verifiable_frameworks(facts: Facts) -> tuple[str, ...]:
    """Return the database's frameworks that have a self-test, by the database's names."""
    return tuple(name for name in facts.names if (SELFTESTS / f"check_{name.replace('-', '_')}.py").is_file())
