"""Tab, in a real bash."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
eval "$1"
COMP_LINE=$2 COMP_POINT=${#2}
$(complete -p gpuenv | sed -E 's/.*-F (\\S+).*/\\1/') gpuenv
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gpuenv do", ["doctor", "download"]),
        ("gpuenv create --no-v", ["--no-verify"]),
        ("gpuenv plan --framework tens", ["tensorflow", "tensorrt"]),
        ("gpuenv check --file req", ["requirements.txt"]),
        ("gpuenv create torch vllm", ["vllm", "vllm-flash-attn"]),
    ],
)
def test_tab(cli, tmp_path, line, expected):
    (tmp_path / "requirements.txt").touch()
    env = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    command = ["bash", "-c", SCRIPT, "bash", cli("completion", "bash")[1]["text"], line]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == expected, done.stderr
