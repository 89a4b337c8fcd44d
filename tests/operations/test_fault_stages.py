"""A sample of what scripts/check_faults.py goes through in full."""

import errno
import json
import os
import signal
import socket
import threading
from types import SimpleNamespace

import pytest

from gpuenv._base.atomic import drafting
from gpuenv._base.errors import OutsideError
from gpuenv._core.model import Host
from gpuenv._environment.transaction import building, recover
from gpuenv._environment.transaction.journal import Journal
from gpuenv._resolve.conda import Conda
from gpuenv._resolve.conda.mamba_backend import MambaBackend
from rig.stages import Scene
from rig.world import H100, TORCH, V100, contents


@pytest.mark.parametrize(
    ("command", "trials"),
    [
        (
            "force",
            [
                ("os.rename < _put_in_place < drafting < write_together", "ctrl-c", 0),  # between the lock's two files
                ("os.rename < scrap < retire", "kill", -9),  # it counts, and the old one is still there
            ],
        ),
        (
            "update",
            [("open < write_together", "full", 4), ("os.rename < give_up", "kill", -9)],
        ),
        ("matrix", [("os.rename < _put_in_place", "kill", -9), ("open < _replace < write_records", "full", 4)]),
    ],
)
def test_nothing_is_lost_and_the_next_run_recovers(venv_user, command, trials):
    scene = Scene(venv_user, command)
    for place, fault, status in trials:
        stage = [s for s in scene.stages if s.startswith(place)][-1]
        assert scene.trial(stage, fault) == status, stage


def test_an_installer_that_outlives_a_kill_keeps_the_next_run_out(venv_user, registry):
    venv_user("lock", *TORCH, *H100)
    create, reached, release = ("create", "--file", ".", "-p", "env", "--yes"), threading.Event(), threading.Event()
    registry.faults[".whl"] = lambda: reached.set() or (release.wait(60) and None)
    process = venv_user.start(*create)
    try:
        assert reached.wait(120)
        process.kill()
        process.wait()
        assert "an installer" in venv_user(*create, status=4).text
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        release.set()
        process.communicate()
    venv_user(*create)
    assert sorted(os.listdir(venv_user.project)) == ["conda-lock.yml", "env", "environment.yml"]


def test_ctrl_c_does_not_wait_for_a_stalled_server(venv_user, registry):
    venv_user("lock", *TORCH, *H100)
    before, reached, release = contents(venv_user.project), threading.Event(), threading.Event()
    registry.faults[".whl"] = lambda: reached.set() or (release.wait(600) and None)
    process = venv_user.start("download", venv_user.home / "carried")
    try:
        assert reached.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(50) == 130  # the time-out is 60 s
    finally:
        release.set()
        process.communicate()
    assert contents(venv_user.project) == before


def test_a_solver_that_dies_on_a_full_disk_is_not_taken_for_a_bad_request(tmp_path, monkeypatch):
    settings = json.dumps({"base environment": str(tmp_path)})
    (program := tmp_path / "micromamba").write_text(
        f"#!/bin/sh\n[ $1 != create ] && echo '{settings}' && exit\necho [json.exception.parse_error.101] >&2; exit 1"
    )
    program.chmod(0o755)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OutsideError, match="has only 0 MB free"):
        Conda(MambaBackend(str(program)), [], "micromamba").solve(["python"], Host("linux-64"))


def test_the_empty_files_that_a_full_disk_leaves_in_mambas_cache_do_not_stop_the_next_run(mamba_user):
    request = ("lock", *TORCH, *V100, "--source", "conda")
    mamba_user(*request)
    for path in (cached := list(mamba_user.home.glob("pkgs/cache/*.json"))):
        path.write_bytes(b"")
    assert cached
    assert mamba_user(*request).builds == [("torch", "90.1.0", "conda", "12.6")]


def test_a_home_that_cannot_be_written(venv_user):
    venv_user.env["HOME"] = os.devnull
    venv_user("create", *TORCH, *H100, "-p", "env", "--yes")
    assert venv_user.evaluate("env", "torch", "__version__") == "90.3.0"


def test_a_file_system_without_locks_still_takes_an_environment(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("gpuenv._environment.transaction.transactions.hold_interrupts", lambda: None)
    (tmp_path / "env").mkdir()
    (tmp_path / "env/.gpuenv-busy").write_text(f"{socket.gethostname()} {os.getppid()}\n")
    with pytest.raises(OutsideError, match="Another gpuenv"):
        recover(tmp_path / "env", print)
    (tmp_path / "env/.gpuenv-busy").write_text(f"{socket.gethostname()} 4194399\n")  # past Linux's last number
    with building(tmp_path / "env", Journal(), print, force=False, check=lambda: None):
        (tmp_path / "env/pyvenv.cfg").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["env", "pyvenv.cfg"]


def test_a_draft_keeps_the_mode_and_spares_the_drafts_of_living_runs(tmp_path):
    (path := tmp_path / "file").write_text("old")
    path.chmod(0o640)
    (living := tmp_path / f".file.{os.getppid()}.tmp").touch()
    with pytest.raises(OSError, match=f"No space.*{path}'"), drafting(path) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space")
    assert path.read_text() == "old"
    with drafting(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, set(tmp_path.iterdir())) == ("new", 0o640, {path, living})
