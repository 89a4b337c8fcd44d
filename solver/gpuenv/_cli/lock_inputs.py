"""Turning parsed arguments into the options of the operations on locks and environments."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.inputs import host_options, request_options
from gpuenv._operations.options import ChangeOptions, EnvironmentName, InstallOptions, LockOptions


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
