"""ONNX's convolutions and pools in NumPy 1.21, in the form that `numpy_operators` describes."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, Literal

import numpy as np

Array = np.ndarray
Padding = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class _Window:
    """Each attribute has a value for every axis of the map."""

    def __init__(self, kernel: Any, pads: Any, strides: Any, dilations: Any) -> None:
        self.kernel = kernel
        self.strides, self.dilations = (np.array(steps or [1] * len(kernel)) for steps in (strides, dilations))
        self.spans = (np.array(kernel) - 1) * self.dilations + 1
        self.before, self.after = np.reshape(pads or [0] * 2 * len(kernel), (2, -1))

    def share_padding(self, total: Array, has_more_before: bool) -> None:
        self.before = (np.maximum(total, 0) + has_more_before) // 2
        self.after = np.maximum(total, 0) - self.before

    def places(self, counts: Any) -> Iterator[Any]:
        """For each place in the kernel, the index of what lies under it at so many steps of the window."""
        for place in np.ndindex(*self.kernel):
            starts = self.dilations * place
            yield (..., *map(slice, starts, starts + self.strides * counts, self.strides))

    def taps(self, x: Array, auto_pad: Padding, filling: Any, ceil_mode: int = 0, beyond: Any = 0) -> Iterator[Array]:
        """With `ceil_mode`, a last window may overhang the padding. It finds `beyond` there."""
        sizes = np.array(x.shape[2:])
        if auto_pad.startswith("SAME"):
            self.share_padding((-(-sizes // self.strides) - 1) * self.strides + self.spans - sizes, "LOWER" in auto_pad)
        room = sizes + self.before + self.after - self.spans
        counts = -(-room // self.strides) + 1 if ceil_mode else room // self.strides + 1
        padded = np.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=filling)
        if ceil_mode:
            counts -= (counts - 1) * self.strides >= sizes + self.before
            padded = np.pad(padded, [(0, 0), (0, 0), *((0, it - 1) for it in self.strides)], constant_values=beyond)
        return (padded[index] for index in self.places(counts))


def convolve(
    x: Array,
    weights: Array,
    biases: Array | None = None,
    auto_pad: Padding = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    filters, channels, *kernel = weights.shape
    by_tap = np.moveaxis(weights.reshape(group, filters // group, channels, -1), 3, 0).copy()
    sums: Any = 0 if biases is None else biases.reshape(group, -1, 1)
    for matrices, under in zip(by_tap, _Window(kernel, pads, strides, dilations).taps(x, auto_pad, 0), strict=True):
        size = under.shape[2:]
        sums = sums + matrices @ under.reshape(len(x), group, channels, math.prod(size))
    return sums.reshape(len(x), filters, *size)


def convolve_transposed(
    x: Array,
    weights: Array,
    biases: Array | None = None,
    auto_pad: Padding = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    (channels, filters, *kernel), sizes = weights.shape, np.array(x.shape[2:])
    window = _Window(kernel, pads, strides, dilations)
    whole = (sizes - 1) * window.strides + window.spans + (output_padding or 0)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(kernel) :] if output_shape else np.minimum(sizes * window.strides, whole)
        window.share_padding(whole - wanted, auto_pad != "SAME_UPPER")
        whole = np.maximum(whole, wanted)
    sums = np.zeros((len(x), group * filters, *whole), x.dtype)
    by_tap = weights.reshape(group, channels // group, filters, -1).transpose(3, 0, 2, 1).copy()
    pixels = x.reshape(len(x), group, channels // group, math.prod(sizes))
    for matrices, index in zip(by_tap, window.places(sizes), strict=True):
        sums[index] += (matrices @ pixels).reshape(len(x), group * filters, *sizes)
    kept: Any = (..., *map(slice, window.before, whole - window.after))
    return sums[kept] + (0 if biases is None else biases.reshape(-1, *[1] * len(kernel)))


def max_pool(
    x: Array,
    kernel_shape: Any,
    auto_pad: Padding = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Array:
    window, lowest = _Window(kernel_shape, pads, strides, dilations), limits(x.dtype)[0]
    return reduce(np.maximum, window.taps(x, auto_pad, lowest, ceil_mode, lowest))


def average_pool(
    x: Array,
    kernel_shape: Any,
    auto_pad: Padding = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    window = _Window(kernel_shape, pads, strides, dilations)
    counts = sum(window.taps(np.ones_like(x[:1, :1]), auto_pad, count_include_pad, ceil_mode))
    return np.divide(sum(window.taps(x, auto_pad, 0, ceil_mode)), np.maximum(counts, 1))


def limits(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
