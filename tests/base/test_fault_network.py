"""Servers that fail, proxies, private authorities, and more than one index."""

import gzip
import io
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpuenv._base import limits as _limits
from gpuenv._base.errors import OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.process import ProcessResult
from gpuenv._base.simple_index import list_page
from gpuenv._environment.install.installers import require_success
from gpuenv._resolve.sdists.fetch import digest, download
from rig.registry import PLATFORM, Registry
from rig.world import H100, TORCH, V100

WHEEL = "fsspec-2.0-py3-none-any.whl"
CREATE = ("create", "--file", "conda-lock.yml", "-p", "env", "--yes")
CONDA = (*TORCH, *V100, "--source", "conda")


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("gpuenv._base.http.time.sleep", (slept := []).append)
    return slept


@pytest.fixture
def answering(pauses):
    """Gives the address of a server that has one answer."""
    servers = []

    def start(status, headers, body=b""):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                lines = [f"HTTP/1.0 {status} Whatever", *(f"{name}: {value}" for name, value in headers.items())]
                self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(("fault", "tries"), [(401, 1), (404, 1), (429, 4), (500, 4), (503, 4), ("cut", 4)])
def test_a_download_is_tried_again_only_where_that_may_help(registry, pauses, tmp_path, fault, tries):
    url, target = f"{registry.url}/simple/{WHEEL}", tmp_path / "wheel"
    registry.faults[WHEEL] = lambda: fault
    with closing(HttpClient()) as client:
        with pytest.raises(OutsideError, match="IncompleteRead" if fault == "cut" else f"HTTP {fault}"):
            download(client, url, target)
        assert (len(registry.requests), pauses) == (tries, [0.5, 1, 2][: tries - 1])
        registry.faults[WHEEL] = itertools.chain([fault] * (tries - 1), [None]).__next__
        assert download(client, url, target) == digest(registry.root / "simple" / WHEEL)


@pytest.mark.parametrize(("asked", "pause"), [("7", 7), ("86400", 30), ("soon", 0.5), ("nan", 0.5)])
def test_the_pause_that_a_server_asks_for_is_kept_within_bounds(answering, pauses, asked, pause):
    with pytest.raises(OutsideError, match="in 2 tries: HTTP 429"):
        list_page(HttpClient({"retries": "1"}), answering(429, {"Retry-After": asked}), False)
    assert pauses == [pause]


def test_a_silent_server_is_given_up(pauses):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OutsideError, match="4 tries: timed out"):
        list_page(HttpClient({"timeout": "0.02"}), f"http://127.0.0.1:{silent.getsockname()[1]}/", False)


def test_a_page_is_limited_once_it_is_unpacked(answering, monkeypatch):
    monkeypatch.setattr(_limits, "TEXT", _limits.MIB)
    with pytest.raises(OutsideError, match="larger than 1 MiB"):
        list_page(HttpClient(), answering(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(2 << 20))), False)
    with pytest.raises(OutsideError, match="larger than 16 GiB"):
        HttpClient().save(answering(200, {"Content-Length": 10**12}, b"start" * 20_000), io.BytesIO(), _limits.PACKAGE)


@pytest.mark.parametrize(
    ("kind", "page", "names"),
    [
        ("text/html", '<meta name="pypi:repository-version" content="1.9"><a href="a.whl">', ["a.whl"]),
        ("text/html", '<meta name="pypi:repository-version" content="2.0"><a href="a.whl">', None),
        ("application/vnd.pypi.simple.v1+json", {"meta": {"api-version": "2.0"}, "files": []}, None),
        ("Application/VND.pypi.simple.v1+JSON; charset=utf-8", {"files": [{"filename": "a", "url": "a"}]}, ["a"]),
        ("application/vnd.pypi.simple.v1+json", {"projects": [{"name": "cu126"}]}, ["cu126"]),
        ("application/vnd.pypi.simple.v1+json", "[" * 5000, None),
    ],
)
def test_the_simple_api(answering, kind, page, names):
    url = answering(200, {"Content-Type": kind}, (page if isinstance(page, str) else json.dumps(page)).encode())
    if names is None:
        with pytest.raises(OutsideError, match="not a valid index page"):
            list_page(HttpClient(), url, False)
    else:
        assert [link.filename for link in list_page(HttpClient(), url, False)] == names


def test_a_wheel_that_is_gone_or_changed_is_refused_with_a_warm_cache_too(venv_user, registry):
    venv_user("lock", *TORCH, *H100)
    for fault, words in ((404, "no longer where it was"), (401, "user name and password")):
        registry.faults[WHEEL] = lambda fault=fault: fault
        assert words in venv_user(*CREATE, status=4).text
    registry.faults.clear()
    venv_user(*CREATE)
    venv_user.lock_another_hash("fsspec")
    venv_user.env["UV_NO_VERIFY_HASHES"] = "1"
    assert "not the one that was locked" in venv_user(*CREATE, status=4).text
    assert venv_user.evaluate("env", "fsspec", "SOURCE") == "pip"


