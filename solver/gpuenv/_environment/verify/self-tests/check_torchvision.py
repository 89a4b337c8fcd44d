"""torchvision: its compiled operators, which load only beside the torch that they were built for."""

from typing import Any, Dict, Optional

import check_torch
import torchvision

# runner.py reads these two.
devices = check_torch.devices
NEEDS = ["torch"]


def describe() -> Dict[str, Any]:
    """Return torchvision's version and file, with the CUDA of torch."""
    return dict(check_torch.describe(), version=str(torchvision.__version__), cudnn=None, file=torchvision.__file__)


def check_box_suppression(device: Optional[int]) -> Any:
    """Run non-maximum suppression, one of the compiled operators. Return the result and the expected one."""
    boxes = check_torch.on(device, [[0.0, 0.0, 10.0, 10.0], [1.0, 1.0, 10.0, 10.0], [20.0, 20.0, 30.0, 30.0]])
    # The first two boxes overlap by 81%, so only the better of them stays.
    return torchvision.ops.nms(boxes, check_torch.on(device, [0.5, 0.9, 0.7]), 0.5).tolist(), [1, 2]
