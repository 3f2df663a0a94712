"""Faster R-CNN's regions, scores and offsets as candidate boxes in the input's pixels. NumPy alone."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

from amaranet.base.errors import InputError
from amaranet.firmware.format.heads import BoxForm, Trait
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import Detector
from amaranet.vision.boxes import Candidates, Cells, corners
from amaranet.vision.output_values import Values, blobs_text, softmax
from amaranet.vision.tasks.base import BoxTask

DELTA_DIVISORS = np.array([10, 10, 5, 5], np.float32)
_MOST_GROWTH = math.log(1000 / 16)
_USUAL_NAMES = ("roi|proposal", "cls|class|score|prob|logit", "delta|bbox|reg|offset")


class FasterRcnn(BoxTask):
    """Where the background has offsets of its own it is the first class, and otherwise the last."""

    preprocessing: ClassVar[Mapping[str, Any]] = {"fit": "letterbox"}
    for_viewing = Detector(score_threshold=0.5, nms_threshold=0.5, max_detections=100)
    for_scoring = Detector(score_threshold=0.05, nms_threshold=0.5, max_detections=100)

    def __init__(self, outputs: Sequence[Blob], size: tuple[int, int], anchors: Sequence[float] | None) -> None:
        fitting = [order for order in permutations(outputs) if _fit(*order)] if len(outputs) == 3 else []
        if not fitting:
            raise InputError(
                "--task faster-rcnn needs three outputs: regions of Rx4 or Rx5, scores of RxC, and four offsets for "
                f"each class; but the outputs are {blobs_text(outputs)}"
            )
        self._blobs = regions, scores, deltas = max(fitting, key=_names_that_fit)
        self.classes = _width(scores) - 1
        self._background_first = _width(deltas) == 4 * _width(scores)
        # Caffe's form counts both end pixels of a box, and has the divisors in its weights.
        self._is_caffe = self._background_first and (_width(regions) == 5 or deltas.name == "bbox_pred")

    @classmethod
    def of(cls, program: Program) -> BoxTask:
        head, outputs = super().of(program), program.outputs
        is_named = max(map(_names_that_fit, permutations(outputs))) == 3
        head.is_certain = is_named and all(blob.per_region for blob in outputs)
        return head

    def candidates(self, outputs: Mapping[str, Values], threshold: float) -> Candidates:
        regions, scores, deltas = (outputs[blob.name].real().reshape(-1, _width(blob)) for blob in self._blobs)
        # Probabilities that were rounded add up only roughly.
        if (scores < 0).any() or (abs(scores.sum(axis=1) - 1) > 0.25).any():
            scores = softmax(scores)
        first = int(self._background_first)
        scores = scores[:, first : first + self.classes]
        region, classes = np.nonzero(scores > threshold)
        # Four offsets alone serve every class.
        offsets = deltas.reshape(-1, deltas.shape[1] // 4, 4)[region, (classes + first) % (deltas.shape[1] // 4)]
        offsets = offsets if self._is_caffe else offsets / DELTA_DIVISORS
        starts, ends = regions[region, -4:-2], regions[region, -2:]
        sizes = ends - starts + self._is_caffe
        centres = starts + sizes * (0.5 + offsets[:, :2])
        boxes = corners(centres, sizes * np.exp(np.minimum(offsets[:, 2:], _MOST_GROWTH)))
        return Candidates(boxes, scores[region, classes], classes)

    def cells(self, outputs: Mapping[str, np.ndarray]) -> list[Cells]:
        regions, scores, deltas = (outputs[blob.name].reshape(-1, 1, _width(blob)) for blob in self._blobs)
        background = Trait.BACKGROUND_FIRST if self._background_first else Trait.BACKGROUND_LAST
        traits = background | Trait.SOFTMAX | Trait.CAFFE * self._is_caffe
        return [Cells(BoxForm.REGIONS, regions[..., -4:], scores, others=(deltas,), traits=traits)]


def _width(blob: Blob) -> int:
    return math.prod(blob.shape[1:])


def _fit(regions: Blob, scores: Blob, deltas: Blob) -> bool:
    count = _width(scores)
    return _width(regions) in (4, 5) and count > 1 and _width(deltas) in (4, 4 * count - 4, 4 * count)


def _names_that_fit(blobs: Sequence[Blob]) -> int:
    """With few classes, the shapes leave a choice. Failing names, the outputs' own order settles it."""
    return sum(bool(re.search(usual, blob.name, re.I)) for usual, blob in zip(_USUAL_NAMES, blobs, strict=True))
