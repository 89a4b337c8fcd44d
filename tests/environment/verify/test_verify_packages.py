"""The packages beside the frameworks: their imports, their libraries and their scripts."""

import json

import pytest

from environment.verify.verify_rig import GPU, NO_GPU, codes, compile_library, lock_for
from gpuenv._core.gpu_packages.verdicts import PackageVerdict, PresentPackage
from gpuenv._environment.inventory import inventory
from gpuenv._environment.modules import main_module
from gpuenv._environment.verify.package_choice import packages_to_test

XGBOOST = """
import json
from types import SimpleNamespace
__version__ = "3.0"
def build_info(): return {"USE_CUDA": True}
def DMatrix(points, label): return SimpleNamespace(tolist=lambda: label)
def train(settings, data, rounds):
    config = json.dumps({"learner": {"generic_param": {"device": DEVICE}}})
    return SimpleNamespace(save_config=lambda: config, predict=lambda data: data)
"""


def results(proof):
    return {package.name: package.result for package in proof.packages}


def verdict(name, **fields):
    return PackageVerdict(package=PresentPackage(name=name, version="1.0"), **fields)


def install_xgboost(env, text):
    env.write("numpy.py", "def array(values): return values")
    env.install("xgboost", {"xgboost/__init__.py": text})


@pytest.mark.parametrize(
    ("name", "files", "module"),
    [
        ("pillow", ["PIL/__init__.py", "pillow.libs/libz.so.1"], "PIL"),
        ("pyyaml", ["_yaml/__init__.py", "yaml/__init__.py"], "yaml"),
        ("protobuf", ["google/_upb/_message.abi3.so", "google/protobuf/__init__.py"], "google.protobuf"),
        ("careless", ["tests/__init__.py", "tests/test_a.py", "setup.py", "real.py"], "real"),
        ("kernels", ["ops.cpython-312-x86_64-linux-gnu.so"], "ops"),
        ("bare-namespace", ["loose/part.py"], "loose"),
        ("only-libraries", ["nvidia/cu13/lib/libcublas.so.13", "libplain.so", "../../../bin/tool.py"], None),
        ("types-thing", ["thing-stubs/__init__.pyi"], None),
    ],
)
def test_the_module_is_found_in_the_list_of_files(env, name, files, module):
    env.install(name, dict.fromkeys(files))
    assert main_module(inventory(env.prefix)["pip", name]) == module


def test_a_conda_package_without_files_stands_for_its_namesake(env):
    (env.prefix / "conda-meta").mkdir()
    for name, files, depends in (
        ("plots", [], ["plots-base >=1", "gui"]),
        ("plots-base", ["lib/python3.12/site-packages/plotting/__init__.py"], []),
        ("gui", ["lib/python3.12/site-packages/gui.py"], []),
    ):
        record = {"name": name, "version": "1", "build": "0", "files": files, "depends": depends}
        (env.prefix / f"conda-meta/{name}-1-0.json").write_text(json.dumps(record))
    chosen = packages_to_test(inventory(env.prefix), (), lock_for(pip=("plots",)), ())
    assert [(package.name, package.module) for package in chosen] == [("plots-base", "plotting")]


def test_each_named_package_is_imported_and_blamed_only_for_itself(env, monkeypatch):
    monkeypatch.setenv("GPUENV_IMPORT_TIMEOUT", "1")
    sources = {
        "a-crashes": "import os; os.abort()",
        "b-sound": "import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()",
        "c-raises": "import absent",
        "d-exits": "raise SystemExit(0)",
        "e-hangs": "import time; time.sleep(600)",
        "loader": "",  # as one of the self-tests' own modules is called
        "unnamed": "import absent",
    }
    for name, text in sources.items():
        env.install(name, {f"{name.replace('-', '_')}.py": text})
    proof = env.verify(NO_GPU, lock_for(pip=tuple(sources)[:-1]))
    assert [name for name, result in results(proof).items() if result == "passed"] == ["b-sound", "loader"]
    assert [finding.message.partition(": ")[0] for finding in proof.findings] == [
        f"{name} 1.0 cannot be imported" for name in ("a-crashes", "c-raises", "d-exits", "e-hangs")
    ]
    assert "signal 6" in proof.findings[0].message
    assert "did not finish in 1 seconds" in proof.findings[3].message


