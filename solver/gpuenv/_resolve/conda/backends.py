"""Two interchangeable ways to ask conda's questions."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from packaging.utils import canonicalize_name

from gpuenv._base.credentials import anonymous
from gpuenv._base.errors import Causes, InputError, OutsideError, Refused, advice_for
from gpuenv._base.index_config import pip_settings, redact
from gpuenv._base.process import EnvironmentChanges, WorkerProcess, capture
from gpuenv._base.text import read_text
from gpuenv._base.threads import map_in_threads
from gpuenv._resolve.conda.mamba_output import tree_causes

Record = dict[str, Any]
_RETRIES = 3  # mamba's, for one download


class Doubtful(Refused):
    """mamba misses a package, after a download of an index that failed in every try."""


class Unreadable(OutsideError):
    """conda broke down, as it does over an index that is something else."""


@dataclass(frozen=True)
class Settings:
    addresses: tuple[str, ...]  # all that are configured, which may carry credentials
    envs: tuple[Path, ...]
    caches: tuple[Path, ...]
    base: Path
    config: Mapping[str, Any]  # by the names that a .condarc uses

    @property
    def network(self) -> dict[str, str]:
        """Certificates and proxies as pip's settings name them. Those serve where conda has none."""
        verify, proxies = str(self.config.get("ssl_verify", "")), self.config.get("proxy_servers") or {}
        own = {
            "cert": verify if os.path.exists(verify) else None,
            "trusted-host": "*" if verify.lower() in ("false", "<false>") else None,
            "client-cert": self.config.get("client_ssl_cert"),
            "proxy": proxies.get("https") or proxies.get("http"),
        }
        return pip_settings() | {name: value for name, value in own.items() if value}

    @property
    def has_priority(self) -> bool:
        """Whether an earlier channel is preferred to a later one's higher version."""
        return self.config.get("channel_priority") not in (0, "disabled")  # mamba numbers them


class Backend(Protocol):
    @property
    def hides_outages(self) -> bool: ...

    def settings(self) -> Settings: ...

    def channels(self, settings: Settings) -> list[str]:
        """As the user wrote them."""

    def urls(self, channels: Sequence[str]) -> list[str]:
        """Of the channels' folders for one platform or more."""

    def search(self, name: str, channels: Sequence[str], platform: str) -> list[Record]: ...

    def solve(
        self, specs: Sequence[str], channels: Sequence[str], platform: str, env: EnvironmentChanges
    ) -> list[Record]: ...


def mamba_environment() -> dict[str, str | None]:
    """conda trusts the certificates that requests is told about, and some mamba releases do not."""
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    chosen = {"MAMBA_SSL_VERIFY", "CONDA_SSL_VERIFY"} & set(os.environ)
    return {"MAMBA_SSL_VERIFY": bundle} if bundle and not chosen else {}


def unreachable(detail: str) -> OutsideError:
    lines = dict.fromkeys(redact(detail).partition("If you run into this error")[0].strip().splitlines())
    return OutsideError(
        "\n".join(["The conda channels could not be read:", *lines]),
        advice_for(detail) or "Check the network and the channels in your .condarc, or use --venv to do without conda.",
    )


class CondaApi:
    hides_outages = False

    def __init__(self, *, will_solve: bool) -> None:
        self._imports = ["conda.api"] if will_solve else []
        self._start()

    def _start(self) -> None:
        # As a file, since it needs nothing of this package, which is slow to import.
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), *self._imports]
        self._worker = WorkerProcess(command, {"CONDA_SOLVER": "libmamba", "CONDA_QUIET": "1"})
        self._used_for: EnvironmentChanges | None = None

    def _ask(self, env: EnvironmentChanges, **question: object) -> dict[str, Any]:
        # Importing conda takes long, so one worker serves. But what it has read holds for one host alone.
        if question["ask"] == "solve" and self._used_for not in (None, env):
            self._worker.close()
            self._start()
        if question["ask"] in ("solve", "search") and self._used_for is None:
            self._used_for = env
        done = self._worker.ask(json.dumps({**question, "env": env}))
        try:
            answer: dict[str, Any] = json.loads(done.out)
        except ValueError:
            raise OutsideError(f"conda's solver stopped:\n{done.err[-1500:].strip()}", advice_for(done.err)) from None
        if "refused" in answer:
            causes = tree_causes(answer["refused"])
            if missing := tuple(map(canonicalize_name, answer.get("missing", ()))):
                causes = Causes(conflicting=missing, missing=frozenset(missing))
            raise Refused(redact(answer["refused"]).strip(), causes=causes)
        if "invalid" in answer:
            raise InputError(f"conda rejects the request: {redact(answer['invalid'])}")
        if "unexpected" in answer:
            raise Unreadable(f"conda's solver stopped: {redact(answer['failed'])}", advice_for(answer["failed"]))
        if "failed" in answer:
            raise unreachable(answer["failed"])
        return answer

    def settings(self) -> Settings:
        answer = self._ask({}, ask="settings")
        envs, caches = (tuple(map(Path, answer[key])) for key in ("envs", "caches"))
        return Settings(tuple(answer["addresses"]), envs, caches, Path(answer["base"]), answer)

    def channels(self, settings: Settings) -> list[str]:
        return list(self._ask({}, ask="channels")["channels"])

    def urls(self, channels: Sequence[str]) -> list[str]:
        return list(self._ask({}, ask="addresses", channels=channels)["urls"])

    def search(self, name: str, channels: Sequence[str], platform: str) -> list[Record]:
        return list(self._ask({}, ask="search", name=name, channels=channels, platform=platform)["records"])

    def solve(
        self, specs: Sequence[str], channels: Sequence[str], platform: str, env: EnvironmentChanges
    ) -> list[Record]:
        env = {**env, "CONDA_SUBDIR": platform}
        return list(self._ask(env, ask="solve", specs=specs, channels=channels, platform=platform)["records"])


