"""Handing exact packages to conda, uv or pip."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuenv._base.atomic import replace_file
from gpuenv._base.credentials import anonymous, authenticated, variables_in, without_known_secrets
from gpuenv._base.errors import InputError, OutsideError, advice_for, error_tail
from gpuenv._base.index_config import redact
from gpuenv._base.prefix import activated, python_in, site_packages
from gpuenv._base.process import EnvironmentChanges, ProcessResult, show
from gpuenv._base.uv import index_options, index_variables, until, uv_command, uv_environment
from gpuenv._core.lock import Package, dependencies_first
from gpuenv._core.origins import Origins
from gpuenv._environment.install.offline_folder import DownloadedFolder
from gpuenv._resolve.conda import Conda

if TYPE_CHECKING:
    from gpuenv._resolve.indexes.finder import Finder

_GONE = "A package is no longer where it was when it was locked. Lock again with: gpuenv update"


def succeed(done: ProcessResult, step: str, fix: str | None = None) -> None:
    if done.status != 0:
        said = error_tail(done.err)
        is_gone = re.search(r"(?i)(http|error|status|code)\D{0,9}4(04|10)\b", said)
        fix = advice_for(said) or (_GONE if is_gone else fix)
        raise OutsideError(f"{step} failed with status {done.status}.\n{said}".strip(), fix)


def _has_secret(lines: Sequence[str]) -> bool:
    return any(redact(line) != line for line in lines)


def _set_recorded_address(path: Path, address: str) -> None:
    """Change the address in a `direct_url.json`, and that file's row in the `RECORD` beside it."""
    data = json.dumps({**json.loads(path.read_bytes()), "url": address}).encode()
    replace_file(path, data)
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    listing = path.with_name("RECORD")
    row = f"{path.parent.name}/{path.name}"
    text = re.sub(rf"(?m)^{re.escape(row)},.*$", f"{row},sha256={digest},{len(data)}", listing.read_text("utf-8"))
    replace_file(listing, text.encode())


