from dataclasses import replace

import pytest
from doctor_rig import DATABASE, Env, write

from gpuenv._catalog.binaries.dynamic_loader import Disk
from gpuenv._cli.session import Session
from gpuenv._doctor.examine import examine_app, examine_environment
from gpuenv._doctor.files.fix_commands import Invocation
from gpuenv._host import resolve_host


@pytest.fixture(autouse=True)
def _one_database_and_no_system_libraries(monkeypatch, tmp_path):
    monkeypatch.setattr(Session, "database", DATABASE)
    monkeypatch.setattr("gpuenv._doctor.examine.Disk", lambda: Disk(tmp_path / "root"))
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def env(tmp_path):
    return Env(tmp_path / "env")


@pytest.fixture
def doctor(tmp_path):
    """Examine an environment or a folder on a machine that has nothing but a C compiler. Gives the findings."""
    write(tmp_path, {"tools/gcc": ""})

    def examine(place, gpu="8.9", driver="580.95.05", host=None, described=False, **variables):
        host = host or {}
        machine = resolve_host(DATABASE, gpus=[gpu] if gpu else [], driver=gpu and driver, platform="linux-64")
        machine = replace(machine, assumed=("platform",), **host)
        shell = {"PATH": str(tmp_path / "tools"), "HOME": str(tmp_path / "home"), **variables}
        invocation = Invocation(indexes={"pytorch": "https://wheels.example.org/whl"}, described=described)
        run, path = (examine_environment, place.prefix) if isinstance(place, Env) else (examine_app, place)
        return run(path, machine, DATABASE, invocation, {k: str(v) for k, v in shell.items()})[0].findings

    return examine
