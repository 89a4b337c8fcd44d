"""XGBoost: training and prediction. Where it cannot use the GPU, it only warns and goes on with the CPU."""

import json
from typing import Any, Optional

import numpy
import xgboost

from package_checks import NotTested, line


def has_cuda() -> bool:
    """Tell whether it was compiled with CUDA."""
    return bool(xgboost.build_info()["USE_CUDA"])


def check_training(device: Optional[int]) -> Any:
    """Fit trees to a step. Return their predictions and the expected ones."""
    if int(xgboost.__version__.partition(".")[0]) < 2:
        raise NotTested("releases before 2.0 choose their device in another way")
    points, _ = line()
    expected = [float(x > 0) for x, _ in points]
    data = xgboost.DMatrix(numpy.array(points), label=numpy.array(expected))
    wanted = "cpu" if device is None else f"cuda:{device}"
    booster = xgboost.train({"device": wanted, "tree_method": "hist", "eta": 1, "nthread": 1}, data, 3)
    used = json.loads(booster.save_config()).get("learner", {}).get("generic_param", {}).get("device")
    if used is None:
        raise NotTested("it does not say which device it used")
    if used != wanted:
        raise RuntimeError(f"it was asked for {wanted}, and trained on the {used}.")
    return booster.predict(data).tolist(), expected
