"""Simulate how a framework loads its native libraries, and record what would fail. No library is really loaded.

The steps of each framework are in `loading.toml`. `Process` searches for each library as the system's loader would.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Loaded, LoadFailure, Process, real
from gpuenv._catalog.binaries.scan import matching
from gpuenv._catalog.database.load_steps import Loading, LoadStep, library_name
from gpuenv._catalog.harvest.recipes import Probe
from gpuenv._core.nvidia.library_files import Component
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.library_names import file_name_for

_Key = TypeVar("_Key")
_ALL_COMPONENTS = "*"
_VIA_PRELOAD = "a preload"
_VERSIONED_LIBRARY = re.compile(r"\.so\.\d+(\.\d)?$|\.dll$")
_TOOLKIT_FOLDERS = tuple(
    f"{home}/{folder}" for home in ("$CUDA_PATH", "$CUDA_HOME") for folder in ("lib64", "lib", "bin", "bin/x64")
)


@dataclass
class LoadSimulation:
    """A simulated process, and the failures that its loads have met so far."""

    process: Process
    loading: Loading
    failures: list[LoadFailure] = field(default_factory=list)
    searches_wheels: bool = False  # the framework would find NVIDIA's wheels by itself, were they installed

    def fork(self) -> LoadSimulation:
        """Return a simulation that has loaded the same libraries, and has met no failure yet."""
        return LoadSimulation(self.process.copy(), self.loading)

    def load(self, path: Path, *, late: bool = False) -> None:
        """Load a library by its path. `late` means that this happens on the first use of the GPU."""
        self.record(self.process.load(path), late=late)

    def record(self, failures: Iterable[LoadFailure], *, late: bool = False, optional: bool = False) -> None:
        """Keep the first failure of each kind with each library."""
        for failure in failures:
            is_repeat = any(
                (old.kind, old.name.lower()) == (failure.kind, failure.name.lower()) for old in self.failures
            )
            if not is_repeat and not self._comes_with_host(failure.name):
                self.failures.append(replace(failure, late=late or failure.late, optional=optional))

    def _comes_with_host(self, file_name: str) -> bool:
        """Tell whether a library is the driver's or Windows' own. The host is judged apart."""
        if self.process.system == "win" and self.loading.windows.fullmatch(file_name):
            return True
        return self.loading.driver.fullmatch(file_name) is not None

    def preload(self, folders: Sequence[Path], components: Sequence[str], preferred: Sequence[str] = ()) -> None:
        """Load NVIDIA's libraries from some folders by path, passing over one that fails, as frameworks do.

        Where a component has several files, those with a `preferred` name are loaded first.
        """
        paths = [path for folder in folders for path in glob_or_empty(folder) if _VERSIONED_LIBRARY.search(path.name)]
        paths.sort(key=lambda path: (path.name not in preferred, "Lt" not in path.name))  # cuBLAS needs cuBLASLt
        for component in self.loading.components.values():
            if _ALL_COMPONENTS in components or component.name in components:
                self._preload_component(component, paths)

    def _preload_component(self, component: Component, paths: Sequence[Path]) -> None:
        """Load those of some files that are a component's main libraries, and that load without a failure."""
        for path in paths:
            is_main = re.match(rf"(?i)(lib)?{component.name}(Lt|_host)?(\.so|64_)", path.name)
            if is_main and self.loading.component(path.name) is component and not self.process.get(path.name):
                trial = self.fork()
                trial.record(trial.process.load(real(path), _VIA_PRELOAD))
                if not trial.failures:
                    self.process.loaded = trial.process.loaded

    def finish(self, *, uses_gpu: bool) -> None:
        """Load what is loaded on first use, and check that NVIDIA's libraries define every symbol that is used."""
        if uses_gpu:
            self.record(self.process.delayed())
            self._open_parts()
        for importer in self.process.libraries:
            self._check_nvidia_symbols(importer)

    def _open_parts(self) -> None:
        """Open the parts that a library such as cuDNN opens by name on first use."""
        system = self.process.system
        for parts in self.loading.parts:
            main = self.process.get(library_name(parts.of, parts.version, system))
            if main is None:
                continue
            for part in (*parts.needed, *parts.optional):
                name = library_name(f"{parts.of}_{part}", parts.version, system)
                self.record(self.process.open(name, main), optional=part in parts.optional)

    def _check_nvidia_symbols(self, importer: Loaded) -> None:
        """Record a symbol of NVIDIA's that a library uses and none defines, against the library that should."""
        imported = []
        for name in importer.linkage.imports:
            if self.loading.component(name) and (library := self.process.get(name)):
                imported.append(library)
        symbol = self.undefined_symbol(importer, self.loading.symbols) if imported else None
        if symbol is None:
            return
        # A symbol starts with its library's name, except that the runtime's start with plain "cuda".
        component = self.loading.component(re.sub(r"^cuda(?=[A-Z])", "cudart", symbol.lstrip("_")))
        providers = [library for library in imported if self.loading.component(library.name) is component]
        if providers:
            main = min(providers, key=lambda library: len(library.name))
            self.record([LoadFailure("symbol", main.name, importer=importer.path, path=main.path, detail=symbol)])

    def undefined_symbol(self, importer: Loaded, pattern: re.Pattern[bytes]) -> str | None:
        """Return a symbol that matches a pattern, that a library uses, and that no loaded library defines.

        This cannot be told on Windows, nor while one of the library's imports is missing.
        """
        process = self.process
        imports = [name for name in importer.linkage.imports if not self.loading.driver.fullmatch(name)]
        imported = [library for name in imports if (library := process.get(name))]
        if process.system != "linux" or len(imported) < len(imports):
            return None
        undefined = set(filter(pattern.match, process.disk.symbols(importer.path, defined=False)))
        # The likeliest libraries come first, so that most symbol tables need not be read at all.
        wants_nvidia = pattern is self.loading.symbols
        candidates = [*imported, *process.libraries]
        candidates.sort(key=lambda library: (self.loading.component(library.name) is not None) != wants_nvidia)
        for library in candidates:
            if not undefined:
                break
            undefined -= process.disk.symbols(library.path, defined=True)
        return min(undefined).decode(errors="replace") if undefined else None


