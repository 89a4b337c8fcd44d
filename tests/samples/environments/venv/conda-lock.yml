# Written by gpuenv. To install exactly these packages and prove them on the GPU:
#   gpuenv create --file conda-lock.yml
version: 1
metadata:
  content_hash:
    @PLATFORM@: @CONTENT_HASH@
  channels: []
  platforms:
  - @PLATFORM@
  sources:
  - environment.yml
  custom_metadata:
    created_by: gpuenv
    gpuenv_format: '1'
    gpuenv_python: '@PYTHON@'
    gpuenv_request: '{"cpu": false, "cuda": null, "frameworks": ["torch>=90,<90.4"], "pip": ["aiohttp"], "python": null, "sources": ["pypi"], "with": []}'
    gpuenv_hosts: '[{"assumed": ["platform", "glibc"], "cpu_features": [], "cuda": "13.0", "driver": "580.95.05", "findings": [], "glibc": "2.28", "gpus": [{"compute_capability": "7.0", "memory_mib": null, "name": "Tesla V100"}], "macos": null, "platform": "@PLATFORM@", "schema": 1, "stands_in": null, "system_cuda": null, "system_cudnn": null}]'
    gpuenv_packages: '6'
    gpuenv_sizes: '{"pip": 5775}'
package:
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
- name: fsspec
  version: '2.0'
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/fsspec-2.0-py3-none-any.whl
  hash:
    sha256: @SHA256:fsspec@
  category: main
  optional: false
- name: numpy
  version: '2.0'
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/numpy-2.0-py3-none-any.whl
  hash:
    sha256: @SHA256:numpy@
  category: main
  optional: false
- name: nvidia-cudnn-cu12
  version: 9.10.2.21
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/nvidia_cudnn_cu12-9.10.2.21-py3-none-any.whl
  hash:
    sha256: @SHA256:nvidia-cudnn-cu12@
  category: main
  optional: false
- name: pip
  version: '2.0'
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/pip-2.0-py3-none-any.whl
  hash:
    sha256: @SHA256:pip@
  category: main
  optional: false
- name: torch
  version: 90.1.0
  manager: pip
  platform: @PLATFORM@
  dependencies: {}
  url: @REGISTRY@/simple/torch-90.1.0-py3-none-any.whl
  hash:
    sha256: @SHA256:torch@
  category: main
  optional: false
