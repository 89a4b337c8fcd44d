"""Killing gpuenv, with all that it has started, at a chosen point of its work."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from rig import forked

_EVENTS = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "subprocess.Popen")


def _callers():
    frame, names = sys._getframe(), []
    while frame := frame.f_back:
        if frame.f_globals["__name__"].startswith("gpuenv."):
            names.append(frame.f_code.co_name)
    return names


def _child(arguments, folder, env, scratch, function, skip):
    os.setsid()

    def watch(event, _):
        nonlocal skip
        if event in _EVENTS and function in _callers():
            if skip == 0:
                os.killpg(0, signal.SIGKILL)
            skip -= 1

    sys.addaudithook(watch)
    forked._child(arguments, folder, env, scratch)


def run_killed(user, *arguments, inside, skip=0):
    """Run a command until, within the function `inside`, it is about to change the disk or start a program.

    `skip` lets that many such steps pass first. Returns the exit status and all that was printed.
    """
    with tempfile.TemporaryDirectory() as name:
        words = [*map(str, arguments), "--json"]
        process = forked._context().Process(
            target=_child, args=(words, user.project, user.env, Path(name), inside, skip)
        )
        process.start()
        process.join(300)
        printed = "".join((Path(name) / stream).read_text() for stream in ("stdout", "stderr"))
    assert "Traceback" not in printed, printed
    return process.exitcode, printed


def kill(user, *arguments, inside, skip=0):
    status, printed = run_killed(user, *arguments, inside=inside, skip=skip)
    assert status == -signal.SIGKILL, printed
