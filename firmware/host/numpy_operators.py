"""ONNX's operators in NumPy 1.21.

A function's parameters are the operator's inputs, in order, and its attributes, by name. An attribute that is no
parameter, or whose value is outside a `Literal`, marks a form that is not here.
"""

import math
import sys
from collections.abc import Callable
from functools import reduce
from itertools import repeat
from typing import Any, Literal

import numpy as np

from amaranet.firmware.host.numpy_resize import resize
from amaranet.firmware.host.numpy_windows import average_pool, convolve, convolve_transposed, limits, max_pool
from amaranet.firmware.host.onnx_reader import TYPES

Array = np.ndarray
Operator = Callable[..., Any]

OPSETS = range(13, 30)
"""The compiler raises older models to the first of these."""
MOST_OUTPUTS = {"Scan": sys.maxsize, "Split": sys.maxsize, "TopK": 2}
"""Any other operator has one."""


def _unary(function: Callable[[Array], Any]) -> Operator:
    return lambda x: function(x)


def _variadic(function: Callable[[Array, Array], Any]) -> Operator:
    return lambda *operands: reduce(function, operands)


def _integers(values: Any) -> tuple[int, ...]:
    return () if values is None else tuple(np.ravel(values).tolist())


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(x: Array, exponent: Array) -> Array:
    return np.power(x, exponent if x.dtype == exponent.dtype and x.dtype.kind == "f" else exponent.astype(float))


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, [float])(x)


def _gelu(x: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    is_exact = approximate == "none"
    return x / 2 * (1 + (_erf(x / math.sqrt(2)) if is_exact else np.tanh((x + 0.044715 * x**3) * (2 / math.pi) ** 0.5)))


def _clip(x: Array, lowest: Array | None = None, highest: Array | None = None) -> Array:
    x = x if lowest is None else np.maximum(x, lowest)
    return x if highest is None else np.minimum(x, highest)


def _along(term: Array, x: Array, axis: int) -> Array:
    """A scale or a zero point, ready to broadcast."""
    return term.reshape(()) if term.size == 1 else term.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantise(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    axis: int = 1,
    saturate: int = 1,
    block_size: Literal[0] = 0,
) -> Array:
    zero_point = np.zeros((), np.uint8) if zero_point is None else zero_point
    codes, steps = np.iinfo(zero_point.dtype), np.rint(x.astype(np.float32, copy=False) / _along(scale, x, axis))
    return np.clip(steps + _along(zero_point, x, axis), codes.min, codes.max).astype(zero_point.dtype)


def _dequantise(
    x: Array, scale: Array, zero_point: Array | None = None, axis: int = 1, block_size: Literal[0] = 0
) -> Array:
    steps = x if zero_point is None else x.astype(np.int32) - _along(zero_point, x, axis)
    return steps.astype(np.float32) * _along(scale, x, axis)


def _constant(
    value: Any = None, value_float: Any = None, value_floats: Any = None, value_int: Any = None, value_ints: Any = None
) -> Array:
    forms = (value_float, "float32"), (value_floats, "float32"), (value_int, "int64"), (value_ints, "int64")
    return next((np.array(given, dtype) for given, dtype in forms if given is not None), value)


def _filled(shape: Array, value: Array | None = None) -> Array:
    return np.full(_integers(shape), np.float32(0) if value is None else value.ravel()[0])


def _range(start: Array, limit: Array, delta: Array) -> Array:
    return start + np.arange(max(math.ceil((limit.item() - start.item()) / delta.item()), 0)) * delta.item()


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(_integers(shape))])


