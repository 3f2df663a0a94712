"""From an ECP5 netlist to its routed clock: nextpnr packs, checks and routes, and `placement` places."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from amaranet.base.errors import ToolError
from amaranet.base.files import write_bytes
from amaranet.hw.synthesis.netlist import Cell
from amaranet.hw.synthesis.tools import StalledError, run_tool

_SCRATCH = ("planned.json", "packed.json", "packed.sdf")
ROUTING_PRODUCTS = (*_SCRATCH, "packing.log", "placed.json", "nextpnr.log", "timing.json")
PART = ("--85k", "--package", "CABGA381", "--speed", "6")
_PLACEMENTS = 3
"""Now and then one leaves a few wires that the router would fight over for ever."""
_MADE_UP = re.compile(r"(?<=.)(_(TRELLIS|LUT4|CCU2C|PFUMX|L6MUX21)_|\$).*")
"""Yosys names a cell after a signal, and then after every cell between the two."""

_log = logging.getLogger(__name__)


def place_and_route(folder: Path, clock_mhz: float, pins: str | None = None) -> dict[str, Any]:
    """netlist.json, on the slowest grade of LFE5U-85F. With `pins`, an LPF file, it also writes routed.config."""
    from amaranet.hw.synthesis.placement import place, plan

    _log.info("Placing and routing, which takes some minutes")
    job = [*PART, "--freq", f"{clock_mhz:g}", "--timing-allow-fail", *([] if pins else ["--out-of-context"])]
    netlist, top = _read(folder / "netlist.json")
    plan(top["cells"])
    write_bytes(folder / "planned.json", json.dumps(netlist).encode())
    packing = ["--json", "planned.json", "--pack-only", "--write", "packed.json", "--sdf", "packed.sdf"]
    run_tool("nextpnr", [*job, *packing, *(["--lpf", pins] if pins else [])], folder, "packing")

    # This placer moves nothing that has a site, but it checks them all, and shares out the DSP blocks' enables.
    checking = ["--json", "placed.json", "--no-pack", "--placer", "sa", "--starttemp", "0"]
    # router2 is quicker, but it strings a net's loads one after another, which costs a third of the clock.
    routing = ["--router", "router1", "--report", "timing.json", *(["--textcfg", "routed.config"] if pins else [])]
    for seed in range(1, _PLACEMENTS + 1):
        netlist, top = _read(folder / "packed.json")
        with (folder / "packed.sdf").open() as sdf:
            place(top["cells"], sdf, seed)
        write_bytes(folder / "placed.json", json.dumps(readable_again(netlist)).encode())
        try:
            run_tool("nextpnr", [*job, *checking, *routing], folder, may_stall=True)
        except StalledError:
            _log.info("The router is stuck on placement %d of %d", seed, _PLACEMENTS)
            continue
        for name in _SCRATCH:
            (folder / name).unlink()
        return _clock(json.loads((folder / "timing.json").read_text()))
    raise ToolError(f"nextpnr could route none of {_PLACEMENTS} placements; choose a smaller configuration")


def readable_again(netlist: Cell) -> Cell:
    """Mends what nextpnr cannot read of its own netlist."""
    (top,) = netlist["modules"].values()
    # The settings would override the command line's, and the pins have their cells already.
    top.update(settings={}, ports={})
    for cell in top["cells"].values():
        # It would forget the open inputs, which it must tie off.
        cell["connections"] = {port: bits or ["x"] for port, bits in cell["connections"].items()}
    return netlist


def _read(path: Path) -> tuple[Cell, Cell]:
    netlist = json.loads(path.read_bytes())
    return netlist, next(module for module in netlist["modules"].values() if "top" in module["attributes"])


def _clock(timing: dict[str, Any]) -> dict[str, Any]:
    path = next(
        critical["path"] for critical in timing["critical_paths"] if critical["from"] == critical["to"] != "<async>"
    )
    return {
        "fmax_mhz": int(10 * min(clock["achieved"] for clock in timing["fmax"].values())) / 10,
        "critical_path": list(dict.fromkeys(_MADE_UP.sub("", step["to"]["cell"]) for step in path)),
    }
