"""A single-shot detector's outputs as candidate boxes in the input's pixels. NumPy alone."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from amaranet.base.errors import InputError
from amaranet.firmware.format.heads import BoxForm, Trait
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import Detector
from amaranet.vision.boxes import Candidates, Cells, Detailed, are_corners, corners
from amaranet.vision.labels.class_names import names_background
from amaranet.vision.output_values import Values, are_probabilities, in_pixels, sigmoid, softmax
from amaranet.vision.ssd_anchors import usual_anchors
from amaranet.vision.tasks.base import BoxTask, GraphDecoder, input_axes, misfit

Floats = NDArray[np.floating]

SHIFT_DIVISOR, GROWTH_DIVISOR = 10, 5
_MOST_GROWTH = 10
_FEWEST_TO_TELL_ORDER = 16


class Ssd(BoxTask):
    """Takes what TFLite's post-processing gives, or a box and scores for each anchor."""

    settings = (*BoxTask.settings, "anchors")
    for_viewing = Detector(score_threshold=0.5, nms_threshold=0.45, max_detections=100)
    for_scoring = Detector(score_threshold=0.01, nms_threshold=0.6, max_detections=100)

    def __init__(self, program: Program) -> None:
        picture = input_axes(program)
        self._size = picture.size
        self._finished = _finished_outputs(program.outputs)
        if self._finished:
            self.classes, self.is_certain = 0, True
            # The Object Detection API's own graph, unlike TFLite's operator, counts a background.
            self._background = int("detection_classes" in self._finished[1].name)
            self.for_viewing, self.for_scoring = (
                replace(settings, nms_threshold=1) for settings in (self.for_viewing, self.for_scoring)
            )
            return
        if not (raw := _raw_outputs(program.outputs)):
            raise misfit(
                program,
                "the boxes, classes, scores and count of TFLite's post-processing; or 1xNx4 boxes and 1xNxC scores",
            )
        self._boxes, self._scores, *self._landmarks = raw
        count, width, columns = self._boxes.shape[1], self._boxes.shape[2], self._scores.shape[2]
        self.keypoints = (self._landmarks[0].shape[2] if self._landmarks else width - 4) // 2
        # MediaPipe's form: key points follow the box, and all are in pixels from the anchor's centre.
        self._is_linear = width > 4
        names_all = len(program.labels) == columns and not names_background(program.labels)
        self._background = int(columns > 1 and not names_all)
        self.classes = columns - self._background
        # TensorFlow trains its classes apart, and the others against each other.
        self._has_softmax = bool(self._background) and picture.channels_first
        self._y_first = not (picture.channels_first or self._landmarks or self._is_linear)
        self._may_be_corners = not (self.keypoints or program.detector.anchors)
        self._levels = {blob: [blob.name] for blob in raw}
        """For each output, the values whose rows make it up."""
        self._anchors = usual_anchors(count, self._size, self._is_linear)
        self.is_certain = self._anchors is not None
        if program.detector.anchors:
            self._anchors = _given_anchors(program.detector.anchors, count, self._size)
        if self._is_linear or self._landmarks:
            self._require_anchors()
        if self.classes == 1:
            # Faces seldom overlap, and both MediaPipe and UltraFace drop more of the boxes that do.
            self.for_viewing = replace(self.for_viewing, nms_threshold=0.3)

    @classmethod
    def _head(cls, program: Program) -> "Ssd":
        return cls(program)

    def _require_anchors(self) -> Floats:
        if self._anchors is None:
            raise InputError(
                f"the boxes in {self._boxes.name!r} are offsets from {self._boxes.shape[1]:,} anchors, which is no "
                "usual layout for this input; give --anchors a file with each one's centre x and y, width and height"
            )
        return self._anchors

    def candidates(self, outputs: Mapping[str, Values], threshold: float) -> Candidates | Detailed:
        if self._finished:
            return self._from_finished(outputs, threshold)
        real = {name: outputs[name].real() for names in self._levels.values() for name in names}
        values, scores, *landmarks = (np.concatenate(self._rows(blob, real)) for blob in self._levels)
        is_decoded = self._may_be_corners and are_corners(values)
        if not are_probabilities(scores):
            scores = softmax(scores) if self._has_softmax else sigmoid(scores)
        anchor, classes = np.nonzero(scores[:, self._background :] > threshold)
        scores = scores[anchor, classes + self._background]
        if is_decoded:
            pairs = values.reshape(-1, 2, 2)[..., :: -1 if _has_y_first(values) else 1]
            return Candidates(in_pixels(pairs, self._size)[anchor].reshape(-1, 4), scores, classes)

        size = np.array(self._size[::-1])
        centres, sizes = (pairs * size for pairs in np.split(self._require_anchors()[anchor], 2, axis=1))
        pairs = np.concatenate([values, *landmarks], axis=1)[anchor].reshape(len(anchor), 2 + self.keypoints, 2)
        if self._is_linear:
            shifts, sizes = pairs * (sizes / size)[:, None], pairs[:, 1] * sizes / size
        else:
            pairs = pairs[..., :: -1 if self._y_first else 1]
            shifts = pairs / SHIFT_DIVISOR * sizes[:, None]
            sizes = sizes * np.exp(np.minimum(pairs[:, 1] / GROWTH_DIVISOR, _MOST_GROWTH))
        places = centres[:, None] + shifts
        found = Candidates(corners(places[:, 0], sizes), scores, classes)
        if not self.keypoints:
            return found
        point_scores = np.broadcast_to(scores[:, None, None], (len(anchor), self.keypoints, 1))
        return Detailed(found, np.concatenate([places[:, 2:], point_scores], axis=2))

    def _from_finished(self, outputs: Mapping[str, Values], threshold: float) -> Candidates:
        boxes, classes, scores, count = (outputs[blob.name].real() for blob in self._finished)
        classes, scores = classes.ravel()[: max(int(count.item()), 0)], scores.ravel()[: max(int(count.item()), 0)]
        # Converters list these two in either order, and under names that say nothing.
        if (classes % 1).any() or (scores > 1).any():
            classes, scores = scores, classes
        (row,) = np.nonzero(scores > threshold)
        boxes = in_pixels(boxes.reshape(-1, 2, 2)[row, :, ::-1], self._size).reshape(-1, 4)
        return Candidates(boxes, scores[row], (classes[row] - self._background).clip(0).astype(np.intp))

    def _rows(self, output: Blob, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [values[name].reshape(-1, output.shape[2]) for name in self._levels[output]]

    def cells(self, outputs: Mapping[str, np.ndarray]) -> list[Cells]:
        traits = Trait.BACKGROUND_FIRST * self._background
        if self._finished:
            boxes, classes, scores, count = (outputs[blob.name] for blob in self._finished)
            others = classes[..., None], np.broadcast_to(count, classes.shape)[..., None]
            return [Cells(BoxForm.LISTED, boxes, scores[..., None], others=others, traits=traits | Trait.Y_FIRST)]
        traits |= Trait.SOFTMAX * self._has_softmax | Trait.Y_FIRST * self._y_first
        traits |= Trait.MAY_BE_CORNERS * self._may_be_corners
        levels = self._rows(self._boxes, outputs), self._rows(self._scores, outputs)
        boxes, scores = (np.concatenate(parts)[None] for parts in levels)
        ends = sorted({0, *(int(end) for parts in levels for end in np.cumsum([len(part) for part in parts]))})
        form = BoxForm.SHIFTS if self._is_linear else BoxForm.OFFSETS
        return [
            Cells(
                *(form, boxes[:, start:end, :4], scores[:, start:end]),
                traits=traits,
                anchors=None if self._anchors is None else self._anchors[start:end],
            )
            for start, end in pairwise(ends)
        ]

    def before_decoder(self, blobs: Sequence[Blob], decode: GraphDecoder) -> "Ssd | None":
        """The graph joins the levels, and may go on to decode them. Where the offsets are zero, a box is its anchor."""
        if self._finished:
            return None
        cut, at_zero = copy.copy(self), decode({})
        cut._levels = _levels_of(list(self._levels), blobs, decode)
        cut._may_be_corners = False
        if at_zero[self._scores.name].any():
            logits = {blob.name: _noise(blob) for blob in blobs}
            cut._has_softmax = np.allclose(decode(logits)[self._scores.name].sum(axis=2), 1, atol=0.01)
        if self._may_be_corners and (boxes := at_zero[self._boxes.name][0].astype(np.float32)).any():
            cut._y_first = _has_y_first(boxes)
            pairs = in_pixels(boxes.reshape(-1, 2, 2)[..., :: -1 if cut._y_first else 1], self._size) / self._size[::-1]
            cut._anchors = np.concatenate([pairs.mean(axis=1), pairs[:, 1] - pairs[:, 0]], axis=1).astype(np.float32)
        sizes = {blob.name: math.prod(blob.shape) for blob in blobs}
        is_whole = all(
            sum(map(sizes.__getitem__, names)) == math.prod(blob.shape)
            and not any(sizes[name] % blob.shape[2] for name in names)
            for blob, names in cut._levels.items()
        )
        return cut if is_whole and cut._anchors is not None else None


def _noise(blob: Blob) -> np.ndarray:
    return np.random.default_rng(0).normal(size=blob.shape).astype(blob.dtype)


def _levels_of(outputs: Sequence[Blob], blobs: Sequence[Blob], decode: GraphDecoder) -> dict[Blob, list[str]]:
    """For each output, the `blobs` that move it, in the order of the rows that they move."""
    at_zero = decode({})
    found: dict[Blob, list[tuple[int, str]]] = {output: [] for output in outputs}
    for blob in blobs:
        moved = decode({blob.name: _noise(blob)})
        for output in outputs:
            if (changes := moved[output.name] != at_zero[output.name]).any():
                found[output].append((int(changes.argmax()), blob.name))
    return {output: [name for _, name in sorted(levels)] for output, levels in found.items()}


def _finished_outputs(outputs: Sequence[Blob]) -> list[Blob]:
    """Boxes, classes, scores and their count, or nothing. Other outputs, such as a state, are passed over."""
    for boxes in outputs:
        lists = [blob for blob in outputs if blob.shape == boxes.shape[:2]]
        counts = [blob for blob in outputs if blob.shape in ((1,), ()) or (blob.shape == (1, 1) and blob not in lists)]
        if len(boxes.shape) == 3 and boxes.shape[::2] == (1, 4) and len(lists) == 2 and len(counts) == 1:
            # TensorFlow 2's converter puts the scores before the boxes.
            lists = lists[:: -1 if outputs.index(lists[0]) < outputs.index(boxes) else 1]
            return [boxes, *sorted(lists, key=lambda blob: "score" in blob.name.lower()), *counts]
    return []


def _raw_outputs(outputs: Sequence[Blob]) -> list[Blob]:
    """Boxes, scores and perhaps landmarks, each with a row for every anchor; or nothing."""
    if len(outputs) not in (2, 3) or any(len(blob.shape) != 3 or min(blob.shape) < 1 for blob in outputs):
        return []
    if {blob.shape[:2] for blob in outputs} != {(1, outputs[0].shape[1])}:
        return []
    boxes, *rest = sorted(
        outputs, key=lambda blob: (blob.shape[2] != 4, not re.search("box|loc|reg", blob.name, re.I), -blob.shape[2])
    )
    scores, *landmarks = sorted(rest, key=lambda blob: blob.shape[2])
    has_points = boxes.shape[2] > 4 and scores.shape[2] == 1 and not landmarks
    are_pairs = all(blob.shape[2] % 2 == 0 for blob in (boxes, *landmarks))
    return [boxes, scores, *landmarks] if are_pairs and (boxes.shape[2] == 4 or has_points) else []


def _given_anchors(numbers: Sequence[float], count: int, size: tuple[int, int]) -> NDArray[np.float32]:
    if len(numbers) != 4 * count:
        raise InputError(
            f"--anchors has {len(numbers):,} numbers, but the model needs a centre's x and y, a width and a height "
            f"for each of its {count:,} boxes"
        )
    anchors = np.reshape(numbers, (-1, 4))
    pairs = anchors.reshape(-1, 2, 2)[..., :: -1 if _has_y_first(anchors) else 1]
    return (pairs / (size[::-1] if pairs[:, 0].max() > 2 else 1)).reshape(-1, 4).astype(np.float32)


def _has_y_first(rows: Floats) -> bool:
    """Anchors go along one row of cells after another, so y grows steadily through the finest map, unlike x."""
    first = rows[: len(rows) // 2, :2]
    if len(first) < _FEWEST_TO_TELL_ORDER or not first.std(axis=0).all():
        return False
    one, other = np.corrcoef(np.arange(len(first)), first.T)[0, 1:]
    return bool(one > 0.8 and other < 0.5)
