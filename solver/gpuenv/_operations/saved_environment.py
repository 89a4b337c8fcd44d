"""Reading an `environment.yml` that gpuenv wrote as the lock that it spells out."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from gpuenv._base.credentials import file_name
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.text import clean_pasted, read_text
from gpuenv._base.yaml import compose, construct
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Host
from gpuenv._formats.lock import environment_yml as environment
from gpuenv._formats.lock.condalock import LockFile
from gpuenv._resolve.conda import Conda

_CONDA_PIN = re.compile(r"([^=]+)=([^=]+)=([^=\[]+)\[(?:sha256|md5)=(\w+)\]")
_WHEEL = re.compile(r"(\S+) @ (\S+\.whl(?:\?\S*)?)#sha256=(\w+)")
_ADOPT = "Lock it again, in a folder of its own: add --output-dir DIR."


def lists_lock(path: str | Path, lock_file: Path) -> bool:
    """Tell whether an environment file lists exactly what a lock holds for one of its platforms."""
    text = read_text(path)
    name = environment.name_in(text) or ""
    written = (environment.render_environment(lock, name) for lock in LockFile(lock_file).locks())
    return environment.checksum(text) in map(environment.checksum, written)


def _wheel(line: str, path: str) -> Package:
    found = _WHEEL.fullmatch(line)
    if found is None:
        message = f"{path} takes {line.partition(' @ ')[0]} from source code, which only its own lock describes."
        raise InputError(message, _ADOPT)
    version = parse_wheel_filename(file_name(found[2]))[1]
    return Package(found[1], str(version), "pip", found[2], found[3])


def _conda_packages(pins: list[re.Match[str]], host: Host, conda: Conda, path: str) -> list[Package]:
    """Look up the pinned builds in the user's channels, since the file holds their hashes and not their addresses."""
    solved = conda.solve([f"{pin[1]} =={pin[2]} {pin[3]}" for pin in pins], host)
    by_name = {package.name: package for package in solved}
    for pin in pins:
        if pin[4] not in (by_name[pin[1]].sha256, by_name[pin[1]].md5):
            raise OutsideError(f"Your channels' {pin[1]} {pin[2]} is not the file that {path} pins.", _ADOPT)
    return [by_name[pin[1]] for pin in pins]


def read_saved(path: str, host: Host, conda: Conda | None) -> Lock:
    """Return the lock of an untouched environment file. It has the file's packages and no request."""
    text = clean_pasted(read_text(path))
    platform = re.search(r"(?m)^# Written by gpuenv for ([\w-]+)\.", text)
    if platform and platform[1] != host.platform:
        raise InputError(f"{path} is for {platform[1]}, not for {host.platform}.", _ADOPT)
    specs, packages = [], []
    for item in construct(compose(text, path))["dependencies"]:
        if isinstance(item, dict):
            packages += [_wheel(line, path) for line in item["pip"]]
        else:
            specs.append(item)
    python = next(spec for spec in specs if spec.startswith("python=")).split("=")[1]
    lock = Lock(host.platform, ".".join(python.split(".")[:2]), tuple(packages), hosts=(host,))
    pins = [pin for pin in map(_CONDA_PIN.fullmatch, specs) if pin]
    if not pins:
        return lock
    if conda is None:
        raise InputError(f"{path} holds conda packages, which a venv cannot take.", "Run it inside conda.")
    return replace(lock, packages=(*_conda_packages(pins, host, conda, path), *packages))
