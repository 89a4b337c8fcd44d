"""How much the harvester fetches, and how it copes with servers that misbehave."""

import itertools
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._catalog.database.measured import load_records
from gpuenv._catalog.harvest.store import add_records
from gpuenv._catalog.newer_releases import newest_release
from gpuenv._core.model import parse_targets
from rig.gpu_binaries import elf, fat_binary
from rig.harvest_rig import LINUX, torch_wheel

NOISE = random.Random(0).randbytes(2 << 20)
BULKY = {"torch/lib/libtorch_cuda.so": elf([NOISE, fat_binary("80 90")])}


def test_only_the_members_needed_are_fetched(index, run):
    index.publish(torch_wheel("3.0.0", members={"torch/lib/libtorch_python.so": NOISE}))
    reports = []
    assert len(run(on_progress=reports.append).records) == 1
    assert 0 < reports[-1].fetched <= index.sent < len(NOISE) / 4
    assert (reports[0].done, reports[-1].done, reports[-1].total) == (0, 1, 1)


def test_a_large_library_is_streamed(index, run):
    index.publish(
        torch_wheel("3.0.0", members={"torch/lib/libtorch_cuda.so": elf([bytes(48 << 20), fat_binary("80")])})
    )
    tracemalloc.start()
    try:
        [record] = run().records
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert record.build().code == (parse_targets("80"),)
    assert peak < 12 << 20


def test_two_wheels_at_a_time(index, run):
    index.delay = 0.01
    for patch in range(5):
        index.publish(torch_wheel(f"3.0.{patch}"))
    assert len(run().records) == 5
    assert index.most_active == 2


@pytest.mark.parametrize("lacking", ["ranges", "hashes"])
def test_a_plainer_server_gives_the_same_record(index, run, lacking):
    index.publish(torch_wheel("3.0.0"))
    expected = run().records
    setattr(index, lacking, False)
    index.requests.clear()
    assert expected and run().records == expected
    assert len([path for path in index.requests if path.endswith(".whl")]) == 1


def test_known_releases_are_relisted_without_a_download(index, run):
    index.publish(torch_wheel("3.0.0"))
    index.publish(torch_wheel("3.0.1"))
    known = run().records
    assert run(known=known).records == ()
    index.publish(torch_wheel("3.0.0"), yanked="broken")
    index.publish(torch_wheel("3.0.1", tags=f"cp311-cp311-{LINUX}"))
    index.publish(new := torch_wheel("3.1.0"))
    index.requests.clear()
    changed = {record.version: (record.yanked, record.pythons) for record in run(known=known).records}
    assert changed == {"3.0.0": (True, ("3.12",)), "3.0.1": (False, ("3.11", "3.12")), "3.1.0": (False, ("3.12",))}
    assert index.downloads() == {new[0]}


@pytest.mark.parametrize("tags", [f"cp312-cp312-{LINUX}", f"1-cp312-cp312-{LINUX}"], ids=["replaced", "rebuilt"])
def test_a_changed_wheel_is_measured_again(index, run, tags):
    index.publish(torch_wheel("3.0.0"))
    known = run().records
    index.publish(torch_wheel("3.0.0", "80 90", tags=tags))
    assert [record.build().code for record in run(known=known).records] == [(parse_targets("80 90"),)]


def test_an_interrupted_harvest_goes_on_where_it_stopped(index, run, tmp_path):
    for patch in range(4):
        index.publish(torch_wheel(f"3.0.{patch}"))

    def keep_one(record):
        add_records(tmp_path, [record])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(on_record=keep_one)
    [kept] = load_records(tmp_path, "torch")
    index.requests.clear()
    run(known=[kept], on_record=lambda record: add_records(tmp_path, [record]))
    assert len(load_records(tmp_path, "torch")) == 4
    assert kept.artifact not in index.downloads()


def test_versions_and_platforms_narrow_the_work(index, run):
    for version, platform in itertools.product(["3.0.0", "3.1.0"], [LINUX, "win_amd64"]):
        index.publish(torch_wheel(version, cuda=None, tags=f"cp312-cp312-{platform}"))
    assert [(r.version, r.platform) for r in run(versions=">3.0", platforms=["win-64"]).records] == [
        ("3.1.0", "win-64")
    ]


def test_only_the_first_index_with_the_project_counts(index, new_index, run):
    second = new_index()
    index.publish(torch_wheel("3.0.0", cuda="12.6"))
    second.publish(torch_wheel("3.0.0", cuda="12.8"))
    second.publish(torch_wheel("3.1.0", cuda="13.0"))
    found = run(urls=[f"{second.url}/empty", index.url, second.url]).records
    assert {record.version: record.cuda for record in found} == {"3.0.0": "12.6"}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", [503, "cut"])
