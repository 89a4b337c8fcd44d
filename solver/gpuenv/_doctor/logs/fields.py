"""The fields that hold for one match: its own, the scene's, and what follows from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from gpuenv._catalog.database import Database
from gpuenv._core.model import Capability, major, parse_version
from gpuenv._doctor.logs.catalog import Catalog
from gpuenv._doctor.logs.context import LogContext
from gpuenv._doctor.logs.patterns import VERSIONS

_LIBRARY_FILE = re.compile(r"(?:lib)?(.+?)(?:64)?(?:_(\d+)(?:_\d+)?)?\.(?:dll|so)(?:\.(\d+(?:\.\d+)?)[\d.]*)?")


def _with_parts(values: Mapping[str, str]) -> dict[str, str]:
    """Add `NAME_major` and `NAME_minor`, the first one and two numbers of each version."""
    versions = {name: values[name] for name in (*VERSIONS, "wanted_cuda") if name in values}
    return {**values} | {
        f"{name}_{part}": ".".join(version.split(".")[:count])
        for name, version in versions.items()
        for part, count in (("major", 1), ("minor", 2))
        if " " not in version
    }


def _of_library(file: str, catalog: Catalog) -> dict[str, str]:
    """What a file's name tells: `cublas64_11.dll` is cuBLAS from CUDA 11."""
    named = _LIBRARY_FILE.fullmatch(file.lower())
    stem, number = (named[1], named[2] or named[3] or "") if named else ("", "")
    library = next((one for one in catalog.libraries if any(fnmatchcase(stem, glob) for glob in one.stems)), None)
    if library is None:
        return {}
    values: dict[str, str | None] = {"component": library.name, "wanted": number}
    if cuda := library.cuda.get(number) or library.cuda.get(number.partition(".")[0]):
        values["wanted_cuda"] = " or ".join(cuda.split())
        # NVIDIA's wheels start with CUDA 11, and lost their suffix with 13.
        if library.wheel and " " not in cuda and major(cuda) >= 11:
            values["wheel"] = f"{library.wheel}-cu{major(cuda)}" if major(cuda) < 13 else library.wheel
    return {name: value for name, value in values.items() if value}


def _of_package(package: str, version: str | None, scene: LogContext) -> dict[str, str]:
    """The framework that a package belongs to, and the Pythons of that release's wheels."""
    name = canonicalize_name(package)
    for framework in (scene.database.framework(known) for known in scene.database.names if known in name):
        if name == framework.name or name in framework.names("pypi"):
            builds = [b for b in framework.builds if b.platform == scene.host.platform and b.source != "conda"]
            same = [build for build in builds if version and parse_version(build.version) == parse_version(version)]
            pythons = " ".join(sorted({python for build in same for python in build.pythons}, key=parse_version))
            values = {
                "package_of": framework.name,
                "pythons": pythons,
                "framework": "" if framework.library else framework.name,
            }
            return {name: value for name, value in values.items() if value}
    return {}


def _last_cuda(capability: str, database: Database) -> dict[str, str]:
    toolkits = database.cuda.toolkits
    serving = [toolkit for toolkit in toolkits if toolkit.oldest <= Capability.parse(capability)]
    return {"last_cuda": serving[-1].version} if serving and serving[-1] is not toolkits[-1] else {}


def values_of(own: Mapping[str, str], framework: str | None, scene: LogContext, catalog: Catalog) -> dict[str, str]:
    database = scene.database
    package = _of_package(own["package"], own.get("version"), scene) if "package" in own else {}
    values = scene.about(package.get("framework", framework))
    if package:  # the release that was asked for, whatever else the log names
        values = {name: value for name, value in values.items() if name not in ("version", "variant")} | package
    if "library" in own:
        values |= _of_library(own["library"], catalog)
        values["system"] = "linux" if ".so" in own["library"].lower() else "win"
    if "capability" in own and own["capability"] != values.get("capability"):
        values.pop("gpu", None)
    values |= own
    if "capability" in values:
        values |= _last_cuda(values["capability"], database)
    if since := re.search(r"_(\d\d)_(\d)$", own.get("symbol", "")):
        values["symbol_cuda"] = f"{since[1]}.{since[2]}"
    toolkit = database.cuda.toolkit(values.get("build_cuda", ""))
    if toolkit and scene.host.system in toolkit.driver:
        values["needed_driver"] = toolkit.driver[scene.host.system]
    paths = {"win": "PATH", "linux": "LD_LIBRARY_PATH"}
    values["search_path"] = paths.get(values.get("system", ""), "LD_LIBRARY_PATH (Windows: PATH)")
    return _with_parts(values | {"pytorch_index": database.defaults.indexes["pytorch"]})
