import pytest

from rig.world import TORCH, V100, torch_code


@pytest.fixture
def user(venv_user, t4_driver):
    venv_user.env |= t4_driver
    venv_user("create", *TORCH, "--yes", "-p", "env")
    return venv_user


def checks(done):
    return [(check["gpu"], check["check"], check["passed"]) for check in done.data["checks"]]


def test_every_gpu_does_all_three_kinds_of_work(user):
    user.env["TINY_GPUS"] = "ok ok"
    work = ("matrix product", "convolution", "compiled kernel")
    expected = [(None, name, True) for name in work[:2]] + [(gpu, name, True) for gpu in (0, 1) for name in work]
    assert checks(user("verify", "-p", "env")) == [*expected, (None, "all-reduce", True)]


def test_one_gpu_needs_no_nccl(user):
    user.env["TINY_GPUS"] = "nccl-wrong"
    done = user("verify", "-p", "env")
    assert (done.data["verdict"], {check["run"] for check in done.data["checks"]}) == ("works", {"alone"})


def test_an_all_reduce_that_misses_a_gpu_or_hangs_fails(user):
    for behaviour, timeout, words in (("nccl-wrong", "", "result is wrong"), ("nccl-hang", "5", "in 5 seconds")):
        user.env |= {"TINY_GPUS": f"ok ok {behaviour}", "GPUENV_NCCL_TIMEOUT": timeout}
        done = user("verify", "-p", "env", status=1)
        assert [entry for entry in checks(done) if not entry[2]] == [(None, "all-reduce", False)]
        assert "all-reduce on 3 GPUs" in done.text
        assert words in done.text
    user.env["GPUENV_NCCL_TIMEOUT"] = "soon"
    assert "GPUENV_NCCL_TIMEOUT" in user("verify", "-p", "env", status=2).text


def test_a_build_without_nccl_passes_with_a_note(user):
    user.env["TINY_GPUS"] = "ok no-nccl"
    done = user("verify", "-p", "env")
    assert (done.data["verdict"], done.codes) == ("works", ["nccl-not-tested"])
    assert "all-reduce" not in [name for _, name, _ in checks(done)]


def test_a_gpu_that_claims_to_be_available_and_misbehaves_fails(user):
    for behaviour, check, code, words in (
        ("wrong", "matrix product", "verify-failed", "wrong by 1"),
        ("no-kernel", "matrix product", "verify-failed", "no kernel image"),
        ("no-nvrtc", "compiled kernel", "library-missing", "libnvrtc"),
        ("crash", "convolution", "verify-failed", "signal 6"),
    ):
        user.env["TINY_GPUS"] = f"ok {behaviour}"
        done = user("verify", "-p", "env", status=1)
        assert [entry for entry in checks(done) if not entry[2]] == [(1, check, False)]
        assert (done.codes, words in done.text) == ([code], True)


def test_a_gpu_that_the_framework_cannot_open_fails(user):
    user.env["TINY_GPUS"] = ""
    assert user("verify", "-p", "env", status=1).codes == ["driver-too-old"]


def test_hidden_gpus_are_reported_as_not_tested(user):
    user.env["CUDA_VISIBLE_DEVICES"] = ""
    done = user("verify", "-p", "env")
    assert (done.data["verdict"], done.codes, done.data["gpu_tested"]) == ("caveat", ["gpu-not-tested"], False)


def test_a_cpu_build_beside_a_gpu_fails(user):
    next(user.project.glob("env/lib/*/*/torch/__init__.py")).unlink()
    (next(user.project.glob("env/lib/*/*/torch")) / "__init__.py").write_text(torch_code("90.3.0", ""))
    assert user("verify", "-p", "env", status=1).codes == ["cpu-build"]


def test_a_copy_from_outside_the_environment_is_named(user):
    (user.home / "torch.py").write_text(torch_code("1.0", "12.6"))
    user.env |= {"PYTHONPATH": str(user.home), "VIRTUAL_ENV": str(user.project / "env")}
    assert user("verify").codes == ["library-shadowed"]


def test_another_kind_of_gpu_does_not_vouch_for_the_target(venv_user, t4_driver):
    venv_user.env |= t4_driver
    done = venv_user("create", *TORCH, *V100, "--yes")
    assert (done.data["verdict"], done.data["gpu_tested"]) == ("caveat", True)
    assert "V100 (7.0), was not tested" in done.text


def test_a_first_environment_that_fails_is_kept_for_inspection(venv_user, t4_driver):
    venv_user.env |= t4_driver | {"TINY_GPUS": "wrong"}
    done = venv_user("create", *TORCH, "--yes", "-p", "env", status=1)
    assert "activate" not in done.data
    assert venv_user.evaluate("env", "torch", "__version__") == "90.3.0"


def test_it_needs_an_environment(venv_user):
    assert "No environment is active" in venv_user("verify", status=2).text
    assert "not an environment" in venv_user("verify", "-p", ".", status=2).text
