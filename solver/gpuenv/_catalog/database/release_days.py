"""Loading `released.json`: the day on which each release of a framework reached PyPI."""

from __future__ import annotations

from importlib.resources.abc import Traversable

from gpuenv._base.validation import parse_keys
from gpuenv._catalog.database.schema import MatrixFile, read_matrix
from gpuenv._core.model import parse_version


class _ReleasedFile(MatrixFile):
    """The top of `released.json`: for each framework, the day of each version."""

    frameworks: dict[str, dict[str, str]]

    def __post_init__(self) -> None:
        for days in self.frameworks.values():
            parse_keys("frameworks", days, parse_version)


def load_release_days(file: Traversable) -> dict[str, list[tuple[str, str]]]:
    """Return each framework's versions, oldest first, each with its day in ISO form."""
    frameworks = read_matrix(file, _ReleasedFile).frameworks
    return {name: sorted(days.items(), key=lambda item: parse_version(item[0])) for name, days in frameworks.items()}
