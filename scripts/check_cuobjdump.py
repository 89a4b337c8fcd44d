"""Compare gpuenv's fat binary reader with NVIDIA's cuobjdump on real libraries. It downloads gigabytes: not for CI."""

from __future__ import annotations

import argparse
import mmap
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pefile
from elftools.elf.elffile import ELFFile

from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import default_index, pip_settings
from gpuenv._base.remote_file import open_remote
from gpuenv._catalog.binaries.archives import WheelArchive
from gpuenv._catalog.binaries.fatbin import fat_binaries
from gpuenv._catalog.binaries.library import read_library
from gpuenv._catalog.binaries.scan import matching
from gpuenv._catalog.harvest.recipes import load_recipes
from gpuenv._catalog.harvest.releases import find_offers

MAGIC = (0xBA55ED50).to_bytes(4, "little")
SAMPLES = """
torch 1.12.1 linux-64 libcublas.so.10
torchvision 0.8.2 linux-64 _C.so
torchvision 0.14.1 linux-64 _C.so
torchvision 0.22.1 linux-64 _C.so
torchvision 0.29.1 linux-aarch64 _C_stable.so
torchaudio 2.7.1 linux-64 libtorchaudio.so
torch 2.16.0 linux-64 libtorch_cuda.so
cupy-cuda100 9.6.0 linux-64 cupy/cuda/cub.*so
cupy-cuda101 9.6.0 win-64 cupy/cuda/cub.*pyd
cupy-cuda102 12.3.0 win-64 cupy/cuda/cub.*pyd
cupy-cuda11x 13.6.0 win-64 _generator_api.*pyd
cupy-cuda12x 14.3.0 linux-64 _generator_api.*so
cupy-cuda13x 14.2.0 win-64 _generator_api.*pyd
nvidia-cudnn-cu11 8.5.0.96 linux-64 libcudnn_cnn_train.so.8
nvidia-cudnn-cu11 8.9.5.29 win-64 cudnn_ops_infer64_8.dll
nvidia-cudnn-cu12 9.1.0.70 linux-64 libcudnn_ops.so.9
nvidia-cudnn-cu12 9.10.2.21 win-64 cudnn_ops64_9.dll
nvidia-cudnn-cu12 9.11.0.98 linux-64 libcudnn_ops.so.9
nvidia-cudnn-cu13 9.29.0.40 linux-64 libcudnn_engines_runtime_compiled.so.9
nvidia-cudnn-cu13 9.29.0.40 win-64 cudnn_ops64_9.dll
nvidia-cublas-cu12 12.4.5.8 linux-64 libcublas.so.12
nvidia-cublas 13.1.0.3 win-64 cublas64_13.dll
jax-cuda12-plugin 0.6.2 linux-64 _linalg.so
onnxruntime-gpu 1.17.1 win-64 onnxruntime_providers_cuda.dll
onnxruntime-gpu 1.32.0 linux-64 libonnxruntime_providers_cuda.so
tensorflow 2.16.2 linux-64 libtensorflow_cc.so.2
"""


def fetch_samples(folder: Path) -> Iterator[Path]:
    recipes = load_recipes()
    with closing(HttpClient(pip_settings())) as client:
        for name, version, platform, member in map(str.split, SAMPLES.strip().splitlines()):
            path = folder / f"{name}-{version}-{platform}"
            if not path.exists():
                found = find_offers(client, recipes, "pypi", [default_index()], name)
                link = next(offer.wheel.link for offer in found if offer.key == (version, None, platform))
                with open_remote(client, link.url, link.sha256, lambda count: None)[0] as file:
                    archive = WheelArchive(link.filename, file)
                    for _, chunks in archive.stream(matching(archive, [member])[:1]):
                        with (folder / "partial").open("wb") as partial:
                            partial.writelines(chunks)
                (folder / "partial").rename(path)
            yield path


def as_elf(path: Path, scratch: Path) -> Path:
    """Linux's cuobjdump reads no DLL, so a DLL's section of GPU code is moved, unparsed, into an ELF object."""
    with path.open("rb") as file:
        if file.read(2) != b"MZ":
            return path
    with pefile.PE(str(path), fast_load=True) as pe:
        sections = [s.get_data(length=s.Misc_VirtualSize) for s in pe.sections if s.Name == b".nv_fatb"]
    return wrap(b"".join(sections), scratch)


def wrap(section: bytes, scratch: Path) -> Path:
    (scratch / "section").write_bytes(section)
    convert = ["objcopy", "-I", "binary", "-O", "elf64-x86-64", "--rename-section", ".data=.nv_fatbin"]
    subprocess.run([*convert, "section", "section.o"], cwd=scratch, check=True)
    return scratch / "section.o"


def theirs(programs: Sequence[str], path: Path) -> list[str]:
    """Every image in the order of the file, from the first cuobjdump that knows all of its architectures."""
    for program in programs:
        run = subprocess.run([program, "-all", str(path)], capture_output=True, text=True, check=False)
        if run.returncode == 0:
            pattern = r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)\ncode version = \[(\d+),(\d+)\]"
            images = re.findall(pattern, run.stdout)
            return [f"ptx{arch}@{major}.{minor}" if kind == "ptx" else arch for kind, arch, major, minor in images]
    return []


def nvcc_sections(path: Path) -> list[range]:
    """Where cuobjdump looks."""
    with path.open("rb") as file:
        if file.read(2) == b"MZ":
            with pefile.PE(str(path), fast_load=True) as pe:
                spans = [(s.PointerToRawData, s.SizeOfRawData) for s in pe.sections if s.Name == b".nv_fatb"]
        else:
            sections = ELFFile(file).iter_sections()
            spans = [(s["sh_offset"], s["sh_size"]) for s in sections if s.name in (".nv_fatbin", "__nv_relfatbin")]
    return [range(start, start + size) for start, size in spans]


def ours(path: Path) -> tuple[list[str], list[str], bytes]:
    """The images that cuobjdump can see, those embedded elsewhere, and the latter's fat binaries cut out."""
    sections = nvcc_sections(path)
    inside: list[str] = []
    outside: list[str] = []
    cut = bytearray()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for images in fat_binaries(file):
            visible = any(images[0].offset in section for section in sections)
            (inside if visible else outside).extend(str(image.target) for image in images)
            if not visible:
                start = data.rfind(MAGIC, 0, images[0].offset)
                cut += data[start : start + 16 + int.from_bytes(data[start + 8 : start + 16], "little")]
    return inside, outside, bytes(cut)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", type=Path, help="default: samples from pip's default index")
    parser.add_argument("--cuobjdump", action="append", metavar="PATH", help="repeatable: 13 reads no code before 7.5")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the samples here for the next run")
    arguments = parser.parse_args()
    programs = arguments.cuobjdump or ["cuobjdump"]
    for program in (*programs, "objcopy"):
        if not shutil.which(program):
            parser.error(f"cannot find the program {program}")
    differing = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for path in arguments.libraries or fetch_samples(folder):
            inside, outside, cut = ours(path)
            found, expected = inside + outside, theirs(programs, as_elf(path, Path(temporary)))
            expected += theirs(programs, wrap(cut, Path(temporary))) if cut else []
            result = "same"
            if expected != found or not found:
                differing += 1
                missed, added = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
                result = f"DIFFERENT (only cuobjdump {dict(missed)}, only gpuenv {dict(added)})"
            toolkit = read_library(path).toolkit
            print(f"{path.name}: CUDA {toolkit}, {len(found)} images ({len(outside)} cut out), {result}", flush=True)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
