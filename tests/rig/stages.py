"""Stopping a command at a chosen stage, and checking what is left. scripts/check_faults.py goes through them all.

A stage is a place in gpuenv that changes the disk or starts a program, as Python's audit events show them, or a request
that reaches the registry, whoever made it.
"""

import errno
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

from gpuenv._environment.transaction import recover
from rig import forked
from rig.harvest_rig import torch_wheel
from rig.registry import PLATFORM
from rig.world import H100, TORCH, V100

COMMANDS = ("create", "force", "update", "matrix")
SIGNALS = {"ctrl-c": signal.SIGINT, "kill": signal.SIGKILL}
_TAKES_SPACE = ("open", "os.mkdir", "os.link", "os.symlink")
_EVENTS = (*_TAKES_SPACE, "os.rename", "os.remove", "os.rmdir", "subprocess.Popen")


def _site(event):
    frame, names = sys._getframe(), []
    while frame := frame.f_back:
        if frame.f_globals["__name__"].startswith("gpuenv.") and frame.f_code.co_name[0] != "<":
            names.append(frame.f_code.co_name)
        if frame.f_code.co_name == "_find_and_load":
            return None
    return " < ".join([event, *names[:3]]) if names else None


def _child(arguments, folder, env, scratch, stage, fault):
    os.setsid()
    log, seen, struck = os.open(scratch / "stages", os.O_WRONLY | os.O_CREAT), Counter(), []

    def watch(event, details):
        is_read = event == "open" and (isinstance(details[0], int) or not details[2] & os.O_CREAT)
        if event not in _EVENTS or is_read or not (site := _site(event)):
            return
        if event == "os.mkdir" and os.path.isdir(details[0]):
            return
        seen[site] += 1
        os.write(log, f"{site} #{seen[site]}\n".encode())
        if f"{site} #{seen[site]}" == stage:
            struck.append(stage)
            if fault in SIGNALS:
                os.killpg(0, SIGNALS[fault])
        if struck and fault == "full" and event in _TAKES_SPACE:
            made = details[1] if event in ("os.link", "os.symlink") else details[0]
            if not os.path.lexists(made):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(made))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(watch)
    forked._child(arguments, folder, env, scratch)


def _tree(folder):
    paths = (path for path in folder.rglob("*") if not {"__pycache__", "parsed", ".lock"} & set(path.parts))
    return {str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None for path in paths}


