"""torchao: a layer with quantized weights. Its compiled kernels are optional, and are left alone."""

from typing import Any, Optional

import torch
import torchao.quantization

from package_checks import on, product, torch_has_cuda

has_cuda = torch_has_cuda


def check_quantized_layer(device: Optional[int]) -> Any:
    """Run a linear layer with 8-bit weights. Return the result and the expected one, scaled to the tolerance."""
    left, right, expected = product()
    quantization = torchao.quantization
    configure = getattr(quantization, "Int8WeightOnlyConfig", None) or quantization.int8_weight_only
    layer = torch.nn.Linear(len(right), len(right[0]), bias=False)
    layer.weight = torch.nn.Parameter(on(device, right).float().T.contiguous())
    model = torch.nn.Sequential(layer)
    quantization.quantize_(model, configure())
    with torch.no_grad():
        result = model(on(device, left).float())
    return (result / 50).tolist(), [[value / 50 for value in row] for row in expected]
