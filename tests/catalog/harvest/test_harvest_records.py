"""What a record says about wheels shaped like each framework's."""

import hashlib

import pytest

from gpuenv._base.errors import InputError
from gpuenv._catalog.harvest.local import measure_file
from gpuenv._core.model import Evidence, parse_targets
from rig.gpu_binaries import conda_package, elf, fat_binary, pe
from rig.harvest_rig import LINUX, named, torch_wheel

CODE = [fat_binary("75 80 ptx80@8.4", "12.4")]


def builds(outcome):
    assert outcome.failures == ()
    return sorted(
        (record.build() for record in outcome.records), key=lambda b: (b.version, b.platform, b.variant or "")
    )


@pytest.mark.parametrize("as_json", [True, False])
def test_a_gpu_wheel(index, run, as_json):
    index.json = as_json
    requires = [
        'nvidia-cudnn-cu12==9.5.1.17; platform_system == "Linux" and platform_machine == "x86_64"',
        'nvidia-nccl-cu12==2.26.2; platform_machine == "aarch64"',
        'cuda-bindings>=12; python_version < "3.13"',
        'nvidia-ml-py; extra == "monitor"',
        "filelock",
    ]
    name, data = torch_wheel("3.0.0", requires=requires)
    index.publish((name, data))
    index.publish(torch_wheel("3.0.0", tags=f"cp313-cp313-{LINUX}"))
    index.publish(torch_wheel("3.0.0", tags=f"cp314-cp314t-{LINUX}"))
    index.publish(torch_wheel("3.0.0", tags=f"cp311-cp311-{LINUX}"), yanked=True)
    index.publish(torch_wheel("3.1.0rc1"))
    outcome = run()
    [build], [record] = builds(outcome), outcome.records
    assert (build.version, build.platform, build.cuda, build.cudnn) == ("3.0.0", "linux-64", "12.6", "==9.5.1.17")
    assert (build.pythons, build.glibc, build.size, build.yanked) == (("3.12", "3.13"), "2.28", len(data), False)
    assert build.code == (parse_targets("75 80 90"),)
    assert build.requires == ("nvidia-cudnn-cu12==9.5.1.17",)
    assert build.evidence == (Evidence("measured", name, hashlib.sha256(data).hexdigest()),)
    assert record.libraries[0].imports == ("libcudnn.so.9",)
    assert record.paths == ("torch/lib/libtorch_cuda.so",)
    assert index.downloads() == {name}


def test_cpu_builds(index, run):
    index.publish(torch_wheel("3.0.0", cuda=None, tags="cp312-cp312-win_amd64"))
    index.publish(torch_wheel("3.0.0", cuda=None, tags="cp312-none-macosx_14_0_universal2"))
    found = [(build.platform, build.cuda, build.code, build.macos) for build in builds(run())]
    assert found == [("osx-64", None, (), "14.0"), ("osx-arm64", None, (), "14.0"), ("win-64", None, (), None)]


@pytest.mark.parametrize(
    ("tags", "requires_python", "pythons", "glibc"),
    [
        (["cp313-abi3-manylinux2014_x86_64"], "<3.15", ("3.13", "3.14"), "2.17"),
        (["py3-none-manylinux1_x86_64.manylinux_2_5_x86_64"], ">=3", (), "2.5"),
        (["py3-none-linux_x86_64"], ">=3.14,<3.15", ("3.14",), None),
        (["cp39-cp39-manylinux2010_x86_64", f"cp39-cp39-{LINUX}"], "nonsense", ("3.9",), "2.12"),
        (["cp39-cp39-manylinux2010_x86_64", f"cp310-cp310-{LINUX}"], ">=3.9.1", ("3.9", "3.10"), "2.28"),
    ],
)
def test_tags(index, run, tags, requires_python, pythons, glibc):
    index.json = False
    for tag in tags:
        index.publish(torch_wheel("3.0.0", tags=tag), requires_python=requires_python)
    [build] = builds(run())
    assert (build.pythons, build.glibc) == (pythons, glibc)


def test_symbols_raise_a_glibc_floor_that_the_tag_understates(index, run):
    members = {"torch/lib/libtorch_cuda.so": elf(CODE, glibc="2.17")}
    index.publish(torch_wheel("3.0.0", tags="cp39-cp39-manylinux1_x86_64", members=members))
    assert builds(run())[0].glibc == "2.17"


