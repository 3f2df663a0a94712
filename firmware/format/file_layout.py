"""The program file's binary tables, defined once: the C driver's declarations are generated from here.

A table's row is a run of little-endian 32-bit words. Offsets count bytes from the start of the file.
"""

# Every default here is frozen.
# ruff: noqa: RUF009

import struct
from dataclasses import dataclass, field, fields, is_dataclass
from enum import IntEnum
from typing import Any

from amaranet.hw.commands import Queue
from amaranet.hw.config import FEATURES, IDENTITY

BLOB_ALIGNMENT = 16
"""Of a blob in the workspace."""
HARDWARE = ("version", *IDENTITY, *FEATURES)
"""The ID registers that must match, in lower case. A program lists the last two only if it needs them."""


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
    """What a segment is. The accelerator runs all but the host's."""

    CNN = 1
    ROI = 2
    RECURRENT = 3
    HOST = 4


class Operation(IntEnum):
    """What the host does in a segment. The driver does all but ONNX itself, whose model may also be a TFLite file."""

    NONE = 0
    ONNX = 1
    SOFTMAX = 2
    ROIALIGN = 3
    MAXROIPOOL = 4
    LSTM = 5
    GRU = 6
    RNN = 7
    INTEGER_LSTM = 8


class Function(IntEnum):
    """A recurrent cell's activation."""

    SIGMOID = 0
    TANH = 1
    RELU = 2
    HARDSIGMOID = 3


class Fit(IntEnum):
    """How a picture is brought to the input's size."""

    CROP = 1
    LETTERBOX = 2
    STRETCH = 3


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
class Contents:
    """The file's programs."""

    description: Span = _column(Span, "bytes: the JSON and its data, for Python")
    tag: Span = _column(Span, "text")
    models: Span = _column(Span, "Root: one for each program")


@dataclass(frozen=True)
class Root:
    """What a program needs, and where its tables are."""

    name: Span = _column(Span, "text")
    description: Span = _column(Span, "text")
    task: Span = _column(Span, "text")
    hardware: Span = _column(Span, "RegisterRow")
    batch: int = _column("I", "the frames that a CNN segment takes at a start")
    max_regions: int = _column("I", "the most that the model proposes for a frame")
    image: Span = _column(Span, "Span of bytes: the pieces of the parameters and commands, each of whole words")
    image_offset: int = _column("I", "where the image goes in the accelerator's memory")
    image_bytes: int = _column("I", "that memory ends with the image")
    state_bytes: int = _column("I", "the start of the workspace, which recurrent segments use")
    frame_bytes: int = _column("I", "the workspace that a frame takes, without its regions")
    region_bytes: int = _column("I", "and what each region adds to that")
    blobs: Span = _column(Span, "BlobRow: every value that enters or leaves a segment")
    inputs: Span = _column(Span, "words: the model's inputs, as indices of blobs")
    outputs: Span = _column(Span, "words: its outputs")
    segments: Span = _column(Span, "SegmentRow, in the order that they run")
    labels: Span = _column(Span, "Span of text: the classes' names")
    mean: tuple[float, ...] = _column("f", "an image input is (pixel - mean) / std, in the model's channel order", 3)
    std: tuple[float, ...] = _column("f", "see mean", 3)
    bgr: int = _column("I", "1 if that order is blue, green, red")
    states: Span = _column(Span, "StateRow; this and what follows are not in version 1")
    last_state_segment: int = _column("I", "the last segment that reads a state or makes a new one")
    reset_every: int = _column("I", "the frames after which the state starts afresh; 0 for never")
    fit: int = _column("I", "a Fit")
    bicubic: int = _column("I", "1 if pictures are resized with that filter, and 0 for the bilinear one")
    crop_fraction: tuple[float, ...] = _column("f", "the central share that a crop keeps, as a sum of two floats", 2)
    spares_own_size: int = _column("I", "1 if a picture that has the input's size is not cropped")
    pad: tuple[float, ...] = _column("f", "the pixel of a letterbox's bars, in the model's channel order", 3)
    heads: Span = _column(Span, "HeadRow: none unless the driver can decode the program's boxes")
    score_threshold: float = _column("f", "a box is kept if it scores more")
    nms_threshold: float = _column("f", "and if no better one of its class overlaps it by more")
    max_detections: int = _column("I", "the most boxes in a frame")
    multi_label: int = _column("I", "1 if a box with no objectness stands for every class that passes")