@dataclass(frozen=True)
class Installers:
    prefix: Path
    conda: Conda | None  # None for a venv
    tool: str  # uv or pip
    indexes: Callable[[], Sequence[str]]  # the configured addresses, whose credentials the downloads may need
    root: Path | None = None  # the lock's folder
    bundle: DownloadedFolder | None = None  # with one, nothing comes from the network
    origins: Origins = field(default_factory=Origins)  # of the lock's request

    @cached_property
    def _finder(self) -> Finder:
        from gpuenv._resolve.indexes.finder import (
            Finder,  # which is slow to import, and which most installs do not need
        )

        return Finder(self.origins, self.root or Path())

    def _address(self, package: Package) -> str:
        """Return where to download a package, with the secrets that the lock leaves out."""
        if self.bundle:
            return self.bundle.address(package)
        if self.conda and package.manager == "conda":
            return self.conda.authenticated(package.url)
        if variables_in(package.url) or self.origins != Origins():
            return authenticated(
                self._finder.download_address(package.name, package.url, package.sha256), self.indexes()
            )
        return authenticated(package.url, self.indexes())

    def _forget_secrets(self, packages: Sequence[Package]) -> None:
        """Put the locked addresses in the environment's records, where the installer has put the ones that it used."""
        locked = {package.name: package for package in packages if variables_in(package.url)}
        if not locked or self.bundle:
            return
        for site in site_packages(self.prefix):
            for record in site.glob("*.dist-info/direct_url.json"):
                if package := locked.get(canonicalize_name(record.parent.name.partition("-")[0])):
                    _set_recorded_address(record, package.source.location.address if package.source else package.url)

    def install_conda(self, packages: Sequence[Package]) -> None:
        if self.conda and packages:
            lines = [f"{self._address(p)}#{p.sha256 or p.md5}" for p in dependencies_first(packages)]
            with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
                (listing := Path(scratch, "explicit.txt")).write_text("\n".join(["@EXPLICIT", *lines, ""]), "utf-8")
                done = self.conda.install(listing, self.prefix, is_secret=_has_secret(lines))
                succeed(done, "Installing the conda packages")
            if _has_secret(lines):
                self._forget_conda_secrets()

    def _forget_conda_secrets(self) -> None:
        """mamba records whole addresses, from where they would go on into listings and packed environments."""
        for record in (*self.prefix.glob("conda-meta/*.json"), self.prefix / "conda-meta/history"):
            text = record.read_text(encoding="utf-8")
            public = re.sub(r'(?<=["+-])https?://[^"\s]+?(?=::|["\s])', lambda url: anonymous(url[0]), text)
            replace_file(record, without_known_secrets(public).encode())

    def remove_conda(self, names: Sequence[str]) -> None:
        if self.conda and names:
            succeed(self.conda.remove(names, self.prefix), "Removing conda packages")

    @property
    def python(self) -> Path:
        if (python := python_in(self.prefix)) is None:
            raise OutsideError(f"No Python appeared in {self.prefix}.")
        return python

    def uv(
        self, action: str, *arguments: str | Path, env: EnvironmentChanges | None = None, is_secret: bool = False
    ) -> ProcessResult:
        command = uv_command("pip", action, "--python", self.python, *arguments)
        env = {**index_variables(), **(env or {}), **uv_environment(), "UV_CONSTRAINT": None}
        return show(command, env, is_secret=is_secret or _has_secret(self.indexes()))

    def remove_pip(self, names: Sequence[str]) -> None:
        if names:
            succeed(self.uv("uninstall", "--", *names), "Removing PyPI packages")

    def _pip_install(self, lines: Sequence[str], options: Sequence[str], env: EnvironmentChanges) -> ProcessResult:
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
            (listing := Path(scratch, "requirements.txt")).write_text("\n".join([*lines, ""]), encoding="utf-8")
            exactly: list[str | Path] = ["--no-deps", *options, "-r", listing]
            if self.tool == "uv":
                return self.uv("install", *exactly, env=env, is_secret=_has_secret(lines))
            # The environment's own pip suits its Python, which may be too old for ours.
            pip: list[str | Path] = [self.python, "-I", "-m", "pip"]
            if not any((site / "pip" / "__main__.py").exists() for site in site_packages(self.prefix)):
                pip = [sys.executable, "-I", "-m", "pip", "--python", self.python]
            # The lock has already been resolved, and it belongs in the prefix, whatever pip is configured to do.
            settled = {"PIP_CONSTRAINT": os.devnull, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
            moved = dict.fromkeys(("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"))
            quiet = ["--ignore-installed", "--no-warn-script-location", "--disable-pip-version-check"]
            return show(
                [*pip, "install", *quiet, *exactly],
                {**env, **settled, **moved},
                is_secret=_has_secret([*lines, *self.indexes()]),
            )

    def _hashed(self, package: Package) -> str:
        return f"{package.name} @ {self._address(package)} --hash=sha256:{package.sha256}"

    def install_wheels(self, wheels: Sequence[Package]) -> None:
        if wheels:
            done = self._pip_install(list(map(self._hashed, wheels)), ["--require-hashes"], {})
            succeed(done, f"Installing the wheels with {self.tool}")
            self._forget_secrets(wheels)

    def folder_of(self, package: Package) -> Path:
        assert package.source
        folder = ((self.root or Path()) / package.source.location.address).resolve()
        if not folder.is_dir():
            fix = "Folders are named from the lock's own: install from the lock in its project."
            raise InputError(f"The lock takes {package.name} from {folder}, which is not there.", fix)
        return folder

    def build(self, package: Package, as_of: str | None) -> None:
        """In the activated environment, whose compilers and CUDA it may need."""
        assert package.source
        source, is_uv = package.source, self.tool == "uv"
        if source.location.kind == "folder":
            line = "-e " * source.location.editable + self.folder_of(package).as_uri()
        else:
            line = self._hashed(package) if package.sha256 else f"{package.name} @ {self._address(package)}"
        options = ["--require-hashes"] if package.sha256 else []
        if source.against:  # a cached wheel may have been built against another release
            options += ["--no-build-isolation", "--no-cache" if is_uv else "--no-cache-dir"]
        fix = "If it needs nvcc or a C++ compiler, add --build-tools." if source.against else None
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
            more, variables = self._build_indexes(Path(scratch), as_of)
            print(f"Running the build code of {package.name} {package.version}...", file=sys.stderr, flush=True)
            done = self._pip_install([line], [*options, *more], {**activated(self.prefix), **variables})
        succeed(done, f"Building {package.name}", fix)
        self._forget_secrets([package])

    def _build_indexes(self, scratch: Path, as_of: str | None) -> tuple[list[str], EnvironmentChanges]:
        """Return the options and variables that say where an isolated build gets its requirements."""
        if self.bundle:
            return ["--no-index", f"--find-links={self.bundle.build_folder.as_uri()}"], {}
        if self.tool != "uv":
            return [], {}
        if self.origins == Origins():
            return [*index_options(), *until(as_of)], {}
        options, variables = self._finder.uv_settings(scratch)
        return [*options, *until(as_of)], variables
