import shutil
import time

import pytest

from gpuenv._base.errors import InputError
from gpuenv._core.model import Capability, Gpu
from gpuenv._host import host_from_json, host_to_json, probe
from gpuenv._host.nvidia.driver import parse_smi
from rig.host_rig import A100, DATABASE, T4

A100_GPU = Gpu("NVIDIA A100-SXM4-80GB", Capability(8, 0), 81920)
T4_GPU = Gpu("Tesla T4", Capability(7, 5), 15360)
SMI_470 = """case "$1" in
*compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;;
*) echo 'Tesla K80, 470.256.02, 11441'; echo 'NVIDIA GeForce GT 730, 470.256.02, 2001';;
esac"""


def only_finding(host, code, severity):
    [finding] = host.findings
    assert (finding.code, finding.severity) == (code, severity)
    assert finding.fix
    return finding


def broken(host):
    assert host.stands_in is None
    return only_finding(host, "driver-broken", "error")


def test_a_healthy_driver_is_read_from_nvml_alone(rig):
    rig.nvml(A100, T4)
    rig.cuda(init="crash()")
    rig.program("nvidia-smi", f": > {rig.root}/smi-ran")
    host = rig.probe()
    assert (host.driver, host.cuda, host.gpus, host.findings) == ("550.54.15", "12.4", (A100_GPU, T4_GPU), ())
    assert not (rig.root / "smi-ran").exists()
    assert host_from_json(host_to_json(host), "detect") == host


def test_a_name_that_nvml_garbles_costs_only_the_name(rig):
    rig.nvml((r"\370\225", *T4[1:]))
    host = rig.probe()
    assert (host.driver, [gpu.capability for gpu in host.gpus]) == ("550.54.15", [T4_GPU.capability])
    assert not [finding for finding in host.findings if finding.severity == "error"]


def test_the_real_machine_finds_libraries_through_the_loader(rig, monkeypatch):
    rig.nvml(T4, at="lib", driver="580.95.05", cuda=13000)
    rig.cuda(T4, at="lib", driver="580.95.05", cuda=13000)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rig.root / "lib"), prepend=":")
    host = probe(DATABASE)
    assert (host.driver, host.cuda, host.gpus) == ("580.95.05", "13.0", (T4_GPU,))
    assert host.platform.startswith("linux-")
    assert host.glibc.startswith("2.")


def test_windows_libraries_are_found_in_their_folders(rig):
    rig.environ |= {"WINDIR": "Windows", "PROGRAMFILES": "Program Files"}
    rig.nvml(T4, at="Program Files/NVIDIA Corporation/NVSMI", file="nvml.dll", driver="552.22")
    rig.cuda(T4, at="Windows/System32", file="nvcuda.dll")
    host = rig.probe(platform="win-64", glibc=None)
    assert (host.driver, host.gpus, host.findings) == ("552.22", (T4_GPU,), ())


def test_cuda_fills_in_what_an_old_nvml_lacks(rig):
    card = ("Not In The Table", 3, 7, 11441, 0)
    rig.nvml(card, driver="384.81", old=True)
    rig.cuda(card, cuda=9000, old=True)
    host = rig.probe()
    assert (host.driver, host.cuda, host.findings) == ("384.81", "9.0", ())
    assert host.gpus == (Gpu("Not In The Table", Capability(3, 7), 11441),)


def test_a_gpu_that_reports_no_memory_is_still_listed(rig):
    rig.nvml(("NVIDIA GB10", 12, 1, 0, 0))
    rig.cuda()
    assert rig.probe().gpus == (Gpu("NVIDIA GB10", Capability(12, 1), None),)


def test_without_nvml_cuda_and_the_kernel_answer_whatever_is_visible(rig):
    rig.cuda(T4)
    rig.module("550.90.07")
    rig.environ["CUDA_VISIBLE_DEVICES"] = ""
    host = rig.probe()
    assert (host.driver, host.cuda, host.gpus) == ("550.90.07", "12.4", (T4_GPU,))
    assert [(finding.code, finding.severity) for finding in host.findings] == [("gpu-hidden", "warning")]


