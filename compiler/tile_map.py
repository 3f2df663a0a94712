"""Which values each of a segment's commands moves or computes. The bench and the debugger read it; no driver does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amaranet.compiler.graph import Subgraph
from amaranet.compiler.lower.fusion import find_chains
from amaranet.compiler.lower.passes import Buffer, Lowered
from amaranet.errors import InputError
from amaranet.firmware import records
from amaranet.hw.commands import Queue

STACKED = -1
"""As a place's frame: its rows count on through the frames, one below another."""
_COLUMNS = 11


class Place(NamedTuple):
    """Some of one frame of a buffer. `channels` counts the bytes of a pixel."""

    buffer: Buffer
    frame: int
    rows: range
    columns: range
    channels: range


class Point(Enum):
    """Where a tensor's values can be seen."""

    BUFFER = auto()
    TABLES = auto()
    """Only on their way into the tables, for the buffer."""
    GPOOL = auto()
    """Only on their way into GPoolCache."""


@dataclass(frozen=True, eq=False)
class Resident:
    """Channel `c` of a tensor is byte `positions[c]` of each of a buffer's pixels."""

    tensor: str
    point: Point
    buffer: Buffer
    positions: NDArray[np.int64]


@dataclass(frozen=True)
class Region:
    """A buffer's bytes in the program's memory."""

    offset: int
    size: int
    is_input: bool


class TileMap:
    def __init__(self, content: bytes) -> None:
        try:
            self._buffers, self._tiles, residents, self.regions = records.load(content, (Buffer, Point, Region))
            self.residents = [Resident(name, point, self._buffers[i], where) for name, point, i, where in residents]
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"the program's map of tiles is malformed ({error}); compile it again") from None

    def place(self, queue: Queue, index: int) -> Place | None:
        """What a transfer moves, or a compute command's outputs before any pooling. Parameters have none."""
        buffer, frame, *limits = self._tiles[queue][index].tolist()
        if buffer < 0:
            return None
        return Place(self._buffers[buffer], frame, range(*limits[:3]), range(*limits[3:6]), range(*limits[6:]))


def dump_tile_map(
    subgraph: Subgraph,
    lowered: Lowered,
    places: Sequence[Sequence[Place | None]],
    addresses: Mapping[Buffer, int],
    word: int,
    frames: int,
) -> bytes:
    numbers: dict[Buffer, int] = {}

    def number(buffer: Buffer) -> int:
        return numbers.setdefault(buffer, len(numbers))

    def row(place: Place | None) -> list[int]:
        if place is None:
            return [-1] * _COLUMNS
        spans = (place.rows, place.columns, place.channels)
        short = place.buffer.frames_of
        return [
            number(short or place.buffer),
            STACKED if short else place.frame,
            *(n for span in spans for n in (span.start, span.stop, span.step)),
        ]

    tiles = [np.array([row(place) for place in queue], np.int64).reshape(-1, _COLUMNS) for queue in places]
    residents = [
        (each.tensor, each.point, number(each.buffer), each.positions) for each in _residents(subgraph, lowered)
    ]
    inputs = {view.buffer for _, view in lowered.inputs}
    regions = [
        Region(address * word, frames * buffer.height * buffer.row_words(word) * word, buffer in inputs)
        for buffer, address in addresses.items()
    ]
    return records.dump([list(numbers), tiles, residents, regions])


def _residents(subgraph: Subgraph, lowered: Lowered) -> Iterator[Resident]:
    """A tensor comes before those that only rename its bytes, as a concatenation does."""
    known = {port.tensor for port in subgraph.inputs} | {layer.output for layer in subgraph.layers}
    homes = {tensor: (buffer, positions) for tensor, buffer, positions in reversed(lowered.places)}
    for tensor, buffer, positions in lowered.places:
        if tensor in known:
            yield Resident(tensor.name, Point.BUFFER, buffer, positions)
    for chain in find_chains(subgraph):
        if chain.add or chain.table is not None:
            yield Resident((chain.head.output if chain.head else chain.source).name, Point.TABLES, *homes[chain.output])
        if chain.pool:
            yield Resident(chain.pool.inputs[0].name, Point.GPOOL, *homes[chain.output])
