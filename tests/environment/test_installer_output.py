"""What is made of the installers' output: progress, the cause of a failure, and the line on a terminal."""

import io
import sys
import time

import pytest

from gpuenv._base.process import stream
from gpuenv._cli.session import Session
from gpuenv._environment.install.installer_output import InstallerProgress, failure_text


@pytest.mark.parametrize(
    ("lines", "state"),
    [
        (["Transaction", "  + zstd  1.5.7", "Transaction starting"], "downloading"),
        (["Transaction starting", "Linking bzip2-1.0.8-h1_10", "Linking zstd-1.5.7-h1_7"], "linking 2 of 3"),
        (["Downloading and Extracting Packages: ...working... done", "## Package Plan ##"], "linking"),
        (
            ["Resolved 3 packages in 2ms", "Downloading a (1.5MiB)", "Downloading b (2.0GiB)", " Downloaded a"],
            "downloading b (2.0GiB), 1 of 2 large files done",
        ),
        (
            ["Collecting a @ https://example.org/a.whl", "  Downloading a-1-py3-none-any.whl (3 kB)"],
            "downloading 1 of 3",
        ),
        (["something else"], ""),
    ],
)
def test_progress_follows_each_tools_lines(lines, state):
    progress = InstallerProgress(total=3)
    assert [progress.after(line) for line in lines][-1] == state


def test_a_failure_shows_the_compilers_error_and_the_last_lines():
    noise = [f"copying file{number}.py" for number in range(300)]
    lines = ["Collecting thing", "a.cu:3:10: fatal error: cuda.h: No such file", *noise, "ninja: build stopped."]
    shown = failure_text("\n".join(lines)).splitlines()
    assert shown[:2] == ["a.cu:3:10: fatal error: cuda.h: No such file", "..."]
    assert (shown[-1], len(shown)) == ("ninja: build stopped.", 14)


def test_a_tool_gets_no_input_and_its_lines_lose_secrets_and_colours():
    code = "print('\\x1b[31mat https://me:secret@example.org/a\\x1b[0m', flush=True); input()"
    lines = []
    done = stream([sys.executable, "-c", code], {}, lines.append)
    assert (done.status, lines[0]) == (1, "at https://example.org/a")
    assert done.err.splitlines() == lines


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, screen, *, verbose=False, may_prompt=False, until=""):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    session = Session("gpuenv", as_json=False, verbose=verbose)
    with session.watch_installer("Installing 2 wheels", may_prompt=may_prompt) as on_line:
        on_line("Prepared 2 packages", "linking")
        deadline = time.monotonic() + 10
        while until not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
    return screen.getvalue()


def test_a_terminal_gets_one_line_that_is_rewritten(monkeypatch):
    text = shown(monkeypatch, Terminal(), until="linking")
    assert "\x1b[1A\r\x1b[2KInstalling 2 wheels... linking" in text
    assert "Prepared" not in text


def test_a_pipe_and_a_step_that_may_prompt_get_a_plain_line(monkeypatch):
    assert shown(monkeypatch, io.StringIO()) == "Installing 2 wheels...\n"
    assert shown(monkeypatch, Terminal(), may_prompt=True) == "Installing 2 wheels...\n"


def test_verbose_shows_the_installers_lines(monkeypatch):
    assert shown(monkeypatch, Terminal(), verbose=True) == "Installing 2 wheels...\nPrepared 2 packages\n"
