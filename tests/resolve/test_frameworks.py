"""Frameworks whose builds bring no CUDA, alone and together."""

import shlex
import subprocess

import pytest

from rig.world import H100, TORCH, V100, site_rows, torch_code

OLD = "50 60 70 75 80 86 90"
# It can be imported only if the loader finds this library by its bare name, as with the real one.
TINY_CUPY = """
import ctypes
from types import SimpleNamespace as Space
ctypes.CDLL("libcublas.so.90")
__version__ = "13.90.0"
libraries = dict.fromkeys(["nvrtc", "cublas", "cufft", "curand", "cusolver", "cusparse"], Space(getVersion=int))
cuda = Space(runtime=Space(is_hip=False), driver=Space(get_build_version=lambda: 12060), **libraries)
"""
TINY_TENSORRT = '__version__ = "90.0.0"\nclass ILogger: pass\nclass Builder: pass\n'


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libcublas.so.90"
    command = ["cc", "-shared", f"-Wl,-soname,{path.name}", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=b"int present;", check=True)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def _more_packages(registry, tmp_path, library):
    def rows(name, *found):
        site_rows(tmp_path / "matrices", name, [{"source": "pypi", "targets": OLD, **row} for row in found])

    rows("cupy", *({"versions": ["13.90.0"], "package": f"cupy-cuda{c[:2]}x", "cuda": c} for c in ("11.8", "12.6")))
    rows(
        "tensorflow", {"versions": ["90.0.0"], "cuda": "12.5", "cudnn": ">=9.10,<10", "requires": ["nvidia-cudnn-cu12"]}
    )
    rows("onnxruntime", {"versions": ["90.0.0"], "cuda": "12.6", "cudnn": ">=9,<10"})
    rows("tensorrt", {"versions": ["90.0.0"], "source": "nvidia", "package": "tensorrt-cu12-libs", "cuda": "12.6"})
    for line in (11, 12):
        registry.wheel(f"cupy-cuda{line}x", "13.90.0", files={"cupy/__init__.py": TINY_CUPY})
    registry.wheel("cuda-toolkit", "12.6.3", ["nvidia-cublas-cu12; extra == 'cublas'"])
    registry.wheel("cuda-toolkit", "13.0.0")
    registry.wheel("nvidia-cublas-cu12", "12.6.4.1", files={"nvidia/cublas/lib/libcublas.so.90": library})
    for name in ("cuda-runtime", "cuda-nvrtc", "cufft", "curand"):
        registry.wheel(f"nvidia-{name}-cu12", "12.6.77")
    registry.wheel("nvidia-cudnn-cu12", "9.17.1.4")
    registry.conda("cudatoolkit", "11.8.0", files={"lib/libcublas.so.90": library})
    for name in ("tensorflow", "onnxruntime-gpu", "onnxruntime"):
        registry.wheel(name, "90.0.0")
    registry.wheel("rembg", "1.0", ["onnxruntime"])
    registry.wheel("tensorrt-cu12-libs", "90.0.0", index="nvidia")
    files = {"tensorrt_bindings/__init__.py": TINY_TENSORRT, "tensorrt_bindings/plugin/__init__.py": "register = 7"}
    registry.wheel("tensorrt-cu12-bindings", "90.0.0", files=files)


