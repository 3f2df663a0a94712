"""Simulated annealing, in which the wires of the latest paths pull hardest.

First the logic may overlap, so that long carry chains can pass each other. Then every cell has a slot of its own.
The same seed gives the same placement.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from amaranet.base.errors import ToolError
from amaranet.hw.synthesis.placement import moves
from amaranet.hw.synthesis.placement.packed import (
    BLOCK_RAM,
    FLIP_FLOP,
    FREE,
    LAYERS,
    NO_SITE,
    SLOTS,
    TILE_ROOM,
    UPRIGHT_COST,
    Clusters,
    Integers,
    check_room,
    empty_chip,
)
from amaranet.hw.synthesis.placement.timing import Floats, Paths, Wires, arrivals, criticality, wire_ns


class _Phase(NamedTuple):
    hottest: float
    coldest: float
    steps: int
    bin_side_bits: int
    crowding_cost: float
    fill: float


_OVERLAPPING = _Phase(0.9, 0.09, 700, 2, 0.001, 0.7)
_IN_SLOTS = _Phase(0.25, 0.02, 600, 0, 0.01, 1.0)
_SWEEPS_IN_A_STEP = 5
_ACCEPTED = 0.2
"""Moves reach as far as has this share of them made."""
_TIMING_WEIGHT = 0.1
"""To share among the latest paths, for each cluster. A wire with one load weighs 1 for its length alone."""
_MEMORY = 0.99
"""Of a wire's weight, from step to step. Without it, a wire that was just shortened would be let go again."""
_MOST_TRAFFIC, _STEPS_BETWEEN_SURVEYS, _ORDERED_BELOW = 34, 10, 0.45
"""Once it is cool enough to tell, logic thins out where more wires than these cross a tile, which has about 80."""
_CONVEXITY = 0.1
"""Long wires cost more than their delay, or a cell between two others would fly to whichever pulled harder."""


def anneal(
    clusters: Clusters,
    wires: Wires,
    paths: Paths,
    planned: NDArray[np.float64],
    pins: Sequence[tuple[int, int]],
    seed: int,
) -> Integers:
    """Each cell's column and row. `planned` has the tiles to start from, where they are known.

    `pins` has the places of further cells, which are numbered after those of the clusters and never move.
    """
    chip = empty_chip()
    for layer, kind in enumerate(LAYERS):
        check_room(kind, int((clusters.layer == layer).sum()), int((chip[layer] == FREE).sum()))
    at_the_edge = [np.minimum(pin, np.subtract(chip.shape[:0:-1], 1)) for pin in pins]
    layout = moves.new_layout(chip, np.vstack([_starts(clusters, planned, chip), *at_the_edge]), seed)
    offsets = np.moveaxis(np.indices(chip[0, :, ::SLOTS].shape, float), 0, -1)
    by_distance, costs = wire_ns(offsets.sum(axis=-1)), wire_ns(offsets @ (UPRIGHT_COST, 1))
    springs, wire_of_spring = _springs(clusters, len(pins), wires, costs + _CONVEXITY * costs**2)

    def delays() -> Floats:
        x, y = layout.places[:, 0] // SLOTS, layout.places[:, 1].copy()
        return by_distance[np.abs(y[wires.driver] - y[wires.load]), np.abs(x[wires.driver] - x[wires.load])]

    # A net's length grows as the square root of its loads.
    for_length, for_timing = wires.fan_out**-0.5, criticality(paths, delays())
    count, reach = len(clusters.alignment), 30.0
    best, best_period = layout.places[:, :2], np.inf
    order, openness = _hardest_first(clusters), np.ones(by_distance.shape)
    is_hard = clusters.layer[clusters.first_cell[order]] >= BLOCK_RAM
    for phase, newcomers in ((_OVERLAPPING, order[is_hard]), (_IN_SLOTS, order[~is_hard])):
        if not moves.give_slots(layout, clusters, newcomers):
            raise ToolError("the design does not fit in an LFE5U-85F; choose a smaller configuration")
        for step, temperature in enumerate(np.geomspace(phase.hottest, phase.coldest, phase.steps)):
            if step % _STEPS_BETWEEN_SURVEYS == 0:
                traffic = _traffic(layout, wires, for_length)
                if phase is _OVERLAPPING and temperature < _ORDERED_BELOW:
                    openness = np.clip(openness * (_MOST_TRAFFIC / np.maximum(traffic, 1)) ** 0.25, 0.3, 1)
                bins = _bins(layout, clusters, phase, openness)
            springs.stiffness[:] = (for_length + _TIMING_WEIGHT * count * for_timing)[wire_of_spring]
            made = [moves.sweep(layout, clusters, springs, bins, temperature, reach) for _ in range(_SWEEPS_IN_A_STEP)]
            reach = float(np.clip(reach * (1 - _ACCEPTED + np.mean(made) / count), 2, 60))
            now = delays()
            for_timing = _MEMORY * for_timing + (1 - _MEMORY) * criticality(paths, now)
            if phase is _IN_SLOTS and (period := arrivals(paths, now)[0].max()) <= best_period:
                best, best_period = layout.places[:, :2].copy(), period
    return best[: len(clusters.layer)]


