"""Reading the versions of build tools as people name them, and comparing and wording ranges of them."""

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
    """A compiler or another build tool, in a version that may be only partly known."""

    name: str
    version: str  # as it is shown
    # The releases that this may stand for, oldest first: "gcc 9" is any 9.x.
    releases: tuple[str, ...]
    path: str | None = None  # of one that was found on this machine; for a compiler, the C++ driver

    def __str__(self) -> str:
        return f"{title(self.name)} {self.version}"

    def within(self, specifier: str) -> list[str]:
        """Return those of its possible releases that a range admits."""
        return [release for release in self.releases if matches(release, specifier)]


def title(tool: str) -> str:
    """Return a tool's name as its makers write it."""
    return TITLES.get(tool, tool)


def tool(name: str, version: str, path: str | None = None) -> Tool:
    """Return a tool. A version with fewer than three numbers stands for all that start with it."""
    if version.count(".") > 1:
        return Tool(name, version, (version,), path)
    minors = [version] if "." in version else [f"{version}.{minor}" for minor in range(100)]
    first_and_last_patches = tuple(f"{minor}.{patch}" for minor in minors for patch in (0, 99))
    return Tool(name, version, first_and_last_patches, path)


def parse_tool(name: str, text: str) -> Tool:
    """Read the value of a flag such as --bazel, or raise InputError."""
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
    """Return the tightest lower bound, and the tightest upper one with whether it is included."""
    clauses = SpecifierSet(specifier)
    lows = [clause.version for clause in clauses if clause.operator == ">="]
    highs = [(clause.version, clause.operator == "<=") for clause in clauses if clause.operator in ("<", "<=")]
    high = min(highs, key=lambda bound: (parse_version(bound[0]), bound[1]), default=None)
    return max(lows, key=parse_version, default=None), high


def tightest(specifier: str) -> str:
    """Reduce a range that is made of >=, < and <= to the clauses that matter."""
    low, high = _bounds(specifier)
    clauses = []
    if low:
        clauses.append(f">={low}")
    if high:
        version, included = high
        clauses.append(f"<={version}" if included else f"<{version}")
    return ",".join(clauses)


def _last(bound: str, included: bool) -> str:
    """Return the last version that an upper bound admits, to as many numbers as the bound needs."""
    if included:
        return bound
    parts = list(parse_version(bound).release)
    while len(parts) > 1 and parts[-1] == 0:
        parts.pop()
    parts[-1] -= 1
    return ".".join(map(str, parts))


def _span(first: str | None, last: str | None) -> str:
    """Put a range into words. Either end may be open."""
    if first is None:
        return f"up to {last}" if last else "of any version"
    if last is None:
        return f"{first} or later"
    if first == last:
        return first
    if first.startswith(f"{last}."):
        return f"{first} or a later {last}.x"
    return f"{first} to {last}"


def describe(name: str, specifier: str, studios: Mapping[str, str]) -> str:
    """Put a tool's range into words, such as "gcc 9 to 13" or "MSVC 19.10 to 19.39 (Visual Studio 2017 to 2022)"."""
    low, high = _bounds(specifier)
    if low and not matches(low, specifier):
        return f"no release of {title(name)}"
    words = f"{title(name)} {_span(low, _last(*high) if high else None)}"
    if name != "msvc" or high is None:
        return words
    years = [year for year in studios if parse_compiler(f"vs{year}", studios).within(specifier)]
    if not years:
        return words
    return f"{words} (Visual Studio {_span(years[0], years[-1])})"


def newest_major(specifier: str) -> str | None:
    """Return the newest major that a range admits, or None if it has no upper bound."""
    _, high = _bounds(specifier)
    return _last(*high).partition(".")[0] if high else None
