"""Boxes as left, top, right, bottom: their sizes, and which of them to keep. NumPy alone."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amaranet.firmware.format.heads import BoxForm
from amaranet.vision.keypoints import Keypoint
from amaranet.vision.maps import Mask

MOST_CANDIDATES = 30_000
"""Of the best-scoring boxes, how many enter non-maximum suppression."""


@dataclass(frozen=True)
class Detection:
    number: int
    """The class, from 0, with no place for a background."""
    label: str
    score: float
    box: tuple[float, float, float, float]
    keypoints: tuple[Keypoint, ...] = ()
    mask: Mask | None = field(default=None, compare=False)


class Candidates(NamedTuple):
    boxes: NDArray[np.floating]
    scores: NDArray[np.floating]
    classes: NDArray[np.intp]


class Detailed(NamedTuple):
    """Candidates that have more than a box."""

    found: Candidates
    keypoints: NDArray[np.floating] | None = None
    """Candidate x point x its x, y and score."""
    mask_weights: NDArray[np.floating] | None = None
    prototypes: NDArray[np.floating] | None = None
    """Maps that cover the input. A candidate's weighted sum of them is its mask's logits."""


class Cells(NamedTuple):
    """Views of a head's values, as row x column x value."""

    form: BoxForm
    box: NDArray
    scores: NDArray
    stride: int = 0
    anchor: tuple[float, float] = (0.0, 0.0)
    others: tuple[NDArray, ...] = ()
    traits: int = 0
    anchors: NDArray[np.floating] | None = None
    """One for each cell, in their order."""


def are_corners(boxes: NDArray[np.floating]) -> bool:
    """Whether hardly any ends before it starts. Of many centres and sizes, or of offsets, a large share seem to."""
    return bool((boxes[:, 2:] < boxes[:, :2]).mean() < 0.02)


def corners(centres: NDArray[np.floating], sizes: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def areas(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def suppress(candidates: Candidates, threshold: float, most: int) -> list[int]:
    """The boxes that no better one of their class overlaps by more than `threshold`, by index, the best first."""
    order = np.argsort(-candidates.scores, kind="stable")[:MOST_CANDIDATES]
    boxes, classes = candidates.boxes[order], candidates.classes[order]
    sizes, alive = areas(boxes), np.ones(len(order), bool)
    kept: list[int] = []
    while len(kept) < most and alive.any():
        best = int(alive.argmax())
        kept.append(int(order[best]))
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        inner = np.maximum(boxes[rivals, :2], boxes[best, :2]), np.minimum(boxes[rivals, 2:], boxes[best, 2:])
        shared = areas(np.concatenate(inner, axis=1))
        alive[rivals[shared > threshold * (sizes[rivals] + sizes[best] - shared)]] = False
    return kept
