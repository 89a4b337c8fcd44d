"""Turning parsed arguments into the host and the request that most operations take."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields

from gpuenv._operations.hosts import HostOptions
from gpuenv._operations.request_options import RequestOptions


def host_options(arguments: Namespace) -> HostOptions:
    return HostOptions(
        files=arguments.hosts,
        gpus=arguments.gpus,
        platforms=arguments.platform,
        driver=arguments.driver,
        glibc=arguments.glibc,
        system_cuda=arguments.system_cuda,
        system_cudnn=arguments.system_cudnn,
        jetpack=arguments.jetpack,
    )


def request_options(arguments: Namespace) -> RequestOptions:
    """Collect the request flags that the command has. Each is stored under the name of its field."""
    names = [field.name for field in fields(RequestOptions)]
    return RequestOptions(**{name: value for name, value in vars(arguments).items() if name in names})
