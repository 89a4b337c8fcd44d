"""Asking a project's build backend for its requirements. This runs the project's code, as pip would."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from gpuenv._base.errors import OutsideError, Refused
from gpuenv._base.index_config import redact
from gpuenv._base.prefix import python_in, site_packages
from gpuenv._base.process import EnvironmentChanges, ProcessResult, capture
from gpuenv._base.uv import uv_command, uv_environment
from gpuenv._core.model import Build
from gpuenv._core.runtime_requirements import split_requirement
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.sdists.project import Metadata, SourceTree, metadata_in


def ask_backend(
    project: SourceTree,
    stand_ins: Sequence[Build],
    finder: Finder,
    check_build: Callable[[Sequence[str]], None],
    progress: Callable[[str], None],
) -> Metadata:
    """Run a project's build backend for its metadata.

    `stand_ins` are the frameworks that its build imports. Empty modules take their place: they are gigabytes.
    """
    told = {build.framework: (build.version, build.cuda) for build in stand_ins}

    def uv(*arguments: str | Path, variables: EnvironmentChanges | None = None) -> ProcessResult:
        return capture(uv_command(*arguments), {**uv_environment(), **(variables or {}), "UV_CONSTRAINT": None})

    def succeed(done: ProcessResult) -> None:
        if done.status != 0:
            raise OutsideError(f"Cannot get the build requirements of {project.label}:\n{done.err.strip()[-1000:]}")

    def provide(requirements: Sequence[str]) -> None:
        wanted = [text for text in requirements if split_requirement(text)[0] not in told]
        if not wanted:
            return
        check_build(wanted)
        options, variables = finder.uv_settings(Path(scratch))
        install: list[str | Path] = ["pip", "install", "--python", prefix, *options]
        if uv(*install, "--only-binary=:all:", "--", *wanted, variables=variables).status != 0:
            progress(f"Running the build code of what {project.label} needs to build: {redact(', '.join(wanted))}")
            succeed(uv(*install, "--", *wanted, variables=variables))

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        env = {**(extra_environ or {}), "GPUENV_STAND_INS": json.dumps(told), "PYTHONPATH": None}
        done = capture(cmd, env, folder=cwd)
        if done.status != 0:
            tail = "\n".join(done.err.strip().splitlines()[-8:])
            raise Refused(f"{project.label} failed when asked for its requirements:\n{tail}")

    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        prefix, system = Path(scratch, "env"), project.build_system
        succeed(uv("venv", "--no-project", "--python", sys.executable, prefix))
        provide(project.build_requires)
        for name in told:
            (site_packages(prefix)[0] / name).mkdir()
            shutil.copy(Path(__file__).with_name("stub_framework.py"), site_packages(prefix)[0] / name / "__init__.py")
        hooks = BuildBackendHookCaller(
            str(project.folder), system["build-backend"], system.get("backend-path"), run, str(python_in(prefix))
        )
        try:
            provide(hooks.get_requires_for_build_wheel())
            return metadata_in(Path(scratch, hooks.prepare_metadata_for_build_wheel(scratch)))
        except BackendUnavailable:
            raise Refused(
                f"The build backend of {project.label}, {system['build-backend']}, cannot be loaded."
            ) from None