def _split(x: Array, sizes: Array | None = None, axis: int = 0, num_outputs: int = 1) -> list[Array]:
    lengths = _integers(sizes) or [-(-x.shape[axis] // num_outputs)] * num_outputs
    return np.split(x, np.cumsum(lengths)[:-1].tolist(), axis)


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index, count = [slice(None)] * x.ndim, starts.size
    parts = _integers(starts), _integers(ends), _integers(axes) or range(count), _integers(steps) or [1] * count
    for start, end, axis, step in zip(*parts, strict=True):
        # Going backwards from before the first element, ONNX takes that element and Python takes none.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _as_index(indices: Array) -> Array:
    """A 32-bit NumPy takes no int64 for an index."""
    return indices.astype(np.intp, copy=False)


def _gather_elements(x: Array, indices: Array, axis: int = 0) -> Array:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _as_index(indices)
    return x[tuple(places)]


def _gather_nd(x: Array, indices: Array, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(_as_index(indices), -1, 0))]


def _scatter_nd(x: Array, indices: Array, updates: Array, reduction: Literal["none"] = "none") -> Array:
    result = x.copy()
    result[tuple(np.moveaxis(_as_index(indices), -1, 0))] = updates
    return result


def _pad(
    x: Array,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[list(_integers(axes) or range(x.ndim))] = pads.reshape(2, -1).T
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths.tolist())
    if mode == "constant":
        return np.pad(x, np.maximum(widths, 0), constant_values=0 if value is None else value.item())[kept]
    return np.pad(x[kept], np.maximum(widths, 0), mode)


def _depth_to_space(x: Array, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    count, _, rows, columns = x.shape
    if mode == "DCR":
        blocks = x.reshape(count, blocksize, blocksize, -1, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(count, -1, blocksize, blocksize, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(count, -1, rows * blocksize, columns * blocksize)


def _reduction(function: Callable[..., Any]) -> Operator:
    def operator(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        return function(x, axis=_integers(axes) or (() if noop_with_empty_axes else None), keepdims=bool(keepdims))

    return operator


def _choice(function: Callable[..., Any]) -> Operator:
    def operator(x: Array, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        found = x.shape[axis] - 1 - function(np.flip(x, axis), axis) if select_last_index else function(x, axis)
        return np.asarray(np.expand_dims(found, axis) if keepdims else found, np.int64)

    return operator


def _descending(x: Array, axis: int = -1) -> Array:
    """Of equal values, the first comes first."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _top_k(x: Array, k: Array, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    order = _descending(x, axis) if largest else np.argsort(x, axis, kind="stable")
    order = np.take(order, np.arange(k.item()), axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int64)]


def _softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: Array, axis: int = -1) -> Array:
    lowered = x - x.max(axis, keepdims=True, initial=-np.inf)
    return lowered - np.log(np.exp(lowered).sum(axis, keepdims=True))


def _layer_norm(
    x: Array, gain: Array, shift: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    normal = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return normal * gain + (0 if shift is None else shift)


def _local_response_norm(x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Array:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    return x / (bias + alpha / size * sum(squares[:, first : first + x.shape[1]] for first in range(size))) ** beta


def _gemm(
    a: Array, b: Array, c: Array | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    a, b = a.swapaxes(-1, -2) if transA else a, b.swapaxes(-1, -2) if transB else b
    return alpha * (a @ b) + (0 if c is None else beta * c)


def _suppress(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    lowest: Array | None = None,
    center_point_box: int = 0,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    starts, ends = np.minimum(first, second), np.maximum(first, second)
    areas, limit = (ends - starts).prod(axis=-1), 0 if overlap is None else overlap.item()
    chosen = []
    for batch, kind in np.ndindex(*scores.shape[:2]):
        own, start, end, area = scores[batch, kind], starts[batch], ends[batch], areas[batch]
        rest = np.arange(len(own)) if lowest is None else np.flatnonzero(own > lowest.item())
        rest = rest[_descending(own[rest])]
        for _ in range(0 if most is None else min(most.item(), len(rest))):
            if not len(rest):
                break
            best, rest = rest[0], rest[1:]
            chosen.append((batch, kind, best))
            sides = np.minimum(end[rest], end[best]) - np.maximum(start[rest], start[best])
            shared = np.maximum(sides, 0).prod(axis=1)
            rest = rest[~(shared / (area[best] + area[rest] - shared) > limit)]
    return np.array(chosen, np.int64).reshape(-1, 3)


def _scan(
    *operands: Array,
    body: Callable[..., list[Array]],
    num_scan_inputs: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> list[Array]:
    states, steps = list(operands[:-num_scan_inputs]), []
    inputs = zip(
        operands[len(states) :], scan_input_axes or repeat(0), scan_input_directions or repeat(0), strict=False
    )
    for items in zip(*(np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in inputs), strict=True):
        results = body(*states, *items)
        states = results[: len(states)]
        steps.append(results[len(states) :])
    outputs = zip(
        zip(*steps, strict=True), scan_output_axes or repeat(0), scan_output_directions or repeat(0), strict=False
    )
    return [*states, *(np.stack(items[:: -1 if back else 1], axis) for items, axis, back in outputs)]


_COMPARISONS: dict[str, Any] = {
    **{"Equal": np.equal, "Less": np.less, "Greater": np.greater},
    **{"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal},
}
_UNARY: dict[str, Any] = {
    **{"Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Not": np.logical_not, "Identity": np.asarray},
    **{"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt},
    **{"Exp": np.exp, "Log": np.log, "Sin": np.sin, "Cos": np.cos, "Tanh": np.tanh, "Erf": _erf},
}
_VARIADIC: dict[str, Any] = {
    **{"Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Pow": _power},
    **{"Min": np.minimum, "Max": np.maximum, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor},
    "MatMul": np.matmul,
}
_OTHER_TYPES: dict[str, Operator] = {
    **{name: _variadic(function) for name, function in _COMPARISONS.items()},
    "ArgMax": _choice(np.argmax),
    "ArgMin": _choice(np.argmin),
    "Cast": lambda x, to, saturate=1: x.astype(TYPES[to]),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "DequantizeLinear": _dequantise,
    "NonMaxSuppression": _suppress,
    "NonZero": lambda x: np.array(np.argwhere(x).T, np.int64),
    "QuantizeLinear": _quantise,
    "Scan": _scan,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Where": lambda condition, a, b: np.asarray(np.where(condition, a, b), a.dtype),
}
GIVE_OTHER_TYPES = frozenset(_OTHER_TYPES)
"""The first output of any other operator has its first input's type."""

OPERATORS: dict[str, Operator] = {
    **_OTHER_TYPES,
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _variadic(function) for name, function in _VARIADIC.items()},
    "AveragePool": average_pool,
    "Clip": _clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "DepthToSpace": _depth_to_space,
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, _integers(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": lambda x, indices, axis=0: np.take(x, _as_index(indices), axis),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "LogSoftmax": _log_softmax,
    "LRN": _local_response_norm,
    "MaxPool": max_pool,
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Pad": _pad,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Range": _range,
    "ReduceL2": _reduction(lambda x, **how: np.sqrt(np.sum(x * x, **how))),
    "ReduceMax": _reduction(lambda x, **how: np.max(x, initial=limits(x.dtype)[0], **how)),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(lambda x, **how: np.min(x, initial=limits(x.dtype)[1], **how)),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": _reshape,
    "Resize": resize,
    "ScatterND": _scatter_nd,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Slice": _slice,
    "Softmax": _softmax,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Split": _split,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _integers(axes) or None),
    "Tile": lambda x, repeats: np.tile(x, _integers(repeats)),
    "TopK": _top_k,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _integers(axes)),
}
