"""Activate and deactivate a venv and a conda environment in each real shell that is on PATH.

    python scripts/check_shells.py [CONDA]

CONDA is the conda program; without it only the venv is tried. It runs on Linux, with bash, dash, zsh, fish, tcsh and
pwsh. check_windows.py covers cmd.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpuenv._base.shell_syntax import string_literal
from gpuenv._base.uv import uv_command
from gpuenv._environment.activation.variables import Variable, constraints_file, set_variables

ODD = 'it\'s "$HOME" `é` %x% \\ ! * [a] \u2019'
START = {"CC": "my  cc!*", "CXX": "-", "FLAGS": "-g *", "UV_CONSTRAINT": "mine.txt", "PIP_CONFIG_FILE": os.devnull}
WATCHED = (*START, "NEW", "PATH", "LD_LIBRARY_PATH", "PIP_CONSTRAINT")
# Each shell's command line, its quoting, its script in a venv, and its name for conda.
SHELLS: dict[str, tuple[list[str], Callable[[str], str], str, str]] = {
    "bash": (["--norc"], shlex.quote, ". {}/bin/activate", "bash"),
    "dash": ([], shlex.quote, ". {}/bin/activate", "posix"),
    "zsh": (["-f"], shlex.quote, ". {}/bin/activate", "zsh"),
    "fish": (["--no-config"], partial(string_literal, shell="fish"), "source {}/bin/activate.fish", "fish"),
    "tcsh": (["-f"], partial(string_literal, shell="csh"), "source {}/bin/activate.csh", "tcsh"),
    "pwsh": (
        ["-NoProfile", "-File"],
        partial(string_literal, shell="powershell"),
        "& ({} + '/bin/activate.ps1')",
        "powershell",
    ),
}


def fill(prefix: Path) -> dict[str, str]:
    """Returns what should be set while it is active."""
    lists = [Variable("FLAGS", ODD, " "), *(Variable(name, f"{prefix}/x", ":") for name in ("PATH", "LD_LIBRARY_PATH"))]
    set_variables(prefix, "check", [*(Variable(name, ODD) for name in ("CC", "CXX", "NEW")), *lists])
    constraints_file(prefix).touch()
    uri = constraints_file(prefix).as_uri()
    guard = {"UV_CONSTRAINT": f"{uri} mine.txt", "PIP_CONSTRAINT": uri}
    return dict.fromkeys(("CC", "CXX", "NEW"), ODD) | guard | {"FLAGS": f"{ODD} -g *", "LD_LIBRARY_PATH": f"{prefix}/x"}


def states(shell: str, steps: list[str], folder: Path) -> list[dict[str, str]]:
    (folder / "dump.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    dump = f"{sys.executable} -IS {folder}/dump.py"
    (folder / "steps.ps1").write_text("".join(f"{step}\n{dump}\n" for step in steps), encoding="utf-8")
    env = {"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8", "POWERSHELL_TELEMETRY_OPTOUT": "1", **START}
    env |= {name: value for name, value in os.environ.items() if name.startswith("DOTNET_")}
    command = [shutil.which(shell) or shell, *SHELLS[shell][0], str(folder / "steps.ps1")]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.stderr:
        raise AssertionError(done.stderr)
    found = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return [{name: state[name] for name in state if name in WATCHED or "gpuenv" in name.lower()} for state in found]


def check(shell: str, steps: list[str], prefix: Path, expected: dict[str, str]) -> None:
    before, once, twice, after = states(shell, steps, prefix.parent)
    assert {name: once.get(name) for name in expected} == expected, once
    assert once["PATH"].startswith(f"{prefix}/x:"), once
    assert twice == once, (once, twice)
    after["PATH"] = re.sub("[^:]*/condabin:", "", after["PATH"]) if "condabin" not in before["PATH"] else after["PATH"]
    assert after == before, (before, after)


def main(conda: str | None = None) -> int:
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        venv, named = Path(folder, "a vénv"), Path(folder, "an énv")
        subprocess.run(uv_command("venv", "-q", "--no-project", "--python", sys.executable, venv), check=True)
        (named / "conda-meta").mkdir(parents=True)
        (named / "conda-meta" / "history").touch()
        expected = {prefix: fill(prefix) for prefix in (venv, named)}
        for shell, (_, quote, source, for_conda) in SHELLS.items():
            if not shutil.which(shell):
                print(f"absent  {shell}")
                continue
            runs = {venv: ["", *[source.format(quote(str(venv)))] * 2, "deactivate"]}
            if conda:
                hook = [conda, f"shell.{for_conda}", "hook"]
                setup = subprocess.check_output(hook, env={"CONDA_AUTO_ACTIVATE": "false"}, text=True)
                runs[named] = [f"set prompt = ''\n{setup}" if shell == "tcsh" else setup]
                runs[named] += [*[f"conda activate {quote(str(named))}"] * 2, "conda deactivate"]
            for prefix, steps in runs.items():
                what = f"{shell}, {'venv' if prefix == venv else 'conda'}"
                try:
                    check(shell, steps, prefix, expected[prefix])
                    print(f"ok      {what}")
                except (AssertionError, ValueError) as error:
                    failed = True
                    print(f"FAILED  {what}: {error}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