class Scene:
    """A user who is about to run one of the commands, and what their folder holds before and after it."""

    def __init__(self, user, command):
        self.user, self.command, self.folder = user, command, user.project
        self.has_conda = user.command[1:] != ["-m", "gpuenv"] or any(Path(user.env["PATH"]).glob("*mamba"))
        old = ("create", *TORCH, *V100, "--source", "conda" if self.has_conda else "pypi", "--pip", "msgpack")
        self.words = [*old, "-p", "env", "--yes"]
        user.env["TMPDIR"] = str(user.home.with_name("tmp"))
        os.makedirs(user.env["TMPDIR"], exist_ok=True)
        if command in ("force", "update"):
            user(*self.words)
            user.registry.wheel("msgpack", "1.2")
            user.registry.conda_python_package("fsspec", "2.1")
            again = ["create", *TORCH, *H100, "--force"] if command == "force" else ["update"]
            self.words = [*again, "-p", "env", "--yes"]
        elif command == "matrix":
            user.env["GPUENV_CACHE"], user.env["PIP_INDEX_URL"] = str(self.folder), f"{user.registry.url}/new"
            self.words = ["matrix", "update", "--framework", "torch>=95", "--source", "pypi", "--platform", PLATFORM]
            for version in ("95.0.0", "95.1.0", "95.2.0"):
                if version == "95.1.0":
                    user(*self.words)
                user.registry._publish("torch", *torch_wheel(version), "new", True, None)
        self._saved = user.home.with_name("saved")
        shutil.copytree(self.folder, self._saved, symlinks=True)
        self.before = _tree(self.folder)
        self.reset(cold=True)
        user.registry.requests.clear()
        status, _, self.stages = self._run(None, None)
        assert status == 0
        self.after, self.requests = _tree(self.folder), len(user.registry.requests)

    def reset(self, *, cold=False):
        caches = [self.user.home / name for name in (".cache", "pkgs", "mamba")] if cold else []
        for path in (*self.folder.iterdir(), *filter(Path.exists, caches)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(self._saved, self.folder, symlinks=True, dirs_exist_ok=True)

    def _run(self, stage, fault):
        """A stage that is a number is a request."""
        user, count = self.user, iter(range(1, 9999))
        with tempfile.TemporaryDirectory() as name:
            scratch, words, started = Path(name), [*self.words, "--json"], threading.Event()

            def on_request():
                if next(count) == stage and started.wait():
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, SIGNALS[fault])

            user.registry.faults["/"] = on_request
            if user.command[1:] == ["-m", "gpuenv"]:
                arguments = (words, user.project, user.env, scratch, stage, fault)
                (process := forked._context().Process(target=_child, args=arguments)).start()
                started.set()
                process.join(300)
                out, err, stages = ((scratch / stream).read_text() for stream in ("stdout", "stderr", "stages"))
                status = process.exitcode
            else:
                process = user.start(*words)
                started.set()
                (out, err), stages, status = process.communicate(timeout=300), "", process.returncode
            user.registry.faults.clear()
        assert "Traceback" not in err, err
        findings = json.loads(out)["findings"] if status >= 0 else []
        return status, " ".join(f"{found['message']} {found['fix']}" for found in findings), stages.splitlines()

    def sample(self, fault):
        """The first time that each place is passed, and for those that move or delete, the last too."""
        last = {stage.partition(" #")[0]: stage for stage in self.stages if stage.startswith(("os.rename", "os.rmdir"))}
        chosen = [stage for stage in self.stages if stage.endswith(" #1") or stage in last.values()]
        return [stage for stage in chosen if fault != "full" or stage.startswith(_TAKES_SPACE)]

    def _is_like(self, tree, expected):
        """Installers write times into their own records."""
        outside = [name for name in expected if not name.startswith("env/") or name.endswith(("conda-lock.yml", ".py"))]
        return tree.keys() == expected.keys() and all(tree[name] == expected[name] for name in outside)

    def _check(self, expected, what):
        tree = _tree(self.folder)
        assert self._is_like(tree, expected), f"{what}: {sorted(dict(tree.items() ^ expected.items()))[:6]}"

    def _environment(self, tree):
        return {name: data for name, data in tree.items() if name.startswith("env/")}

    def check(self, status, text, fault):
        """Nothing is lost, and the status says whether anything changed. False if the work is still to do."""
        assert status in {"ctrl-c": (0, 130), "kill": (0, -9), "full": (0, 4)}[fault], f"status {status}: {text}"
        assert status != 4 or any(words in text.lower() for words in ("no space", "free", "no usable temp")), text
        if status == 0:
            self._check(self.after, "It reported success")
            return True
        if self.command == "matrix":
            records = json.loads(next(self.folder.glob("*/measured/torch.json")).read_bytes())["records"]
            assert "95.0.0" in [record["version"] for record in records]
            return False
        if status > 0:
            assert (tree := _tree(self.folder)) == self.before, sorted(dict(tree.items() ^ self.before.items()))[:6]
            return False
        recover(self.folder / "env", lambda note: None)
        tree = _tree(self.folder)
        for name in ("environment.yml", "conda-lock.yml"):
            assert tree.get(name) in (self.before.get(name), self.after[name]), name
        if self._environment(tree) == self._environment(self.before):
            return False
        self._check(self.after, "Neither the old environment nor the new one")
        return True

    def finish(self):
        self.user(*self.words)
        self._check(self.after, "The next run")

    def trial(self, stage, fault):
        """Gives the exit status."""
        self.reset(cold=isinstance(stage, int))
        status, text, _ = self._run(stage, fault)
        is_done = self.check(status, text, fault)
        # With the folder just as it was and the caches untouched, the next run is one that has been seen to work.
        if not is_done and (isinstance(stage, int) or _tree(self.folder) != self.before):
            self.finish()
        return status

    def squeezed(self, resize, room):
        """`resize` leaves the disk that many free bytes, or plenty for None."""
        self.reset(cold=True)
        resize(room)
        try:
            status, text, _ = self._run(None, None)
        finally:
            resize(None)
        if not self.check(status, text, "full"):
            self.finish()
        return status
