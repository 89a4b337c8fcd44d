from contextlib import closing

import pytest

from gpuenv._base.http import HttpClient
from gpuenv._catalog.harvest.run import harvest
from rig.harvest_rig import Index


@pytest.fixture
def new_index():
    started = []

    def start():
        started.append(Index())
        return started[-1]

    yield start
    for index in started:
        index.shutdown()
        index.server_close()


@pytest.fixture
def index(new_index):
    return new_index()


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(HttpClient(attempts=3, pause=0, timeout=10)) as client:
        yield client


@pytest.fixture
def run(index, client):
    def run(framework="torch", known=(), source="pypi", urls=None, **options):
        return harvest(framework, source, urls or [index.url], known, client=client, **options)

    return run
