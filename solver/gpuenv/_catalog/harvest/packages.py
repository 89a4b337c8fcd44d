"""Measuring the GPU packages that are no frameworks, and the symbols of torch that they are held against."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpuenv._base.http import HttpClient
from gpuenv._catalog.binaries.archives import WheelArchive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.linkage import read_symbols
from gpuenv._catalog.binaries.scan import read_members
from gpuenv._catalog.database.torch_symbols import TorchSymbols
from gpuenv._catalog.harvest.artifacts import open_wheel
from gpuenv._catalog.harvest.wheels import PublishedWheels, upload_day
from gpuenv._catalog.inspection import Inspector
from gpuenv._catalog.inspection.torch_use import TORCH_LIBRARY, abi_of, hash_symbols, is_torch_symbol
from gpuenv._core.gpu_packages.inspection import Inspection, Release

GPU_PLATFORMS = ("linux-64", "linux-aarch64", "win-64")


def release_of(offer: PublishedWheels) -> Release:
    """Return what an index says of one release on one platform."""
    wheel = offer.wheel
    return Release(
        version=wheel.full_version,
        platform=wheel.platform,
        uploaded=upload_day(wheel.link.uploaded),
        pythons=offer.pythons,
        glibc=offer.floor if wheel.platform.startswith("linux") else None,
        yanked=offer.yanked,
    )


def measure_package(offer: PublishedWheels, inspector: Inspector, client: HttpClient) -> Inspection:
    """Inspect one wheel of a release, which stands for its other Pythons."""
    inspection = inspector.inspect_link(offer.wheel.link, offer.wheel.platform, client).inspection
    assert inspection  # there is no budget
    return for_release(inspection, offer)


def for_release(inspection: Inspection, offer: PublishedWheels) -> Inspection:
    """Give the inspection of one wheel the Pythons of all the wheels that it stands for."""
    return replace(inspection, pythons=offer.pythons, uploaded=inspection.uploaded or release_of(offer).uploaded)


def measure_torch_symbols(offer: PublishedWheels, released: str, client: HttpClient) -> TorchSymbols:
    """Read what the libraries in a wheel of torch export. `released` is the day of its minor's first release."""
    link = offer.wheel.link
    file, digest = open_wheel(client, link, lambda count: None)
    with file:
        archive = WheelArchive(link.filename, file)
        libraries = {name for name in archive.names if TORCH_LIBRARY.fullmatch(PurePosixPath(name).name)}
        exports = read_members(archive, libraries, _read_exports)
    return torch_symbols_of(offer, digest, released, exports)


def _read_exports(path: Path, name: str) -> frozenset[bytes]:
    try:
        return read_symbols(path, defined=True)
    except BinaryError as error:
        raise BinaryError(f"Cannot read {name}: {error.message}.") from None


def torch_symbols_of(
    offer: PublishedWheels, sha256: str, released: str, exports: Mapping[str, Iterable[bytes]]
) -> TorchSymbols:
    """Sum up the symbols that each library of a wheel of torch defines."""
    symbols = {symbol for defined in exports.values() for symbol in defined if is_torch_symbol(symbol)}
    abi = abi_of(symbols)
    if abi is None:
        raise BinaryError(f"Found none of torch's C++ symbols in {offer.wheel.link.filename}.")
    return TorchSymbols(
        version=offer.wheel.version,
        artifact=offer.wheel.link.filename,
        sha256=sha256,
        released=released,
        abi=abi,
        libraries=tuple(sorted(PurePosixPath(path).name for path in exports)),
        symbols=frozenset(hash_symbols(symbols)),
    )
