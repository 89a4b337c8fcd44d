"""cuML: a linear regression, which takes cuBLAS, cuSOLVER and its own kernels."""

from typing import Any, Optional

import cuml
import numpy

from package_checks import line


def check_regression(device: Optional[int]) -> Any:
    """Fit a plane to points that lie on it. Return the predictions and the expected ones."""
    if device is None:
        return None
    points, expected = line()
    inputs = numpy.array(points, "float32")
    model = cuml.LinearRegression(output_type="numpy").fit(inputs, numpy.array(expected, "float32"))
    return model.predict(inputs).ravel().tolist(), expected
