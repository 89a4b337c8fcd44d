"""Environments and downloaded folders that commits 8407560 and 1f6c7d4 wrote still open and can be changed.

tests/samples/environments holds what those commits themselves wrote for the rig's packages, with placeholders such as
@PREFIX@ for all that differs from run to run. Both wrote the same lock and environment.yml. The first put nothing into
an environment but a copy of the lock, and had no `download`. The packages are installed here with uv or micromamba.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpuenv._base.uv import uv_command
from operations.test_day_two import installed
from rig.registry import PLATFORM, PYTHON, SITE
from rig.source_projects import write
from rig.world import V100

SAMPLES = Path(__file__).parents[1] / "samples" / "environments"
COMMITS = ["8407560", "1f6c7d4"]
# What 1f6c7d4 added to uv's bin/activate.
UNDO_LINE = '    eval "${_GPUENV_UNDO-}"; unset _GPUENV_UNDO\n'
HOOK = '"$VIRTUAL_ENV/etc/gpuenv/activate.d/gpuenv.sh"'
HOOK_LINE = f"\nif [ -f {HOOK} ]; then . {HOOK}; fi\n"


class EarlierProject:
    """Rebuilds, in a user's project folder, what an earlier release left there."""

    def __init__(self, user, kind):
        self.user = user
        self.kind = kind
        self.prefix = user.project / "env"
        lock = self.fill(f"{kind}/conda-lock.yml")
        entries = yaml.safe_load(lock.replace("@", ""))["package"]
        for entry in entries:
            for algorithm in entry["hash"]:
                entry["hash"][algorithm] = hashlib.new(algorithm, self.served(entry["url"]).read_bytes()).hexdigest()
        self.entries = entries
        content_hash = hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
        self.lock = self.with_hashes(lock).replace("@CONTENT_HASH@", content_hash)

    def fill(self, sample):
        values = {
            "PREFIX": self.prefix,
            "PROJECT": self.user.project,
            "REGISTRY": self.user.registry.url,
            "PLATFORM": PLATFORM,
            "PYTHON": PYTHON,
            "PYTHON_RELEASE": "{}.{}.{}".format(*sys.version_info),
            "ABI": f"cp{PYTHON.replace('.', '')}",
        }
        text = (SAMPLES / sample).read_text()
        return re.sub(r"@(\w+)@", lambda found: str(values.get(found[1], found[0])), text)

    def served(self, url):
        return self.user.registry.root / url.removeprefix(f"{self.user.registry.url}/")

    def with_hashes(self, text):
        hashes = {entry["name"]: entry["hash"] for entry in self.entries}
        return re.sub(r"@(SHA256|MD5):([\w-]+)@", lambda found: hashes[found[2]][found[1].lower()], text)

    def write_lock_files(self):
        text = self.with_hashes(self.fill(f"{self.kind}/environment.yml"))
        content = "\n".join(line.strip() for line in text.splitlines() if not line.startswith("#"))
        text = text.replace("@CHECKSUM@", hashlib.sha256(content.encode()).hexdigest()[:16])
        write(self.user.project, {"conda-lock.yml": self.lock, "environment.yml": text})

    def run(self, *command):
        subprocess.run(command, env=self.user.env, check=True, capture_output=True)

    def install_packages(self):
        uv = uv_command()[0]
        if self.kind == "venv":
            self.run(uv, "venv", "--no-project", "--python", sys.executable, self.prefix)
        else:
            urls = [entry["url"] for entry in self.entries if entry["manager"] == "conda"]
            write(self.user.home, {"explicit.txt": "\n".join(["@EXPLICIT", *urls, ""])})
            self.run("micromamba", "create", "--yes", "-p", self.prefix, "--file", self.user.home / "explicit.txt")
        wheels = [entry["url"] for entry in self.entries if entry["manager"] == "pip"]
        self.run(uv, "pip", "install", "--no-deps", "--python", self.prefix / "bin/python", *wheels)

    def make_environment(self, commit):
        self.write_lock_files()
        self.install_packages()
        files = {}
        if commit == "1f6c7d4":
            folder = SAMPLES / commit / self.kind
            for path in filter(Path.is_file, folder.rglob("*")):
                files[path.relative_to(folder).as_posix().replace("site-packages", SITE)] = self.fill(path)
            files[f"{SITE}/_gpuenv_startup.py"] = self.fill(f"{commit}/startup-hook.txt")
            if self.kind == "venv":
                script = (self.prefix / "bin/activate").read_text()
                files["bin/activate"] = script.replace("deactivate () {\n", "deactivate () {\n" + UNDO_LINE) + HOOK_LINE
        write(self.prefix, {**files, "etc/gpuenv/conda-lock.yml": self.lock})

    def make_downloaded_folder(self):
        folder = self.user.project / "carried"
        marker = self.fill("1f6c7d4/downloaded/gpuenv-packages.json")
        write(folder, {"conda-lock.yml": self.lock, "gpuenv-packages.json": marker})
        served = {Path(entry["url"]).name: self.served(entry["url"]) for entry in self.entries}
        for name in self.fill(f"1f6c7d4/downloaded/{self.kind}-files.txt").split():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(served[Path(name).name], folder / name)


@pytest.fixture(params=["venv", "conda"])
def earlier(request, make_user, registry):
    registry.wheel("six", "1.0")
    return EarlierProject(make_user("venv" if request.param == "venv" else "micromamba"), request.param)


@pytest.mark.parametrize("commit", COMMITS)
def test_an_earlier_environment_is_verified_and_added_to(earlier, commit):
    user = earlier.user
    earlier.make_environment(commit)
    before = installed(user, "env")
    verified = user("verify", "-p", "env")
    assert verified.data["checks"] and "changed-by-hand" not in verified.codes
    user.registry.downloads.clear()
    added = user("add", "--pip", "six", "-p", "env", "--yes")
    assert installed(user, "env") == {**before, "six": "1.0"}
    assert {Path(path).name for path in user.registry.downloads} == {"six-1.0-py3-none-any.whl"}
    assert "files-kept" not in added.codes
    assert "six" in user.locked("pip")
    assert user.shell("env", "python", "-c", "import six, torch").returncode == 0
    assert user.shell("env", "bash", "-c", 'echo "$UV_CONSTRAINT"').stdout.count("constraints.txt") == 1


@pytest.mark.parametrize("commit", COMMITS)
def test_an_earlier_environment_is_synced_with_its_own_lock(earlier, commit):
    user = earlier.user
    earlier.make_environment(commit)
    before = installed(user, "env")
    synced = user("create", "--file", "conda-lock.yml", *V100, "-p", "env", "--yes")
    assert "files-kept" not in synced.codes
    assert installed(user, "env") == before
    assert (user.project / "conda-lock.yml").read_text() == earlier.lock


def test_an_earlier_downloaded_folder_is_installed_without_the_network_and_added_to(earlier):
    user = earlier.user
    earlier.make_downloaded_folder()
    user("create", "--packages", "carried", *V100, "-p", "env", "--yes")
    assert user.registry.requests == []
    assert user.evaluate("env", "torch", "__version__") == "90.1.0"
    user("add", "--pip", "six", "-p", "env", "--yes")
    assert "six" in installed(user, "env")
