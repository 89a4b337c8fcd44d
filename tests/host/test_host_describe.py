import io
import json
import re

import pytest

from gpuenv._base.errors import InputError
from gpuenv._core.model import Capability, Finding, Gpu, Host
from gpuenv._host import describe, host_from_json, host_to_json, resolve_host
from rig.host_rig import DATABASE

NODE = {
    "schema": 1,
    "platform": "linux-64",
    "glibc": "2.35",
    "driver": "550.54.15",
    "cuda": "12.4",
    "gpus": [{"name": "Tesla T4", "compute_capability": "7.5", "memory_mib": 15360}],
}
BROKEN = {"code": "driver-broken", "severity": "error", "message": "It hangs.", "fix": "Reboot."}
NO_GPU = {"code": "no-gpu", "severity": "info", "message": "None here.", "fix": None}


@pytest.fixture(autouse=True)
def _never_probe(monkeypatch):
    monkeypatch.setattr(describe, "probe", lambda database: pytest.fail("this machine was read"))
    monkeypatch.setattr(describe, "local_platform", lambda: "linux-64")


@pytest.fixture
def node(tmp_path):
    def write(name="host.json", **changes):
        (tmp_path / name).write_text(json.dumps(NODE | changes))
        return str(tmp_path / name)

    return write


def resolve(**options):
    return resolve_host(DATABASE, **options)


def test_flags_describe_a_machine_and_the_rest_is_assumed():
    assert resolve(gpus=["v100"], driver="570.133.07") == Host(
        platform="linux-64",
        glibc=DATABASE.defaults.glibc,
        driver="570.133.07",
        cuda="12.8",
        gpus=(Gpu("Tesla V100", Capability(7, 0)),),
        assumed=("platform", "glibc"),
    )


def test_given_values_are_not_assumed():
    host = resolve(driver="535", platform="linux-64", glibc="2.17", system_cuda="12.4.1", system_cudnn="v8.9.7")
    assert (host.assumed, host.gpus) == ((), ())
    assert (host.glibc, host.system_cuda, host.system_cudnn) == ("2.17", "12.4", "8.9.7")


def test_a_gpu_alone_leaves_the_driver_open():
    host = resolve(gpus=["T4"])
    assert (host.driver, host.cuda) == (None, None)


def test_each_system_assumes_only_its_own_values():
    mac, windows = resolve(platform="osx-arm64"), resolve(platform="win-64", driver="552.22")
    assert (mac.macos, mac.glibc, mac.assumed) == (DATABASE.defaults.macos, None, ("macos",))
    assert (windows.cuda, windows.glibc, windows.assumed) == ("12.4", None, ())


def test_a_gpu_named_on_a_mac_is_in_a_linux_machine(monkeypatch):
    monkeypatch.setattr(describe, "local_platform", lambda: "osx-arm64")
    assert resolve(gpus=["H100"]).platform == "linux-64"


def test_minor_flags_adjust_this_machine(monkeypatch):
    monkeypatch.setattr(describe, "probe", lambda database: Host("linux-64", glibc="2.39", driver="580.95.05"))
    assert resolve(glibc="2.17") == Host("linux-64", glibc="2.17", driver="580.95.05")


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        *[("driver", text, "580") for text in ("580", "R580", "580.xx", "nvidia-driver-580")],
        ("driver", " 580.95.05\n", "580.95.05"),
        ("driver", "v535.104", "535.104"),
        *[("platform", text, "linux-64") for text in ("Linux", "linux/amd64", "linux_x86_64", "x86_64-linux", "wsl2")],
        *[("platform", text, "linux-aarch64") for text in ("linux/arm64", "linux-aarch64")],
        *[("platform", text, "win-64") for text in ("windows", "win64", "win_amd64")],
        *[("platform", text, "osx-arm64") for text in ("macos-arm64", "darwin/arm64")],
    ],
)
def test_spellings(flag, text, value):
    assert getattr(resolve(**{flag: text}), flag) == value


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"driver": "12.4"}, "--driver: '12.4' looks like a CUDA version"),
        ({"driver": "31.0.15.5222"}, "Device Manager"),
        ({"driver": "latest"}, "not a driver version"),
        ({"driver": "5809505"}, "not a driver version"),
        ({"driver": ""}, "not a driver version"),
        ({"platform": "linxu-64"}, "did you mean linux-64?"),
        ({"platform": "mac"}, "osx-arm64 (Apple silicon) or osx-64"),
        ({"platform": "linux-ppc64le"}, "is not one of linux-64"),
        ({"glibc": "22.04"}, "not a glibc version"),
        ({"glibc": "2.28", "platform": "win-64"}, "--glibc applies to Linux"),
        ({"system_cuda": "550.54"}, "not a CUDA version"),
        ({"system_cudnn": "8907"}, "not a cuDNN version"),
    ],
)
def test_nonsense_is_named(options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        resolve(**options)


def test_every_field_survives_the_file():
    host = Host(
        platform="linux-ppc64le",
        glibc="2.28",
        macos="15.0",
        driver="580.95.05",
        cuda="13.0",
        gpus=(Gpu("A", Capability(12, 0), 1), Gpu(None, None)),
        cpu_features=("avx",),
        system_cuda="12.4",
        system_cudnn="9.1.0",
        stands_in="login-node",
        assumed=("glibc",),
        findings=(Finding(**BROKEN),),
    )
    assert host_from_json(json.loads(json.dumps(host_to_json(host))), "file") == host


def test_the_file_has_the_documented_keys_and_ignores_others():
    written = host_to_json(host_from_json(NODE | {"rack": 7}, "file"))
    assert {key: written[key] for key in NODE} == NODE


def test_a_short_file_is_completed(node):
    host = resolve(files=[node(glibc=None, cuda=None, gpus=[{"name": "NVIDIA L4"}, {"name": "RTX 6000"}])])
    assert (host.cuda, host.assumed) == ("12.4", ("glibc",))
    assert [gpu.capability for gpu in host.gpus] == [(8, 9), None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input(monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(NODE).encode(encoding))))
    assert resolve(files=["-"]).driver == "550.54.15"


