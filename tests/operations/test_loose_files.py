from rig.registry import PYTHON
from rig.world import H100, V100

PAPER = f"""\
name: paper
channels: [pytorch, defaults]
dependencies:
  - python={PYTHON}
  - pytorch::pytorch=90.1.0=py3.8_cuda110_cudnn8_0
  - cudatoolkit=11.0.221=h74a9793_0
  - vs2015_runtime=14.27
  - numpy=1.9=py38hadc3359_0
  - pip:
      - msgpack==1.1
prefix: C:\\envs\\paper
"""


def test_a_papers_environment_is_made_to_run_and_its_file_is_kept(mamba_user):
    (mamba_user.project / "environment.yml").write_text(PAPER)
    done = mamba_user("create", "--file", "environment.yml", *V100, "--yes", "--force")
    assert done.builds == [("torch", "90.1.0", "conda", "12.6")]
    assert mamba_user.evaluate(mamba_user.envs / "paper", "numpy", "SOURCE") == "conda"
    assert set(mamba_user.locked("pip", "gpuenv-lock")) == {"msgpack"}
    assert "cudatoolkit" in " ".join(change["text"] for change in done.data["changes"])
    refused = mamba_user("lock", "--file", "environment.yml", *V100, "--output-dir", ".", "--force", status=2)
    assert "overwrite its input" in refused.text
    assert (mamba_user.project / "environment.yml").read_text() == PAPER


def test_changing_an_exact_pin_needs_consent(venv_user):
    (venv_user.project / "requirements.txt").write_text("torch==90.3.0\n")
    request = ("lock", "--file", "requirements.txt", *V100)
    assert "--yes" in venv_user(*request, status=2).text
    assert venv_user(*request, answer="\n", status=1).codes == ["declined"]
    assert not (venv_user.project / "conda-lock.yml").exists()
    assert venv_user(*request, answer="y\n").builds == [("torch", "90.2.0", "pytorch", "12.6")]


def test_a_file_that_runs_as_it_is_needs_none(venv_user):
    (venv_user.project / "requirements.txt").write_text("torch==90.3.0\nmsgpack\n")
    assert venv_user("lock", "--file", "requirements.txt", *H100).builds == [("torch", "90.3.0", "pypi", "13.0")]


def test_only_the_pin_that_a_resolver_refuses_gives_way_and_locking_again_agrees(venv_user):
    (venv_user.project / "requirements.txt").write_text("torch==90.3.0\nmsgpack==0.5\nvllm==0.1\n")
    for _ in range(2):
        done = venv_user("lock", "--file", "requirements.txt", *H100, "--yes")
        assert [change["text"].split()[0] for change in done.data["changes"]] == ["msgpack==0.5"]
    assert [venv_user.locked("pip")[name]["version"] for name in ("msgpack", "vllm")] == ["1.1", "0.1"]


def test_a_pinned_build_that_the_channels_lack_gives_way_to_a_wheel(mamba_user):
    (mamba_user.project / "requirements.txt").write_text("torch==90.4.0\n")
    assert mamba_user("lock", "--file", "requirements.txt", *H100, "--yes").builds[0][1:3] == ("90.3.0", "pypi")


def test_gpuenvs_own_environment_file_stands_for_its_lock(venv_user):
    venv_user("lock", "--framework", "torch==90.3.0", *H100)
    assert "Resolving" not in venv_user("create", "--file", "environment.yml", "--yes").stderr
    assert "already a lock" in venv_user("lock", "--file", "conda-lock.yml", *H100, status=2).text
