"""The rounding rules of requantisation, which computes `value * multiplier / 2**shift`."""

from enum import Enum


class Rounding(Enum):
    HALF_EVEN = 0
    """ONNX's rule."""
    HALF_UP = 1
    """One rounding, with ties towards plus infinity."""
    TWICE = 2
    """LiteRT's rule: 31 bits are dropped with ties up, then the rest with ties away from zero.

    With a shift of 31 or less it is the same as HALF_UP.
    """
