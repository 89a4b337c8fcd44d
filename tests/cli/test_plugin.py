import subprocess


def test_other_conda_commands_load_only_the_hook(make_user):
    user = make_user("conda")
    command = [user.command[0], "-v", "-m", "conda", "config", "--show", "channels"]
    trace = subprocess.run(command, env=user.env, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("'")[1] for line in trace.splitlines() if line.startswith("import '")}
    assert {name for name in loaded if name.startswith("gpuenv")} == {"gpuenv", "gpuenv._plugin"}
    assert "rich" not in loaded


def test_help_and_exit_statuses_pass_through_conda(make_user):
    user = make_user("conda")
    assert "usage: conda gpuenv create" in user.start("create", "--help").communicate()[0]
    assert "COMMAND" in user.start().communicate()[0]
    assert "Did you mean torch?" in user("plan", "--framework", "pytroch", status=2).text
    assert user("plan", "--framework", "torch==999", "--gpu", "T4", status=3).data["verdict"] == "unknown"


def test_conda_doctor_runs_the_gpu_check(make_user, tmp_path):
    (tmp_path / "env/conda-meta").mkdir(parents=True)
    (tmp_path / "env/conda-meta/history").touch()
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/python").touch()
    user = make_user("conda")
    command = [user.command[0], "-m", "conda", "doctor", "-p", tmp_path / "env"]
    done = subprocess.run(command, env=user.env, capture_output=True, text=True, check=True)
    assert "GPU setup: this environment has no GPU framework." in done.stdout
