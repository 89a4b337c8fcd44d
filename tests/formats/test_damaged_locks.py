"""Every command agrees on whether a lock is whole, and the advice for one that is not works."""

import re
import subprocess

import pytest

import gpuenv
from gpuenv._base.errors import InputError
from rig.source_projects import commit
from rig.world import H100, TORCH

READERS = (
    ("check", "--file", "conda-lock.yml", *H100),
    ("create", "--file", "conda-lock.yml", *H100, "--dry-run"),
    ("export", "requirements"),
    ("download", "carried"),
)


def git(user, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.run(["git", *identity, *words], cwd=user.project, capture_output=True, text=True)


def assert_all_refuse(user, check_status):
    """Gives the advice."""
    refusals = [user(*words, status=2) for words in READERS] + [user("lock", "--check", status=check_status)]
    assert len({refusal.data["findings"][0]["message"] for refusal in refusals}) == 1
    with pytest.raises(InputError, match=r"conda-lock\.yml"):
        gpuenv.check(file=user.project / "conda-lock.yml", host=gpuenv.detect(gpus="H100", driver="580.95.05"))
    return refusals[0].data["findings"][0]["fix"]


def test_a_lock_that_was_cut_short(venv_user):
    venv_user("lock", *TORCH, *H100, "--pip", "vllm==0.1")
    text = (path := venv_user.project / "conda-lock.yml").read_text()
    path.write_text(text[: text.index("- name: vllm")])
    assert "lock command again with --force" in assert_all_refuse(venv_user, 2)
    venv_user("lock", *TORCH, *H100, "--pip", "vllm==0.1", "--force")
    assert path.read_text() == text


@pytest.mark.parametrize("sides", ["ours ours", "ours theirs", "theirs ours"])
def test_a_merge_that_was_settled_hunk_by_hunk(git_user, sides):
    user, path = git_user, git_user.project / "conda-lock.yml"
    user("lock", *TORCH, *H100)
    base = commit(user.project, {})
    user("add", "aiohttp")
    theirs = commit(user.project, {})
    git(user, "checkout", "-q", "-b", "ours", base)
    user("add", "msgpack")
    ours = commit(user.project, {})
    assert git(user, "merge", theirs).returncode == 1
    first, rest = sides.split()
    conflict = r"(?s)<<<<<<< .*?\n(?P<ours>.*?)=======\n(?P<theirs>.*?)>>>>>>> .*?\n"
    path.write_text(re.sub(conflict, rf"\g<{rest}>", re.sub(conflict, rf"\g<{first}>", path.read_text(), count=1)))
    advice = assert_all_refuse(user, 1)
    command = re.search(r"git (checkout .*?\.yml)\. ", advice)[1]
    assert git(user, *command.replace("COMMIT", ours).split()).returncode == 0
    user("add", "aiohttp")
    user("lock", "--check")
    assert {"aiohttp", "msgpack"} <= set(user.locked("pip"))


def test_the_advice_for_an_edited_environment_file_works(venv_user):
    venv_user("lock", *TORCH, *H100)
    with (venv_user.project / "environment.yml").open("a") as file:
        file.write("- pandas\n")
    advice = venv_user("lock", "--check", status=1).data["findings"][0]["fix"]
    venv_user(*advice.rpartition("gpuenv ")[2].split())
    venv_user("lock", "--check")
