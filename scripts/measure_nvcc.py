"""Rewrite matrices/toolchains/nvcc-measured.toml from the host_config.h in NVIDIA's wheels on pip's default index.

It reads a few hundred kilobytes of each wheel by HTTP range: not for CI.
"""

from __future__ import annotations

import json
import re
import sys
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import IO, cast

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv._base.errors import GpuenvError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import default_index, pip_settings
from gpuenv._base.remote_file import open_remote
from gpuenv._base.simple_index import Link, list_files
from gpuenv._base.text import decode

DISTRIBUTIONS = ("nvidia-cuda-nvcc-cu11", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-crt")
# Each system's own wheel speaks for the compilers of that system.
SYSTEMS = {"linux": ("x86_64.whl", ("gcc", "clang")), "win": ("win_amd64.whl", ("msvc",))}
OUTPUT = Path(__file__).parents[1] / "matrices" / "toolchains" / "nvcc-measured.toml"
# A guard is found by the error that follows it: the header also has clang checks for Grace and Horizon.
_GUARD = r"^#if ([^\n]+)\s+#error -- unsupported {}"


def _guard(header: str, subject: str) -> str:
    """Return the condition of the `#if` that refuses a compiler."""
    found = re.search(_GUARD.format(subject), header, re.MULTILINE)
    return found[1] if found else ""


def _msvc(number: str) -> str:
    """Return cl's version for a `_MSC_VER`: 1929 is 19.29."""
    return f"{number[:2]}.{int(number[2:])}"


def accepted_compilers(header: str) -> dict[str, str]:
    """Return the specifiers in nvcc's header for "gcc", "clang" and "msvc". A check of another form is left out."""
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


def read_header(client: HttpClient, link: Link) -> tuple[str, str]:
    """Return a wheel's `crt/host_config.h`, and the wheel's hash."""
    file, digest = open_remote(client, link.url, link.sha256, lambda count: None)
    with file, zipfile.ZipFile(cast(IO[bytes], file)) as wheel:
        name = next(name for name in wheel.namelist() if name.endswith("/crt/host_config.h"))
        return decode(wheel.read(name)), digest


def main() -> int:
    client, index = HttpClient(pip_settings()), default_index()
    wheels: dict[Version, dict[str, Link]] = defaultdict(dict)
    for link in (link for name in DISTRIBUTIONS for link in list_files(client, index, name)):
        for system, (ending, _) in SYSTEMS.items():
            if link.filename.endswith(ending) and not link.yanked:
                wheels[parse_wheel_filename(link.filename)[1]][system] = link
    evidence, rows = [], []
    for version, links in sorted(wheels.items()):
        row = ["[[nvcc]]", f'version = "{version}"']
        for system, link in sorted(links.items()):
            header, digest = read_header(client, link)
            ranges = accepted_compilers(header)
            if missing := [family for family in SYSTEMS[system][1] if family not in ranges]:
                sys.exit(f"{link.filename}: cannot read the check for {', '.join(missing)}. Nothing was written.")
            row += [f'{family} = "{ranges[family]}"' for family in SYSTEMS[system][1]]
            fields = f'kind = "measured", artifact = "{link.filename}", sha256 = "{digest}"'
            evidence.append(f'"{version}-{system}" = {{ {fields} }}')
        print(*row[1:], flush=True)
        rows += ["", *row, f"evidence = {json.dumps([f'{version}-{system}' for system in sorted(links)])}"]
    head = ["# Written by scripts/measure_nvcc.py from each release's crt/host_config.h.", "schema = 1", ""]
    OUTPUT.write_text("\n".join([*head, "[evidence]", *evidence, *rows, ""]), encoding="utf-8")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except GpuenvError as error:
        sys.exit(error.message)
