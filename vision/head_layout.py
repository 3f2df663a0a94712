"""Works out where a detector's boxes and scores lie, for the C driver's decoder."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from amaranet.base.errors import InputError
from amaranet.firmware.format.heads import Head, Heads, Part
from amaranet.firmware.format.launches import AcceleratorSegment, Binding
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.segments import Blob, HostSegment
from amaranet.firmware.host.segments import run_host_segment
from amaranet.vision.boxes import Candidates, Cells, Detailed
from amaranet.vision.output_values import Values, values_of, values_reader
from amaranet.vision.tasks import find_task
from amaranet.vision.tasks.base import BoxTask

_MOST_VALUES = 1 << 24
"""The tasks' views pass through float32, which holds each value's number exactly up to this."""
_LOGITS = np.array([0.3, 1.2, 1.7, 2.9], np.float32)
_PROBES = (_LOGITS, 0.87), (_LOGITS / 3, 0.87), (_LOGITS, 0.0)
"""Values to try a decoder with, and a threshold that no score of theirs lies near. A softmax's scores need the last."""


def with_heads(program: Program) -> Program:
    """The C decoder reads the accelerator's own memory where it can, and otherwise the outputs in the workspace."""
    task = find_task(program.task)
    # Two regions are enough to show the step from one to the next.
    outputs = [replace(it, shape=(2, *it.item_shape)) if it.per_region else it for it in program.outputs]
    if not issubclass(task, BoxTask) or any(min(blob.shape, default=1) < 1 for blob in outputs):
        return replace(program, heads=None)
    whole = task.of(program)
    heads = _in_memory(program, whole) or _laid_out(program, whole, outputs, None)
    return replace(program, heads=Heads(heads, whole.for_viewing) if heads else None)


def _in_memory(program: Program, whole: BoxTask) -> tuple[Head, ...]:
    first, *rest = program.segments
    if not isinstance(first, AcceleratorSegment) or first.kind != "cnn" or len(program.inputs) > 1 or program.states:
        return ()
    if not rest:
        return _laid_out(program, whole, program.outputs, first.outputs)
    if len(rest) > 1 or not isinstance(decoder := rest[0], HostSegment):
        return ()
    blobs = [*decoder.inputs, *(blob for blob in program.outputs if blob not in (*decoder.outputs, *decoder.inputs))]
    if all(blob.dtype.startswith("float") and min(blob.shape, default=0) > 0 for blob in blobs):
        # A task refuses values that are not in a form that it knows.
        with suppress(InputError):
            decode = partial(_decoded, decoder, {blob.name: np.zeros(blob.shape, blob.dtype) for blob in blobs})
            cut = whole.before_decoder(blobs, decode)
            if cut and any(_decodes_alike(program, whole, cut, decoder, blobs, *probe) for probe in _PROBES):
                return _laid_out(program, cut, blobs, first.outputs)
    return ()


def _decoded(
    decoder: HostSegment, zeros: dict[str, np.ndarray], given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    heads = {**zeros, **given}
    return heads | run_host_segment(decoder, heads)


def _decodes_alike(
    program: Program,
    whole: BoxTask,
    cut: BoxTask,
    decoder: HostSegment,
    blobs: Sequence[Blob],
    levels: np.ndarray,
    threshold: float,
) -> bool:
    """Whether the graph's own decoder is the usual one, which the C driver can then take the place of."""
    random, read = np.random.default_rng(0), values_reader(program)
    given = {blob.name: random.choice(levels, blob.shape).astype(blob.dtype) for blob in blobs}
    decoded = run_host_segment(decoder, given)
    try:
        ours, theirs = _candidates(cut, read(given), threshold), _candidates(whole, read(given | decoded), threshold)
    except InputError:
        return False
    precision = max(float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0 for values in decoded.values())
    return len(ours.scores) == len(theirs.scores) > 0 and all(
        np.abs(one - other).max() <= max(2 * precision, 1e-5) * np.abs(other).max()
        for one, other in zip(ours, theirs, strict=True)
    )


def _candidates(task: BoxTask, values: Mapping[str, Values], threshold: float) -> Candidates:
    found = task.candidates(values, threshold)
    return found.found if isinstance(found, Detailed) else found


def _laid_out(
    program: Program, task: BoxTask, blobs: Sequence[Blob], bindings: Sequence[Binding] | None
) -> tuple[Head, ...]:
    """Every value is numbered, and the task's own views of those numbers show where each part lies."""
    starts = np.cumsum([0, *(math.prod(blob.shape) for blob in blobs)])
    if starts[-1] > _MOST_VALUES:
        return ()
    numbers = {
        blob.name: np.arange(start, end, dtype=np.int32).reshape(blob.shape)
        for blob, start, end in zip(blobs, starts, starts[1:], strict=False)
    }

    def part(view: np.ndarray) -> Part | None:
        index = int(np.searchsorted(starts, view.flat[0], "right")) - 1
        elements = view.astype(np.intp) - starts[index]
        is_one_blobs = 0 <= elements.min() <= elements.max() < numbers[blobs[index].name].size
        return _part(program, blobs[index], elements, bindings) if is_one_blobs else None

    def head(cells: Cells) -> Head | None:
        anchors = b"" if cells.anchors is None else cells.anchors.astype("<f4").tobytes()
        for grid in _grids(*cells.box.shape[:2]):
            views = (view.reshape(*grid, -1) for view in (cells.box, cells.scores, *cells.others))
            if len(parts := list(takewhile(bool, map(part, views)))) == 2 + len(cells.others):
                box, scores, *others = filter(None, parts)
                about = int(cells.form), grid, cells.stride, cells.anchor
                return Head(*about, box, scores, tuple(others), int(cells.traits), anchors)
        return None

    heads = list(map(head, task.cells(numbers)))
    return tuple(filter(None, heads)) if all(heads) else ()


def _grids(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """One long row may lie in a map, with padding after each pixel's anchors or each of the map's rows."""
    yield rows, columns
    yield from ((columns // few, few) for few in range(2, columns) if rows == 1 and columns % few == 0)


def _part(program: Program, blob: Blob, elements: np.ndarray, bindings: Sequence[Binding] | None) -> Part | None:
    """None unless even steps reach all the `elements`, and each value has one scale in every cell."""
    port, places, values = (
        -1,
        elements,
        values_reader(program)({blob.name: np.empty(blob.shape, blob.dtype)})[blob.name],
    )
    if bindings is not None:
        if (port := next((index for index, it in enumerate(bindings) if it.port.blob.name == blob.name), -1)) < 0:
            return None
        binding, tensor = bindings[port], bindings[port].port.tensor
        rows, columns, channels = np.indices(tensor.shape, sparse=True)
        addresses = rows * binding.row_bytes + columns * binding.pixel_bytes + channels
        places = addresses.transpose(binding.port.axes).ravel()[elements]
        values = values_of(np.empty(blob.shape, tensor.dtype.value), binding.port)
    first = int(places.flat[0])
    steps = tuple(int(places.take(min(size - 1, 1), axis).flat[0]) - first for axis, size in enumerate(places.shape))
    reached = first + np.tensordot(steps, np.indices(places.shape), 1)
    scale, zero_point = (np.broadcast_to(it, blob.shape).ravel()[elements] for it in (values.scale, values.zero_point))
    if min(steps) < 0 or np.any(reached != places) or any((it != it[0, 0]).any() for it in (scale, zero_point)):
        return None
    scales = zip(map(float, scale[0, 0]), map(int, zero_point[0, 0]), strict=True)
    return Part(blob.name, port, first, steps, tuple(scales))
