"""The `toolchain` command."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._cli.inputs import host_options, request_options
from gpuenv._cli.present.toolchain import toolchain_report, write_script
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.toolchain import ToolchainOptions, toolchain


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.only and session.as_json:
        raise InputError("--print and --json contradict each other.")
    options = ToolchainOptions(
        request=request_options(arguments),
        hosts=host_options(arguments),
        mode=arguments.mode,
        mkl=arguments.mkl,
        xla=arguments.xla,
        cpu_features=arguments.cpu_features,
        compiler=arguments.compiler,
        bazel=arguments.bazel,
        cmake=arguments.cmake,
    )
    result = toolchain(options, session.database)
    script = write_script(result, arguments.shell)
    report = toolchain_report(result, script, with_evidence=arguments.evidence)
    if not arguments.only:
        return report
    # Standard output holds the script alone, for a file or for eval.
    session.show(session.finish(report), sys.stderr)
    if report.verdict != "fails":
        commands = script.commands if arguments.only == "script" else []
        print("\n".join([*script.assignments, *commands]))
    return replace(report, closing=(), judged=False)
