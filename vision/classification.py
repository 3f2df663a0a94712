"""From a classifier's scores to its classes."""

from collections.abc import Sequence

import numpy as np

TOP_CLASSES = 5


def best_classes(scores: np.ndarray) -> list[int]:
    """The best first and, of equal scores, the lower class."""
    return np.argsort(-scores.ravel().astype(float), kind="stable")[:TOP_CLASSES].tolist()


def has_background(labels: Sequence[str], classes: int) -> bool:
    """Some models put a background class first, which label files leave out."""
    return len(labels) == classes - 1 > 1