def start_python(env: Environment, loading: Loading, variables: Mapping[str, str]) -> LoadSimulation:
    """Return the simulation of a Python that has just started, and has run gpuenv's start-up hook."""
    executable = env.base_prefix / "python.exe" if env.system == "win" else env.executable
    machine = MACHINES.get(env.platform.partition("-")[2], "")
    process = Process(env.system, machine, variables, env.disk, executable)
    simulation = LoadSimulation(process, loading)
    if env.system == "win":
        process.folders = list(env.startup_folders)
        if env.is_conda:
            process.folders.append(env.prefix / "Library" / "bin")
        return simulation
    for entry in variables.get("LD_PRELOAD", "").replace(":", " ").split():
        if "/" in entry:
            process.load(Path(entry), "LD_PRELOAD")
        else:
            process.open(entry, None)
    for folder in env.startup_folders:
        _run_startup_hook(simulation, folder)
    return simulation


def _run_startup_hook(simulation: LoadSimulation, folder: Path) -> None:
    """Preload a folder's libraries as gpuenv's hook does on Linux, unless activation has put that folder first."""
    process = simulation.process
    search_path = process.listed("LD_LIBRARY_PATH")
    if search_path and search_path[0] == folder:
        return
    simulation.preload([folder], [_ALL_COMPONENTS])
    for path in glob_or_empty(folder, "lib*_*.so.*"):  # the parts of cuDNN
        if not process.get(path.name):
            process.load(real(path), _VIA_PRELOAD)


def load_framework(
    before: LoadSimulation, framework: InstalledFramework, env: Environment, *, uses_gpu: bool, calls_preload: bool
) -> LoadSimulation:
    """Return a copy of a simulation that has gone on to import a framework, and to use the GPU if `uses_gpu`.

    With `calls_preload`, the program also calls the function that the framework offers for loading NVIDIA's wheels.
    """
    simulation = before.fork()
    simulation.failures += before.failures
    uses_gpu = uses_gpu and not framework.build.is_cpu
    if env.system == "win":
        simulation.process.folders += env.expand_paths(framework.profile.folders, framework.files.site)
    for step in framework.profile.steps:
        if (step.gpu and not uses_gpu) or (step.if_called and not calls_preload):
            continue
        if step.scope.covers(framework.build) and (step.if_source is None or framework.files.matches(step.if_source)):
            _preload_wheels(simulation, step, framework, env)
            _load_by_path(simulation, step, framework, env)
            _open_by_name(simulation, step, framework, env)
    simulation.finish(uses_gpu=uses_gpu)
    return simulation


