"""The build tools and frameworks that are installed on this machine."""

from __future__ import annotations

import os
import re
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from gpuenv._base.errors import OutsideError
from gpuenv._base.prefix import site_packages
from gpuenv._base.process import capture
from gpuenv._base.text import glob_or_empty
from gpuenv._catalog.toolchain.judge import Tools
from gpuenv._catalog.toolchain.ranges import Tool, tool
from gpuenv._host.machine import Machine

_TIMEOUT = 10
_VERSION = r"(\d+\.\d+(?:\.\d+)?)"
# Apple's clang has numbers of its own, to which no range applies; it passes as the clang of that number.
_BANNERS = (
    ("clang", rf"clang version {_VERSION}"),
    ("gcc", rf"(?m)^gcc version {_VERSION}"),
    ("msvc", rf"C/C\+\+[^\n]*? {_VERSION}"),
)


def _output(program: str, *arguments: str) -> str:
    try:
        done = capture([program, *arguments], {"LC_ALL": "C"}, timeout=_TIMEOUT)
    except (OutsideError, subprocess.TimeoutExpired):
        return ""
    return done.out + done.err


def _asked(name: str, program: str | None, pattern: str) -> Tool | None:
    found = re.search(pattern + _VERSION, _output(program, "--version")) if program else None
    return tool(name, found[1], program) if found else None


def parse_banner(text: str, path: str | None = None) -> Tool | None:
    """What `g++ -v`, `clang++ -v` or `cl` prints."""
    found = ((family, re.search(pattern, text)) for family, pattern in _BANNERS)
    return next((tool(family, match[1], path) for family, match in found if match), None)


def _compilers(machine: Machine) -> Iterator[Tool]:
    """The one that a build would take, then the others, newest first."""
    chosen = [machine.environ.get(name, "") for name in ("CUDAHOSTCXX", "CXX")]
    # A launcher such as ccache may come before the compiler, and flags after it.
    names = [word for text in chosen for word in (text, *text.split()) if re.search(r"\+\+|\bcl\b", word)]
    names += ["cl"] if machine.system == "win" else ["g++", "clang++"]
    folders = machine.environ.get("PATH", "").split(os.pathsep) if machine.system != "win" else []
    found = {path.name for folder in filter(None, folders) for path in glob_or_empty(Path(folder), "*++-[0-9]*")}
    numbered = [match for name in found if (match := re.fullmatch(r"(?:g|clang)\+\+-(\d+)(?:\.\d+)?", name))]
    names += [match[0] for match in sorted(numbered, key=lambda match: (-int(match[1]), match[0]))]
    seen = set()
    for path in filter(None, map(machine.which, names)):
        if (real := os.path.realpath(path)) not in seen or "ccache" in real:
            seen.add(real)
            if compiler := parse_banner(_output(path, *(() if machine.system == "win" else ("-v",))), path):
                yield compiler


def _bazel(machine: Machine) -> tuple[Tool | None, bool]:
    """With whether it is Bazelisk. That one is never run: it would download a Bazel."""
    if (path := machine.which("bazel")) is None:
        return None, machine.which("bazelisk") is not None
    real = Path(os.path.realpath(path))
    # Bazel ends in a zip that holds its version. Old releases start a server just to say it.
    for file in (real, real.with_name("bazel-real")):
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            if found := re.match(_VERSION, archive.read("build-label.txt").decode(errors="replace")):
                return tool("bazel", found[1], path), False
    with suppress(OSError), real.open("rb") as program:
        if "bazelisk" in real.name or b"bazelbuild/bazelisk" in program.read(32 << 20):
            return None, True
    return _asked("bazel", path, "bazel "), False


def _nvcc(machine: Machine) -> Tool | None:
    homes = [machine.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if machine.environ.get(name)]
    chosen = [machine.which(str(Path(home, "bin", "nvcc"))) for home in homes]
    on_path = machine.which("nvcc")
    usual = machine.which(str(machine.path("/usr/local/cuda/bin/nvcc")))
    return _asked("nvcc", next(filter(None, [*chosen, on_path and os.path.realpath(on_path), usual]), None), ", V")


def probe_tools(machine: Machine) -> Tools:
    bazel, bazelisk = _bazel(machine)
    nvcc = _nvcc(machine)
    homes = [machine.environ.get("CUDNN_PATH"), nvcc and nvcc.path and str(Path(nvcc.path).parent.parent)]
    homes += [machine.environ.get("CONDA_PREFIX"), str(machine.path("/usr"))]
    return Tools(
        compilers=tuple(_compilers(machine)),
        bazel=bazel,
        cmake=_asked("cmake", machine.which("cmake"), "cmake version "),
        nvcc=nvcc,
        python=_asked("python", machine.which("python"), "Python "),
        bazelisk=bazelisk,
        cudnn_home=next((home for home in homes if home and os.path.exists(Path(home, "include", "cudnn.h"))), None),
        probed=True,
    )


def active_release(machine: Machine, package: str) -> tuple[str, list[str]] | None:
    """The version of a package in the active environment. If conda installed it, also the names of conda's records."""
    prefix = machine.environ.get("VIRTUAL_ENV") or machine.environ.get("CONDA_PREFIX")
    folders = [str(folder) for folder in site_packages(Path(prefix))] if prefix else []
    found = next(iter(distributions(name=package, path=folders)), None)
    if not (prefix and found and found.version):
        return None
    records = Path(prefix).glob("conda-meta/*.json") if "conda" in (found.read_text("INSTALLER") or "") else ()
    return found.version, [record.stem for record in records]
