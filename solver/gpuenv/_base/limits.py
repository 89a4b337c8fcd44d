"""The most that gpuenv reads of any input. Each is far above real use; docs/limits.md lists them."""

from __future__ import annotations

from gpuenv._base.errors import InputError

MIB = 2**20
TEXT = 64 * MIB  # a file, standard input, a page of an index, a shared copy of the database
CLUSTER = 512 * MIB  # plain JSON for --host: Kubernetes lists every node's images
CHANNEL = 2048 * MIB  # one platform's index of a conda channel, unpacked
PACKAGE = 16384 * MIB  # one download, and all that one archive unpacks to
DEPTH = 100  # levels of JSON, YAML or TOML, and of files or groups that include one another
VALUES = 2_000_000  # in YAML, with its aliases written out
REQUIREMENTS = 10_000  # in a file and all that it includes
SPEC = 4096  # characters of one requirement or address
MEMBERS = 500_000  # of an archive
_RATIO, _ANY_RATIO = 100, 256 * MIB  # how many times its own size an archive may unpack to, once that is over so much


def too_large(what: object, limit: int) -> InputError:
    size = f"{limit // (1024 * MIB)} GiB" if limit >= 1024 * MIB else f"{limit // MIB} MiB"
    return InputError(f"{what} is larger than {size}, the most that gpuenv reads.")


def too_deep(what: object) -> InputError:
    return InputError(f"{what} is nested more than {DEPTH} levels deep, the most that gpuenv reads.")


def check_spec(text: str, where: str) -> None:
    if len(text) > SPEC:
        raise InputError(f"{where}: {text[:40]!r}... has more than {SPEC:,} characters, the most that gpuenv reads.")


def check_count(requirements: int, where: str) -> None:
    if requirements > REQUIREMENTS:
        raise InputError(f"{where} has more than {REQUIREMENTS:,} requirements, the most that gpuenv reads.")


def check_archive(what: str, packed: int, unpacked: int, members: int = 0) -> None:
    if unpacked > (limit := min(max(packed * _RATIO, _ANY_RATIO), PACKAGE)):
        raise too_large(f"What {what} unpacks to", limit)
    if members > MEMBERS:
        raise InputError(f"{what} holds more than {MEMBERS:,} files, the most that gpuenv reads.")
