"""Fits the grids on the two sides of a table to each other.

A table's value is rounded going in and coming out. Where the values crowd into a few steps, the two errors are far from
independent noise, and ranges that differ by a few per cent give very different sums of them.
"""

from collections.abc import Sequence

import numpy as np

from amaranet.compiler.partition.arithmetic import Grid
from amaranet.compiler.quantise.grids import grid_for
from amaranet.compiler.quantise.methods import Function, Range
from amaranet.compiler.quantise.observe import Histogram

_LOWS, _HIGHS = (1, 0.9, 1.1), (1, *np.linspace(0.86, 1.14, 14).tolist())


def nearby(span: Range) -> list[Range]:
    """The range itself comes first, and so wins a tie."""
    return [(span[0] * low, span[1] * high) for low in _LOWS for high in _HIGHS]


def best_pair(
    histogram: Histogram, function: Function, norm: int, before: Sequence[Range], after: Sequence[Grid]
) -> tuple[int, int]:
    """The indices of the range and the grid that give the least error, with both roundings carried out."""
    seen = histogram.counts > 0
    values = ((histogram.edges[:-1] + histogram.edges[1:]) / 2)[seen].astype(np.float32)
    inputs = np.stack([values, *(_on_grid(values, grid_for(*span)) for span in before)])
    exact, *results = np.nan_to_num(function(inputs), posinf=0, neginf=0).astype(np.float64)
    stacked = np.stack(results)
    errors = np.stack([np.abs(_on_grid(stacked, grid) - exact) ** norm @ histogram.counts[seen] for grid in after], 1)
    first, second = np.unravel_index(errors.argmin(), errors.shape)
    return int(first), int(second)


def _on_grid(values: np.ndarray, grid: Grid) -> np.ndarray:
    return np.rint(values / grid.scale).clip(-128 - grid.zero_point, 127 - grid.zero_point) * grid.scale
