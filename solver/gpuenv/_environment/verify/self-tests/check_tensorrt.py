"""TensorRT: tiny ONNX models built into engines and run. It has no CPU path."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Dict, List, Optional

import cuda_driver
import loader
import onnx_models
import reference
import tensorrt as trt
import versions

devices = cuda_driver.gpus
_errors: List[str] = []


class _Logger(trt.ILogger):  # type: ignore[misc]
    """Collects errors. TensorRT fails by returning None or False, and gives the reason only to its logger."""

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
            _errors.append(message)


_LOGGER = _Logger()


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    site = Path(trt.__file__).parent.parent
    majors = set(re.findall(r"tensorrt_cu(\d+)_libs", " ".join(path.name for path in site.glob("*.dist-info"))))
    cuda = majors.pop() if len(majors) == 1 else versions.cuda_among(path.name for path in loader.mapped())
    return {"version": trt.__version__, "cuda": cuda, "cudnn": None, "file": trt.__file__}


def libraries() -> Dict[str, str]:
    """Load the CUDA libraries that TensorRT needs, and return the reason for each failure."""
    return loader.missing(loader.mapped("libnvinfer|libnvonnxparser"))


def _checked(outcome: Any, action: str) -> Any:
    """Return what a call gave, or raise with the logged errors if it failed."""
    if outcome is None or outcome is False:
        raise RuntimeError(f"TensorRT could not {action}. {' '.join(_errors)}")
    return outcome


def _build(model: bytes) -> Any:
    """Build a serialised engine from an ONNX model."""
    builder = trt.Builder(_LOGGER)
    # From 10 on, every network has an explicit batch dimension; 11 has no such flag.
    old = int(trt.__version__.split(".")[0]) < 10
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if old else 0)
    parser = trt.OnnxParser(network, _LOGGER)  # it owns the weights, so it has to outlive the build
    _checked(parser.parse(model), "read the model")
    return _checked(builder.build_serialized_network(network, builder.create_builder_config()), "build an engine")


def _run(device: Optional[int], case: onnx_models.Case) -> Any:
    """Build and run an engine on one GPU."""
    if device is None:
        return None
    model, inputs, expected = case
    wanted = reference.flatten(expected)
    values = {name: reference.flatten(grid) for name, grid in inputs.items()}
    values[onnx_models.OUTPUT] = [float("nan")] * len(wanted)
    _errors.clear()
    cuda_driver.select(device)
    runtime = trt.Runtime(_LOGGER)
    engine = _checked(runtime.deserialize_cuda_engine(_build(model)), "load its engine")
    context = _checked(engine.create_execution_context(), "prepare its engine")
    if hasattr(engine, "num_io_tensors"):
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    else:
        names = list(engine)
    with ExitStack() as stack:
        addresses = {name: stack.enter_context(cuda_driver.uploaded(values[name])) for name in names}
        _checked(context.execute_v2([addresses[name] for name in names]), "run its engine")
        return cuda_driver.download(addresses[onnx_models.OUTPUT], len(wanted)), wanted


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices."""
    return _run(device, onnx_models.product())


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images."""
    return _run(device, onnx_models.convolution())


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Run the element-wise formula."""
    return _run(device, onnx_models.formula())