def test_a_bundled_cudnn_is_named_and_limits_the_gpus(index, run):
    members = {
        "torch/lib/torch_cpu.dll": bytes((1 << 20) - 18) + b"CUDNN_VERSION\x009.10.2\x00",  # across two chunks
        "torch/lib/torch_cuda.dll": pe([fat_binary("50 75 90")], ["cudnn64_9.dll"]),
        "torch/lib/cudnn_ops64_9.dll": pe([fat_binary("75 90")]),
        "torch/version.py": "cuda = '12.8'",
    }
    index.publish(named("torch-3.0.0-cp312-cp312-win_amd64.whl", members))
    [build] = builds(run())
    assert (build.cuda, build.cudnn, build.code) == ("12.8", "==9.10.2.*", (parse_targets("75 90"),))


def test_extras_and_renames(index, run):
    library = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": elf(CODE, ["libcudnn.so.8"])}
    requires = ['nvidia-cufft~=12.0; extra == "cuda"', 'nvidia-cudnn-cu13~=9.0; extra == "cudnn"']
    info = {"onnxruntime/capi/build_and_package_info.py": "cuda_version = '13.0'"}
    index.publish(named(f"onnxruntime_gpu-3.1.0-cp312-cp312-{LINUX}.whl", library | info, requires))
    index.publish(named(f"onnxruntime_gpu-3.0.0-cp312-cp312-{LINUX}.whl", library))
    index.publish(named(f"onnxruntime-3.2.0-cp312-cp312-{LINUX}.whl", {}))
    outcome = run("onnxruntime")
    assert [(build.package, build.cuda, build.cudnn, build.requires) for build in builds(outcome)] == [
        ("onnxruntime-gpu", "12.4", "==8.*", ()),
        ("onnxruntime-gpu", "13.0", "~=9.0", ("nvidia-cufft~=12.0", "nvidia-cudnn-cu13~=9.0")),
        ("onnxruntime", None, None, ()),
    ]
    extras = next(record.extras for record in outcome.records if record.version == "3.1.0")
    assert extras == {"cuda": ("nvidia-cufft~=12.0",), "cudnn": ("nvidia-cudnn-cu13~=9.0",)}


def test_a_companion_supplies_pythons_and_a_stub_is_never_fetched(index, run):
    index.publish(named(f"tensorrt_cu12_libs-12.0-py2.py3-none-{LINUX}.whl", {"libs/libnvinfer.so.12": elf(CODE)}))
    index.publish(named(f"tensorrt_cu12_libs-12.1-py2.py3-none-{LINUX}.whl", {}))  # no bindings to go with it
    index.publish(("tensorrt_cu12_libs-12.2.tar.gz", b"a stub"))
    for version in ("12.0", "12.2"):
        index.publish(named(f"tensorrt_cu12_bindings-{version}-cp312-none-manylinux_2_34_x86_64.whl", {}))
    [build] = builds(run("tensorrt", source="nvidia"))
    assert (build.package, build.source, build.pythons, build.glibc) == (
        "tensorrt-cu12-libs",
        "nvidia",
        ("3.12",),
        "2.34",
    )
    assert {evidence.where for evidence in build.evidence} == index.downloads()
    assert len(build.evidence) == 2


def test_a_pure_companion_supplies_the_nvidia_requirements(index, run):
    requires = ['nvidia-cudnn-cu11>=8.8; extra == "cuda11_pip"', 'jaxlib==0.4.25+cuda11; extra == "cuda11_pip"']
    index.publish(named("jax-0.4.25-py3-none-any.whl", {}, requires))
    index.publish(named(f"jax_cuda11_plugin-0.4.25-cp39-cp39-{LINUX}.whl", {"plugin/_prng.so": elf(CODE)}))
    index.publish(named(f"jax_cuda11_pjrt-0.4.25-py3-none-{LINUX}.whl", {}))
    index.publish(named("jaxlib-0.0.1-py3-none-any.whl", {}))
    [build] = builds(run("jax"))
    assert (build.cudnn, build.requires) == (">=8.8,<9", ("nvidia-cudnn-cu11>=8.8",))


def test_a_gpu_distribution_with_an_unknown_layout_is_not_called_a_cpu_build(index, run):
    index.publish(named(f"cupy_cuda12x-20.0.0-cp312-cp312-{LINUX}.whl", {"cupy/moved.so": elf(CODE)}))
    outcome = run("cupy")
    assert outcome.records == ()
    assert "no GPU code in cupy_cuda12x-20.0.0" in outcome.failures[0].message


def test_old_minors_are_measured_at_their_last_patch_unless_asked_for(index, run):
    uploads = {"1.1.0": "2021", "1.1.1": "2022", "1.1.2": "2022", "1.2.0": "2023", "1.2.1": "2024"}
    for version, year in uploads.items():
        file = named(f"jaxlib-{version}-cp39-cp39-{LINUX}.whl", {})
        index.publish(file, upload_time=f"{year}-06-01T00:00:00Z", yanked=version == "1.1.2")
    assert [build.version for build in builds(run("jax"))] == ["1.1.1", "1.2.0", "1.2.1"]
    assert [build.version for build in builds(run("jax", versions="==1.1.0"))] == ["1.1.0"]


