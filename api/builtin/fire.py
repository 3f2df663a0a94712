"""Networks in ZynqNet's style: fire modules that shrink the map by stride, then global average pooling."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from amaranet.compiler.importers.builder import ModelBuilder

Weights = Callable[[str, tuple[int, int, int, int]], tuple[NDArray[np.float32], NDArray[np.float32]]]
"""Gives a convolution's filters and biases, from its name and the filters' shape."""


class Fire(NamedTuple):
    squeeze: int
    expand: int
    """The channels of each of the two branches."""
    stride: int
    """With a stride, the squeeze is 3x3, so that it skips no pixel."""


def fire_network(
    name: str,
    input_shape: tuple[int, int, int, int],
    stem: tuple[int, int],
    fires: Sequence[Fire],
    heads: Sequence[int],
    weights: Weights,
) -> onnx.ModelProto:
    """A float model. `stem` is the first convolution's channels and stride; the classes are the `heads`, joined."""
    builder = ModelBuilder(name)

    def convolve(name: str, source: str, channels: int, kernel: int, stride: int = 1, relu: bool = True) -> str:
        filters, biases = weights(name, (channels, builder.shape(source)[1], kernel, kernel))
        operands = builder.constant(f"{name}/weights", filters), builder.constant(f"{name}/bias", biases)
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        output = builder.node("Conv", name, source, *operands, **window)
        return builder.node("Relu", f"{name}/relu", output) if relu else output

    tensor = convolve("conv1", builder.input("image", input_shape), stem[0], 3, stem[1])
    for number, fire in enumerate(fires, start=2):
        kernel = 3 if fire.stride > 1 else 1
        tensor = convolve(f"fire{number}/squeeze{kernel}x{kernel}", tensor, fire.squeeze, kernel, fire.stride)
        branches = [convolve(f"fire{number}/expand{size}x{size}", tensor, fire.expand, size) for size in (1, 3)]
        tensor = builder.node("Concat", f"fire{number}/concat", *branches, axis=1)

    last = len(fires) + 2
    if len(heads) == 1:
        tensor = convolve(f"conv{last}", tensor, heads[0], 1, relu=False)
    else:
        parts = [convolve(f"conv{last}/split{n}", tensor, head, 1, relu=False) for n, head in enumerate(heads, start=1)]
        tensor = builder.node("Concat", f"conv{last}", *parts, axis=1)
    tensor = builder.node("Flatten", "logits", builder.node("GlobalAveragePool", f"pool{last}", tensor))
    return builder.finish([builder.node("Softmax", "probabilities", tensor, axis=1)])
