"""What the host needs to take a recurrent layer through its time steps."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from amaranet.firmware.segments import Blob

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
"""In ONNX's order: input, output, forget and cell; update, reset and hidden."""


@dataclass(frozen=True)
class Activation:
    name: Literal["Sigmoid", "Tanh", "Relu", "HardSigmoid"]
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True, eq=False)
class Cell:
    """ONNX's LSTM, GRU or RNN, for T steps of N sequences in D directions, with H values of state and G gates.

    The inputs have been multiplied by their weights already. At each step the accelerator multiplies the state by its
    own, in S slices. The host scales each slice to a length of `longest_slice`, so that no product can saturate.
    """

    op: Literal["LSTM", "GRU", "RNN"]
    products: Blob
    """T x N x DGH."""
    lengths: Blob | None
    initial: tuple[Blob | None, Blob | None]
    """The hidden state and an LSTM's cell state, D x N x H."""
    results: tuple[Blob | None, Blob | None, Blob | None]
    """Every hidden state, T x D x N x H; the last one; and the last cell state."""
    backwards: tuple[bool, ...]
    activations: tuple[tuple[Activation, ...], ...]
    """By direction."""
    gains: NDArray[np.float32]
    """D x S x GH: what a step of each of the accelerator's outputs is worth."""
    biases: NDArray[np.float32]
    """2 x D x GH: the inputs', then the state's."""
    peepholes: NDArray[np.float32]
    """D x 3 x H."""
    default_state: NDArray[np.float32]
    """2 x D x N x H, for what `initial` does not give."""
    clip: float | None = None
    input_forget: bool = False
    linear_before_reset: bool = False

    @property
    def input_blobs(self) -> tuple[Blob, ...]:
        return tuple(filter(None, (self.products, self.lengths, *self.initial)))

    @property
    def output_blobs(self) -> tuple[Blob, ...]:
        return tuple(filter(None, self.results))

    @property
    def size(self) -> int:
        return self.default_state.shape[3]

    @property
    def slice_size(self) -> int:
        return -(-self.size // self.gains.shape[1])

    @property
    def rounds(self) -> int:
        """A GRU that resets its state before multiplying it needs the accelerator twice in a step."""
        return 2 if self.op == "GRU" and not self.linear_before_reset else 1


def longest_slice(size: int) -> float:
    """In int8 steps. Bell-shaped values of this length just about fill the int8 range."""
    return float(np.float32(max(127, 45 * math.sqrt(size))))
