"""Runs the segments that are not the accelerator's."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from amaranet.base.errors import InputError, ToolError, blaming, raise_if_out_of_memory
from amaranet.firmware.format.segments import HostSegment, OnHost, PoolingSegment, SoftmaxSegment
from amaranet.firmware.format.tensors import QuantParams
from amaranet.firmware.host.litert import Excerpt
from amaranet.firmware.host.numpy_session import NumpySession
from amaranet.firmware.host.pooling import pool_regions
from amaranet.firmware.host.sessions import open_session


def load_host_segment(segment: OnHost) -> None:
    """Does ahead of the first frame what that would otherwise wait for."""
    if isinstance(segment, HostSegment) and segment.runtime == "LiteRT":
        with blaming(segment.nodes[0].name):
            _cached_excerpt(segment.model)
    elif isinstance(segment, HostSegment):
        with _explained():
            _cached_session(segment.model)


def run_host_segment(segment: OnHost, blobs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The segment's outputs by name. `blobs` holds its inputs, and may hold more."""
    if isinstance(segment, SoftmaxSegment):
        return {segment.output.name: _softmax(segment, blobs[segment.input.name])}
    if isinstance(segment, PoolingSegment):
        return {segment.output.name: pool_regions(segment, blobs[segment.input.name], blobs[segment.boxes.name])}
    names = [blob.name for blob in segment.outputs]
    feeds = {blob.name: np.asarray(blobs[blob.name], blob.dtype, order="C") for blob in segment.inputs}
    if segment.runtime == "LiteRT":
        with blaming(segment.nodes[0].name):
            results = _cached_excerpt(segment.model).run([feeds[blob.name] for blob in segment.inputs])
        return dict(zip(names, results, strict=True))
    with _explained():
        return dict(zip(names, _cached_session(segment.model).run(names, feeds), strict=True))


def beyond_numpy(segments: Iterable[object]) -> dict[str, list[str]]:
    """By the runtime that they need, the operators that a board with NumPy alone cannot run."""
    needs: dict[str, list[str]] = {}
    for segment in segments:
        if isinstance(segment, HostSegment):
            is_excerpt = segment.runtime == "LiteRT"
            if ops := [node.op for node in segment.nodes] if is_excerpt else NumpySession(segment.model).lacking:
                needs[segment.runtime] = list(dict.fromkeys([*needs.get(segment.runtime, ()), *ops]))
    return needs


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ToolError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise_if_out_of_memory(error)
        runtime = "ONNX Runtime" if find_spec("onnxruntime") else "NumPy"
        raise InputError(f"{runtime} cannot run the host's part of the model: {error}") from error


@lru_cache(maxsize=512)
def _cached_session(model: bytes) -> Any:
    if find_spec("onnxruntime"):
        return open_session(model)
    if lacking := (session := NumpySession(model)).lacking:
        raise ToolError(
            f"this program's host segments have {', '.join(lacking)}, for which NumPy alone is not enough: "
            "cut the model before them with --outputs or, on a 64-bit processor, pip install onnxruntime"
        )
    return session


_cached_excerpt = lru_cache(maxsize=512)(Excerpt)


def _softmax(segment: SoftmaxSegment, scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=segment.axis, keepdims=True))
    result = (powers / powers.sum(axis=segment.axis, keepdims=True)).reshape(segment.output.shape)
    if segment.scale is None:
        return result.astype(segment.output.dtype)
    qparams = QuantParams(segment.scale, segment.zero_point)
    return qparams.dequantise(qparams.quantise(result), segment.output.dtype)
