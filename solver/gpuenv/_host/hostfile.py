"""The host file: what `detect --json` prints and `--host` reads."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar, get_args

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError
from gpuenv._base.text import printable
from gpuenv._catalog.database.schema import one_of
from gpuenv._core.fleet import combine
from gpuenv._core.model import Capability, Finding, Gpu, Host, Severity
from gpuenv._host import parse_values as values

SCHEMA = 1
T = TypeVar("T")

REMAKE = "Run `gpuenv detect --json` on that machine, or describe it with --gpu and --driver."
# `detect` can print these, though nothing is solved for them.
_OTHER_PLATFORMS = re.compile(r"linux-(32|armv\dl|ppc64le|riscv64|s390x)|win-(32|arm64)")


def host_to_json(host: Host) -> dict[str, Any]:
    members = [host_to_json(member) for member in host.members]
    optional = {"wsl": host.wsl, "l4t": host.l4t, "names": list(host.names), "members": members}
    return {
        "schema": SCHEMA,
        "platform": host.platform,
        "glibc": host.glibc,
        "macos": host.macos,
        "driver": host.driver,
        "cuda": host.cuda,
        "gpus": [
            {
                "name": gpu.name,
                "compute_capability": str(gpu.capability) if gpu.capability else None,
                "memory_mib": gpu.memory_mib,
            }
            for gpu in host.gpus
        ],
        "cpu_features": list(host.cpu_features),
        "system_cuda": host.system_cuda,
        "system_cudnn": host.system_cudnn,
        "stands_in": host.stands_in,
        "assumed": list(host.assumed),
        "findings": [asdict(finding) for finding in host.findings],
        **{key: value for key, value in optional.items() if value},
    }


class _Fields:
    """A JSON object whose errors name the file and the field. Keys that nobody asks for are ignored."""

    def __init__(self, data: object, where: str, path: str = "") -> None:
        if not isinstance(data, dict):
            what = f"'{path.rstrip('.')}'" if path else "a host"
            raise InputError(f"{where}: {what} must be a JSON object, not {_show(data)}.", REMAKE)
        self._data: dict[str, Any] = data
        self._where, self._path = where, path

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._where}: '{self._path}{key}' {problem}.", REMAKE)

    def require(self, *keys: str) -> None:
        for key in keys:
            if self._data.get(key) in (None, ""):
                raise self.error(key, "is missing")

    def _convert(self, key: str, value: object, convert: Callable[[str], T]) -> T:
        # A version without quotes has lost its trailing zeros: 2.30 reads as 2.3.
        if not isinstance(value, str):
            raise self.error(key, f"must be text in quotes, not {_show(value)}")
        _limits.check_spec(value, self._where)
        try:
            return convert(value.strip())
        except ValueError as error:
            raise self.error(key, f"is invalid: {error}") from None

    def maybe(self, key: str, convert: Callable[[str], T]) -> T | None:
        value = self._data.get(key)
        return None if value in (None, "") else self._convert(key, value, convert)

    def one(self, key: str, convert: Callable[[str], T]) -> T:
        self.require(key)
        return self._convert(key, self._data[key], convert)

    def flag(self, key: str) -> bool:
        value = self._data.get(key)
        if not isinstance(value, bool | None):
            raise self.error(key, f"must be true or false, not {_show(value)}")
        return bool(value)

    def text(self, key: str) -> str | None:
        """For a key that files were free to use for anything."""
        value = self._data.get(key)
        return printable(value) if isinstance(value, str) else None

    def count(self, key: str) -> int | None:
        value = self._data.get(key)
        if value is None:
            return None
        whole = re.fullmatch(r"([0-9]{1,15})(?:\.0+)?", str(value).strip())
        if not whole:
            raise self.error(key, f"must be a whole number, not {_show(value)}")
        return int(whole[1])

    def _list(self, key: str) -> list[object]:
        items = self._data.get(key)
        if not isinstance(items, list | tuple | None):
            raise self.error(key, f"must be a list, not {_show(items)}")
        return list(items or ())

    def many(self, key: str, convert: Callable[[str], T]) -> tuple[T, ...]:
        return tuple(self._convert(f"{key}[{index}]", item, convert) for index, item in enumerate(self._list(key)))

    def objects(self, key: str) -> Iterator[_Fields]:
        return (
            _Fields(item, self._where, f"{self._path}{key}[{index}].") for index, item in enumerate(self._list(key))
        )


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return json.dumps(value, default=str)[:60]


def _platform(text: str) -> str:
    return text if _OTHER_PLATFORMS.fullmatch(text) else values.parse_platform(text)


def host_from_json(data: object, where: str) -> Host:
    """Check and read one host. `where` names its source in errors."""
    fields = _Fields(data, where)
    schema = fields.count("schema")
    if schema is not None and schema > SCHEMA:
        message = f"{where}: 'schema' is {schema}, and this gpuenv reads format {SCHEMA}."
        raise InputError(message, "A newer gpuenv wrote it: update this one.")
    members = [_machine(member) for member in fields.objects("members")]
    return combine(members) if members else _machine(fields)


def _machine(fields: _Fields) -> Host:
    # Without the list, any other JSON would pass for a machine that has no GPU.
    fields.require("gpus")
    return Host(
        platform=fields.one("platform", _platform),
        glibc=fields.maybe("glibc", values.parse_glibc),
        macos=fields.maybe("macos", values.parse_macos),
        driver=fields.maybe("driver", values.parse_driver),
        cuda=fields.maybe("cuda", values.parse_cuda),
        gpus=tuple(
            Gpu(
                gpu.maybe("name", printable), gpu.maybe("compute_capability", Capability.parse), gpu.count("memory_mib")
            )
            for gpu in fields.objects("gpus")
        ),
        cpu_features=fields.many("cpu_features", str.lower),
        system_cuda=fields.maybe("system_cuda", values.parse_cuda),
        system_cudnn=fields.maybe("system_cudnn", values.parse_cudnn),
        stands_in=fields.maybe("stands_in", one_of(("login-node", "cuda-container"))),
        assumed=fields.many("assumed", printable),
        findings=tuple(
            Finding(
                finding.one("code", str),
                finding.one("severity", one_of(get_args(Severity))),
                finding.one("message", str),
                finding.maybe("fix", str),
            )
            for finding in fields.objects("findings")
        ),
        wsl=fields.flag("wsl"),
        l4t=fields.maybe("l4t", values.parse_l4t),
        names=fields.many("names", printable) or tuple(filter(None, [fields.text("hostname") or fields.text("name")])),
    )


def hosts_from_json(data: object, where: str) -> list[Host]:
    """As `host_from_json`, for an object that may hold one host for each of several platforms."""
    each = data.get("platforms") if isinstance(data, dict) else None
    is_several = isinstance(each, list) and each and all(isinstance(one, dict) and "gpus" in one for one in each)
    return [host_from_json(one, where) for one in (each if isinstance(each, list) and is_several else [data])]
