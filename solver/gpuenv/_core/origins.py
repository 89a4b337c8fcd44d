"""Where a request's packages come from, if that is not simply the user's configured indexes and channels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Index:
    """A place that lists the files of PyPI packages."""

    address: str  # a URL or a path
    is_flat: bool = False  # as pip's find-links: a folder or page with the files of any project, or a single file

    @property
    def is_path(self) -> bool:
        """Tell whether the address is a local path, and not a URL or a placeholder for one."""
        return "://" not in self.address and not self.address.startswith(("file:", "${"))

    def with_paths(self, rename: Callable[[str], str]) -> Index:
        """Return this index with its path, if it has one, passed through a function."""
        if not self.is_path:
            return self
        return replace(self, address=rename(self.address))


@dataclass(frozen=True)
class Binding:
    """The one place that a PyPI package may come from. A binding alone does not install the package."""

    name: str
    index: Index | None = None
    # One of its files, as NAME#sha256=HASH. A configured index that has this file is a mirror, and serves instead.
    known_file: str | None = None
    # In place of an index: the folder or repository that a file names, when the request does not install it from
    # there. If something needs the package, the lock stops and names this place.
    code: str | None = None


@dataclass(frozen=True)
class Origins:
    """The indexes and channels that a file or the flags name."""

    bindings: tuple[Binding, ...] = ()  # sorted by name
    first_indexes: tuple[Index, ...] = ()  # searched before the configured ones
    later_indexes: tuple[Index, ...] = ()  # and after them
    ignores_configured: bool = False  # the file names an index in place of the default one
    channels: tuple[str, ...] = ()  # searched before the configured ones

    def with_bindings(self, bindings: Iterable[Binding]) -> Origins:
        """Add bindings, which replace earlier ones of the same packages."""
        by_name = {binding.name: binding for binding in (*self.bindings, *bindings)}
        return replace(self, bindings=tuple(by_name[name] for name in sorted(by_name)))

    def without_bindings(self, names: Collection[str]) -> Origins:
        """Drop the bindings of some packages."""
        return replace(self, bindings=tuple(binding for binding in self.bindings if binding.name not in names))

    def with_paths(self, rename: Callable[[str], str]) -> Origins:
        """Return these origins with each of their local paths passed through a function."""
        bindings = []
        for binding in self.bindings:
            bindings.append(replace(binding, index=binding.index.with_paths(rename)) if binding.index else binding)
        return replace(
            self,
            bindings=tuple(bindings),
            first_indexes=tuple(index.with_paths(rename) for index in self.first_indexes),
            later_indexes=tuple(index.with_paths(rename) for index in self.later_indexes),
        )
