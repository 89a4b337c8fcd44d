"""pip's requirements format, which is also what `pip freeze` prints and what a `pip:` list holds."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError
from gpuenv._formats.readers.model import Manifest, MarkerEnvironment
from gpuenv._formats.readers.specs import index_address, located, pip_entry

Read = Callable[[str], str]
Lines = Iterable[tuple[int, str]]

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LONG = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_WITHOUT_EFFECT = (
    "--no-binary --only-binary --prefer-binary --require-hashes --pre --trusted-host --use-feature --no-deps "
    "--no-build-isolation --no-cache-dir --upgrade -U --index-strategy"
)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined where they end in a backslash, each with the number of its first."""
    start, parts = 0, list[str]()
    # Text copied from a page or a chat brings no-break and zero-width spaces.
    plain = re.sub(r"(?<!\S)#.*", "", re.sub("[\u200b\ufeff]", "", text).replace("\xa0", " "))
    for number, line in enumerate(map(str.rstrip, [*plain.split("\n"), ""]), 1):
        if not line and not parts:
            continue
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield start, joined
            start, parts = 0, []


def read_requirements(lines: Lines, path: str, target: MarkerEnvironment, read: Read) -> Manifest:
    return _RequirementsReader(target, read).add(Manifest(kind="requirements"), lines, (path,), constraint=False)


class _RequirementsReader:
    def __init__(self, target: MarkerEnvironment, read: Read) -> None:
        self.target, self.read = target, read
        self._lines = self._characters = 0  # a file counts each time that it is included

    def add(self, manifest: Manifest, lines: Lines, chain: tuple[str, ...], *, constraint: bool) -> Manifest:
        """`chain` holds the files that include one another, the current one last."""
        for number, line in lines:
            where = f"{chain[-1]}, line {number}"
            self._lines += 1
            _limits.check_count(self._lines, chain[0])
            requirement, *options = re.split(r"(?:^|(?<!\s)\s++)(?=--?[A-Za-z])", line)
            if requirement and (entry := pip_entry(requirement, where, self.target)):
                manifest = replace(manifest, entries=(*manifest.entries, replace(entry, is_constraint=constraint)))
            for option in options:
                if not requirement:
                    self._lines += len(options) > 1
                    _limits.check_count(self._lines, chain[0])
                    _limits.check_spec(option, where)
                    manifest = self._option(manifest, option, where, chain)
                elif re.match(r"(-i|-f|--index-url|--extra-index-url|--find-links)\b", option):
                    message = f"{where}: pip ignores {option.split()[0]} after a requirement on the same line."
                    raise InputError(message, "Put the option on a line of its own.")
        return manifest

    def _option(self, manifest: Manifest, text: str, where: str, chain: tuple[str, ...]) -> Manifest:
        found = _OPTION.fullmatch(text)
        option, value = (_LONG.get(found[1], found[1]), found[2].strip().strip("\"'")) if found else (text, "")
        if option in _WITHOUT_EFFECT.split():
            return manifest
        if option == "--no-index":
            return replace(manifest, replaces_default=True)
        if option not in (*_LONG.values(), "--extra-index-url"):
            raise InputError(f"{where}: {option} is not an option of a requirements file.")
        if not value:
            raise InputError(f"{where}: {option} needs a value.")
        if option == "--editable":
            return replace(manifest, entries=(*manifest.entries, replace(located(value, where), written=f"-e {value}")))
        if option in ("--requirement", "--constraint"):
            return self._include(manifest, value, where, chain, constraint=option == "--constraint")
        address = index_address(value, where)
        if option == "--index-url":
            return replace(manifest, index=address)
        if option == "--find-links":
            return replace(manifest, links=(*manifest.links, address))
        return replace(manifest, extra_indexes=(*manifest.extra_indexes, address))

    def _include(
        self, manifest: Manifest, name: str, where: str, chain: tuple[str, ...], *, constraint: bool
    ) -> Manifest:
        if re.match(r"https?://", name):
            raise InputError(f"{where}: the included file is on the network.", "Download it and include the copy.")
        name = re.sub(r"^file:(//)?", "", name).replace("\\", "/")
        path = os.path.normpath(os.path.join(os.path.dirname(chain[-1]), name))
        if path in map(os.path.normpath, chain):
            raise InputError(f"{where}: the files include each other: {' -> '.join([*chain, path])}.")
        if len(chain) > _limits.DEPTH:
            raise _limits.too_deep(chain[0])
        try:
            text = self.read(path)
        except InputError as error:
            raise InputError(f"{where}: {error.message}") from None
        self._characters += len(text)
        if self._characters > _limits.TEXT:
            raise _limits.too_large(f"What {chain[0]} includes", _limits.TEXT)
        return self.add(manifest, logical_lines(text), (*chain, path), constraint=constraint)
