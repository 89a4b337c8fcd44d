import json

import pytest
from doctor_rig import graver, text_of, write

from gpuenv._base.errors import InputError
from rig.gpu_binaries import elf, fat_binary, pe

GPU = "Microsoft.ML.OnnxRuntime.Gpu"
CUDA_11 = ["cublas64_11.dll", "cudart64_110.dll", "cudnn64_8.dll"]
CUDNN_8 = [f"cudnn_{kind}_{use}64_8.dll" for kind in ("ops", "cnn", "adv") for use in ("infer", "train")]
NATIVE = "runtimes/win-x64/native"


def deps(package=GPU, version="1.17.1"):
    target = {"Demo/1.0.0": {"dependencies": {"Yolo": "4.1"}}, "Yolo/4.1": {"dependencies": {package: version}}}
    return json.dumps({"targets": {"net8.0": {**target, f"{package}/{version}": {}}}})


@pytest.fixture
def app(tmp_path):
    files = {
        "Demo.exe": pe(),
        "Demo.deps.json": deps(),
        f"{NATIVE}/onnxruntime.dll": pe(imports=["KERNEL32.dll", "MSVCP140.dll"]),
        f"{NATIVE}/onnxruntime_providers_cuda.dll": pe([fat_binary("60 70 75 80", "11.8")], CUDA_11),
        "runtimes/win-arm64/native/onnxruntime.dll": pe(machine=0xAA64),
        "runtimes/linux-x64/native/libonnxruntime.so": elf(),
    }
    write(tmp_path, {"demo/Demo.csproj": "<Project/>"})
    return write(tmp_path / "demo/bin/Debug/net8.0", files)


def beside(app, names):
    return write(app, dict.fromkeys(names, pe()))


@pytest.mark.parametrize("told", [False, True])
def test_a_package_for_cuda_11_on_cuda_12(app, doctor, told):
    beside(app, [] if told else ["cublas64_12.dll", "cudart64_12.dll"])
    found = doctor(app, driver="552.22", host={"system_cuda": "12.4"} if told else {}, described=True)[0]
    assert (found.code, found.severity) == ("cuda-mismatch", "error")
    assert all(text in text_of(found) for text in ("CUDA 11.8", "cublas64_11.dll", "through Yolo", "error 126"))
    package, environment = found.remedies
    assert f"Demo.csproj package {GPU} --version 1.2" in package.commands[0]
    assert "--framework onnxruntime==1.17.1" in environment.commands[0]


def test_a_complete_folder_is_healthy(app, doctor):
    assert graver(doctor(beside(app, [*CUDA_11, *CUDNN_8]), described=True)) == []


def test_the_gpu_code_of_the_provider_is_judged(app, doctor):
    assert graver(doctor(beside(app, [*CUDA_11, *CUDNN_8]), gpu="9.0", described=True)) == [("gpu-too-new", "error")]


def test_cuda_that_may_be_on_the_other_machine_is_a_caveat(app, doctor):
    assert graver(doctor(app, described=True)) == [("library-missing", "warning")]
    assert graver(doctor(app, described=True, host={"system_cuda": "11.8", "system_cudnn": "8.9.2"})) == []


@pytest.mark.parametrize(
    ("changes", "code", "named"),
    [
        ({"cudnn_cnn_infer64_8.dll": pe(imports=["zlibwapi.dll"])}, "library-missing", "zlib (zlibwapi.dll)"),
        ({"cudnn_ops_infer64_8.dll": None}, "library-missing", "cudnn_ops_infer64_8.dll"),
        ({"cublas64_11.dll": pe(delayed=["cublasLt64_11.dll"])}, "library-missing", "cublasLt64_11.dll"),
        ({"cublas64_11.dll": pe(machine=0x14C)}, "wrong-architecture", "error 193"),
        ({"Demo.exe": pe(machine=0x14C)}, "wrong-architecture", "--arch x64"),
        ({"cublas64_11.dll": pe()[:300]}, "library-damaged", "cublas64_11.dll"),
        ({"cudnn64_8.dll": None, "cudnn64_9.dll": pe()}, "cudnn-mismatch", "cuDNN 8"),
        ({"cublas64_11.dll": None, "cuda/cublas64_11.dll": pe()}, "library-missing", "$env:PATH = "),
        ({f"{NATIVE}/onnxruntime_providers_cuda.dll": None}, "library-missing", "dotnet build"),
    ],
)
def test_one_file_that_is_wrong(app, doctor, changes, code, named):
    beside(app, [*CUDA_11, *CUDNN_8])
    for name, content in changes.items():
        write(app, {name: content}) if content else (app / name).unlink()
    found = doctor(app, described=True)[0]
    assert (found.code, found.severity) == (code, "error")
    assert named in text_of(found)


def test_the_cpu_package(tmp_path, doctor):
    write(tmp_path / "app", {"Demo.deps.json": deps(GPU.removesuffix(".Gpu")), "onnxruntime.dll": pe()})
    [found] = doctor(tmp_path / "app", described=True)
    assert (found.code, found.remedies[0].commands) == ("cpu-build", (f"dotnet add package {GPU} --version 1.17.1",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "reference",
    [
        f'<PackageReference Include="{GPU}" Version="1.17.1"/>',
        f'<PackageReference Include="{GPU}"><Version>[1.17.1]</Version></PackageReference>',
        f'<Ort>1.17.1</Ort><PackageReference Include="{GPU}" Version="$(Ort)"/>',
        f'<PackageReference Include="{GPU.lower()}"/>',
    ],
)
def test_the_version_comes_from_the_project_file_too(app, doctor, tmp_path, reference, encoding):
    (app / "Demo.deps.json").unlink()
    project = f'<?xml version="1.0" encoding="utf-8"?>\r\n<Project xmlns="urn:x">{reference}</Project>'
    central = f'<Project><PackageVersion Include="{GPU}" Version="1.17.1"/></Project>'
    write(tmp_path, {"demo/Demo.csproj": project.encode(encoding), "Directory.Packages.props": central})
    assert "onnxruntime 1.17.1 needs CUDA 11.8" in doctor(app, described=True, host={"system_cuda": "12.4"})[0].message


def test_a_damaged_dependency_file_is_named(app, doctor):
    with pytest.raises(InputError, match=r"Demo\.deps\.json is not a \.NET dependency file"):
        doctor(write(app, {"Demo.deps.json": deps()[:40]}))


def test_a_bundled_linux_application(tmp_path, doctor):
    provider = elf([fat_binary("80 90")], ["libcublas.so.12"])
    files = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": provider, "libcublas.so.12": elf()}
    assert graver(doctor(write(tmp_path / "app/_internal", files).parent)) == []


def test_a_folder_without_a_framework_is_unknown(tmp_path, doctor):
    assert graver(doctor(write(tmp_path / "app", {"a.dll": pe()}))) == [("unknown", "warning")]


def test_a_folder_without_the_core_library(app, doctor):
    for core in list(beside(app, [*CUDA_11, *CUDNN_8]).rglob("onnxruntime.dll")):
        core.unlink()
    assert graver(doctor(app, described=True)) == [("library-missing", "warning")]


def test_another_framework_in_the_folder_is_not_vouched_for(app, doctor):
    findings = doctor(beside(app, [*CUDA_11, *CUDNN_8, "torch_cuda.dll"]), described=True)
    assert graver(findings) == [("unknown", "warning")]
