"""Turns a subgraph's chains into stages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from amaranet.compiler import graph
from amaranet.compiler.graph import Layer, Subgraph, Window
from amaranet.compiler.lower import windows
from amaranet.compiler.lower.fusion import Chain, find_chains
from amaranet.compiler.lower.max_pools import gather_taps, max_pool_steps, spans_too_much
from amaranet.compiler.lower.passes import Buffer, GateWeights, Lowered, Pass, Stage, View
from amaranet.compiler.lower.tables import IDENTITY, add_tables, lookup_tables, prelu_tables
from amaranet.compiler.lower.values import ConcatPlaces, Value, new_view
from amaranet.compiler.lower.windows import POINT, UNCHANGED, all_pixels, max_pass, with_offset
from amaranet.firmware.segments import Tensor
from amaranet.hw.commands import Opcode
from amaranet.hw.config import Config


def lower(subgraph: Subgraph, config: Config) -> Lowered:
    return _Lowering(subgraph, config).result


class _Lowering:
    def __init__(self, subgraph: Subgraph, config: Config) -> None:
        self.result = Lowered()
        self._config, self._word = config, config.bus_bytes
        self._values: dict[Tensor, Value] = {}
        self._plain: dict[Tensor, View] = {}
        self._names: Counter[str] = Counter()
        chains = find_chains(subgraph)
        self._places = ConcatPlaces(chains, self._word)

        for port in subgraph.inputs:
            if port.tensor not in self._values:
                view = self._input_view(port.tensor, subgraph)
                self._values[port.tensor] = Value.of(view)
                self.result.inputs.append((port, view))
        for chain in chains:
            self._layer = chain.layer
            self._values[chain.output] = self._lower_chain(chain)
        makers = {layer.output: layer for layer in subgraph.layers}
        for port in subgraph.outputs:
            if port.tensor in makers:
                self._layer = makers[port.tensor]
            self.result.outputs.append((port, self._view(port.tensor)))
        held = [*self._values.items(), *((tensor, Value.of(view)) for tensor, view in self._plain.items())]
        self.result.places = [(tensor, value.buffer, value.positions) for tensor, value in held]

    def _input_view(self, tensor: Tensor, subgraph: Subgraph) -> View:
        """A few-channel input that only convolutions read is packed, so that a kernel row fills the input lanes."""
        readers = [layer for layer in subgraph.layers if tensor in layer.inputs]
        convolved = all(isinstance(layer, graph.Conv) and layer.groups == 1 for layer in readers)
        passed_on = any(port.tensor == tensor for port in subgraph.outputs)
        if convolved and not passed_on and tensor.shape[2] < self._config.input_lanes:
            return View(Buffer(tensor.name, *tensor.shape), range(tensor.shape[2]))
        return new_view(tensor.name, tensor.shape, self._word)

    def _lower_chain(self, chain: Chain) -> Value:
        head = chain.head
        if isinstance(head, graph.SelectChannels):
            return self._values[chain.source].select(np.array(head.channels))
        if isinstance(head, graph.Concat):
            return self._concatenate(head)
        output = self._places.homes.get(chain.output) or new_view(chain.output.name, chain.output.shape, self._word)
        passes = list(self._head_passes(chain, output))
        self._add_stage(output, [self._fuse(chain, each, output) for each in passes])
        return Value.of(output)

    def _concatenate(self, concat: graph.Concat) -> Value:
        slots, positions = self._places.slots[concat.output], []
        for tensor, slot in zip(concat.inputs, slots, strict=True):
            value = self._values[tensor]
            if self._places.homes.get(tensor) != slot:
                self._add_stage(slot, windows.gather_passes(value, slot, self._config), "copy")
                value = Value.of(slot)
            positions.append(value.positions)
        return Value(slots[0].buffer, np.concatenate(positions))

    def _fuse(self, chain: Chain, each: Pass, output: View) -> Pass:
        if chain.add:
            residual = self._view(chain.add.inputs[1 - chain.streamed])
            first = each.output.channels.start - output.channels.start
            tables = add_tables(chain.add, chain.streamed, IDENTITY if chain.table is None else chain.table)
            each = replace(each, tables=tables, residual=residual.part(range(first, first + each.channels)))
        elif chain.table is not None:
            each = replace(each, tables=lookup_tables(chain.table))
        if chain.pool:
            zero_points = chain.pool.inputs[0].zero_point * len(each.rows) * len(each.columns)
            first = each.output.channels.start - output.channels.start
            rule = windows.channels_of(
                chain.pool.requantisation, len(output.channels), range(first, first + each.channels)
            )
            each = replace(each, pool=with_offset(rule, -zero_points))
        return each

    def _head_passes(self, chain: Chain, output: View) -> Iterable[Pass]:
        head, source = chain.head, chain.source
        pixels = all_pixels((head.output if head else source).shape)
        match head:
            case None:
                return [max_pass(self._view(source), output, pixels)]
            case graph.Conv():
                return self._convolve(head, [(head.weights, head.window, pixels)], output)
            case graph.TransposedConv():
                return self._convolve(head, windows.transposed_phases(head), output)
            case graph.MaxPool():
                return [self._max_pool(head, output)]
            case graph.AveragePool():
                return windows.average_passes(head, self._view(source), output)
            case graph.Subsample():
                window = Window((1, 1), head.step, padding=(-head.start[0], -head.start[1]))
                return [max_pass(self._view(source), output, pixels, window)]
            case graph.Upsample():
                return self._upsample(head, output)
            case graph.Gate():
                return [self._gate(head, output)]
            case graph.PRelu():
                return [self._prelu(head, output)]
        raise TypeError(f"no lowering for {type(head).__name__}")

    def _convolve(
        self, layer: graph.Conv | graph.TransposedConv, phases: Iterable[tuple], output: View
    ) -> Iterator[Pass]:
        (tensor,), rule = layer.inputs, layer.requantisation
        value, zero_point = self._values[tensor], tensor.zero_point
        if windows.is_depthwise(layer):
            repeats = len(layer.weights) // layer.groups
            source = self._gather(tensor.name, value.select(np.arange(len(layer.weights)) // repeats))
            for weights, window, pixels in phases:
                yield windows.weighted_pass(Opcode.DEPTHWISE, source, zero_point, weights, window, rule, output, pixels)
            return
        if len(np.unique(value.positions)) < len(value.positions):
            # Two weights for one byte might not fit in one.
            value = Value.of(self._view(tensor))
        for weights, window, pixels in phases:
            yield from windows.dense_passes(
                value, zero_point, weights, layer.groups, window, rule, output, pixels, self._config
            )

    def _max_pool(self, layer: graph.MaxPool, output: View) -> Pass:
        source = self._view(layer.inputs[0])
        *earlier, (window, size) = max_pool_steps(layer, self._config)
        for step, (step_window, step_size) in enumerate(earlier):
            partial = new_view(f"{layer.output.name}/part{step}", (*step_size, len(source.channels)), self._word)
            source = self._add_stage(partial, [self._pool_step(source, partial, step_window, step_size)], "part")
        return self._pool_step(source, output, window, size)

    def _pool_step(self, source: View, output: View, window: Window, size: tuple[int, int]) -> Pass:
        if spans_too_much(window, self._config):
            shape = (size[0] * window.kernel[0], size[1] * window.kernel[1], len(source.channels))
            taps = new_view(f"{output.buffer.name}/taps", shape, self._word)
            source = self._add_stage(taps, gather_taps(source, window, taps), "taps")
            window = Window(window.kernel, stride=window.kernel)
        return max_pass(source, output, all_pixels(size), window)

    def _upsample(self, layer: graph.Upsample, output: View) -> list[Pass]:
        source, (rows, columns) = self._view(layer.inputs[0]), layer.factor
        if rows * columns > 2 * (rows + columns):
            shape = (source.buffer.height, *layer.output.shape[1:])
            wide = new_view(f"{layer.output.name}/wide", shape, self._word)
            source, columns = self._add_stage(wide, windows.repeat_passes(source, wide, (1, columns)), "columns"), 1
        return windows.repeat_passes(source, output, (rows, columns))

    def _gate(self, layer: graph.Gate, output: View) -> Pass:
        """`(x - z) * g` is `x * g + z * -g`: the window's second row reads as padding, which is `z`."""
        data, gate = layer.inputs
        vector, complement = self._view(gate), new_view(f"{gate.name}/complement", gate.shape, self._word)
        invert = replace(max_pass(vector, complement, all_pixels(gate.shape)), tables=lookup_tables(~IDENTITY))
        self._add_stage(complement, [invert], "complement")
        return Pass(
            Opcode.DEPTHWISE,
            self._view(data),
            POINT,
            data.zero_point,
            output,
            *all_pixels(data.shape),
            layer.requantisation,
            np.zeros((data.shape[2], 1, 1, 1), np.int16),
            GateWeights(vector, complement, gate.zero_point),
        )

    def _prelu(self, layer: graph.PRelu, output: View) -> Pass:
        (tensor,) = layer.inputs
        source, pixels = self._view(tensor), all_pixels(tensor.shape)
        negative = new_view(f"{layer.output.name}/negative", tensor.shape, self._word)
        clamp = replace(max_pass(source, negative, pixels), requantisation=replace(UNCHANGED, high=tensor.zero_point))
        self._add_stage(negative, [clamp], "negative")
        rule = replace(with_offset(layer.negative, -tensor.zero_point), low=-128, high=127)
        return replace(
            max_pass(negative, output, pixels), requantisation=rule, tables=prelu_tables(layer), residual=source
        )

    def _view(self, tensor: Tensor) -> View:
        """The tensor with its channels in order."""
        if tensor not in self._plain:
            self._plain[tensor] = self._gather(tensor.name, self._values[tensor])
        return self._plain[tensor]

    def _gather(self, name: str, value: Value) -> View:
        if value.is_plain(self._word):
            return value.span(self._word)
        view = new_view(f"{name}/gathered", (value.buffer.height, value.buffer.width, len(value.positions)), self._word)
        return self._add_stage(view, windows.gather_passes(value, view, self._config), "gather")

    def _add_stage(self, output: View, passes: Iterable[Pass], role: str = "") -> View:
        layer: Layer = self._layer
        name = f"{layer.name}/{role}" if role else layer.name
        self._names[name] += 1
        name = name if self._names[name] == 1 else f"{name}#{self._names[name]}"
        self.result.stages.append(Stage(name, layer, output, tuple(passes)))
        return output
