import re
import shlex

import pytest
from matrix_rows import ROWS, codes, words

from gpuenv._cli.main import main


@pytest.fixture
def show(cli):
    def run(text, status=0):
        platform = () if "--platform" in text else ("--platform", "linux-64")
        found, data = cli("matrix", "show", *platform, *shlex.split(text))
        assert found == status, data
        return data

    return run


@pytest.fixture
def text(capsys):
    def run(arguments):
        assert main(["matrix", "show", "--platform", "linux-64", *shlex.split(arguments)]) == 0
        return re.sub(r" +", " ", capsys.readouterr().out)

    return run


def versions(data):
    return [build["version"] for build in data["builds"]]


def test_the_overview_counts_builds_by_evidence(cli, site):
    def torch():
        return next(row for row in cli("matrix", "show")[1]["frameworks"] if row["name"] == "torch")

    before = torch()
    site(ROWS)
    assert torch() == before | {"newest": "95.0.0", "reported": before["reported"] + 1}
    assert before["measured"] > 0


def test_a_row_says_what_goes_together(text):
    assert "2.7.1 pypi 12.6 9.5.1.17 5.0-9.0 525 3.9-3.13" in text("--framework torch==2.7.1 --source pypi")


def test_a_companion_shows_the_release_that_it_needs(text):
    out = text("--framework torchvision==0.22.1 --source pypi")
    assert "Version Source torch CUDA" in out
    assert "0.22.1 pypi 2.7.1 12.6" in out


def test_evidence_is_shown_on_request(text):
    cited = r"\[1\] measured: torch-2\.7\.1-\S+\.whl sha256=[0-9a-f]{64}"
    assert re.search(cited, text("--framework torch==2.7.1 --source pypi --evidence"))
    assert "measured" not in text("--framework torch==2.7.1 --source pypi")


@pytest.mark.parametrize(
    ("filters", "newest"),
    [
        ("", "2.16.0"),
        ("--cuda 12", "2.10.0"),
        ("--cuda 12.4", "2.6.0"),
        ("--gpu P100 --driver 580", "2.7.1"),
        ("--driver 550.54.15", "2.10.0"),
        ("--glibc 2.17", "2.6.0"),
    ],
)
def test_filters(show, filters, newest):
    assert versions(show(f"--framework 'torch<2.17' --source pypi {filters}"))[0] == newest


def test_a_host_is_shown_the_cudnn_that_runs_on_it(text):
    assert re.search(r"2\.7\.1 conda 12\.9 9\.10\.2\.21 .* works", text("--framework torch==2.7.1 --gpu V100"))


def test_what_is_left_out_is_counted_and_explained(show):
    data = show("--framework torch==2.9.* --source pypi --gpu P100 --driver 580")
    assert (data["builds"], data["left_out"]) == ([], 2)
    assert "torch 2.9.1 has no code" in words(data)


def test_no_build_is_said_to_work_on_a_gpu_that_has_no_rules(show):
    assert {build["verdict"] for build in show("--framework torch==2.7.1 --gpu 8.7")["builds"]} == {"unknown"}


def test_a_host_that_runs_nothing(show):
    data = show("--framework torch --gpu V100 --driver 590", status=1)
    assert (data["builds"], codes(data)) == ([], ["driver-broken"])


def test_no_match_points_to_cpu_builds(show):
    mac = "--framework torch==2.7.1 --platform osx-arm64"
    assert "add --cpu" in words(show(mac))
    assert {build["cuda"] for build in show(f"{mac} --cpu")["builds"]} == {None}
    assert "contradict" in words(show("--cpu --cuda 12", status=2))


def test_without_a_framework_the_text_is_a_digest_and_the_json_is_whole(show, text):
    out = text("--cuda 12.4 --source pypi")
    torch = out.partition("torch on linux-64")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^\d\S+", torch) == ["2.6.0", "2.5.1"]
    assert "--framework NAME lists all" in out
    assert "2.5.0" in versions(show("--cuda 12.4 --source pypi"))
