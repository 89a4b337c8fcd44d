"""No secret reaches a file that is meant for git, and the lock still installs."""

import subprocess

import pytest

from rig.registry import LOGIN, TOKEN
from rig.source_projects import commit, project, write
from rig.world import H100, TORCH, V100, contents

LOCK = ("lock", *TORCH, *H100, "--source", "pypi")
CREATE = ("create", "--file", "conda-lock.yml", "-p", "env", "--yes", "--no-verify")
TOOL = "guarded/tool-1.0-py3-none-any.whl"


@pytest.fixture(autouse=True)
def tool(registry):
    registry.wheel("tool", "1.0", index="guarded", hashed=True)


def assert_installs_and_leaks_nothing(user):
    said = [user.plain(*CREATE), user.plain("download", "carried")]
    said += [user.plain("export", kind) for kind in ("requirements", "dockerfile")]
    assert user.evaluate("env", "tool", "__name__") == "tool"
    assert TOKEN not in str(said)
    assert [path for path, data in contents(user.project).items() if TOKEN.encode() in data] == []


def test_a_placeholder_stays_and_is_filled_in_on_installing(venv_user, registry):
    venv_user.env["MY_TOKEN"] = TOKEN
    address = f"{registry.url}/{TOOL}?token=${{MY_TOKEN}}"
    venv_user(*LOCK, "--pip", f"tool @ {address}")
    venv_user("add", "msgpack")
    assert venv_user.locked("pip")["tool"]["url"] == address
    assert address in (venv_user.project / "environment.yml").read_text()
    del venv_user.env["MY_TOKEN"]
    assert "MY_TOKEN is not set" in venv_user(*CREATE, status=2).text
    venv_user.env["MY_TOKEN"] = TOKEN
    assert_installs_and_leaks_nothing(venv_user)


def test_so_does_one_in_the_login_of_a_repository(git_user, registry):
    commit(repository := registry.root / "repository", project("tool", "1.0"))
    subprocess.run(["git", "-C", repository, "update-server-info"], check=True)
    user, _, git_user.env["PASSWORD"] = LOGIN.partition(":")
    address = registry.url.replace("://", f"://{user}:${{PASSWORD}}@")
    git_user(*LOCK, "--pip", f"git+{address}/private/repository/.git")
    git_user(*CREATE)
    git_user("download", "carried")
    assert git_user.locked("pip")["tool"]["url"].startswith(f"git+{address}")
    assert [
        path for path, data in contents(git_user.project).items() if git_user.env["PASSWORD"].encode() in data
    ] == []


def test_a_literal_query_becomes_a_variable(venv_user, registry):
    sdist = registry.sdist("plain", "1.0", project("plain", "1.0"), index="guarded").name
    links = [f"{registry.url}/{path}?private_token={TOKEN}" for path in (TOOL, f"guarded/{sdist}")]
    done = venv_user("create", *LOCK[1:], "--pip", links[0], "--pip", links[1], "-p", "first", "--yes", "--no-verify")
    assert TOKEN not in f"{done.data} {done.stderr}"
    assert "GPUENV_QUERY_TOOL" in venv_user(*CREATE, status=2).text
    venv_user.env |= dict.fromkeys(("GPUENV_QUERY_TOOL", "GPUENV_QUERY_PLAIN"), f"private_token={TOKEN}")
    assert_installs_and_leaks_nothing(venv_user)


def test_a_signed_link_is_found_again_on_the_index(venv_user, registry):
    page = (registry.root / "guarded/tool/index.html").read_text().replace(' data-core-metadata="true"', "")
    signed = page.replace('"../', '"/guarded/').replace(".whl#", f".whl?Expires=1&amp;Signature={TOKEN}#")
    write(registry.root / "simple/tool", {"index.html": signed})
    venv_user(*LOCK, "--pip", "tool")
    assert_installs_and_leaks_nothing(venv_user)


@pytest.mark.parametrize("named_by", ["configuration", "file"])
def test_a_token_in_the_path_of_an_index_stays_out(venv_user, registry, named_by):
    if named_by == "file":
        venv_user.env["MY_TOKEN"] = TOKEN
        text = f"--extra-index-url {registry.url}/${{MY_TOKEN}}/guarded\ntool\n"
    else:
        venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/{TOKEN}/guarded"
        text = "tool\n"
    (venv_user.project / "requirements.txt").write_text(text)
    venv_user(*LOCK, "--file", "requirements.txt")
    assert_installs_and_leaks_nothing(venv_user)
    registry.faults["/guarded/tool/"] = lambda: 401
    assert TOKEN not in venv_user("update", "--yes", status=4).text


