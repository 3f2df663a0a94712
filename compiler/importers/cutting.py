"""Leaves out the layers that the wanted outputs do not need, which may be ones that cannot be read at all."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Layer = TypeVar("Layer")


def needed_layers(
    layers: Sequence[Layer],
    wanted: Iterable[Hashable],
    reads: Callable[[Layer], Iterable[Hashable]],
    writes: Callable[[Layer], Iterable[Hashable]],
) -> list[Layer]:
    """`layers` are in the order that they run. One may write a tensor that it reads, as Caffe's do."""
    pending, kept = set(wanted), []
    for layer in reversed(layers):
        if pending.intersection(writes(layer)):
            kept.append(layer)
            pending = pending.difference(writes(layer)).union(reads(layer))
    return kept[::-1]
