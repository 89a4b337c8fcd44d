"""Tiny but real conda channels and wheel indexes, served on loopback."""

import base64
import hashlib
import io
import json
import os
import ssl
import sys
import tarfile
import threading
import zipfile
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, urlsplit

from gpuenv._host.machine import local_platform
from rig.gpu_binaries import wheel

PLATFORM = local_platform()
PYTHON = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{PYTHON}/site-packages"
LOGIN = "alice:s3cret"
TOKEN = "Zq81xK3vT9mW2rLp"
DAY = "2020-06-01"  # of every package, unless a test says otherwise


class _Handler(SimpleHTTPRequestHandler):
    """Everything is also served under /private, there only with the login. It is a proxy to itself too.

    What lies under /guarded takes the token, as the first folder or in the query.
    """

    def send_head(self):
        registry, cut = self.server.registry, False
        if not self.path.startswith("/"):
            registry.proxied.append(self.path)
            self.path = urlsplit(self.path).path
        registry.requests.append(self.path)
        if self.command == "GET" and self.path.endswith((".whl", ".tar.gz")):
            registry.downloads.append(self.path)
        if self.path.startswith("/private/"):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
                return self.send_error(401)
            self.path = self.path.removeprefix("/private")
        self.path = self.path.removeprefix(f"/{TOKEN}") if (has_token := TOKEN in self.path) else self.path
        if self.path.startswith("/guarded/") and not has_token:
            return self.send_error(403)
        if self.path.startswith("/sign-in"):
            return self._sign_in_page()
        for part, action in list(registry.faults.items()):
            status = action() if part in self.path else None
            if status == "sign-in":
                return self._sign_in_page()
            if status == "redirect":
                self.send_response(302)
                self.send_header("Location", "/sign-in")
                return self.end_headers()
            if status and not (cut := status == "cut"):
                return self.send_error(status)
        del self.headers["If-Modified-Since"]  # tests publish more than once in a second
        if (file := super().send_head()) and cut:
            with file:
                return io.BytesIO((data := file.read())[: len(data) // 2])
        return file

    def _sign_in_page(self):
        page = b'<!DOCTYPE html><title>Welcome</title><form><input type="password"></form><a href="/help">Help</a>'
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        return io.BytesIO(page)

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        if self.path.startswith("/private/"):  # git sends its login only when it is asked
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
        super().end_headers()

    def log_message(self, *_):
        pass


class Registry:
    def __init__(self, root, certificate=None):
        """With the file of a certificate and its key, it speaks TLS."""
        self.root, self.requests, self.downloads, self.proxied = Path(root), [], [], []
        # Part of a path -> a function that gives an HTTP status, "cut", "sign-in", "redirect", or None for the file.
        self.faults = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=str(root)))
        self._server.registry = self
        self._server.handle_error = lambda *_: None  # clients are interrupted on purpose
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _write(self, path, data):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(data)

    def _publish(self, name, filename, data, index, hashed, day, attributes=""):
        self._write(f"{index}/{filename}", data)
        fragment = f"#sha256={hashlib.sha256(data).hexdigest()}" if hashed else ""
        attributes += f' data-upload-time="{day}T12:00:00Z"' if day else ""
        page = self.root / index / name / "index.html"
        links = page.read_text() if page.exists() else "<!DOCTYPE html>\n"
        self._write(page, f'{links}<a href="../{quote(filename)}{fragment}"{attributes}>{filename}</a><br/>\n'.encode())
        return self.root / index / filename

    def wheel(self, name, version, requires=(), files=None, index="simple", tag="py3-none-any", hashed=True, day=DAY):
        """As on PyTorch's index, the files lie beside the project folders and the links quote their `+`."""
        filename = f"{name.replace('-', '_')}-{version}-{tag}.whl"
        data = wheel(filename, files or {f"{name.replace('-', '_')}.py": "SOURCE = 'pip'\n"}, requires)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            metadata = next(member for member in archive.namelist() if member.endswith("/METADATA"))
            self._write(f"{index}/{filename}.metadata", archive.read(metadata))
        return self._publish(name, filename, data, index, hashed, day, ' data-core-metadata="true"' * hashed)

    def sdist(self, name, version, files, day=DAY, index="simple"):
        stem, buffer = f"{name.replace('-', '_')}-{version}", io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"{stem}/{path}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        return self._publish(name, f"{stem}.tar.gz", buffer.getvalue(), index, True, day)

    def conda(
        self,
        name,
        version,
        build="0",
        depends=(),
        files=None,
        constrains=(),
        channel="conda-forge",
        day=DAY,
        subdir=PLATFORM,
    ):
        """`files` maps paths to text or bytes, or to a Path for a symbolic link."""
        files = files or {f"share/{name}.txt": version}
        index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
        index["timestamp"] = int(datetime.fromisoformat(f"{day}T12:00:00Z").timestamp() * 1000)
        index |= {"depends": list(depends), "constrains": list(constrains)}
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
            for path, content in {
                "info/index.json": json.dumps(index),
                "info/files": "\n".join(files),
                **files,
            }.items():
                entry = tarfile.TarInfo(path)
                if isinstance(content, Path):
                    entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
                    archive.addfile(entry)
                else:
                    content = content.encode() if isinstance(content, str) else content
                    entry.size, entry.mode = len(content), 0o755
                    archive.addfile(entry, io.BytesIO(content))
        data, filename = buffer.getvalue(), f"{name}-{version}-{build}.tar.bz2"
        self._write(f"{channel}/{subdir}/{filename}", data)
        digests = {"md5": hashlib.md5(data).hexdigest(), "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        for folder, added in (("noarch", {}), (subdir, {filename: index | digests})):
            path = self.root / channel / folder / "repodata.json"
            known = json.loads(path.read_text())["packages"] if path.exists() else {}
            self._write(path, json.dumps({"info": {"subdir": folder}, "packages": known | added}).encode())

    def conda_python_package(
        self, name, version, build="0", depends=(), project=None, code="SOURCE = 'conda'\n", day=DAY
    ):
        project = project or name
        info = f"{SITE}/{project}-{version}.dist-info"
        files = {
            f"{SITE}/{project}/__init__.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n",
            f"{info}/INSTALLER": "conda",
        }
        self.conda(name, version, build, [f"python {PYTHON}.*", f"python_abi {PYTHON}.*", *depends], files, day=day)

    def conda_python(self):
        """A `python` package that lends the interpreter of these tests to a prefix, as a venv would."""
        real = os.path.realpath(sys._base_executable)
        launcher = f'#!/bin/bash\nexec -a "$0" "{real}" "$@"\n'
        files = {
            "bin/python": launcher,
            f"bin/python{PYTHON}": Path("python"),
            "pyvenv.cfg": f"home = {os.path.dirname(real)}\ninclude-system-site-packages = false\n",
            f"{SITE}/README.txt": "",
        }
        self.conda("python", "{}.{}.{}".format(*sys.version_info), "0_cpython", files=files)
        self.conda("python_abi", PYTHON, f"0_cp{PYTHON.replace('.', '')}")
        self.conda("pip", "25.0", depends=["python"])
