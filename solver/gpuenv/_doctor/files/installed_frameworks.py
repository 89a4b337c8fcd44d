"""The frameworks in an environment, and which build each one is: by the database, else by its files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv._base.text import glob_or_empty
from gpuenv._catalog.binaries.dynamic_loader import real
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.library import Library, read_library
from gpuenv._catalog.binaries.scan import matching, search
from gpuenv._catalog.database.load_steps import Loading, LoadProfile
from gpuenv._catalog.harvest.recipes import HarvestRecipe, Probe, load_recipes
from gpuenv._core.facts import Facts, Framework
from gpuenv._core.model import Build, CodeTarget, major, parse_version
from gpuenv._core.nvidia.required_targets import required_code
from gpuenv._core.rules.audit import identify
from gpuenv._doctor.files.environment import OWN, Environment, Site
from gpuenv._doctor.files.packages import NATIVE, ExaminedPackage, Files
from gpuenv._doctor.model import UNVERSIONED

_recipes = cache(load_recipes)


@dataclass(frozen=True)
class Layout:
    """Where a framework's files are."""

    site: Path  # the folder that it is imported from
    packages: tuple[ExaminedPackage, ...]

    def glob(self, patterns: Iterable[str]) -> list[Path]:
        """The native libraries that match, in the order of the patterns."""
        found = (path for pattern in patterns for path in glob_or_empty(self.site, pattern))
        return [path for path in found if NATIVE.search(path.name)]

    @cached_property
    def files(self) -> Files:
        names = [f"{package.root}/{name}" for package in self.packages for name in package.files]
        return Files(names)

    def says(self, probe: Probe) -> bool:
        """Whether the file that a probe names, under the site, holds its pattern."""
        found = Files([path.as_posix() for path in glob_or_empty(self.site, probe.file)])
        return search(found, [probe]) is not None


@dataclass(frozen=True, eq=False)
class InstalledFramework:
    habits: LoadProfile
    layout: Layout
    package: ExaminedPackage  # the one that stands for its build
    build: Build
    known: bool  # the database has this build

    def __str__(self) -> str:
        return f"{self.build.framework} {self.build.version}"

    @property
    def grounds(self) -> str:
        """What was found, and how its build is known."""
        name = " ".join(filter(None, (self.package.name, self.package.version, self.package.build)))
        how = "as the database knows it" if self.known else "as read from its files"
        return f"{name} is a {f'CUDA {self.build.cuda}' if self.build.cuda else 'CPU'} build, {how}"


def site_of(module: str, sites: Sequence[Site]) -> Site | None:
    names = (f"{module}/__init__.py", f"{module}.py")
    return next((site for site in sites if any(os.path.isfile(site.path / name) for name in names)), None)


def packages_of(framework: Framework, recipe: HarvestRecipe, among: Iterable[ExaminedPackage]) -> list[ExaminedPackage]:
    wheels = {canonicalize_name(name) for name in framework.names("pypi")}
    names: dict[str, Collection[str]] = {"conda": {*framework.names("conda"), *recipe.conda}, "pip": wheels}
    return [package for package in among if package.name in names[package.manager]]


def subjects_in(env: Environment, facts: Facts, loading: Loading) -> Iterator[InstalledFramework]:
    """Each framework comes before those that extend it."""
    for habits in loading.frameworks.values():
        site = site_of(habits.module, env.sites)
        # Reading a framework's rows takes time, and one that is installed has left its name somewhere.
        if site is None and not any(habits.name in package.name for package in env.packages):
            continue
        framework, recipe = facts.framework(habits.name), _recipes().recipe(habits.name)
        packages = packages_of(framework, recipe, env.packages) or _renamed(habits, env)
        if site and not any(package.root == site.path for package in packages) and site.origin != OWN:
            continue  # a bare folder of that name, which has no version to judge
        if packages:
            yield _subject(habits, framework, recipe, _layout(habits, site, packages, env), env, loading)


def _renamed(habits: LoadProfile, env: Environment) -> list[ExaminedPackage]:
    """Packages under a name that the database lacks, such as tf-nightly."""
    wanted = f"{habits.module}/__init__.py"
    return [package for package in env.packages if wanted in package.files]


def _layout(habits: LoadProfile, site: Site | None, packages: Sequence[ExaminedPackage], env: Environment) -> Layout:
    first = min(map(env.rank, packages))
    seen = [package for package in packages if env.rank(package) == first]
    # pip removes the files of conda's package when it installs over it, and leaves conda's record.
    if any(package.manager == "pip" for package in seen):
        seen = [p for p in seen if p.manager == "pip" or (p.info and p.info.is_dir())]
    if site:
        return Layout(site.path, tuple(seen))
    sources = (Path(url2pathname(urlsplit(p.url).path)) for p in seen if p.url.startswith("file:"))
    editable = next((folder for folder in sources if os.path.isdir(folder / habits.module)), None)
    return Layout(editable or env.sites[min(first, len(env.sites) - 1)].path, tuple(seen))


