"""From parsed arguments to a host and a request."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import publisher_indexes
from gpuenv._catalog.database import Database
from gpuenv._core.fleet import combine
from gpuenv._core.model import PLATFORMS, Host
from gpuenv._core.request import Request, parse_request, parse_sources
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._host import resolve_hosts
from gpuenv._operations.source_hints import with_source_hint


def hosts_from(arguments: Namespace, database: Database, stored: Sequence[Host] = ()) -> list[Host]:
    """One combined host for each platform. Without --host, the flags apply on top of `stored`, such as a lock's."""
    return resolve_hosts(
        database,
        files=arguments.hosts,
        stored=stored,
        gpus=arguments.gpus,
        driver=arguments.driver,
        platforms=arguments.platform,
        glibc=arguments.glibc,
        system_cuda=arguments.system_cuda,
        system_cudnn=arguments.system_cudnn,
        jetpack=arguments.jetpack,
    )


def _one_platform(arguments: Namespace) -> Namespace:
    if len(set(arguments.platform)) > 1:
        raise InputError("This command takes one --platform.", "Run it once for each.")
    return arguments


def host_from(arguments: Namespace, database: Database) -> Host:
    """For a command that deals with one platform."""
    return combine(hosts_from(_one_platform(arguments), database))


def targets_from(arguments: Namespace, database: Database, stored: Sequence[Host] = ()) -> list[Host]:
    """As `hosts_from`, for hosts that builds can be chosen for."""
    hosts = hosts_from(arguments, database, stored)
    for host in hosts:
        if host.platform not in PLATFORMS:
            raise InputError(f"gpuenv knows no builds for {host.platform}.", f"It knows {', '.join(PLATFORMS)}.")
    return hosts


def target_from(arguments: Namespace, database: Database) -> Host:
    """As `host_from`, for a host that builds can be chosen for."""
    return combine(targets_from(_one_platform(arguments), database))


def is_described(arguments: Namespace) -> bool:
    flags = (arguments.hosts, arguments.gpus, arguments.driver, arguments.platform)
    return any(flags) or bool(os.environ.get("GPUENV_HOST"))


def sources_from(arguments: Namespace) -> tuple[str, ...]:
    try:
        return parse_sources(arguments.sources or [os.environ.get("GPUENV_SOURCES", "")])
    except InputError as error:
        raise InputError(
            error.message if arguments.sources else f"GPUENV_SOURCES: {error.message}", error.fix
        ) from None


def request_options(arguments: Namespace) -> dict[str, Any]:
    """The request's flags other than --framework, as keyword arguments."""
    options = {key: getattr(arguments, key) for key in ("python", "cuda", "cpu", "conda", "pip")}
    return {**options, "sources": sources_from(arguments)}


def request_from(arguments: Namespace, database: Database) -> Request:
    try:
        return parse_request(
            database, verifiable_frameworks(database), arguments.frameworks, **request_options(arguments)
        )
    except InputError as error:
        raise with_source_hint(error, arguments.frameworks, database) from None


def publishers(database: Database) -> dict[str, str]:
    """The address of each publisher's own index."""
    return publisher_indexes(database.defaults.indexes)


def says_request(arguments: Namespace) -> bool:
    keys = "frameworks python cuda cpu conda pip sources editable as_of kernel build_tools from_source indexes links"
    return any(getattr(arguments, key) for key in keys.split())
