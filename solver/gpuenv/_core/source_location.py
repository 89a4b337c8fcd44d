"""Source code that is named by its place: a git repository, an sdist's address or a folder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class SourceLocation:
    """Where some source code is. `str()` writes it as pip takes it, such as `-e .` or `name @ git+https://...`."""

    kind: Literal["git", "archive", "folder"]
    address: str  # a URL without `git+`, revision or fragment; or a folder's path
    name: str | None = None
    extras: tuple[str, ...] = ()
    revision: str | None = None
    subdirectory: str | None = None
    editable: bool = False

    @property
    def url(self) -> str:
        """Return the address with its revision and subdirectory, as an installer takes it."""
        url = f"git+{self.address}" if self.kind == "git" else self.address
        if self.revision:
            url += f"@{self.revision}"
        if self.subdirectory:
            url += f"#subdirectory={self.subdirectory}"
        return url

    def with_paths(self, rename: Callable[[str], str]) -> SourceLocation:
        """Return this location with its path, if it is a folder, passed through a function."""
        if self.kind != "folder":
            return self
        return replace(self, address=rename(self.address))

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        text = f"{self.name}{extras} @ {self.url}" if self.name else self.url + extras
        return f"-e {text}" if self.editable else text
