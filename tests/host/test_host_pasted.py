import re
import time

import pytest

from gpuenv._base.errors import InputError
from gpuenv._host import describe, resolve_host, resolve_hosts
from host.pastes import JETSON_TABLE, OLD_TABLE, QUERY, XML, collect_env, table
from rig.host_rig import DATABASE

TWO = table("Tesla V100-SXM2-16GB", "NVIDIA RTX A4000")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "local_platform", lambda: "osx-arm64")

    def run(text, encoding="utf-8", **flags):
        (tmp_path / "paste").write_bytes(text.encode(encoding))
        return resolve_host(DATABASE, files=[str(tmp_path / "paste")], **flags)

    return run


def facts(host):
    cards = " ".join(f"{gpu.capability}/{gpu.memory_mib}" for gpu in host.gpus)
    return f"{host.platform}{'+wsl' * host.wsl} {host.driver} {host.cuda} {cards}".strip()


def codes(host):
    return [finding.code for finding in host.findings]


LAYOUTS = {
    "linux-64 550.54.15 12.4 7.0/16384 8.6/16384": TWO,
    "linux-64 304.64 None 3.5/4799": OLD_TABLE,
    "linux-64 615.71.09 13.4 8.9/16384": table("NVIDIA L4", driver="615.71.09", cuda="13.4"),
    "linux-aarch64 None 12.2 8.7/None": JETSON_TABLE,
    "linux-aarch64 550.54.15 12.4 9.0/16384": table("NVIDIA GH200 480GB"),
    "win-64 560.94 12.6 8.6/16384": table(
        "NVIDIA RTX A2000", driver="560.94", cuda="12.6", mode="TCC", header="Driver-Model"
    ),
    "linux-64+wsl 560.94 12.6 8.9/16384": table("NVIDIA L4", smi="560.35.02", driver="560.94", cuda="ERR!"),
    "win-64 615.20 13.4 8.6/16376": QUERY,
    "linux-64 535.183.01 12.2 8.0/24576": XML,
    "linux-64 None None 7.5/None 7.5/None": "GPU 0: Tesla T4 (UUID: GPU-1)\nGPU 1: Tesla T4 (UUID: GPU-2)\n",
    "linux-64 470.82.01 11.4 7.5/15109": "memory.total [MiB], driver_version, name\n15109 MiB, 470.82.01, Tesla T4\n$ ",
    "linux-64 470.82.01 11.4 13.0/None": "name, compute_cap, driver_version\nNVIDIA Z1, 13.0, 470.82.01",
    "linux-64 570.26 12.8 8.0/81920": "0, NVIDIA A100-SXM4-80GB, 570.26, 81920, 400.00, P0",
    "win-64 552.22 12.4 8.9/24564": "NVIDIA GeForce RTX 4090, 552.22, 1 MiB, 24564 MiB",
    "linux-64 535.54.03 12.2 7.5/None": 'name;driver_version\n"Tesla T4";535.54.03\n;\n',
    "linux-64 525.60.13 12.0 7.5/900": (
        "$ nvidia-smi --query-gpu=gpu_name,memory.total,driver_version --format=csv,noheader\nT4, 900, 525.60.13"
    ),
    "linux-64 535.54.03 12.2 None/None": "535.54.03",
    "linux-64 535.54.03 12.2 None/None None/None 8.9/None": (
        "name, driver_version\n[Unknown Error], 535.54.03\na, b, 535.54.03\nL4, 535.54.03"
    ),
    "linux-64 535.54.03 12.2 8.9/None": "name, driver_version\nL4, 535.54.03\npid, gpu_name\n7, NVIDIA L4",
}


@pytest.mark.parametrize("expected", LAYOUTS)
def test_layouts(read, expected):
    assert facts(read(LAYOUTS[expected])) == expected


