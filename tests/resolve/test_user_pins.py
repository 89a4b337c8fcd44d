"""The user's own constraints and pinned packages hold, and gpuenv's guard does not count among them."""

import pytest

from rig.registry import LOGIN
from rig.world import H100, TORCH, V100

LOCK = ("lock", *TORCH, *H100, "--source", "pypi")
CONDA = (*TORCH, *V100, "--source", "conda")


@pytest.mark.parametrize("setting", ["PIP_CONSTRAINT", "UV_CONSTRAINT", "pip.conf"])
def test_a_constraint_limits_packages_and_steers_the_build(venv_user, registry, setting):
    registry.wheel("fsspec", "3.0")
    (limits := venv_user.project / "limits.txt").write_text("torch<90.3\nfsspec<3\nmsgpack==1.1\n")
    if setting == "pip.conf":
        (venv_user.home / setting).write_text(f"[install]\nconstraint = {limits}\n")
        venv_user.env["PIP_CONFIG_FILE"] = str(venv_user.home / setting)
    else:
        venv_user.env[setting] = str(limits)
    done = venv_user(*LOCK)
    assert done.builds == [("torch", "90.1.0", "pypi", "12.6")]
    assert f"torch<90.3 ({limits}, line 1" in done.text
    assert venv_user.locked("pip")["fsspec"]["version"] == "2.0"
    assert "msgpack" not in venv_user.locked("pip")


def test_a_refusal_names_the_constraint(venv_user):
    (venv_user.project / "limits.txt").write_text("torch<90.3\nmsgpack<1\n")
    venv_user.env["PIP_CONSTRAINT"] = "limits.txt"
    refused = venv_user(*LOCK, "--pip", "datasets", status=1)
    assert "msgpack<1 (limits.txt, line 2, from PIP_CONSTRAINT)" in refused.text
    assert "torch<90.3 (limits.txt, line 1" in venv_user(*LOCK, "--framework", "torch==90.3.0", status=1).text


def test_the_guard_is_not_the_users(venv_user):
    venv_user("create", *TORCH, "--gpu", "H100", "--driver", "560.35.03", "--source", "pypi", "-p", "env", "--yes")
    guard = (venv_user.project / "env/etc/gpuenv/constraints.txt").as_uri()
    venv_user.env |= {"UV_CONSTRAINT": guard, "PIP_CONSTRAINT": guard}
    assert venv_user("update", "--driver", "580.95.05", "--no-install").builds[0][1] == "90.3.0"


def test_pinned_packages_limit_without_asking(solver_user, registry):
    registry.conda_python_package("fsspec", "3.0")
    solver_user.condarc(pinned_packages=["fsspec <3", "numpy=1.9"])
    solver_user("lock", *CONDA)
    assert solver_user.locked("conda")["fsspec"]["version"] == "2.0"
    assert "numpy" not in solver_user.locked("conda")
    assert "fsspec<3 (conda's pinned_packages)" in solver_user("add", "--with", "fsspec>=3", status=1).text


def test_update_keeps_to_the_environments_pinned_file(mamba_user, registry):
    mamba_user("create", *CONDA, "--with", "numpy", "-p", "env", "--yes", "--no-verify")
    with (mamba_user.project / "env/conda-meta/pinned").open("a") as pinned:
        pinned.write("fsspec 2.*\n")
    for name in ("fsspec", "numpy"):
        registry.conda_python_package(name, "3.0")
    registry.conda("libcudnn", "9.10.2.22", depends=["cuda-version >=12,<13"])  # past the guard's own pin
    mamba_user("update", "--yes", "--no-verify")
    versions = [mamba_user.locked("conda")[name]["version"] for name in ("fsspec", "numpy", "libcudnn")]
    assert versions == ["2.0", "3.0", "9.10.2.22"]


@pytest.fixture
def pip_conf(venv_user):
    """Adds a setting to the pip.conf of a new environment."""
    venv_user("create", *TORCH, *V100, "--source", "pypi", "-p", "env", "--yes", "--no-verify")
    del venv_user.env["PIP_CONFIG_FILE"]  # with which pip reads no file at all

    def add(setting):
        with (venv_user.project / "env/pip.conf").open("a") as file:
            file.write(f"\n[global]\n{setting}\n")

    return add


def test_env_pip_conf_constraint(venv_user, registry, pip_conf):
    (limits := venv_user.project / "limits.txt").write_text("fsspec<3\n")
    pip_conf(f"constraint = {limits}")
    registry.wheel("fsspec", "3.0")
    venv_user("update", "--yes", "--no-verify")
    assert venv_user.locked("pip")["fsspec"]["version"] == "2.0"
    venv_user("lock", *TORCH, *V100, "--source", "pypi", "--output-dir", "other")
    refused = venv_user("create", "--file", "other/conda-lock.yml", "-p", "env", "--yes", status=1)
    assert f"fsspec<3 ({limits}, line 1" in refused.text


def test_env_pip_conf_index(venv_user, registry, pip_conf):
    registry.wheel("acme", "99.0")
    for name in ("acme", "inhouse"):
        registry.wheel(name, "1.0", index="team")
    pip_conf(f"extra-index-url = {registry.url.replace('://', f'://{LOGIN}@')}/private/team")
    assert venv_user("add", "acme", "--yes", status=2).codes == ["namesakes"]
    venv_user("add", "inhouse", "--yes", "--no-verify")
    assert venv_user.evaluate("env", "inhouse", "SOURCE") == "pip"


def test_sync_past_pinned(mamba_user, registry):
    mamba_user("create", *CONDA, "-p", "env", "--yes", "--no-verify")
    registry.conda_python_package("fsspec", "3.0")
    mamba_user("update", "--no-install")
    with (mamba_user.project / "env/conda-meta/pinned").open("a") as pinned:
        pinned.write("fsspec 2.*\n")
    sync = ("create", "--file", "conda-lock.yml", "-p", "env", "--yes", "--no-verify")
    refused = mamba_user(*sync, status=1)
    assert "fsspec 2.* (" in refused.text
    assert "conda-meta/pinned" in refused.text
    assert list((mamba_user.project / "env/conda-meta").glob("fsspec-2.0-*"))
    mamba_user(*refused.data["findings"][0]["fix"].rpartition("gpuenv ")[2].split(), "--yes", "--no-verify")
    mamba_user(*sync)
    assert mamba_user.locked("conda")["fsspec"]["version"] == "2.0"
