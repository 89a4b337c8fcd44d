"""`plan` with packages, on the bundled rows."""

import shlex
import subprocess
import sys

import pytest

import gpuenv

H100 = "--gpu H100 --driver 580.95.05 --platform linux-64 --glibc 2.35"
V100 = "--gpu V100 --driver 570.133.20 --platform linux-64 --glibc 2.35"


@pytest.fixture
def plan(cli):
    def run(words, status=0):
        ended, data = cli("plan", *shlex.split(words))
        assert ended == status, data
        data["by_name"] = {package["name"]: package for package in data["gpu_packages"]}
        data["by_code"] = {finding["code"]: finding for finding in data["findings"]}
        return data

    return run


def test_a_package_takes_its_torch_along(plan):
    data = plan(f"vllm==0.36.0 {H100}")
    assert [(build["framework"], build["version"]) for build in data["builds"]] == [("torch", "2.14.0")]
    assert data["by_name"]["vllm"].items() >= {"version": "0.36.0", "result": "works", "named": True}.items()


def test_a_named_torch_gives_way_to_the_package_and_a_pinned_one_does_not(plan):
    assert "for vllm 0.36.0" in plan(f"torch vllm==0.36.0 {H100}")["by_code"]["held-back"]["message"]
    data = plan(f"torch==2.16.0 vllm==0.36.0 {H100}", status=1)
    assert (data["builds"], data["by_name"]["vllm"]["result"]) == ([], "fails")


def test_a_package_without_code_for_the_gpu_is_held_back_and_brings_no_framework(plan):
    data = plan(f"'xgboost<=3.5.0' {V100}")
    assert (data["builds"], data["by_name"]["xgboost"]["result"]) == ([], "works")
    assert data["by_name"]["xgboost"]["version"] != "3.5.0"
    assert "xgboost 3.5.0 has no code for" in data["by_code"]["held-back"]["message"]
    assert "gpu-too-old" in plan(f"xgboost==3.5.0 {V100}", status=1)["by_code"]


def test_an_application_is_judged_by_the_package_with_its_kernels(plan):
    data = plan(f"faster-whisper {H100.replace('H100', 'A100')}")
    assert (data["by_name"]["ctranslate2"]["result"], data["by_name"]["ctranslate2"]["named"]) == ("works", False)
    assert "nvidia-cublas-cu12" in data["by_code"]["library-added"]["message"]


def test_no_package_is_passed_over_in_silence(plan):
    data = plan(f"torch pandas thing-cu12 {H100}")
    assert (data["verdict"], data["by_name"]["thing-cu12"]["result"]) == ("caveat", "not-judged")
    assert "resolve and judge pandas" in data["by_code"]["not-resolved"]["message"]
    assert plan(f"torch pandas {H100}")["verdict"] == "works"
    assert plan(f"pandas {H100}")["verdict"] == "caveat"  # nothing at all was judged


def test_a_date_and_a_marker_apply_to_packages(plan):
    assert plan(f"xgboost --as-of 2025-03-01 {H100}")["by_name"]["xgboost"]["version"].startswith("2.")
    assert not plan(f"torch 'xgboost; os_name == \"nt\"' {H100}")["gpu_packages"]


def test_the_api_agrees_with_the_command_line(plan):
    host = gpuenv.detect(gpus="V100", driver="570.133.20", platform="linux-64", glibc="2.35")
    (package,) = gpuenv.plan("xgboost", host=host).gpu_packages
    assert vars(package) | {"codes": list(package.codes)} == plan(f"xgboost {V100}")["by_name"]["xgboost"]
    assert gpuenv.check("xgboost==3.5.0", host=host).gpu_packages[0].result == "fails"


def test_a_plan_without_packages_loads_none_of_their_code():
    code = "import sys; from gpuenv._cli.main import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    words = ["plan", "--framework", "torch", "--json", *H100.split()]
    loaded = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=True).stderr
    assert not [name for name in loaded.split() if name.startswith("gpuenv") and name.endswith("packages")]


def test_check_takes_packages_and_a_python_without_flags(cli):
    _, data = cli("check", "xgboost==3.2.0", "python=3.11", *V100.split())
    assert (data["python"], [package["result"] for package in data["gpu_packages"]]) == ("3.11", ["works"])
