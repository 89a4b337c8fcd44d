"""torchaudio: a recursive filter, which runs in its compiled extension."""

from typing import Any, Dict, Optional

import check_torch
import torchaudio

devices = check_torch.devices
NEEDS = ["torch"]


def describe() -> Dict[str, Any]:
    """Return torchaudio's version and file, with the CUDA of torch."""
    return dict(check_torch.describe(), version=str(torchaudio.__version__), cudnn=None, file=torchaudio.__file__)


def check_recursive_filter(device: Optional[int]) -> Any:
    """Filter an impulse, whose response halves with each sample."""
    impulse, poles, zeros = (check_torch.on(device, values) for values in ([1.0, 0, 0, 0], [1.0, -0.5], [1.0, 0]))
    return torchaudio.functional.lfilter(impulse, poles, zeros).tolist(), [1, 0.5, 0.25, 0.125]
