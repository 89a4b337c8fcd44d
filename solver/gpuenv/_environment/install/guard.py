"""The guard: constraints and pins that keep later plain installs from replacing the frameworks and their CUDA."""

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


def write_guard(
    prefix: Path, lock: Lock, *, builds: Sequence[Build], found: Inventory, facts: Facts, publishers: Mapping[str, str]
) -> None:
    """Write the constraints and pins that hold the lock's GPU stack in place.

    `found` has the installed conda packages, and `publishers` the frameworks' own indexes that may be asked.
    """
    constraints = constraints_file(prefix)
    lines = [_HEADER, *_pip_constraints(lock, builds=builds, found=found, facts=facts, publishers=publishers), ""]
    write_scripts(prefix, {constraints: "\n".join(lines).encode()})
    # pip's `constraint` setting would replace the user's own, so the file comes in through a requirements file.
    replace_file(prefix / PIP_GUARD, f"-c {constraints.name}\n".encode())
    set_pip_guard(prefix, enabled=True)
    if not lock.is_venv:
        set_guard_pins(prefix, _conda_pins(lock, facts))


def lift_guard(prefix: Path) -> None:
    """Take the guard away, for gpuenv's own installs."""
    set_guard_pins(prefix, [])
    set_pip_guard(prefix, enabled=False)
    replace_file(constraints_file(prefix), b"")


def _frameworks(facts: Facts) -> Iterator[Framework]:
    return (facts.framework(name) for name in facts.names)


def _conda_pins(lock: Lock, facts: Facts) -> list[str]:
    """Return the lines for `conda-meta/pinned`."""
    pins = []
    for package in lock.of("conda"):
        if is_of_stack(package.name, facts):
            pins.append(f"{package.name} =={package.version} {package.build}")
    for framework in _frameworks(facts):
        if not framework.library and packages_of(framework, lock.of("pip")):
            # conda does not see the wheel, and would lay its own build over it.
            pins += [f"{name} <0.0a0" for name in framework.names("conda")]
    return pins


def _pip_constraints(
    lock: Lock, *, builds: Sequence[Build], found: Inventory, facts: Facts, publishers: Mapping[str, str]
) -> list[str]:
    """Return the lines of the constraints file for pip and uv."""
    stack = [package for package in lock.packages if is_of_stack(package.name, facts)]
    versions = {package.name: package.version for package in stack if package.manager == "pip"}
    no_binary: list[str] = []  # projects whose wheel of the same version on PyPI is another build
    for package in stack:
        if package.manager == "conda":
            versions |= found[package.key].projects
            no_binary += found[package.key].projects
    pins = dict.fromkeys(_conflicting_wheels(lock, facts), _BARRED)
    pins |= {name: f"==={version}" for name, version in versions.items()}
    for build in builds:
        if build.source == "pytorch" and not parse_version(versions.get(build.package, "0")).local:
            no_binary.append(build.package)
        pins |= _extension_pins(build, lock, facts, publishers)
    return [*(f"--no-binary {name}" for name in no_binary), *(name + pin for name, pin in sorted(pins.items()))]


def _conflicting_wheels(lock: Lock, facts: Facts) -> Iterator[str]:
    """Yield the names of the wheels that would overwrite the files of a locked package."""
    for framework in _frameworks(facts):
        locked = packages_of(framework, lock.of("pip") if framework.library else lock.packages)
        if not locked:
            continue
        names = [canonicalize_name(name) for name in framework.names("pypi")]
        if not framework.library:
            yield from names
            continue
        # The wheels of a library, such as cuDNN, conflict only if they put it in the same place.
        taken = [library_paths(framework, package.name, package.version, lock.platform) for package in locked]
        for name in names:
            if any(paths & library_paths(framework, name, None, lock.platform) for paths in taken):
                yield name


def _extension_pins(build: Build, lock: Lock, facts: Facts, publishers: Mapping[str, str]) -> dict[str, str]:
    """Return pins for the frameworks that extend a build and are not locked, as torchvision extends torch.

    Each is held to the wheel that goes with the build. If PyPI's would not and no other is found, it is barred.
    """
    pins = {}
    for framework in _frameworks(facts):
        if framework.base != build.framework or packages_of(framework, lock.packages):
            continue
        wheel = _matching_wheel(framework, build, lock, facts)
        if wheel and wheel.source == "pypi":
            pins[wheel.package] = f"==={wheel.version}"
        elif wheel and (address := _wheel_address(wheel, lock, publishers)):
            pins[wheel.package] = f" @ {address}"
        elif build.source != "pypi":
            pins |= dict.fromkeys(framework.names("pypi"), _BARRED)
    return pins


def _matching_wheel(extension: Framework, build: Build, lock: Lock, facts: Facts) -> Build | None:
    """Return the newest wheel of an extension that is of the same kind as a build and runs beside it."""
    if build.source == "conda":
        return None
    host = lock.hosts[0] if lock.hosts else Host(lock.platform)
    kind = (build.source, build.variant, build.platform)
    fitting = []
    for candidate in extension.builds:
        if (candidate.source, candidate.variant, candidate.platform) == kind and not candidate.yanked:
            _, findings = judge(Stack((build, candidate), lock.python), host, facts)
            if verdict_of(findings) != "fails":
                fitting.append(candidate)
    return max(fitting, key=lambda candidate: parse_version(candidate.version), default=None)


def _wheel_address(build: Build, lock: Lock, publishers: Mapping[str, str]) -> str | None:
    """Return the address of a build's wheel on its publisher's index, if that answers.

    Naming the index itself would let it displace other packages, and stop every uv install while it cannot be reached.
    """
    # Imported here for start-up time: only a build from a publisher's index needs the network code.
    from gpuenv._base.http import HttpClient
    from gpuenv._base.simple_index import list_files
    from gpuenv._resolve.constraints import wheel_indexes
    from gpuenv._resolve.tags import WheelRanker

    if not lock.hosts:
        return None
    version = str(parse_version(build.version))
    for name, index in wheel_indexes([build], publishers).items():
        with suppress(OutsideError, InvalidWheelFilename), closing(HttpClient(pip_settings(), attempts=2)) as client:
            links = {link.filename: link for link in list_files(client, index, name) if link.filename.endswith(".whl")}
            of_version = [filename for filename in links if parse_wheel_filename(filename)[1].public == version]
            if best := WheelRanker(lock.hosts[0], lock.python).best(of_version):
                fragment = f"#sha256={links[best].sha256}" if links[best].sha256 else ""
                return anonymous(links[best].url) + fragment
    return None
