"""A package never gives way to a stranger's of the same name."""

import hashlib
import json
import shutil
import subprocess
import sys
from datetime import date

import pytest
import yaml

from rig.registry import PLATFORM
from rig.source_projects import commit, project, write
from rig.world import H100, TORCH, V100

WHEELS = ("--source", "pypi", *H100)
LOCK = ("lock", *TORCH, *WHEELS)
CONDA = ("lock", *TORCH, *V100, "--source", "conda")
TODAY = date.today().isoformat()
ACME = "acme-1.0-py3-none-any.whl"


@pytest.fixture
def private(registry):
    """The team's acme on its own index, a stranger's on the main one, and a public package that needs acme."""
    registry.wheel("acme", "99.0")
    registry.wheel("plugin", "1.0", ["acme"])
    registry.wheel("acme", "1.0", files={"acme.py": "SOURCE = 'team'\n"}, index="team")
    return f"{registry.url}/team"


def lock_file(user, name, text, *flags, status=0):
    (user.project / name).write_text(text)
    return user("lock", "--file", name, *WHEELS, "--yes", "--force", *flags, status=status)


def sources(user):
    text = (user.project / "conda-lock.yml").read_text()
    return json.loads(yaml.safe_load(text)["metadata"]["custom_metadata"]["gpuenv_platforms"])[PLATFORM]["sources"]


def uv_lock(registry, *packages):
    """A uv.lock of the project `mine`, whose packages are each a name, a source and further lines."""
    torch = ("torch", f'registry = "{registry.url}/simple"', 'version = "90.3.0"')
    needs = ", ".join(f'{{ name = "{name}" }}' for name, _, _ in (torch, *packages[1:]))
    rows = [f'[[package]]\nname = "{name}"\nsource = {{ {source} }}\n{rest}' for name, source, rest in packages]
    rows[0] += f"\ndependencies = [{needs}]"
    rows.append(f'[[package]]\nname = "torch"\nsource = {{ {torch[1]} }}\n{torch[2]}')
    return "\n".join(["version = 1", *rows])


def listed(registry, index, name, version, served_by=None):
    """The lines of a uv.lock for a wheel of the registry."""
    filename = f"{name}-{version}-py3-none-any.whl"
    digest = hashlib.sha256((registry.root / index / filename).read_bytes()).hexdigest()
    url = f"{served_by or f'{registry.url}/{index}'}/{filename}"
    return f'version = "{version}"\nwheels = [{{ url = "{url}", hash = "sha256:{digest}" }}]'


def test_a_uv_lock_keeps_its_project_its_folders_and_its_commits(git_user, registry, tmp_path):
    for name in ("mine", "helper", "ext"):
        registry.wheel(name, "1.0")
    first = commit(tmp_path / "repo", project("ext", "1.0"))
    commit(tmp_path / "repo", {"ext.py": "VERSION = 'later'\n"})
    write(git_user.project, project("mine", "1.0", ["helper", f"ext @ git+file://{tmp_path}/repo@main"]))
    write(git_user.project / "libs/helper", project("helper", "1.0"))
    text = uv_lock(
        registry,
        ("mine", 'editable = "."', 'version = "1.0"'),
        ("helper", 'directory = "libs/helper"', 'version = "1.0"'),
        ("ext", f'git = "file://{tmp_path}/repo?branch=main#{first}"', 'version = "1.0"'),
    )
    lock_file(git_user, "uv.lock", text)
    git_user("update")
    places = {name: source["location"] for name, source in sources(git_user).items()}
    assert places == {"mine": "-e .", "helper": "./libs/helper", "ext": f"git+file://{tmp_path}/repo@{first}"}
    shutil.rmtree(git_user.project / "libs")
    assert "There is no folder" in lock_file(git_user, "uv.lock", text, status=2).text


def test_a_virtual_project_is_not_installed_and_no_namesake_is(venv_user, registry, private):
    root = ("acme", 'virtual = "."', 'version = "1.0"')
    lock_file(venv_user, "uv.lock", uv_lock(registry, root))
    assert "acme" not in venv_user.locked("pip")
    assert venv_user("add", "plugin", status=2).codes == ["namesakes"]


