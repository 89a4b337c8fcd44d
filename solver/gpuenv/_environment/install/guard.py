"""Keeping later plain installs from replacing the frameworks and their CUDA libraries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from gpuenv._base.atomic import replace_file
from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import OutsideError
from gpuenv._base.index_config import pip_settings
from gpuenv._core.facts import Facts, Framework
from gpuenv._core.lock import Lock
from gpuenv._core.model import Build, Host, parse_version, verdict_of
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.rules import Stack, judge
from gpuenv._core.rules.audit import library_paths, packages_of
from gpuenv._environment.activation.variables import constraints_file
from gpuenv._environment.inventory import Inventory
from gpuenv._environment.scripts_record import write_scripts
from gpuenv._formats.guard_settings import PIP_GUARD, set_guard_pins, set_pip_guard

# No release has this version, and pip and uv print it when they refuse.
_BARRED = "==0+use.gpuenv.add"
_HEADER = "# Written by gpuenv: these keep the GPU stack in place. Empty this file to lift the guard."


def _companions(build: Build, lock: Lock, facts: Facts) -> Iterator[tuple[Framework, Build | None]]:
    """Each framework that extends this one and is not locked, with its wheel that goes with it."""
    host = lock.hosts[0] if lock.hosts else Host(lock.platform)
    for framework in map(facts.framework, facts.names):
        if framework.base == build.framework and not packages_of(framework, lock.packages):
            kin = (b for b in framework.builds if (b.source, b.variant) == (build.source, build.variant))
            here = (b for b in kin if b.platform == build.platform and build.source != "conda" and not b.yanked)
            fitting = (b for b in here if verdict_of(judge(Stack((build, b), lock.python), host, facts)[1]) != "fails")
            yield framework, max(fitting, key=lambda b: parse_version(b.version), default=None)


def _address(build: Build, lock: Lock, publishers: Mapping[str, str]) -> str | None:
    """Of the wheel on its publisher's index.

    Naming the index itself would let it displace other packages, and stop every uv install while it cannot be reached.
    """
    from gpuenv._base.http import HttpClient
    from gpuenv._base.simple_index import list_files
    from gpuenv._resolve.constraints import wheel_indexes
    from gpuenv._resolve.tags import WheelRanker

    for name, index in wheel_indexes([build], publishers).items() if lock.hosts else ():
        with suppress(OutsideError, InvalidWheelFilename), closing(HttpClient(pip_settings(), attempts=2)) as client:
            links = {link.filename: link for link in list_files(client, index, name) if link.filename.endswith(".whl")}
            same = [file for file in links if parse_wheel_filename(file)[1].public == str(parse_version(build.version))]
            if best := WheelRanker(lock.hosts[0], lock.python).best(same):
                return anonymous(links[best].url) + (f"#sha256={links[best].sha256}" if links[best].sha256 else "")
    return None


def _rivals(lock: Lock, facts: Facts) -> Iterator[str]:
    """Wheels that would overwrite the files of a locked package."""
    for framework in map(facts.framework, facts.names):
        locked = packages_of(framework, lock.of("pip") if framework.library else lock.packages)
        for name in map(canonicalize_name, framework.names("pypi") if locked else ()):
            paths = (library_paths(framework, p.name, p.version, lock.platform) for p in locked)
            if not framework.library or any(
                found & library_paths(framework, name, None, lock.platform) for found in paths
            ):
                yield name


def _constraints(
    lock: Lock, builds: Sequence[Build], found: Inventory, facts: Facts, publishers: Mapping[str, str]
) -> Iterator[str]:
    stack = [package for package in lock.packages if is_of_stack(package.name, facts)]
    pins = {package.name: f"==={package.version}" for package in stack if package.manager == "pip"}
    for package in stack:
        for name, version in found[package.key].projects.items() if package.manager == "conda" else ():
            pins[name] = f"==={version}"
            yield f"--no-binary {name}"  # PyPI's wheel of the same version is another build
    for build in builds:
        local = parse_version(pins.get(build.package, "===0")[3:]).local if build.source != "conda" else None
        if build.source == "pytorch" and not local:
            yield f"--no-binary {build.package}"
        for framework, companion in _companions(build, lock, facts):
            if companion and companion.source == "pypi":
                pins[companion.package] = f"==={companion.version}"
            elif companion and (address := _address(companion, lock, publishers)):
                pins[companion.package] = f" @ {address}"
            elif build.source != "pypi":
                pins |= dict.fromkeys(framework.names("pypi"), _BARRED)
    pins = dict.fromkeys(_rivals(lock, facts), _BARRED) | pins
    yield from (name + pin for name, pin in sorted(pins.items()))


def _pins(lock: Lock, facts: Facts) -> Iterator[str]:
    yield from (f"{p.name} =={p.version} {p.build}" for p in lock.of("conda") if is_of_stack(p.name, facts))
    for framework in map(facts.framework, facts.names):
        if not framework.library and packages_of(framework, lock.of("pip")):
            # conda does not see the wheel, and would lay its own build over it.
            yield from (f"{name} <0.0a0" for name in framework.names("conda"))


def lift(prefix: Path) -> None:
    """Take the guard away, for gpuenv's own installs."""
    set_guard_pins(prefix, [])
    set_pip_guard(prefix, enabled=False)
    replace_file(constraints_file(prefix), b"")


def guard(
    prefix: Path, lock: Lock, builds: Sequence[Build], found: Inventory, facts: Facts, publishers: Mapping[str, str]
) -> None:
    """Write the constraints and pins that hold the lock's GPU stack in place."""
    constraints = constraints_file(prefix)
    lines = [_HEADER, *_constraints(lock, builds, found, facts, publishers), ""]
    write_scripts(prefix, {constraints: "\n".join(lines).encode()})
    # pip's `constraint` setting would replace the user's own, so the file comes in through a requirements file.
    replace_file(prefix / PIP_GUARD, f"-c {constraints.name}\n".encode())
    set_pip_guard(prefix, enabled=True)
    if not lock.is_venv:
        set_guard_pins(prefix, list(_pins(lock, facts)))
