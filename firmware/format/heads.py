"""Where a detector's values lie, so that the C driver can decode boxes without knowing the model."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag

from amaranet.firmware.format.records import tagged
from amaranet.firmware.format.settings import Detector


class BoxForm(IntEnum):
    """What a head's box values are."""

    DISTANCES = 1
    """From the cell's centre to each side, in cells; or 16 bins for each."""
    DECODED = 2
    """A centre and a size, or corners; in pixels, or in shares of the input."""
    FINISHED = 3
    """Corners, a score and a class."""
    ANCHORED = 4
    """YOLOv5's shift, growth and objectness."""
    CENTRES = 5
    """A centre, a size and an objectness."""
    OFFSETS = 6
    """An SSD's shift and growth of the cell's anchor."""
    SHIFTS = 7
    """MediaPipe's centre and size, in pixels from the cell's anchor."""
    LISTED = 8
    """Corners from an SSD's post-processing. The other parts are each box's class, and the number of boxes."""
    REGIONS = 9
    """Faster R-CNN's corners. The other part has four offsets from them, for each class or for all."""


class Trait(IntFlag):
    """How a head's values are to be read, beyond its form."""

    BACKGROUND_FIRST = 1
    BACKGROUND_LAST = 2
    SOFTMAX = 4
    """Any logits go through that, and not through a sigmoid."""
    Y_FIRST = 8
    MAY_BE_CORNERS = 16
    """Offsets that look like corners are corners."""
    CAFFE = 32
    """A region holds both its end pixels, and its offsets have been divided already."""


@tagged("HeadPart")
@dataclass(frozen=True)
class Part:
    """Some values of each cell. Places count a blob's elements, or the bytes from the first code of a port's map."""

    blob: str
    port: int
    """Among the first segment's outputs, or -1 for a blob in the workspace."""
    first: int
    steps: tuple[int, ...]
    """To the next row, column and value."""
    scales: tuple[tuple[float, int], ...]
    """Each value's scale and zero point."""


@tagged("Head")
@dataclass(frozen=True)
class Head:
    form: int
    grid: tuple[int, int]
    stride: int
    anchor: tuple[float, float]
    box: Part
    scores: Part
    others: tuple[Part, ...] = ()
    traits: int = 0
    anchors: bytes = b""
    """Empty, or each cell's x, y, width and height as shares of the input, in little-endian float32."""


@tagged("Heads")
@dataclass(frozen=True)
class Heads:
    heads: tuple[Head, ...]
    defaults: Detector
    """The task's thresholds."""
