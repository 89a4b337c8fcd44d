"""Libraries and compilers that a GPU package takes from other packages."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from environment.verify.verify_rig import GPU, codes, compile_library
from gpuenv._base.prefix import activated
from gpuenv._catalog.database import Database
from gpuenv._core.gpu_packages.verdicts import PackageVerdict, PresentPackage
from gpuenv._core.model import Build
from gpuenv._core.rules import Stack
from gpuenv._environment.activation import startup_hook
from gpuenv._environment.activation.borrowed import serve_gpu_packages
from gpuenv._environment.gpu_packages import InspectedPackages
from gpuenv._environment.inventory import inventory

DATABASE = Database()
OPENER = "void *dlopen(const char *, int);\nint can_open(const char *name) { return dlopen(name, 2) != 0; }"
SPEECH = "import ctypes, os; can_open = ctypes.CDLL(os.path.join(__path__[0], 'core.so')).can_open"
BORROWS = PackageVerdict(
    package=PresentPackage(name="speech", version="1.0"), essential=("speech/core.so",), borrows=("libcudnn.so.90",)
)


def serve(env, *verdicts, builds=()):
    packages = InspectedPackages(installed=inventory(env.prefix))
    serve_gpu_packages(env.prefix, packages, verdicts, Stack(builds), DATABASE)


def output(prefix, code, **variables):
    command = [prefix / "bin/python", "-c", code]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True).stdout.split()


@pytest.fixture
def speech(env):
    """A package that opens cuDNN by name, which has a part and is linked with a library of another wheel."""
    env.install("speech", {"speech/__init__.py": SPEECH, "speech/core.so": None})
    compile_library(env.site / "speech/core.so", source=OPENER)
    paths = ["cublas/lib/libcublas.so.90", "cudnn/lib/libcudnn.so.90", "cudnn/lib/libcudnn_ops.so.90"]
    env.install("nvidia-all", {f"nvidia/{path}": None for path in paths})
    cublas = compile_library(env.site / "nvidia" / paths[0])
    for path in paths[1:]:
        compile_library(env.site / "nvidia" / path, [cublas])
    return env


def test_a_package_opens_what_it_borrows_without_activation_and_nothing_else_sees_it(speech, tmp_path):
    opens = "import speech; print(speech.can_open(b'libcudnn.so.90'), speech.can_open(b'libcudnn_ops.so.90'))"
    assert output(speech.prefix, opens) == ["0", "0"]
    assert codes(speech.verify(GPU, gpu_packages=[BORROWS])) == [("library-missing", "error")]
    serve(speech, BORROWS)
    assert output(speech.prefix, opens) == ["1", "1"]
    assert codes(speech.verify(GPU, gpu_packages=[BORROWS])) == []
    assert output(speech.prefix, "import json; print('.so.90' in open('/proc/self/maps').read())") == ["False"]
    assert activated(speech.prefix).get("LD_LIBRARY_PATH") == os.environ.get("LD_LIBRARY_PATH")
    assert output(speech.prefix.rename(tmp_path / "moved"), opens) == ["1", "1"]


def test_a_systems_cuda_does_not_get_in_and_the_loan_ends_with_the_package(speech, tmp_path):
    serve(speech, BORROWS)
    system = compile_library(tmp_path / "system/libcublas.so.90").parent
    mapped = "import speech; print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libcublas' in line})"
    path = f"{system}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    assert output(speech.prefix, mapped, LD_LIBRARY_PATH=path) == [f"{speech.site}/nvidia/cublas/lib/libcublas.so.90"]
    serve(speech)
    assert output(speech.prefix, mapped) == []


def test_windows_gets_the_folder_when_the_package_is_imported(tmp_path, monkeypatch):
    added = []
    windows = SimpleNamespace(name="nt", path=os.path, environ={"PATH": "old"}, add_dll_directory=added.append)
    monkeypatch.setattr(startup_hook, "os", windows)
    (tmp_path / "bin").mkdir()
    settings = {"prefix": str(tmp_path), "frameworks": [], "variables": [], "libraries": []}
    hook = startup_hook.ImportWatcher({**settings, "borrowed": {"speech": ["bin/cublas64_12.dll"]}})
    hook.find_spec("other")
    assert added == []
    hook.find_spec("speech")
    assert (added, windows.environ["PATH"]) == ([str(tmp_path / "bin")], f"{tmp_path / 'bin'};old")


@pytest.mark.parametrize(("cuda", "is_offered"), [("13.2", True), ("12.8", False)])
def test_a_package_that_compiles_is_led_to_an_nvcc_of_torchs_cuda(env, monkeypatch, cuda, is_offered):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    env.install("flashinfer-python", {"flashinfer/__init__.py": ""})
    env.write("nvidia/cu13/bin/nvcc", "")
    env.write("nvidia_cuda_nvcc-13.0.88.dist-info/RECORD", "")
    torch = Build("torch", "90.1.0", "pypi", "linux-64", "torch", cuda=cuda)
    serve(env, PackageVerdict(package=PresentPackage(name="flashinfer-python", version="1.0")), builds=(torch,))
    code = "import flashinfer, os; print(os.path.exists(os.environ.get('CUDA_HOME', '/none') + '/bin/nvcc'))"
    assert output(env.prefix, code) == [str(is_offered)]
