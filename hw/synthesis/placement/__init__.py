"""Places an ECP5 netlist for its clock. It needs the `synth` extra."""

from collections.abc import Iterable, Mapping

import numpy as np

from amaranet.hw.synthesis.netlist import Cell
from amaranet.hw.synthesis.placement.annealing import anneal
from amaranet.hw.synthesis.placement.floorplan import plan_floor
from amaranet.hw.synthesis.placement.packed import find_clusters, pin_places, site_name
from amaranet.hw.synthesis.placement.timing import read_delays

_PLANNED = "planned_place"
"""An attribute, since nextpnr keeps those as it renames and splits the cells."""


def plan(cells: Mapping[str, Cell]) -> None:
    """Before packing: gives each cell a rough place."""
    for name, (x, y) in plan_floor(cells).items():
        cells[name]["attributes"][_PLANNED] = f"{x:.0f},{y:.0f}"


def place(cells: Mapping[str, Cell], sdf: Iterable[str], seed: int) -> None:
    """After packing: gives each cell its site."""
    names, clusters = find_clusters(cells)
    pins = pin_places(cells)
    wires, paths = read_delays(sdf, [*names, *pins])
    planned = np.array([cells[name]["attributes"].get(_PLANNED, "nan,nan").split(",") for name in names], float)
    places = anneal(clusters, wires, paths, planned, list(pins.values()), seed)
    for name, layer, (column, row) in zip(names, clusters.layer, places.tolist(), strict=True):
        # With NEXTPNR_BEL, the router would take a carry's or a RAM's LUT for one whose inputs it may swap.
        cells[name]["attributes"]["BEL"] = site_name(layer, column, row)