def _preload_wheels(
    simulation: LoadSimulation, step: LoadStep, framework: InstalledFramework, env: Environment
) -> None:
    """Carry out a step's `preloads`. With `if_failing`, they happen only if that library misses one of NVIDIA's."""
    if not step.preloads or framework.build.is_cpu:
        return
    simulation.searches_wheels = True
    if step.if_failing:
        trial = simulation.fork()
        for path in framework.files.libraries([step.if_failing]):
            trial.load(path)
        if not any(simulation.loading.component(failure.name) for failure in trial.failures):
            return
    own_cuda_files = simulation.loading.releases.get(str(framework.build.cuda_major), ())
    simulation.preload(env.nvidia_wheel_folders, step.preloads, preferred=own_cuda_files)


def _load_by_path(simulation: LoadSimulation, step: LoadStep, framework: InstalledFramework, env: Environment) -> None:
    """Load a step's `files`."""
    for path in framework.files.libraries(step.files):
        # From 3.8 on, Python loads its own modules without PATH. The DLLs that a framework loads get the usual search.
        simulation.process.use_path = path.suffix != ".pyd" or env.python in ("3.6", "3.7")
        simulation.load(path, late=step.gpu)
    simulation.process.use_path = True


def _open_by_name(simulation: LoadSimulation, step: LoadStep, framework: InstalledFramework, env: Environment) -> None:
    """Open a step's `opens` from the library that `by` names, whose own search paths then apply."""
    caller = None
    if callers := framework.files.libraries(step.by):
        simulation.load(callers[0], late=step.gpu)
        caller = simulation.process.loaded.get(str(real(callers[0])))
    if caller and any("nvidia" in folder for folder in (*caller.linkage.rpath, *caller.linkage.runpath)):
        simulation.searches_wheels = True

    searched_first: list[Path] = []
    searched_last: list[Path] = []
    if step.searches:
        simulation.searches_wheels = True
        searched_first += env.nvidia_wheel_folders
        if env.is_conda:
            searched_first += [env.prefix / "lib", env.prefix / "Library/bin"]
        searched_last += env.expand_paths(_TOOLKIT_FOLDERS, framework.files.site)

    if step.by and caller is None:
        return
    for name in _names_opened(step, framework, simulation.loading, env.system):
        simulation.record(simulation.process.open(name, caller, searched_first, searched_last))


def _names_opened(step: LoadStep, framework: InstalledFramework, loading: Loading, system: str) -> Iterator[str]:
    """Yield the file names that a step opens: by the versions that the build states, or else by its CUDA."""
    stated = _stated_versions(step.stated, framework) if step.stated else {}
    for component in step.opens:
        if version := stated.get(component):
            yield library_name(component, version, system)
        elif name := file_name_for(component, framework.build, loading, system):
            yield name


def _stated_versions(probe: Probe, framework: InstalledFramework) -> dict[str, str]:
    """Return the version of each of NVIDIA's libraries that a file of the framework names, such as a header."""
    paths = matching(framework.files.recorded, [probe.file])
    if not paths:
        return {}
    pairs = probe.pattern.findall(read_or_empty(Path(paths[0])).encode())
    return {component.decode().lower(): version.decode() for component, version in pairs}


def split_failures(
    failures: Iterable[LoadFailure], test: Callable[[LoadFailure], object]
) -> tuple[list[LoadFailure], list[LoadFailure]]:
    """Return the failures that pass a test, and the rest."""
    groups = group_failures(failures, lambda failure: bool(test(failure)))
    return groups.get(True, []), groups.get(False, [])


def group_failures(
    failures: Iterable[LoadFailure], key: Callable[[LoadFailure], _Key]
) -> dict[_Key, list[LoadFailure]]:
    """Group failures by a key, in the order in which the keys first occur."""
    groups: dict[_Key, list[LoadFailure]] = {}
    for failure in failures:
        groups.setdefault(key(failure), []).append(failure)
    return groups
