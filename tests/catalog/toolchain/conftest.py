import shlex

import pytest

from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.load import toolchains_of
from gpuenv._cli.session import Session


@pytest.fixture(scope="session")
def database():
    return Database()


@pytest.fixture(scope="session")
def data(database):
    return toolchains_of(database)


@pytest.fixture(autouse=True)
def _loaded_once(monkeypatch, database):
    monkeypatch.setattr(Session, "database", database)


@pytest.fixture
def ask(cli):
    """Run `toolchain`. The result also has its exit status, and the codes of its errors and caveats."""

    def run(text):
        status, result = cli("toolchain", "--framework", *shlex.split(text))
        by = {
            level: [f["code"] for f in result["findings"] if f["severity"] == level] for level in ("error", "warning")
        }
        told = " ".join(f"{finding['message']} {finding['fix']}" for finding in result["findings"])
        return {**result, "status": status, "errors": by["error"], "caveats": by["warning"], "told": told}

    return run
