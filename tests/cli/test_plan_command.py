"""`plan` on the bundled data. Requests have upper bounds, so that new releases change no answer."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from gpuenv._cli.main import main

TORCH = "--framework 'torch<2.17'"
PYPI = f"{TORCH} --source pypi"
A100 = "--gpu A100 --driver 580.95.05"


@pytest.fixture
def plan(cli):
    def run(words, status=0):
        found, data = cli("plan", *shlex.split(words if "--platform" in words else f"{words} --platform linux-64"))
        assert found == status, data["findings"]
        return data

    return run


def chosen(data):
    return ", ".join(f"{build['version']} {build['source']} {build['cuda']}" for build in data["builds"])


def codes(data):
    return [finding["code"] for finding in data["findings"]]


def words(data):
    return " ".join(f"{finding['message']} {finding['fix']}" for finding in data["findings"])


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (f"{PYPI} --gpu 'Tesla P40' --driver 575.57.08", "2.7.1 pypi 12.6"),
        (f"{PYPI} --gpu 'GTX 970' --driver 535.230.02", "2.7.1 pypi 12.6"),
        (f"{TORCH} --source pytorch --gpu P100 --driver 550.127.05", "2.14.1 pytorch 12.6"),
        (f"{PYPI} --gpu 'Titan V' --driver 580.65.06", "2.10.0 pypi 12.8"),
        (f"{PYPI} --gpu L40S --driver 580.65.06", "2.16.0 pypi 13.2"),
        (f"{PYPI} --gpu B200 --driver 575.51.03", "2.10.0 pypi 12.8"),
        (f"{PYPI} --gpu 'RTX 3060' --driver 550.90.07 --glibc 2.27", "2.6.0 pypi 12.4"),
        (f"{PYPI} --gpu A10 --driver 515.65.01", "2.0.1 pypi 11.7"),
        (f"{PYPI} --gpu K80 --driver 470.256.02", "2.0.1 pypi 11.7"),
        (f"{PYPI} --gpu 6.1 --gpu 8.9 --driver 570.124.06", "2.7.1 pypi 12.6"),
        (f"{PYPI} {A100} --python 3.9", "2.8.0 pypi 12.8"),
        (f"{PYPI} {A100} --cuda 12", "2.10.0 pypi 12.8"),
        (f"--framework torch==2.6.0+cu118 {A100}", "2.6.0 pytorch 11.8"),
        (
            "--framework 'torch<2.8' --source pypi --source pytorch --gpu 'RTX 3070' --driver 561.09 --platform win-64",
            "2.7.1 pytorch 12.6",
        ),
    ],
)
def test_the_newest_build_that_runs(plan, request_, expected):
    data = plan(request_)
    assert chosen(data) == expected
    assert data["verdict"] in ("works", "caveat")


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (f"{TORCH} --source conda --source pypi {A100}", "2.16.0 pypi 13.2"),
        ("--framework torch==2.7.1 --cuda 12 --source pytorch --gpu A100 --driver 560.35.03", "2.7.1 pytorch 12.6"),
        ("--framework torch==2.7.1 --source pytorch --gpu A100 --driver 570.86.10", "2.7.1 pytorch 12.8"),
        (f"--framework torch==2.7.1 --cuda 12.6 {A100}", "2.7.1 conda 12.6"),
        ("--framework torch==2.7.1 --cuda 12.6 --source conda --gpu 'RTX 5080' --driver 580", "2.7.1 conda 12.6"),
        ("--framework torch==2.7.1 --source conda --gpu 'RTX 5080' --driver 570.133.07", "2.7.1 conda 12.9"),
    ],
    ids=["version", "covered cuda", "newest covered cuda", "conda first", "ptx counts", "native before covered"],
)
def test_order_of_choice(plan, request_, expected):
    assert chosen(plan(request_)) == expected


@pytest.mark.parametrize(("spec", "python"), [("torch==2.9.1", "3.13"), ("torch==2.0.1", "3.11")])
def test_python_moves_to_the_nearest_that_the_request_needs(plan, spec, python):
    assert plan(f"--framework {spec} --source pypi {A100}")["python"] == python


def test_every_newer_release_is_passed_over_with_its_reason(plan):
    data = plan(f"{PYPI} --gpu 'RTX 3090' --driver 550.90.07 --glibc 2.17")
    reasons = {v: {r["code"] for r in run["reasons"]} for run in data["passed_over"] for v in run["versions"]}
    assert reasons["2.7.0"] == reasons["2.10.0"] == {"glibc-too-old"}
    assert reasons["2.11.0"] == reasons["2.16.0"] == {"glibc-too-old", "driver-too-old"}
    assert "2.6.0" not in reasons
    assert "glibc 2.28 would allow torch 2.10.0" in data["unlocks"]


def test_an_unlock_is_offered_only_where_it_helps(plan):
    assert "driver 580 would allow torch 2.16.0" in plan(f"{PYPI} --gpu A30 --driver 550.90.07")["unlocks"]
    pascal = plan(f"{PYPI} --gpu P100 --driver 550.90.07")["unlocks"]
    assert "adding --source pytorch would allow torch 2.14.1" in pascal
    assert not [text for text in pascal if "driver" in text]
    newest = plan(f"{PYPI} {A100}")
    assert newest["unlocks"] == newest["passed_over"] == []


@pytest.mark.parametrize(
    ("request_", "machine", "code"),
    [
        ("--framework torch==2.9.1", "--source pypi --gpu P4 --driver 570.133.07", "gpu-too-old"),
        ("--framework torch==2.5.1", "--source pypi --gpu 'RTX 5070' --driver 580.95.05", "gpu-too-new"),
        ("--framework torch==2.12.0", "--source pypi --gpu L4 --driver 535.183.01", "driver-too-old"),
        ("--framework torch==2.8.0", f"--source pypi {A100} --glibc 2.17", "glibc-too-old"),
        ("--framework torch==2.1.2 --python 3.13", f"--source pypi {A100}", "python-unsupported"),
        ("--framework torch==2.7.1 --cuda 13", f"--source pypi {A100}", "cuda-mismatch"),
        ("--framework torch==2.7.1 --framework torchvision==0.20.1", f"--source pypi {A100}", "package-conflict"),
        ("--framework torch==2.7.1", "--source pypi --gpu 'RTX 4070' --driver 561.09 --platform win-64", "cpu-build"),
    ],
)
def test_no_solution_names_the_conflict_and_a_request_that_works(plan, request_, machine, code):
    data = plan(f"{request_} {machine}", status=1)
    assert (data["verdict"], data["builds"]) == ("fails", [])
    assert code in codes(data)
    assert plan(f"{data['nearest']} {machine}")["builds"][0]["cuda"]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (f"{TORCH} --framework torchvision --gpu P100", ["2.7.1", "0.22.1"]),
        (f"{TORCH} --framework torchvision --framework torchaudio --gpu V100", ["2.10.0", "0.25.0", "2.10.0"]),
        ("--source pypi --framework torch==2.12.1 --framework torchaudio --gpu H100", ["2.12.1", "2.11.0"]),
        ("--framework torchvision==0.19.1 --gpu T4", ["2.4.1", "0.19.1"]),
        ("--framework torch==2.0.0 --pip torchvision --gpu T4", ["2.0.0", "0.15.1"]),
    ],
)
def test_companions_are_paired(plan, request_, expected):
    builds = plan(f"{request_} --source pypi --driver 580.95.05")["builds"]
    assert [build["version"] for build in builds] == expected


def test_companions_come_from_the_same_variant(plan):
    data = plan("--framework torch==2.6.0+cu118 --framework torchvision --gpu T4 --driver 470.256.02")
    assert chosen(data) == "2.6.0 pytorch 11.8, 0.21.0 pytorch 11.8"


def test_no_gpu_gives_condas_cpu_build_as_a_caveat(plan):
    data = plan(TORCH)
    assert (data["verdict"], codes(data)) == ("caveat", ["cpu-build"])
    assert [(build["source"], build["cuda"], build["cudnn"]) for build in data["builds"]] == [("conda", None, None)]
    assert plan(f"{TORCH} --strict", status=1)["builds"] == data["builds"]


def test_a_cpu_build_that_was_asked_for_is_no_caveat(plan):
    data = plan(f"{TORCH} --cpu {A100} --strict")
    assert (data["verdict"], data["builds"][0]["cuda"]) == ("works", None)


@pytest.mark.parametrize("place", ["login-node", "cuda-container"])
def test_a_machine_that_stands_in_for_another_takes_no_guess(plan, tmp_path, place):
    file = tmp_path / "host.json"
    file.write_text(json.dumps({"platform": "linux-64", "glibc": "2.34", "gpus": [], "stands_in": place}))
    request = f"{TORCH} --host {shlex.quote(str(file))}"
    assert re.search("--gpu.*--cpu", words(plan(request, status=2)))
    assert plan(f"{request} --cpu")["builds"][0]["cuda"] is None
    assert plan(f"{request} {A100}")["builds"][0]["cuda"]


def test_a_broken_driver_is_not_the_absence_of_a_gpu(plan, tmp_path):
    broken = {"code": "driver-broken", "severity": "error", "message": "The module does not match."}
    (file := tmp_path / "host.json").write_text(json.dumps({"platform": "linux-64", "gpus": [], "findings": [broken]}))
    data = plan(f"{TORCH} --host {shlex.quote(str(file))}", status=1)
    assert (codes(data), data["builds"]) == (["driver-broken"], [])


def test_an_assumed_driver_is_a_caveat(plan):
    assert "driver-assumed" in codes(plan(f"{PYPI} --gpu V100"))
    assert plan(f"{PYPI} --gpu V100 --strict", status=1)["verdict"] == "caveat"


@pytest.mark.parametrize("request_", [f"--framework torch==77.0 {A100}", f"{TORCH} --gpu 8.7 --driver 540.4.0"])
def test_unknowns_are_not_guessed_at(plan, request_):
    data = plan(request_, status=3)
    assert (data["verdict"], data["builds"]) == ("unknown", [])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ("", "--framework"),
        ("--framework trochvision", "torchvision"),
        ("--framework torch==two", "torch==two"),
        (f"{TORCH} --gpu 'Radeon 7900'", "Radeon"),
        (f"{TORCH} --gpu T4 --driver newest", "newest"),
        (f"{TORCH} --driver 580", "--gpu"),
        (f"{TORCH} --cuda twelve", "twelve"),
        (f"{TORCH} --cuda 12 --cpu", "contradict"),
        (f"{TORCH} --python 312", "312"),
        (f"{TORCH} --source npm", "npm"),
        (f"{TORCH} --platform amiga", "amiga"),
        (f"{TORCH} --glibc new", "new"),
        (f"{TORCH} --host absent.json", "absent.json"),
        (f"{TORCH} --frobnicate", "--frobnicate"),
        (f"{TORCH} --gpu", "--gpu"),
    ],
)
def test_bad_input_is_one_json_object_that_names_the_cause(plan, request_, cause):
    data = plan(request_, status=2)
    assert (data["schema"], data["verdict"], data["builds"]) == (1, "fails", [])
    assert cause in words(data)


def test_the_json_has_the_documented_shape(plan):
    data = plan("--framework torch==2.7.1 --source pypi --gpu T4 --driver 535.183.01")
    assert (data["schema"], data["verdict"], data["python"]) == (1, "works", "3.13")
    expected = {"framework": "torch", "version": "2.7.1", "source": "pypi", "cuda": "12.6", "cudnn": "9.5.1.17"}
    assert data["builds"][0].items() >= expected.items()
    assert data["findings"][0].keys() >= {"code", "severity", "message", "fix"}


def test_sources_default_to_the_variable(plan, monkeypatch):
    monkeypatch.setenv("GPUENV_SOURCES", "pytorch")
    assert plan(f"{TORCH} {A100}")["builds"][0]["source"] == "pytorch"
    assert plan(f"{PYPI} {A100}")["builds"][0]["source"] == "pypi"
    monkeypatch.setenv("GPUENV_SOURCES", "pipy")
    assert "GPUENV_SOURCES" in words(plan(f"{TORCH} {A100}", status=2))


TEXT = shlex.split(f"plan {PYPI} --gpu V100 --driver 550.90.07 --platform linux-64")


def test_piped_text_is_plain_and_has_a_line_for_each_statement(capsys):
    assert main(TEXT) == 0
    out = capsys.readouterr().out
    assert "\x1b" not in out
    assert re.search(r"(?m)^Host .*glibc 2\.28 \(assumed\)", out)
    assert re.search(r"(?m)^Choice +torch 2\.10\.0", out)
    assert re.search(r"(?m)^Skipped +2\.11\.0 to 2\.16\.0.*V100.*7\.5", out)


def test_errors_in_text_go_to_standard_error(capsys):
    assert main(["plan", "--framework", "trch"]) == 2
    out, err = capsys.readouterr()
    assert (out, "Did you mean torch?" in err) == ("", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("arguments", "most", "phrase"),
    [
        (TEXT, 16, "torch 2.10.0"),
        (["matrix", "show", "--framework", "torch==2.7.1", "--platform", "linux-64"], 16, ">=9.10.1.4,<10"),
        (["matrix", "show", "--framework", "torch==2.7.1", "--gpu", "V100", "--platform", "linux-64"], 16, "works"),
    ],
)
def test_text_fits_an_80_column_terminal(arguments, most, phrase):
    ours, theirs = os.openpty()
    env = {**os.environ, "COLUMNS": "80", "TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-m", "gpuenv", *arguments], stdout=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    lines = re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).splitlines()
    assert process.returncode == 0
    assert max(map(len, lines)) <= 80
    assert len(lines) <= most
    assert any(phrase in line for line in lines)


def test_a_date_before_the_gpu_offers_the_oldest_wheel_that_runs(plan):
    host = "--gpu H100 --driver 580.95.05 --source conda --source pytorch"
    refused = plan(f"--framework torch --as-of 2020-01-01 {host}", status=1)
    assert refused["findings"][0]["code"] == "as-of-too-early"
    assert "torch 2.0.0 (CUDA 11.8, pytorch)" in refused["findings"][0]["message"]
    assert plan(f"{refused['nearest']} {host}")["builds"][0]["version"] == "2.0.0"


def test_a_project_without_packages_points_to_toolchain(plan):
    assert "toolchain --framework nimble" in plan(f"--framework Nimble==1.7.1 {A100}", status=2)["findings"][0]["fix"]
