"""From the quantised graph to a program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from amaranet.compiler.emit.groups import emit_groups
from amaranet.compiler.emit.memory_plan import plan_memory
from amaranet.compiler.emit.parameters import Pool
from amaranet.compiler.emit.stream import CommandStream
from amaranet.compiler.graph import Graph, Subgraph
from amaranet.compiler.graph_file import dump_subgraphs
from amaranet.compiler.lower.lowering import lower
from amaranet.compiler.lower.passes import Buffer, Lowered, View, round_up
from amaranet.compiler.prediction import effort
from amaranet.compiler.schedule.choices import Group, Tiled
from amaranet.compiler.schedule.costs import Goal
from amaranet.compiler.schedule.readers import Readers
from amaranet.compiler.schedule.search import choose_groups
from amaranet.compiler.schedule.strips import StripPlan
from amaranet.errors import InputError
from amaranet.firmware.program import (
    MAX_BYTES,
    AcceleratorSegment,
    Binding,
    CommandList,
    LayerSummary,
    Program,
    Segment,
)
from amaranet.firmware.segments import Port
from amaranet.hw.commands import encode
from amaranet.hw.registers import WINDOW_ALIGNMENT

Scheduler = Callable[[Lowered, Goal], Sequence[Group]]
"""It is called for each accelerator segment in turn."""


@dataclass(frozen=True)
class _Planned:
    subgraph: Subgraph
    lowered: Lowered
    groups: list[Tiled | StripPlan]
    addresses: dict[Buffer, int]
    words: int


def build_program(graph: Graph, name: str, goal: Goal, scheduler: Scheduler = choose_groups) -> Program:
    """Segments share the buffers' memory, since each one's outputs are read before the next starts."""
    word = goal.config.bus_bytes
    plans = {segment: _plan(segment, goal, scheduler) for segment in graph.segments if isinstance(segment, Subgraph)}
    image_offset = round_up(max((plan.words for plan in plans.values()), default=0) * word, WINDOW_ALIGNMENT)
    _check_size(image_offset)
    pool = Pool(image_offset // word, word)
    streams = {segment: _emit(plan, pool, goal) for segment, plan in plans.items()}

    image = bytearray(pool.content())
    segments: list[Segment] = []
    for segment in graph.segments:
        if isinstance(segment, Subgraph):
            queues = _append_commands(segment, streams[segment], image, image_offset)
            segments.append(_describe(plans[segment], queues, streams[segment], goal))
        else:
            segments.append(segment)
    image += bytes(-len(image) % WINDOW_ALIGNMENT)
    _check_size(image_offset + len(image))
    return Program(
        name=name,
        config=goal.config,
        inputs=graph.inputs,
        outputs=graph.outputs,
        segments=tuple(segments),
        image_offset=image_offset,
        image=bytes(image),
        graphs=dump_subgraphs(graph),
        batch=goal.batch,
    )


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the program needs {size:,} bytes of memory, and the limit is {MAX_BYTES:,}")


def _plan(subgraph: Subgraph, goal: Goal, scheduler: Scheduler) -> _Planned:
    lowered = lower(subgraph, goal.config)
    readers = Readers(lowered)
    groups = [g if isinstance(g, Tiled) else StripPlan(g, readers, goal) for g in scheduler(lowered, goal)]
    return _Planned(subgraph, lowered, groups, *plan_memory(lowered, groups, goal))


def _emit(plan: _Planned, pool: Pool, goal: Goal) -> CommandStream:
    # Fusion may have rewritten a layer, but keeps its name.
    indices = {layer.name: index for index, layer in enumerate(plan.subgraph.layers)}
    owners = {stage: indices[stage.layer.name] for stage in plan.lowered.stages}
    return emit_groups(plan.groups, plan.addresses, plan.words, pool, owners, goal)


def _append_commands(
    subgraph: Subgraph, stream: CommandStream, image: bytearray, image_offset: int
) -> tuple[CommandList, ...]:
    queues = []
    for commands, owners in zip(stream.commands, stream.owners, strict=True):
        image += bytes(-len(image) % WINDOW_ALIGNMENT)
        queues.append(CommandList(image_offset + len(image), np.array(owners, np.int32)))
        for command, owner in zip(commands, owners, strict=True):
            try:
                image += encode(command)
            except OverflowError as error:
                raise InputError(f"{subgraph.layers[owner].name!r} is beyond the commands' range: {error}") from None
    return tuple(queues)


def _describe(plan: _Planned, queues: tuple[CommandList, ...], stream: CommandStream, goal: Goal) -> AcceleratorSegment:
    def bind(ports: list[tuple[Port, View]]) -> tuple[Binding, ...]:
        return tuple(_bind(port, view, plan.addresses, goal.config.bus_bytes) for port, view in ports)

    return AcceleratorSegment(
        inputs=bind(plan.lowered.inputs),
        outputs=bind(plan.lowered.outputs),
        queues=queues,
        layers=tuple(LayerSummary(each.name, each.op, each.output.shape, each.macs) for each in plan.subgraph.layers),
        steps=sum(effort(command) for commands in stream.commands for command in commands),
    )


def _bind(port: Port, view: View, addresses: Mapping[Buffer, int], word: int) -> Binding:
    buffer = view.buffer
    return Binding(
        port, addresses[buffer] * word, buffer.pixel_bytes, buffer.row_words(word) * word, view.channels.start
    )
