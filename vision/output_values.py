"""A model's outputs as the accelerator's own integers, and what they stand for. NumPy alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amaranet.firmware.program import AcceleratorSegment, Program
from amaranet.firmware.segments import Blob, Port


@dataclass(frozen=True)
class Values:
    """Stands for `(raw - zero_point) * scale`. Floats stand for themselves."""

    raw: NDArray[Any]
    scale: float = 1.0
    zero_point: int = 0

    def real(self, raw: Any) -> NDArray[np.float32]:
        """Of any part of `raw`."""
        return (np.asarray(raw, np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)

    def exceed(self, raw: NDArray[Any], limit: float) -> NDArray[np.bool_]:
        """Whether each of these stands for more than `limit`. Integers are compared as they are."""
        level = limit / self.scale + self.zero_point
        return raw > (level if raw.dtype.kind == "f" else int(np.floor(np.clip(level, -(2**31), 2**31))))


def output_ports(program: Program) -> dict[str, Port]:
    """By name, the outputs that come straight from the accelerator."""
    ports: dict[str, Port] = {}
    for segment in program.segments:
        if isinstance(segment, AcceleratorSegment):
            ports |= {binding.port.blob.name: binding.port for binding in segment.outputs}
    return {blob.name: ports[blob.name] for blob in program.outputs if blob.name in ports}


def values_of(array: NDArray[Any], port: Port | None) -> Values:
    if port is None or array.dtype.kind == "f":
        return Values(array)
    return Values(array, port.tensor.scale, port.tensor.zero_point + 128 * (array.dtype == np.uint8))


def with_integer_outputs(program: Program) -> Program:
    """The same program, but the float outputs of a last segment on the accelerator stay int8, which spares the host."""
    *earlier, last = program.segments
    if not isinstance(last, AcceleratorSegment):
        return program
    names = {binding.port.blob.name for binding in last.outputs if np.dtype(binding.port.blob.dtype).kind == "f"}

    def integer(blob: Blob) -> Blob:
        return replace(blob, dtype="int8") if blob.name in names else blob

    bindings = tuple(replace(each, port=replace(each.port, blob=integer(each.port.blob))) for each in last.outputs)
    segments = (*earlier, replace(last, outputs=bindings))
    return replace(program, segments=segments, outputs=tuple(map(integer, program.outputs)))
