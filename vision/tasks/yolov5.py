"""YOLOv5's outputs as candidate boxes in the input's pixels. NumPy alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from amaranet.base.errors import InputError
from amaranet.firmware.format.heads import BoxForm
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import Detector
from amaranet.vision.boxes import Candidates, Cells, corners
from amaranet.vision.grids import count_cells
from amaranet.vision.output_values import Values, blobs_text, sigmoid
from amaranet.vision.tasks.base import BoxTask, GraphDecoder

DEFAULT_ANCHORS = {8: (10, 13, 16, 30, 33, 23), 16: (30, 61, 62, 45, 59, 119), 32: (116, 90, 156, 198, 373, 326)}
"""By stride."""
OBJECTNESS, FIRST_CLASS = 4, 5
_USUAL_ANCHORS = 3


@dataclass(frozen=True)
class _Head:
    name: str
    shape: tuple[int, ...]
    grid: tuple[int, int]
    stride: int
    channels_last: bool

    def cells(self, raw: np.ndarray, anchors: int) -> np.ndarray:
        """A view as anchor x row x column x value."""
        if len(self.shape) == 5:
            return raw.reshape(self.shape[1:])
        if self.channels_last:
            return raw.reshape(*self.grid, anchors, -1).transpose(2, 0, 1, 3)
        return raw.reshape(anchors, -1, *self.grid).transpose(0, 2, 3, 1)


class Yolo(BoxTask):
    """Takes heads cut at their convolutions, heads of anchor x row x column x value, or rows that are decoded."""

    # Pillow's bilinear filter blurs, which moves boxes more than int8 does.
    preprocessing: ClassVar[Mapping[str, Any]] = {"fit": "letterbox", "pad_value": 114, "resampling": "bicubic"}
    float_preprocessing: ClassVar[Mapping[str, Any]] = {"std": (255,)}
    settings = (*BoxTask.settings, "anchors")
    gives_logits = True
    for_viewing = Detector(score_threshold=0.25, nms_threshold=0.45, max_detections=100)
    for_scoring = Detector(score_threshold=0.001, nms_threshold=0.6, max_detections=100)

    def __init__(self, outputs: Sequence[Blob], size: tuple[int, int], anchors: Sequence[float] | None) -> None:
        self._size = size
        # Older exports give the heads beside the decoded rows.
        rows = [blob for blob in outputs if len(blob.shape) == 3]
        self._rows = rows[0].name if len(rows) == 1 and _holds_rows(rows[0].shape, size) else None
        if self._rows:
            self.classes = rows[0].shape[2] - FIRST_CLASS
            # Heads alone are never certain, since they do not hold their anchors.
            self.is_certain = rows[0].shape[1] == _USUAL_ANCHORS * count_cells(size, DEFAULT_ANCHORS)
            return
        heads = [head for blob in outputs if (head := _head(blob, size))]
        if len(heads) < len(outputs) or len({head.stride for head in heads}) < len(heads):
            raise InputError(
                "--task yolov5 needs a head for each stride, of 1x(A*V)xHxW or 1xAxHxWxV, or one output of 1xNxV, "
                f"where V is 5 and the classes; but the outputs are {blobs_text(outputs)}"
            )
        self._heads = sorted(heads, key=lambda head: head.stride)
        self._anchors = _anchors_by_head(self._heads, anchors)
        count = self._anchors.shape[1]
        widths = {math.prod(head.shape) / math.prod(head.grid) / count for head in heads}
        width = widths.pop()
        if widths or width % 1 or width <= FIRST_CLASS or any(h.shape[1] != count for h in heads if len(h.shape) == 5):
            raise InputError(
                f"the heads, {blobs_text(outputs)}, do not hold a box, an objectness and the same classes for each of "
                f"{count} anchors; give the model's own with --anchors"
            )
        self.classes = int(width) - FIRST_CLASS

    def candidates(self, outputs: Mapping[str, Values], threshold: float) -> Candidates:
        if self._rows:
            return self._from_rows(outputs[self._rows], threshold)
        parts = (_from_head(h, a, outputs[h.name], threshold) for h, a in zip(self._heads, self._anchors, strict=True))
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def cells(self, outputs: Mapping[str, np.ndarray]) -> list[Cells]:
        if self._rows:
            return [
                Cells(BoxForm.CENTRES, outputs[self._rows][..., :FIRST_CLASS], outputs[self._rows][..., FIRST_CLASS:])
            ]
        return [
            Cells(BoxForm.ANCHORED, cells[..., :FIRST_CLASS], cells[..., FIRST_CLASS:], head.stride, (width, height))
            for head, anchors in zip(self._heads, self._anchors.tolist(), strict=True)
            for cells, (width, height) in zip(head.cells(outputs[head.name], len(anchors)), anchors, strict=True)
        ]

    def before_decoder(self, blobs: Sequence[Blob], decode: GraphDecoder) -> "Yolo | None":
        """Where the logits are zero, each box is its anchor."""
        if not self._rows:
            return None
        sizes = decode({})[self._rows][0, :, 2:4]
        anchors = sizes[np.r_[True, (sizes[1:] != sizes[:-1]).any(axis=1)]].ravel().tolist()
        # An export splits the anchors from their values before it moves those last.
        maps = [
            it if _head(it, self._size) else replace(it, shape=(1, math.prod(it.shape[:-2]), *it.shape[-2:]))
            for it in blobs
        ]
        return Yolo(maps, self._size, anchors)

    def _from_rows(self, values: Values, threshold: float) -> Candidates:
        rows = values.rearranged(lambda array: array.reshape(array.shape[-2:]))
        passed = rows[rows[:, OBJECTNESS].exceed(threshold)].real()
        # TFLite exports give shares of the input. Centres cover the whole grid, whatever is in the picture.
        unit = np.array(self._size[::-1]) if rows[:, :2].extremes()[1] < 2 else 1
        return _by_class(corners(passed[:, :2] * unit, passed[:, 2:4] * unit), passed, threshold)


def _holds_rows(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Later YOLOs, which have no objectness, give a column for each cell instead."""
    cells = count_cells(size, DEFAULT_ANCHORS)
    return shape[0] == 1 and shape[2] > FIRST_CLASS and (shape[2] != cells or shape[1] % cells == 0)


