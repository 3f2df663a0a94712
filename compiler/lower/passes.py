"""A segment as the datapath sees it: buffers, and passes of the array over them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from amaranet.compiler.graph import Layer, Requantisation, Window
from amaranet.compiler.lower.tables import Tables
from amaranet.firmware.segments import Port, Tensor
from amaranet.hw.commands import Opcode


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


@dataclass(frozen=True, eq=False)
class Buffer:
    """Rows of pixels. A pixel is whole words, except in a few-channel input, whose pixels are packed."""

    name: str
    height: int
    width: int
    pixel_bytes: int
    frames_of: "Buffer | None" = None
    """The buffer whose frames, one below another, are this one's rows."""

    def row_words(self, word: int) -> int:
        return ceil_div(self.width * self.pixel_bytes, word)


@dataclass(frozen=True)
class View:
    """Some channels of a buffer, which start on a word. The rest of their last word belongs to no one."""

    buffer: Buffer
    channels: range

    def part(self, channels: range) -> "View":
        return replace(self, channels=self.channels[channels.start : channels.stop])

    def overlaps(self, other: "View") -> bool:
        ours, theirs = self.channels, other.channels
        return self.buffer is other.buffer and ours.start < theirs.stop and theirs.start < ours.stop


@dataclass(frozen=True)
class GateWeights:
    """Weights that an earlier pass computes: a vector, and its bitwise complement."""

    vector: View
    complement: View
    zero_point: int


@dataclass(frozen=True, eq=False)
class Pass:
    """A window over `source`, post-processed into the pixels `rows` x `columns` of `output`.

    With `pool`, those pixels are summed instead, and `output` is one pixel. Sums are of raw values, so the input's
    zero point is `padding` and is part of the bias.
    """

    opcode: Opcode
    source: View
    window: Window
    padding: int
    output: View
    rows: range
    columns: range
    requantisation: Requantisation
    weights: NDArray[np.int16] | None = None
    """Output channel, row, column, and channel of `source`; depthwise weights have one of those."""
    gate: GateWeights | None = None
    tables: Tables | None = None
    residual: View | None = None
    pool: Requantisation | None = None

    @property
    def channelwise(self) -> bool:
        return self.opcode != Opcode.CONVOLVE

    @property
    def channels(self) -> int:
        return len(self.output.channels)


@dataclass(frozen=True, eq=False)
class Stage:
    """The passes that together write every pixel of `output`: what the scheduler orders and groups."""

    name: str
    layer: Layer
    """Whose cycles these are."""
    output: View
    passes: tuple[Pass, ...]

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        """What it reads through ImageCache."""
        views = (view for each in self.passes for view in (each.source, each.residual) if view)
        return tuple(dict.fromkeys(views))

    @cached_property
    def gates(self) -> tuple[View, ...]:
        """What it loads from memory as weights."""
        return tuple(view for each in self.passes if each.gate for view in (each.gate.vector, each.gate.complement))


@dataclass(eq=False)
class Lowered:
    stages: list[Stage] = field(default_factory=list)
    inputs: list[tuple[Port, View]] = field(default_factory=list)
    outputs: list[tuple[Port, View]] = field(default_factory=list)
    places: list[tuple[Tensor, Buffer, NDArray[np.int64]]] = field(default_factory=list)
    """Each tensor that a buffer holds, and the byte of a pixel for each of its channels."""
