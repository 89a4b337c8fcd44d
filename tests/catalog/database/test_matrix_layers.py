"""The bundled data, and a site's own rows on top of it."""

import os
from pathlib import Path

import pytest
from matrix_rows import ISSUE, ROWS, codes, version, words

from gpuenv._catalog.database import Database, matrix_names
from gpuenv._catalog.database.gpus import load_gpus
from gpuenv._catalog.harvest.recipes import load_recipes

BUNDLED = Database()
MATRICES = Path(__file__).parents[3] / "matrices"


@pytest.mark.parametrize("name", BUNDLED.names)
def test_every_row_of_a_framework_names_its_evidence(name):
    framework = BUNDLED.framework(name)
    for row in (*framework.builds, *framework.issues, *framework.constraints):
        assert row.evidence, row
        assert all(e.sha256 if e.kind == "measured" else e.where.startswith("http") for e in row.evidence), row


def test_the_other_bundled_files_load():
    assert all(row.evidence for row in (*BUNDLED.cuda.toolkits, *BUNDLED.cuda.architectures))
    assert BUNDLED.defaults.indexes.keys() == {"pytorch", "nvidia"}
    assert BUNDLED.package_names
    assert load_gpus(MATRICES / "gpus.toml")
    assert set(load_recipes().frameworks) >= set(BUNDLED.names) >= set(matrix_names(MATRICES, "measured", ".json"))


def test_the_bundled_data_is_under_6_mb():
    assert 0 < sum(path.stat().st_size for path in MATRICES.rglob("*") if path.suffix in (".toml", ".json")) < 6e6


def test_a_site_adds_a_build(site, plan):
    site(ROWS)
    assert version(plan("V100")) == "95.0.0"
    assert version(plan("P100")) == "2.7.1"


def test_a_site_adds_a_known_issue(site, plan):
    site(ROWS.partition("[[build]]")[0] + ISSUE)
    data = plan("V100")
    assert version(data) == "2.9.1"
    assert "It hangs on our network." in str(data["passed_over"])


@pytest.mark.parametrize(
    ("source", "row"),
    [("pypi", 'versions = ["2.7.1"]'), ("pytorch", 'versions = ["2.7.1"]\nvariant = "cu126"')],
    ids=["measured", "documented"],
)
def test_a_site_overrides_a_bundled_row(site, plan, source, row):
    wish = "torch==2.7.1" + "+cu126" * (source == "pytorch")
    assert plan("P100", wish, source)["verdict"] == "works"
    site(ROWS.replace('versions = ["95.0.0"]', row).replace('"pypi"', f'"{source}"'))
    assert "gpu-too-old" in codes(plan("P100", wish, source))
    assert plan("V100", wish, source)["python"] == "3.12"


def test_a_later_folder_overrides_an_earlier_one(site, plan, tmp_path, monkeypatch):
    site(ROWS, "a/frameworks/torch.toml")
    site(ROWS.replace("3.12", "3.11"), "b/frameworks/torch.toml")
    monkeypatch.setenv("GPUENV_MATRICES", os.pathsep.join(str(tmp_path / "site" / name) for name in "ab"))
    assert plan("V100")["python"] == "3.11"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('cuda = "12.6"', "cuda = 12.6", "build 1: 'cuda' must be"),
        ('"70 80"', '"sm_70"', "build 1: 'targets' is invalid"),
        ("targets", "target", "build 1: 'target' is not a field"),
        ('evidence = ["ours"]', "", "build 1: 'evidence' is missing"),
        ('["ours"]', '["theirs"]', "build 1: 'evidence' is invalid"),
        ('name = "torch"', 'name = "jax"', "'name' is invalid"),
        ("schema = 1", "schema = 2", "'schema' is 2"),
        ("[[build]]", "[[build]", "line 8"),
    ],
)
def test_a_damaged_site_file_is_an_error_that_names_file_row_and_field(site, plan, old, new, cause):
    path = site(ROWS.replace(old, new))
    data = plan("V100")
    assert (codes(data), data["builds"]) == (["bad-database"], [])
    assert str(path) in words(data)
    assert cause in words(data)


@pytest.mark.parametrize(
    "name",
    [
        "torch.toml",
        "cuda.toml",
        "frameworks/pytorch.toml",
        "frameworks/torch.toml.txt",
        "frameworks/torch.yaml",
        "frameworks/torch",
        "framework/torch.toml",
        "measured/torch.toml",
        "matrices/frameworks/torch.toml",
    ],
)
def test_a_misnamed_site_file_is_an_error(site, plan, name):
    site(ROWS, name)
    data = plan("V100")
    assert codes(data) == ["bad-database"]
    assert f"has {name}," in words(data)
    assert "frameworks/NAME.toml" in words(data)


def test_notes_and_backups_may_lie_beside_the_rows(site, plan):
    for name in ("README.md", "host.json", "frameworks/torch.toml~", "frameworks/torch.toml.bak", ".git/config.toml"):
        site("not rows", name)
    site(ROWS)
    assert version(plan("V100")) == "95.0.0"


def test_a_variable_that_names_no_folder_is_an_error(site, plan, monkeypatch):
    path = site(ROWS)
    for place, cause in ((path, "neither a folder nor a zip"), (path.with_name("absent"), "does not exist")):
        monkeypatch.setenv("GPUENV_MATRICES", str(place))
        assert cause in words(plan("V100"))
