"""How an image becomes a model's input. A program stores this; `amaranet.vision` carries it out."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from amaranet.errors import InputError

Fit = Literal["crop", "letterbox", "stretch"]
Resampling = Literal["bilinear", "bicubic"]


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
    resampling: Resampling = "bilinear"

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            # JSON and callers give lists.
            values = tuple(float(value) for value in getattr(self, name))
            object.__setattr__(self, name, values)
            if len(values) not in (1, 3):
                raise InputError(f"--{name} has {len(values)} values; give one, or one for each of three channels")
            if not all(map(math.isfinite, values)):
                raise InputError(f"--{name} must be finite, and is {','.join(map(str, values))}")
        if min(self.std) <= 0:
            raise InputError(f"--std divides each pixel, so it must be above zero, and is {min(self.std):g}")
        for name, kind in (("fit", Fit), ("resampling", Resampling)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise InputError(f"--{name} is one of {', '.join(get_args(kind))}, not {value!r}")
        if not 0 < self.crop_fraction <= 1:
            raise InputError(f"the crop fraction must be above 0 and at most 1, and is {self.crop_fraction:g}")
        if self.pad_value is not None and not 0 <= self.pad_value <= 255:
            raise InputError(f"--pad-value is a pixel value, from 0 to 255, and is {self.pad_value:g}")

    @property
    def normalises(self) -> bool:
        """Whether the mean or the deviation changes any pixel."""
        return any(self.mean) or any(value != 1 for value in self.std)
