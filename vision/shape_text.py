"""Shapes as messages give them."""

from collections.abc import Iterable

from amaranet.firmware.segments import Blob


def shape_text(shape: tuple[int, ...]) -> str:
    """A shape as `--input-shape` spells it."""
    return "x".join(map(str, shape)) or "scalar"


def blobs_text(blobs: Iterable[Blob]) -> str:
    return ", ".join(f"{blob.name!r} {shape_text(blob.shape).replace('-1', 'N')}" for blob in blobs)
