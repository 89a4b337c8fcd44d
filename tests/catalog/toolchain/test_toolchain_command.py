import json
import subprocess

import pytest

from gpuenv._cli.main import main

PASCAL = "--gpu 6.1 --driver 440.82 --platform linux-64"
A100 = "--gpu 8.0 --driver 580.95.05 --platform linux-64"
WINDOWS = "--gpu 7.5 --driver 581.57 --platform win-64"
OLD_TF = f"tensorflow==1.15.2 --cuda 10.2 {PASCAL}"


@pytest.mark.parametrize(
    ("request_", "compiler", "verdict"),
    [
        (OLD_TF, "gcc==7", "accepted"),
        (OLD_TF, "gcc==8", "accepted"),
        (OLD_TF, "gcc==9", "refused"),
        (f"tensorflow==1.15.2 {PASCAL}", "gcc==8", "refused"),  # CUDA 10.0
        (f"tensorflow==2.10.1 {A100}", "gcc-10.4", "accepted"),
        (f"tensorflow==2.10.1 {A100}", "gcc-11", "refused"),
        (f"tensorflow==2.14.0 {A100}", "clang==16", "accepted"),  # it compiles the CUDA code itself
        (f"tensorflow==2.20.0 {A100}", "clang==18", "accepted"),
        (f"tensorflow==2.20.0 {A100} --gpu 12.0", "clang==19", "refused"),  # and so it must know the GPU
        (f"tensorflow==2.20.0 {A100} --gpu 12.0", "clang==20", "accepted"),
        (f"torch==2.7.1 --source pypi {A100}", "gcc==13", "accepted"),
        (f"torch==2.7.1 --source pypi {A100}", "g++==14.1", "refused"),
        (f"torch==2.7.1 --source pypi {A100}", "gcc==8", "refused"),  # by torch
        (f"torch==2.7.1 --source pypi {A100}", "clang 18", "accepted"),
        (f"torch==2.7.1 --source pypi {A100}", "clang 19", "refused"),
        (f"torch==2.7.1 --source pypi {A100}", "vs2019", "refused"),
        (f"torch==2.11.0 --source pypi {A100}", "gcc==15", "accepted"),
        (f"torch==2.16.0 --source pypi {A100}", "gcc==11", "partly"),
        (f"torch==2.16.0 --source pypi {A100}", "gcc==11.2", "refused"),
        (f"torch==2.4.1 --cuda 12.1 {WINDOWS}", "msvc==19.39", "accepted"),
        (f"torch==2.4.1 --cuda 12.1 {WINDOWS}", "msvc==1940", "refused"),
        (f"torch==2.4.1 --cuda 12.1 {WINDOWS}", "msvc==14.44", "refused"),
        (f"torch==2.4.1 --cuda 12.1 {WINDOWS}", "Visual Studio 2022", "partly"),
        (f"torch==2.4.1 --cuda 12.4 {WINDOWS}", "vs2022", "accepted"),
        (f"torch==2.4.1 --cuda 12.4 {WINDOWS}", "gcc==11", "refused"),
        ("torch --cuda 12.4 --platform linux-64", "gcc==14", "refused"),  # a build server
    ],
)
def test_compilers_are_judged_by_nvcc_and_by_the_framework(ask, request_, compiler, verdict):
    result = ask(f"{request_} --compiler '{compiler}'")
    assert result["errors"] == ["compiler-unsupported"] * (verdict == "refused")
    assert ("compiler-unsupported" in result["caveats"]) == (verdict == "partly")
    assert result["status"] == (verdict == "refused")


@pytest.mark.parametrize(
    ("version", "bazel", "status"),
    [
        ("1.15.2", "0.24.1", 0),
        ("1.15.2", "0.26.1", 0),
        ("1.15.2", "0.24.0", 1),
        ("1.15.2", "0.29.1", 1),
        ("2.1.0", "0.29.1", 0),
        ("2.2.0", "2.0.0", 0),
        ("2.2.0", "2.1.0", 1),
        ("1.12.0", "0.15.0", 0),
        ("1.12.0", "0.29.1", 3),  # no source gives a range
    ],
)
def test_bazel_is_judged(ask, version, bazel, status):
    assert ask(f"tensorflow=={version} --bazel {bazel} {PASCAL}")["status"] == status


