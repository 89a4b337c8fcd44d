import pytest

from gpuenv._catalog.database import Database
from gpuenv._formats.readers import open_document
from gpuenv._host import resolve_host
from gpuenv._operations.check import ask, check


@pytest.fixture(scope="session")
def bundled():
    return Database()


@pytest.fixture
def machine(bundled):
    def describe(gpu="A100", driver="580.95.05", platform="linux-64", **more):
        return resolve_host(bundled, gpus=[gpu], driver=driver, platform=platform, **more)

    return describe


@pytest.fixture
def saved(tmp_path):
    """Write a file under a name that says nothing of its format."""

    def save(content, name="input"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def judged(bundled, machine, saved):
    """Check a file's content, or a list of named frameworks."""

    def run(subject, host=None, groups="", **flags):
        named = subject if isinstance(subject, list) else ()
        document = None if named else open_document(f"{saved(subject)}{groups}")
        return check(ask(bundled, named, document, **flags), host or machine(), bundled)

    return run
