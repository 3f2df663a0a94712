"""Writes a program's binary tables, which let the C driver run it without reading JSON."""

import math
import struct
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from amaranet.errors import InputError
from amaranet.firmware.file_layout import (
    ALIGNMENT,
    HEADER,
    BlobRow,
    Kind,
    PortRow,
    Root,
    SegmentRow,
    Span,
    Type,
    pack_row,
)
from amaranet.firmware.segments import Blob, HostSegment, SoftmaxSegment
from amaranet.hw.config import IDENTITY
from amaranet.hw.registers import COMMAND_SET_VERSION

if TYPE_CHECKING:
    from amaranet.firmware.program import Binding, Program, Segment

_HIGHEST_WORD = (1 << 32) - 1


def write_tables(program: "Program", description_bytes: int, places: Mapping[bytes, int]) -> bytes:
    """All that lies between the header and the description. `places` says where that holds each run of bytes."""
    # The tables point into the description, which follows them, so a first pass finds their length.
    length = len(_Writer(program, Span(0, description_bytes), places).content())
    return _Writer(program, Span(HEADER.size + length, description_bytes), places).content()


class _Writer:
    def __init__(self, program: "Program", description: Span, places: Mapping[bytes, int]) -> None:
        self._program, self._description, self._places = program, description, places
        self._content = bytearray(pack_row(Root()))
        self._indices: dict[str, int] = {}
        self._blobs: list[BlobRow] = []
        self._workspace_bytes = 0

    def content(self) -> bytes:
        program, preprocessing = self._program, self._program.preprocessing
        inputs = self._words([self._index(blob) for blob in program.inputs])
        outputs = self._words([self._index(blob) for blob in program.outputs])
        segments = self._table([self._segment(segment) for segment in program.segments])
        root = Root(
            description=self._description,
            name=self._text(program.name),
            hardware=(COMMAND_SET_VERSION, *(getattr(program.config, name) for name in IDENTITY)),
            batch=program.batch,
            image=self._shared(program.image),
            image_offset=program.image_offset,
            frame_workspace_bytes=self._workspace_bytes,
            blobs=self._table(self._blobs),
            inputs=inputs,
            outputs=outputs,
            segments=segments,
            labels=self._table([self._text(label) for label in program.labels]),
            mean=(preprocessing.mean * 3)[:3],
            std=(preprocessing.std * 3)[:3],
            bgr=preprocessing.bgr,
        )
        packed = pack_row(root)
        return packed + self._content[len(packed) :] + bytes(-len(self._content) % ALIGNMENT)

    def _segment(self, segment: "Segment") -> SegmentRow:
        if isinstance(segment, HostSegment):
            inputs, outputs = self._plain_ports(segment.inputs), self._plain_ports(segment.outputs)
            return SegmentRow(Kind.HOST, inputs, outputs, model=self._shared(segment.model))
        if isinstance(segment, SoftmaxSegment):
            length, *inner = segment.input.shape[segment.axis :]
            result = PortRow(self._index(segment.output), segment.scale or 0, segment.zero_point)
            inputs, outputs = self._plain_ports([segment.input]), self._table([result])
            return SegmentRow(Kind.SOFTMAX, inputs, outputs, axis_length=length, axis_stride=math.prod(inner))
        return SegmentRow(
            Kind.ACCELERATOR,
            self._table([self._port(binding) for binding in segment.inputs]),
            self._table([self._port(binding) for binding in segment.outputs]),
            queue_offsets=tuple(queue.offset for queue in segment.queues),
            queue_lengths=tuple(len(queue.layers) for queue in segment.queues),
            steps=min(segment.steps, _HIGHEST_WORD),
        )

    def _plain_ports(self, blobs: Iterable[Blob]) -> Span:
        return self._table([PortRow(self._index(blob)) for blob in blobs])

    def _port(self, binding: "Binding") -> PortRow:
        port, tensor = binding.port, binding.port.tensor
        place = binding.offset, binding.row_bytes, binding.pixel_bytes, binding.channel
        return PortRow(self._index(port.blob), tensor.scale, tensor.zero_point, tensor.shape, port.axes, *place)

    def _index(self, blob: Blob) -> int:
        if blob.name not in self._indices:
            kind = Type.__members__.get(blob.dtype.upper(), Type.OTHER)
            fixed = kind != Type.OTHER and all(size >= 0 for size in blob.shape)
            size = math.prod(blob.shape) * np.dtype(blob.dtype).itemsize if fixed else 0
            offset, self._workspace_bytes = self._workspace_bytes, self._workspace_bytes + size + -size % ALIGNMENT
            if self._workspace_bytes * self._program.batch > _HIGHEST_WORD:
                raise InputError(f"with '{blob.name}', the values that pass between segments take more than 4 GiB")
            self._indices[blob.name] = len(self._blobs)
            self._blobs.append(BlobRow(self._text(blob.name), kind, self._words(blob.shape), size, offset))
        return self._indices[blob.name]

    def _shared(self, content: bytes) -> Span:
        return Span(self._description.offset + self._places[content], len(content))

    def _table(self, rows: Iterable[object]) -> Span:
        packed = [pack_row(row) for row in rows]
        return self._append(b"".join(packed), len(packed))

    def _words(self, values: Iterable[int]) -> Span:
        packed = [struct.pack("<i", value) for value in values]
        return self._append(b"".join(packed), len(packed))

    def _text(self, text: str) -> Span:
        encoded = text.encode(errors="replace")
        return self._append(encoded + b"\0", len(encoded))

    def _append(self, content: bytes, count: int) -> Span:
        span = Span(HEADER.size + len(self._content), count)
        self._content += content + bytes(-len(content) % 4)
        return span
