import subprocess
import sys

import pytest

from environment.verify.verify_rig import GPU, NO_GPU, codes, compile_library, lock_for
from gpuenv._environment.verify.available import SELFTESTS

UNTESTED = ("gpu-not-tested", "warning")
NVRTC = "libnvrtc.so.99"


@pytest.fixture
def nvrtc(env):
    """Loaded on demand by a part of torch that is also linked with a driver that is absent."""
    env.torch()
    library = compile_library(env.site / "nvidia/nvrtc/lib" / NVRTC)
    driver = compile_library(env.prefix / "libcuda.so.99")
    compile_library(env.site / "torch/lib/libcaffe2_nvrtc.so", [library, driver], "$ORIGIN/../../nvidia/nvrtc/lib")
    driver.unlink()
    return library


def test_libraries_are_found_as_the_framework_finds_them_with_no_gpu(env, nvrtc):
    proof = env.verify(NO_GPU, lock_for("torch"))
    assert codes(proof) == [UNTESTED]
    assert proof.libraries == {"torch": {"missing": {}, "paths": [str(nvrtc.resolve())]}}


@pytest.mark.parametrize(
    ("host", "lock", "expected"),
    [
        (NO_GPU, lock_for("torch"), [("library-missing", "error"), UNTESTED]),
        (GPU, None, [("library-missing", "error")]),
        (NO_GPU, None, [("library-missing", "warning"), UNTESTED]),
        (GPU, lock_for("torch", cpu=True), []),
    ],
)
def test_a_missing_library_is_an_error_when_a_gpu_is_wanted(env, nvrtc, host, lock, expected):
    nvrtc.unlink()
    proof = env.verify(host, lock)
    assert codes(proof) == expected
    assert list(proof.libraries["torch"]["missing"]) == [NVRTC]


def test_a_copy_that_the_loader_does_not_reach_is_missing_and_the_fix_works(env, nvrtc, monkeypatch):
    folder = (env.prefix / "lib").resolve()
    nvrtc.rename(folder / NVRTC)
    (finding,) = env.verify(GPU).findings
    assert f"Add {folder} to LD_LIBRARY_PATH" in finding.fix
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    assert env.verify(GPU).findings == ()


def test_a_damaged_library_is_missing(env, nvrtc):
    nvrtc.write_text("half a download")
    (finding,) = env.verify(GPU).findings
    assert (finding.code, "file too short" in finding.message) == ("library-missing", True)


@pytest.mark.parametrize("how", ["variable", "link"])
def test_a_library_from_outside_is_named(env, nvrtc, tmp_path, monkeypatch, how):
    other = compile_library(tmp_path / "env-system" / NVRTC)
    if how == "variable":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other.parent), prepend=":")
    else:
        nvrtc.unlink()
        nvrtc.symlink_to(other)
    proof = env.verify(GPU)
    assert codes(proof) == [("library-shadowed", "warning")]
    assert str(other.resolve()) in proof.findings[0].message


@pytest.mark.parametrize(("old_style", "expected"), [(True, "[]"), (False, f"['{NVRTC}']")])
def test_pythons_own_rpath_serves_only_libraries_without_a_runpath(tmp_path, old_style, expected):
    """Why a wheel may miss the toolkit in a conda environment, although ctypes finds it."""
    python = compile_library(tmp_path / "bin/python", runpath="$ORIGIN/../lib", old_style=True)
    needs = [compile_library(tmp_path / "lib" / NVRTC)]
    importer = compile_library(tmp_path / "site/libframework.so", needs, "$ORIGIN", old_style)
    code = "import sys, loader; sys.executable = sys.argv[1]; print(list(loader.missing([loader.Path(sys.argv[2])])))"
    done = subprocess.run(
        [sys.executable, "-Bc", code, python, importer], cwd=SELFTESTS, capture_output=True, text=True
    )
    assert done.stdout.strip() == expected, done.stderr


def test_what_old_onnxruntime_fails_to_preload_in_silence_is_missing(env):
    env.standin("onnxruntime")
    compile_library(env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so")
    blocks = (f'try:\n    CDLL("{name}")\nexcept OSError: pass\n' for name in ("libcudart.so.99.0", "libcudnn.so.1"))
    env.write("onnxruntime/capi/_ld_preload.py", "".join(blocks))
    proof = env.verify(NO_GPU, lock_for("onnxruntime"))
    assert list(proof.libraries["onnxruntime"]["missing"]) == ["libcudart.so.99.0"]
    assert proof.builds["onnxruntime"]["cuda"] == "99"
