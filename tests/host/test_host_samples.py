"""Host files that earlier releases wrote with `detect --json` keep opening, and lose nothing."""

import json
from pathlib import Path

import pytest

from gpuenv._host import host_to_json, resolve_hosts
from rig.host_rig import DATABASE

SAMPLES = Path(__file__).parents[1] / "samples" / "hosts"
NAMES = ["early/gpu-node", "early/no-gpu", "early/mac", "later/jetson", "later/wsl", "later/fleet"]


def read(name, **flags):
    return resolve_hosts(DATABASE, files=[str(SAMPLES / f"{name}.json")], **flags)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_is_written_again_as_it_was(name):
    (host,) = read(name)
    assert host_to_json(host) == json.loads((SAMPLES / f"{name}.json").read_text())


def test_a_file_for_two_platforms():
    written = json.loads((SAMPLES / "later/two-platforms.json").read_text())
    named = [host | {"names": [f"two-platforms.json #{n}"]} for n, host in enumerate(written["platforms"], 1)]
    assert [host_to_json(host) for host in read("later/two-platforms")] == named


@pytest.mark.parametrize(("name", "cuda"), [("early/gpu-node", "12.8"), ("later/fleet", "12.6")])
def test_flags_change_an_old_file(name, cuda):
    """The fleet has a machine with WSL2, where CUDA 12.8 needs a later driver than on Linux."""
    (host,) = read(name, driver="570.26")
    assert (host.driver, host.cuda) == ("570.26", cuda)
    assert (7, 0) in [gpu.capability for gpu in host.gpus]
