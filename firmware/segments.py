"""What passes between the segments of a program, and the segments that the host runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blob:
    """One of the model's own values, for one frame. A dimension that depends on the data is -1."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Tensor:
    """An int8 map on the accelerator, which stands for `(q - zero_point) * scale`.

    A uint8 tensor is held with 128 taken from its values and its zero point.
    """

    name: str
    shape: tuple[int, int, int]
    """Height, width, channels."""
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Port:
    """Where a blob enters or leaves the accelerator: `blob = tensor.transpose(axes).reshape(blob.shape)`.

    A float blob is quantised or dequantised on the way, a uint8 one is moved by 128, and an int8 one is untouched.
    """

    blob: Blob
    tensor: Tensor
    axes: tuple[int, int, int]


@dataclass(frozen=True)
class HostNode:
    """A node that runs on the host, and why."""

    name: str
    op: str
    reason: str
    macs: int = 0


@dataclass(frozen=True)
class HostSegment:
    """Nodes that run on ONNX Runtime, as a serialised model with these inputs and outputs."""

    inputs: tuple[Blob, ...]
    outputs: tuple[Blob, ...]
    nodes: tuple[HostNode, ...]
    model: bytes


@dataclass(frozen=True)
class SoftmaxSegment:
    """A classifier's last step, which a driver does itself, so that a board needs no ONNX Runtime.

    The input is float32. With a `scale`, the probabilities are rounded to the int8 grid of `scale` and `zero_point`,
    and leave in the output's type as they would through a Port.
    """

    input: Blob
    output: Blob
    node: HostNode
    axis: int
    scale: float | None = None
    zero_point: int = 0
