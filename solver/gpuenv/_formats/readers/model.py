"""What a dependency file says, in one form for every format."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._core.model import matches
from gpuenv._core.origins import Index

Manager = Literal["conda", "pip"]

# os_name, sys_platform and platform_system, as Python reports them.
_SYSTEMS = {
    "linux": ("posix", "linux", "Linux"),
    "win": ("nt", "win32", "Windows"),
    "osx": ("posix", "darwin", "Darwin"),
}
_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")


@dataclass(frozen=True)
class Entry:
    """One package that a file asks for or lists."""

    manager: Manager
    name: str  # canonical for pip, in lower case for conda; empty for source code that does not name itself
    text: str  # as a resolver takes it, without marker, channel or build
    where: str  # file and line
    # PEP 440 specifiers without a local version, of which one must hold. Empty if conda's has no such form.
    versions: tuple[str, ...] = ("",)
    local: str | None = None  # cu118, from 2.7.1+cu118
    extras: tuple[str, ...] = ()
    build: str | None = None  # conda's build string, or a glob of it
    origin: str | None = None  # the channel or index that this package alone is bound to
    channel: str | None = None  # that channel as conda takes it, where `origin` is only its last name
    index: Index | None = None  # that index, if it is known to be one
    files: tuple[str, ...] = ()  # the files that a lock lists for it, each as ADDRESS#sha256=HASH
    url: str | None = None  # of the very file
    glibc: str | None = None  # a locked conda package's constraint on __glibc
    is_source: bool = False  # a repository, a folder or an sdist
    written: str | None = None  # source code as the file names it, with `-e` and extras; empty if it does not
    is_constraint: bool = False  # limits the package without asking for it

    def accepts(self, version: str) -> bool:
        return any(matches(version, specifier) for specifier in self.versions)

    @property
    def pin(self) -> str | None:
        """The one version that it allows."""
        found = re.fullmatch(r"===?([^,*]+)", self.versions[0]) if len(self.versions) == 1 else None
        return found[1] if found else None

    @property
    def series(self) -> str | None:
        """The version that it pins, or the 11.8 of `==11.8.*`."""
        found = re.fullmatch(r"===?([^,*]+?)(\.\*)?", "|".join(self.versions))
        return found[1] if found and len(self.versions) == 1 else None


@dataclass(frozen=True)
class Manifest:
    """What a file would install on one platform with one Python."""

    entries: tuple[Entry, ...] = ()
    kind: str = ""
    complete: bool = False  # it lists every package, dependencies included
    name: str | None = None
    python: str | None = None  # a specifier
    platforms: tuple[str, ...] = ()  # those that it is for, if it says
    channels: tuple[str, ...] = ()  # by their last names
    channel_addresses: tuple[str, ...] = ()  # the same, as conda takes them
    index: str | None = None  # in place of pip's default
    extra_indexes: tuple[str, ...] = ()  # searched along with it: the highest version wins
    first_indexes: tuple[str, ...] = ()  # searched before it: the first that has the package wins
    last_indexes: tuple[str, ...] = ()  # searched only for what the others lack
    links: tuple[str, ...] = ()
    replaces_default: bool = False  # pip's default index is not searched
    redirects: tuple[Entry, ...] = ()  # where packages come from if something asks for them
    groups: tuple[str, ...] = ()  # the optional sets of dependencies that it offers
    unused: tuple[str, ...] = ()  # settings that say nothing about packages, such as prefix


@dataclass(frozen=True)
class MarkerEnvironment:
    """What markers and multi-platform locks are read for."""

    platform: str
    python: str  # major.minor
    groups: tuple[str, ...] = ()

    def _environment(self) -> dict[str, str]:
        system, _, machine = self.platform.partition("-")
        os_name, sys_platform, platform_system = _SYSTEMS.get(system, _SYSTEMS["linux"])
        full = f"{self.python}.99"  # an install takes the latest patch release
        return {
            "os_name": os_name,
            "sys_platform": sys_platform,
            "platform_system": platform_system,
            "platform_machine": machine if machine != "64" else "AMD64" if system == "win" else "x86_64",
            "platform_release": "0",
            "platform_version": "0",
            "platform_python_implementation": "CPython",
            "implementation_name": "cpython",
            "implementation_version": full,
            "python_version": self.python,
            "python_full_version": full,
        }

    def meets(self, marker: str | None, where: str) -> bool:
        if not marker:
            return True
        chosen = set(map(canonicalize_name, self.groups))

        def decided(holds: bool) -> str:
            return f"os_name {'!=' if holds else '=='} ''"

        # `packaging` takes one extra at a time, and only its recent releases know the sets of a pylock.toml.
        text = _EXTRA.sub(lambda found: decided((canonicalize_name(found[2]) in chosen) == (found[1] == "==")), marker)
        text = re.sub(
            r"""["']([^"']*)["']\s+(not\s+)?in\s+(?:extras|dependency_groups)\b""",
            lambda found: decided((canonicalize_name(found[1]) in chosen) != bool(found[2])),
            text,
        )
        try:
            return Marker(text).evaluate(self._environment())
        except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName):
            raise InputError(f"{where}: cannot evaluate the marker {marker!r}.") from None
