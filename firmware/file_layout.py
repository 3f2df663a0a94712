"""The program file's header and binary tables, defined once: the C driver's declarations are generated from here.

A table's row is a run of little-endian 32-bit words. Offsets count bytes from the start of the file.
"""

# Every default here is frozen.
# ruff: noqa: RUF009

import struct
from dataclasses import dataclass, field, fields, is_dataclass
from enum import IntEnum
from typing import Any

from amaranet.hw.commands import Queue
from amaranet.hw.config import IDENTITY

MAGIC = b"\x89ANP\r\n\x1a\n"
FORMAT_VERSION = 1
HEADER = struct.Struct("<8sIIQ8x")
"""Magic, format version, CRC-32 of what follows the header, and its length. The Root comes next."""
ALIGNMENT = 16
"""Of the description in the file, and of a blob in the workspace."""
HARDWARE = ("version", *IDENTITY)
"""The ID registers that must match, in lower case."""


class Type(IntEnum):
    """A blob's elements: NumPy's names with ONNX's numbers."""

    OTHER = 0
    FLOAT32 = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    BOOL = 9
    FLOAT16 = 10
    FLOAT64 = 11
    UINT32 = 12
    UINT64 = 13


class Kind(IntEnum):
    """Who runs a segment."""

    ACCELERATOR = 1
    HOST = 2
    SOFTMAX = 3


def _column(code: "str | type", meaning: str, count: int = 1) -> Any:
    """`code` is `struct`'s, or a row's class. What a row leaves out is zero."""
    zero = code() if isinstance(code, type) else 0
    return field(
        default=zero if count == 1 else (zero,) * count, metadata={"code": code, "meaning": meaning, "count": count}
    )


@dataclass(frozen=True)
class Span:
    """A table, or a run of bytes. Text is UTF-8, and a zero byte follows it."""

    offset: int = _column("I", "where it starts")
    count: int = _column("I", "its rows or bytes")


@dataclass(frozen=True)
class Root:
    """What a program needs, and where its tables are."""

    description: Span = _column(Span, "bytes: the JSON and its data, for Python")
    name: Span = _column(Span, "text")
    hardware: tuple[int, ...] = _column("I", "what the ID registers must read", len(HARDWARE))
    batch: int = _column("I", "the most frames in a run")
    image: Span = _column(Span, "bytes: parameters and commands")
    image_offset: int = _column("I", "where the image goes in the accelerator's memory, which ends with it")
    frame_workspace_bytes: int = _column("I", "the workspace that one frame's blobs take")
    blobs: Span = _column(Span, "BlobRow: every value that enters or leaves a segment")
    inputs: Span = _column(Span, "words: the model's inputs, as indices of blobs")
    outputs: Span = _column(Span, "words: its outputs")
    segments: Span = _column(Span, "SegmentRow, in the order that they run")
    labels: Span = _column(Span, "Span of text: the classes' names")
    mean: tuple[float, ...] = _column("f", "an image input is (pixel - mean) / std, in the model's channel order", 3)
    std: tuple[float, ...] = _column("f", "see mean", 3)
    bgr: int = _column("I", "1 if that order is blue, green, red")


@dataclass(frozen=True)
class BlobRow:
    """One of the model's own values, for one frame, in row-major order."""

    name: Span = _column(Span, "text")
    type: int = _column("I", "a Type")
    shape: Span = _column(Span, "signed words; -1 for a dimension that depends on the data")
    bytes: int = _column("I", "0 if the size is not fixed: such a blob has no place in the workspace")
    workspace_offset: int = _column("I", "its place in a frame's workspace")


@dataclass(frozen=True)
class PortRow:
    """A segment's input or output. All after `zero_point` is for the accelerator alone."""

    blob: int = _column("I", "an index of blobs")
    scale: float = _column("f", "a code stands for (code - zero_point) * scale; 0 where there are no codes")
    zero_point: int = _column("i", "see scale")
    shape: tuple[int, ...] = _column("I", "the int8 map's height, width and channels", 3)
    axes: tuple[int, ...] = _column("I", "the map's axes in the blob's order, outermost first", 3)
    offset: int = _column("I", "the first frame's place in the accelerator's memory; the others follow it")
    row_bytes: int = _column("I", "from one row to the next")
    pixel_bytes: int = _column("I", "from one pixel to the next")
    channel: int = _column("I", "the byte of a pixel that has the first channel")


@dataclass(frozen=True)
class SegmentRow:
    """One step of a program."""

    kind: int = _column("I", "a Kind")
    inputs: Span = _column(Span, "PortRow")
    outputs: Span = _column(Span, "PortRow")
    queue_offsets: tuple[int, ...] = _column("I", "accelerator: each queue's place in its memory", len(Queue))
    queue_lengths: tuple[int, ...] = _column("I", "accelerator: each queue's commands", len(Queue))
    steps: int = _column("I", "accelerator: the work that a time-out is measured against")
    model: Span = _column(Span, "host: the bytes of an ONNX model")
    axis_length: int = _column("I", "softmax: the scores that share a sum")
    axis_stride: int = _column("I", "softmax: elements from one of them to the next")


ROWS = (Span, Root, BlobRow, PortRow, SegmentRow)


def pack_row(row: Any) -> bytes:
    packed = b""
    for column in fields(row):
        value, code, count = getattr(row, column.name), column.metadata["code"], column.metadata["count"]
        if is_dataclass(value):
            packed += pack_row(value)
        else:
            packed += struct.pack(f"<{count}{code}", *(value if count > 1 else [value]))
    return packed


def find_description(content: bytes) -> memoryview:
    """Raises ValueError if the Root does not point into the file."""
    if len(content) < HEADER.size + len(pack_row(Root())):
        raise ValueError("it has no tables")
    offset, count = struct.unpack_from("<II", content, HEADER.size)
    if offset + count > len(content):
        raise ValueError("its description lies past the end")
    return memoryview(content)[offset : offset + count]
