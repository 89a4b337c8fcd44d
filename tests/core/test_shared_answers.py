"""The questions that several commands ask: which cuDNN loads, which framework is incidental, what a package is."""

from dataclasses import replace

import pytest
from packaging.markers import Marker

from gpuenv._catalog.database import Database
from gpuenv._core.incidental import is_incidental
from gpuenv._core.markers import marker_environment
from gpuenv._core.model import Build, Evidence
from gpuenv._core.nvidia import package_names
from gpuenv._core.nvidia.cudnn import loaded_cudnn

DATABASE = Database()
MEASURED = (Evidence("measured", "torch.whl"),)
BUNDLING = Build("torch", "2.7.1", "pypi", "linux-64", "torch", cuda="12.6", cudnn="==9.5.*", evidence=MEASURED)
REQUIRING = replace(BUNDLING, requires=("nvidia-cudnn-cu12==9.5.1.17",))
DOCUMENTED = replace(BUNDLING, evidence=())
FROM_CONDA = replace(BUNDLING, source="conda")
WHEELS = {"nvidia-cudnn-frontend": "1.0", "nvidia-cudnn-cu11": "8.9", "nvidia-cudnn-cu12": "9.5"}


@pytest.mark.parametrize(
    ("builds", "wheels", "version"),
    [
        ([REQUIRING], WHEELS, "9.5"),
        ([REQUIRING], {}, "9.9"),
        ([BUNDLING], WHEELS, None),
        ([BUNDLING, REQUIRING], WHEELS, "9.5"),
        ([DOCUMENTED], WHEELS, "9.5"),
        ([DOCUMENTED], {"nvidia-cudnn-cu12": "9.20"}, None),
        ([DOCUMENTED], {}, None),
        ([FROM_CONDA], WHEELS, "9.9"),
        ([replace(FROM_CONDA, cuda=None)], WHEELS, None),
    ],
)
def test_which_cudnn_loads(builds, wheels, version):
    assert loaded_cudnn(builds, DATABASE, wheels=wheels, conda="9.9") == version


@pytest.mark.parametrize(
    ("framework", "requested", "on_gpu", "expected"),
    [
        ("jax", ["tensorflow"], ["tensorflow"], True),
        ("jax", ["tensorflow", "jax"], ["tensorflow"], False),
        ("jax", ["tensorflow"], [], False),
        ("torchvision", [], ["torch"], False),
        ("torch", [], ["torchvision"], False),
    ],
)
def test_an_incidental_cpu_framework(framework, requested, on_gpu, expected):
    assert is_incidental(framework, DATABASE, requested=requested, on_gpu=on_gpu) is expected


@pytest.mark.parametrize(
    ("platform", "marker"),
    [
        ("linux-64", "sys_platform == 'linux' and platform_machine == 'x86_64'"),
        ("linux-aarch64", "platform_system == 'Linux' and platform_machine == 'aarch64'"),
        ("win-64", "os_name == 'nt' and platform_machine == 'AMD64'"),
        ("osx-arm64", "sys_platform == 'darwin' and platform_machine == 'arm64'"),
    ],
)
def test_markers_follow_the_platform_and_the_latest_patch_release(platform, marker):
    marker = Marker(f"{marker} and python_version == '3.9' and python_full_version > '3.9.20'")
    assert marker.evaluate(marker_environment(platform, "3.9"))
    assert not marker.evaluate(marker_environment(platform, "3.9.1"))
    assert not marker.evaluate(marker_environment("osx-64", "3.9"))


@pytest.mark.parametrize(
    ("component", "cuda_major", "name"),
    [("nvcc", 12, "nvidia-cuda-nvcc-cu12"), ("cublas", 13, "nvidia-cublas"), ("cudnn", 13, "nvidia-cudnn-cu13")],
)
def test_the_names_of_nvidias_wheels(component, cuda_major, name):
    assert package_names.wheel_name(component, cuda_major) == name
    assert package_names.is_wheel_of(name, component) and not package_names.is_wheel_of(name, "nccl")
