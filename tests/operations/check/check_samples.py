"""One environment, torch 2.7.1 for CUDA 11.8 beside NumPy, in each format that has such a wheel; and conda's forms."""

import json

INDEX = "https://example.org/whl/cu118"
WHEEL = f"{INDEX}/torch-2.7.1%2Bcu118-cp312-cp312-manylinux_2_28_x86_64.whl"
CHANNEL = "https://example.org/conda-forge"
BUILD = "cuda126_mkl_py312_h30b5a27_300"
CONDA = [("python", "3.12.4", "h194c7f8_0_cpython"), ("pytorch", "2.7.1", BUILD), ("cudnn", "9.10.1.4", "h7646684_0")]
URLS = [f"{CHANNEL}/linux-64/{'-'.join(row)}.conda" for row in CONDA]


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


WHEELS = {
    "requirements": f"""\
# training
--extra-index-url {INDEX}
numpy>=1.26  # arrays
torch==2.7.1+cu118 \\
    --hash=sha256:{"0" * 64}
tensorflow; sys_platform == "darwin"
""",
    "url": f"numpy\ntorch @ {WHEEL}#sha256={'0' * 64}\n-e .\n",
    "freeze": "numpy==2.2.6\ntorch==2.7.1+cu118\n",
    "pip-list": "Package Version\n------- -----------\nnumpy   2.2.6\ntorch   2.7.1+cu118\n\n[notice] New pip\n",
    "pip-json": '[{"name": "numpy", "version": "2.2.6"}, {"name": "torch", "version": "2.7.1+cu118"}]',
    "pip-section": f"""\
name: demo
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip:
      - --index-url {INDEX}
      - torch==2.7.1
""",
    "uv-project": f"""\
[project]
name = "demo"
requires-python = ">=3.11"
dependencies = ["numpy", "torch==2.7.1"]

[tool.uv.sources]
torch = [
  {{ index = "cpu", marker = "sys_platform != 'linux'" }},
  {{ index = "gpu", marker = "sys_platform == 'linux'" }},
]

[[tool.uv.index]]
name = "cpu"
url = "https://example.org/whl/cpu"
explicit = true

[[tool.uv.index]]
name = "gpu"
url = "{INDEX}"
explicit = true
""",
    "poetry": f"""\
[tool.poetry.dependencies]
python = "^3.11"
torch = {{ version = "~2.7", source = "gpu" }}

[[tool.poetry.source]]
name = "gpu"
url = "{INDEX}"
priority = "explicit"
""",
    "pylock": f"""\
lock-version = "1.0"
created-by = "uv"
requires-python = ">=3.12"

[[packages]]
name = "torch"
version = "2.7.1"
marker = "sys_platform == 'darwin'"
wheels = [{{ url = "https://example.org/files/torch-2.7.1-cp312-none-macosx_11_0_arm64.whl" }}]

[[packages]]
name = "torch"
version = "2.7.1+cu118"
marker = "sys_platform == 'linux'"
wheels = [{{ url = "{WHEEL}" }}]
""",
    "uv-lock": f"""\
version = 1
requires-python = ">=3.12"

[[package]]
name = "demo"
version = "0.1.0"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "torch", version = "2.7.1+cpu", marker = "sys_platform != 'linux'" }},
    {{ name = "torch", version = "2.7.1+cu118", marker = "sys_platform == 'linux'" }},
]

[package.optional-dependencies]
onnx = [{{ name = "onnxruntime-gpu" }}]

[[package]]
name = "onnxruntime-gpu"
version = "1.22.0"
source = {{ registry = "https://example.org/simple" }}
wheels = [{{ url = "https://example.org/files/onnxruntime_gpu-1.22.0-cp312-cp312-manylinux_2_28_x86_64.whl" }}]

[[package]]
name = "torch"
version = "2.7.1+cpu"
source = {{ registry = "https://example.org/whl/cpu" }}
wheels = [{{ url = "https://example.org/whl/cpu/torch-2.7.1%2Bcpu-cp312-cp312-win_amd64.whl" }}]

[[package]]
name = "torch"
version = "2.7.1+cu118"
source = {{ registry = "{INDEX}" }}
wheels = [{{ url = "{WHEEL}" }}]
""",
}

CONDAS = {
    "environment": "channels: [conda-forge]\ndependencies:\n- python=3.12\n- pytorch-gpu 2.7.1\n- cuda-version=12.6\n",
    "env-export": "name: demo\nchannels:\n  - conda-forge\ndependencies:\n"
    + lines(f"  - {'='.join(row)}" for row in CONDA)
    + "prefix: /opt/envs/demo\n",
    "conda-list": "# packages in environment at /opt/envs/demo:\n#\n# Name    Version    Build  Channel\n"
    + lines(f"{'    '.join(row)}    conda-forge" for row in CONDA)
    + "timm    1.0.15    pypi_0    pypi\n",
    "mamba-list": 'List of packages in environment: "/opt/envs/demo"\n\n  Name  Version  Build  Channel\n────────\n'
    + lines(f"  {'  '.join(row)}  conda-forge" for row in CONDA),
    "conda-export": "# $ conda create --name <env> --file <this file>\n# platform: linux-64\n"
    + lines(map("=".join, CONDA)),
    "conda-explicit": "# platform: linux-64\n@EXPLICIT\n" + lines(f"{url}#{'0' * 32}" for url in URLS),
    "mamba-explicit": 'List of packages in environment: "/opt/envs/demo"\n\n' + lines(URLS),
    "conda-json": json.dumps(
        [
            {"name": name, "version": version, "build_string": build, "channel": "conda-forge", "platform": "linux-64"}
            for name, version, build in CONDA
        ],
        indent=2,
    ),
    "conda-lock": "version: 1\nmetadata:\n  platforms:\n  - linux-64\npackage:\n"
    + lines(
        f"- name: {name}\n  version: {version}\n  manager: conda\n  platform: linux-64\n"
        f"  dependencies:\n    __glibc: '>=2.28'\n  url: {url}"
        for (name, version, _), url in zip(CONDA, URLS, strict=True)
    ),
    "pixi-lock": "version: 6\nenvironments:\n  default:\n    packages:\n      linux-64:\n"
    + lines(f"      - conda: {url}" for url in URLS)
    + "packages:\n"
    + lines(f"- conda: {url}\n  depends:\n  - __glibc >=2.28,<3.0.a0" for url in URLS),
}
