"""`--build-tools` and `--from-source`, with an nvcc that hands out a ready-made fat binary."""

from rig.gpu_binaries import fat_binary
from rig.registry import PLATFORM, PYTHON
from rig.world import V100

NVCC = "#!/bin/sh\nexec \"${0%/*}/python\" -c \"import shutil; shutil.copy('${0%/*}/kernel', 'kernel.o')\"\n"


def publish_tools(registry, cuda, code):
    registry.conda("cuda-nvcc", f"{cuda}.1", files={"bin/nvcc": NVCC, "bin/kernel": fat_binary(code)})
    for version in ("13.4.0", "14.3.0", "15.2.0"):
        registry.conda(f"gxx_{PLATFORM}", version, files={"bin/x86_64-conda-linux-gnu-g++": ""})
    for name, version in {
        "cuda-cudart-dev": cuda,
        "cmake": "3.31",
        "ninja": "1",
        f"sysroot_{PLATFORM}": "2.28",
    }.items():
        registry.conda(name, version)
    for name in ("setuptools", "wheel"):
        registry.wheel(name, "70.0")


def test_the_nearest_nvcc_comes_with_its_compiler_and_is_tried(mamba_user, registry):
    publish_tools(registry, "12.8", "70")
    request = ("--framework", "torch==90.1.0", "--source", "pypi", "--build-tools", *V100)
    outcome = mamba_user("create", *request, "-p", "env", "-y")
    assert outcome.data["compiler_tested"] and "nvcc 12.8 stands in for 12.6" in outcome.text
    assert mamba_user.locked("conda")[f"gxx_{PLATFORM}"]["version"] == "14.3.0"
    shown = mamba_user.shell("env", "sh", "-c", 'test -x "$CUDA_HOME/bin/nvcc" && echo "$TORCH_CUDA_ARCH_LIST"')
    assert shown.stdout == "7.0\n"
    checked = mamba_user("lock", "--check", "--gpu", "8.0", "--driver", "570.133.07")
    assert "nvcc 12.8 stands in" in checked.text and "variables compile for 7.0" in checked.text


def test_an_environment_for_a_source_build_holds_no_framework(mamba_user, registry):
    publish_tools(registry, "12.9", "90")  # not for the V100
    libraries = "libcublas libcusparse libcusolver libcurand libcufft cuda-nvrtc cuda-cupti cuda-nvml libnvjitlink"
    for name in (*(f"{library}-dev" for library in libraries.split()), "cuda-profiler-api"):
        registry.conda(name, "12.9")
    outcome = mamba_user(
        "create", "--framework", "cupy==13.6.0", "--cuda", "12.9", "--from-source", *V100, "-y", status=1
    )
    assert outcome.builds == [("cupy", "13.6.0", "source", "12.9")] and "no code for the GPUs" in outcome.text
    assert "no cuda-nvtx-dev" in outcome.text and "cuda-nvml-dev" in mamba_user.locked("conda")
    assert "libcublas-dev" in mamba_user.locked("conda") and not mamba_user.locked("pip")
    refused = mamba_user("lock", "--framework", "nimble", "--cuda", "10.1", "--from-source", *V100, "--force", status=1)
    assert "10.2 or later" in refused.text


def test_a_lock_for_a_project_without_packages_can_be_changed(mamba_user, registry):
    publish_tools(registry, "12.9", "70")
    registry.wheel("virtualenv", "20.0")
    registry.wheel("tiny", "1.0")
    mamba_user("lock", "--framework", "ngraph-bridge==0.15", "--from-source", "--python", PYTHON, status=3)
    for words in (("add", "tiny"), ("update",), ("remove", "tiny")):
        mamba_user(*words, "--no-install", status=3)
        assert ("tiny" in mamba_user.locked("pip")) == (words[0] != "remove")
