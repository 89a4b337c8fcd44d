"""A package index on loopback that can misbehave, and small wheels to publish on it."""

import base64
import hashlib
import html
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from rig.gpu_binaries import elf, fat_binary, wheel

LINUX = "manylinux_2_28_x86_64"


def torch_wheel(version, targets="75 80 90", cuda="12.6", tags=f"cp312-cp312-{LINUX}", requires=(), members=None):
    name = f"torch-{version}-{tags}.whl"
    files = {"torch/version.py": f"cuda: Optional[str] = {cuda!r}\n"}
    if cuda:
        files["torch/lib/libtorch_cuda.so"] = elf([fat_binary(targets, cuda)] * 3, ["libcudnn.so.9", "libm.so.6"])
    return name, wheel(name, files | (members or {}), requires)


def named(name, members, requires=()):
    return name, wheel(name, members, requires)


class Index(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/simple"
        self.pages, self.files = {}, {}
        self.json = self.ranges = self.hashes = True
        self.login = None
        self.absent = 404
        self.file_host = self.origin
        self.fault = lambda path, span: None  # a status to send, "cut", "shift" or None
        self.delay = 0
        self.requests, self.logins, self.sent = [], [], 0
        self.lock, self.active, self.most_active = threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, file, folder=None, **fields):
        name, self.files[file[0]] = file
        project = re.match(r"(.+?)-\d", name)[1].replace("_", "-")
        page = "/".join(filter(None, ["/simple", folder, project])) + "/"
        fields = {key.replace("_", "-"): value for key, value in fields.items()}
        hashes = {"sha256": hashlib.sha256(file[1]).hexdigest()}
        self.pages.setdefault(page, {})[name] = {"filename": name, "hashes": hashes, **fields}

    def downloads(self):
        return {path.removeprefix("/files/") for path in self.requests if path.startswith("/files/")}

    def handle_error(self, request, client_address):
        """The harvester hangs up as soon as it has what it needs."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        index, path = self.server, unquote(self.path.partition("?")[0])
        with index.lock:
            index.requests.append(path)
            index.logins.append(self.headers["Authorization"])
            index.active += 1
            index.most_active = max(index.most_active, index.active)
        time.sleep(index.delay)
        with index.lock:
            index.active -= 1
        fault = index.fault(path, self.headers["Range"])
        if index.login and self.headers["Authorization"] != "Basic " + base64.b64encode(index.login).decode():
            self.reply(401)
        elif isinstance(fault, int):
            self.reply(fault)
        elif isinstance(index.pages.get(path), bytes):
            self.reply(200, index.pages[path], {"Content-Type": self.kind()})
        elif path in index.pages:
            self.reply(200, self.page(index.pages[path].values()).encode(), {"Content-Type": self.kind()})
        elif (data := index.files.get(path.removeprefix("/files/"))) is None:
            self.reply(index.absent)
        elif index.ranges and self.headers["Range"]:
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            start += fault == "shift"
            self.reply(206, data[start : last + 1], {"Content-Range": f"bytes {start}-{last}/{len(data)}"}, fault)
        else:
            self.reply(200, data, {}, fault)

    def kind(self):
        return "application/vnd.pypi.simple.v1+json" if self.server.json else "text/html"

    def page(self, entries):
        index = self.server
        files = [
            entry
            | {"url": f"{index.file_host}/files/{quote(entry['filename'])}"}
            | ({} if index.hashes else {"hashes": {}})
            for entry in entries
        ]
        if index.json:
            return json.dumps({"files": files})
        anchors = ""
        for file in files:
            href = file["url"].removeprefix(index.origin) + "".join(f"#{k}={v}" for k, v in file["hashes"].items())
            attributes = f' data-requires-python="{html.escape(file.get("requires-python", ""))}"'
            anchors += f'<a href="{href}"{attributes}{" data-yanked" * bool(file.get("yanked"))}>file</a><br>'
        return anchors

    def reply(self, status, body=b"", headers=None, fault=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        body = body[: len(body) // 2] if fault == "cut" else body
        with self.server.lock:
            self.server.sent += len(body)
        self.wfile.write(body)
