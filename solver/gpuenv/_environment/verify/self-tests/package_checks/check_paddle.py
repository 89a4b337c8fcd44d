"""PaddlePaddle: cuBLAS, cuDNN and its own kernels."""

from typing import Any, Optional

import paddle

from package_checks import convolution, product


def has_cuda() -> bool:
    """Tell whether it was compiled with CUDA."""
    return bool(paddle.is_compiled_with_cuda())


def _on(device: Optional[int], values: Any) -> Any:
    paddle.set_device("cpu" if device is None else f"gpu:{device}")
    return paddle.to_tensor(values, dtype="float32")


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices and add one. Return the result and the expected one."""
    left, right, expected = product()
    result = paddle.matmul(_on(device, left), _on(device, right)) + 1
    return result.numpy().tolist(), [[value + 1 for value in row] for row in expected]


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images."""
    images, filters, expected = convolution()
    return paddle.nn.functional.conv2d(_on(device, images), _on(device, filters)).numpy().tolist(), expected
