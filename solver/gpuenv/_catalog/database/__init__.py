"""The compatibility database: `matrices/` and the user's layers, validated and turned into the values in `_facts`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gpuenv._base.errors import DatabaseError
from gpuenv._catalog.database.cache import Parsed
from gpuenv._catalog.database.layers import SHARED_COPY, Layer, cache_folder, matrix_files, user_layers
from gpuenv._core.facts import CudaFacts, Defaults, Framework
from gpuenv._core.model import Build, Finding, parse_version

# The readers are imported where they are called, since a run that finds everything parsed needs none of them.
if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    from gpuenv._catalog.database.conda_pypi_names import Names
    from gpuenv._catalog.database.measured import Record

T = TypeVar("T")
_BUNDLED = Path(import_module("gpuenv.matrices").__path__[0])


def framework_names(root: Traversable, folder: str = "frameworks", suffix: str = ".toml") -> list[str]:
    found = (file.name for file in (root / folder).iterdir()) if (root / folder).is_dir() else ()
    return sorted(name.removesuffix(suffix) for name in found if name.endswith(suffix) and name[0] != ".")


def _overridden(builds: Sequence[Build], rows: Sequence[Build]) -> tuple[Build, ...]:
    """Put a site's rows in place of the builds that they restate, measured or not."""

    def identities(build: Build) -> set[tuple[object, ...]]:
        release = parse_version(build.version), build.source, build.platform, build.variant
        # On PyPI a package name stands for one wheel, whichever CUDA a row gives it.
        return {(*release, build.cuda), *([(*release, build.package)] if build.source == "pypi" else [])}

    restated = {identity for row in rows for identity in identities(row)}
    return (*(build for build in builds if not restated or restated.isdisjoint(identities(build))), *rows)


class Database:
    """Files are read on first use, so a request pays only for the frameworks that it names."""

    def __init__(self, root: Traversable | None = None, layers: Sequence[Layer] = ()) -> None:
        self.root: Traversable = root or _BUNDLED
        self.warnings: list[Finding] = []  # about caches that had to be left out
        self._layers = layers
        self._loaded: dict[str, tuple[Framework, tuple[Record, ...]]] = {}
        self._frameworks: dict[str, Framework] = {}
        self._parsed: Parsed | None = None

    @classmethod
    def of_user(cls) -> Database:
        """The bundled data with this user's layers. What is parsed is kept for the next run."""
        layers = user_layers()
        database = cls(layers=layers)
        database._parsed = Parsed(cache_folder().with_name("parsed"), [_BUNDLED, *(layer.path for layer in layers)])
        return database

    def kept(self, key: str, load: Callable[[], T]) -> T:
        """What `load` reads from the matrices, or else what it gave in an earlier run."""
        return self._parsed.get(key, load, lambda: not self.warnings) if self._parsed else load()

    def _damaged(self, layer: Layer, error: DatabaseError) -> None:
        if not layer.is_cache:
            raise error
        if layer.path.name == SHARED_COPY:
            what, fix = "site's shared copy", f"Take it again with gpuenv matrix update --from, or delete {layer.path}."
        else:
            what, fix = "cache of `matrix update`", "Run gpuenv matrix update again."
        message = f"The {what} is damaged, so the bundled data is used in its place: {error.message}"
        self.warnings.append(Finding("cache-damaged", "warning", message, fix))

    @cached_property
    def _opened(self) -> list[tuple[Layer, Traversable]]:
        opened = []
        for layer in self._layers:
            try:
                root = layer.open()
                if not layer.is_cache:
                    matrix_files(root, self.names, str(layer.path))
                opened.append((layer, root))
            except DatabaseError as error:
                self._damaged(layer, error)
        return opened

    @cached_property
    def cuda(self) -> CudaFacts:
        return self.kept("cuda", self._cuda)

    def _cuda(self) -> CudaFacts:
        from gpuenv._catalog.database.cuda import load_cuda

        return load_cuda(self.root / "cuda.toml")

    @cached_property
    def defaults(self) -> Defaults:
        return self.kept("defaults", self._defaults)

    def _defaults(self) -> Defaults:
        from gpuenv._catalog.database.cuda import load_defaults

        return load_defaults(self.root / "defaults.toml")

    @cached_property
    def package_names(self) -> Names:
        from gpuenv._catalog.database.conda_pypi_names import load_names

        return self.kept("names", lambda: load_names(self.root / "names.toml"))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every framework and library that has a bundled file."""
        return tuple(framework_names(self.root))

    def framework(self, name: str) -> Framework:
        if name not in self._frameworks:
            _ = self._opened  # a layer's stray file is reported whether or not anything has to be parsed
            self._frameworks[name] = self.kept(f"framework-{name}", lambda: self._load(name)[0])
        return self._frameworks[name]

    def records(self, name: str) -> tuple[Record, ...]:
        """What has been measured of a framework, in all layers."""
        return self._load(name)[1]

    def _load(self, name: str) -> tuple[Framework, tuple[Record, ...]]:
        if name not in self._loaded:
            self._loaded[name] = self._layered(name)
        return self._loaded[name]

    def _layered(self, name: str) -> tuple[Framework, tuple[Record, ...]]:
        """Measured beats the bundled documents, and a site's own rows beat both."""
        from gpuenv._catalog.database.curated import load_framework
        from gpuenv._catalog.database.measured import load_records, merge_builds, merge_records

        framework = load_framework(self.root / "frameworks" / f"{name}.toml", self.framework)
        documented, records = framework.builds, load_records(self.root / "measured", name)
        own: tuple[Build, ...] = ()
        for layer, root in self._opened:
            extended = replace(framework, builds=())
            try:
                if (file := root / "frameworks" / f"{name}.toml").is_file():
                    extended = load_framework(file, self.framework, extending=extended)
                added = load_records(root / "measured", name)
            except DatabaseError as error:
                self._damaged(layer, error)
                continue
            framework, own = extended, _overridden(own, extended.builds)
            records = merge_records(records, added, keep_yanks=True) if added else records
        builds = merge_builds(documented, (record.build() for record in records))
        return replace(framework, builds=_overridden(builds, own)), records
