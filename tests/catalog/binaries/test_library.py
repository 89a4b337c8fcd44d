import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.library import read_library
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._core.model import parse_targets
from rig.gpu_binaries import elf, fat_binary, pe

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
CODE = [fat_binary("75 80 ptx80@8.4", "12.4", "lz4")] * 3 + [fat_binary("90a", "12.1")]
COUNTS = {parse_targets("75 80 ptx80@8.4"): 3, parse_targets("90a"): 1}
ELF = elf(CODE, needed=["libcudart.so.12", "libc.so.6"], glibc="2.27")
PE = pe(CODE, imports=["cublas64_11.dll", "KERNEL32.dll"], delayed=["cudnn64_8.dll"])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "library"

    def read(data):
        path.write_bytes(data)
        return read_library(path, "libgpu")

    return read


def test_elf(read):
    library = read(ELF)
    assert library.linkage == Linkage(("libcudart.so.12", "libc.so.6"), "2.27")
    assert (library.code, library.toolkit) == (COUNTS, "12.4")


def test_pe_with_delay_imports(read):
    library = read(PE)
    assert library.linkage == Linkage(("cublas64_11.dll", "KERNEL32.dll", "cudnn64_8.dll"))
    assert library.code == COUNTS


def test_a_name_in_the_data_is_not_an_import(read):
    assert read(elf([b"libcudart.so.13\0"], needed=["libcudart.so.12"])).linkage.imports == ("libcudart.so.12",)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a compiler that writes ELF")
def test_a_library_from_a_real_linker(tmp_path):
    data = ",".join(map(str, CODE[0]))
    source = f"#include <math.h>\nconst unsigned char code[] = {{{data}}};\ndouble f(double x) {{ return cbrt(x); }}"
    path = tmp_path / "lib.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"], input=source, text=True, check=True)
    library = read_library(path)
    assert "libm.so.6" in library.linkage.imports
    assert library.linkage.glibc.startswith("2.")
    assert library.code == {parse_targets("75 80 ptx80@8.4"): 1}


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "neither an ELF nor a PE"), (b"INPUT(-lfoo)", "neither"), (ELF[:40], "damaged"), (PE[:70], "damaged")],
)
def test_errors_name_the_library_and_the_cause(read, data, cause):
    with pytest.raises(BinaryError, match=f"Cannot read libgpu: .*{cause}"):
        read(data)


def test_a_missing_file(tmp_path):
    with pytest.raises(BinaryError, match=r"absent\.so: No such file"):
        read_library(tmp_path / "absent.so")


@seeded
@given(st.sampled_from([ELF, PE]), st.data())
def test_a_truncated_library_is_an_error_or_keeps_all_its_code(read, whole, data):
    try:
        library = read(whole[: data.draw(st.integers(0, len(whole) - 1))])
    except BinaryError as error:
        assert error.message.startswith("Cannot read libgpu")
    else:
        assert library.code == COUNTS


@seeded
@given(st.sampled_from([ELF, PE]), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1))
def test_a_corrupt_library_raises_nothing_but_binary_error(read, whole, edits):
    data = bytearray(whole)
    for position, value in edits:
        data[position % len(data)] = value
    try:
        library = read(data)
    except BinaryError as error:
        assert error.message.startswith("Cannot read libgpu")
    else:
        assert sum(library.code.values()) <= len(CODE)
