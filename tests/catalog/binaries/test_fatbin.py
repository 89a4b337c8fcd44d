import io
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.fatbin import fat_binaries, toolkit_of
from rig.gpu_binaries import fat_binary

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SIGNATURE = fat_binary("80")[:8]
TARGETS = ["35", "61", "75", "90", "90a", "100f", "120", "121a", "ptx70@7.7", "ptx90a@8.5", "ptx120f@9.0"]
target_lists = st.lists(st.sampled_from(TARGETS), min_size=1, max_size=5).map(" ".join)
compressions = st.sampled_from([None, "lz4", "zstd"])


def listed(data):
    return [" ".join(str(image.target) for image in images) for images in fat_binaries(io.BytesIO(data))]


@seeded
@given(st.lists(st.tuples(target_lists, compressions, st.binary(max_size=40)), max_size=6))
def test_finds_every_fat_binary_among_other_bytes(parts):
    data = b"".join(noise + fat_binary(targets, compression=how) for targets, how, noise in parts)
    assert listed(data) == [targets for targets, _, _ in parts]


@pytest.mark.parametrize("offset", range(65536 - 9, 65536 + 2))
def test_finds_a_signature_that_straddles_two_reads(offset):
    assert listed(bytes(offset) + fat_binary("86")) == ["86"]


def test_passes_over_the_signature_in_code_that_writes_fat_binaries():
    assert listed(SIGNATURE + b"\x48\x89\xe5" * 20 + fat_binary("80") + SIGNATURE) == ["80"]


def test_images_that_only_a_linker_reads_are_no_gpu_code():
    lto = bytearray(fat_binary("80"))
    struct.pack_into("<H", lto, 16, 8)
    assert listed(bytes(lto) + fat_binary("90")) == ["90"]


@seeded
@given(target_lists, compressions, st.data())
def test_truncation_is_an_error_and_never_a_shorter_list_of_targets(targets, how, data):
    whole = fat_binary(targets, compression=how)
    cut = data.draw(st.integers(0, len(whole) - 1))
    if cut < 20:  # not yet recognisable
        assert listed(whole[:cut]) == []
    else:
        with pytest.raises(BinaryError, match="past the end"):
            listed(whole[:cut])


@seeded
@given(target_lists, compressions, st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1))
def test_corruption_gives_an_error_or_images_inside_the_file(targets, how, edits):
    data = bytearray(fat_binary(targets, compression=how))
    for position, value in edits:
        data[position % len(data)] = value
    file = io.BytesIO(data)
    try:
        images = [image for found in fat_binaries(file) for image in found]
    except BinaryError as error:
        assert "fat binary at byte" in error.message
        return
    for image in images:
        assert image.offset + image.stored <= len(data)
        assert type(image.target).parse(str(image.target)) == image.target
        assert (toolkit_of(file, image) or "0.0").count(".") == 1


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("toolkit", ["10.2", "12.9", "13.2"])
def test_reads_the_toolkit_from_a_cubin(toolkit, compression):
    file = io.BytesIO(fat_binary("75 ptx75@8.0", toolkit, compression))
    [(cubin, ptx)] = fat_binaries(file)
    assert toolkit_of(file, cubin) == toolkit
    assert toolkit_of(file, ptx) is None
