"""Bring the measured matrices up to date with pip's default index. It downloads gigabytes: not for CI."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv._base.errors import GpuenvError, OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import default_index, pip_settings
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.measured import Record, load_records
from gpuenv._catalog.database.schema import check_specifier
from gpuenv._catalog.harvest.local import measure_file
from gpuenv._catalog.harvest.packages import GPU_PLATFORMS
from gpuenv._catalog.harvest.recipes import load_recipes
from gpuenv._catalog.harvest.run import WHEEL_SOURCES, harvest
from gpuenv._catalog.harvest.store import add_records
from gpuenv._catalog.update.packages import PackageUpdater
from gpuenv._core.model import PLATFORMS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", metavar="FRAMEWORK", help="default: all in matrices/harvest.toml")
    parser.add_argument("--packages", nargs="*", type=Requirement, metavar="SPEC", help="GPU packages; default: all")
    parser.add_argument("--versions", type=check_specifier, default="", metavar="SPEC", help="such as '>=2.10'")
    parser.add_argument("--platform", action="append", choices=PLATFORMS, default=[])
    parser.add_argument("--source", choices=WHEEL_SOURCES, default="pypi", help="the source to record")
    parser.add_argument("--index", action="append", metavar="URL", help="an index other than pip's default")
    parser.add_argument("--file", action="append", type=Path, default=[], help="a local wheel or conda package")
    parser.add_argument("--again", action="store_true", help="measure releases that already have a record, too")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "matrices" / "measured")
    arguments = parser.parse_args()
    if arguments.source != "pypi" and not (arguments.index or arguments.file):
        parser.error(f"--source {arguments.source} needs --index")
    return arguments


def keep(folder: Path, record: Record) -> None:
    add_records(folder, [record])
    print(f"{record.artifact}: {f'CUDA {record.cuda}' if record.cuda else 'CPU'}", flush=True)


def run_packages(arguments: argparse.Namespace) -> int:
    """Extend inspected/ and the symbols of torch, which lie beside the output folder."""
    platforms = arguments.platform or GPU_PLATFORMS
    root = arguments.output.parent
    with closing(HttpClient(pip_settings())) as client:
        indexes = arguments.index or [default_index()]
        updater = PackageUpdater(database=Database(root), root=root, indexes=indexes, client=client, on_artifact=print)
        for package in arguments.packages:
            updater.update(package, platforms)
        if not arguments.packages:
            updater.update_all(platforms)
    for finding in updater.outcome.findings:
        print(finding.message, file=sys.stderr)
    print(f"{len(updater.outcome.inspected)} new or changed, {len(updater.outcome.findings)} failed")
    return OutsideError.status if updater.outcome.findings else 0


def run(arguments: argparse.Namespace) -> int:
    if arguments.packages is not None:
        return run_packages(arguments)
    for path in arguments.file:
        keep(arguments.output, measure_file(path, arguments.source))
    failed = False
    for framework in arguments.frameworks or ([] if arguments.file else list(load_recipes().frameworks)):
        outcome = harvest(
            framework,
            arguments.source,
            arguments.index or [default_index()],
            () if arguments.again else load_records(arguments.output, framework),
            versions=arguments.versions,
            platforms=arguments.platform,
            on_record=partial(keep, arguments.output),
        )
        for failure in outcome.failures:
            print(failure.message, file=sys.stderr)
        print(f"{framework}: {len(outcome.records)} new or changed, {len(outcome.failures)} failed")
        failed = failed or bool(outcome.failures)
    return OutsideError.status if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(run(parse_arguments()))
    except GpuenvError as error:
        print(error.message, file=sys.stderr)
        sys.exit(error.status)