def test_smi_470_gets_capabilities_from_the_table_unless_in_doubt(rig):
    rig.program("nvidia-smi", SMI_470)
    host = rig.probe()
    assert (host.driver, host.cuda) == ("470.256.02", "11.4")
    assert host.gpus == (Gpu("Tesla K80", Capability(3, 7), 11441), Gpu("NVIDIA GeForce GT 730", None, 2001))
    only_finding(host, "library-missing", "warning")


def test_smi_is_found_in_the_wsl_folder(rig):
    rig.program("nvidia-smi", "echo 'Tesla T4, 546.17, 15360, 7.5'", folder="/usr/lib/wsl/lib")
    assert rig.probe().gpus == (T4_GPU,)


@pytest.mark.parametrize(
    ("output", "gpus", "fault"),
    [
        ("Tesla T4, 552.22, 15360, 7.5\r\n", (T4_GPU,), None),
        ("WARNING: infoROM is corrupted at gpu 0000:00:04.0\nTesla T4, 535.104.05, 15360, 7.5\n", (T4_GPU,), None),
        ("[Unknown Error], 535.104.05, [N/A], [N/A]\n", (Gpu(None, None),), None),
        ("Failed to initialize NVML: Driver/library version mismatch\n", (), "mismatch"),
        ("No devices were found\n", (), "no-device"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n", (), "not-loaded"),
        ("", (), "failed"),
    ],
)
def test_smi_output(output, gpus, fault):
    reading = parse_smi(output)
    assert (reading.gpus, reading.fault) == (gpus, fault)


def test_a_mismatch_names_both_versions_and_still_lists_the_gpu(rig):
    rig.nvml(init="18", driver="570.124.06")
    rig.cuda(init="803", driver="570.124.06", cuda=12080)
    rig.module("550.54.15")
    host = rig.probe()
    assert "library (570.124.06) does not match its loaded kernel module (550.54.15)" in broken(host).message
    assert (host.driver, host.cuda, host.gpus) == ("550.54.15", "12.4", (Gpu("Tesla T4", Capability(7, 5)),))


def test_another_drivers_libcuda_is_caught_behind_a_healthy_nvml(rig):
    rig.nvml(T4)
    rig.cuda(init="804", driver="580.65.06", cuda=13000)
    assert "library (580.65.06)" in broken(rig.probe()).message


def test_a_hung_driver_costs_one_timeout(rig):
    rig.nvml(init="hang()")
    rig.program("nvidia-smi", f": > {rig.root}/smi-ran")
    rig.module()
    started = time.monotonic()
    host = rig.probe(timeout=1)
    assert time.monotonic() - started < 5
    assert "hangs (NVML: no answer in 1 seconds)" in broken(host).message
    assert len(host.gpus) == 1
    assert not (rig.root / "smi-ran").exists()


def test_a_hung_smi(rig):
    rig.program("nvidia-smi", f"{shutil.which('sleep')} 60")
    assert "hangs" in broken(rig.probe(timeout=1)).message


def test_a_crashing_driver(rig):
    rig.nvml(init="crash()")
    rig.cuda(init="crash()")
    assert "crashed when asked about its GPUs (NVML: signal 11)" in broken(rig.probe()).message


def test_a_crash_in_nvml_is_a_caveat_while_cuda_works(rig):
    rig.nvml(init="crash()")
    rig.cuda(T4)
    rig.module()
    host = rig.probe()
    assert host.gpus == (T4_GPU,)
    only_finding(host, "driver-degraded", "warning")


def test_a_lost_gpu_breaks_the_driver(rig):
    rig.nvml(T4, ("Tesla T4", 7, 5, 15360, 15))
    rig.cuda(init="999")
    assert "lost contact" in broken(rig.probe()).message


def test_another_jobs_gpu_is_left_out(rig):
    rig.nvml(("Tesla T4", 7, 5, 15360, 4), A100)
    rig.cuda()
    host = rig.probe()
    assert (host.gpus, host.findings) == ((A100_GPU,), ())


@pytest.mark.parametrize(
    ("init", "words"), [("4", "may not use"), ("9", "cannot be reached"), ("0", "finds none"), ("999", "error 999")]
)
def test_a_card_that_its_driver_does_not_serve(rig, init, words):
    rig.nvml(init=init)
    rig.module()
    assert words in broken(rig.probe()).message


@pytest.mark.parametrize(
    ("holder", "words"),
    [(None, "no driver is loaded"), ("nouveau", "nouveau, which has no CUDA"), ("vfio-pci", "a virtual machine")],
)
def test_a_card_without_nvidias_driver(rig, holder, words):
    rig.pci(holder=holder)
    rig.program("sbatch")
    host = rig.probe()
    assert words in broken(host).message
    assert host.gpus == (Gpu(None, None),)


def test_a_kernel_module_without_libraries(rig):
    rig.module("535.183.01", model="Tesla V100-SXM2-16GB")
    host = rig.probe()
    assert "libraries were not found" in broken(host).message
    assert (host.driver, host.cuda, host.gpus[0].capability) == ("535.183.01", "12.2", (7, 0))


def test_no_card(rig):
    rig.pci(kind="0x040300")  # audio
    rig.write("/bin/nvidia-smi").chmod(0o755)
    host = rig.probe()
    only_finding(host, "no-gpu", "info")
    assert (host.driver, host.cuda, host.gpus, host.stands_in) == (None, None, (), None)


def test_a_login_node_may_carry_the_drivers_libraries(rig):
    rig.nvml(init="9")
    rig.cuda()
    rig.program("sbatch")
    host = rig.probe()
    only_finding(host, "no-gpu", "info")
    assert (host.stands_in, host.driver, host.cuda) == ("login-node", None, None)


def test_an_idle_driver_is_broken_where_the_bus_cannot_show_the_card(rig):
    rig.nvml(init="9")
    rig.write("/dev/dxg")
    assert "cannot be reached" in broken(rig.probe()).message


def test_a_job_that_was_given_no_gpu(rig):
    rig.nvml()
    rig.module()
    rig.program("srun")
    host = rig.probe()
    only_finding(host, "gpu-hidden", "warning")
    assert host.stands_in == "login-node"


def test_a_container_started_without_its_hosts_gpus(rig):
    rig.module(device=False)
    rig.write("/.dockerenv")
    host = rig.probe()
    assert "--gpus all" in only_finding(host, "gpu-hidden", "warning").fix
    assert (host.stands_in, host.gpus, host.driver) == ("cuda-container", (), None)


@pytest.mark.parametrize(
    ("environ", "stands_in"),
    [
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"}, "cuda-container"),
        ({"container": "podman", "CUDA_VERSION": "12.4.1"}, "cuda-container"),
        ({"container": "podman"}, None),
        ({"CUDA_VERSION": "12.4.1"}, None),
    ],
)
def test_a_cuda_image_without_a_gpu(rig, environ, stands_in):
    rig.environ |= environ
    host = rig.probe()
    only_finding(host, "no-gpu", "info")
    assert host.stands_in == stands_in


def test_stubs_are_not_a_driver(rig):
    rig.nvml(init="warn_stub()")
    rig.cuda(init="34", cuda=0)
    shutil.rmtree(rig.root / "sys")
    host = rig.probe()
    only_finding(host, "no-gpu", "info")
    assert (host.driver, host.cuda) == (None, None)


def test_a_stub_in_front_of_a_working_driver(rig):
    rig.nvml(T4)
    rig.cuda(init="34", cuda=0)
    assert "stub" in only_finding(rig.probe(), "library-shadowed", "warning").message


def test_a_mac_has_no_driver_to_ask(rig):
    rig.program("nvidia-smi", "echo 'Tesla T4, 546.17, 15360, 7.5'")
    host = rig.probe(platform="osx-arm64", glibc=None, macos="15.3")
    only_finding(host, "no-gpu", "info")
    assert (host.macos, host.gpus) == ("15.3", ())


def test_linux_without_glibc(rig):
    assert [finding.code for finding in rig.probe(glibc=None).findings] == ["no-gpu", "platform-unsupported"]


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_bad_timeout(monkeypatch, text):
    monkeypatch.setenv("GPUENV_PROBE_TIMEOUT", text)
    with pytest.raises(InputError, match="GPUENV_PROBE_TIMEOUT"):
        probe(DATABASE)
