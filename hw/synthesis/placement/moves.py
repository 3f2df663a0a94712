"""The annealer's inner loop, which Numba compiles."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from amaranet.hw.synthesis.placement.packed import BLOCK_RAM, FLIP_FLOP, FREE, LUT, NO_SITE, SLOTS, Clusters, Integers
from amaranet.hw.synthesis.placement.timing import Floats

_MOST_DISPLACED = 40
_MOST_RELIEF = 8
"""That a move may be hoped to bring to its bins."""
_LEAPS = 0.15
"""The share of moves that go straight to the other end of a wire."""

# Nothing here allocates, and counting references to the arrays would take most of the time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": True, "error_model": "numpy"}
_compiled, _inlined = njit(cache=True, **_OPTIONS), njit(forceinline=True, **_OPTIONS)


class Layout(NamedTuple):
    chip: Integers
    """The cell in each slot."""
    places: Integers
    """By cell: its column and its row, and then those of the move that is being tried."""
    moving: Integers
    """The clusters of that move."""
    random_state: Integers


class Bins(NamedTuple):
    """Squares of tiles, in which each cell too many costs more than the last."""

    excess: Integers
    """Of the cells' bulk over the bin's room, by layer, row and column."""
    side_bits: int
    cost: float


class Springs(NamedTuple):
    """The wires between clusters, listed under both."""

    first: Integers
    own_cell: Integers
    other_cell: Integers
    stiffness: Floats
    costs: Floats
    """Of a spring's length, by the tiles down and across."""


_NOW, _TRIED = 0, 2


@_inlined
def _uniform(layout: Layout) -> float:
    layout.random_state[0] = state = layout.random_state[0] * 6364136223846793005 + 1442695040888963407
    return float((state >> 33 & 0x7FFFFFFF) + 0.5) / 2**31


@_inlined
def _fits(layout: Layout, clusters: Clusters, cell: int, column: int, row: int) -> bool:
    chip, layer = layout.chip, clusters.layer[cell]
    if chip[layer, row, column] != FREE:
        return False
    if layer <= FLIP_FLOP and clusters.takes_bypass[cell]:
        beside = chip[LUT + FLIP_FLOP - layer, row, column]
        if beside >= 0 and clusters.takes_bypass[beside]:
            return False
    if layer == FLIP_FLOP:
        beside = chip[layer, row, column ^ 1]
        if beside >= 0 and clusters.slice_controls[beside] != clusters.slice_controls[cell]:
            return False
        for slot in range(SLOTS):
            beside = chip[layer, row, column ^ slot]
            if beside >= 0:
                return clusters.tile_controls[beside] == clusters.tile_controls[cell]
    return True


@_inlined
def _aim(layout: Layout, clusters: Clusters, cluster: int, column: int, row: int) -> bool:
    """Sets where its cells are to be tried, unless that is off the chip."""
    first, last = clusters.first_cell[cluster], clusters.first_cell[cluster + 1]
    _, rows, columns = layout.chip.shape
    if column & clusters.alignment[cluster] - 1 or not (0 <= row < rows and column >= 0):
        return False
    if column + clusters.offset[last - 1] >= columns:
        return False
    for cell in range(first, last):
        layout.places[cell, _TRIED], layout.places[cell, _TRIED + 1] = column + clusters.offset[cell], row
    return True


@_inlined
def _lift(layout: Layout, clusters: Clusters, count: int, when: int) -> None:
    for index in range(count):
        for cell in range(clusters.first_cell[layout.moving[index]], clusters.first_cell[layout.moving[index] + 1]):
            slot = clusters.layer[cell], layout.places[cell, when + 1], layout.places[cell, when]
            if layout.chip[slot] == cell:
                layout.chip[slot] = FREE


@_inlined
def _put(layout: Layout, clusters: Clusters, count: int, when: int) -> bool:
    for index in range(count):
        for cell in range(clusters.first_cell[layout.moving[index]], clusters.first_cell[layout.moving[index] + 1]):
            column, row = layout.places[cell, when], layout.places[cell, when + 1]
            if not _fits(layout, clusters, cell, column, row):
                _lift(layout, clusters, index + 1, when)
                return False
            layout.chip[clusters.layer[cell], row, column] = cell
    return True


@_inlined
def _settle(layout: Layout, clusters: Clusters, count: int, when: int) -> None:
    """Makes both of each cell's places the one of `when`."""
    for index in range(count):
        for cell in range(clusters.first_cell[layout.moving[index]], clusters.first_cell[layout.moving[index] + 1]):
            for axis in range(2):
                layout.places[cell, _TRIED - when + axis] = layout.places[cell, when + axis]


@_inlined
def _crowd(layout: Layout, clusters: Clusters, bins: Bins, count: int, when: int, sign: int) -> float:
    """Adds the moving cells to their bins, or takes them away. Returns what that costs."""
    cost = 0
    for index in range(count):
        for cell in range(clusters.first_cell[layout.moving[index]], clusters.first_cell[layout.moving[index] + 1]):
            row, column = layout.places[cell, when + 1], layout.places[cell, when] // SLOTS
            at = clusters.layer[cell], row >> bins.side_bits, column >> bins.side_bits
            cost -= max(bins.excess[at], 0) ** 2
            bins.excess[at] += sign * clusters.bulk[cell]
            cost += max(bins.excess[at], 0) ** 2
    return bins.cost * cost


