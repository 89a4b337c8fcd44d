"""The `create` command."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.lock_inputs import environment_name, install_options, lock_options
from gpuenv._cli.present.outcome import outcome_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.create import CreateOptions, create


def run(arguments: Namespace, session: Session) -> Report:
    options = CreateOptions(
        lock=lock_options(arguments),
        environment=environment_name(arguments),
        install=install_options(arguments),
        packages=arguments.packages,
    )
    return outcome_report(create(options, session.context))
