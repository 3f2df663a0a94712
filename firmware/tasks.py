"""The segments that the accelerator runs. An item is a frame, a region, or one step of one sequence."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from amaranet.firmware.cell import Cell
from amaranet.firmware.segments import Blob, Kind, Port


@dataclass(frozen=True)
class Binding:
    """Where a port's tensor lies in the program's memory, in bytes. A task's items follow one another."""

    port: Port
    offset: int
    pixel_bytes: int
    row_bytes: int
    channel: int = 0
    """The byte of a pixel that has the tensor's first channel."""

    @property
    def frame_bytes(self) -> int:
        return self.port.tensor.shape[0] * self.row_bytes


@dataclass(frozen=True, eq=False)
class CommandList:
    offset: int
    layers: NDArray[np.int32]
    """For each command, the index of the layer that it works for."""


@dataclass(frozen=True)
class LayerSummary:
    name: str
    op: str
    shape: tuple[int, int, int]
    macs: int
    """For one item."""


@dataclass(frozen=True, eq=False)
class Task:
    """One start and one interrupt, which take `items` through the segment."""

    items: int
    fewest: int
    """With fewer items than this waiting, smaller tasks are quicker."""
    steps: int
    """The array's steps and the words moved, added up: what a time-out is measured against."""
    cores: tuple[tuple[CommandList, ...], ...]
    """Each core's queues."""
    tile_map: bytes = field(default=b"", repr=False)
    """For the bench and the debugger, as compiler/tile_map.py writes it. A board has no need of it."""


@dataclass(frozen=True, eq=False)
class AcceleratorSegment:
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    tasks: tuple[Task, ...]
    """From the smallest. They share their weights and buffers."""
    layers: tuple[LayerSummary, ...]
    cell: Cell | None = None

    @property
    def kind(self) -> Kind:
        return "recurrent" if self.cell else "roi" if self.inputs and self.inputs[0].port.blob.per_region else "cnn"

    @property
    def input_blobs(self) -> tuple[Blob, ...]:
        return self.cell.input_blobs if self.cell else tuple(dict.fromkeys(each.port.blob for each in self.inputs))

    @property
    def output_blobs(self) -> tuple[Blob, ...]:
        return self.cell.output_blobs if self.cell else tuple(each.port.blob for each in self.outputs)

    def task_for(self, items: int) -> Task:
        """The task to start when this many items are waiting."""
        return next((task for task in reversed(self.tasks) if task.fewest <= items), self.tasks[0])

    def portions(self, items: int) -> list[range]:
        """The items of each start."""
        portions, done = [], 0
        while done < items:
            portions.append(range(done, done := min(done + self.task_for(items - done).items, items)))
        return portions
