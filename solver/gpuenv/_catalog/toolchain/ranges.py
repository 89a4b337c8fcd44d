"""Versions of tools, as people name them, against ranges. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from gpuenv._base.errors import InputError
from gpuenv._core.model import matches, parse_version

TITLES = {"msvc": "MSVC", "bazel": "Bazel", "cmake": "CMake", "cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}
_FAMILIES = {
    **dict.fromkeys(("gcc", "g++", "gxx", "gnu"), "gcc"),
    **dict.fromkeys(("clang", "clang++", "clangxx", "llvm"), "clang"),
    **dict.fromkeys(("msvc", "cl", "vs", "visualstudio"), "msvc"),
}
_NUMBER = r"v?(\d{1,5}(?:\.\d{1,6}){0,3})(?:\.[x*])?"


@dataclass(frozen=True)
class Tool:
    name: str
    version: str  # as it is shown
    # The releases that this may stand for, oldest first: "gcc 9" is any 9.x.
    releases: tuple[str, ...]
    path: str | None = None  # of one that was found on this machine; for a compiler, the C++ driver

    def __str__(self) -> str:
        return f"{title(self.name)} {self.version}"

    def within(self, specifier: str) -> list[str]:
        return [release for release in self.releases if matches(release, specifier)]


def title(tool: str) -> str:
    return TITLES.get(tool, tool)


def tool(name: str, version: str, path: str | None = None) -> Tool:
    """A version with fewer than three numbers stands for all that start with it."""
    stems = [version] if "." in version else [f"{version}.{minor}" for minor in range(100)]
    releases = stems if version.count(".") > 1 else [f"{stem}.{patch}" for stem in stems for patch in (0, 99)]
    return Tool(name, version, tuple(releases), path)


def parse_tool(name: str, text: str) -> Tool:
    found = re.fullmatch(rf"(?:{name})?[ =-]*{_NUMBER}", text.strip().lower())
    if not found:
        raise InputError(f"--{name} {text!r} is not a version such as 3.7.2.")
    return tool(name, found[1])


def parse_compiler(text: str, studios: Mapping[str, str]) -> Tool:
    """Read gcc==9, gcc-9.4, clang 17, vs2019, msvc==19.29, its toolset 14.29, or _MSC_VER as in msvc==1929."""
    words = re.sub(r"visual\s*studio", "vs", text.strip().lower())
    found = re.fullmatch(rf"({'|'.join(map(re.escape, _FAMILIES))})[ =@_-]*{_NUMBER}", words)
    if not found:
        raise InputError(
            f"--compiler {text!r} is not a compiler with one version.",
            "Write gcc==9, clang==17, msvc==19.29 or vs2019.",
        )
    family, number = _FAMILIES[found[1]], found[2]
    if family != "msvc":
        return tool(family, number)
    if number in studios:
        minors = (f"{major}.{minor}" for major in range(16, 21) for minor in range(100))
        return Tool(family, f"of Visual Studio {number}", tuple(v for v in minors if matches(v, studios[number])))
    if re.fullmatch(r"1[6-9]\d\d", number):
        number = f"{number[:2]}.{int(number[2:])}"
    number = re.sub(r"^14\.", "19.", number)
    # Visual Studio's own numbers, such as 17.9, look like those of far older compilers.
    if not number.startswith("19."):
        fix = f"Give the version that cl prints, such as msvc==19.29, or a year: {', '.join(studios)}."
        raise InputError(f"--compiler {text!r} is not a version of MSVC.", fix)
    return tool(family, number)


def _bounds(specifier: str) -> tuple[str | None, tuple[str, bool] | None]:
    """The tightest lower bound, and the tightest upper one with whether it is included."""
    clauses = SpecifierSet(specifier)
    lows = [clause.version for clause in clauses if clause.operator == ">="]
    highs = [(clause.version, clause.operator == "<=") for clause in clauses if clause.operator in ("<", "<=")]
    high = min(highs, key=lambda bound: (parse_version(bound[0]), bound[1]), default=None)
    return max(lows, key=parse_version, default=None), high


def tightest(specifier: str) -> str:
    """Of a range that is made of >=, < and <=, the clauses that matter."""
    low, high = _bounds(specifier)
    return ",".join([*([f">={low}"] if low else []), *([f"<{'=' * high[1]}{high[0]}"] if high else [])])


def _last(bound: str, included: bool) -> str:
    """The last version below a bound, to as many numbers as the bound needs."""
    parts = list(parse_version(bound).release)
    while not included and len(parts) > 1 and parts[-1] == 0:
        parts.pop()
    return bound if included else ".".join(map(str, [*parts[:-1], parts[-1] - 1]))


def describe(name: str, specifier: str, studios: Mapping[str, str]) -> str:
    """Such as "gcc 9 to 13", or "MSVC 19.10 to 19.39 (Visual Studio 2017 to 2022)"."""
    low, high = _bounds(specifier)
    last = _last(*high) if high else None
    if low and not matches(low, specifier):
        return f"no release of {title(name)}"
    if low and last:
        same = low == last or low.startswith(f"{last}.")
        span = f"{low} to {last}" if not same else low if low == last else f"{low} or a later {last}.x"
    else:
        span = f"{low} or later" if low else f"up to {last}" if last else "of any version"
    years = [year for year in studios if name == "msvc" and parse_compiler(f"vs{year}", studios).within(specifier)]
    if not years or not high:
        return f"{title(name)} {span}"
    return f"{title(name)} {span} (Visual Studio {' to '.join(dict.fromkeys([years[0], years[-1]]))})"


def newest_major(specifier: str) -> str | None:
    _, high = _bounds(specifier)
    return _last(*high).partition(".")[0] if high else None
