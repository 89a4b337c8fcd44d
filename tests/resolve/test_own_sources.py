"""An index or channel of the user's own is followed, even if its address looks like a publisher's."""

import pytest

from rig.source_projects import project, write
from rig.world import H100, TORCH, V100

WHEELS = ("--source", "pypi", *H100)
LOCK = ("lock", *TORCH, *WHEELS)
TEAMS = {"acme.py": "SOURCE = 'team'\n"}


@pytest.mark.parametrize(
    "line",
    [
        "--extra-index-url {}/corp/cu126",
        "--index-url {}/corp/cu126",
        "-f {}/corp/cu126/acme/",
        "--extra-index-url {}/corp/cpu/simple",
    ],
)
def test_own_index_ending_in_cu126(venv_user, registry, line):
    for index in ("corp/cu126", "corp/cpu/simple"):
        registry.wheel("acme", "1.0", files=TEAMS, index=index)
    write(venv_user.project, {"requirements.txt": f"{line.format(registry.url)}\ntorch>=90\nacme\n"})
    venv_user("lock", "--file", "requirements.txt", *WHEELS)
    assert "/corp/" in venv_user.locked("pip")["acme"]["url"]
    registry.wheel("acme", "99.0")
    assert venv_user("update", status=2).codes == ["namesakes"]


@pytest.mark.parametrize("line", ["--index-url {}/corp/cu126", "-f {}/corp/cu126/torch/"])
def test_such_an_index_does_not_supply_the_framework(venv_user, registry, line):
    registry.wheel("torch", "90.3.0+cu126", index="corp/cu126")
    write(venv_user.project, {"requirements.txt": f"{line.format(registry.url)}\ntorch>=90\n"})
    venv_user("lock", "--file", "requirements.txt", *WHEELS)
    assert venv_user.locked("pip")["torch"]["version"] == "90.3.0"


def test_the_publishers_own_index_is_left_out(venv_user, registry):
    write(venv_user.project, {"requirements.txt": f"--index-url {registry.url}/whl/cu126\ntorch>=90\n"})
    out, _ = venv_user.plain("lock", "--file", "requirements.txt", *WHEELS)
    assert "is not searched" in " ".join(out.split())
    assert venv_user.locked("pip")["fsspec"]["version"] == "2.0"


def test_configured_cu126_with_own_torch(venv_user, registry):
    registry.wheel("acme", "99.0")
    registry.wheel("acme", "1.0", files=TEAMS, index="corp/cu126")
    registry.wheel("torch", "90.2.0+cu126", ["acme"], index="corp/cu126")
    venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/corp/cu126"
    assert venv_user(*LOCK, "--pip", "acme", status=2).codes == ["namesakes"]


@pytest.mark.parametrize("serves_metadata", [True, False])
def test_a_mirror_of_pytorchs_index_may_rebuild_what_torch_needs_indirectly(venv_user, registry, serves_metadata):
    registry.wheel("fsspec", "2.1", ["msgpack"], hashed=serves_metadata)
    registry.wheel("msgpack", "0.9", index="corp/cu126")
    registry.wheel("torch", "90.2.0+cu126", index="corp/cu126")
    venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/corp/cu126"
    venv_user(*LOCK)
    assert venv_user.locked("pip")["msgpack"]["version"] == "1.1"


def test_compiled_private_wheel(venv_user, registry):
    registry.sdist("acme", "0.1.0", project("acme", "0.1.0"))
    registry.wheel("acme", "99.0")
    registry.wheel("acme", "0.1.0", files={"acme/__init__.py": "", "acme/core.so": "x"}, index="team")
    venv_user.env["PIP_EXTRA_INDEX_URL"] = f"{registry.url}/team"
    assert venv_user(*LOCK, "--pip", "acme", status=2).codes == ["namesakes"]


PDM_SOURCE = '[[tool.pdm.source]]\nname = "team"\nurl = "INDEX"\ninclude_packages = ["{}"]\n'
FROM_INDEX = {
    "pdm": PDM_SOURCE.format("acme"),
    "pdm-glob": PDM_SOURCE.format("ac*"),
    "pdm-override": '[tool.pdm.resolution.overrides]\nacme = "INDEX/acme-1.0-py3-none-any.whl"\n',
    "pixi-index": '[tool.pixi.pypi-dependencies]\nacme = { version = "*", index = "INDEX" }\n',
}
FROM_FOLDER = {
    "pdm-dev": '[tool.pdm.dev-dependencies]\ndev = ["-e acme @ file:///${PROJECT_ROOT}/libs/acme"]\n',
    "pdm-egg": '[tool.pdm.dev-dependencies]\ndev = ["-e file:///${PROJECT_ROOT}/libs/acme#egg=acme"]\n',
    "pixi-pyproject": '[tool.pixi.pypi-dependencies]\nacme = { path = "libs/acme" }\n',
    "pixi-feature": '[tool.pixi.feature.dev.target.unix.pypi-dependencies]\nacme = { path = "libs/acme" }\n',
}


@pytest.mark.parametrize("kind", [*FROM_INDEX, *FROM_FOLDER])
def test_pdms_and_pixis_tables_say_where_a_package_comes_from(venv_user, registry, kind):
    registry.wheel("acme", "99.0")
    registry.wheel("acme", "1.0", files=TEAMS, index="team")
    table = {**FROM_INDEX, **FROM_FOLDER}[kind].replace("INDEX", f"{registry.url}/team")
    text = f'[project]\nname = "mine"\nversion = "1"\ndependencies = ["torch>=90", "acme"]\n{table}'
    write(venv_user.project / "sub/libs/acme", project("acme", "1.0"))
    write(venv_user.project / "sub", {"pyproject.toml": text})
    venv_user("lock", "--file", "sub/pyproject.toml", *WHEELS, "--yes", "--output-dir", ".")
    place = f"acme @ {registry.url}/team/acme-1.0" if kind in FROM_INDEX else "./sub/libs/acme"
    assert place in (venv_user.project / "environment.yml").read_text()


def test_a_pdm_source_without_an_address_is_not_replaced_by_the_main_index(venv_user, registry):
    registry.wheel("acme", "99.0")
    source = '[[tool.pdm.source]]\nname = "team"\ninclude_packages = ["acme"]\n'
    write(venv_user.project, {"pyproject.toml": f'[project]\ndependencies = ["torch>=90", "acme"]\n{source}'})
    assert "PDM's source team" in venv_user("lock", "--file", "pyproject.toml", *WHEELS, status=2).text


@pytest.mark.parametrize("channel", ["team/pytorch", "team/nvidia", "team/conda-forge", "pytorch"])
def test_channel_named_like_public(mamba_user, registry, channel):
    registry.conda("acme", "99.0")
    registry.conda("acme", "1.0", channel=channel)
    write(mamba_user.project, {"env.yml": f"dependencies: [pytorch=90.1.0, '{registry.url}/{channel}::acme']"})
    mamba_user("lock", "--file", "env.yml", *V100, "--yes")
    assert mamba_user.locked("conda")["acme"]["url"].startswith(f"{registry.url}/{channel}/")
