"""Loading CUDA libraries on Linux from where a framework's own library would get them.

A plain `ctypes.CDLL(name)` searches on Python's behalf. It misses the folders that a wheel names in its RUNPATH, and in
a conda environment it finds `lib`, which such a wheel never looks in. So this follows the order of ld.so(8) by itself.
"""

import ctypes
import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import Dict, Iterable, Iterator, List

# The toolkit's libraries. Those of the driver (libcuda, libnvidia-*) belong to the machine.
_TOOLKIT = re.compile(
    r"lib(cu(dart|dnn|blas|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp|nv(rtc|JitLink|jpeg|infer|onnxparser|shmem))"
)
_DRIVER = re.compile(r"(libcuda|libnvidia-[\w-]+)\.so[.\d]*: cannot open")
_LOAD, _DYNAMIC = 1, 2  # ELF's kinds of segment
_NEEDED, _STRTAB, _RPATH, _RUNPATH = 1, 5, 15, 29  # tags of the dynamic section
_LD_LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")  # ld.so read it at the start, and does not see later changes


def _dynamic_strings(path: Path, wanted: int) -> List[str]:
    """Return the strings of one kind in the dynamic section of a 64-bit little-endian ELF file."""
    with path.open("rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        if read(0, 6) != b"\x7fELF\x02\x01":
            return []
        table, size, count = struct.unpack("<32xQ14xHH", read(0, 58))
        segments = [struct.unpack("<I4xQQ8xQ", read(table + index * size, 40)) for index in range(count)]
        dynamic = b"".join(read(offset, length) for kind, offset, _, length in segments if kind == _DYNAMIC)
        tags = list(struct.iter_unpack("<qQ", dynamic))
        places = [dict(tags)[_STRTAB] + value for tag, value in tags if tag == wanted]
        return [
            os.fsdecode(read(place - address + offset, 1 << 20).partition(b"\0")[0])
            for place in places
            for kind, offset, address, length in segments
            if kind == _LOAD and address <= place < address + length
        ]


def _search_folders(library: Path, tag: int) -> List[str]:
    """Return the folders of a library's RPATH or RUNPATH, with $ORIGIN filled in."""
    origins = dict.fromkeys([str(library.parent), str(library.resolve().parent)])
    folders = [
        folder.replace("${ORIGIN}", "$ORIGIN")
        for entry in _dynamic_strings(library, tag)
        for folder in entry.split(":")
    ]
    return [folder.replace("$ORIGIN", origin) for folder in folders for origin in origins]


def _candidates(name: str, importer: Path) -> Iterator[str]:
    """Yield the paths at which ld.so would look for a library that `importer` needs, in its order."""
    runpath = _search_folders(importer, _RUNPATH)
    python = Path(sys.executable).resolve()
    rpath = [] if runpath else [*_search_folders(importer, _RPATH), *_search_folders(python, _RPATH)]
    for folder in [*rpath, *(_LD_LIBRARY_PATH.split(":") if _LD_LIBRARY_PATH else ()), *runpath]:
        yield os.path.join(folder or ".", name)
    if os.path.exists("/sbin/ldconfig"):
        cache = subprocess.run(["/sbin/ldconfig", "-p"], stdout=subprocess.PIPE).stdout
        yield from re.findall(rf"(?m)^\s*{re.escape(name)} \(.*64.*\) => (.+)$", os.fsdecode(cache))
    for folder in ("/lib64", "/usr/lib64", "/lib", "/usr/lib"):
        yield os.path.join(folder, name)


def _is_loaded(name: str) -> bool:
    """Tell whether a library of this name is in the process already."""
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _load(name: str, importer: Path) -> None:
    """Load a library from where `importer` would get it, or raise OSError."""
    if not _is_loaded(name):
        path = next(filter(os.path.isfile, _candidates(name, importer)), None)
        if path is None:
            raise OSError("not found")
        ctypes.CDLL(path)


def imports(library: Path) -> List[str]:
    """Return the toolkit's libraries that a library is linked with."""
    return [name for name in _dynamic_strings(library, _NEEDED) if _TOOLKIT.match(name)]


def missing(importers: Iterable[Path], opened: Iterable[str] = ()) -> Dict[str, str]:
    """Load what these libraries are linked with, and what they open later. Returns the reason for each failure."""
    wanted = [(name, importer) for importer in importers for name in [*imports(importer), *opened]]
    failures = {}
    # Twice: a library loaded by one importer serves all, and may be what an earlier library depends on.
    for name, importer in wanted * 2:
        try:
            _load(name, importer)
        except OSError as error:
            failures[name] = str(error)
    return {name: why for name, why in failures.items() if not _is_loaded(name) and not _DRIVER.search(why)}


if sys.platform == "win32":

    def _modules() -> Iterator[Path]:
        """Yield the DLLs that are loaded in this process."""
        kernel, handles, size = ctypes.WinDLL("kernel32"), (ctypes.c_void_p * 8192)(), ctypes.c_uint32()
        kernel.K32EnumProcessModules(ctypes.c_void_p(-1), handles, ctypes.sizeof(handles), ctypes.byref(size))
        name = ctypes.create_unicode_buffer(32768)
        for handle in filter(None, handles):
            if kernel.GetModuleFileNameW(ctypes.c_void_p(handle), name, len(name)):
                yield Path(name.value)


def mapped(pattern: str = _TOOLKIT.pattern) -> List[Path]:
    """Return the real paths of the libraries in this process whose names match; by default the toolkit's."""
    if sys.platform == "win32":
        return sorted(path for path in _modules() if re.match(pattern, "lib" + path.name, re.IGNORECASE))
    if sys.platform != "linux":
        return []
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    paths = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    return sorted(path for path in paths if ".so" in path.name and re.match(pattern, path.name))
