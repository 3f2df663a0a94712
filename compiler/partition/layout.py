"""Reads an index, which says where each value comes from, as the layers or the port that would move it so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod

import numpy as np

from amaranet.compiler.partition.rules import MAX_PIXEL_OFFSETS
from amaranet.compiler.partition.views import positions

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Arrangement:
    """A value as a map: one axis is its channels, and the others, in order, fill its rows and columns."""

    shape: tuple[int, ...]
    channel_axis: int
    height: int
    width: int

    def to_map(self, value: np.ndarray) -> np.ndarray:
        return np.moveaxis(value.reshape(self.shape), self.channel_axis, -1).reshape(self.height, self.width, -1)

    def index(self, channels: int | None = None) -> np.ndarray:
        """Where each of the value's elements is in the map, which may have another number of channels."""
        channels = channels or self.shape[self.channel_axis]
        pixels = self.shape[: self.channel_axis] + self.shape[self.channel_axis + 1 :]
        return np.moveaxis(positions((*pixels, channels)), -1, self.channel_axis)


def arrangements(
    shape: tuple[int, ...], axes: Sequence[int] | None = None, like: Sequence[tuple[int, int]] = ()
) -> Iterator[Arrangement]:
    """The ways to make a map of `shape`, with channels on one of `axes`. `like` are heights and widths to try too."""
    shape = shape or (1,)
    for axis in dict.fromkeys(axes or (min(1, len(shape) - 1), len(shape) - 1, 0)):
        rest = (1, *shape[:axis], *shape[axis + 1 :])
        sizes = [(prod(rest[:-1]), rest[-1]), *like]
        yield from (Arrangement(shape, axis, *size) for size in dict.fromkeys(sizes) if prod(size) == prod(rest))


def port_axes(index: np.ndarray, shape: Shape) -> Shape | None:
    """The `axes` of a port that gives these positions of a map, in this order."""
    flat = index.ravel()
    if flat.size != prod(shape):
        return None
    for first, second, third in permutations(range(3)):
        turned = positions(shape).transpose(first, second, third)
        if _same(turned, flat.reshape(turned.shape)):
            return first, second, third
    return None


def entry_axes(index: np.ndarray) -> Shape | None:
    """The `axes` of a port that makes this map of positions from a blob of the same size."""
    for first, second, third in permutations(range(3)):
        turned = index.transpose(first, second, third)
        if _same(turned, positions(turned.shape)):
            return first, second, third
    return None


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    # The corner settles most mismatches without a pass over the whole map.
    return np.array_equal(a[:2, :2, :2], b[:2, :2, :2]) and np.array_equal(a, b)


@dataclass(frozen=True)
class Moves:
    """Subsample from each start, join the results, select channels, upsample, and crop to the size wanted."""

    starts: tuple[tuple[int, int], ...]
    step: tuple[int, int]
    size: tuple[int, int]
    """Rows and columns after subsampling."""
    channels: tuple[int, ...]
    factor: tuple[int, int]

    def cost(self, source: Shape) -> int:
        """About how many layers it takes."""
        subsamples = len(self.starts) if self.size != source[:2] else 0
        return subsamples + (self.channels != tuple(range(source[2] * len(self.starts)))) + (self.factor != (1, 1))


def find_moves(source: Shape, index: np.ndarray) -> Moves | None:
    """How a map of shape `source` becomes the map of positions `index`, if it can."""
    _, width, depth = source
    first = index[0, 0]
    down, across = index[:, 0, 0] - first[0], index[0, :, 0] - first[0]
    if (down % (width * depth)).any() or (across % depth).any():
        return None
    rows, columns = _progression(down // (width * depth)), _progression(across // depth)
    pixels, which = np.unique(first // depth, return_inverse=True)
    if rows is None or columns is None or len(pixels) > MAX_PIXEL_OFFSETS:
        return None
    if (pixels % width).max() + across[-1] // depth >= width:
        return None
    if not np.array_equal(index, (down[:, None] + across)[:, :, None] + first):
        return None
    starts = tuple((pixel // width, pixel % width) for pixel in pixels.tolist())
    channels = tuple((which * depth + first % depth).tolist())
    return Moves(starts, (rows[0], columns[0]), (rows[1], columns[1]), channels, (rows[2], columns[2]))


def _progression(offsets: np.ndarray) -> Shape | None:
    """The step, count and factor for which `offsets[i] == i // factor * step`."""
    factor = int(np.count_nonzero(offsets == 0))
    step = int(offsets[factor]) if factor < len(offsets) else 1
    if step < 1 or not np.array_equal(offsets, np.arange(len(offsets)) // factor * step):
        return None
    return step, -(-len(offsets) // factor), factor