def _starts(clusters: Clusters, planned: NDArray[np.float64], chip: Integers) -> Integers:
    tiles = np.fmax.reduceat(planned, clusters.first_cell[:-1])
    tiles = np.where(np.isnan(tiles), np.nanmean(tiles, axis=0), tiles).astype(np.int32)
    room = chip.shape[2] // SLOTS - 1 - np.maximum.reduceat(clusters.offset, clusters.first_cell[:-1]) // SLOTS
    columns = SLOTS * np.minimum(tiles[:, 0], room)[clusters.cluster] + clusters.offset
    return np.stack([columns, tiles[clusters.cluster, 1]], axis=1)


def _hardest_first(clusters: Clusters) -> Integers:
    """The wide ones, and then flip-flops that can share a tile, or a slice, with the fewest."""
    starts, is_flip_flop = clusters.first_cell[:-1], clusters.layer == FLIP_FLOP
    company = [
        np.minimum.reduceat(np.where(is_flip_flop, np.bincount(controls)[controls], len(controls)), starts)
        for controls in (clusters.slice_controls, clusters.tile_controls)
    ]
    widths = np.maximum.reduceat(clusters.offset, starts)
    return np.lexsort((-widths, *company, -widths * (widths > 1))).astype(np.int32)


def _traffic(layout: moves.Layout, wires: Wires, weights: NDArray[np.floating]) -> NDArray[np.float64]:
    """The wires that would cross each tile in its busier direction, if each were spread evenly over its rectangle."""
    tiles = layout.places[:, 1::-1] // (1, SLOTS)
    low, high = np.sort([tiles[wires.driver], tiles[wires.load]], axis=0)
    sides, shape = high - low + 1, layout.chip[0, :, ::SLOTS].shape
    maps = []
    for length in (sides.T - 1) * [[1], [1 / UPRIGHT_COST]]:
        corners = np.zeros(np.add(shape, 1))
        for (row, up), (column, left) in product(*(((low[:, axis], 1), (high[:, axis] + 1, -1)) for axis in (0, 1))):
            np.add.at(corners, (row, column), up * left * weights * length / sides.prod(axis=1))
        maps.append(gaussian_filter(corners.cumsum(0).cumsum(1)[:-1, :-1], 2))
    return np.max(maps, axis=0)


def _bins(layout: moves.Layout, clusters: Clusters, phase: _Phase, openness: NDArray[np.float64]) -> moves.Bins:
    has_site, bits = layout.chip[:, :, ::SLOTS] != NO_SITE, phase.bin_side_bits
    room = phase.fill * TILE_ROOM * openness
    # A design that fills the chip cannot leave room to spare.
    needed = np.bincount(clusters.layer, clusters.bulk).max()
    room *= max(1, 1.1 * needed / room[has_site[0]].sum())
    excess = np.zeros(has_site.shape, np.int32)
    layers, rows, columns = np.nonzero(has_site)
    np.subtract.at(excess, (layers, rows >> bits, columns >> bits), room[rows, columns].round().astype(np.int32))
    x, y = layout.places[: len(clusters.layer), :2].T // [[SLOTS], [1]]
    np.add.at(excess, (clusters.layer, y >> bits, x >> bits), clusters.bulk)
    return moves.Bins(excess, bits, phase.crowding_cost)


def _springs(clusters: Clusters, pins: int, wires: Wires, costs: Floats) -> tuple[moves.Springs, NDArray[np.int64]]:
    """With each one's wire."""
    cluster = np.append(clusters.cluster, np.full(pins, -1))
    between = np.flatnonzero(cluster[wires.driver] != cluster[wires.load])
    own = np.concatenate([wires.driver[between], wires.load[between]])
    other = np.concatenate([wires.load[between], wires.driver[between]])
    order = np.argsort(own, kind="stable")
    first = np.searchsorted(own[order], clusters.first_cell).astype(np.int32)
    springs = moves.Springs(first, own[order], other[order], np.zeros(len(own), np.float32), costs)
    return springs, np.tile(between, 2)[order]
