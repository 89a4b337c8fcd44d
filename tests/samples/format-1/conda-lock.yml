# Written by gpuenv. To install exactly these packages and prove them on the GPU:
#   gpuenv create --file conda-lock.yml
version: 1
metadata:
  content_hash:
    linux-64: b40021edc749f19fd92650969f3cc7a4d0632801855b2e777e8a76f9201704e8
  channels:
  - url: https://conda.example.org/main
    used_env_vars: []
  platforms:
  - linux-64
  sources:
  - environment.yml
  custom_metadata:
    created_by: gpuenv
    gpuenv_format: '1'
    gpuenv_python: '3.10'
    gpuenv_request: '{"cpu": false, "cuda": "12", "frameworks": ["torch==2.7.1+cu126"], "pip": [], "python": "3.10", "sources": ["conda", "pytorch"], "with": ["zlib"]}'
    gpuenv_hosts: '[{"assumed": [], "cpu_features": [], "cuda": "13.0", "driver": "580.95.05", "findings": [], "glibc": "2.28", "gpus": [{"compute_capability": "7.0", "memory_mib": 16384, "name": "Tesla V100"}], "macos": null, "platform": "linux-64", "schema": 1, "stands_in": null, "system_cuda": null, "system_cudnn": null}]'
    gpuenv_packages: '3'
    gpuenv_sizes: '{"conda": 1000, "pip": 2000}'
package:
- name: python
  version: 3.10.14
  manager: conda
  platform: linux-64
  dependencies:
    tk: ''
    zlib: '>=1.2'
  url: https://conda.example.org/main/linux-64/python-3.10.14-h1_0.conda
  hash:
    md5: bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: main
  optional: false
- name: zlib
  version: '1.10'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: https://conda.example.org/main/linux-64/zlib-1.10-0.tar.bz2
  hash:
    md5: '11111111111111111111111111111111'
  category: main
  optional: false
- name: torch
  version: 2.7.1+cu126
  manager: pip
  platform: linux-64
  dependencies: {}
  url: https://wheels.example.org/cu126/torch-2.7.1%2Bcu126-cp310-cp310-manylinux_2_28_x86_64.whl
  hash:
    sha256: cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc
  category: main
  optional: false
