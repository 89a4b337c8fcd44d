"""Converting between a `Package` and its row in `conda-lock.yml`."""

from __future__ import annotations

import re
from dataclasses import replace

from msgspec import Struct

from gpuenv._base import limits as _limits
from gpuenv._base.credentials import file_name, without_secrets
from gpuenv._base.errors import InputError
from gpuenv._base.text import printable
from gpuenv._base.validation import Parsed, matching, validate
from gpuenv._core.lock import Package
from gpuenv._formats.lock.document import RESTORE, PackageRow

# What is read from a file's name goes on into specs, paths and a Dockerfile's commands, so only the usual letters pass.
_CONDA_FILE = re.compile(r"(?P<name>[\w.+-]+)-(?P<version>[\w.+!]+)-(?P<build>[\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII)
_WHEEL_FILE = re.compile(r"(?P<name>[\w.]+)-(?P<version>[\w.+!]+)-[\w.-]+\.whl", re.ASCII)
_URL = re.compile(r"(https?|file)://[^\s\x00-\x1f\x7f-\x9f]+")

_parse_md5 = matching("[0-9a-fA-F]{32}", "an MD5 digest")
_parse_sha256 = matching("[0-9a-fA-F]{64}", "a SHA-256 digest")


class _Hashes(Struct):
    """The hashes of a file. The row of a repository has a commit in their place, so `PackageRow` takes any text."""

    md5: Parsed[str, _parse_md5] = ""
    sha256: Parsed[str, _parse_sha256] = ""


def package_to_row(package: Package, platform: str) -> dict[str, object]:
    """Return a package's row, as it is written and hashed."""
    hashes = {}
    if package.md5:
        hashes["md5"] = package.md5
    if package.sha256:
        hashes["sha256"] = package.sha256
    elif package.source and package.source.location.revision:
        hashes["sha256"] = package.source.location.revision  # as conda-lock does for a repository
    return {
        "name": package.name,
        "version": package.version,
        "manager": package.manager,
        "platform": platform,
        "dependencies": dict(package.dependencies),
        "url": package.url,
        "hash": hashes,
        "category": "main",
        "optional": False,
    }


def source_package_from_row(row: PackageRow, package: Package, where: str) -> Package:
    """Complete a source package, which gpuenv's metadata describes, with the hash in its row."""
    if without_secrets(row.url) != package.url:
        raise InputError(f"{where}: its URL is not the one that gpuenv locked.", RESTORE)
    if row.url.startswith("git+"):
        return replace(package, url=row.url)
    hashes = validate(row.hash, _Hashes, where)
    if not hashes.sha256:
        raise InputError(f"{where}: 'sha256' is missing.")
    return replace(package, url=row.url, sha256=hashes.sha256.lower())


def package_from_row(row: PackageRow, where: str) -> Package:
    """Return the wheel or conda package of a row, which must be one that can be installed as it is."""
    is_conda = row.manager == "conda"
    url = _checked_url(row.url, where)
    hashes = validate(row.hash, _Hashes, where)
    if not hashes.sha256 and not (is_conda and hashes.md5):
        raise InputError(f"{where}: 'sha256' is missing.")
    file = _parts_of_file_name(row, file_name(url), where)
    return Package(
        name=row.name,
        version=file["version"],
        manager="conda" if is_conda else "pip",
        url=url,
        sha256=hashes.sha256.lower() or None,
        md5=hashes.md5.lower() or None,
        build=file["build"] if is_conda else None,
        dependencies=tuple(sorted(row.dependencies.items())),
    )


def _checked_url(text: str, where: str) -> str:
    """Return the address of a row's file without its fragment."""
    url = text.partition("#")[0]
    _limits.check_spec(url, where)
    try:
        file_name(url)
    except ValueError:
        raise InputError(f"{where}: 'url' is not valid.") from None
    if not _URL.fullmatch(text):
        raise InputError(f"{where}: 'url' is not valid.")
    return url


def _parts_of_file_name(row: PackageRow, filename: str, where: str) -> re.Match[str]:
    """Split a row's file name. The file is what gets installed, so the row's name and version must match it."""
    pattern, kind = (_CONDA_FILE, "conda package") if row.manager == "conda" else (_WHEEL_FILE, "wheel")
    file = pattern.fullmatch(filename)
    if not file:
        raise InputError(f"{where}: {printable(filename)} is not a {kind}.")
    if not row.version:
        raise InputError(f"{where}: 'version' is missing.")
    if _normalised(file["name"], file["version"]) != _normalised(row.name, row.version):
        stated = f"{row.name} {row.version}"
        raise InputError(f"{where}: its URL is that of {file['name']} {file['version']}, not of {stated}.")
    return file


def _normalised(name: str, version: str) -> list[str]:
    """Return a name and a version without what tools spell differently: separators, leading zeros, a local version."""
    with_dashes = [re.sub(r"[-_.]+", "-", text.lower()) for text in (name, version.partition("+")[0])]
    return [re.sub(r"(^|-)0+(?=\d)", r"\1", text) for text in with_dashes]
