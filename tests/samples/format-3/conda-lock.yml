# Written by gpuenv. To install exactly these packages and prove them on the GPU:
#   gpuenv create --file conda-lock.yml
version: 1
metadata:
  content_hash:
    linux-64: 54a478197bc9843f6fa5e40cb000b1cf6a9ea1f2d5cde47cd122f8be559a00ad
  channels:
  - url: https://conda.example.org/main
    used_env_vars: []
  platforms:
  - linux-64
  sources:
  - environment.yml
  custom_metadata:
    created_by: gpuenv
    gpuenv_format: '3'
    gpuenv_request: '{"as_of": "2025-07-01", "build_tools": true, "code": ["git+https://git.example.org/tool.git@main", "-e ."], "cpu": false, "cuda": "12", "frameworks": ["torch==2.7.1+cu126"], "origins": {"channels": ["https://conda.example.org/main"], "first": [{"index": "https://wheels.example.org/team"}], "ignores_configured": true, "later": [{"links": "./wheels"}], "packages": {"fast": {"file": "fast-1.0.tar.gz#sha256=eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee", "index": "https://wheels.example.org/team"}, "virtual": {"code": "."}}}, "pip": ["fast"], "python": "3.10", "sources": ["conda", "pytorch"], "with": ["zlib"]}'
    gpuenv_hosts: '[{"assumed": [], "cpu_features": [], "cuda": "13.0", "driver": "580.95.05", "findings": [], "glibc": "2.28", "gpus": [{"compute_capability": "7.0", "memory_mib": 16384, "name": "Tesla V100"}], "macos": null, "platform": "linux-64", "schema": 1, "stands_in": null, "system_cuda": null, "system_cudnn": null}]'
    gpuenv_platforms: '{"linux-64": {"packages": 5, "python": "3.10", "sizes": {"conda": 1000, "pip": 2000}, "sources": {"fast": {"against": ["torch"], "build_requires": ["wheel"], "location": "https://wheels.example.org/fast-1.0.tar.gz", "requires": ["torch"], "version": "1.0"}, "mine": {"asked": "-e .", "fingerprint": "ffffffffffffffff", "location": "-e .", "requires": ["fast"], "version": "0.1"}, "tool": {"asked": "git+https://git.example.org/tool.git@main", "location": "git+https://git.example.org/tool.git@dddddddddddddddddddddddddddddddddddddddd", "version": "2.0"}}}}'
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
- name: fast
  version: '1.0'
  manager: pip
  platform: linux-64
  dependencies: {}
  url: https://wheels.example.org/fast-1.0.tar.gz
  hash:
    sha256: eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee
  category: main
  optional: false
- name: tool
  version: '2.0'
  manager: pip
  platform: linux-64
  dependencies: {}
  url: git+https://git.example.org/tool.git@dddddddddddddddddddddddddddddddddddddddd
  hash:
    sha256: dddddddddddddddddddddddddddddddddddddddd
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
