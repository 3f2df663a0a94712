"""The outputs of YOLOv8 and its successors as boxes, key points and masks in the input's pixels. NumPy alone."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from amaranet.base.errors import InputError
from amaranet.firmware.format.heads import BoxForm
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import Detector
from amaranet.vision.boxes import Candidates, Cells, Detailed, are_corners, corners
from amaranet.vision.grids import Grid, cells_at, count_cells, grids_of
from amaranet.vision.output_values import Values, are_probabilities, in_pixels, sigmoid, softmax
from amaranet.vision.tasks.base import BoxTask, GraphDecoder, input_axes, misfit

Floats = NDArray[np.floating]

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
"""Of the heads, in each of the family's architectures."""
SIDES, BINS = 4, 16
"""A head scores each side's distance in bins, each a cell wide. From YOLO26 on, it gives the distance itself."""
ROW = 6
"""A finished box: its corners, its score and its class."""
USUAL_ROWS, USUAL_CLASSES, USUAL_KEYPOINTS = 300, 80, (17, 3)
_PROTOTYPE_STRIDE = 4
_YOLOV5_ANCHORS, _YOLOV5_CHANNELS = 3, 255
_NEEDS = (
    "one output of 1x(4+C)xN for C classes; finished boxes of 1xNx6; or heads with 64 channels for the box and one "
    "for each class, at each stride. Key points or mask weights may follow"
)


class _Part(NamedTuple):
    """Some of the values that every cell has. They are in one output, or in a map for each stride."""

    width: int
    names: str
    maps: tuple[Grid, ...] = ()
    cells_first: bool = False

    def columns(self, outputs: Mapping[str, Values]) -> Floats:
        """Value x cell."""
        if self.maps:
            planes = (grid.planes(outputs[grid.name].real()) for grid in self.maps)
            return np.concatenate([plane.reshape(self.width, -1) for plane in planes], axis=1)
        values = outputs[self.names].real()
        return values.reshape(-1, self.width).T if self.cells_first else values.reshape(self.width, -1)