def test_a_module_under_a_folder_of_a_pth_file_is_imported_by_its_real_name(env):
    env.install("deep", {"deep.pth": "vendor/all", "vendor/all/tool_kit/__init__.py": "assert __name__ == 'tool_kit'"})
    assert results(env.verify(NO_GPU, lock_for(pip=("deep",)))) == {"deep": "passed"}


def test_an_import_that_needs_the_driver_fails_only_where_there_is_one(env):
    env.install("eager", {"eager.py": "raise OSError('libcuda.so.1: cannot open shared object file')"})
    env.install("broken", {"broken.py": "raise OSError('No GPU support. libcudart.so.12: cannot open shared object')"})
    lock = lock_for(pip=("eager", "broken"))
    assert results(env.verify(NO_GPU, lock)) == {"broken": "failed", "eager": "not-tested"}
    assert results(env.verify(GPU, lock)) == {"broken": "failed", "eager": "failed"}


def test_a_script_catches_a_silent_fall_back_to_the_cpu_in_any_venv(env):
    install_xgboost(env, XGBOOST.replace("DEVICE", "settings['device']"))
    proof = env.verify(GPU)
    assert (codes(proof), proof.ran_on_gpu) == ([], True)
    assert codes(env.verify(NO_GPU)) == [("gpu-not-tested", "warning")]
    install_xgboost(env, XGBOOST.replace("DEVICE", "'cpu'"))
    (finding,) = env.verify(GPU).findings
    assert finding.severity == "error"
    assert finding.message.startswith("xgboost 1.0 failed the training on GPU 0")


def test_a_changed_interface_is_not_tested_but_the_same_error_inside_the_package_fails(env):
    install_xgboost(env, XGBOOST.replace("def train(", "def fit("))
    proof = env.verify(GPU)
    assert (codes(proof), proof.ran_on_gpu) == ([("package-not-tested", "warning")], False)
    install_xgboost(env, XGBOOST.replace("DEVICE", "json.absent"))
    assert codes(env.verify(GPU)) == [("verify-failed", "error")]


def test_what_only_came_with_a_framework_cannot_fail_the_environment(env):
    env.torch()
    env.install("torch", {"torch/__init__.py": None}, requires=["xgboost"])
    install_xgboost(env, XGBOOST.replace("DEVICE", "'cpu'"))
    assert codes(env.verify(GPU, lock_for("torch"))) == [("verify-failed", "warning")]
    env.install("app", {"app.py": ""}, requires=["xgboost>=1"])
    assert codes(env.verify(GPU, lock_for("torch", pip=("app",)))) == [("verify-failed", "error")]


def test_a_tool_of_the_system_is_an_error_only_for_a_package_that_was_named(env):
    env.install("torchcodec", {"torchcodec/__init__.py": "raise RuntimeError('Could not load libtorchcodec.')"})
    env.install("app", {"app.py": ""}, requires=["torchcodec"])
    assert codes(env.verify(GPU, lock_for(pip=("app",)))) == [("tool-missing", "warning")]
    (finding,) = env.verify(GPU, lock_for(pip=("torchcodec",))).findings
    assert (finding.severity, "FFmpeg" in finding.message) == ("error", True)


def test_essential_and_borrowed_libraries_must_load(env, tmp_path):
    runtime = compile_library(tmp_path / "libcudart.so.90")
    env.install("kernels", {f"kernels/{name}": "" for name in ("__init__.py", "sound.so", "broken.so", "helped.so")})
    compile_library(env.site / "kernels/sound.so")
    compile_library(env.site / "kernels/broken.so", [runtime])
    proof = env.verify(GPU, gpu_packages=[verdict("kernels", essential=("kernels/sound.so",))])
    assert (codes(proof), proof.packages[0].libraries) == ([], ("sound.so",))
    compile_library(env.site / "kernels/helped.so", [compile_library(env.site / "other/libhelper.so")])
    proof = env.verify(GPU, gpu_packages=[verdict("kernels", essential=("kernels/helped.so",))])
    assert (codes(proof), proof.packages[0].libraries) == ([], ("helped.so",))
    for fields, words in (
        ({"essential": ("kernels/broken.so",)}, "kernels 1.0 cannot load broken.so: OSError: libcudart.so.90"),
        ({"essential": ("kernels/sound.so",), "borrows": ("libcublas.so.90",)}, "cannot load libcublas.so.90"),
    ):
        (finding,) = env.verify(GPU, gpu_packages=[verdict("kernels", **fields)]).findings
        assert (finding.code, finding.severity, words in finding.message) == ("library-missing", "error", True)
