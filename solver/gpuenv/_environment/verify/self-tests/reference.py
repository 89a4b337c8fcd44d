"""Inputs for the self-tests, and their results worked out in plain Python on the CPU.

The inputs are small integers, which TF32 and half precision hold exactly, so the tolerance can be tight.
"""

import random
from typing import Any, List, Tuple

Grid = List[Any]


def _grid(shape: Tuple[int, ...], source: random.Random) -> Grid:
    """Return nested lists of this shape, filled with small random integers."""
    if len(shape) > 1:
        return [_grid(shape[1:], source) for _ in range(shape[0])]
    return [float(source.randint(-3, 3)) for _ in range(shape[0])]


def product() -> Tuple[Grid, Grid, Grid]:
    """Return two matrices and their product."""
    source = random.Random(1)
    left, right = _grid((48, 64), source), _grid((64, 32), source)
    return left, right, [[sum(a * b for a, b in zip(row, column)) for column in zip(*right)] for row in left]


def convolution() -> Tuple[Grid, Grid, Grid]:
    """Return images (NCHW), filters (OIHW) and their cross-correlation without padding."""
    source = random.Random(2)
    images, filters = _grid((2, 8, 12, 12), source), _grid((8, 8, 3, 3), source)

    def pixel(image: Grid, kernel: Grid, y: int, x: int) -> float:
        taps = ((c, i, j) for c in range(8) for i in range(3) for j in range(3))
        return float(sum(image[c][y + i][x + j] * kernel[c][i][j] for c, i, j in taps))

    size = range(10)
    return images, filters, [[[[pixel(i, k, y, x) for x in size] for y in size] for k in filters] for i in images]


def formula() -> Tuple[Grid, Grid, Grid]:
    """Return two vectors and x * x + 3 * y, for a kernel compiled at run time."""
    source = random.Random(3)
    first, second = _grid((1024,), source), _grid((1024,), source)
    return first, second, [x * x + 3 * y for x, y in zip(first, second)]


def shares(count: int) -> Tuple[Grid, Grid]:
    """Return a vector for each of `count` GPUs, and what they hold after an all-reduce: the sum, each of them."""
    vectors = _grid((count, 1024), random.Random(4))
    return vectors, [[sum(column) for column in zip(*vectors)]] * count


def shape(values: Any) -> List[int]:
    """Return the dimensions of nested lists."""
    return [len(values), *shape(values[0])] if isinstance(values, list) else []


def flatten(values: Any) -> List[float]:
    """Return the numbers of nested lists in one list."""
    return [value for part in values for value in flatten(part)] if isinstance(values, list) else [values]


def difference(result: Any, expected: Any) -> float:
    """Return the largest error, which is infinite for another shape or a value that is not a number."""
    if isinstance(expected, list):
        if not isinstance(result, list) or len(result) != len(expected):
            return float("inf")
        return max(difference(one, other) for one, other in zip(result, expected))
    if isinstance(result, list) or result != result:
        return float("inf")
    return abs(float(result) - float(expected))
