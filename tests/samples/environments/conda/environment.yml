# Written by gpuenv for @PLATFORM@. Install it with: conda env create --file environment.yml
# On a machine without the GPU, first set CONDA_OVERRIDE_CUDA=13.0
# gpuenv format 1, checksum @CHECKSUM@
name: torch
channels:
- conda-forge
dependencies:
- cuda-version=12.9=0[sha256=@SHA256:cuda-version@]
- fsspec=2.0=0[sha256=@SHA256:fsspec@]
- libcudnn=9.10.2.21=0[sha256=@SHA256:libcudnn@]
- pip=25.0=0[sha256=@SHA256:pip@]
- python=@PYTHON_RELEASE@=0_cpython[sha256=@SHA256:python@]
- python_abi=@PYTHON@=0_@ABI@[sha256=@SHA256:python_abi@]
- pytorch=90.1.0=cuda126_0[sha256=@SHA256:pytorch@]
- pip:
  - aiohttp @ @REGISTRY@/simple/aiohttp-2.0-py3-none-any.whl#sha256=@SHA256:aiohttp@