def _subject(
    habits: LoadProfile, framework: Framework, recipe: HarvestRecipe, layout: Layout, env: Environment, loading: Loading
) -> InstalledFramework:
    beside = [package.package for package in env.conda]
    known = [
        (package, build)
        for package in layout.packages
        if not package.is_local_build
        and not _is_other_channel(package)
        and (build := identify(package.package, framework, env.platform, beside))
    ]
    names = [*(distribution.name for distribution in recipe.distributions), *recipe.conda]
    package = min(layout.packages, key=lambda p: names.index(p.name) if p.name in names else len(names))
    if known:
        best, build = max(known, key=lambda pair: pair[1].cuda is not None)
        # A CPU package that is known must not speak for a GPU plugin that is not.
        if (build.cuda or package in dict(known)) and not _contradicts(build, recipe, layout):
            return InstalledFramework(habits, layout, best, build, known=True)
    return InstalledFramework(
        habits, layout, package, _measured(package, habits, recipe, layout, env, loading), known=False
    )


def _is_other_channel(package: ExaminedPackage) -> bool:
    """The database describes conda-forge. These channels build differently under the same names."""
    return bool({"main", "pytorch", "pytorch-nightly", "anaconda", "defaults"} & set(package.channel.split("/")))


def _contradicts(build: Build, recipe: HarvestRecipe, layout: Layout) -> bool:
    """Whether the files say that they are another build than the one that has this name and version."""
    if build.cuda and search(layout.files, recipe.cpu):
        return True
    stated = search(layout.files, recipe.cuda)
    return bool(stated) and (build.cuda is None or (stated is not None and major(stated[0]) != major(build.cuda)))


def read_code(paths: Iterable[Path]) -> list[Library]:
    libraries = []
    for path in dict.fromkeys(map(real, paths)):
        with suppress(BinaryError):  # the walk reports a library that cannot be read
            libraries.append(read_library(path))
    return libraries


def code_of(libraries: Iterable[Library]) -> tuple[frozenset[CodeTarget], ...]:
    return required_code(tuple(tuple(library.code.items()) for library in libraries))


def cuda_of(libraries: Sequence[Library], loading: Loading) -> str | None:
    """The CUDA that compiled some libraries, or else the first release of the one that they import."""
    toolkits = [library.toolkit for library in libraries if library.toolkit]
    imported = (loading.cudas(name) for library in libraries for name in library.linkage.imports)
    line = next((cudas[0] for cudas in imported if len(cudas) == 1), None)
    fitting = [toolkit for toolkit in toolkits if line is None or major(toolkit) == major(line)]
    return max(fitting, key=parse_version, default=line and (line if "." in line else f"{line}.0"))


def cudnn_of(libraries: Iterable[Library]) -> str | None:
    names = (name.lower() for library in libraries for name in library.linkage.imports)
    numbers = (name.removeprefix("libcudnn.so.").removeprefix("cudnn64_").removesuffix(".dll") for name in names)
    return next((f"=={number}.*" for number in numbers if number.isdecimal()), None)


def _measured(
    package: ExaminedPackage,
    habits: LoadProfile,
    recipe: HarvestRecipe,
    layout: Layout,
    env: Environment,
    loading: Loading,
) -> Build:
    """What the harvester would record of these files."""
    release = package.release or parse_version(UNVERSIONED)
    source = "conda" if package.manager == "conda" else "pytorch" if release.local else "pypi"
    requires = (r for r in package.requires if r.marker is None and r.name in loading.frameworks)
    build = Build(habits.name, release.public, source, env.platform, package.name, package.build or release.local)
    build = replace(build, requires=tuple(f"{r.name}{_public(r.specifier)}" for r in requires))
    files = layout.files
    if package.is_local_build:  # an editable install lists none of its files
        files = Files([*files.names, *(path.as_posix() for path in glob_or_empty(layout.site / habits.module, "**/*"))])
    if env.system == "osx" or search(files, recipe.cpu):
        return build
    libraries = read_code(Path(name) for name in matching(files, recipe.libraries) if NATIVE.search(name))
    stated = search(files, recipe.cuda)
    cuda = stated[0] if stated else cuda_of(libraries, loading)
    if cuda is None:
        return build
    cudnn = search(files, recipe.cudnn)
    accepted = f"=={cudnn[0]}" + ".*" * (cudnn[0].count(".") < 2) if cudnn else cudnn_of(libraries)
    return replace(build, cuda=cuda, cudnn=accepted, code=code_of(libraries))


def _public(specifier: SpecifierSet) -> str:
    return ",".join(str(clause).partition("+")[0] for clause in specifier if clause.operator != "===")