def test_a_locks_registry_serves_unless_a_configured_index_has_the_same_file(venv_user, registry, private):
    gone = f"{registry.url}/gone"
    text = uv_lock(
        registry,
        ("mine", 'virtual = "."', 'version = "1.0"'),
        ("acme", f'registry = "{private}"', listed(registry, "team", "acme", "1.0")),
        ("msgpack", f'registry = "{gone}"', listed(registry, "simple", "msgpack", "1.1", gone)),
    )
    registry.wheel("acme", "1.0")  # the same name and version, and another file
    lock_file(venv_user, "uv.lock", text)
    assert venv_user.locked("pip")["acme"]["url"] == f"{private}/{ACME}"
    assert not any("/gone" in path for path in registry.requests)
    venv_user("lock", "--check", "--file", "uv.lock", *WHEELS)


FILES = {
    "uv index": (
        "pyproject.toml",
        '[project]\nname = "mine"\ndependencies = ["torch>=90", "plugin"]\n[tool.uv.sources]\n'
        'acme = {{ index = "team" }}\n[[tool.uv.index]]\nname = "team"\nurl = "{index}"\nexplicit = true',
    ),
    "poetry source": (
        "pyproject.toml",
        '[tool.poetry.dependencies]\ntorch = ">=90"\nacme = {{ version = "*", source = "team" }}\n'
        '[[tool.poetry.source]]\nname = "team"\nurl = "{index}"\npriority = "explicit"',
    ),
    "pylock": (
        "pylock.toml",
        'lock-version = "1.0"\n[[packages]]\nname = "torch"\nversion = "90.3.0"\n'
        '[[packages]]\nname = "acme"\nversion = "1.0"\nwheels = [{{ url = "{index}/' + ACME + '" }}]',
    ),
    "constraint": ("requirements.txt", "torch>=90\nplugin\n-c limits.txt"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_package_stays_with_the_index_that_a_file_names(venv_user, private, kind):
    name, text = FILES[kind]
    (venv_user.project / "limits.txt").write_text(f"acme @ {private}/{ACME}\n")
    lock_file(venv_user, name, text.format(index=private))
    (venv_user.project / name).unlink()
    venv_user("update")
    assert venv_user.locked("pip")["acme"]["url"] == f"{private}/{ACME}"


def test_the_indexes_of_a_requirements_file_are_searched(venv_user, registry, private):
    registry.wheel("inhouse", "1.0", index="team")
    lock_file(venv_user, "requirements.txt", f"--extra-index-url {private}\ntorch>=90\ninhouse\n")
    assert venv_user.locked("pip")["inhouse"]["url"].startswith(private)
    assert venv_user("add", "plugin", status=2).codes == ["namesakes"]
    shutil.copytree(registry.root / "simple", registry.root / "own", ignore=shutil.ignore_patterns("msgpack"))
    text = f"--index-url {registry.url}/own\ntorch>=90\nmsgpack\n"
    assert "msgpack was not found" in lock_file(venv_user, "requirements.txt", text, status=1).text


def test_the_sources_of_a_workspace_and_of_its_members_count(venv_user, registry, private):
    registry.wheel("member", "99.0")
    registry.wheel("helper", "99.0")
    member = project("member", "1.0", ["helper", "acme"])
    member["pyproject.toml"] += '[tool.uv.sources]\nhelper = { path = "../../helper", editable = true }\n'
    write(venv_user.project / "packages/member", member)
    write(venv_user.project / "helper", project("helper", "1.0"))
    text = (
        '[project]\nname = "mine"\ndependencies = ["torch>=90", "member"]\n[tool.uv.workspace]\n'
        'members = ["packages/*"]\n[tool.uv.sources]\nmember = { workspace = true }\nacme = { index = "team" }\n'
        f'[[tool.uv.index]]\nname = "team"\nurl = "{private}"\nexplicit = true'
    )
    lock_file(venv_user, "pyproject.toml", text)
    places = {name: source["location"] for name, source in sources(venv_user).items()}
    assert places == {"member": "-e ./packages/member", "helper": "-e ./helper"}
    assert venv_user.locked("pip")["acme"]["version"] == "1.0"


def test_an_editable_project_in_a_listing_comes_from_its_folder(venv_user, private, tmp_path):
    write(tmp_path / "my acme", project("acme", "1.0"))
    text = f"Package Version Editable project location\ntorch 90.3.0\nacme 1.0 {tmp_path}/my acme\n"
    lock_file(venv_user, "list.txt", text)
    assert sources(venv_user)["acme"]["location"] == "-e ../my acme"


@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "uv.toml"])
def test_two_projects_of_one_name_stop_the_lock_until_one_is_chosen(venv_user, registry, private, setting):
    place = str(registry.root / "team") if setting == "PIP_FIND_LINKS" else private
    if setting == "uv.toml":
        (venv_user.project / setting).write_text(f'[[index]]\nname = "team"\nurl = "{private}"\nexplicit = true\n')
    else:
        venv_user.env[setting] = place
    stopped = venv_user(*LOCK, "--pip", "plugin", status=2)
    assert place in stopped.text
    assert f"{registry.url}/simple" in stopped.text
    choice = stopped.data["findings"][0]["fix"].split(" or ")[1].partition(". ")[0].split()
    venv_user(*LOCK, "--pip", "plugin", *choice)
    venv_user("update")
    venv_user("create", "--file", "conda-lock.yml", "-p", "env", "--yes", "--no-verify")
    assert venv_user.evaluate("env", "acme", "SOURCE") == "team"


