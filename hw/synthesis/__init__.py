"""Area and logic depth from Yosys and, on ECP5, the routed clock from nextpnr."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amaranet.base.errors import InputError
from amaranet.base.files import write_bytes
from amaranet.base.result_folder import REPORT, ResultFolder
from amaranet.hw.config import Config
from amaranet.hw.synthesis.delays import logic_delay
from amaranet.hw.synthesis.hard_registers import absorb_flip_flops
from amaranet.hw.synthesis.netlist import count_resources, longest_path
from amaranet.hw.synthesis.routing import ROUTING_PRODUCTS, place_and_route
from amaranet.hw.synthesis.targets import TARGETS
from amaranet.hw.synthesis.tools import require_tools, run_tool
from amaranet.hw.verilog.export import write_verilog

_PRODUCTS = (
    *(REPORT, "netlist.json", "yosys.log", "sta.log", "delays.v", "comparisons.v", *ROUTING_PRODUCTS, "amaranet.bit"),
    *("ulx3s.v", "litedram.v", "ulx3s.lpf", "pll.v", "routed.config", "ecppll.log", "ecppack.log"),
    *("build.tcl", "amaranet.hwh", "timing.txt", "utilisation.txt", "vivado.log"),
)
"""Of all the targets and boards, since one may follow another in a folder."""

_log = logging.getLogger(__name__)


def synthesise(config: Config, target: str, folder: Path, *, route: bool = True) -> dict[str, Any]:
    """Leaves netlist.json and the tools' logs in `folder`, with report.json, whose content it returns."""
    if target not in TARGETS:
        raise InputError(f"--target is one of {', '.join(TARGETS)}, not {target!r}")
    if config.ultra_ram and target != "xcup":
        raise InputError(f"{config.name} uses UltraRAM, which only xcup has; set ultra_ram = false for {target}")
    require_tools()
    with start_design(folder, config, "synth").finishing():
        report = {"config": config.name, "target": target} | map_to_cells(folder, ["amaranet.v"], "amaranet", target)
        if target == "ecp5" and route:
            report |= place_and_route(folder, config.clock_mhz)
        write_report(folder, report)
    return report


def start_design(folder: Path, config: Config, command: str) -> ResultFolder:
    """Claims all that the tools may write, and writes the accelerator's Verilog for them."""
    results = ResultFolder(folder, command, _PRODUCTS)
    results.claim(*_PRODUCTS)
    write_verilog(folder, config=config)
    return results


def write_report(folder: Path, report: dict[str, Any]) -> None:
    write_bytes(folder / REPORT, json.dumps(report, indent=2).encode() + b"\n")


def map_to_cells(folder: Path, sources: Sequence[str], top: str, target: str) -> dict[str, Any]:
    _log.info("Synthesising for %s with Yosys", target)
    family = TARGETS[target]
    script = [f"read_verilog {' '.join(sources)}", *family.script(top, folder)]
    script += ["flatten -noscopeinfo", "opt_clean -purge", "write_json netlist.json"]
    run_tool("yosys", ["-p", "; ".join(script)], folder)
    netlist = json.loads((folder / "netlist.json").read_text())
    absorb_flip_flops(netlist["modules"][top])
    write_bytes(folder / "netlist.json", json.dumps(netlist).encode())
    cells = netlist["modules"][top]["cells"]
    report = count_resources(cells, family) | {"longest_path": longest_path(cells, family)}
    return report | ({"logic_ns": logic_delay(folder, top)} if family.has_delays else {})
