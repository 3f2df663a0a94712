"""How an image becomes a model's input. A program stores this; `amaranet.vision` carries it out."""

from dataclasses import dataclass
from typing import Literal

Fit = Literal["crop", "letterbox", "stretch"]


@dataclass(frozen=True)
class Preprocessing:
    """`(pixel - mean) / std`, on values of 0 to 255, in the model's channel order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    fit: Fit = "crop"
    crop_fraction: float = 0.875
    """The central part of the image that `crop` keeps."""
    pad_value: float | None = None
    """The pixel value of `letterbox`'s bars; None is whatever the mean takes to zero."""
