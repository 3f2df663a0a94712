"""The input and window of a convolution or pooling."""

from dataclasses import dataclass, replace

import numpy as np

from amaranet.compiler import graph
from amaranet.compiler.geometry import STILL, Slide, slides
from amaranet.compiler.network import Node
from amaranet.compiler.partition.builder import view_of
from amaranet.compiler.partition.context import Context
from amaranet.compiler.partition.rules import Rule, require
from amaranet.compiler.partition.views import View, positions
from amaranet.firmware.segments import Tensor


@dataclass(frozen=True)
class Sliding:
    node: Node
    input: Tensor
    rows: Slide
    columns: Slide
    output_shape: tuple[int, ...]
    """The node's own."""

    @property
    def window(self) -> graph.Window:
        rows, columns = self.rows, self.columns
        return graph.Window(
            (rows.kernel, columns.kernel),
            (rows.stride, columns.stride),
            (rows.dilation, columns.dilation),
            (rows.before, columns.before),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.rows.output, self.columns.output, self.output_shape[1]

    def result(self, tensor: Tensor) -> View:
        return view_of(tensor, positions(self.shape).transpose(2, 0, 1).reshape(self.output_shape), self.node)

    def with_padding_absorbed(self, context: Context) -> "Sliding":
        """Reads what a Pad node read, for an operator to which padding and zeros are the same."""
        pad = context.builder.layers.get(self.input)
        if not isinstance(pad, graph.AveragePool) or pad.op != "Pad":
            return self
        rows, columns = (
            replace(slide, before=slide.before + extra)
            for slide, extra in zip((self.rows, self.columns), pad.window.padding, strict=True)
        )
        return replace(self, input=pad.inputs[0], rows=rows, columns=columns)


def check_window(context: Context, node: Node) -> None:
    shape = context.network.shape(node.inputs[0])
    require(len(shape) in (3, 4), Rule.DIMENSIONS)
    require(shape[0] == 1, Rule.ONE_FRAME)


def sliding(context: Context, node: Node, x: View, kernel: tuple[int, ...]) -> Sliding:
    """A 1-D operator slides along a row, or down a column if that is how its input lies."""
    sizes = x.index.shape[2:]
    axes = slides(node, sizes, kernel)
    options = [(sizes[0], sizes[1])] if len(sizes) == 2 else [(1, sizes[0]), (sizes[0], 1)]
    tensor, _ = context.as_map(node.inputs[0], x, [1], options)
    if len(axes) == 1:
        axes = [STILL, *axes] if tensor.shape[0] == 1 else [*axes, STILL]
    return Sliding(node, tensor, axes[0], axes[1], context.network.shape(node.output))


def taps_within(slide: Slide, first: int, end: int) -> np.ndarray:
    """For each output, how many of its taps fall on the input positions from `first` up to `end`."""
    taps = np.arange(slide.output)[:, None] * slide.stride + np.arange(slide.kernel) * slide.dilation - slide.before
    return ((taps >= first) & (taps < end)).sum(axis=1)