@dataclass(frozen=True)
class PartRow:
    """Some values of each of a head's cells. Places count a blob's elements, or bytes from a map's first code."""

    blob: int = _column("I", "an index of blobs")
    port: int = _column("i", "the first segment's output that has the map, or -1 to read the blob in the workspace")
    first: int = _column("I", "the place of the first cell's first value")
    steps: tuple[int, ...] = _column("I", "to the next row, column and value", 3)
    scales: Span = _column(Span, "ScaleRow: one for each value")


@dataclass(frozen=True)
class HeadRow:
    """A grid of cells, each with a box and its scores."""

    form: int = _column("I", "a BoxForm")
    rows: int = _column("I", "of cells; but where the box's blob is per region, each region is a row")
    columns: int = _column("I", "of cells")
    stride: int = _column("I", "a cell's side, in the input's pixels")
    anchor: tuple[float, ...] = _column("f", "an anchored box's width and height", 2)
    box: PartRow = _column(PartRow, "its four values or 64 bins, and then any objectness")
    scores: PartRow = _column(PartRow, "one for each class; for a finished box, its score and its class")
    others: Span = _column(Span, "PartRow: any more that its form has")
    traits: int = _column("I", "a sum of Trait")
    anchors: Span = _column(Span, "floats: none, or each cell's x, y, width and height as shares of the input")


@dataclass(frozen=True)
class StateRow:
    """An input that the driver supplies, from what the frame before left."""

    input: int = _column("I", "an index of blobs")
    output: int = _column("i", "the blob that holds the next frame's value, or -1 if it never changes")
    offset: int = _column("I", "where it is kept in the accelerator's memory")
    initial: Span = _column(Span, "bytes: the first frame's value")


@dataclass(frozen=True)
class RegisterRow:
    """What an ID register must read."""

    offset: int = _column("I", "in the register map")
    value: int = _column("I", "as the program was compiled")


@dataclass(frozen=True)
class BlobRow:
    """One of the model's own values, for one frame, in row-major order."""

    name: Span = _column(Span, "text")
    type: int = _column("I", "a Type")
    shape: Span = _column(Span, "signed words; -1 for a dimension that depends on the data")
    per_region: int = _column("I", "1 if the first dimension counts regions")
    bytes: int = _column("I", "of a frame, or of a region; 0 if not fixed: such a blob has no place in the workspace")
    workspace_offset: int = _column("I", "within frame_bytes, or within region_bytes")
    count_offset: int = _column("I", "per region: the word within frame_bytes that says how many there are")


@dataclass(frozen=True)
class PortRow:
    """A segment's input or output. All after `zero_point` is for CNN and ROI segments alone."""

    blob: int = _column("I", "an index of blobs")
    scale: float = _column("f", "a code stands for (code - zero_point) * scale; 0 where there are no codes")
    zero_point: int = _column("i", "see scale")
    shape: tuple[int, ...] = _column("I", "the map's height, width and channels", 3)
    axes: tuple[int, ...] = _column("I", "the map's axes in the blob's order, outermost first", 3)
    offset: int = _column("I", "the first item's place in the accelerator's memory; the others follow it")
    row_bytes: int = _column("I", "from one row to the next")
    pixel_bytes: int = _column("I", "from one pixel to the next")
    channel: int = _column("I", "the byte of a pixel that has the first channel")
    channel_scales: Span = _column(
        Span, "ScaleRow: none, or for an output one for each channel, in place of scale and zero_point"
    )
    wide: int = _column("I", "1 for int16 codes, whose high bytes are in a pixel's second half; not in version 1")


@dataclass(frozen=True)
class ScaleRow:
    """What one channel's codes stand for."""

    scale: float = _column("f", "as a port's")
    zero_point: int = _column("i", "as a port's")


@dataclass(frozen=True)
class SegmentRow:
    """One step of a program."""

    kind: int = _column("I", "a Kind")
    operation: int = _column("I", "an Operation")
    inputs: Span = _column(Span, "PortRow")
    outputs: Span = _column(Span, "PortRow")
    launches: Span = _column(Span, "LaunchRow, from the smallest")
    task_bytes: int = _column("I", "the part of the image that their commands take")
    model: Span = _column(Span, "ONNX: the bytes of the model")
    settings: Span = _column(Span, "one row: a SoftmaxRow, PoolingRow, or either kind of cell")


@dataclass(frozen=True)
class LaunchRow:
    """One start and one interrupt. An item is a frame, a region, or one step of one sequence."""

    items: int = _column("I", "the most that it takes")
    fewest: int = _column("I", "with fewer waiting, start a smaller launch")
    steps: int = _column("I", "the work that a time-out is measured against")
    cores: Span = _column(Span, "CoreRow")


