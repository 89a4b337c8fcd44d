"""`toolchain` on this machine, whose programs are stand-ins that print what the real ones do."""

import zipfile

import pytest

from gpuenv._core.model import Capability, Gpu, Host
from gpuenv._host.build_tools import parse_banner

HOST = Host("linux-64", "2.30", driver="580.95.05", cuda="13.0", gpus=(Gpu(None, Capability(6, 1)),))


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name in ("CUDA_PATH", "CXX", "CUDAHOSTCXX", "CONDA_PREFIX", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr("gpuenv._operations.toolchain.find_target", lambda *_: HOST)

    def put(name, banner):
        path = tmp_path / "bin" / name
        path.write_text(f"#!/bin/sh\necho '{banner}'\n: > \"$0.ran\"\nexit\n")
        path.chmod(0o755)
        return path

    return put


def test_the_systems_compiler_is_refused_until_an_older_one_lies_beside_it(ask, install, tmp_path):
    install("nvcc", "Cuda compilation tools, release 10.2, V10.2.89")
    install("g++", "gcc version 9.2.1 20191008 (Ubuntu 9.2.1-9ubuntu2)")
    result = ask("tensorflow==1.15.2")
    assert (result["builds"][0]["cuda"], result["errors"]) == ("10.2", ["compiler-unsupported"])
    assert "Bazel is not on PATH" in result["told"] and "no python on PATH" in result["told"]

    install("g++-7", "gcc version 7.5.0 (Ubuntu 7.5.0-3ubuntu1)")
    install("python", "Python 3.7.5")
    bazel = install("bazel", "")
    with zipfile.ZipFile(bazel, "a") as archive:
        archive.writestr("build-label.txt", "0.26.1")
    result = ask("tensorflow==1.15.2")
    assert (result["errors"], result["tools"]["bazel"]["found"]) == ([], "0.26.1")
    assert result["variables"]["GCC_HOST_COMPILER_PATH"] == str(tmp_path / "bin" / "gcc-7")
    assert result["variables"]["CUDA_HOME"] == str(tmp_path)
    assert "The default compiler, gcc 9.2.1, is refused" in result["told"] and "no python" not in result["told"]
    assert ask("tensorflow==1.15.2 --bazel 0.29.1")["errors"] == ["compiler-unsupported"]


def test_bazelisk_is_not_run_and_a_described_host_runs_nothing(ask, install, tmp_path):
    install("bazel", "github.com/bazelbuild/bazelisk")
    install("g++", "gcc version 9.2.1")
    ask("tensorflow==2.10.1 --platform linux-64")
    assert not list(tmp_path.glob("bin/*.ran"))
    assert "Bazel is not on PATH" not in ask("tensorflow==2.10.1")["told"]
    assert [path.name for path in tmp_path.glob("bin/*.ran")] == ["g++.ran"]


def test_extensions_are_for_the_active_torch_and_the_very_nvcc(ask, install, tmp_path, monkeypatch):
    record = tmp_path / "lib" / "python3.12" / "site-packages" / "torch-2.4.1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: torch\nVersion: 2.4.1\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    install("clang++", "clang version 16.0.6")
    install("nvcc", "release 12.2, V12.2.140")
    result = ask("torch")
    assert (result["builds"][0]["version"], result["errors"], result["caveats"]) == ("2.4.1", [], ["cuda-mismatch"])
    install("nvcc", "release 12.2, V12.2.91")
    assert ask("torch")["errors"] == ["compiler-unsupported"]


def test_the_active_build_of_conda_is_told_by_its_record(ask, install, tmp_path, monkeypatch):
    record = tmp_path / "lib" / "python3.12" / "site-packages" / "torch-2.7.1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: torch\nVersion: 2.7.1\n")
    (record / "INSTALLER").write_text("conda\n")
    (tmp_path / "conda-meta").mkdir()
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    install("python", "Python 3.12.8")
    for build, cuda in (("cuda126", "12.6"), ("cuda129", "12.9"), ("cpu", None)):
        (path := tmp_path / "conda-meta" / f"pytorch-2.7.1-{build}_mkl_py312_h0_300.json").touch()
        result = ask("torch")
        assert (result["builds"][0]["cuda"], result["python"]) == (cuda, "3.12")
        path.unlink()


@pytest.mark.parametrize(
    ("banner", "named"),
    [
        ("Microsoft (R) C/C++ Optimizing Compiler Version 19.29.30154 for x64", "MSVC 19.29.30154"),
        ("Microsoft (R) C/C++-Optimierungscompiler Version 19.44.35207.1 für x64", "MSVC 19.44.35207"),
        ("Ubuntu clang version 14.0.0-1ubuntu1\nFound candidate GCC installation: /usr/lib/gcc/11", "clang 14.0.0"),
        ("Using built-in specs.\ngcc version 13.4.0 (conda-forge gcc 13.4.0-18)", "gcc 13.4.0"),
        ("sh: g++: not found", "None"),
    ],
)
def test_banners(banner, named):
    assert str(parse_banner(banner)) == named
