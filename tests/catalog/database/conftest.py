import os

import pytest

from rig.harvest_rig import Index
from rig.parse_once import bundled_files_are_parsed_once  # noqa: F401


@pytest.fixture
def indexes(monkeypatch):
    """A stand-in for each source, with every setting that could lead to another index taken away."""
    served = {source: Index() for source in ("pypi", "pytorch", "nvidia")}
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": served["pypi"].url,
        "UV_NO_CONFIG": "1",
        "GPUENV_PYTORCH_INDEX": served["pytorch"].url,
        "GPUENV_NVIDIA_INDEX": served["nvidia"].url,
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    yield served
    for index in served.values():
        index.shutdown()
        index.server_close()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Write a file into the folder that GPUENV_MATRICES names."""

    def write(text, name="frameworks/torch.toml"):
        (path := tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        monkeypatch.setenv("GPUENV_MATRICES", str(tmp_path / "site"))
        return path

    return write


@pytest.fixture
def plan(cli):
    def run(gpu, framework="torch", source="pypi", driver="580.95.05"):
        host = "--gpu", gpu, "--driver", driver, "--platform", "linux-64"
        return cli("plan", "--framework", framework, "--source", source, *host)[1]

    return run