@pytest.mark.parametrize("root_lists_folders", [True, False])
def test_an_index_with_a_folder_for_each_variant(index, run, root_lists_folders):
    index.json, index.absent = False, 403
    files = {
        "cu126": torch_wheel("3.0.0+cu126", "50 90", "12.6"),
        "cu130": torch_wheel("3.0.0+cu130", "75 120", "13.0"),
        "cpu": torch_wheel("3.0.0+cpu", cuda=None),
        "rocm7.1": torch_wheel("3.0.0+rocm7.1", cuda=None),
    }
    for folder, file in files.items():
        index.publish(file, folder)
        index.publish(torch_wheel("3.0.0", cuda=None, tags="cp312-none-macosx_14_0_arm64"), folder)
        if not root_lists_folders:
            index.publish(file)
    if root_lists_folders:
        index.pages["/simple/"] = "".join(f'<a href="{name}/">{name}</a>' for name in [*files, "cu118"]).encode()
    assert [(b.version, b.platform, b.variant, b.cuda) for b in builds(run(source="pytorch"))] == [
        ("3.0.0", "linux-64", "cpu", None),
        ("3.0.0", "linux-64", "cu126", "12.6"),
        ("3.0.0", "linux-64", "cu130", "13.0"),
        ("3.0.0", "osx-arm64", "cpu", None),
    ]
    assert [build.variant for build in builds(run(source="pytorch", urls=[f"{index.url}/cu130/"]))] == ["cu130"]


def test_a_local_wheel_and_a_folder_index_give_the_same_record_as_a_server(index, run, tmp_path):
    name, data = torch_wheel("3.0.0+site")
    index.publish((name, data))
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / name).write_bytes(data)
    [served] = run().records
    assert served.variant == "site"
    assert measure_file(tmp_path / "torch" / name) == served
    assert run(urls=[tmp_path.as_uri()]).records == run(urls=[str(tmp_path)]).records == (served,)


@pytest.mark.parametrize("extension", [".conda", ".tar.bz2"])
def test_a_conda_package(tmp_path, extension):
    depends = [
        "__glibc >=2.28,<3.0.a0",
        "cuda-version 12.4.*",
        "cudnn >=9.1,<10.0a0",
        "python_abi 3.12.* *_cp312",
        "zlib",
    ]
    about = {"name": "libtorch", "version": "3.0.0", "build": "cuda124_h0", "subdir": "linux-64", "depends": depends}
    path = tmp_path / f"libtorch-3.0.0-cuda124_h0{extension}"
    path.write_bytes(conda_package(path.name, about, {"lib/libtorch_cuda.so": elf(CODE), "lib/libc10.so": elf()}))
    record = measure_file(path)
    build = record.build()
    assert (build.framework, build.source, build.variant, build.cuda) == ("torch", "conda", "cuda124_h0", "12.4")
    assert (build.glibc, build.pythons, build.cudnn) == ("2.28", ("3.12",), "<10.0a0,>=9.1")
    assert build.requires == ("cuda-version==12.4.*", "cudnn<10.0a0,>=9.1")
    assert build.code == (parse_targets("75 80 ptx80@8.4"),)
    assert record.paths == ("lib/libc10.so", "lib/libtorch_cuda.so")
    assert record.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (("notes.txt", b""), "not a wheel or a conda package"),
        (("absent.whl", None), "No such file"),
        ((torch_wheel("3.0.0")[0], torch_wheel("3.0.0")[1][:-30]), "not a zip file"),
        (named(f"six-1.0-cp312-cp312-{LINUX}.whl", {}), "six is not part of a framework"),
        (torch_wheel("3.0.0", tags="cp312-cp312-linux_ppc64le"), "not named as a wheel for"),
        (torch_wheel("3.0.0+rocm7.1", cuda=None), "another maker"),
        (torch_wheel("3.0.0", members={"torch/lib/libtorch_cuda.so": b"text"}), r"libtorch_cuda\.so in torch-3"),
        (torch_wheel("3.0.0", requires=["nvidia-cublas =="]), "is not a requirement"),
        (("libtorch-1-0.conda", b"junk"), "Cannot read libtorch-1-0.conda"),
        (("libtorch-1-0.tar.bz2", conda_package("x.tar.bz2", {"name": "libtorch"}, {})), "index.json is invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_local_file(tmp_path, file, cause):
    if file[1] is not None:
        (tmp_path / file[0]).write_bytes(file[1])
    with pytest.raises(InputError, match=cause):
        measure_file(tmp_path / file[0])
