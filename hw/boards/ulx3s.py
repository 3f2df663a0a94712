"""A bitstream for the ULX3S 85F, by open tools."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from amaranet.base.errors import InputError, ToolError
from amaranet.base.files import write_bytes
from amaranet.hw import sdram_chip
from amaranet.hw.config import Config
from amaranet.hw.synthesis import map_to_cells, start_design, write_report
from amaranet.hw.synthesis.routing import place_and_route
from amaranet.hw.synthesis.tools import require_tools, run_tool
from amaranet.hw.verilog.export import write_verilog

TOP = "ulx3s"
_SOURCES = (f"{TOP}.v", "litedram.v", "amaranet.v")
_CRYSTAL_MHZ = 25
_SLOWEST_MHZ = 50
"""Below this, no whole number of cycles is near enough to a bit's time."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ulx3s:
    preset: str = "small"

    def check(self, config: Config) -> None:
        board_config(config)

    def build(self, config: Config, folder: Path) -> dict[str, Any]:
        config = board_config(config)
        require_tools()
        with start_design(folder, config, "build").finishing():
            report = {"board": TOP, "config": config.name} | _close_timing(config, folder)
            bitstream = folder / "amaranet.bit"
            run_tool("ecppack", ["--compress", "routed.config", bitstream.name], folder)
            report |= {"memory_bytes": sdram_chip.BYTES, "bitstream": str(bitstream)}
            write_report(folder, report)
        return report


def _close_timing(config: Config, folder: Path) -> dict[str, Any]:
    """The UART's divisor and the SDRAM's times are part of the logic, so a slower clock is a new design."""
    wanted = config.clock_mhz
    while (report := _route(config, folder))["fmax_mhz"] < config.clock_mhz:
        missed = f"routes at {report['fmax_mhz']} MHz, not {config.clock_mhz:g}"
        if config.clock_mhz == _SLOWEST_MHZ:
            raise ToolError(
                f"the design {missed}, which is the slowest clock that the UART allows, so no bitstream was written "
                f"(see {folder / 'nextpnr.log'}); choose a smaller configuration"
            )
        config = replace(config, clock_mhz=max(_pll_mhz(report["fmax_mhz"]), _SLOWEST_MHZ))
        _log.info("The design %s, so it is built again for %g MHz", missed, config.clock_mhz)
    return report | {"wanted_mhz": wanted, "clock_mhz": config.clock_mhz}


def _route(config: Config, folder: Path) -> dict[str, Any]:
    from amaranet.hw.boards.sdram.pins import CLOCKINGS

    write_sources(config, folder)
    megahertz, phase = f"{config.clock_mhz:g}", str(CLOCKINGS[config.clock_mhz].phase)
    clocks = ["--clkin", str(_CRYSTAL_MHZ), "--clkout0", megahertz, "--clkout1", megahertz, "--phase1", phase]
    run_tool("ecppll", [*clocks, "--module", "pll", "--file", "pll.v"], folder)
    report = map_to_cells(folder, [*_SOURCES, "pll.v"], TOP, "ecp5")
    return report | place_and_route(folder, config.clock_mhz, f"{TOP}.lpf")


def board_config(config: Config) -> Config:
    """With the clock that the PLL gives: the highest multiple of the crystal's that `config` and the SDRAM allow."""
    rules = {
        "cores = 1": config.cores == 1,
        "memory_ports = 1": config.memory_ports == 1,
        "pack_products = false": not config.pack_products,
        "ultra_ram = false": not config.ultra_ram,
        f"clock_mhz of at least {_SLOWEST_MHZ}": config.clock_mhz >= _SLOWEST_MHZ,
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError(f"{config.name}: the ULX3S needs {' and '.join(broken)}; start from the preset small")
    return replace(config, clock_mhz=_pll_mhz(config.clock_mhz))


def _pll_mhz(most: float) -> float:
    return min(most, sdram_chip.FASTEST_MHZ) // _CRYSTAL_MHZ * _CRYSTAL_MHZ


def write_sources(config: Config, folder: Path) -> None:
    from amaranet.hw.boards.ulx3s_top import pin_constraints

    write_verilog(folder, config=config)
    for name, text in (surroundings(config) | {f"{TOP}.lpf": pin_constraints()}).items():
        write_bytes(folder / name, text.encode())


def surroundings(config: Config) -> dict[str, str]:
    """The Verilog around the accelerator, by file. `config` is `board_config`'s."""
    from amaranet.hw.boards.sdram.controller import controller_verilog
    from amaranet.hw.boards.sdram.pins import CLOCKINGS
    from amaranet.hw.boards.ulx3s_top import Ulx3sTop
    from amaranet.hw.verilog.conversion import component_verilog

    controller = controller_verilog(config.clock_mhz, CLOCKINGS[config.clock_mhz].read_latency)
    return {f"{TOP}.v": component_verilog(Ulx3sTop(config), TOP), "litedram.v": controller}
