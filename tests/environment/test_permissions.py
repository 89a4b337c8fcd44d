"""Folders that are read-only, or another user's, neither block a later command nor lose a file."""

import os
import shutil
import subprocess

import pytest

from environment.test_user_files import CREATE, kept
from rig.killing import kill
from rig.registry import SITE
from rig.source_projects import write
from rig.world import contents

ADD = ("add", "msgpack", "-p", "env", "--yes")
FORCE = (*CREATE, "--force")
ADD_MORE = ("add", "aiohttp", "-p", "env", "--yes")
OTHER_USER = 4242
_ROOTS_POWERS = "-dac_override,-dac_read_search,-fowner"


@pytest.fixture
def user(venv_user):
    venv_user.env["UV_LINK_MODE"] = "copy"  # so that no file of the cache changes its owner
    venv_user(*CREATE)
    return venv_user


def obey_permissions(user):
    """Have the user's further commands run without root's right to ignore modes and owners."""
    if os.geteuid() != 0:
        return
    words = [shutil.which("setpriv"), f"--bounding-set={_ROOTS_POWERS}", f"--inh-caps={_ROOTS_POWERS}"]
    if words[0] is None or subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.xfail("root needs setpriv to give up its powers")
    user.command = [*words, *user.command]


def give_away(folder):
    """Make a folder another user's, in our group and writable by it."""
    if subprocess.run(["chown", "-Rh", str(OTHER_USER), folder], capture_output=True).returncode:
        pytest.xfail("changing the owner needs root")
    subprocess.run(["chmod", "-R", "g+w", folder], check=True)


def places_of(text, prefix):
    """Return the top entries of the environment that hold a file with this text."""
    return {path.relative_to(prefix).parts[0] for path, data in contents(prefix).items() if data == text.encode()}


@pytest.mark.parametrize("command", [FORCE, ADD], ids=["force", "add"])
def test_a_read_only_folder_of_ones_own(user, command):
    prefix = user.project / "env"
    write(prefix, {"share/data/own.txt": "mine"})
    (prefix / "share/data").chmod(0o555)
    obey_permissions(user)
    done = user(*command)
    assert not list(prefix.glob(".gpuenv-*"))
    if command == FORCE:
        assert kept(prefix, done) == {"share/data/own.txt": "mine"}
    else:
        assert (prefix / "share/data/own.txt").read_text() == "mine"
        assert (prefix / "share/data").stat().st_mode & 0o777 == 0o555
    user(*ADD_MORE)


def test_a_read_only_folder_in_a_killed_create(venv_user):
    prefix = venv_user.project / "env"
    kill(venv_user, *CREATE, inside="prove")
    write(prefix, {"share/data/own.txt": "mine"})
    for folder in ("share/data", f"{SITE}/torch"):
        (prefix / folder).chmod(0o555)
    obey_permissions(venv_user)
    assert kept(prefix, venv_user(*CREATE)) == {"share/data/own.txt": "mine"}
    assert not list(prefix.glob(".gpuenv-*"))


@pytest.mark.parametrize("command", [FORCE, ADD], ids=["force", "add"])
@pytest.mark.parametrize("closed", [".", "lib"])
def test_another_users_environment_that_we_may_not_write_to_stays(user, command, closed):
    prefix = user.project / "env"
    user.project.chmod(0o2775)
    give_away(prefix)
    (prefix / closed).chmod(0o755)
    before = contents(prefix)
    obey_permissions(user)
    assert "You may not write to" in user(*command, status=4).text
    assert contents(prefix) == before
    assert user.project.stat().st_mode & 0o7777 == 0o2775


@pytest.mark.parametrize("command", [FORCE, ADD], ids=["force", "add"])
def test_folders_deep_in_a_shared_environment_that_only_their_owner_may_change(user, command):
    prefix = user.project / "env"
    write(prefix, {"share/data/own.txt": "theirs", "gpuenv-kept/earlier/file": "earlier"})
    give_away(prefix)
    for folder in ("share/data", f"{SITE}/torch", "gpuenv-kept"):
        (prefix / folder).chmod(0o755)
    obey_permissions(user)
    done = user(*command)
    if command == FORCE:
        [place] = places_of("theirs", prefix) - {".gpuenv-trash"}
        assert f"kept in {prefix / place}" in done.text
        assert f"may not delete all of {prefix / '.gpuenv-trash'}" in done.text
    else:
        assert places_of("theirs", prefix) == {"share"}
    user(*ADD_MORE)
    user(*FORCE)
    assert any(place.startswith("gpuenv-kept") for place in places_of("theirs", prefix))
    assert user.evaluate("env", "torch", "__version__") == "90.1.0"


def test_an_environment_with_files_that_we_may_not_read_is_kept_whole(user):
    prefix = user.project / "env"
    write(prefix, {"share/private/own.txt": "theirs"})
    give_away(prefix)
    (prefix / "share/private").chmod(0o700)
    obey_permissions(user)
    done = user(*FORCE)
    [place] = places_of("theirs", prefix)
    assert f"kept in {prefix / place}" in done.text
    user(*ADD_MORE)
    user(*FORCE)
    assert places_of("theirs", prefix) == {place}
