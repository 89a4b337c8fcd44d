"""The bare interpreter: the start-up hook, and what verify says about it."""

import ast
import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from environment.verify.verify_rig import GPU, codes, compile_library
from gpuenv._base.prefix import activated
from gpuenv._environment.activation.variables import Variable, set_up_runtime, set_variables
from gpuenv._environment.verify.available import SELFTESTS
from rig.world import torch_code

BORROWS = SimpleNamespace(toolkit=">=12", modules={}, variables={"CUDA_PATH": "{toolkit}", "XLA_FLAGS": "-d={toolkit}"})
OPENS = "import ctypes; ctypes.CDLL('libcusolver.so.90')\n"
MAPPED = "sorted({l.split(None, 5)[5].strip() for l in open('/proc/self/maps') if '.so.90' in l})"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """With no RUNPATH, and one linked with another that comes later in the alphabet."""
    folder = tmp_path_factory.mktemp("libraries")
    compile_library(folder / "libcusolver.so.90", [compile_library(folder / "libcusparse.so.90")])
    compile_library(folder / "libcudnn_graph.so.90")
    return folder


@pytest.fixture
def cuda(env, libraries):
    shutil.copytree(libraries, env.site / "nvidia/all/lib")
    env.write("torch/__init__.py", OPENS + torch_code("90.1.0", "12.6"))
    set_up_runtime(env.prefix, [BORROWS])
    return env


def run(prefix, code, answer, **variables):
    command = [prefix / "bin/python", "-c", f"import json, os, sys\n{code}\nprint(json.dumps({answer}))"]
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_libraries_and_variables_come_with_the_framework_and_no_sooner(cuda):
    ask = "import importlib.util; importlib.util.find_spec('torch')"
    assert run(cuda.prefix, ask, f"[{MAPPED}, 'ctypes' in sys.modules, os.getenv('XLA_FLAGS')]") == [[], False, None]
    answer = f"[{MAPPED}, dict(os.environ)]"
    mapped, variables = run(cuda.prefix, f"{ask}; import torch", answer, CUDA_PATH="/system", XLA_FLAGS="-mine")
    toolkit = cuda.prefix / "etc/gpuenv/cuda"
    assert mapped == [str(cuda.site / f"nvidia/all/lib/{name}.so.90") for name in ("libcusolver", "libcusparse")]
    assert (variables["CUDA_PATH"], variables["XLA_FLAGS"]) == (str(toolkit), f"-d={toolkit} -mine")
    assert variables["PATH"].startswith(f"{cuda.prefix}/bin:")


def test_the_systems_copies_do_not_get_in(cuda, libraries):
    code = "import torch, ctypes; ctypes.CDLL('libcudnn_graph.so.90')"
    path = f"{libraries}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    mapped = run(cuda.prefix, code, MAPPED, LD_LIBRARY_PATH=path)
    assert [os.path.dirname(found) for found in mapped] == [str(cuda.site / "nvidia/all/lib")] * 3


def test_what_the_program_or_an_activated_shell_chose_stays(cuda):
    answer = "os.environ['CUDA_PATH']"
    assert run(cuda.prefix, "os.environ['CUDA_PATH'] = '/chosen'; import torch", answer) == "/chosen"
    assert run(cuda.prefix, "import torch", answer, VIRTUAL_ENV=str(cuda.prefix), CUDA_PATH="/chosen") == "/chosen"


def test_a_moved_environment_uses_its_own_files_and_a_damaged_one_still_starts(cuda, tmp_path):
    moved = cuda.prefix.rename(tmp_path / "mövéd env")
    assert run(moved, "import torch", "os.environ['CUDA_PATH']", LC_ALL="C.UTF-8") == f"{moved}/etc/gpuenv/cuda"
    shutil.rmtree(moved / "etc")
    next(moved.glob("lib/*/*/torch/__init__.py")).write_text("answer = 7")
    assert run(moved, "import torch", "torch.answer", LC_ALL="C") == 7


def test_links_and_variables_go_with_their_packages(cuda):
    shutil.rmtree(cuda.site / "nvidia")
    cuda.torch()
    set_up_runtime(cuda.prefix, [])
    assert not [path for path in (cuda.prefix / "etc").rglob("*") if path.is_symlink()]
    assert run(cuda.prefix, "import torch", "os.getenv('XLA_FLAGS')") is None


def test_what_conda_packages_say_about_cuda_is_set_too(env):
    env.torch()
    for folder in ("conda-meta", "etc/conda/activate.d"):
        (env.prefix / folder).mkdir(parents=True)
    (env.prefix / "etc/conda/activate.d/cupy.sh").write_text('export CUDA_PATH="$CONDA_PREFIX/targets" OTHER=1')
    set_up_runtime(env.prefix, [])
    answer = "[os.getenv(name) for name in ('CUDA_PATH', 'CONDA_PREFIX', 'OTHER')]"
    assert run(env.prefix, "import torch", answer) == [f"{env.prefix}/targets", str(env.prefix), None]


def test_what_runs_in_the_environment_has_the_syntax_of_python_3_6(cuda):
    for path in (cuda.site / "_gpuenv_startup.py", *SELFTESTS.glob("*.py")):
        assert "from __future__ import annotations" not in ast.unparse(
            ast.parse(path.read_text(), feature_version=(3, 6))
        )


def test_verify_repeats_the_work_bare_when_the_loader_could_differ(cuda):
    proof = cuda.verify(GPU)
    assert (proof.findings, proof.bare) == ((), {"torch": "passed"})


def test_verify_tells_when_only_activation_works_even_from_an_activated_shell(cuda, monkeypatch):
    (cuda.site / "_gpuenv_startup.pth").unlink()
    for name, value in activated(cuda.prefix).items():
        monkeypatch.setenv(name, value or "")
    proof = cuda.verify(GPU)
    assert (codes(proof), proof.bare) == ([("needs-activation", "warning")], {"torch": "failed"})
    assert "libcusolver.so.90" in proof.findings[0].message
    assert proof.findings[0].fix.endswith("CUDA_PATH, LD_LIBRARY_PATH, XLA_FLAGS.")


def test_verify_does_not_repeat_what_cannot_differ(env):
    env.write(
        "torch/__init__.py", f"open({str(env.prefix / 'imports')!r}, 'a').write('x')\n" + torch_code("90.1", "12.6")
    )
    set_variables(env.prefix, "toolchain", [Variable("CC", "gcc-9")])
    assert env.verify(GPU).bare == {"torch": "same"}
    assert (env.prefix / "imports").read_text() == "x"


def test_a_compiler_that_only_activation_puts_on_path_is_a_difference(env):
    needs = "import shutil; assert 'env' in (shutil.which('ptxas') or '').split('/'), 'no ptxas'\n"
    env.write("torch/__init__.py", needs + torch_code("90.1", "12.6"))
    (env.prefix / "bin/ptxas").touch(0o755)
    assert codes(env.verify(GPU)) == [("needs-activation", "warning")]
    set_up_runtime(env.prefix, [])
    assert env.verify(GPU).findings == ()
