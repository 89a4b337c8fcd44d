"""ONNX Runtime: cuBLAS, cuDNN and its own kernels, in sessions that may not fall back to the CPU."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional

import cuda_driver
import loader
import numpy
import onnx_models
import onnxruntime
import versions

devices = cuda_driver.gpus
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FOLDER = Path(onnxruntime.__file__).with_name("capi")
_PROVIDERS = list(_FOLDER.glob("*onnxruntime_providers_cuda.*"))


def _libraries_opened_later() -> List[str]:
    """Return the libraries that the CUDA provider needs without being linked with them."""
    # Old releases load them all at import, and keep quiet about a failure. A second block is for TensorRT.
    preload = _FOLDER / "_ld_preload.py"
    block = preload.read_text(encoding="utf-8").partition("except")[0] if preload.exists() else ""
    # New ones open cuDNN on demand, and name it in the list behind preload_dlls(). That function is not called here,
    # since most programs do not call it either.
    listed = getattr(onnxruntime, "_get_nvidia_dll_paths", None)
    return re.findall(r'CDLL\("(libcu[^"]+)', block) + [path[-1] for path in (listed(False, False) if listed else ())]


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    cuda = None
    if _PROVIDERS or _CUDA in onnxruntime.get_available_providers():
        info = "\n".join(path.read_text(encoding="utf-8") for path in _FOLDER.glob("*_info.py"))
        stated = re.search(r"""(?m)^cuda_version = ['"](\d+\.\d+)""", info)
        linked = [name for path in _PROVIDERS for name in loader.imports(path)]
        cuda = stated.group(1) if stated else versions.cuda_among([*linked, *_libraries_opened_later()])
    return {"version": onnxruntime.__version__, "cuda": cuda, "cudnn": None, "file": onnxruntime.__file__}


def libraries() -> Dict[str, str]:
    """Load the CUDA libraries that the CUDA provider needs, and return the reason for each failure."""
    return loader.missing(_PROVIDERS, _libraries_opened_later())


def _run(device: Optional[int], case: onnx_models.Case) -> Any:
    """Run a model on one device, and fail if any of its nodes ran elsewhere."""
    model, inputs, expected = case
    options = onnxruntime.SessionOptions()
    if device is not None:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    wanted, settings = (_CPU, {}) if device is None else (_CUDA, {"device_id": str(device)})
    with tempfile.TemporaryDirectory() as folder:
        # Old releases ignore the ban on fallback, so the profile has to show where each node ran.
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = onnxruntime.InferenceSession(model, options, [wanted], [settings], enable_fallback=False)
        session.disable_fallback()
        try:
            result = session.run(None, {name: numpy.array(values, "float32") for name, values in inputs.items()})[0]
        finally:
            events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    used = {event["args"]["provider"] for event in events if event.get("args", {}).get("provider")}
    if used != {wanted}:
        raise RuntimeError(f"ONNX Runtime ran the model with {', '.join(sorted(used)) or 'nothing'}, not {wanted}")
    return result.tolist(), expected


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices."""
    return _run(device, onnx_models.product())


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images."""
    return _run(device, onnx_models.convolution())


def check_elementwise_kernel(device: Optional[int]) -> Any:
    """Run kernels from ONNX Runtime's own library."""
    return _run(device, onnx_models.formula())
