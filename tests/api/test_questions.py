import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuenv


def test_importing_loads_nothing_else():
    code = "import sys, gpuenv; print(*(name for name in sys.modules if name.startswith(('gpuenv', 'packaging'))))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["gpuenv"]


def test_every_exported_name_exists_and_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    assert all(getattr(gpuenv, name) and f"`{name}" in manual for name in gpuenv.__all__)
    assert not hasattr(gpuenv, "Database")


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("requirements.txt").write_text("torch==2.9.1\n")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("2.7.1 12.6\ngpu-too-old")


def test_the_api_agrees_with_the_command_line(cli):
    host = gpuenv.detect(gpus=["V100", "H100"], driver="580.95.05", platform="linux-64")
    assert ([gpu.compute_capability for gpu in host.gpus], host.assumed) == (["7.0", "9.0"], ("glibc",))
    result = gpuenv.plan(["torch", "torchvision"], host=host, sources="pypi")
    flags = "--gpu V100 --gpu H100 --driver 580.95.05 --platform linux-64 --source pypi"
    _, printed = cli("plan", "--framework", "torch", "--framework", "torchvision", *flags.split())
    assert list(map(dataclasses.asdict, result.builds)) == printed["builds"]
    assert result
    assert not gpuenv.check("torch==99", host=host)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.verdict = "fails"


def test_bad_input_raises_the_one_exception():
    with pytest.raises(gpuenv.GpuenvError, match="Unknown framework") as caught:
        gpuenv.plan("pytroch", host=gpuenv.detect(gpus="T4"))
    assert (caught.value.code, caught.value.fix) == ("bad-input", "Did you mean torch?")
