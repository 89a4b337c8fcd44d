"""Loading `loading.toml`: the names of NVIDIA's libraries, and how each framework goes about loading them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from gpuenv._catalog.database.curated import _scope as read_scope
from gpuenv._catalog.database.schema import Row, open_matrix, version
from gpuenv._catalog.harvest.recipes import Probe
from gpuenv._catalog.harvest.recipes import _pattern as pattern
from gpuenv._core.facts import Scope
from gpuenv._core.model import major

_LAST_SUFFIXED = 12  # later wheels of the toolkit share one folder, and do not have their CUDA in their names


@dataclass(frozen=True)
class Component:
    name: str
    wheel: str
    conda: str
    separate: bool  # released apart from the toolkit

    def package(self, cuda: str) -> str:
        suffixed = self.separate or major(cuda) <= _LAST_SUFFIXED
        return f"nvidia-{self.wheel}" + f"-cu{major(cuda)}" * suffixed

    def folder(self, cuda: str, system: str) -> str:
        """Where its wheel puts it, under site-packages."""
        if self.separate or major(cuda) <= _LAST_SUFFIXED:
            return f"nvidia/{self.wheel.replace('-', '_')}/{'bin' if system == 'win' else 'lib'}"
        return f"nvidia/cu{major(cuda)}/{'bin/x86_64' if system == 'win' else 'lib'}"


@dataclass(frozen=True)
class Parts:
    of: str
    version: str
    needed: tuple[str, ...]
    optional: tuple[str, ...]


@dataclass(frozen=True)
class Common:
    files: re.Pattern[str]
    name: str
    conda: str
    installer: str | None


@dataclass(frozen=True)
class LoadStep:
    scope: Scope
    gpu: bool  # it happens on the first use of the GPU, so the import does not depend on it
    preloads: tuple[str, ...]
    files: tuple[str, ...]
    opens: tuple[str, ...]
    by: tuple[str, ...]
    stated: Probe | None
    searches: bool
    if_source: Probe | None
    if_failing: str | None
    if_called: str | None


@dataclass(frozen=True)
class CpuNeed:
    scope: Scope
    feature: str
    if_source: Probe | None


@dataclass(frozen=True)
class Compiler:
    use: str
    beside: str | None
    c: tuple[str, ...]
    ptxas: tuple[str, ...]


@dataclass(frozen=True)
class App:
    core: tuple[str, ...]
    gpu: tuple[str, ...]
    opens: tuple[str, ...]
    nuget_cpu: str
    nuget_gpu: str


@dataclass(frozen=True)
class LoadProfile:
    """How one framework loads."""

    name: str
    module: str
    steps: tuple[LoadStep, ...]
    folders: tuple[str, ...]
    extended_through: re.Pattern[str] | None
    interface: re.Pattern[bytes] | None
    in_step: tuple[str, ...]
    switches: Mapping[str, re.Pattern[str]]
    on_request: str | None
    cpu: tuple[CpuNeed, ...]
    compilers: tuple[Compiler, ...]
    app: App | None


@dataclass(frozen=True)
class Loading:
    driver: re.Pattern[str]
    symbols: re.Pattern[bytes]
    windows: re.Pattern[str]
    components: Mapping[str, Component]
    releases: Mapping[str, tuple[str, ...]]  # file names, by a CUDA major or minor
    parts: tuple[Parts, ...]
    common: tuple[Common, ...]
    frameworks: Mapping[str, LoadProfile]

    def component(self, name: str) -> Component | None:
        """The library of NVIDIA's that a file or a symbol is part of."""
        stem = name.lower().removeprefix("lib")
        fitting = (component for component in self.components.values() if stem.startswith(component.name.lower()))
        return max(fitting, key=lambda component: len(component.name), default=None)

    def cudas(self, name: str) -> list[str]:
        """The CUDA releases that have a file of this name."""
        return [cuda for cuda, names in self.releases.items() if name.lower() in map(str.lower, names)]

    def file_name(self, component: str, cuda: str, system: str) -> str | None:
        names = self.releases.get(cuda) or self.releases.get(str(major(cuda)), ())
        start = f"{component}64_" if system == "win" else f"lib{component}.so"
        return next((name for name in names if name.startswith(start)), None)

    def package_of(self, name: str) -> Common | None:
        return next((common for common in self.common if common.files.fullmatch(name)), None)


def library_name(stem: str, number: str, system: str) -> str:
    return f"{stem}64_{number}.dll" if system == "win" else f"lib{stem}.so.{number}"


def _bytes(text: str) -> re.Pattern[bytes]:
    return re.compile(pattern(text).pattern.encode())


def _probe(row: Row, key: str) -> Probe | None:
    with row.table(key) as table:
        return Probe(table.one("file", str), table.one("pattern", _bytes)) if key in row else None


def _step(row: Row) -> LoadStep:
    return LoadStep(
        scope=read_scope(row),
        gpu=row.flag("gpu"),
        preloads=row.many("preloads", str),
        files=row.many("files", str),
        opens=row.many("opens", str),
        by=row.many("by", str),
        stated=_probe(row, "stated"),
        searches=row.flag("searches"),
        if_source=_probe(row, "if_source"),
        if_failing=row.maybe("if_failing", str),
        if_called=row.maybe("if_called", str),
    )


def _app(row: Row) -> App:
    with row:
        lists = (row.many(key, str, required=True) for key in ("core", "gpu", "opens"))
        return App(next(lists), next(lists), next(lists), row.one("nuget_cpu", str), row.one("nuget_gpu", str))


def _habits(row: Row) -> LoadProfile:
    row.evidence()
    switches = row.table("switches")
    return LoadProfile(
        name=row.one("name", str),
        module=row.one("module", str),
        steps=tuple(map(_step, row.rows("step"))),
        folders=row.many("folders", str),
        extended_through=row.maybe("extended_through", pattern),
        interface=row.maybe("interface", _bytes),
        in_step=row.many("in_step", str),
        switches={name: switches.one(name, pattern) for name in switches},
        on_request=row.maybe("on_request", str),
        cpu=tuple(
            CpuNeed(read_scope(need), need.one("feature", str), _probe(need, "if_source"))
            for need in row.rows("cpu")
            if need.evidence()
        ),
        compilers=tuple(
            Compiler(tool.one("use", str), tool.maybe("beside", str), tool.many("c", str), tool.many("ptxas", str))
            for tool in row.rows("compiler")
            if tool.evidence()
        ),
        app=_app(row.table("app")) if "app" in row else None,
    )


def _component(name: str, row: Row) -> Component:
    with row:
        return Component(name, row.one("wheel", str), row.one("conda", str), row.flag("separate"))


@cache
def load_loading() -> Loading:
    with open_matrix(files("gpuenv.matrices") / "loading.toml") as root:
        components = root.table("components")
        return Loading(
            driver=root.one("driver", pattern),
            symbols=root.one("symbols", _bytes),
            windows=root.one("windows", pattern),
            components={name: _component(name, components.table(name)) for name in components},
            releases={
                row.one("cuda", version): row.many("files", str) for row in root.rows("release") if row.evidence()
            },
            parts=tuple(
                Parts(
                    row.one("of", str), row.one("version", version), row.many("needed", str), row.many("optional", str)
                )
                for row in root.rows("parts")
                if row.evidence()
            ),
            common=tuple(
                Common(
                    row.one("files", pattern), row.one("name", str), row.one("conda", str), row.maybe("installer", str)
                )
                for row in root.rows("common")
                if row.evidence()
            ),
            frameworks={habits.name: habits for habits in map(_habits, root.rows("framework"))},
        )
