"""A compiled model, and its file."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from amaranet.errors import InputError
from amaranet.files import read_bytes, write_bytes
from amaranet.firmware import records
from amaranet.firmware.file_layout import FORMAT_VERSION, HEADER, MAGIC, find_description
from amaranet.firmware.preprocessing import Preprocessing
from amaranet.firmware.segments import Blob, HostNode, HostSegment, Port, SoftmaxSegment, Tensor
from amaranet.firmware.tables import write_tables
from amaranet.hw.commands import Command, Queue, command_bytes, decode
from amaranet.hw.config import Config

SUFFIX = ".anp"
MAX_BYTES = 1 << 31
"""Of a file, and of the memory that a program runs in."""


@dataclass(frozen=True)
class Binding:
    """Where a port's tensor lies in the program's memory, in bytes. A batch's frames follow one another."""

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


@dataclass(frozen=True, eq=False)
class AcceleratorSegment:
    """One start and one interrupt."""

    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    queues: tuple[CommandList, ...]
    layers: tuple[LayerSummary, ...]
    steps: int
    """The array's steps and the words moved, added up: what a time-out is measured against."""


Segment = AcceleratorSegment | HostSegment | SoftmaxSegment


@dataclass(frozen=True, eq=False)
class Program:
    """A model compiled for one configuration. It runs in `memory_bytes` of contiguous memory, at any address.

    That memory starts with the segments' buffers; `image`, the parameters and commands, goes at `image_offset`.
    """

    name: str
    config: Config
    inputs: tuple[Blob, ...]
    outputs: tuple[Blob, ...]
    segments: tuple[Segment, ...] = field(repr=False)
    image_offset: int = field(repr=False)
    image: bytes = field(repr=False)
    graphs: bytes = field(repr=False)
    """The accelerator segments' quantised graphs, for the NumPy reference. A board has no need of them."""
    batch: int = 1
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    task: str = "classify"
    labels: tuple[str, ...] = field(default=(), repr=False)
    note: str = ""

    @property
    def memory_bytes(self) -> int:
        return self.image_offset + len(self.image)

    def command(self, segment: AcceleratorSegment, queue: Queue, index: int) -> Command:
        start = segment.queues[queue].offset - self.image_offset + index * command_bytes(queue)
        return decode(queue, self.image[start : start + command_bytes(queue)])

    def commands(self, segment: AcceleratorSegment) -> list[list[Command]]:
        return [[self.command(segment, q, index) for index in range(len(segment.queues[q].layers))] for q in Queue]

    def to_bytes(self) -> bytes:
        description, places = records.dump_with_places(self)
        body = write_tables(self, len(description), places) + description
        return HEADER.pack(MAGIC, FORMAT_VERSION, zlib.crc32(body), len(body)) + body

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole file, or leaves what was there."""
        write_bytes(Path(path), self.to_bytes())


_CLASSES = (
    *(Program, AcceleratorSegment, Binding, CommandList, LayerSummary, Config, Preprocessing),
    *(Blob, HostNode, HostSegment, Port, SoftmaxSegment, Tensor),
)


def load_program(path: str | os.PathLike[str]) -> Program:
    content = read_bytes(Path(path), most_bytes=MAX_BYTES)
    try:
        return _parse(content)
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _parse(content: bytes) -> Program:
    if not MAGIC.startswith(content[: len(MAGIC)]):
        raise ValueError("not an Amaranet program")
    if len(content) < HEADER.size:
        raise ValueError("truncated within its header")
    _, version, checksum, length = HEADER.unpack_from(content)
    body = memoryview(content)[HEADER.size :]
    if version != FORMAT_VERSION:
        raise ValueError(f"has format version {version}, and this Amaranet reads up to {FORMAT_VERSION}")
    if len(body) < length:
        raise ValueError(f"truncated: it has {len(content):,} of its {HEADER.size + length:,} bytes")
    if zlib.crc32(body) != checksum:
        raise ValueError("corrupt: its checksum is wrong")
    try:
        program = records.load(find_description(content), _CLASSES)
    except ValueError as error:
        raise ValueError(f"malformed ({error})") from None
    if not isinstance(program, Program) or program.memory_bytes > MAX_BYTES:
        raise ValueError("malformed (it holds no usable program)")
    return program
