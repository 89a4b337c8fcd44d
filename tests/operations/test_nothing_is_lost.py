"""Over random commands, kills and edits, all that the user wrote is still somewhere that gpuenv named.

GPUENV_TEST_SEEDS=N runs the first N sequences.
"""

import os
import random
import re
from pathlib import Path

import pytest

from rig.killing import run_killed
from rig.registry import SITE
from rig.world import H100, TORCH, V100

SEEDS = range(int(os.environ["GPUENV_TEST_SEEDS"])) if "GPUENV_TEST_SEEDS" in os.environ else (1, 3, 13)
STEPS = 14
IN_ENVIRONMENT = [
    *("bin/train.sh", "share/data/corpus.txt", "etc/jupyter/config.py", "notes.ipynb", f"{SITE}/mine.pth"),
    *(f"{SITE}/torch/hub/weights.pt", f"{SITE}/numpy.py", f"{SITE}/msgpack.py", f"{SITE}/fsspec.py", "pip.conf"),
    *("bin/activate", "etc/gpuenv/activate.d/gpuenv.sh", "etc/conda/activate.d/gpuenv.sh"),
]
IN_PROJECT = ["environment.yml", "conda-lock.yml", "requirements.txt"]
KILL_INSIDE = [
    "carry_out",
    "carry_out",
    "_install",
    "prove",
    "write",
    "begin",
    "_recover",
    "_clear_away",
    "roll_back",
]


class Sequence:
    def __init__(self, user, seed):
        self.user, self.random = user, random.Random(seed)
        self.written = {}  # each line that the user wrote, with the file that they wrote it in
        self.printed = ""
        self.log = []
        self.release = 2

    def edit(self):
        name = self.random.choice([*IN_PROJECT, *(f"env/{name}" for name in IN_ENVIRONMENT)])
        path = self.user.project / name
        is_own = name == "requirements.txt" or not re.search(r"yml|activate|conf$", name)
        if not (path.exists() or is_own):
            return
        line = f"# edit {len(self.written)}."
        text = path.read_text() if path.exists() else ""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # as an editor that saves a new file; the installer's cache stays clean
        path.write_text(f"{text}\n{line}\n")
        self.written[line] = path
        self.log.append(f"{line} {name}")

    def command(self):
        create = ["create", *TORCH, "--source", "pypi", "-p", "env"]
        return self.random.choice(
            [
                [*create, *V100, "--yes"],
                [*create, *self.random.choice([V100, H100]), "--yes", "--force"],
                ["create", "--file", "conda-lock.yml", "-p", "env", "--yes"],
                ["create", "--file", "conda-lock.yml", "-p", "env", "--yes", "--force"],
                ["add", "--pip", "msgpack", "-p", "env", "--yes", "--force"],
                ["add", "--pip", "aiohttp", "-p", "env"],  # nobody answers
                ["remove", "msgpack", "-p", "env", "--yes"],
                ["update", "-p", "env", "--yes"],
                ["update", "-p", "env", "--yes"],
                ["export", "requirements", "-o", "requirements.txt", "--force"],
            ]
        )

    def run(self, words, *, killed):
        inside = self.random.choice(KILL_INSIDE) if killed else None
        skip = self.random.randrange(60 if inside == "carry_out" else 6)
        status, printed = run_killed(self.user, *words, inside=inside, skip=skip)
        self.printed += printed
        self.log.append(f"{' '.join(words)}, to be killed at {inside} {skip}: {status}")
        return status

    def publish(self):
        """A new numpy, which sometimes breaks torch, so that the change is rolled back."""
        self.release += 1
        files = {"numpy.py": f"RELEASE = {self.release}\n"}
        if self.random.random() < 0.3:
            files["torch/__init__.py"] = "raise ImportError('broken')"
        self.user.registry.wheel("numpy", f"{self.release}.0", files=files)

    def check(self):
        """Each line is in its file, or in a file or folder whose name was printed."""
        named = [Path(self.user.project, name) for name in re.findall(r"kept (?:in|as) ([^\s:]+[^\s:.])", self.printed)]
        files = [file for place in named for file in (place, *place.rglob("*")) if file.is_file()]
        kept = "".join(file.read_text(errors="replace") for file in files)
        for line, path in self.written.items():
            assert line in kept or (path.is_file() and line in path.read_text()), "\n".join([line, *self.log])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_line_that_the_user_wrote_survives(make_user, seed):
    sequence = Sequence(make_user("micromamba" if seed % 4 == 3 else "venv"), seed)
    sequence.run(["create", *TORCH, *V100, "--source", "pypi", "-p", "env", "--yes"], killed=False)
    for _ in range(STEPS):
        for _ in range(sequence.random.randrange(3)):
            sequence.edit()
        notebook = sequence.user.project / "env/notes.ipynb"
        if notebook.exists() and sequence.random.random() < 0.5:  # it keeps --force out, so the user moves it
            moved = notebook.rename(sequence.user.project / f"notes-{len(sequence.log)}.ipynb")
            sequence.written |= {line: moved for line in sequence.written if line in moved.read_text()}
        sequence.publish()
        sequence.run(sequence.command(), killed=sequence.random.random() < 0.5)
    # While a killed run is not yet recovered from, a file may wait in one of its folders.
    sequence.run(["add", "-p", "env"], killed=False)
    assert sequence.written
    sequence.check()
    assert not list(sequence.user.project.glob("env/.gpuenv-*"))
