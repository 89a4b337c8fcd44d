"""Requests that start from a package and may name no framework, against the loopback registry."""

from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Capability, Gpu, Host
from gpuenv._core.request import Request
from gpuenv._formats.lock.condalock import render_lock
from rig.registry import PYTHON
from rig.world import H100, TORCH

OF_RIG = ("--python", PYTHON)  # the only one on its channel


def test_a_lock_without_a_framework_is_made_installed_changed_and_carried_away(venv_user):
    made = venv_user("create", "msgpack", *H100, "--yes")
    assert (made.builds, made.data["gpu_packages"]) == ([], [])
    assert made.data["prefix"].endswith(".venv-msgpack")
    assert venv_user("lock", "--check", "msgpack").data["verdict"] == "works"

    summary, _ = venv_user.plain("add", "aiohttp", TORCH[1], "--no-install")
    assert "aiohttp 2.0, msgpack 1.1: no GPU code of their own" in summary
    venv_user("remove", "torch", "--no-install")
    assert set(venv_user.locked("pip")) - {"pip"} == {"aiohttp", "msgpack"}
    assert "at least one" in venv_user("remove", "aiohttp", "msgpack", "--no-install", status=2).text

    venv_user.registry.wheel("msgpack", "1.2")
    venv_user("add", "numpy", "--no-install")
    assert venv_user.locked("pip")["msgpack"]["version"] == "1.1"
    venv_user("update", "--no-install")
    assert "msgpack-1.2" in venv_user("export", "requirements").data["text"].replace("==", "-")
    venv_user("download", "carried")
    assert list((venv_user.project / "carried").rglob("msgpack-1.2*"))


def test_a_package_that_pypi_lacks_comes_from_conda_and_a_misspelt_one_is_named(mamba_user):
    mamba_user("lock", "msgpack-python", "aiohttp", *H100, *OF_RIG)
    assert ("msgpack-python" in mamba_user.locked("conda"), "aiohttp" in mamba_user.locked("pip")) == (True, True)
    assert mamba_user("lock", "--check", "msgpack-python", "aiohttp", *OF_RIG).data["verdict"] == "works"
    refused = mamba_user("lock", "bitsandbites", *H100, *OF_RIG, "--force", status=1)
    assert refused.text == "Neither conda nor PyPI has bitsandbites. Did you mean bitsandbytes?"


def test_an_export_leads_a_package_to_the_library_that_it_borrows(cli, tmp_path):
    host = Host("linux-64", "2.35", driver="580.95.05", cuda="13.0", gpus=(Gpu("A100", Capability(8, 0)),))
    wheels = [
        Package(
            name, version, "pip", f"https://example.org/{name.replace('-', '_')}-{version}-py3-none-any.whl", "a" * 64
        )
        for name, version in (("ctranslate2", "4.9.5"), ("nvidia-cublas-cu12", "12.9.3.13"))
    ]
    lock = Lock("linux-64", "3.12", tuple(wheels), request=Request((), pip=("ctranslate2",)), hosts=(host,))
    path = tmp_path / "conda-lock.yml"
    path.write_text(render_lock(lock))
    assert "ENV LD_LIBRARY_PATH=" in cli("export", "dockerfile", "--file", str(path))[1]["text"]
    (caveat,) = cli("export", "requirements", "--file", str(path))[1]["findings"]
    assert (caveat["code"], caveat["message"].split()[0]) == ("export-partial", "ctranslate2")
