import os
import re
import signal
import threading
from contextlib import contextmanager

import pytest

from rig.registry import PLATFORM
from rig.world import H100, TORCH, V100, contents


@pytest.mark.parametrize("kind", ["conda", "conda+mamba", "mamba", "micromamba"])
def test_create_installs_conda_and_wheels_and_proves_them(make_user, t4_driver, kind):
    user = make_user(kind)
    user.env |= t4_driver
    done = user("create", *TORCH, "--with", "numpy", "--yes")
    assert (done.data["verdict"], done.data["gpu_tested"]) == ("works", True)
    assert done.builds == [("torch", "90.3.0", "pypi", "13.0")]
    assert done.data["activate"] == f"{kind.partition('+')[0]} activate torch"
    assert user.evaluate(user.envs / "torch", "torch", "__version__") == "90.3.0"
    assert user.evaluate(user.envs / "torch", "numpy", "SOURCE") == "conda"
    assert sorted(path.name for path in user.project.iterdir()) == ["conda-lock.yml", "environment.yml"]
    assert user("verify", "-n", "torch").builds == done.builds


@pytest.mark.parametrize("kind", ["mamba", "micromamba"])
def test_a_log_has_one_line_for_each_installer(make_user, kind):
    _, log = make_user(kind).plain("create", *TORCH, *H100, "--with", "numpy", "--yes", "--no-verify")
    steps = [line for line in log.splitlines() if not line.startswith(("Resolving", "Inspecting"))]
    assert [re.sub(r"\d+", "N", line) for line in steps] == ["Installing N conda packages...", "Installing N wheels..."]


def test_without_a_gpu_condas_cpu_build_is_a_caveat(mamba_user):
    done = mamba_user("create", *TORCH, "--platform", PLATFORM, "--yes", "--strict", status=1)
    assert (done.data["verdict"], done.codes) == ("caveat", ["cpu-build"])
    assert done.builds == [("torch", "90.1.0", "conda", None)]


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_without_conda_it_makes_a_venv(venv_user, registry, installer):
    (registry.root / "simple/pip/index.html").unlink()  # the tiny pip could not install anything
    (venv_user.home / "constraints.txt").write_text("fsspec<3\n")
    venv_user.env["PIP_CONSTRAINT"] = str(venv_user.home / "constraints.txt")
    done = venv_user("create", *TORCH, *V100, "--installer", installer, answer="y\n")
    assert done.data["activate"] == f"source {venv_user.project}/.venv-torch/bin/activate"
    assert venv_user.evaluate(".venv-torch", "torch", "__version__") == "90.2.0+cu126"
    assert next(venv_user.project.glob(".venv-torch/lib/*/*/torch-*/INSTALLER")).read_text().strip() == installer
    assert (done.data["verdict"], done.data["gpu_tested"]) == ("caveat", False)
    assert "The GPU was not tested" in done.text


def test_a_lock_is_reproduced_without_solving(mamba_user, registry):
    mamba_user("lock", *TORCH, *V100, "--source", "conda", "--pip", "msgpack")
    registry.wheel("msgpack", "9.0")
    registry.requests.clear()
    done = mamba_user("create", "--file", "conda-lock.yml", "-p", "my env", "--yes")
    assert done.builds == [("torch", "90.1.0", "conda", "12.6")]
    assert next(mamba_user.project.glob("my env/lib/*/*/msgpack-*")).name == "msgpack-1.1.dist-info"
    assert all(path.endswith((".whl", ".tar.bz2")) for path in registry.requests)


@pytest.mark.parametrize(
    ("host", "code"),
    [(V100, "gpu-too-old"), (("--gpu", "H100", "--driver", "550.54.15"), "driver-too-old")],
)
def test_a_lock_is_checked_against_the_host_first(venv_user, host, code):
    venv_user("lock", *TORCH, *H100)
    assert code in venv_user("create", "--file", "conda-lock.yml", *host, "--yes", status=1).codes
    assert not (venv_user.project / ".venv-torch").exists()


def test_a_lock_for_a_newer_glibc_is_refused(mamba_user):
    mamba_user("lock", *TORCH, *V100, "--source", "conda")
    done = mamba_user("create", "--file", "conda-lock.yml", *V100, "--glibc", "2.17", "--yes", status=1)
    assert "glibc-too-old" in done.codes


@pytest.mark.parametrize(
    ("arguments", "answer", "status"),
    [(["--dry-run"], "", 0), ([], "n\n", 1), ([], "", 2), (["--platform", "win-64", "--yes"], "", 2)],
)
def test_nothing_is_written_without_consent(venv_user, arguments, answer, status):
    venv_user("create", *TORCH, *H100, *arguments, answer=answer, status=status)
    assert list(venv_user.project.iterdir()) == []


def test_too_little_space_stops_it_before_any_download(venv_user, registry):
    venv_user("lock", *TORCH, *H100)
    lock = venv_user.project / "conda-lock.yml"
    lock.write_text(lock.read_text().replace('{"pip": ', '{"pip": 999999999999'))
    registry.requests.clear()
    assert "free" in venv_user("create", "--file", lock, "--yes", status=4).text
    assert registry.requests == []
    venv_user("create", "--file", lock, "--yes", "--skip-space-check")