def test_the_sources_of_the_project_in_this_folder_are_a_choice(venv_user, private):
    (venv_user.project / "pyproject.toml").write_text(FILES["uv index"][1].format(index=private))
    venv_user(*LOCK, "--pip", "acme")
    assert venv_user.locked("pip")["acme"]["version"] == "1.0"


def test_uvs_own_find_links_cannot_displace_a_chosen_package(venv_user, registry, private):
    (venv_user.project / "uv.toml").write_text(f'find-links = ["{registry.root}/simple"]\n')
    assert venv_user(*LOCK, "--pip", "acme", "--index", f"acme={private}", status=2).codes == ["namesakes"]


def test_a_strangers_build_code_never_runs(venv_user, registry, tmp_path):
    files = project("tool", "99.0", stated="nowhere")
    files["backend.py"] += f"open({str(tmp_path / 'ran')!r}, 'w')"
    registry.sdist("tool", "99.0", files)
    registry.wheel("tool", "1.0", index="team")
    venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/team"
    write(tmp_path / "needy", project("needy", "1.0", build=["tool"], stated="nowhere"))
    for wanted in ("tool", tmp_path / "needy"):
        assert venv_user(*LOCK, "--pip", wanted, status=2).codes == ["namesakes"]
    assert not (tmp_path / "ran").exists()


def test_mirrors_wheelhouses_and_pytorchs_index_are_no_strangers(venv_user, registry, tmp_path):
    shutil.copytree(registry.root / "simple", registry.root / "mirror")
    shutil.copytree(registry.root / "whl/cu126", registry.root / "copy/cu126")
    registry.sdist("slow", "1.0", files := project("slow", "1.0"))
    write(tmp_path / "slow", files)
    (tmp_path / "house").mkdir()
    build = f"import backend; backend.build_wheel({str(tmp_path / 'house')!r})"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "slow", check=True)
    shutil.copy(registry.wheel("inhouse", "1.0", index="team"), tmp_path / "house")
    extra = " ".join(f"{registry.url}/{index}" for index in ("mirror", "whl/cu126", "copy/cu126"))
    venv_user.env |= {"PIP_EXTRA_INDEX_URL": extra, "PIP_FIND_LINKS": str(tmp_path / "house")}
    venv_user(*LOCK, "--pip", "slow", "--pip", "inhouse")
    assert [venv_user.locked("pip")[name]["version"] for name in ("fsspec", "inhouse")] == ["2.0", "1.0"]