PASTES = {
    "collapsed spaces": lambda text: re.sub(" +", " ", text),
    "one line": lambda text: " ".join(text.split()),
    "quoted": lambda text: "".join(f"> > {line}\n" for line in text.split("\n")),
    "fenced amid prose": lambda text: f"Driver version: 1.0, I think.\n```console\n$ nvidia-smi\n{text}```\nAny idea?",
    "colours": lambda text: text.replace("\n", "\x1b[0m\r\n\x1b[32m"),
    "html": lambda text: text.replace("  ", " &nbsp;").replace("\n", "<br>"),
    "escaped bars": lambda text: text.replace("|", "\\|"),
    "rendered": lambda text: re.sub(r" *\| *", "\t", text),
    "addresses blanked out": lambda text: re.sub(r"0{8}:\S+", "<hidden>", text),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "log prefix": lambda text: text.replace("\n", "\n2026-03-03T09:12:44Z "),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_table_survives_pasting(read, paste):
    assert read(PASTES[paste](TWO)) == read(TWO)


@pytest.mark.parametrize("text", [QUERY, XML, collect_env("GPU 0: Tesla T4")], ids=["query", "xml", "collect_env"])
@pytest.mark.parametrize("paste", ["collapsed spaces", "quoted", "fenced amid prose", "colours", "blank lines"])
def test_the_other_layouts_survive_pasting(read, text, paste):
    assert read(PASTES[paste](text), "utf-16") == read(text)


@pytest.mark.parametrize(
    ("name", "driver", "capability"),
    [
        ("GeForce GTX 108...", "418.67", "6.1"),
        ("GeForce RTX 208\u2026", "450.66", "7.5"),
        ("Tesla V100-SXM2...", "450.66", "7.0"),
        ("A100-SXM4-40GB", "450.66", "8.0"),
        ("NVIDIA A100-SXM...", "470.82.01", "8.0"),
        ("NVIDIA A100 80G...", "525.60.13", "8.0"),
        ("NVIDIA RTX A200...", "525.60.13", "8.6"),
        ("NVIDIA TITAN X ...", "470.82.01", "6.1"),
        ("NVIDIA GeForce RTX 3050 ...", "550.67", "8.6"),
        ("NVIDIA GeForce RTX 3050 A...", "570.26", "8.9"),
        ("NVIDIA GeForce RTX 3050Ti...", "570.26", "8.6"),
        ("NVIDIA RTX 2000 Ada Gene...", "550.67", "8.9"),
        ("NVIDIA RTX PRO 6000 Blac...", "580.95.05", "12.0"),
        ("NVIDIA RTX 6000...", "525.60.13", "8.9"),  # that driver could not list a 6000D
        ("NVIDIA RTX 6000...", "580.95.05", None),
        ("NVIDIA A10...", "525.60.13", None),
        ("GeForce GTX TIT...", "384.81", None),
        ("NVIDIA GeForce ...", "470.82.01", None),
        ("NVIDIA GeForce RTX 9090 ...", "580.95.05", None),
        ("NVIDIA Graphics...", "525.60.13", None),
        ("ERR!", "525.60.13", None),
    ],
)
def test_cut_names(read, name, driver, capability):
    (gpu,) = read(table(name, driver=driver)).gpus
    assert (gpu.capability and str(gpu.capability)) == capability


def test_a_lost_name_is_asked_for_and_then_taken(cli, tmp_path):
    (tmp_path / "paste").write_text(table("NVIDIA GeForce ...", driver="525.60.13", cuda="12.0"))
    words = ("check", "--framework", "torch==2.7.1", "--source", "pypi", "--host", tmp_path / "paste")
    status, data = cli(*words)
    assert (status, "--gpu" in data["findings"][0]["fix"]) == (3, True)
    status, data = cli(*words, "--gpu", "3060")
    assert (status, data["host"]["driver"]) == (0, "525.60.13")


def test_a_list_beside_a_table_supplies_the_lost_name(read):
    host = read(table("NVIDIA GeForce ...", driver="470.82.01") + "GPU 0: NVIDIA GeForce GTX 1070 (UUID: GPU-1)")
    assert (host.driver, str(host.gpus[0].capability)) == ("470.82.01", "6.1")


def test_collect_env(read):
    host = read(collect_env("\nGPU 0: NVIDIA A100-SXM4-40GB\n  MIG 1g.5gb Device 0:\nGPU 1: Tesla T4\n"))
    assert facts(host) == "linux-64 535.183.01 12.2 8.0/None 7.5/None"
    assert (host.glibc, host.system_cuda, host.system_cudnn, host.assumed) == ("2.35", "11.8", "8.9.7", ())
    assert (host.cpu_features, codes(host)) == (("avx", "avx2", "sse4_2"), ["mig"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (collect_env("GPU 0: T4", "551.61", "Microsoft Windows 11 Pro", "Windows-10"), "win-64 551.61 12.4 7.5/None"),
        (
            collect_env("GPU 0: T4", "560.94", python="Linux-5.15-microsoft-standard-WSL2"),
            "linux-64+wsl 560.94 12.6 7.5/None",
        ),
        (collect_env("GPU 0: H100", system="Ubuntu (aarch64)"), "linux-aarch64 535.183.01 12.2 9.0/None"),
        (collect_env("No CUDA", "No CUDA", "macOS 14.5 (arm64)", "macOS-14.5-arm64"), "osx-arm64 None None"),
        (collect_env("No CUDA", "No CUDA"), "linux-64 None None"),
        (collect_env("Could not collect", "Could not collect"), "linux-64 None None None/None"),
        (collect_env("AMD Instinct MI210 (gfx90a)", "Could not collect"), "linux-64 None None"),
    ],
    ids=["windows", "wsl", "arm", "mac", "no gpu", "could not tell", "amd"],
)
def test_collect_env_on_other_machines(read, text, expected):
    host = read(text)
    assert facts(host) == expected
    assert ("other-gpu" in codes(host)) == ("AMD" in text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 550.90",
            "library (550.90)",
        ),
        ("NVIDIA-SMI has failed because it couldn\u2019t communicate with it. Make sure", "cannot be reached"),
        ("$ nvidia-smi\nNo devices were found", "finds none"),
        ("Failed to initialize NVML: Insufficient Permissions", "may not use"),
        ("Failed to initialize NVML: Unknown Error", "Unknown Error"),
        (f"Unable to determine the device handle for GPU1: Unknown Error\n{TWO}", "lost contact"),
        (f"{TWO}After the upgrade:\nFailed to initialize NVML: Driver/library version mismatch", "does not match"),
    ],
    ids=range(7),
)
def test_a_failing_nvidia_smi_is_a_broken_driver(read, text, words):
    (finding,) = read(text).findings
    assert (finding.code, finding.severity, words in finding.message) == ("driver-broken", "error", True)