def test_an_environment_is_replaced_only_by_force_and_other_folders_never(venv_user):
    create = ("create", *TORCH, "--yes", "-p")
    venv_user(*create, "env", *V100)
    assert "already exists" in venv_user(*create, "env", *H100, status=2).text
    venv_user(*create, "env", *H100, "--force")
    assert venv_user.evaluate("env", "torch", "__version__") == "90.3.0"
    assert sorted(path.name for path in venv_user.project.iterdir()) == ["conda-lock.yml", "env", "environment.yml"]
    (venv_user.project / "thesis").mkdir()
    (venv_user.project / "thesis/draft.tex").write_text("years of work")
    assert "not an environment" in venv_user(*create, "thesis", *H100, "--force", status=2).text


def test_force_spares_a_project_that_is_its_own_venv_and_a_base_with_its_environments(mamba_user):
    for folder, mark, own in (("project", "pyvenv.cfg", "train.py"), ("root", "conda-meta/history", "envs/old/file")):
        for name in (mark, own):
            (mamba_user.project / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (mamba_user.project / folder / name).touch()
        done = mamba_user("create", *TORCH, *H100, "-p", folder, "--force", "--yes", status=2)
        assert f"more than an environment ({own.partition('/')[0]})" in done.text


def test_a_conda_environment_is_replaced_by_force(mamba_user):
    mamba_user("create", *TORCH, *V100, "--source", "conda", "--yes")
    mamba_user("create", *TORCH, *H100, "--yes", "--force")
    assert mamba_user.evaluate(mamba_user.envs / "torch", "torch", "__version__") == "90.3.0"
    assert [path.name for path in mamba_user.envs.iterdir()] == ["torch"]


@pytest.fixture
def before(venv_user):
    venv_user("create", *TORCH, *V100, "--yes", "-p", "env")
    return contents(venv_user.project)


REPLACE = ("create", *TORCH, *H100, "--pip", "msgpack", "--yes", "-p", "env", "--force")


def test_a_wrong_hash_restores_everything(venv_user, registry, before):
    path = registry.root / "simple/msgpack-1.1-py3-none-any.whl"
    path.write_bytes(registry.wheel("msgpack", "1.1", files={"msgpack.py": "changed"}, index="other").read_bytes())
    assert "hash" in venv_user(*REPLACE, status=4).text.lower()
    assert contents(venv_user.project) == before


def test_damaged_pip_settings_are_named_and_leave_no_environment(mamba_user):
    mamba_user("lock", *TORCH, *V100)
    (mamba_user.home / "pip.conf").write_text("no section")
    mamba_user.env["PIP_CONFIG_FILE"] = str(mamba_user.home / "pip.conf")
    done = mamba_user("create", "--file", "conda-lock.yml", *V100, "-p", "env", "--yes", status=2)
    assert "Cannot read pip's configuration" in done.text
    assert not (mamba_user.project / "env").exists()


def test_a_wrong_conda_hash_is_refused(solver_user, registry):
    solver_user("lock", *TORCH, *V100, "--source", "conda")
    lock = solver_user.project / "conda-lock.yml"
    solver_user.lock_another_hash("fsspec")
    solver_user("create", "--file", lock, "--yes", "-p", "env", status=4)
    assert not (solver_user.project / "env").exists()


def test_a_failed_proof_restores_everything(venv_user, t4_driver, before):
    venv_user.env |= t4_driver | {"TINY_GPUS": "no-kernel"}
    assert "no kernel image" in venv_user(*REPLACE, status=1).text
    assert contents(venv_user.project) == before


@contextmanager
def stalled(user, registry):
    """A replacement that is held at the first download after the old environment has been set aside."""
    reached, release = threading.Event(), threading.Event()

    def hold():
        if (user.project / "env/.gpuenv-unfinished").exists():
            reached.set()
            release.wait(60)

    registry.faults[".whl"] = hold
    process = user.start(*REPLACE)
    try:
        assert reached.wait(120)
        yield process
    finally:
        registry.faults.clear()
        release.set()
        process.communicate()


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_restores_everything(venv_user, registry, before, interrupt):
    with stalled(venv_user, registry) as process:
        process.send_signal(interrupt)
        assert process.wait(60) == 130
    assert contents(venv_user.project) == before


def test_after_a_kill_the_next_run_restores_everything(venv_user, registry, before):
    with stalled(venv_user, registry) as process:
        assert "Another gpuenv" in venv_user(*REPLACE, status=4).text
        os.killpg(process.pid, signal.SIGKILL)
    assert "unfinished" in venv_user("verify", "-p", "env", status=2).text
    assert "already exists" in venv_user(*REPLACE[:-1], status=2).text
    assert contents(venv_user.project) == before


def test_an_unverified_environment_never_counts_as_working(venv_user, t4_driver):
    venv_user.env |= t4_driver
    done = venv_user("create", *TORCH, "--source", "pypi", "--yes", "--no-verify", "--strict", status=1)
    assert (done.data["verdict"], done.data["gpu_tested"], "Testing" in done.stderr) == ("caveat", False, False)
    assert venv_user("verify", "-p", done.data["prefix"]).data["verdict"] == "works"