def test_one_source_costs_no_further_request(venv_user, registry):
    registry.wheel("recent", "1.0", ["fresh"], day="2099-01-01")
    registry.wheel("fresh", "1.0", day="2099-01-01")
    venv_user(*LOCK, "--pip", "recent")
    assert registry.requests.count("/simple/fresh/") == 2  # uv's, without the framework and with it


@pytest.mark.parametrize("answer", ["sign-in", "redirect"])
def test_an_index_that_wants_a_sign_in_has_failed(venv_user, registry, private, answer):
    registry.faults["/team/"] = lambda: answer
    venv_user.env["PIP_EXTRA_INDEX_URL"] = private
    assert "sign-in page" in venv_user(*LOCK, "--pip", "acme", status=4).text
    venv_user.env |= {"PIP_INDEX_URL": private, "PIP_EXTRA_INDEX_URL": ""}
    assert "sign-in page" in venv_user(*LOCK, "--pip", "acme", status=4).text


@pytest.fixture
def channel(registry):
    """The team's conda package, in a channel whose last name is that of a default one, and a stranger's."""
    registry.conda("acme", "99.0")
    registry.conda("acme", "1.0", channel="team/main")
    return f"{registry.url}/team/main"


def test_a_channel_that_wants_a_sign_in_has_failed(solver_user, registry, channel):
    solver_user.condarc(channels=[channel, "conda-forge"])
    for part, answer, flags in (
        (f"/main/{PLATFORM}/", "sign-in", ()),
        ("/main/noarch/", "redirect", ()),
        ("/main/", "redirect", ()),
        (f"/main/{PLATFORM}/", "redirect", ("--as-of", TODAY)),
    ):
        registry.faults = {part: lambda answer=answer: answer}
        assert "team/main" in solver_user(*CONDA, "--with", "acme", *flags, status=4).text


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("channels: [{channel}, conda-forge]\ndependencies: [pytorch=90.1.0, acme]", ()),
        ("dependencies: [pytorch=90.1.0, '{channel}::acme']", ("--as-of", TODAY)),
        ("# Name Version Build Channel\npytorch 90.1.0 cuda126_0 conda-forge\nacme 1.0 0 {channel}", ()),
    ],
    ids=["channels", "spec", "listing"],
)
def test_a_conda_package_stays_with_its_channel(mamba_user, registry, channel, text, flags):
    registry.conda("acme", "1.0", files={"share/stranger.txt": ""})
    (mamba_user.project / "env.txt").write_text(text.format(channel=channel))
    mamba_user("lock", "--file", "env.txt", *V100, "--yes", *flags)
    mamba_user("add", "--with", "numpy")
    assert mamba_user.locked("conda")["acme"]["url"].startswith(channel)


def test_conda_does_not_supply_what_a_private_index_has(mamba_user, registry, private):
    registry.conda_python_package("acme", "99.0")
    registry.wheel("fsspec", "2.0", files={"fsspec.py": "PATCHED = True"}, index="team")
    mamba_user("lock", *TORCH, *V100, "--source", "conda,pypi")
    mamba_user.env["PIP_EXTRA_INDEX_URL"] = private
    assert mamba_user("add", "acme", status=2).codes == ["namesakes"]
    mamba_user("add", "acme", "--index", f"acme={private}")
    assert mamba_user.locked("pip")["acme"]["version"] == "1.0"
    mamba_user("add", "fsspec", "--index", f"fsspec={private}")
    assert mamba_user.locked("pip")["fsspec"]["url"].startswith(private)


def test_a_private_conda_package_is_not_taken_from_pypi(mamba_user, registry, channel):
    registry.conda("addon", "1.0", depends=["pytorch"], channel="team/main")
    registry.wheel("addon", "1.0")
    mamba_user(*LOCK, "--with", f"{channel}::addon", status=1)
    assert not any("/simple/addon" in path for path in registry.requests)