def test_tensorflow_1_15_on_ubuntu_19_10(ask):
    result = ask(f"{OLD_TF} --glibc 2.30 --mkl --xla --cpu-features avx2,fma")
    assert (result["verdict"], result["python"], result["builds"][0]["cudnn"]) == ("caveat", "3.7", "7.6.5")
    assert result["tools"]["bazel"]["accepts"] == ">=0.24.1,<=0.26.1"
    assert "tested upstream with CUDA 10.0" in result["told"]
    assert all(patch["sources"] for patch in result["patches"]) and len(result["patches"]) == 2
    wanted = {"TF_CUDA_COMPUTE_CAPABILITIES": "6.1", "GCC_HOST_COMPILER_PATH": "/usr/bin/gcc-7", "TF_ENABLE_XLA": "1"}
    assert wanted.items() <= result["variables"].items()
    numpy, keras, _, _, patch, _, build, package = result["commands"]
    assert "numpy==1.18.1" in numpy and "--no-deps keras_applications==1.0.8 keras_preprocessing==1.1.0" in keras
    assert patch.endswith("67edc16326d6328e7ef096e1b06f81dae1bfb816")
    flags = {"--config=cuda", "--config=mkl", "--noincompatible_strict_action_env", "--copt=-mavx2", "--copt=-mfma"}
    assert flags <= set(build.split()) and "avx512" not in build and "native" not in build
    assert package.endswith(result["wheel"])
    assert result["wheel"] == "tensorflow_cuda102_sse41_sse42_avx_avx2_fma_mkl_xla"


@pytest.mark.parametrize(
    ("request_", "patches"),
    [
        ("tensorflow==1.15.2 --glibc 2.27", []),
        ("tensorflow==2.0.1 --glibc 2.31", ["gettid"]),
        ("tensorflow==2.1.0 --glibc 2.30 --cuda 10.2", ["bin2c", "gettid"]),
        ("tensorflow==2.3.0 --glibc 2.31", []),
        ("tensorflow==2.3.0 --glibc 2.41", ["cospi"]),
    ],
)
def test_only_the_patches_that_apply_are_named(ask, request_, patches):
    found = ask(f"{request_} {PASCAL}")["patches"]
    assert len(found) == len(patches)
    assert all(word in patch["message"] for word, patch in zip(patches, found, strict=True))


def test_nimble_on_windows(ask):
    host = "--gpu 7.5 --driver 441.22 --platform win-64 --compiler vs2019"
    result = ask(f"nimble --cuda 10.1 --system-cudnn 7.6.5 {host}")
    assert result["errors"] == ["cuda-mismatch", "cudnn-mismatch"]
    assert all(text in result["told"] for text in ("10.2 or later", "cudnn_version.h", "never tested Windows"))
    assert r'set "CMAKE_PREFIX_PATH=%CONDA_PREFIX%\Library"' in result["script"]
    assert "10.2 or later, not 10.1" in ask(f"nimble --system-cuda 10.1 {host}")["told"]
    assert ask(f"nimble --cuda 10.2 --system-cudnn 7.6.5 {host}")["errors"] == ["cudnn-mismatch"]
    assert ask(f"nimble --cuda 10.2 --system-cudnn 8.0.2 {host}")["status"] == 0


@pytest.mark.parametrize(("bridge", "tensorflow"), [("0.11", "1.12.0"), ("0.14", "1.13.1"), ("0.19", "1.15.0")])
def test_the_bridge_takes_one_official_tensorflow(ask, bridge, tensorflow):
    result = ask(f"ngraph-bridge=={bridge} --cpu --platform linux-64")
    assert (result["status"], result["requires"]) == (0, {"tensorflow": tensorflow})
    assert "self-built" in result["told"] and "20 to 30% slower" in result["told"]
    beside = f"tf==1.14.0 --framework ngraph-bridge=={bridge} --platform linux-64"
    assert ask(beside)["errors"] == ["package-conflict"]


def test_the_bridge_is_chosen_for_a_pinned_tensorflow(ask):
    result = ask("ngraph-bridge --framework tensorflow==1.13.1 --platform linux-64")
    assert (result["status"], result["builds"][0]["version"]) == (0, "0.14.1")


