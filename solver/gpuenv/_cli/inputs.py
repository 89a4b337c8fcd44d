"""Turning parsed arguments into the options that operations take."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields

from gpuenv._operations.hosts import HostOptions
from gpuenv._operations.options import ChangeOptions, EnvironmentName, InstallOptions, LockOptions, RequestOptions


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


def lock_options(arguments: Namespace) -> LockOptions:
    return LockOptions(
        request=request_options(arguments),
        hosts=host_options(arguments),
        file=arguments.file,
        output_dir=arguments.output_dir,
        venv=arguments.venv,
        force=arguments.force,
    )


def environment_name(arguments: Namespace) -> EnvironmentName:
    return EnvironmentName(name=arguments.name, prefix=arguments.prefix)


def install_options(arguments: Namespace) -> InstallOptions:
    return InstallOptions(
        installer=arguments.installer,
        dry_run=arguments.dry_run,
        verify=not arguments.no_verify,
        check_space=not arguments.skip_space_check,
    )


def change_options(arguments: Namespace) -> ChangeOptions:
    return ChangeOptions(
        file=arguments.file,
        output_dir=arguments.output_dir,
        environment=environment_name(arguments),
        install=install_options(arguments),
        lock_only=arguments.no_install,
        force=arguments.force,
    )