@_inlined
def _stretch(layout: Layout, springs: Springs, count: int) -> float:
    places, cost = layout.places, np.float32(0)
    for index in range(count):
        for spring in range(springs.first[layout.moving[index]], springs.first[layout.moving[index] + 1]):
            own, other = np.uint32(springs.own_cell[spring]), np.uint32(springs.other_cell[spring])
            for when in (_NOW, _TRIED):
                across = np.uint32(abs((places[own, when] >> 3) - (places[other, when] >> 3)))
                down = np.uint32(abs(places[own, when + 1] - places[other, when + 1]))
                cost += springs.stiffness[spring] * springs.costs[down, across] * np.float32(when - 1)
    return float(cost)


@_inlined
def _displace(layout: Layout, clusters: Clusters) -> int:
    """Aims what is in the first moving cluster's way at where that was. Returns how many move, negated if stuck."""
    places, count = layout.places, 1
    first, last = clusters.first_cell[layout.moving[0]], clusters.first_cell[layout.moving[0] + 1]
    right, down = places[first, _TRIED] - places[first, 0], places[first, _TRIED + 1] - places[first, 1]
    width = clusters.offset[last - 1] + 1
    if not down and abs(right) < width:
        # A chain that slides along its row leaves only its other end free.
        right = width if right > 0 else -width
    for cell in range(first, last):
        other = layout.chip[clusters.layer[cell], places[cell, _TRIED + 1], places[cell, _TRIED]]
        if other == NO_SITE:
            return -count
        if other >= 0 and places[other, _TRIED] == places[other, 0] and places[other, _TRIED + 1] == places[other, 1]:
            cluster = clusters.cluster[other]
            anchor = clusters.first_cell[cluster]
            if count == _MOST_DISPLACED or clusters.first_cell[cluster + 1] - anchor > 2 * (last - first) + 2:
                return -count
            if not _aim(layout, clusters, cluster, places[anchor, 0] - right, places[anchor, 1] - down):
                return -count
            layout.moving[count] = cluster
            count += 1
    return count


@_inlined
def _propose(layout: Layout, clusters: Clusters, cluster: int, near: int, reach: float) -> bool:
    """Aims it at a site within `reach` tiles of the cell `near`."""
    first = clusters.first_cell[cluster]
    is_hard = clusters.layer[first] >= BLOCK_RAM
    reach = max(reach, 25.0) if is_hard else reach
    for _ in range(200 if is_hard else 1):
        column = layout.places[near, 0] + round((2 * _uniform(layout) - 1) * reach * SLOTS)
        column &= -clusters.alignment[cluster]
        row = layout.places[near, 1] + round((2 * _uniform(layout) - 1) * reach)
        if (column != layout.places[first, 0] or row != layout.places[first, 1]) and (
            _aim(layout, clusters, cluster, column, row) and layout.chip[clusters.layer[first], row, column] != NO_SITE
        ):
            return True
    return False


@_compiled
def give_slots(layout: Layout, clusters: Clusters, order: Integers) -> bool:
    """Puts each of these clusters near where `places` has it. Returns whether all found room."""
    for cluster in order:
        layout.moving[0], reach = cluster, 0.5
        first = clusters.first_cell[cluster]
        while not _put(layout, clusters, 1, _TRIED):
            _propose(layout, clusters, cluster, first, min(reach, 70.0))
            reach += 0.02
            if reach > 1000:
                return False
        _settle(layout, clusters, 1, _TRIED)
    return True


@_inlined
def _exchange(layout: Layout, clusters: Clusters, count: int) -> bool:
    _lift(layout, clusters, count, _NOW)
    if _put(layout, clusters, count, _TRIED):
        return True
    _put(layout, clusters, count, _NOW)
    return False


@_compiled
def sweep(layout: Layout, clusters: Clusters, springs: Springs, bins: Bins, temperature: float, reach: float) -> int:
    """Tries one move of each cluster, and returns how many were made. Those without slots may overlap."""
    made = 0
    for cluster in range(len(clusters.alignment)):
        first = clusters.first_cell[cluster]
        has_slots = layout.chip[clusters.layer[first], layout.places[first, 1], layout.places[first, 0]] == first
        layout.moving[0], near, within = cluster, first, reach
        wires = springs.first[cluster + 1] - springs.first[cluster]
        if wires and _uniform(layout) < _LEAPS:
            near = springs.other_cell[springs.first[cluster] + int(_uniform(layout) * wires)]
        elif not has_slots:
            # Many wires hold it the more tightly.
            within = max(reach / np.sqrt(1 + wires / 16), 1.0)
        count = -1
        if _propose(layout, clusters, cluster, near, within):
            count = _displace(layout, clusters) if has_slots else 1
        outcome = _NOW
        if count > 0:
            gain = -temperature * np.log(_uniform(layout)) - _stretch(layout, springs, count)
            if gain > -_MOST_RELIEF:
                gain -= _crowd(layout, clusters, bins, count, _NOW, -1)
                gain -= _crowd(layout, clusters, bins, count, _TRIED, 1)
                if gain > 0 and (not has_slots or _exchange(layout, clusters, count)):
                    outcome, made = _TRIED, made + 1
                else:
                    _crowd(layout, clusters, bins, count, _TRIED, -1)
                    _crowd(layout, clusters, bins, count, _NOW, 1)
        _settle(layout, clusters, abs(count), outcome)
    return made


def new_layout(chip: Integers, places: Integers, seed: int) -> Layout:
    return Layout(chip, np.tile(places, 2).astype(np.int32), np.zeros(_MOST_DISPLACED, np.int32), np.array([seed]))
