"""Writes a file's binary tables, which let the C driver run its programs without reading JSON."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amaranet.firmware.format import file_layout as rows
from amaranet.firmware.format.buffers import Workspace, blob_bytes, element_type, kept_offsets, plan_buffers
from amaranet.firmware.format.description import Description, Segment
from amaranet.firmware.format.file_layout import Kind, Operation, PortRow, SegmentRow, Span, pack_row
from amaranet.firmware.format.header import HEADER
from amaranet.firmware.format.heads import Head, Part
from amaranet.firmware.format.launches import (
    AcceleratorSegment,
    Activation,
    Binding,
    Cell,
    IntegerCell,
    Launch,
    longest_slice,
)
from amaranet.firmware.format.records import ALIGNMENT, Piece
from amaranet.firmware.format.segments import Blob, HostSegment, PoolingSegment, SoftmaxSegment
from amaranet.firmware.format.settings import USUAL_CROP_FRACTION
from amaranet.firmware.format.tensors import DType
from amaranet.hw.config import IDENTITY
from amaranet.hw.registers import COMMAND_SET_VERSION, REGISTERS

_HIGHEST_WORD = (1 << 32) - 1
Places = Mapping[bytes, Sequence[Piece]]


def write_tables(programs: Sequence[Description], tag: str, description_bytes: int, places: Places) -> bytes:
    """All that lies between the header and the description. `places` says where that holds each run of bytes."""
    # The tables point into the description, which follows them, so a first pass finds their length.
    length = len(_Tables(Span(0, description_bytes), places).content(programs, tag))
    return _Tables(Span(HEADER.size + length, description_bytes), places).content(programs, tag)


class _Tables:
    def __init__(self, description: Span, places: Places) -> None:
        self._description, self._places = description, places
        self._content = bytearray(pack_row(rows.Contents()))

    def content(self, programs: Sequence[Description], tag: str) -> bytes:
        roots = self.table([_Model(self, program).root() for program in programs])
        packed = pack_row(rows.Contents(self._description, self.text(tag), roots))
        return packed + self._content[len(packed) :] + bytes(-(HEADER.size + len(self._content)) % ALIGNMENT)

    def pieces(self, content: bytes) -> list[Span]:
        return [Span(self._description.offset + start, length) for start, length in self._places[content]]

    def table(self, table: Iterable[object]) -> Span:
        packed = [pack_row(row) for row in table]
        return self._append(b"".join(packed), len(packed))

    def words(self, values: ArrayLike, dtype: str = "<i4") -> Span:
        array = np.array(values, dtype)
        return self._append(array.tobytes(), array.size)

    def text(self, text: str) -> Span:
        encoded = text.encode(errors="replace")
        return self._append(encoded + b"\0", len(encoded))

    def _append(self, content: bytes, count: int) -> Span:
        span = Span(HEADER.size + len(self._content), count)
        self._content += content + bytes(-len(content) % 4)
        return span


class _Model:
    def __init__(self, tables: _Tables, program: Description) -> None:
        self._out, self._program, self._workspace = tables, program, Workspace(program)
        self._indices = {name: index for index, name in enumerate(self._workspace.blobs)}
        self._command_bytes = {
            buffer.name: buffer.size
            for buffer in plan_buffers(program, program.batch, program.max_regions).buffers
            if buffer.kind == "task"
        }

    def root(self) -> rows.Root:
        out, program, workspace, preprocessing = self._out, self._program, self._workspace, self._program.preprocessing
        wanted = {"version": COMMAND_SET_VERSION} | {name: getattr(program.config, name) for name in IDENTITY}
        if program.needs_vector_units:
            wanted["vector_units"] = 1
        if program.config.pixel_lanes > 1:
            wanted["pixel_lanes"] = program.config.pixel_lanes
        fraction, pad = preprocessing.crop_fraction or USUAL_CROP_FRACTION, preprocessing.pad_value
        return rows.Root(
            name=out.text(program.name),
            description=out.text(program.description),
            task=out.text(program.task),
            hardware=out.table(rows.RegisterRow(REGISTERS[n.upper()].offset, value) for n, value in wanted.items()),
            batch=program.batch,
            max_regions=program.max_regions,
            image=out.table(out.pieces(program.image)),
            image_offset=program.image_offset,
            image_bytes=len(program.image),
            state_bytes=workspace.state_bytes,
            frame_bytes=workspace.frame_bytes,
            region_bytes=workspace.region_bytes,
            blobs=out.table(map(self._blob, workspace.blobs.values())),
            inputs=out.words([self._index(blob) for blob in program.inputs]),
            outputs=out.words([self._index(blob) for blob in program.outputs]),
            segments=out.table(self._segment(index, segment) for index, segment in enumerate(program.segments)),
            labels=out.table(map(out.text, program.labels)),
            mean=(preprocessing.mean * 3)[:3],
            std=(preprocessing.std * 3)[:3],
            bgr=preprocessing.bgr,
            states=out.table(
                rows.StateRow(self._index(state.input), self._index(state.output), offset, *out.pieces(state.initial))
                for state, offset in kept_offsets(program).items()
            ),
            last_state_segment=program.last_state_segment,
            reset_every=program.reset_every,
            fit=rows.Fit[preprocessing.fit.upper()],
            bicubic=preprocessing.resampling == "bicubic",
            crop_fraction=(fraction, fraction - float(np.float32(fraction))),
            spares_own_size=preprocessing.crop_fraction is None,
            pad=(preprocessing.mean * 3)[:3] if pad is None else (pad,) * 3,
            **self._decoder(),
        )

    def _decoder(self) -> dict[str, Any]:
        if not (stored := self._program.heads):
            return {}
        given = {name: value for name, value in vars(self._program.detector).items() if value is not None}
        settings = vars(stored.defaults) | given
        names = "score_threshold", "nms_threshold", "max_detections", "multi_label"
        return {"heads": self._out.table(map(self._head, stored.heads))} | {name: settings[name] or 0 for name in names}

    def _head(self, head: Head) -> rows.HeadRow:
        box, scores = self._part(head.box), self._part(head.scores)
        others, (stored,) = self._out.table(map(self._part, head.others)), self._out.pieces(head.anchors)
        anchors = Span(stored.offset, stored.count // 4)
        return rows.HeadRow(head.form, *head.grid, head.stride, head.anchor, box, scores, others, head.traits, anchors)

    def _part(self, part: Part) -> rows.PartRow:
        scales = self._out.table(rows.ScaleRow(*scale) for scale in part.scales)
        return rows.PartRow(self._indices[part.blob], part.port, part.first, part.steps, scales)

    def _index(self, blob: Blob | None) -> int:
        return self._indices[blob.name] if blob else -1

    def _blob(self, blob: Blob) -> rows.BlobRow:
        about = self._out.text(blob.name), element_type(blob), self._out.words(blob.shape), blob.per_region
        place = self._workspace.offsets[blob.name], self._workspace.counts.get(blob.name, 0)
        return rows.BlobRow(*about, blob_bytes(blob), *place)

    def _segment(self, index: int, segment: Segment) -> SegmentRow:
        out, kind = self._out, Kind[segment.kind.upper()]
        inputs, outputs = (
            [PortRow(self._index(blob)) for blob in side] for side in (segment.input_blobs, segment.output_blobs)
        )
        operation, launches, model = Operation.NONE, Span(), Span()
        settings: list[object] = []
        if isinstance(segment, HostSegment):
            operation, (model,) = Operation.ONNX, out.pieces(segment.model)
        elif isinstance(segment, SoftmaxSegment):
            length, *inner = segment.input.shape[segment.axis :]
            operation, settings = Operation.SOFTMAX, [rows.SoftmaxRow(length, math.prod(inner))]
            outputs = [PortRow(self._index(segment.output), segment.scale or 0, segment.zero_point)]
        elif isinstance(segment, PoolingSegment):
            operation = Operation[segment.node.op.upper()]
            settings = [rows.PoolingRow(segment.scale, segment.samples, segment.half_pixel)]
        else:
            launches = out.table(map(self._launch, segment.launches))
            if isinstance(segment.cell, IntegerCell):
                operation, settings = Operation.INTEGER_LSTM, [self._integer_cell(segment, segment.cell)]
            elif segment.cell:
                operation, settings = Operation[segment.cell.op], [self._cell(segment, segment.cell)]
            else:
                inputs, outputs = (list(map(self._port, side)) for side in (segment.inputs, segment.outputs))
        size = self._command_bytes.get(f"segment {index}", 0)
        return SegmentRow(
            kind, operation, out.table(inputs), out.table(outputs), launches, size, model, out.table(settings)
        )

    def _launch(self, launch: Launch) -> rows.LaunchRow:
        cores = (
            rows.CoreRow(tuple(queue.offset for queue in queues), tuple(len(queue.layers) for queue in queues))
            for queues in launch.cores
        )
        return rows.LaunchRow(launch.items, launch.fewest, min(launch.steps, _HIGHEST_WORD), self._out.table(cores))

    def _port(self, binding: Binding) -> PortRow:
        port, tensor = binding.port, binding.port.tensor
        place = binding.offset, binding.row_bytes, binding.pixel_bytes, binding.channel
        channel_scales = self._out.table(rows.ScaleRow(*channel) for channel in tensor.qparams.channels)
        about = self._index(port.blob), tensor.scale, tensor.zero_point, tensor.shape, port.axes
        return PortRow(*about, *place, channel_scales, wide=tensor.dtype is DType.INT16)

    def _cell(self, segment: AcceleratorSegment, cell: Cell) -> rows.CellRow:
        out, (state,), (products,) = self._out, segment.inputs, segment.outputs
        activations = (function for some in cell.activations for function in (*some, *[Activation("Tanh")] * 2)[:3])
        return rows.CellRow(
            steps=cell.products.shape[0],
            sequences=cell.products.shape[1],
            directions=len(cell.backwards),
            size=cell.size,
            slices=cell.gains.shape[1],
            longest_slice=longest_slice(cell.slice_size),
            backwards=(*cell.backwards, False)[:2],
            inputs=tuple(map(self._index, (cell.products, cell.lengths, *cell.initial))),
            outputs=tuple(map(self._index, cell.results)),
            activations=out.table(
                rows.ActivationRow(rows.Function[a.name.upper()], a.alpha, a.beta) for a in activations
            ),
            gains=out.words(cell.gains, "<f4"),
            biases=out.words(cell.biases, "<f4"),
            peepholes=out.words(cell.peepholes, "<f4"),
            default_state=out.words(cell.default_state, "<f4"),
            clip=math.inf if cell.clip is None else cell.clip,
            input_forget=cell.input_forget,
            linear_before_reset=cell.linear_before_reset,
            state_offset=state.offset + state.channel,
            products_offset=products.offset + products.channel,
            memory_clip=math.inf if cell.memory_clip is None else cell.memory_clip,
        )

    def _integer_cell(self, segment: AcceleratorSegment, cell: IntegerCell) -> rows.IntegerCellRow:
        (state,), parts = segment.inputs, (segment.outputs * 2)[:2]
        return rows.IntegerCellRow(
            steps=cell.products.shape[0],
            sequences=cell.products.shape[1],
            size=cell.size,
            inputs=tuple(map(self._index, cell.input_blobs)),
            outputs=tuple(map(self._index, cell.results)),
            memory_bits=cell.memory_bits,
            memory_limits=cell.memory_limits,
            multiplier=cell.multiplier,
            shift=cell.shift,
            zero_point=cell.zero_point,
            couples_gates=cell.couples_gates,
            state_offset=state.offset + state.channel,
            parts=len(segment.outputs),
            low_offsets=tuple(part.offset + part.channel for part in parts),
            high_offsets=tuple(part.offset + part.channel + part.plane_bytes for part in parts),
            part_zero_points=tuple(part.port.tensor.zero_point for part in parts),
        )
