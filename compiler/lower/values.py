"""Where each tensor's channels lie. Concatenation, slicing and shuffling change this, and move nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amaranet.compiler import graph
from amaranet.compiler.lower.fusion import Chain
from amaranet.compiler.lower.passes import Buffer, View, round_up
from amaranet.firmware.segments import Tensor


@dataclass(frozen=True, eq=False)
class Value:
    """Channel `c` is byte `positions[c]` of each pixel. A convolution can read any such order, through its weights."""

    buffer: Buffer
    positions: NDArray[np.int64]

    @classmethod
    def of(cls, view: View) -> "Value":
        return cls(view.buffer, np.array(view.channels))

    def select(self, channels: NDArray[np.int64] | slice) -> "Value":
        return Value(self.buffer, self.positions[channels])

    def span(self, word: int) -> View:
        return View(self.buffer, range(int(self.positions.min()) // word * word, int(self.positions.max()) + 1))

    def is_plain(self, word: int) -> bool:
        return np.array_equal(self.positions, self.span(word).channels)


def new_view(name: str, shape: Sequence[int], word: int) -> View:
    return View(Buffer(name, shape[0], shape[1], round_up(shape[2], word)), range(shape[2]))


class ConcatPlaces:
    """Gives each input of a concatenation a slot in the joined buffer, which starts on a word.

    `homes` has the slots that their tensors can be computed straight into; the others need a copy.
    """

    def __init__(self, chains: Sequence[Chain], word: int) -> None:
        computed = {chain.output for chain in chains if not isinstance(chain.head, graph.SelectChannels)}
        concats = [chain.head for chain in chains if isinstance(chain.head, graph.Concat)]
        widths: dict[Tensor, int] = {}

        def width(tensor: Tensor) -> int:
            return widths.get(tensor, round_up(tensor.shape[2], word))

        for concat in concats:
            widths[concat.output] = sum(map(width, concat.inputs))

        self.homes: dict[Tensor, View] = {}
        self.slots: dict[Tensor, list[View]] = {}
        # Outermost first, so that a concatenation within another lies in the same buffer.
        for concat in reversed(concats):
            joined = concat.output
            whole = self.homes.get(joined) or new_view(joined.name, (*joined.shape[:2], width(joined)), word)
            start, self.slots[joined] = whole.channels.start, []
            for tensor in concat.inputs:
                slot = View(whole.buffer, range(start, start + tensor.shape[2]))
                self.slots[joined].append(slot)
                if tensor in computed:
                    self.homes.setdefault(tensor, slot)
                start += width(tensor)
