"""The variables with which an environment's build tools are found and used."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.choice import ToolchainChoice, for_extensions
from gpuenv._catalog.toolchain.judge import Judge, Tools
from gpuenv._catalog.toolchain.load import Toolchains, toolchains_of
from gpuenv._catalog.toolchain.packages import locked_cuda, source_choice
from gpuenv._catalog.toolchain.recipe import Places, toolkit_places, write_recipe
from gpuenv._core.model import Build, Host
from gpuenv._core.request import Request
from gpuenv._environment.activation.tools_home import find_compiler, find_nvcc, link_tools, nvcc_version, tools_folder
from gpuenv._environment.activation.variables import Variable, set_variables

OWNER = "toolchain"
# Variables that hold a list, with the separator. What the user and conda's compilers put there stays.
_LISTS = {"CMAKE_PREFIX_PATH": os.pathsep, "CFLAGS": " ", "CXXFLAGS": " "}


def _choice(prefix: Path, request: Request, host: Host, builds: Sequence[Build], data: Toolchains) -> ToolchainChoice:
    """For the nvcc that was installed, which may be a neighbour of the one that was asked for."""
    cuda = nvcc_version(prefix)
    if request.from_source:
        return source_choice(replace(request, cuda=cuda or locked_cuda(request, host)), host, data)
    builds = builds if host.gpus else [replace(build, cuda=None) for build in builds]
    return for_extensions(builds, host, data, cuda if host.gpus else None)


def _windows(prefix: Path) -> tuple[Places, list[Variable]]:
    """Links need privileges there, and conda's Library folder is nearly a toolkit."""
    places = Places(cmake_prefix=str(prefix / "Library" if (prefix / "conda-meta").is_dir() else prefix))
    if (nvcc := find_nvcc(prefix)) is None:
        return places, []
    home = nvcc.parent.parent
    libraries = home / "lib" / "x64" if (home / "lib" / "x64").is_dir() else home / "lib"
    found = {**toolkit_places(home), "nvcc": str(nvcc), "cudnn_lib": str(libraries)}
    return replace(places, **found), [Variable("PATH", str(nvcc.parent), ";"), Variable("LIB", str(libraries), ";")]


def _posix(prefix: Path, family: str) -> tuple[Places, list[Variable]]:
    folder = link_tools(prefix)
    names = ("gcc", "g++") if family == "gcc" else ("clang", "clang++")
    cc, cxx = (str(find_compiler(prefix, name) or "") for name in names)
    places, variables = Places(str(prefix), cc, cxx), []
    if folder.exists():
        variables.append(Variable("PATH", str(folder / "bin"), ":"))
    if find_nvcc(prefix):
        places = replace(places, **toolkit_places(folder), cmake_prefix=f"{folder}:{prefix}")
        # For nvcc and the compiler when they are called by hand, which do not read CUDA_HOME.
        variables += [
            Variable("CPATH", str(folder / "include"), ":"),
            Variable("LIBRARY_PATH", str(folder / "lib"), ":"),
        ]
    return places, variables


def equip(prefix: Path, request: Request, host: Host, builds: Sequence[Build], database: Database) -> None:
    """Bring the variables in line with what is installed. For a request without build tools, take them away."""
    prefix = prefix.absolute()
    if not (request.from_source or (request.build_tools and builds)):
        shutil.rmtree(tools_folder(prefix), ignore_errors=True)
        set_variables(prefix, OWNER, [])
        return
    data = toolchains_of(database)
    choice = _choice(prefix, request, host, builds, data)
    judge = Judge(choice, Tools(), data)
    places, own = _windows(prefix) if os.name == "nt" else _posix(prefix, judge.family)
    if places.cudnn_include and Path(places.cudnn_include, "cudnn.h").exists():
        judge = Judge(replace(choice, cudnn=choice.cudnn or "0"), Tools(), data)
    wanted = write_recipe(judge, places).variables
    set_variables(prefix, OWNER, [*(Variable(name, value, _LISTS.get(name)) for name, value in wanted.items()), *own])