def test_passing_faults_are_retried(index, run, fault, ranges):
    index.publish(torch_wheel("3.0.0", members=BULKY))
    expected, turns = run().records, itertools.cycle([fault, None])
    index.ranges, index.fault = ranges, lambda path, span: next(turns)
    assert expected and run().records == expected


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(503, "in 3 tries: HTTP 503"), (404, "HTTP 404"), ("cut", "in 3 tries"), ("shift", "other bytes")],
)
def test_a_lasting_fault_costs_one_wheel_and_few_requests(index, run, fault, cause):
    index.publish(torch_wheel("3.0.0"))
    index.publish(torch_wheel("3.1.0"))
    index.fault = lambda path, span: fault if "3.1.0" in path else None
    outcome = run()
    [failure] = outcome.failures
    assert [record.version for record in outcome.records] == ["3.0.0"]
    assert isinstance(failure, OutsideError) and cause in failure.message and "torch-3.1.0" in failure.message
    assert sum("3.1.0" in path for path in index.requests) < 12


@pytest.mark.parametrize(("ranges", "cause"), [(True, "Bad CRC"), (False, "SHA-256")])
def test_altered_bytes_are_noticed(index, run, ranges, cause):
    name, data = torch_wheel("3.0.0", members=BULKY)
    index.publish((name, data))
    middle = data.index(NOISE[1 << 20 :][:16])
    index.ranges, index.files[name] = ranges, data[:middle] + bytes(8) + data[middle + 8 :]
    outcome = run()
    assert outcome.records == ()
    assert cause in outcome.failures[0].message


def test_a_login_opens_files_on_its_own_server_only(index, new_index, run):
    index.login, url = b"me:p@ss", index.url.replace("//", "//me:p%40ss@")
    index.publish(file := torch_wheel("3.0.0"))
    assert len(run(urls=[url]).records) == 1
    storage = new_index()
    storage.publish(file)
    index.file_host = storage.origin
    assert len(run(urls=[url]).records) == 1
    assert set(storage.logins) == {None}


@pytest.mark.parametrize(
    ("trouble", "cause"), [("login", "HTTP 401"), ("down", "refused"), ("junk", "not a valid index")]
)
def test_an_index_that_cannot_be_listed_is_named_without_its_password(index, run, trouble, cause):
    if trouble == "down":
        index.shutdown()
        index.server_close()
    index.login = b"me:other" if trouble == "login" else None
    index.pages["/simple/torch/"] = b'{"files": [{}]}'
    with pytest.raises(OutsideError, match=cause) as raised:
        run(urls=[index.url.replace("//", "//me:secret@")])
    assert index.url in raised.value.message
    assert "secret" not in raised.value.message


def test_a_server_cannot_point_at_a_local_file(index, run, tmp_path):
    name, data = torch_wheel("3.0.0")
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / name).write_bytes(data)
    index.publish((name, data))
    index.file_host = tmp_path.as_uri()
    assert run().records == ()


def test_bad_arguments(run):
    with pytest.raises(InputError, match=r"Cannot measure caffe: .*torch"):
        run("caffe")
    with pytest.raises(InputError, match="Cannot harvest from conda"):
        run(source="conda")
    with pytest.raises(InputError, match="is not a version specifier"):
        run(versions="3.0")
    with pytest.raises(InputError, match=r"^ftp://127.0.0.1/simple/torch/ is not a usable"):
        run(urls=["ftp://me:secret@127.0.0.1/simple"])


def test_newest_release(index, new_index, client):
    broken = new_index()
    broken.fault = lambda path, span: 500
    for version in ("3.9.0", "3.10.0+cu130", "3.11.0rc1"):
        index.publish(torch_wheel(version))
    index.publish(torch_wheel("3.12.0"), yanked=True)
    assert newest_release("Torch", [broken.url, index.url], client=client) == "3.10.0"
    assert newest_release("jax", [index.url], client=client) is None
    assert index.requests == ["/simple/torch/", "/simple/jax/"]


def test_the_script(index, client, tmp_path):
    index.publish(torch_wheel("3.0.0"))
    script = Path(__file__).parents[3] / "scripts" / "harvest.py"
    command = [sys.executable, script, "torch", "--index", index.url, "--output", tmp_path]
    assert "torch: 1 new or changed, 0 failed" in subprocess.run(command, capture_output=True, text=True).stdout
    assert [record.cuda for record in load_records(tmp_path, "torch")] == ["12.6"]
