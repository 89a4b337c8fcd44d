# Written by gpuenv for @PLATFORM@. Install it with: conda env create --file environment.yml
# gpuenv format 1, checksum @CHECKSUM@
name: torch
channels:
- conda-forge
dependencies:
- python=@PYTHON@
- pip
- pip:
  - aiohttp @ @REGISTRY@/simple/aiohttp-2.0-py3-none-any.whl#sha256=@SHA256:aiohttp@
  - fsspec @ @REGISTRY@/simple/fsspec-2.0-py3-none-any.whl#sha256=@SHA256:fsspec@
  - numpy @ @REGISTRY@/simple/numpy-2.0-py3-none-any.whl#sha256=@SHA256:numpy@
  - nvidia-cudnn-cu12 @ @REGISTRY@/simple/nvidia_cudnn_cu12-9.10.2.21-py3-none-any.whl#sha256=@SHA256:nvidia-cudnn-cu12@
  - pip @ @REGISTRY@/simple/pip-2.0-py3-none-any.whl#sha256=@SHA256:pip@
  - torch @ @REGISTRY@/simple/torch-90.1.0-py3-none-any.whl#sha256=@SHA256:torch@
