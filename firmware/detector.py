"""How a detector's outputs become boxes. A program stores this; `amaranet.vision.detection` carries it out."""

import math
from dataclasses import dataclass

from amaranet.errors import InputError

MOST_DETECTIONS = 10_000


@dataclass(frozen=True)
class Detector:
    """None leaves the choice to the program's task."""

    score_threshold: float | None = None
    nms_threshold: float | None = None
    """A box is dropped if it overlaps a better one of its class by more than this, as intersection over union."""
    max_detections: int | None = None
    anchors: tuple[float, ...] | None = None
    """YOLOv5's widths and heights in the input's pixels, in turn, from the finest head to the coarsest."""

    def __post_init__(self) -> None:
        for flag, value in (("--score-threshold", self.score_threshold), ("--nms-threshold", self.nms_threshold)):
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"{flag} is {value:g}, but must be from 0 to 1")
        if self.max_detections is not None and not 1 <= self.max_detections <= MOST_DETECTIONS:
            raise InputError(f"--max-detections is {self.max_detections}, but must be from 1 to {MOST_DETECTIONS:,}")
        sizes = self.anchors
        if sizes is not None and (not sizes or len(sizes) % 2 or not all(0 < size < math.inf for size in sizes)):
            raise InputError("--anchors takes a width and a height for each anchor, all above zero")