def test_so_is_a_conda_package(mamba_user, registry):
    mamba_user("lock", *CONDA)
    registry.faults["fsspec-2.0-0"] = lambda: 404
    assert "no longer where it was" in mamba_user(*CREATE, status=4).text
    registry.faults.clear()
    mamba_user(*CREATE)
    mamba_user.lock_another_hash("fsspec")
    assert "not the one that was locked" in mamba_user(*CREATE, status=4).text
    assert mamba_user.evaluate("env", "fsspec", "SOURCE") == "conda"


@pytest.mark.parametrize(("status", "fix"), [(404, "no longer where it was"), (401, "user name"), (503, None)])
def test_what_mamba_says_while_giving_up_is_not_the_cause(status, fix):
    failed = f"error    libmamba Failed to download package from http://127.0.0.1/a-1-0.conda (status {status})"
    verdict = f"critical libmamba Transfer finalized, status: {status} [http://127.0.0.1/a-1-0.conda] 330 bytes"
    stock = "    If you see this message repeatedly, the state of your installation might be corrupted,"
    stray = ["error    libmamba File not valid: SHA256 doesn't match expectation", "  Expected: 1", "  Actual: 2"] * 5
    said = ["  + a  1  0  conda-forge", "Transaction starting", *stray, failed, stock, *stray, verdict, *stray]
    with pytest.raises(OutsideError) as raised:
        require_success(ProcessResult(-11, "", "\n".join(said)), "Installing")
    assert raised.value.message.splitlines()[1:] == [failed, verdict]
    assert fix in raised.value.fix if fix else raised.value.fix is None


def test_a_channel_that_is_down_is_not_taken_for_empty(mamba_user, registry):
    registry.faults[f"/conda-forge/{PLATFORM}/repodata"] = lambda: 401
    assert "HTTP 401" in mamba_user("lock", *CONDA, status=4).text
    shutil.copytree(registry.root / "conda-forge", registry.root / "second")
    mamba_user.condarc(channels=["conda-forge", "second"])
    assert "HTTP 401" in mamba_user("lock", *CONDA, status=4).text


@pytest.mark.parametrize("priority", ["flexible", "disabled"])
def test_a_later_channel_cannot_displace_a_package(mamba_user, registry, priority):
    registry.conda("fsspec", "99.0", channel="second")
    mamba_user.condarc(channels=["conda-forge", "second"], channel_priority=priority)
    mamba_user("lock", *CONDA)
    assert mamba_user.locked("conda")["fsspec"]["version"] == "2.0"


def test_nor_can_an_extra_index_whatever_uv_is_told_or_when_the_first_is_down(venv_user, registry):
    shutil.copytree(registry.root / "simple", registry.root / "extra")
    registry.wheel("fsspec", "99.0", index="extra")
    venv_user.env |= {"PIP_EXTRA_INDEX_URL": f"{registry.url}/extra", "UV_INDEX_STRATEGY": "unsafe-best-match"}
    request = ("lock", *TORCH, *H100, "--source", "pypi")
    venv_user(*request)
    assert venv_user.locked("pip")["fsspec"]["version"] == "2.0"
    for status in (401, 503):
        registry.faults["/simple/fsspec/"] = lambda status=status: status
        assert str(status) in venv_user(*request, status=4).text


def test_a_proxy_carries_everything(mamba_user, registry):
    """The packages are named at a port that refuses connections, so only the proxy can bring them."""
    registry.wheel("bare", "1.0", hashed=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        mamba_user.condarc(channel_alias=address, proxy_servers={"http": registry.url})
        mamba_user.env |= {"PIP_INDEX_URL": f"{address}/simple", "PIP_PROXY": registry.url}
        mamba_user("create", *CONDA, "--pip", "bare", "--yes")
        del mamba_user.env["PIP_PROXY"]
        mamba_user("lock", *CONDA, "--force")
        mamba_user("download", "carried")
    assert len(registry.proxied) == len(registry.requests) > 0


@pytest.fixture
def authority(registry, tmp_path):
    """The registry behind TLS, and the file of the authority that signed for it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for rest in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=server -keyout key -out certificate {signed}",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "both").write_text((tmp_path / "certificate").read_text() + (tmp_path / "key").read_text())
    with closing(Registry(registry.root, tmp_path / "both")) as secure:
        yield secure.url, str(tmp_path / "ca.pem")


def test_a_private_authority_for_an_index(venv_user, registry, authority):
    registry.wheel("bare", "1.0", hashed=False)
    venv_user.env["PIP_INDEX_URL"], certificate = f"{authority[0]}/simple", authority[1]
    request = ("lock", *TORCH, *H100, "--source", "pypi", "--pip", "bare")
    assert "REQUESTS_CA_BUNDLE" in venv_user(*request, status=4).text
    for name in ("PIP_CERT", "SSL_CERT_FILE"):
        venv_user.env[name] = certificate
        venv_user(*request)
        del venv_user.env[name]


def test_a_private_authority_for_a_channel(mamba_user, authority):
    mamba_user.condarc(channel_alias=authority[0], ssl_verify=authority[1])
    mamba_user("lock", *CONDA)
    mamba_user("download", "carried")
    assert len(os.listdir(mamba_user.project / "carried/conda" / PLATFORM)) == len(mamba_user.locked("conda"))