@pytest.mark.parametrize(
    ("pin", "status", "text"),
    [("==7.2", 1, "came with 8.2"), ("==8.0.1.6", 1, "10.0.1"), ("==8.4", 0, "zip"), ("==10.4.0", 0, "on PyPI")],
)
def test_tensorrt_python_on_windows(ask, pin, status, text):
    result = ask(f"tensorrt{pin} {WINDOWS}")
    assert result["status"] == status and text in result["told"]
    assert "Windows" not in ask(f"tensorrt{pin} {A100}")["told"]


@pytest.mark.parametrize(
    ("request_", "archs"),
    [
        ("torch==2.7.1 --gpu 8.9 --gpu 6.1", "6.1;8.9"),
        ("torch==2.0.1 --gpu 8.9", "8.6"),  # nvcc 11.7 does not know 8.9
        ("torch==2.0.1 --from-source --cuda 11.7 --gpu 9.0", "8.6+PTX"),
        ("torch==2.7.1 --from-source --cuda 12.9 --gpu 12.1", "12.0"),  # this torch does not know 12.1
    ],
)
def test_architectures_are_those_that_the_tools_know(ask, request_, archs):
    result = ask(f"{request_} --source pypi --driver 580.95.05 --platform linux-64")
    assert result["variables"]["TORCH_CUDA_ARCH_LIST"] == archs


def test_an_extension_needs_the_nvcc_of_its_torch(ask):
    request = f"torch==2.7.1 --source pypi {A100}"
    result = ask(request)
    assert (result["mode"], result["verdict"], result["builds"][0]["cuda"]) == ("extensions", "works", "12.6")
    assert ask(f"{request} --system-cuda 13.0")["errors"] == ["cuda-mismatch"]
    assert ask(f"{request} --system-cuda 12.4")["caveats"] == ["cuda-mismatch"]


def test_the_limits_are_those_of_the_installed_nvcc(ask):
    request = "torch==2.9.1 --source pypi --gpu 12.0 --driver 580.95.05 --platform linux-64 --system-cuda"
    older = ask(f"{request} 12.4 --compiler gcc==14")
    assert older["errors"] == ["compiler-unsupported"] and "nvcc 12.4 takes" in older["told"]
    assert (older["variables"]["TORCH_CUDA_ARCH_LIST"], older["builds"][0]["cuda"]) == ("9.0+PTX", "12.8")
    assert ask(f"torch==2.7.1 --source pypi {A100} --system-cuda 12.9 --compiler gcc==14")["errors"] == []


@pytest.mark.parametrize(
    ("request_", "verdict", "text"),
    [
        (f"onnxruntime==1.20.1 {A100} --compiler gcc==7", "caveat", "oldest gcc"),
        (f"tensorflow==2.15.1 {A100} --compiler clang==9", "caveat", "oldest clang"),
        (f"tensorflow==2.15.1 {A100} --compiler clang==16", "works", ""),
        (f"tensorflow==2.10.1 {WINDOWS} --compiler vs2017", "caveat", "oldest MSVC"),
        (f"tensorflow==2.10.1 {WINDOWS} --compiler msvc==19.28", "works", ""),
        ("torch==1.12.1 --gpu 3.0 --driver 470.82 --platform linux-64", "caveat", "start at 3.7"),
        ("torch==2.7.1 --gpu 3.7 --driver 470.82 --platform linux-64", "works", ""),  # with cuDNN 8
        ("tensorflow==2.20.0 --cuda 12.5 --gpu 12.0 --driver 580 --platform linux-64", "unknown", "the published one"),
    ],
)
def test_a_source_build_works_only_where_its_authors_have_been(ask, request_, verdict, text):
    result = ask(f"{request_} --from-source")
    assert result["verdict"] == verdict and text in result["told"]


def test_a_jetson_builds_with_the_cuda_of_its_jetpack(ask):
    request = "torch==2.7.1 --from-source --gpu 8.7 --platform linux-aarch64"
    result = ask(f"{request} --jetpack 6.2")
    assert (result["status"], result["builds"][0]["cuda"], result["targets"]) == (0, "12.6", ["87"])
    assert ask(f"{request} --jetpack 6.2 --cuda 11.8")["errors"] == ["cuda-mismatch"]
    assert ask(request)["verdict"] == "unknown"


