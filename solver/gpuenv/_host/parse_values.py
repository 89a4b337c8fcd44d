"""Reading a host's values as people type them. A ValueError's text follows the name of the flag or field."""

from __future__ import annotations

import re
import unicodedata

from gpuenv._core.model import PLATFORMS

_SYSTEMS = {"linux": "linux", "wsl2?": "linux", "win(?:dows)?": "win", "osx|mac(?:osx?)?|darwin": "osx"}
_PROCESSORS = {"64|x8664|amd64|x64|intel": "64", "aarch64|arm64|arm|sbsa": "arm"}
_PLATFORMS = {
    ("linux", ""): "linux-64",
    ("linux", "64"): "linux-64",
    ("linux", "arm"): "linux-aarch64",
    ("win", ""): "win-64",
    ("win", "64"): "win-64",
    ("osx", "64"): "osx-64",
    ("osx", "arm"): "osx-arm64",
}


def tidy(text: str) -> str:
    """Undo what pasting does: wide digits, odd spaces, and the quotes that cmd passes on."""
    return unicodedata.normalize("NFKC", text).strip().strip("'\"").strip()


def parse_driver(text: str) -> str:
    """Read a driver version such as 580, R580 or 580.95.05, and explain the usual mix-ups."""
    found = re.fullmatch(r"(?:nvidia-driver-|[rv])?(\d+)((?:\.\d+){0,3})(?:\.x+)?", tidy(text), re.I | re.ASCII)
    example = "such as 580 or 580.95.05, which nvidia-smi prints as its driver version"
    if not found:
        raise ValueError(f"{text!r} is not a driver version {example}")
    branch, rest = found[1], found[2]
    if len(branch) == 2 and re.fullmatch(r"\.\d+\.\d+\.\d{1,4}", rest):
        raise ValueError(f"{text!r} is the number in Windows' Device Manager, not a driver version {example}")
    if len(branch) <= 2 and int(branch) < 20:
        raise ValueError(f"{text!r} looks like a CUDA version, not a driver version {example}")
    if not re.fullmatch(r"[1-9]\d\d", branch) or rest.count(".") > 2:
        raise ValueError(f"{text!r} is not a driver version {example}")
    return branch + rest


def is_windows_branch(driver: str | None) -> bool:
    """Tell whether only Windows has such a driver.

    From 420 on, Linux's branches are multiples of five, while Windows counts through the numbers between.
    """
    branch = int(driver.partition(".")[0]) if driver else 0
    return branch >= 420 and branch % 5 != 0


def parse_platform(text: str) -> str:
    """Return conda's name for a platform, given that or the name that Docker, wheels or uname use."""
    squashed = re.sub(r"[\s_/-]", "", tidy(text).lower())
    for pattern, system in _SYSTEMS.items():
        if found := re.fullmatch(rf"(.*?)(?:{pattern})(.*)", squashed):
            rest = found[1] + found[2]
            processor = next((name for names, name in _PROCESSORS.items() if re.fullmatch(names, rest)), rest)
            if (system, processor) in _PLATFORMS:
                return _PLATFORMS[system, processor]
            if not rest:
                raise ValueError(f"{text!r} could be osx-arm64 (Apple silicon) or osx-64 (Intel)")
    from difflib import get_close_matches  # here for start-up time

    close = get_close_matches(tidy(text).lower(), PLATFORMS, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    raise ValueError(f"{text!r} is not one of {', '.join(PLATFORMS)}{hint}")


def _version(text: str, name: str, pattern: str, example: str) -> str:
    """Return the part of a version that `pattern` matches. The product's name or a `v` may come before it."""
    found = re.fullmatch(rf"(?:{name}[ -]?|v)?({pattern})(?:\.\d+)*", tidy(text), re.IGNORECASE | re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not a {name} version such as {example}")
    return found[1]


def parse_glibc(text: str) -> str:
    return _version(text, "glibc", r"2\.\d\d?", "2.28")


def parse_macos(text: str) -> str:
    version = _version(text, "macOS", r"[1-9]\d(?:\.\d+)?", "15.0")
    return version if "." in version else f"{version}.0"


def parse_cuda(text: str) -> str:
    return _version(text, "CUDA", r"[1-9]\d?(?:\.\d\d?)?", "12.4")


def parse_cudnn(text: str) -> str:
    return _version(text, "cuDNN", r"[1-9]\d?(?:\.\d+){0,3}", "9.10.2")


def parse_l4t(text: str) -> str:
    return _version(text, "Jetson Linux", r"[1-9]\d(?:\.\d+){0,2}", "36.4")


def parse_jetpack(text: str) -> str:
    return _version(text, "JetPack", r"[1-9](?:\.\d)?", "6.2")
