"""cuDF: arithmetic on columns, and a sort. It has no CPU path."""

from typing import Any, Optional

import cudf

from package_checks import formula


def check_columns(device: Optional[int]) -> Any:
    """Compute a column and sort it. Return the result and the expected one."""
    if device is None:
        return None
    first, second, expected = formula()
    frame = cudf.DataFrame({"x": first, "y": second})
    column = frame["x"] * frame["x"] + frame["y"] * 3
    return column.sort_values().to_arrow().to_pylist(), sorted(expected)
