from collections import defaultdict

import pytest

from gpuenv._base.errors import DatabaseError, InputError
from gpuenv._catalog.database.gpus import load_gpus
from gpuenv._host.nvidia.gpu_names import find, parse_gpus
from rig.host_rig import DATABASE

TYPED = {
    "3.5": ["Tesla K40c", "GTX Titan Black", "titan z"],
    "3.7": ["k80", "nvidia-tesla-k80"],
    "5.0": ["Quadro M2000M", "GTX 960M", "GTX 750 Ti", "MX130"],
    "5.2": ["Quadro M2000", "GTX 960", "GeForce GTX TITAN X", "Quadro M6000 24GB"],
    "5.3": ["Jetson Nano"],
    "6.0": ["Tesla P100-PCIE-16GB"],
    "6.1": ["1080ti", "GTX 1080 Ti", "gtx1080ti", "TITAN X (Pascal)", "titanxp", "GTX 1060 6GB", "GT 1030"],
    "6.2": ["Tegra X2", "Jetson TX2"],
    "7.0": ["Tesla V100-SXM2-16GB", "v100", "Tesla V100S-PCIE-32GB", "TITAN V", "v100sxm2"],
    "7.5": ["T4", "Quadro RTX 6000", "RTX 8000", "GRID T4-16Q", "RTX 2070 Super with Max-Q Design", "titanrtx", "T4G"],
    "8.0": ["A100-80GB", "a100_40g", "A100 80 GB PCIe", "Tesla A100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"],
    "8.6": ["a10g", "rtx a6000", "8.6", "sm_86", "compute_86", "86", "RTX 2050", "RTX 3050 4GB Laptop GPU", '"A40"'],
    "8.7": ["Jetson Orin Nano", "Orin"],
    "8.9": ["NVIDIA GeForce RTX 4090 Laptop GPU", "RTX 6000 Ada", "rtx6000ada", "4070 super", "L40S", "RTX 3050 A"],
    "9.0": ["H100 PCIe", "NVIDIA H100 80GB HBM3", "H200 NVL", "GH200 144G HBM3e", "sm_90a", "H20-3e"],
    "10.0": ["GB200", "GB200 NVL72", "NVIDIA B200"],
    "10.3": ["NVIDIA B300 SXM6 AC"],
    "11.0": ["Jetson AGX Thor", "NVIDIA Thor"],
    "12.0": ["RTX PRO 6000", "RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX\u00a05090", "sm120"],
    "12.1": ["DGX Spark", "NVIDIA GB10"],
    "14.0": ["14.0"],
}


@pytest.mark.parametrize(("text", "capability"), [(text, cc) for cc, texts in TYPED.items() for text in texts])
def test_names_as_people_type_them(text, capability):
    [gpu] = parse_gpus(DATABASE, text)
    assert str(gpu.capability) == capability


@pytest.mark.parametrize("text", ["2x A100", "2xa100", "2 \u00d7 A100-80GB", "A100 x2", "a100:2", "2x 8.0"])
def test_counts(text):
    assert [gpu.capability for gpu in parse_gpus(DATABASE, text)] == [(8, 0), (8, 0)]


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("RTX 6000", ["Quadro RTX 6000 (7.5)", "RTX 6000 Ada (8.9)", "RTX PRO 6000 Blackwell (12.0)"]),
        ("Titan X", ["GeForce GTX TITAN X (5.2)", "TITAN X (Pascal) (6.1)"]),
        ("RTX 4000 SFF", ["(8.9)", "(12.0)"]),
        ("GTX 860M", ["(3.0)", "(5.0)"]),
    ],
)
def test_an_ambiguous_name_lists_the_choices(text, choices):
    with pytest.raises(InputError, match="could be") as caught:
        parse_gpus(DATABASE, text)
    assert [choice for choice in choices if choice not in caught.value.message] == []


@pytest.mark.parametrize(
    "text",
    ["GTX 960 Laptop", "Quadro M2000 Mobile", "Quadro 6000", "RTX A6000 Ada", "RTX 1080", "RTX", "", "100"],
)
def test_a_near_miss_is_not_guessed(text):
    with pytest.raises(InputError, match="not an NVIDIA GPU that gpuenv knows") as caught:
        parse_gpus(DATABASE, text)
    assert "--gpu 8.6" in caught.value.fix


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RTX 4095", "RTX 4090"),
        ("A100,V100", "Repeat --gpu"),
        ("12.4", "CUDA version"),
        ("0x A100", "counts no GPU"),
    ],
)
def test_mistakes_get_a_hint(text, words):
    with pytest.raises(InputError) as caught:
        parse_gpus(DATABASE, text)
    assert words in f"{caught.value.message} {caught.value.fix}"


def test_every_name_in_the_table_finds_exactly_its_own_capabilities():
    listed = defaultdict(set)
    for gpu in load_gpus(DATABASE.root / "gpus.toml"):
        listed[gpu.name].add(gpu.capability)
    assert {name: {gpu.capability for gpu in find(DATABASE, name)} for name in listed} == listed


def test_every_capability_since_kepler_has_an_architecture():
    capabilities = {gpu.capability for gpu in load_gpus(DATABASE.root / "gpus.toml") if gpu.capability.major > 2}
    assert [capability for capability in capabilities if not DATABASE.cuda.architecture(capability)] == []


def test_a_row_needs_evidence(tmp_path):
    (tmp_path / "gpus.toml").write_text('schema = 1\n[[gpu]]\ncapability = "8.0"\nnames = ["A100"]\n')
    with pytest.raises(DatabaseError, match="gpu 1: 'evidence' is missing"):
        load_gpus(tmp_path / "gpus.toml")
