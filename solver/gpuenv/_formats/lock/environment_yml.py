"""Writing `environment.yml`, the form of a lock that plain conda installs."""

from __future__ import annotations

import hashlib
import re

from gpuenv._base.yaml import dump_yaml
from gpuenv._core.lock import Lock, Package
from gpuenv._formats.lock.comments import split_comment

FILE_NAME = "environment.yml"
_STAMP = re.compile(r"^# gpuenv format 1, checksum ([0-9a-f]{16})\s*$", re.MULTILINE)


def checksum(text: str) -> str:
    """Hash a file's content. Comments, blank lines and line endings may change without making it the user's."""
    lines = (split_comment(line)[0].strip() for line in text.splitlines())
    return hashlib.sha256("\n".join(line for line in lines if line).encode()).hexdigest()[:16]


def is_untouched(text: str) -> bool:
    """Tell whether gpuenv wrote this file and nobody has changed what it says."""
    stamp = _STAMP.search(text)
    return stamp is not None and stamp[1] == checksum(text)


def name_in(text: str) -> str | None:
    """Return the environment's name in the text of a file."""
    found = re.search(r"""(?m)^name: *['"]?([\w.+@-]+)['"]?(?: *| +#.*)$""", text)
    return found[1] if found else None


def hashed_requirement(package: Package) -> str:
    """Return `name @ URL` for a PyPI package, with its hash in the fragment if it has one."""
    if not package.sha256:
        return f"{package.name} @ {package.url}"
    separator = "&" if "#" in package.url else "#"
    return f"{package.name} @ {package.url}{separator}sha256={package.sha256}"


def _pip_line(package: Package) -> str:
    if package.source and package.source.location.kind == "folder":
        return str(package.source.location)
    return hashed_requirement(package)


def _conda_pin(package: Package) -> str:
    digest = f"sha256={package.sha256}" if package.sha256 else f"md5={package.md5}"
    return f"{package.name}={package.version}={package.build}[{digest}]"


def render_environment(lock: Lock, name: str, file_name: str = FILE_NAME) -> str:
    """Return the file for a lock. Its header has a checksum, by which an edit is noticed."""
    conda = sorted(lock.of("conda"), key=lambda package: package.name)
    wheels = sorted(lock.of("pip"), key=lambda package: package.name)
    dependencies: list[object] = [_conda_pin(package) for package in conda]
    if lock.is_venv:
        dependencies = [f"python={lock.python}", "pip"]
    if wheels:
        dependencies.append({"pip": list(map(_pip_line, wheels))})
    body = dump_yaml({"name": name, "channels": list(lock.channels or ["conda-forge"]), "dependencies": dependencies})
    header = [f"# Written by gpuenv for {lock.platform}. Install it with: conda env create --file {file_name}"]
    cuda = next((host.cuda for host in lock.hosts if host.cuda), None)
    if cuda and any(package.depends_on("__cuda") for package in conda):
        header.append(f"# On a machine without the GPU, first set CONDA_OVERRIDE_CUDA={cuda}")
    return "\n".join([*header, f"# gpuenv format 1, checksum {checksum(body)}", body])
