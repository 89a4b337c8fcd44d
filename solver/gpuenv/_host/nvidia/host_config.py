"""Reading which host compilers an nvcc accepts out of its `crt/host_config.h`. Pure."""

from __future__ import annotations

import re

# A guard is found by the error that follows it: the header also has clang checks for Grace and Horizon.
_GUARD = r"^#if ([^\n]+)\s+#error -- unsupported {}"


def _guard(header: str, subject: str) -> str:
    found = re.search(_GUARD.format(subject), header, re.MULTILINE)
    return found[1] if found else ""


def _msvc(number: str) -> str:
    """`_MSC_VER` 1929 is cl 19.29."""
    return f"{number[:2]}.{int(number[2:])}"


def accepted_compilers(header: str) -> dict[str, str]:
    """Version specifiers under "gcc", "clang" and "msvc". A check that has another form is left out."""
    ranges = {}
    if gcc := re.fullmatch(r"__GNUC__ > (\d+)\s*", _guard(header, "GNU version")):
        ranges["gcc"] = f"<{int(gcc[1]) + 1}"
    clang = r"\(__clang_major__ >= +(\d+)\).*__clang_major__ == (\d+)\) && +\(__clang_minor__ < (\d+)\)\)\s*"
    if found := re.fullmatch(clang, _guard(header, "clang version")):
        ranges["clang"] = f">={found[2]}.{found[3]},<{found[1]}"
    msvc = r"_MSC_VER < (\d{4}) \|\| _MSC_VER >= (\d{4})\s*"
    if found := re.fullmatch(msvc, _guard(header, "Microsoft Visual Studio version")):
        ranges["msvc"] = f">={_msvc(found[1])},<{_msvc(found[2])}"
    return ranges
