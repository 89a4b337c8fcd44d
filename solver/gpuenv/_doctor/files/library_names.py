"""What the file names of NVIDIA's libraries tell about their CUDA and cuDNN releases."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from gpuenv._catalog.binaries.dynamic_loader import LoadFailure, real
from gpuenv._catalog.database.load_steps import Loading, library_name
from gpuenv._core.model import Build, Host, major
from gpuenv._core.nvidia.cudnn import CUDNN


class OtherCuda(NamedTuple):
    """A CUDA that is at hand, and that is not the one that a build needs."""

    version: str
    library: Path | None  # a file of it that was found; None if only the host's description tells of it

    @property
    def evidence(self) -> str:
        """Return a line that says how it is known."""
        return f"There is {self.library}" if self.library else f"The system has CUDA {self.version}"


def is_cudnn(file_name: str, loading: Loading) -> bool:
    """Tell whether a library is cuDNN or one of its parts."""
    component = loading.component(file_name)
    return component is not None and component.name == CUDNN


def major_in_name(file_name: str) -> str:
    """Return the 9 of libcudnn_ops.so.9 or cudnn_ops64_9.dll, or an empty string."""
    number = re.search(r"(?:\.so\.|64_)(\d+)", file_name)
    return number[1] if number else ""


def version_in_name(path: Path) -> str | None:
    """Return the full release in the name of the file that a library's links lead to, as in libcudnn.so.9.5.1."""
    version = re.search(r"\.so\.(\d+(?:\.\d+){2,})$", real(path).name)
    return version[1] if version else None


def cudnn_major_of(build: Build) -> str | None:
    """Return the major version of the cuDNN that a build loads."""
    for clause in SpecifierSet(build.cudnn or ""):
        if clause.operator in ("==", ">=", "~="):
            return clause.version.partition(".")[0]
    return None


def file_name_for(component: str, build: Build, loading: Loading, system: str) -> str | None:
    """Return the file name under which a build loads one of NVIDIA's libraries, where that is known."""
    if component == CUDNN:
        cudnn_major = cudnn_major_of(build)
        return library_name(CUDNN, cudnn_major, system) if cudnn_major else None
    return loading.file_name(component, build.cuda, system) if build.cuda else None


def cudnn_file_names(loading: Loading, system: str) -> list[str]:
    """Return the file name of cuDNN's main library in each of its known majors."""
    return [library_name(CUDNN, parts.version, system) for parts in loading.parts]


def cuda_of_names(file_names: Iterable[str], loading: Loading) -> str | None:
    """Return the CUDA that some file names point to: a major, or a major.minor before CUDA 11."""
    for name in file_names:
        releases = loading.cudas(name)
        if len(releases) == 1:
            return releases[0]
    return None


def cuda_needed(build: Build, missing: Iterable[str], loading: Loading) -> str:
    """Return the CUDA that a build's missing libraries are of. It is "0", which fits no release, if nothing tells."""
    return build.cuda or cuda_of_names(missing, loading) or "0"


def find_other_cuda(
    missing: Sequence[str], wanted: str, host: Host, loading: Loading, locate: Callable[[str], Path | None]
) -> OtherCuda | None:
    """Look for some missing libraries in another CUDA than the `wanted` one, the newest first.

    `locate` finds a library by its file name. If it finds none, the CUDA in the host's description counts.
    """
    wanted_major = str(major(wanted))
    system_major = str(major(host.system_cuda)) if host.system_cuda else None
    stems = {_stem(name) for name in missing}
    for cuda, names in loading.releases.items():
        if cuda in (wanted, wanted_major):
            continue
        for name in names:
            # A name that several releases share does not tell which of them is there.
            if _stem(name) in stems and len(loading.cudas(name)) == 1 and (path := locate(name)):
                return OtherCuda(host.system_cuda if host.system_cuda and system_major == cuda else cuda, path)
    if host.system_cuda and system_major != wanted_major and any(map(loading.cudas, missing)):
        return OtherCuda(host.system_cuda, None)
    return None


def _stem(file_name: str) -> str:
    """Return a library's name without its number and extension."""
    return re.split(r"\.so|64_", file_name.lower())[0]


def described_host_provides(failure: LoadFailure, host: Host, loading: Loading) -> bool:
    """Tell whether a host that cannot be looked at has a missing library, going by its description."""
    if failure.kind != "missing":
        return False
    if is_cudnn(failure.name, loading):
        return host.system_cudnn is not None and str(major(host.system_cudnn)) == major_in_name(failure.name)
    if host.system_cuda is None:
        return False
    releases = loading.cudas(failure.name)
    return host.system_cuda in releases or str(major(host.system_cuda)) in releases
