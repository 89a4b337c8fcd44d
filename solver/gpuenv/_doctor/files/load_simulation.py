"""Going through a framework's loading steps, and noting what would go wrong."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv._base.text import glob_or_empty, read_or_empty
from gpuenv._catalog.binaries.dynamic_loader import MACHINES, Loaded, LoadFailure, Process, real
from gpuenv._catalog.binaries.scan import matching
from gpuenv._catalog.database.load_steps import Loading, LoadStep, library_name
from gpuenv._core.model import Build
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.load_messages import cudnn_line

_HOMES = ("$CUDA_PATH", "$CUDA_HOME")


@dataclass
class Walk:
    process: Process
    loading: Loading
    problems: list[LoadFailure] = field(default_factory=list)
    finds_wheels: bool = False  # it would find NVIDIA's wheels by itself, were they installed

    def note(self, problems: Iterable[LoadFailure], *, late: bool = False, optional: bool = False) -> None:
        """Keep the first problem with each library. The driver's belong to the host, which is judged apart."""
        for problem in problems:
            is_new = all((old.kind, old.name.lower()) != (problem.kind, problem.name.lower()) for old in self.problems)
            of_system = self.process.system == "win" and self.loading.windows.fullmatch(problem.name)
            if is_new and not self.loading.driver.fullmatch(problem.name) and not of_system:
                self.problems.append(replace(problem, late=late or problem.late, optional=optional))

    def preload(self, folders: Sequence[Path], components: Sequence[str], names: Sequence[str] = ()) -> None:
        """Load NVIDIA's libraries by path. Frameworks pass over one that fails. `names` are the files to prefer."""
        found = [
            path
            for folder in folders
            for path in glob_or_empty(folder)
            if re.search(r"\.so\.\d+(\.\d)?$|\.dll$", path.name)
        ]
        found.sort(key=lambda path: (path.name not in names, "Lt" not in path.name))
        for component in self.loading.components.values():
            for path in found if "*" in components or component.name in components else ():
                is_main = re.match(rf"(?i)(lib)?{component.name}(Lt|_host)?(\.so|64_)", path.name)
                if is_main and self.loading.component(path.name) is component and not self.process.get(path.name):
                    trial = Walk(self.process.copy(), self.loading)
                    trial.note(trial.process.load(real(path), "a preload"))
                    if not trial.problems:
                        self.process.loaded = trial.process.loaded

    def finish(self, *, gpu: bool) -> None:
        """What is loaded on first use, and whether all the symbols are there."""
        if gpu:
            self.note(self.process.delayed())
            self._open_parts()
        for importer in self.process.libraries:
            ours = [self.process.get(name) for name in importer.linkage.imports if self.loading.component(name)]
            symbol = self.undefined(importer, self.loading.symbols) if ours else None
            if symbol and (provider := self._provider(symbol, list(filter(None, ours)))):
                self.note([LoadFailure("symbol", provider.name, importer.path, provider.path, symbol)])

    def _open_parts(self) -> None:
        system = self.process.system
        for parts in self.loading.parts:
            main = self.process.get(library_name(parts.of, parts.version, system))
            for part in (*parts.needed, *parts.optional) if main else ():
                name = library_name(f"{parts.of}_{part}", parts.version, system)
                self.note(self.process.open(name, main), optional=part in parts.optional)

    def undefined(self, importer: Loaded, wanted: re.Pattern[bytes]) -> str | None:
        """A symbol of one family that a library uses and that none defines. None if one is missing."""
        process, disk = self.process, self.process.disk
        direct = [process.get(name) for name in importer.linkage.imports if not self.loading.driver.fullmatch(name)]
        if process.system != "linux" or not all(direct):
            return None
        lacking = set(filter(wanted.match, disk.symbols(importer.path, defined=False)))
        if not lacking:
            return None
        # The likeliest come first, as most tables need not be read at all.
        for library in sorted(
            (*filter(None, direct), *process.libraries),
            key=lambda library: (self.loading.component(library.name) is None) == (wanted is self.loading.symbols),
        ):
            if lacking:
                lacking -= disk.symbols(library.path, defined=True)
        return min(lacking).decode(errors="replace") if lacking else None

    def _provider(self, symbol: str, among: Sequence[Loaded]) -> Loaded | None:
        component = self.loading.component(re.sub(r"^cuda(?=[A-Z])", "cudart", symbol.lstrip("_")))
        fitting = [library for library in among if component and self.loading.component(library.name) is component]
        return min(fitting, key=lambda library: len(library.name), default=None)


