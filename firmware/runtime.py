"""Takes frames through a program's segments in order."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from amaranet.firmware.host import run_host_segment
from amaranet.firmware.ports import from_tensor, to_tensor
from amaranet.firmware.program import AcceleratorSegment, Program

Blobs = Mapping[str, np.ndarray]
Tensors = Mapping[str, NDArray[np.int8]]
Accelerate = Callable[[int, Sequence[Tensors]], Sequence[Tensors]]
"""Gives the output tensors of the segment with this index, for each frame's input tensors."""


def run_frames(program: Program, frames: Sequence[Blobs], accelerate: Accelerate) -> list[dict[str, np.ndarray]]:
    """The model's outputs for each of up to a batch of frames."""
    known = [dict(blobs) for blobs in frames]
    for index, segment in enumerate(program.segments):
        if isinstance(segment, AcceleratorSegment):
            inputs, outputs = ([binding.port for binding in side] for side in (segment.inputs, segment.outputs))
            tensors = [{port.tensor.name: to_tensor(port, blobs[port.blob.name]) for port in inputs} for blobs in known]
            for blobs, results in zip(known, accelerate(index, tensors), strict=True):
                blobs.update({port.blob.name: from_tensor(port, results[port.tensor.name]) for port in outputs})
        else:
            for blobs in known:
                blobs.update(run_host_segment(segment, blobs))
    return [{blob.name: blobs[blob.name] for blob in program.outputs} for blobs in known]