def test_where_no_prebuilt_fits_the_framework_is_built(ask):
    request = "torch==2.16.0 --source pypi --gpu 6.1 --driver 580.95.05 --platform linux-64"
    result = ask(request)
    assert (result["status"], result["mode"]) == (0, "source")
    assert (result["builds"][0]["cuda"], result["builds"][0]["cudnn"]) == ("12.9", "9.10.2.21")
    assert "gpu-too-old" in ask(f"{request} --extensions")["errors"]
    assert ask(f"{request} --cuda 13")["errors"] == ["gpu-too-old"]


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        (f"tensorflow==1.15.2 --cuda 11.2 {A100}", 1, "cuda-mismatch"),
        (f"tensorflow==1.15.2 --python 3.9 {PASCAL}", 1, "python-unsupported"),
        (f"tensorflow==1.15.2 --system-cudnn 8.0.5 {PASCAL}", 1, "cudnn-mismatch"),
        (f"tensorflow==2.15.1 --cuda 12.2 {PASCAL}", 1, "driver-too-old"),
        (f"tensorflow==2.15.1 {WINDOWS}", 1, "platform-unsupported"),
        (f"tensorflow==2.15.1 --cuda 13.0 {A100}", 1, "cudnn-mismatch"),
        (f"torch==2.7.1 --cuda 13.0 {A100}", 3, "unknown"),
        (f"tensorflow==99.0 {A100}", 3, "unknown"),
        (f"torch==2.7.1 --cuda 12.7 {A100}", 3, "unknown"),
        (f"torch==2.9.1 --from-source --cmake 3.22 {A100}", 1, "compiler-unsupported"),
        ("torch --cuda 12.6 --platform osx-arm64", 1, "platform-unsupported"),
        (f"nimbel {A100}", 2, "bad-input"),
        (f"torch --framework jax {A100}", 2, "bad-input"),
        (f"torch --compiler 'gcc>=9' {A100}", 2, "bad-input"),
        (f"torch --compiler msvc==17.9 {WINDOWS}", 2, "bad-input"),
        (f"tensorflow --bazel latest {A100}", 2, "bad-input"),
        (f"tensorflow --cpu-features avx3 {A100}", 2, "bad-input"),
        ("cupy --cpu --platform linux-64", 2, "bad-input"),
    ],
)
def test_what_cannot_be_built_says_why(ask, request_, status, code):
    result = ask(request_)
    assert result["status"] == status and code in result["errors"] + result["caveats"]


def test_without_a_pin_the_newest_release_that_builds_is_chosen(ask):
    assert ask(f"tensorflow {WINDOWS}")["builds"][0]["version"] == "2.10.1"
    assert ask(f"tensorflow --cuda 10.0 {PASCAL}")["builds"][0]["version"] == "2.0.4"


def test_cpu_flags_are_those_that_a_fleet_has_in_common(ask, tmp_path):
    def hosts(*features, platform="linux-64"):
        for index, listed in enumerate(features):
            host = {"schema": 1, "platform": platform, "gpus": [], "cpu_features": listed.split()}
            (tmp_path / f"{index}.json").write_text(json.dumps(host))
        return " ".join(f"--host {tmp_path / f'{index}.json'}" for index in range(len(features)))

    new, old = "sse4_1 sse4_2 avx avx2 fma avx512f", "sse4_1 sse4_2 avx"
    assert ask(f"tensorflow==2.10.1 --cpu {hosts(new, old)}")["cpu_flags"] == ["-msse4.1", "-msse4.2", "-mavx"]
    assert ask(f"tensorflow==2.10.1 --cpu {hosts(new, platform='win-64')}")["cpu_flags"] == ["/arch:AVX512"]
    blind = ask(f"tensorflow==2.10.1 --cpu {hosts(new, '')}")
    assert blind["cpu_flags"] == [] and "1 of the machines" in blind["told"]


def test_printed_variables_can_be_evaluated(capsys):
    words = ["toolchain", "--framework", *f"torch==2.7.1 --source pypi --gpu 8.9 {A100} --print variables".split()]
    assert main(words) == 0
    printed = capsys.readouterr()
    assert "gcc 9 to 13" in printed.err
    shown = subprocess.check_output(["sh", "-c", f'{printed.out}echo "$TORCH_CUDA_ARCH_LIST $CUDA_HOME"'], text=True)
    assert shown == "8.0;8.9 /usr/local/cuda-12.6\n"
    assert main([*words, "--compiler", "gcc==14"]) == 1
    assert capsys.readouterr().out == ""