def start(env: Environment, loading: Loading, variables: Mapping[str, str]) -> Walk:
    """A Python that has just started."""
    program = env.base / "python.exe" if env.system == "win" else env.program
    machine = MACHINES.get(env.platform.partition("-")[2], "")
    walk = Walk(Process(env.system, machine, variables, env.disk, program), loading)
    if env.system == "win":
        walk.process.folders = [*env.startup_folders, *([env.prefix / "Library" / "bin"] if env.is_conda else [])]
        return walk
    for entry in variables.get("LD_PRELOAD", "").replace(":", " ").split():
        walk.process.load(Path(entry), "LD_PRELOAD") if "/" in entry else walk.process.open(entry, None)
    for folder in env.startup_folders:
        if walk.process.listed("LD_LIBRARY_PATH")[:1] != [folder]:
            walk.preload([folder], ["*"])
            for path in glob_or_empty(folder, "lib*_*.so.*"):  # the parts of cuDNN
                if not walk.process.get(path.name):
                    walk.process.load(real(path), "a preload")
    return walk


def follow(walk: Walk, subject: InstalledFramework, env: Environment, *, gpu: bool, calls: bool = False) -> Walk:
    """Continue a walk through a framework. With `calls`, the program also asks for the preloads that are on offer."""
    walk = Walk(walk.process.copy(), walk.loading, list(walk.problems))
    layout, build = subject.layout, subject.build
    gpu = gpu and build.cuda is not None
    if env.system == "win":
        walk.process.folders += filter(None, (env.expand(text, layout.site) for text in subject.habits.folders))
    for step in subject.habits.steps:
        applies = step.scope.covers(build) and (gpu or not step.gpu) and (calls or not step.if_called)
        if applies and (step.if_source is None or layout.says(step.if_source)):
            _take(walk, step, subject, env)
    walk.finish(gpu=gpu)
    return walk


def _take(walk: Walk, step: LoadStep, subject: InstalledFramework, env: Environment) -> None:
    process, layout, build = walk.process, subject.layout, subject.build
    if step.preloads and build.cuda:
        walk.finds_wheels = True
        trial = Walk(process.copy(), walk.loading)
        for path in layout.glob(filter(None, [step.if_failing])):
            trial.note(trial.process.load(path))
        if step.if_failing is None or any(walk.loading.component(problem.name) for problem in trial.problems):
            names = walk.loading.releases.get(build.cuda.partition(".")[0], ())
            walk.preload(env.wheel_folders, step.preloads, names)
    for path in layout.glob(step.files):
        # Python loads its own modules without PATH. The DLLs that a framework loads get the usual search.
        process.use_path = path.suffix != ".pyd" or env.python in ("3.6", "3.7")
        walk.note(process.load(path), late=step.gpu)
    process.use_path = True
    openers = layout.glob(step.by)
    for path in openers[:1]:
        walk.note(process.load(path), late=step.gpu)
    opener = next((process.loaded.get(str(real(path))) for path in openers), None)
    if opener and any("nvidia" in folder for folder in (*opener.linkage.rpath, *opener.linkage.runpath)):
        walk.finds_wheels = True
    first: list[Path] = []
    last: list[Path] = []
    if step.searches:
        walk.finds_wheels = True
        first = [*env.wheel_folders, *(env.prefix / name for name in ("lib", "Library/bin") if env.is_conda)]
        homes = (f"{home}/{name}" for home in _HOMES for name in ("lib64", "lib", "bin", "bin/x64"))
        last = list(filter(None, (env.expand(text, layout.site) for text in homes)))
    for name in _opened(step, subject, walk.loading, env.system) if opener or not step.by else ():
        walk.note(process.open(name, opener, first, last))


def _opened(step: LoadStep, subject: InstalledFramework, loading: Loading, system: str) -> Iterator[str]:
    """The file names that a step opens: by the versions that the build states, else by its CUDA."""
    stated = {}
    for name in matching(subject.layout.files, [step.stated.file])[:1] if step.stated else ():
        pairs = step.stated.pattern.findall(read_or_empty(Path(name)).encode()) if step.stated else ()
        stated = {key.decode().lower(): number.decode() for key, number in pairs}
    for component in step.opens:
        if number := stated.get(component):
            yield library_name(component, number, system)
        elif known := file_for(component, subject.build, loading, system):
            yield known


def file_for(component: str, build: Build, loading: Loading, system: str) -> str | None:
    """The file of one of NVIDIA's libraries that goes with a build, where that is known."""
    if component != "cudnn":
        return loading.file_name(component, build.cuda or "0", system)
    line = cudnn_line(build)
    return library_name(component, line, system) if line else None
