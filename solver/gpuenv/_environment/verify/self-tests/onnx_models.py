"""The reference computations as ONNX models, written as protobuf bytes so that `onnx` need not be installed.

The field numbers are those of onnx.proto. IR version 7 with opset 13 suits ONNX Runtime 1.11 and every later one.
"""

import struct
from typing import Dict, List, Sequence, Tuple, Union

import reference
from reference import Grid

OUTPUT = "result"
_FLOAT = 1
Case = Tuple[bytes, Dict[str, Grid], Grid]  # a model, its inputs, and the output expected


def _varint(number: int) -> bytes:
    """Encode a number as protobuf does, seven bits to a byte."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, *values: Union[int, str, bytes]) -> bytes:
    """Encode a protobuf field once for each value."""
    written = b""
    for value in values:
        if isinstance(value, int):
            written += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            written += _varint(number << 3 | 2) + _varint(len(data)) + data
    return written


def _value_info(name: str, values: Grid) -> bytes:
    """Encode a ValueInfoProto: the name, type and shape of an input or output."""
    shape = _field(1, *(_field(1, size) for size in reference.shape(values)))
    return _field(1, name) + _field(2, _field(1, _field(1, _FLOAT) + _field(2, shape)))


def _tensor(name: str, values: Grid) -> bytes:
    """Encode a TensorProto, which holds weights."""
    flat = reference.flatten(values)
    data = struct.pack(f"<{len(flat)}f", *flat)
    return _field(1, *reference.shape(values)) + _field(2, _FLOAT) + _field(8, name) + _field(9, data)


def _node(operator: str, inputs: Sequence[str], output: str) -> bytes:
    """Encode a NodeProto: one operation."""
    return _field(1, *inputs) + _field(2, output) + _field(3, f"to_{output}") + _field(4, operator)


def _case(nodes: List[bytes], inputs: Dict[str, Grid], weights: Dict[str, Grid], expected: Grid) -> Case:
    """Encode a whole model, and return it with its inputs and the output expected."""
    graph = _field(1, *nodes) + _field(2, "gpuenv") + _field(5, *(_tensor(*item) for item in weights.items()))
    graph += _field(11, *(_value_info(*item) for item in inputs.items())) + _field(12, _value_info(OUTPUT, expected))
    return _field(1, 7) + _field(7, graph) + _field(8, _field(2, 13)), inputs, expected


def product() -> Case:
    """Return the matrix product as a model."""
    left, right, expected = reference.product()
    return _case([_node("MatMul", ["left", "right"], OUTPUT)], {"left": left, "right": right}, {}, expected)


def convolution() -> Case:
    """Return the convolution as a model."""
    images, filters, expected = reference.convolution()
    return _case([_node("Conv", ["images", "filters"], OUTPUT)], {"images": images}, {"filters": filters}, expected)


def formula() -> Case:
    """Return x * x + 3 * y as a model."""
    first, second, expected = reference.formula()
    nodes = [_node("Mul", ["x", "x"], "a"), _node("Mul", ["y", "three"], "b"), _node("Add", ["a", "b"], OUTPUT)]
    return _case(nodes, {"x": first, "y": second}, {"three": [3.0]}, expected)