def shell(user, script):
    done = subprocess.run(["bash", "-c", script], cwd=user.project, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(("host", "cudnn"), [(V100, "9.10.2.21"), (H100, "9.17.1.4")])
def test_a_floating_cudnn_is_the_newest_with_code_for_the_gpu(venv_user, host, cudnn):
    done = venv_user("lock", "--framework", "tf>=90", *host)
    assert done.data["builds"][0]["cudnn"] == venv_user.locked("pip")["nvidia-cudnn-cu12"]["version"] == cudnn


def test_three_frameworks_share_one_cuda_and_one_cudnn(venv_user):
    others = ("--framework", "tensorflow>=90", "--framework", "onnxruntime-gpu>=90")
    done = venv_user("lock", *TORCH, *others, *H100, "--source", "pypi")
    assert [build[1:] for build in done.builds] == [
        ("90.1.0", "pypi", "12.6"),
        ("90.0.0", "pypi", "12.5"),
        ("90.0.0", "pypi", "12.6"),
    ]
    wheels = {name: entry["version"] for name, entry in venv_user.locked("pip").items()}
    assert {name: version for name, version in wheels.items() if "cudnn" in name} == {"nvidia-cudnn-cu12": "9.10.2.21"}
    assert {"nvidia-cublas-cu12", "nvidia-cuda-runtime-cu12"} <= set(wheels)


def test_a_clash_of_two_frameworks_is_not_tried_again_for_each_release_of_a_third(venv_user, registry, tmp_path):
    def rows(name, versions, cuda):
        row = {"versions": versions, "source": "pypi", "targets": OLD, "cuda": cuda}
        site_rows(tmp_path / "matrices", name, [row])

    rows("tensorflow", ["90.0.0", "90.1.0"], "12.5")
    rows("onnxruntime", [f"89.{minor}.0" for minor in range(50)] + ["90.0.0"], "12.6")
    registry.wheel("tensorflow", "90.1.0", ["fsspec<2"])
    registry.wheel("fsspec", "1.0")
    registry.wheel("torch", "90.1.0", ["nvidia-cudnn-cu12==9.10.2.21", "fsspec>=2"], tag="1-py3-none-any")
    others = ("--framework", "tensorflow>=90", "--framework", "onnxruntime>=89")
    done = venv_user("lock", *TORCH, *others, *H100, "--source", "pypi")
    assert [build[1] for build in done.builds] == ["90.1.0", "90.0.0", "90.0.0"]
    assert done.stderr.count("Resolving") == 2


def test_an_extra_cannot_put_the_cpu_package_over_the_gpu_one(venv_user):
    venv_user("lock", "--framework", "onnxruntime>=90", "--pip", "rembg", *H100)
    assert {name for name in venv_user.locked("pip") if "onnx" in name or name == "rembg"} == {
        "onnxruntime-gpu",
        "rembg",
    }


def test_tensorrt_comes_from_nvidias_index_and_imports(venv_user, registry):
    registry.wheel("tensorrt-cu12-libs", "90.0.0")  # PyPI has a stub of the same name
    venv_user("create", "--framework", "tensorrt>=90", *H100, "-p", "env", "--yes")
    assert "/nvidia/" in venv_user.locked("pip")["tensorrt-cu12-libs"]["url"]
    assert venv_user.evaluate("env", "tensorrt", "Builder.__module__") == "tensorrt_bindings"
    assert venv_user.evaluate("env", "tensorrt.plugin", "register") == "7"


def test_a_venv_finds_its_cuda_once_activated_and_leaves_no_trace(venv_user):
    name = "it's $HOME"
    venv_user("create", "--framework", "cupy-cuda12x==13.90.0", *H100, "-p", name, "--yes")
    activate, state = f"source {shlex.quote(name)}/bin/activate", 'echo "${LD_LIBRARY_PATH-unset} ${CUDA_PATH-unset}"'
    script = f"unset LD_LIBRARY_PATH; export CUDA_PATH=/mine; {activate}; {activate}; deactivate; {state}"
    assert shell(venv_user, script) == ["unset", "/mine"]
    assert shell(venv_user, f"{activate}; python -c 'import cupy; print(cupy.__version__)'") == ["13.90.0"]
    assert shell(venv_user, f"export LD_LIBRARY_PATH=/mine; {activate}; echo ${{LD_LIBRARY_PATH#*:}}") == ["/mine"]


def test_deactivation_keeps_what_was_added_meanwhile_and_outlives_the_venv(venv_user):
    venv_user("create", "--framework", "cupy-cuda12x==13.90.0", *H100, "-p", "env", "--yes")
    script = """unset LD_LIBRARY_PATH; source env/bin/activate; export LD_LIBRARY_PATH=/before:$LD_LIBRARY_PATH:/after
        /bin/rm -r env; deactivate; echo $LD_LIBRARY_PATH ${CUDA_PATH-unset}"""
    assert shell(venv_user, script) == ["/before:/after", "unset"]


def test_a_wheel_borrows_cuda_from_a_conda_build_when_neither_source_has_both(mamba_user, registry, tmp_path):
    torch = {"versions": ["80.0.0"], "source": "conda", "variant": "cuda118*", "cuda": "11.8", "targets": OLD}
    site_rows(tmp_path / "matrices", "torch", [torch])
    registry.conda("cuda-version", "11.8")
    registry.conda_python_package("pytorch", "80.0.0", "cuda118_0", [], "torch", torch_code("80.0.0", "11.8"))
    request = ("--framework", "torch>=80", "--framework", "cupy==13.90.0")
    done = mamba_user("create", *request, *V100, "-p", "env", "--yes")
    assert done.builds == [("torch", "80.0.0", "conda", "11.8"), ("cupy", "13.90.0", "pypi", "11.8")]
    assert "mixed-sources" in done.codes
    assert "cudatoolkit" in mamba_user.locked("conda")
    assert set(mamba_user.locked("pip")) == {"cupy-cuda11x"}
    assert mamba_user.evaluate("env", "cupy", "__version__") == "13.90.0"
    registry.wheel("nvidia-cufft-cu11", "10.7.2.124")
    registry.wheel("spectra", "1.0", ["nvidia-cufft-cu11"])
    refused = mamba_user("add", "--pip", "spectra", "--no-install", "--yes", status=1)
    assert "nvidia-cufft-cu11 would bring CUDA from wheels" in refused.text


def test_a_cpu_build_that_is_a_mere_dependency_does_not_bar_the_lock(venv_user, registry, tmp_path):
    site_rows(
        tmp_path / "matrices", "onnxruntime", [{"versions": ["90.0.0"], "source": "pypi", "package": "onnxruntime"}]
    )
    venv_user("lock", *TORCH, "--pip", "rembg", *H100)
    assert "onnxruntime" in venv_user.locked("pip")
    done = venv_user("create", "--file", "conda-lock.yml", *H100, "--dry-run")
    assert [build[0] for build in done.builds] == ["torch"]
    venv_user("lock", "--check")
    assert venv_user("check", "--file", "environment.yml", *H100).data["verdict"] == "caveat"


def test_a_cupy_that_asks_the_driver_for_its_nvrtc_is_not_called_incomplete(venv_user, registry, tmp_path):
    code = f"""{TINY_CUPY}
def refuse(): raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
cuda.nvrtc = Space(getVersion=refuse)
"""
    row = {"versions": ["13.91.0"], "source": "pypi", "package": "cupy-cuda12x", "cuda": "12.6", "targets": OLD}
    site_rows(tmp_path / "matrices", "cupy", [row])
    registry.wheel("cupy-cuda12x", "13.91.0", files={"cupy/__init__.py": code.replace("13.90", "13.91")})
    done = venv_user("create", "--framework", "cupy-cuda12x==13.91.0", *H100, "-p", "env", "--yes")
    assert "library-missing" not in done.codes


def test_cuda_11_comes_from_condas_toolkit_and_conda_activates_it(mamba_user, conda_base):
    mamba_user("create", "--framework", "cupy-cuda11x==13.90.0", *V100, "--source", "pypi", "-p", "env", "--yes")
    assert "cudatoolkit" in mamba_user.locked("conda")
    assert "cuda-toolkit" not in mamba_user.locked("pip")
    script = f"""set -e; PATH=$PATH:/usr/bin:/bin; source {conda_base}/etc/profile.d/conda.sh
        before=${{LD_LIBRARY_PATH-unset}}
        conda activate ./env; python -c 'import cupy; print(cupy.__version__)'
        conda deactivate; test "$before" = "${{LD_LIBRARY_PATH-unset}}"; echo ${{CUDA_PATH-unset}}"""
    assert shell(mamba_user, script) == ["13.90.0", "unset"]
