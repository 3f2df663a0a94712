"""What the handlers of each operator work with."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from amaranet.compiler.network import Network, Node
from amaranet.compiler.partition.arithmetic import CODES, Grid, LiteRt, Onnx
from amaranet.compiler.partition.builder import Builder
from amaranet.compiler.partition.layout import Arrangement
from amaranet.compiler.partition.rules import Refusal, Rule, require
from amaranet.compiler.partition.views import Entry, Leaving, Pending, State, View, positions
from amaranet.firmware.ports import from_codes
from amaranet.firmware.segments import Tensor


class Context:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.arithmetic = LiteRt() if network.litert else Onnx()
        self.builder = Builder()
        self.states: dict[str, State | Leaving] = {}
        """The values that the accelerator could compute."""
        self.refusals: dict[Node, Rule] = {}

    def state(self, name: str) -> State:
        """A value that the accelerator does not compute comes in from the host."""
        require(name not in self.network.constants, Rule.CONSTANT_PARAMETERS)
        if isinstance(state := self.states.get(name), View | Pending):
            return state
        dtype = self.network.blobs[name].dtype
        if dtype in ("int8", "uint8"):
            return self._entering(name, None, from_codes(CODES, 1.0, 0, dtype))
        require(dtype.startswith("float"), Rule.QUANTISED)
        return Pending(lambda grid: self._entering(name, grid, CODES))

    def view(self, name: str) -> View:
        """A value that lies on a grid."""
        state = self.state(name)
        if isinstance(state, Pending) or state.grid is None:
            raise Refusal(Rule.QUANTISED)
        return state

    def constant(self, name: str) -> np.ndarray:
        require(name in self.network.constants, Rule.CONSTANT_PARAMETERS)
        return self.network.constants[name]

    def on_grid(self, state: State, grid: Grid) -> View:
        """A real value as int8 codes."""
        if isinstance(state, Pending):
            return state.finish(grid)
        return replace(state, table=self.arithmetic.quantise(state.table, state.grid, grid), grid=grid)

    def pending(self, node: Node, finish: Callable[[Grid], View]) -> Pending:
        @cache
        def once(grid: Grid) -> View:
            try:
                return finish(grid)
            except Refusal as refusal:
                self.refusals.setdefault(node, refusal.rule)
                raise

        return Pending(once)

    def as_map(self, name: str, view: View, axes: Sequence[int], sizes: Sequence[tuple[int, int]] = ()) -> "Mapped":
        """The input of a heavy operator, with channels on one of `axes`, and with one of `sizes` if any are given.

        What the accelerator cannot rearrange goes by way of the host.
        """
        assert view.grid
        through_host = replace(self._entering(name, view.grid, CODES), unsigned=view.unsigned, trail=view.trail[-1:])
        for candidate in (view, through_host):
            try:
                arrangement = self.builder.arrange([candidate], axes, sizes)
                return self.builder.tensor(candidate, arrangement.to_map(candidate.index)), arrangement
            except Refusal:
                continue
        raise Refusal(Rule.LAYOUT)

    def return_from_host(self, name: str, like: str) -> None:
        """Notes that the host makes a value on the same grid as another."""
        source = self.states.get(like)
        if isinstance(source, View) and source.grid:
            table = from_codes(CODES, *source.grid, source.table.dtype)
            self.states[name] = replace(self._entering(name, source.grid, table), unsigned=source.unsigned)

    def _entering(self, name: str, grid: Grid | None, table: np.ndarray) -> View:
        blob = self.network.blobs[name]
        origin = Node(name, "Input", (), (name,))
        return View(Entry(blob, grid), positions(blob.item_shape), table, grid, (origin,), blob.dtype == "uint8")


Mapped = tuple[Tensor, Arrangement]
