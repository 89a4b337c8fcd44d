"""Loading `cuda.toml` and `defaults.toml`."""

from __future__ import annotations

from importlib.resources.abc import Traversable

from gpuenv._catalog.database.schema import Row, minor_version, open_matrix, version
from gpuenv._core.facts import Architecture, CudaFacts, Defaults, Forward, JetPack, Toolkit
from gpuenv._core.model import SOURCES, Capability, major, parse_version

_SYSTEMS = ("linux", "win")


def load_cuda(file: Traversable) -> CudaFacts:
    with open_matrix(file) as root:
        floors = {
            row.number("major"): (row.mapping("driver", _SYSTEMS, version), row.evidence())
            for row in root.rows("floor")
        }
        toolkits = []
        for row in root.rows("toolkit"):
            name = row.one("version", minor_version)
            driver = row.mapping("driver", _SYSTEMS, version)
            # A major without a floor has no minor-version compatibility: it needs its own driver.
            floor, floor_evidence = floors.get(major(name), (driver, ()))
            ptx, oldest = row.one("ptx", minor_version), row.one("oldest", Capability.parse)
            toolkits.append(Toolkit(name, driver, floor, ptx, oldest, row.evidence() + floor_evidence))
        architectures = tuple(
            Architecture(
                name=row.one("name", str),
                capabilities=row.many("capabilities", Capability.parse, required=True),
                first_driver=row.maybe("first_driver", version),
                last_driver=row.maybe("last_driver", version),
                integrated=row.flag("integrated"),
                evidence=row.evidence(),
                server_cuda=row.maybe("server_cuda", minor_version),
            )
            for row in root.rows("architecture")
        )
        families = {}
        for row in root.rows("family"):
            row.evidence()
            families[row.one("target", Capability.parse)] = row.many("fits", Capability.parse, required=True)
        jetpacks = sorted(map(_jetpack, root.rows("jetpack")), key=lambda row: parse_version(row.l4t))
        forward = _forward(root)
    toolkits.sort(key=lambda toolkit: parse_version(toolkit.version))
    return CudaFacts(tuple(toolkits), architectures, families, tuple(jetpacks), forward)


def _jetpack(row: Row) -> JetPack:
    row.evidence()
    return JetPack(row.one("version", version), row.one("l4t", version), row.one("cuda", minor_version))


def _forward(root: Row) -> Forward:
    branches: dict[str, tuple[int, ...]] = {}
    words: list[str] = []
    capabilities: list[Capability] = []
    for row in root.rows("forward"):
        row.evidence()
        branches[row.one("cuda", minor_version)] = row.many("branches", int, required=True)
    for row in root.rows("forward_gpus"):
        row.evidence()
        words += row.many("words", str.lower)
        capabilities += row.many("capabilities", Capability.parse)
    return Forward(branches, frozenset(words), tuple(capabilities))


def load_defaults(file: Traversable) -> Defaults:
    with open_matrix(file) as root:
        return Defaults(
            python=root.one("python", minor_version),
            glibc=root.one("glibc", minor_version),
            macos=root.one("macos", minor_version),
            indexes=root.mapping("indexes", SOURCES, str),
        )