@dataclass(frozen=True)
class CoreRow:
    """One core's commands."""

    queue_offsets: tuple[int, ...] = _column("I", "each queue's place in the accelerator's memory", len(Queue))
    queue_lengths: tuple[int, ...] = _column("I", "each queue's commands", len(Queue))


@dataclass(frozen=True)
class SoftmaxRow:
    """A softmax's axis."""

    axis_length: int = _column("I", "the scores that share a sum")
    axis_stride: int = _column("I", "elements from one of them to the next")


@dataclass(frozen=True)
class PoolingRow:
    """How boxes are cut out. The segment's inputs are a map and the boxes, whose last four values are corners."""

    scale: float = _column("f", "from a box's units to the map's pixels")
    samples: int = _column("I", "RoiAlign: along each side of a bin; 0 for about one to a pixel")
    half_pixel: int = _column("I", "RoiAlign: 1 if a pixel's centre is half a pixel from its corner")


@dataclass(frozen=True)
class ActivationRow:
    """One of a cell's functions."""

    function: int = _column("I", "a Function")
    alpha: float = _column("f", "a hard sigmoid's slope")
    beta: float = _column("f", "and its offset")


@dataclass(frozen=True)
class CellRow:
    """A recurrent layer of T steps, N sequences, D directions, H values in S slices, and G gates."""

    steps: int = _column("I", "T")
    sequences: int = _column("I", "N")
    directions: int = _column("I", "D")
    size: int = _column("I", "H")
    slices: int = _column("I", "S")
    longest_slice: float = _column("f", "the length to which a slice is scaled, in int8 steps")
    backwards: tuple[int, ...] = _column("I", "1 for a direction that starts from the end", 2)
    inputs: tuple[int, ...] = _column("i", "indices of blobs, or -1: products, lengths, hidden state, cell state", 4)
    outputs: tuple[int, ...] = _column("i", "the same: every hidden state, the last one, the last cell state", 3)
    activations: Span = _column(Span, "ActivationRow: D x 3")
    gains: Span = _column(Span, "floats: D x S x G x H")
    biases: Span = _column(Span, "floats: 2 x D x G x H, the inputs' and then the state's")
    peepholes: Span = _column(Span, "floats: D x 3 x H")
    default_state: Span = _column(Span, "floats: 2 x D x N x H")
    clip: float = _column("f", "the limit on a gate's sum; infinity for none")
    input_forget: int = _column("I", "as in ONNX")
    linear_before_reset: int = _column("I", "as in ONNX")
    state_offset: int = _column("I", "the first item's codes in the accelerator's memory")
    products_offset: int = _column("I", "and their products")
    memory_clip: float = _column("f", "the limit on an LSTM's cell state; infinity for none; not in version 1")


@dataclass(frozen=True)
class IntegerCellRow:
    """LiteRT's integer LSTM, of T steps, N sequences and H values."""

    steps: int = _column("I", "T")
    sequences: int = _column("I", "N")
    size: int = _column("I", "H")
    inputs: tuple[int, ...] = _column("i", "indices of blobs: int16 products, int8 hidden state, int16 cell state", 3)
    outputs: tuple[int, ...] = _column("i", "the same, or -1: every hidden state, the last one, the last cell state", 3)
    memory_bits: int = _column("I", "those of the cell state that lie before the point")
    memory_limits: tuple[int, ...] = _column("i", "its lowest and highest codes", 2)
    multiplier: int = _column("i", "from the gated cell state to the hidden state")
    shift: int = _column("I", "see multiplier")
    zero_point: int = _column("i", "the hidden state's")
    couples_gates: int = _column("I", "1 if the input gate is one less the forget gate")
    state_offset: int = _column("I", "the first item's hidden state in the accelerator's memory")
    parts: int = _column("I", "1 or 2: the runs of 4H int16 codes that add up to its products")
    low_offsets: tuple[int, ...] = _column("I", "each part's low bytes", 2)
    high_offsets: tuple[int, ...] = _column("I", "and its high bytes", 2)
    part_zero_points: tuple[int, ...] = _column("i", "and its zero point", 2)


ROWS = (
    *(Span, Contents, Root, StateRow, RegisterRow, BlobRow, PortRow, ScaleRow, SegmentRow, LaunchRow, CoreRow),
    *(SoftmaxRow, PoolingRow, ActivationRow, CellRow, IntegerCellRow, PartRow, HeadRow),
)


def pack_row(row: Any) -> bytes:
    packed = b""
    for column in fields(row):
        value, code, count = getattr(row, column.name), column.metadata["code"], column.metadata["count"]
        if is_dataclass(value):
            packed += pack_row(value)
        else:
            packed += struct.pack(f"<{count}{code}", *(value if count > 1 else [value]))
    return packed
