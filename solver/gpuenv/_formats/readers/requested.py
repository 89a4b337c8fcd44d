"""Which frameworks a file or a command line asks for, and through which packages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from gpuenv._core.facts import Facts, Framework
from gpuenv._core.request import FrameworkSpec
from gpuenv._formats.readers import Entry

_CUDA_MAJOR = re.compile(r"(?:^|-)cu(?:da)?(\d\d)")
_DEVICE = re.compile(r"-(cpu|gpu)$")


@dataclass(frozen=True)
class RequestedFramework:
    """One framework. Without entries it was named on the command line, and is tied to no package."""

    framework: Framework
    wish: FrameworkSpec
    entries: tuple[Entry, ...] = ()
    limits: tuple[Entry, ...] = ()  # from constraint files

    @property
    def manager(self) -> str | None:
        return self.entries[0].manager if self.entries else None

    @property
    def label(self) -> str:
        first = self.entries[0] if self.entries else None
        return f"{first.name if first.url else first.text} ({first.where})" if first else str(self.wish)

    @property
    def variant(self) -> str | None:
        return next((entry.local for entry in (*self.entries, *self.limits) if entry.local), self.wish.variant)

    @property
    def cuda_majors(self) -> set[int]:
        """From names and extras such as cupy-cuda12x and jax[cuda13]."""
        words = (word for entry in self.entries for word in (entry.name, *entry.extras))
        return {int(found[1]) for word in words if (found := _CUDA_MAJOR.search(word))}

    @property
    def devices(self) -> set[str]:
        """From names such as tensorflow-cpu and pytorch-gpu."""
        return {found[1] for entry in self.entries if (found := _DEVICE.search(entry.name))}

    def accepts(self, version: str) -> bool:
        return self.wish.accepts(version) and all(entry.accepts(version) for entry in (*self.entries, *self.limits))


def judged_names(facts: Facts) -> tuple[str, ...]:
    return tuple(name for name in facts.names if not facts.framework(name).library)


def stem(name: str) -> str:
    return _DEVICE.sub("", name)


def entries_of(framework: Framework, entries: Sequence[Entry]) -> list[Entry]:
    names: dict[str, set[str]] = {
        "conda": set(framework.names("conda")),
        "pip": set(map(canonicalize_name, framework.names("pypi"))),
    }
    return [
        entry for entry in entries if stem(entry.name) in names[entry.manager] or entry.name in names[entry.manager]
    ]


def _from_file(framework: Framework, entries: Sequence[Entry], wish: FrameworkSpec) -> RequestedFramework:
    """pip runs after conda. It leaves conda's package alone if that meets its requirement, and else replaces it."""
    asked = [entry for entry in entries if not entry.is_constraint]
    conda, pip = ([entry for entry in asked if entry.manager == manager] for manager in ("conda", "pip"))
    met = all(
        entry.name == framework.name
        and not (entry.local or entry.url or entry.extras or entry.is_source)
        and all(entry.versions == ("",) or (one.series and entry.accepts(one.series)) for one in conda)
        for entry in pip
    )
    limits = tuple(entry for entry in entries if entry.is_constraint)
    return (
        RequestedFramework(framework, wish, tuple(conda))
        if conda and met
        else RequestedFramework(framework, wish, tuple(pip), limits)
    )


def wanted_from(entries: Sequence[Entry], wishes: Sequence[FrameworkSpec], facts: Facts) -> list[RequestedFramework]:
    """In the file's order and then the command line's, each companion after the framework that it extends."""
    by_name = {wish.framework: wish for wish in wishes}
    listed = {name: entries_of(facts.framework(name), entries) for name in (judged_names(facts) if entries else ())}
    asked = [name for name, found in listed.items() if not all(entry.is_constraint for entry in found)]
    asked.sort(key=lambda name: entries.index(listed[name][0]))

    def with_base(name: str) -> Iterator[RequestedFramework]:
        framework, wish = facts.framework(name), by_name.get(name, FrameworkSpec(name))
        one = _from_file(framework, listed[name], wish) if name in asked else RequestedFramework(framework, wish)
        if framework.base in asked or (framework.base and not one.entries):
            yield from with_base(framework.base)
        elif framework.base:  # the companion brings it in, through the same installer
            base, first = facts.framework(framework.base), one.entries[0]
            package = base.names("conda" if first.manager == "conda" else "pypi")[0]
            implied = replace(Entry(first.manager, package, package, first.where), origin=first.origin)
            yield _from_file(base, [implied, *listed[base.name]], by_name.get(base.name, FrameworkSpec(base.name)))
        yield one

    found: dict[str, RequestedFramework] = {}
    for one in (one for name in (*asked, *by_name) for one in with_base(name)):
        found.setdefault(one.framework.name, one)
    return list(found.values())
