"""The `processes` check of check_windows.py. It runs in the Windows Python."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpuenv._base.process import capture, stream

for encoding in ("utf-8", "cp1252"):
    command = [sys.executable, "-c", f"import sys; sys.stdout.buffer.write('Zo\\xe9\\r\\n'.encode({encoding!r}))"]
    assert (capture(command).out, stream(command, {}, print).err) == ("Zoé\n", "Zoé"), encoding
assert capture([sys.executable, "-c", "print(input())"], feed="张\n").out == "张\n"

# A venv's python.exe only starts the real one, which then holds the environment's files.
grandchild = "import time; time.sleep(8); open('survived', 'w')"
child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {grandchild!r}])"
with suppress(subprocess.TimeoutExpired):
    capture([sys.executable, "-c", child], timeout=4)
time.sleep(9)
assert not Path("survived").exists(), "a grandchild outlived the time-out"