class YoloV8(BoxTask):
    """Takes cells that the graph has decoded, heads that are cut from their decoder, or boxes that need no NMS."""

    preprocessing: ClassVar[Mapping[str, Any]] = {"fit": "letterbox", "pad_value": 114}
    float_preprocessing: ClassVar[Mapping[str, Any]] = {"std": (255,)}
    settings = (*BoxTask.settings, "keypoints")
    # Ultralytics' own, for prediction and for validation.
    for_viewing = Detector(score_threshold=0.25, nms_threshold=0.7, max_detections=300)
    for_scoring = Detector(score_threshold=0.001, nms_threshold=0.7, max_detections=300, multi_label=True)

    def __init__(self, program: Program) -> None:
        picture, self._multi_label = input_axes(program), program.detector.multi_label
        self._size, names = picture.size, len(program.labels)
        flat = [blob for blob in program.outputs if len(blob.shape) == 3 and blob.shape[0] == 1]
        maps = grids_of([blob for blob in program.outputs if len(blob.shape) == 4], picture)
        if len(flat) + len(maps) < len(program.outputs):
            raise misfit(program, _NEEDS)
        self._prototypes, heads = self._split_prototypes(maps)
        masks, self.has_masks = self._prototypes.channels if self._prototypes else 0, bool(self._prototypes)
        self._has_rows = len(flat) == 1 and not heads and self._holds_rows(flat[0], masks, program)
        self._strides, parts = (
            ((), [_Part(flat[0].shape[2], flat[0].name, (), True)]) if self._has_rows else (self._parts_of(flat, heads))
        )
        if not parts:
            raise misfit(program, _NEEDS)

        stated = program.detector.keypoints
        self._point_shape = stated if stated is not None else () if masks else self._usual_points(parts, names)
        self.keypoints = self._point_shape[0] if self._point_shape else 0
        self._extra = masks or _count_values(self._point_shape)
        self._parts = _in_order(parts, self._extra)
        width = sum(part.width for part in self._parts) - self._extra
        if self._has_rows:
            self.classes, self.is_certain = 0, flat[0].shape[1] == USUAL_ROWS
            self.for_viewing, self.for_scoring = (
                replace(settings, nms_threshold=1) for settings in (self.for_viewing, self.for_scoring)
            )
            return
        is_split = self._parts[0].width < width
        self._box = self._parts[0].width if is_split else _box_width(width, names, bool(heads))
        self.classes = width - self._box
        self._is_raw = bool(heads) or self._box > SIDES
        lacks_cells = (self._is_raw or is_split) and not self._strides
        if self._box not in (SIDES, SIDES * BINS) or self.classes < 1 or lacks_cells or len(self._parts) > 3:
            raise misfit(program, _NEEDS)
        if heads:
            # A YOLOv5 with other classes has heads of the same width.
            self.is_certain = len(self._strides) > 2 and self._box > SIDES and (is_split or self.classes == names)
        else:
            self.is_certain = bool(self._strides) and len(parts) == 1 and not parts[0].cells_first

    @classmethod
    def _head(cls, program: Program) -> "YoloV8":
        return cls(program)

    def _stride(self, grid: Grid) -> int:
        return int(2 ** max(round(math.log2(max(self._size) / max(grid.size))), 0))

    def _split_prototypes(self, maps: Sequence[Grid]) -> tuple[Grid | None, list[Grid]]:
        """A map at their stride is a head instead, if the coarser strides have its like."""
        finest = [grid for grid in maps if self._stride(grid) == _PROTOTYPE_STRIDE]
        coarser = [grid.channels for grid in maps if self._stride(grid) == 2 * _PROTOTYPE_STRIDE]
        prototypes = finest[-1] if finest and [grid.channels for grid in finest] != coarser else None
        return prototypes, [grid for grid in maps if grid is not prototypes]

    def _strides_with(self, cells: int) -> tuple[int, ...]:
        return next((strides for strides in STRIDES if count_cells(self._size, strides) == cells), ())

    def _are_yolov5s(self, rows: int) -> bool:
        return rows != USUAL_ROWS and rows in (_YOLOV5_ANCHORS * count_cells(self._size, it) for it in STRIDES[:2])

    def _holds_rows(self, blob: Blob, masks: int, program: Program) -> bool:
        """Cells of two classes have six values too, if they come first. Finished boxes are fewer than the cells."""
        _, count, width = blob.shape
        points = program.detector.keypoints
        extras = [masks] if masks else [0, math.prod(USUAL_KEYPOINTS)] if points is None else [_count_values(points)]
        are_cells = self._strides_with(count) and (count > USUAL_ROWS or len(program.labels) == 2)
        return width - ROW in extras and not (are_cells or self._are_yolov5s(count))

    def _parts_of(self, flat: Sequence[Blob], heads: Sequence[Grid]) -> tuple[tuple[int, ...], list[_Part]]:
        """The strides, if they are known, and the parts. There are none unless all have the same cells."""
        strides = tuple(sorted(set(map(self._stride, heads))))
        levels = [[grid for grid in heads if grid.size == cells_at(self._size, stride)] for stride in strides]
        levels = [sorted(level, key=lambda grid: -grid.channels) for level in levels]
        if sum(map(len, levels)) < len(heads) or len({tuple(grid.channels for grid in level) for level in levels}) > 1:
            return (), []
        by_output = sorted(zip(*levels, strict=True), key=lambda maps: heads.index(maps[0]))
        parts = [_Part(maps[0].channels, " ".join(grid.name for grid in maps), maps) for maps in by_output]
        if not flat:
            return strides, parts
        sizes = flat[0].shape[:0:-1]
        cells = count_cells(self._size, strides) or next(filter(self._strides_with, sizes), max(sizes))
        if any(cells not in blob.shape[1:] or min(blob.shape) < 1 for blob in flat) or self._are_yolov5s(cells):
            return (), []
        parts += [_Part(math.prod(blob.shape) // cells, blob.name, (), blob.shape[2] != cells) for blob in flat]
        return strides or self._strides_with(cells), parts

    def _usual_points(self, parts: Sequence[_Part], names: int) -> tuple[int, ...]:
        """With no metadata, room for one class and a person's points is taken for that, unless the names need it."""
        room = sum(part.width for part in parts) - math.prod(USUAL_KEYPOINTS)
        if self._has_rows:
            return USUAL_KEYPOINTS if room == ROW else ()
        are_classes = names > 1 or any(part.width == math.prod(USUAL_KEYPOINTS) + 1 for part in parts)
        fits = room == SIDES * BINS + 1 if len(parts) == 1 and parts[0].maps else room == SIDES + 1
        return USUAL_KEYPOINTS if not are_classes and (fits or (len(parts) > 1 and room == SIDES * BINS + 1)) else ()

    def candidates(self, outputs: Mapping[str, Values], threshold: float) -> Detailed:
        columns = np.concatenate([part.columns(outputs) for part in self._parts])
        columns, extra = np.split(columns, [len(columns) - self._extra])
        if self._has_rows:
            (cell,) = np.nonzero(columns[SIDES] > threshold)
            scores, classes = columns[SIDES, cell], np.rint(columns[SIDES + 1, cell]).clip(0).astype(np.intp)
        else:
            scores = self._scores(columns[self._box :])
            if self._multi_label:
                classes, cell = np.nonzero(scores > threshold)
            else:
                (cell,) = np.nonzero(scores.max(axis=0) > threshold)
                classes = scores[:, cell].argmax(axis=0)
            scores = scores[classes, cell]
        decode = self._from_heads if not self._has_rows and self._is_raw else self._from_decoder
        boxes, points = decode(columns, extra, cell)
        found = Candidates(boxes, scores, classes)
        if self._prototypes:
            return Detailed(
                found, None, extra[:, cell].T, self._prototypes.planes(outputs[self._prototypes.name].real())
            )
        if points is not None and points.shape[2] == 2:
            points = np.concatenate([points, np.ones_like(points[..., :1])], axis=2)
        return Detailed(found, points)

    def cells(self, outputs: Mapping[str, np.ndarray]) -> list[Cells]:
        values = {name: Values(array) for name, array in outputs.items()}
        columns = np.concatenate([part.columns(values) for part in self._parts])
        rows = columns[: len(columns) - self._extra].T[None]
        if self._has_rows or not self._is_raw:
            return [
                Cells(BoxForm.FINISHED if self._has_rows else BoxForm.DECODED, rows[..., :SIDES], rows[..., SIDES:])
            ]
        grids = [cells_at(self._size, stride) for stride in self._strides]
        levels = np.split(rows[0], np.cumsum(list(map(math.prod, grids)))[:-1])
        maps = (np.split(level.reshape(*grid, -1), [self._box], 2) for level, grid in zip(levels, grids, strict=True))
        return [
            Cells(BoxForm.DISTANCES, box, scores, stride)
            for (box, scores), stride in zip(maps, self._strides, strict=True)
        ]

    def before_decoder(self, blobs: Sequence[Blob], decode: GraphDecoder) -> "YoloV8 | None":
        flat = tuple(replace(it, shape=it.shape[1:]) if it.shape[:2] == (1, 1) else it for it in blobs)
        cut = YoloV8(replace(self._program, outputs=flat))
        cut._is_raw = True
        return cut if cut._strides and not cut._has_rows else None

    def _scores(self, values: Floats) -> Floats:
        if are_probabilities(values):
            return values
        if self._is_raw:
            return sigmoid(values)
        raise InputError(
            f"the output's {self.classes} class scores run from {values.min():.3g} to {values.max():.3g}, not from 0 "
            "to 1; if key points follow the classes, give their number and their values with --keypoints, such as 17,3"
        )

    def _points(self, values: Floats) -> Floats:
        """Cell x point x value."""
        return values.T.reshape(-1, *self._point_shape).copy()

    def _from_decoder(self, columns: Floats, extra: Floats, cell: NDArray[np.intp]) -> tuple[Floats, Floats | None]:
        """All the cells, and not only those that passed, show the units and the form of the boxes."""
        boxes = in_pixels(columns[:SIDES].T.reshape(-1, 2, 2), self._size).reshape(-1, SIDES)
        boxes = boxes[cell] if self._has_rows or are_corners(boxes) else corners(boxes[cell, :2], boxes[cell, 2:])
        if not self.keypoints:
            return boxes, None
        points = self._points(extra[:, cell])
        points[..., :2] = in_pixels(points[..., :2], self._size)
        return boxes, points

    def _from_heads(self, columns: Floats, extra: Floats, cell: NDArray[np.intp]) -> tuple[Floats, Floats | None]:
        grids = [np.indices(cells_at(self._size, stride))[::-1].reshape(2, -1).T for stride in self._strides]
        strides = np.repeat(self._strides, [len(grid) for grid in grids])[cell, None]
        centres = np.concatenate(grids)[cell] + 0.5
        sides = columns[: self._box, cell].T
        has_bins = self._box > SIDES
        sides = softmax(sides.reshape(-1, SIDES, BINS)) @ np.arange(BINS) if has_bins else sides
        boxes = np.concatenate([centres - sides[:, :2], centres + sides[:, 2:]], axis=1) * strides
        if not self.keypoints:
            return boxes, None
        points = self._points(extra[:, cell])
        shifts = 2 * points[..., :2] - 0.5 if has_bins else points[..., :2]
        points[..., :2], points[..., 2:] = (centres[:, None] + shifts) * strides[:, None], sigmoid(points[..., 2:])
        return boxes, points


def _count_values(point_shape: tuple[int, ...]) -> int:
    return math.prod(point_shape) if point_shape else 0


def _in_order(parts: Sequence[_Part], extra: int) -> list[_Part]:
    """The box, the classes, and then the key points or mask weights. Names and then order settle equal widths."""
    last = [part for part in parts if part.width == extra][-1:] if len(parts) > 1 else []
    rest = [part for part in parts if all(part is not other for other in last)]
    # Rockchip's exports add each cell's total score.
    rest = rest[:2] if len(rest) == 3 and rest[2].width == 1 else rest

    def lateness(part: _Part) -> tuple[bool, bool, bool]:
        is_named = re.search("box|reg|cv2", part.names, re.I)
        return part.width not in (SIDES, SIDES * BINS), not is_named, bool(part.maps) and part.width == SIDES

    return [*sorted(rest, key=lateness), *last]


def _box_width(width: int, names: int, is_map: bool) -> int:
    """Where the box and the classes share an output, the number of names shows where they meet. Zero is a misfit."""
    if names and width - names in (SIDES, SIDES * BINS):
        return width - names
    if is_map:
        return 0 if width == _YOLOV5_CHANNELS else SIDES * BINS
    return SIDES * BINS if width == SIDES * BINS + USUAL_CLASSES else SIDES