def test_a_failure_that_was_mended_is_none(read):
    assert read(f"Failed to initialize NVML: Driver/library version mismatch\nAfter a reboot:\n{TWO}") == read(TWO)


def test_a_toolkit_noted_beside_the_driver_is_not_its_cuda(read):
    assert read("Driver Version: 550.54.15\nCUDA Version: 11.8\nGPU 0: Tesla T4").cuda == "12.4"


def test_what_the_text_does_not_show_is_assumed(read):
    assert read(TWO).assumed == ("platform", "glibc")
    assert read(QUERY).assumed == ()
    assert read(TWO, platform="linux-aarch64").platform == "linux-aarch64"


def test_a_windows_machine_asked_about_as_linux_is_wsl(read):
    windows = table("NVIDIA L4", driver="552.22", mode="WDDM", header="TCC/WDDM")
    assert facts(read(windows, platform="linux-64")) == "linux-64+wsl 552.22 12.4 8.9/16384"


def test_tables_of_several_machines(read):
    outputs = {"n1": table("Tesla T4"), "n2": table("NVIDIA L4", driver="580.95.05", cuda="13.0")}
    assert [kind.driver for kind in read("".join(outputs.values())).kinds] == ["550.54.15", "580.95.05"]
    labelled = [[f"{node}: {line}" for line in text.split("\n")] for node, text in outputs.items()]
    lines = [line for pair in zip(*labelled, strict=True) for line in pair]
    fleet = read("\n".join([*lines, "n3: Failed to initialize NVML: Driver/library version mismatch"]))
    assert [(kind.names, kind.driver) for kind in fleet.kinds] == [
        (("n1",), "550.54.15"),
        (("n2",), "580.95.05"),
        (("n3",), None),
    ]
    assert fleet.findings[0].message.startswith("n3: ")


@pytest.mark.parametrize(
    "piece", ["| 0 GeForce ", "GPU 0: a", " ", "\n ", '{"', "1,", "Product Name : ", "\x1b[", "a: "]
)
def test_odd_text_takes_linear_time(tmp_path, piece):
    (tmp_path / "odd").write_text("x" + piece * (100_000 // len(piece)) + "x")
    started = time.process_time()
    try:
        resolve_hosts(DATABASE, files=[str(tmp_path / "odd")])
    except InputError as error:
        assert "odd" in error.message
    assert time.process_time() - started < 2


def test_a_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("gpuenv._base.limits.CLUSTER", len(TWO) - 1)
    with pytest.raises(InputError, match="is larger than"):
        read(TWO)