def test_so_does_a_token_in_the_path_of_a_channel(mamba_user, registry):
    registry.conda("acme", "1.0", channel="guarded/channel")
    mamba_user.condarc(channels=[f"{registry.url}/{TOKEN}/guarded/channel", "conda-forge"])
    mamba_user("lock", *TORCH, *V100, "--source", "conda", "--with", "acme")
    assert TOKEN not in str(mamba_user.plain(*CREATE))
    assert (mamba_user.project / "env/share/acme.txt").exists()
    assert [path.name for path, data in contents(mamba_user.project).items() if TOKEN.encode() in data] == []


def test_a_folder_called_t_is_no_token(venv_user, registry):
    path = "packages/py3/t/tensorboard-data-server"
    wheel = registry.wheel("tensorboard-data-server", "1.0", index=path).name
    write(registry.root / "simple/tensorboard-data-server", {"index.html": f'<a href="/{path}/{wheel}">{wheel}</a>'})
    venv_user(*LOCK, "--pip", "tensorboard-data-server")
    registry.faults[wheel] = lambda: 404
    assert f"{path}/{wheel}" in venv_user(*CREATE, status=4).text
    registry.faults.clear()
    venv_user(*CREATE)


def test_a_source_package_is_named_before_its_code_runs(git_user, registry, tmp_path):
    def dying(name):
        files = project(name, "1.0", stated="nowhere")
        return files | {"backend.py": "raise SystemExit(1)"}

    write(tmp_path / "folder", dying("folder"))
    commit(tmp_path / "repository", dying("repository"))
    registry.sdist("archive", "1.0", dying("archive"))
    for wanted in (f"{tmp_path}/folder", f"git+file://{tmp_path}/repository", "archive"):
        done = git_user("create", *LOCK[1:], "--pip", wanted, "--dry-run", status=1)
        assert f"Running the build code of {wanted}" in done.stderr


@pytest.mark.parametrize("folder", ["ai4science", "MLPlatform", "computervisiongroup"])
def test_plain_index_name_is_no_token(venv_user, registry, folder):
    registry.wheel("tool", "1.0", index=folder)
    write(venv_user.project, {"requirements.txt": f"--extra-index-url {registry.url}/{folder}\ntool\n"})
    venv_user(*LOCK, "--file", "requirements.txt")
    assert venv_user.locked("pip")["tool"]["url"].startswith(f"{registry.url}/{folder}/")
    venv_user(*CREATE)
    venv_user("add", "msgpack", "--no-install")


@pytest.mark.parametrize("sign", [";", "'", "::"])
def test_a_password_may_hold_signs_that_end_an_address_elsewhere(venv_user, registry, sign):
    server = registry.url.replace("://", f"://a:x{sign}{TOKEN}@")
    done = venv_user(*LOCK, "--pip", f"msgpack @ {server}/simple/msgpack-1.1-py3-none-any.whl")
    assert TOKEN not in f"{done.data} {done.stderr}"
    assert [path for path, data in contents(venv_user.project).items() if TOKEN.encode() in data] == []


@pytest.mark.parametrize("hashed", [True, False])
def test_token_in_links_path(venv_user, registry, hashed):
    registry.wheel("needed", "1.0", index="guarded", hashed=hashed)
    registry.sdist("plain", "1.0", project("plain", "1.0"), index="guarded")
    for name in ("tool", "needed", "plain"):
        page = (registry.root / "guarded" / name / "index.html").read_text()
        write(registry.root / "simple" / name, {"index.html": page.replace('"../', f'"/{TOKEN}/guarded/')})
    venv_user(*LOCK, "--pip", "tool", "--pip", "needed", "--pip", "plain")
    venv_user("add", "msgpack")
    assert_installs_and_leaks_nothing(venv_user)


def test_condarc_variable_token(solver_user, registry):
    registry.conda("acme", "1.0", channel="opensesame/channel")
    solver_user.env["TOK"] = "opensesame"
    solver_user.condarc(channels=[f"{registry.url}/${{TOK}}/channel", "conda-forge"])
    solver_user("lock", *TORCH, *V100, "--source", "conda", "--with", "acme")
    assert "/${TOK}/channel/" in solver_user.locked("conda")["acme"]["url"]
    solver_user(*CREATE)
    assert [path.name for path, data in contents(solver_user.project).items() if b"opensesame" in data] == []
