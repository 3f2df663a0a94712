"""ONNX's Resize in NumPy 1.21, in the form that `numpy_operators` describes. It takes one axis at a time."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from amaranet.firmware.host.numpy_windows import limits

Array = np.ndarray
Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Array:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    ends = roi.astype(np.float32).reshape(2, -1).T if roi is not None and crops else np.tile([0, 1], (len(axes), 1))
    targets = _targets(np.array(x.shape, np.float32)[axes], scales, sizes, keep_aspect_ratio_policy)
    outside: Any = False
    dtype = x.dtype
    for axis, scale, count, (start, end) in zip(axes, *targets, ends, strict=True):
        size, along = x.shape[axis], (-1, *[1] * (x.ndim - 1 - axis))
        # ONNX Runtime does not crop such an axis either.
        if scale == 1:
            continue
        places = _places(coordinate_transformation_mode, size, count, scale, start, end)
        if crops:
            outside = outside | ((places < 0) | (places > size - 1)).reshape(along)
        if mode == "nearest":
            x = np.take(x, _ROUNDINGS[nearest_mode](places).astype(np.intp), axis, mode="clip")
            continue
        taps, weights = _filter(places, min(scale, 1) if antialias else 1, cubic_coeff_a if mode == "cubic" else None)
        weights *= (taps >= 0) & (taps < size) if exclude_outside else 1
        weights = (weights / weights.sum(axis=0)).astype(np.result_type(x.dtype, np.float32))
        parts = (np.take(x, tap, axis, mode="clip") * it.reshape(along) for tap, it in zip(taps, weights, strict=True))
        x = np.asarray(sum(parts))
    if dtype.kind in "iu" and mode != "nearest":
        # ONNX Runtime's plain linear filter truncates.
        x = np.clip(np.rint(x) if antialias or mode == "cubic" else x, *limits(dtype))
    return np.where(outside, x.dtype.type(extrapolation_value), x) if crops else x


def _targets(lengths: Array, scales: Any, sizes: Any, policy: Policy) -> tuple[Array, list[int]]:
    """Each axis's scale and new size."""
    if sizes is None or not sizes.size:
        return scales, (lengths * scales).astype(int).tolist()
    scales = sizes.astype(np.float32) / lengths
    if policy == "stretch":
        return scales, sizes.tolist()
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return scales, (lengths * scales + 0.5).astype(int).tolist()


def _places(transformation: Transformation, size: int, count: int, scale: Any, start: Any, end: Any) -> Array:
    """Where each new pixel lies among the old. In single precision, so that ties fall as they do in ONNX Runtime."""
    new, last = np.arange(count, dtype=np.float32), np.float32(size - 1)
    if transformation == "asymmetric":
        return new / scale
    if transformation in ("align_corners", "tf_crop_and_resize") and count > 1:
        return np.float32(start) * last + new * np.float32(end - start) * last / np.float32(count - 1)
    if transformation == "tf_crop_and_resize":
        return new + np.float32(start + end) / 2 * last
    if transformation in ("align_corners", "pytorch_half_pixel") and count <= 1:
        return new
    if transformation == "half_pixel_symmetric":
        shift = np.float32(size / 2) * (np.float32(1) - np.float32(count) / (scale * np.float32(size)))
        return (float(shift) + (new.astype(float) + 0.5) / float(scale) - 0.5).astype(np.float32)
    return (new + 0.5) / scale - 0.5


def _filter(places: Array, sharpness: float, cubic: float | None) -> tuple[Array, Array]:
    """The old pixels that count towards each new one, and their weights. Both are tap x new pixel."""
    reach = math.ceil((1 if cubic is None else 2) / sharpness)
    taps = np.floor(places).astype(np.intp) + np.arange(1 - reach, 1 + reach, dtype=np.intp)[:, None]
    away = np.abs(taps - places.astype(float)) * sharpness
    if cubic is None:
        return taps, np.maximum(1 - away, 0)
    near, far = (away - 1) * ((cubic + 2) * away**2 - away - 1), cubic * (away - 1) * (away - 2) ** 2
    return taps, np.where(away < 1, near, far * (away < 2))
