import pytest

from gpuenv._cli.session import Session
from rig.host_rig import DATABASE, Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture(autouse=True)
def _no_site_settings(monkeypatch):
    monkeypatch.delenv("GPUENV_HOST", raising=False)
    monkeypatch.delenv("GPUENV_PROBE_TIMEOUT", raising=False)


@pytest.fixture(autouse=True)
def _one_database(monkeypatch):
    """Loading it for each command would take most of the time."""
    monkeypatch.setattr(Session, "database", DATABASE)