def _head(blob: Blob, size: tuple[int, int]) -> _Head | None:
    if len(blob.shape) in (4, 5) and blob.shape[0] == 1 and min(blob.shape) > 0:
        for axis in (2, 1) if len(blob.shape) == 4 else (2,):
            rows, columns = blob.shape[axis : axis + 2]
            stride = 2 ** max(round(math.log2(max(size) / max(rows, columns))), 0)
            if all(abs(pixels / stride - cells) < 1 for pixels, cells in zip(size, (rows, columns), strict=True)):
                return _Head(blob.name, blob.shape, (rows, columns), stride, channels_last=axis == 1)
    return None


def _anchors_by_head(heads: Sequence[_Head], anchors: Sequence[float] | None) -> NDArray[np.float32]:
    strides = [head.stride for head in heads]
    if anchors is None:
        if not set(strides) <= DEFAULT_ANCHORS.keys():
            raise InputError(f"the heads have strides of {strides}, for which there is no default; give --anchors")
        anchors = [size for stride in strides for size in DEFAULT_ANCHORS[stride]]
    if len(anchors) % (2 * len(heads)):
        raise InputError(f"--anchors has {len(anchors) // 2} anchors, which {len(heads)} heads cannot share equally")
    return np.array(anchors, np.float32).reshape(len(heads), -1, 2)


def _from_head(head: _Head, anchors: NDArray[np.float32], values: Values, threshold: float) -> Candidates:
    cells = values.rearranged(lambda array: head.cells(array, len(anchors)))
    # Logits are never all from 0 to 1. A probability that was rounded may be a little over.
    lowest, highest = values.extremes()
    has_sigmoid = lowest >= 0 and highest <= 1.02
    with np.errstate(divide="ignore", over="ignore"):
        limit = threshold if has_sigmoid else float(np.log(threshold) - np.log1p(-threshold))
        anchor, row, column = np.nonzero(cells[..., OBJECTNESS].exceed(limit))
        passed = cells[anchor, row, column].real()
        passed = passed if has_sigmoid else sigmoid(passed)
    centres = (2 * passed[:, :2] - 0.5 + np.stack([column, row], axis=1)) * head.stride
    return _by_class(corners(centres, (2 * passed[:, 2:4]) ** 2 * anchors[anchor]), passed, threshold)


def _by_class(boxes: NDArray[np.floating], cells: NDArray[np.float32], threshold: float) -> Candidates:
    """A box is a candidate for each class that passes, since the classes' sigmoids are independent."""
    scores = cells[:, OBJECTNESS, None] * cells[:, FIRST_CLASS:]
    cell, classes = np.nonzero(scores > threshold)
    return Candidates(boxes[cell], scores[cell, classes], classes)
