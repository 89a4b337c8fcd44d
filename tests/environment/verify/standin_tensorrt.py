"""Installed as `tensorrt`. STANDIN_TRT is ok, idle (an engine that writes nothing) or refuses."""

import ctypes
import os
from types import SimpleNamespace

import onnx_models
import reference

__version__, _KIND = "11.0.0", os.environ.get("STANDIN_TRT", "ok")


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)


def OnnxParser(network, logger):
    return SimpleNamespace(parse=lambda model: network.append(model) or True)


def Builder(logger):
    def build(network, config):
        logger.log(ILogger.WARNING, "Something harmless")
        return logger.log(ILogger.ERROR, "Unsupported SM: 0x705") if _KIND == "refuses" else network[0]

    return SimpleNamespace(create_network=lambda flags: [], create_builder_config=dict, build_serialized_network=build)


def _engine(model):
    cases = (onnx_models.product(), onnx_models.convolution(), onnx_models.formula())
    _, inputs, expected = next(case for case in cases if case[0] == model)
    names, grids = [onnx_models.OUTPUT, *inputs], [expected, *inputs.values()]

    def execute(addresses):
        result, *given = (reference.flatten(grid) for grid in grids)
        if _KIND == "ok":
            (ctypes.c_float * len(result)).from_address(addresses[0])[:] = result
        return all((ctypes.c_float * len(v)).from_address(a)[:] == v for a, v in zip(addresses[1:], given, strict=True))

    context = SimpleNamespace(execute_v2=execute)
    return SimpleNamespace(
        num_io_tensors=len(names), get_tensor_name=names.__getitem__, create_execution_context=lambda: context
    )


def Runtime(logger):
    return SimpleNamespace(deserialize_cuda_engine=_engine)
