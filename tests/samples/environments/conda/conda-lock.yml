# Written by gpuenv. To install exactly these packages and prove them on the GPU:
#   gpuenv create --file conda-lock.yml
version: 1
metadata:
  content_hash:
    @PLATFORM@: @CONTENT_HASH@
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms:
  - @PLATFORM@
  sources:
  - environment.yml
  custom_metadata:
    created_by: gpuenv
    gpuenv_format: '1'
    gpuenv_python: '@PYTHON@'
    gpuenv_request: '{"cpu": false, "cuda": null, "frameworks": ["torch>=90,<90.4"], "pip": ["aiohttp"], "python": null, "sources": ["conda"], "with": []}'
    gpuenv_hosts: '[{"assumed": ["platform", "glibc"], "cpu_features": [], "cuda": "13.0", "driver": "580.95.05", "findings": [], "glibc": "2.28", "gpus": [{"compute_capability": "7.0", "memory_mib": null, "name": "Tesla V100"}], "macos": null, "platform": "@PLATFORM@", "schema": 1, "stands_in": null, "system_cuda": null, "system_cudnn": null}]'
    gpuenv_packages: '8'
    gpuenv_sizes: '{"conda": 4132, "pip": 695}'
package:
- name: cuda-version
  version: '12.9'
  manager: conda
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/conda-forge/@PLATFORM@/cuda-version-12.9-0.tar.bz2
  hash:
    md5: @MD5:cuda-version@
    sha256: @SHA256:cuda-version@
  category: main
  optional: false
- name: fsspec
  version: '2.0'
  manager: conda
  platform: @PLATFORM@
  dependencies:
    python: @PYTHON@.*
    python_abi: @PYTHON@.*
  url: @REGISTRY@/conda-forge/@PLATFORM@/fsspec-2.0-0.tar.bz2
  hash:
    md5: @MD5:fsspec@
    sha256: @SHA256:fsspec@
  category: main
  optional: false
- name: libcudnn
  version: 9.10.2.21
  manager: conda
  platform: @PLATFORM@
  dependencies:
    cuda-version: '>=12,<13'
  url: @REGISTRY@/conda-forge/@PLATFORM@/libcudnn-9.10.2.21-0.tar.bz2
  hash:
    md5: @MD5:libcudnn@
    sha256: @SHA256:libcudnn@
  category: main
  optional: false
- name: pip
  version: '25.0'
  manager: conda
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/conda-forge/@PLATFORM@/pip-25.0-0.tar.bz2
  hash:
    md5: @MD5:pip@
    sha256: @SHA256:pip@
  category: main
  optional: false
- name: python
  version: @PYTHON_RELEASE@
  manager: conda
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/conda-forge/@PLATFORM@/python-@PYTHON_RELEASE@-0_cpython.tar.bz2
  hash:
    md5: @MD5:python@
    sha256: @SHA256:python@
  category: main
  optional: false
- name: python_abi
  version: '@PYTHON@'
  manager: conda
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/conda-forge/@PLATFORM@/python_abi-@PYTHON@-0_@ABI@.tar.bz2
  hash:
    md5: @MD5:python_abi@
    sha256: @SHA256:python_abi@
  category: main
  optional: false
- name: pytorch
  version: 90.1.0
  manager: conda
  platform: @PLATFORM@
  dependencies:
    __cuda: ''
    __glibc: '>=2.28'
    cuda-version: '>=12.6,<13'
    fsspec: ''
    libcudnn: '>=9.10,<10'
    python: @PYTHON@.*
    python_abi: @PYTHON@.*
  url: @REGISTRY@/conda-forge/@PLATFORM@/pytorch-90.1.0-cuda126_0.tar.bz2
  hash:
    md5: @MD5:pytorch@
    sha256: @SHA256:pytorch@
  category: main
  optional: false
- name: aiohttp
  version: '2.0'
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/aiohttp-2.0-py3-none-any.whl
  hash:
    sha256: @SHA256:aiohttp@
  category: main
  optional: false