def test_a_file_from_a_chat_with_numbers_in_quotes(tmp_path):
    data = NODE | {"schema": "1", "gpus": [{"name": "T4", "memory_mib": "15360"}]}
    (tmp_path / "host").write_text(f"```json\n{json.dumps(data)}\n```\n")
    assert resolve(files=[str(tmp_path / "host")]).gpus == (Gpu("T4", Capability(7, 5), 15360),)


def test_flags_override_a_file_and_what_it_said_about_them(node):
    file = node(findings=[BROKEN])
    assert resolve(files=[file]).findings == (Finding(**BROKEN),)
    host = resolve(files=[file], driver="580")
    assert (host.driver, host.cuda, host.glibc, host.findings) == ("580", "13.0", "2.35", ())
    host = resolve(files=[node(gpus=[], stands_in="login-node", findings=[NO_GPU])], gpus=["A100"], platform="win-64")
    assert (host.stands_in, host.findings, host.glibc, host.gpus[0].name) == (None, (), None, "A100")


def test_the_sites_file_is_only_a_default(node, monkeypatch):
    monkeypatch.setenv("GPUENV_HOST", node("site.json", driver="535.183.01"))
    assert resolve().driver == resolve(gpus=["A100"]).driver == "535.183.01"
    assert resolve(files=[node()]).driver == "550.54.15"
    monkeypatch.setenv("GPUENV_HOST", "missing.json")
    with pytest.raises(InputError, match=r"GPUENV_HOST: Cannot read missing\.json"):
        resolve()


def test_several_files_give_the_weakest_host(node):
    host = resolve(
        files=[
            node("a", driver="570.124.06", cuda="12.8", glibc="2.9", cpu_features=["avx", "avx2"], system_cuda="12.4"),
            node("b", driver="570.26", cuda="12.8", gpus=[{"name": "V100"}], cpu_features=["avx"], findings=[BROKEN]),
            node("c", driver=None, cuda=None, gpus=[], stands_in="login-node", findings=[NO_GPU]),
        ]
    )
    assert (host.driver, host.cuda, host.glibc, host.cpu_features) == ("570.26", "12.8", "2.9", ("avx",))
    assert [gpu.capability for gpu in host.gpus] == [(7, 5), (7, 0)]
    assert (host.stands_in, host.system_cuda) == (None, None)
    assert [finding.message.rpartition("/")[2] for finding in host.findings] == ["b: It hangs."]


def test_one_unknown_driver_makes_the_common_one_unknown(node):
    assert resolve(files=[node("a"), node("b", driver=None, cuda=None)]).driver is None


def test_files_of_different_platforms(node):
    with pytest.raises(InputError, match=r"a is linux-64, .*b is win-64"):
        resolve(files=[node("a"), node("b", platform="win-64")])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"schema": 2}, ": 'schema' is 2, and this gpuenv reads format 1"),
        ({"gpus": None}, ": 'gpus' is missing"),
        ({"gpus": "T4"}, ": 'gpus' must be a list"),
        ({"gpus": ["T4"]}, ": item 1 of 'gpus' must be a table of fields"),
        ({"gpus": [{}, {"compute_capability": "Ada"}]}, ", gpus 2: 'compute_capability' is invalid"),
        ({"gpus": [{"memory_mib": "16 GB"}]}, ", gpus 1: 'memory_mib' must be a whole number"),
        ({"platform": None}, ": 'platform' is missing"),
        ({"glibc": 2.3}, ": 'glibc' must be text in quotes"),
        ({"driver": "12.4"}, ": 'driver' is invalid: '12.4' looks like a CUDA version"),
        ({"findings": [BROKEN | {"severity": "fatal"}]}, ", findings 1: 'severity' is invalid"),
    ],
)
def test_a_bad_field_is_named(changes, words):
    with pytest.raises(InputError, match=re.escape(f"node.json{words}")):
        host_from_json(NODE | changes, "node.json")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "is empty"),
        ("Dear all, my GPU is slow.", "shows no GPU or driver in a form that gpuenv reads"),
        ('{"schema": 1,', "is not valid JSON"),
        ("[]", "a host must be a JSON object"),
        ("bash: nvidia-smi: command not found", "nvidia-smi is not installed"),
        ("'nvidia-smi' is not recognized as an internal or external command", "nvidia-smi is not installed"),
        ("==== ROCm System Management Interface ====", "solves only for NVIDIA"),
        ("apiVersion: v1\nitems: []\nkind: List", "not as JSON"),
    ],
)
def test_other_files_are_refused(tmp_path, text, words):
    (tmp_path / "host").write_text(text)
    with pytest.raises(InputError, match=re.escape(words)):
        resolve(files=[str(tmp_path / "host")])