def _written_addresses(files: Sequence[str]) -> list[str]:
    """The URLs in mamba's settings as the user wrote them. micromamba masks credentials in all that it prints."""
    variables = [value for name, value in os.environ.items() if re.fullmatch(r"(CONDA|MAMBA)_CHANNEL(S|_ALIAS)", name)]
    lines = [line for file in files for line in read_text(file).splitlines() if not line.lstrip().startswith("#")]
    return re.findall(r"https?://[^\s,'\"\]]+", os.path.expandvars("\n".join([*lines, *variables])))


def _unmasked(config: Mapping[str, Any], written: Sequence[str]) -> list[str]:
    whole = {anonymous(url): url for url in written}
    return [whole.get(anonymous(channel), channel) for channel in config.get("channels") or ()]


def _with_folders(info: dict[str, Any]) -> dict[str, Any]:
    """micromamba takes the folder after /t/ for a token and masks it, as in /home/t/tom."""
    text = json.dumps(info)
    for place in (os.environ.get("MAMBA_ROOT_PREFIX", ""), os.path.expanduser("~"), os.getcwd()):
        if found := re.match(r"(.*?/t/)[^/]+", place):
            real, start = (json.dumps(part)[1:-1] for part in found.group(0, 1))
            text = re.sub(rf"{re.escape(start)}\*+[^/\"]*", real.replace("\\", "\\\\"), text)
    return dict(json.loads(text))


@dataclass(frozen=True)
class Mamba:
    program: str
    hides_outages = True

    def _ask(self, *arguments: str | Path, env: EnvironmentChanges | None = None) -> dict[str, Any]:
        done = capture(
            [self.program, *arguments, "--json", "--log-level=warning"], {**mamba_environment(), **(env or {})}
        )
        try:
            answer: dict[str, Any] = json.loads(done.out) or {}
        except ValueError:
            answer = {}
        if done.status == 0:
            return answer
        logged = [str(entry.get("message", "")) for entry in answer.get("log_history", ())]
        detail = re.sub(r"(?m)^(critical|error) +libmamba ", "", "\n".join([done.err, *logged])).strip()
        if answer.get("solver_problems") or "Could not solve" in detail:
            gave_up = "does not exist" in detail and detail.count("Retrying in") >= _RETRIES
            detail = detail[max(detail.find("Could not solve"), 0) :]  # without the warnings before it
            if "\n" not in detail:  # some releases explain themselves only without --json
                plain = capture([self.program, *arguments], {**mamba_environment(), **(env or {})})
                detail = re.sub(r"(?m)^(critical|error) +libmamba ", "", plain.err).strip()
            kind = Doubtful if gave_up else Refused
            raise kind(
                redact(detail if "Could not solve" in detail else "\n".join(answer["solver_problems"])),
                causes=tree_causes(detail),
            )
        if re.search(r"MatchSpec|pars(e|ing)", detail) and "json.exception" not in detail:  # that is of an index
            raise InputError(f"{Path(self.program).stem} rejects the request: {redact(detail)}")
        raise unreachable(detail or f"{self.program} ended with status {done.status}")

    def settings(self) -> Settings:
        names = ("channels", "channel_priority", "ssl_verify", "proxy_servers", "pinned_packages")
        config, info = map_in_threads(
            lambda words: self._ask(*words), [("config", "list", *names, "--all"), ("info",)], 2
        )
        info = _with_folders(info)
        base = Path(info["base environment"].removesuffix("  (writable)"))
        written = _written_addresses(info.get("populated config files") or ())
        return Settings(
            addresses=(*_unmasked(config, written), *written),
            envs=tuple(map(Path, info.get("envs directories") or [base / "envs"])),
            caches=tuple(map(Path, info.get("package cache") or [base / "pkgs"])),
            base=base,
            config=config,
        )

    def channels(self, settings: Settings) -> list[str]:
        return _unmasked(settings.config, settings.addresses)

    def urls(self, channels: Sequence[str]) -> list[str]:
        return list(self._ask("info", env={"CONDA_CHANNELS": ",".join(channels)})["channels"])

    @staticmethod
    def _where(channels: Sequence[str], platform: str) -> list[str]:
        return ["--override-channels", *(f"--channel={channel}" for channel in channels), f"--platform={platform}"]

    def search(self, name: str, channels: Sequence[str], platform: str) -> list[Record]:
        return list(self._ask("search", name, *self._where(channels, platform)).get("result", {}).get("pkgs", ()))

    def solve(
        self, specs: Sequence[str], channels: Sequence[str], platform: str, env: EnvironmentChanges
    ) -> list[Record]:
        with tempfile.TemporaryDirectory() as folder:
            options = ["--dry-run", "--yes", "--no-pin", f"--prefix={Path(folder, 'new')}"]
            answer = self._ask("create", *options, *self._where(channels, platform), *specs, env=env)
        return list(answer.get("actions", {}).get("LINK", ()))
