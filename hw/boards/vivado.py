"""Zynq boards: a Vivado script for the block design, the bitstream and PYNQ's description of it."""

from __future__ import annotations

import json
import logging
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amaranet.base.errors import InputError, ToolError
from amaranet.base.files import write_bytes
from amaranet.base.result_folder import ResultFolder
from amaranet.base.subprocesses import run_program
from amaranet.hw.boards.zynq import XC7Z020, XCK26, XCZU3EG, XCZU7EV, Chip

if TYPE_CHECKING:
    from amaranet.hw.config import Config

_ARGUMENTS = ("-mode", "batch", "-nojournal", "-source", "build.tcl")
_STEP_MHZ, _SLOWEST_MHZ = 5, 25
_MIB = 1 << 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ZynqBoard:
    """The design uses no pin of the board, and its boot loader sets up the rest, so Vivado needs no board files."""

    name: str
    part: str
    chip: Chip
    preset: str
    ddr_mib: int
    crystal_mhz: float = 33.333333
    """The processing system's."""
    pool_mib: int | None = None
    """The contiguous memory that its PYNQ image leaves free, where that is known to be little."""

    def check(self, config: Config) -> None:
        if config.ultra_ram and not self.chip.ultra_rams:
            raise InputError(f"{config.name}: ultra_ram is true, but the {self.part} has no UltraRAM")

    def build(self, config: Config, folder: Path) -> dict[str, Any]:
        """Writes the Verilog and build.tcl. Without Vivado on PATH, `bitstream` is None and `next` says what to run."""
        # Every command's help lists the boards, and must not wait for this.
        from amaranet.hw.synthesis import start_design, write_report

        self.check(config)
        report: dict[str, Any] = {"board": self.name, "config": config.name, "part": self.part}
        report["script"] = str(folder / "build.tcl")
        advice = f"Vivado is not on PATH. On a machine that has it, run this in {folder}: vivado {' '.join(_ARGUMENTS)}"
        results = start_design(folder, config, "build")
        with results.finishing():
            write_bytes(folder / "build.tcl", self._script(config).encode())
            vivado = shutil.which("vivado")
            report |= _run(vivado, results) if vivado else {"bitstream": None, "next": advice}
            write_report(folder, report)
        return report

    def _script(self, config: Config) -> str:
        family = self.chip.family
        ports = dict(zip(config.master_ports, family.memory_ports, strict=False))
        settings = {**family.settings, family.crystal_setting: self.crystal_mhz}
        settings |= family.over_512_mib if self.ddr_mib > 512 else {}
        settings |= {name: value for port in ports.values() for name, value in port.settings.items()}
        values = {
            "part": self.part,
            "clocks_mhz": " ".join(f"{mhz:g}" for mhz in _clocks_to_try(config.clock_mhz)),
            "clock_setting": f"CONFIG.{family.clock_setting}",
            **family.variables,
            "ddr_bytes": f"0x{min(self.ddr_mib, family.most_ddr_mib) * _MIB:08X}",
            "ps_settings": _rows(f"CONFIG.{name} {{{value}}}" for name, value in settings.items()),
            "memory_ports": _rows(f"{master} {port.bus} {port.clock} {port.segment}" for master, port in ports.items()),
        }
        variables = "".join(f"set {name} {{{value}}}\n" for name, value in values.items())
        steps = (resources.files("amaranet.hw.boards") / "vivado.tcl").read_text()
        return f"# Builds amaranet.bit and amaranet.hwh: vivado {' '.join(_ARGUMENTS)}\n\n{variables}\n{steps}"


ZYNQ_BOARDS = {
    board.name.lower(): board
    for board in (
        ZynqBoard("pynq-z2", "xc7z020clg400-1", XC7Z020, "xc7z020", ddr_mib=512, crystal_mhz=50, pool_mib=120),
        ZynqBoard("zedboard", "xc7z020clg484-1", XC7Z020, "xc7z020", ddr_mib=512),
        ZynqBoard("zybo-z7-20", "xc7z020clg400-1", XC7Z020, "xc7z020", ddr_mib=1024),
        ZynqBoard("ultra96-v2", "xczu3eg-sbva484-1-i", XCZU3EG, "xc7z020", ddr_mib=2048),
        ZynqBoard("kv260", "xck26-sfvc784-2LV-c", XCK26, "k26", ddr_mib=4096),
        ZynqBoard("zcu104", "xczu7ev-ffvc1156-2-e", XCZU7EV, "k26", ddr_mib=2048),
    )
}


def _clocks_to_try(wanted: float) -> list[float]:
    return [wanted, *reversed(range(_SLOWEST_MHZ, ceil(wanted), _STEP_MHZ))]


def _rows(rows: Iterable[str]) -> str:
    return "".join(f"\n    {row}" for row in rows) + "\n"


def _run(vivado: str, results: ResultFolder) -> dict[str, Any]:
    folder = results.path
    log = folder / "vivado.log"
    _log.info("Running Vivado; its log is %s", log)
    result = run_program(
        [vivado, *_ARGUMENTS], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if result.returncode or not results.has_new("amaranet.bit"):
        lines = result.stdout.strip().splitlines() or [f"it ended with status {result.returncode}"]
        cause = next((line for line in lines if line.startswith("ERROR")), lines[-1])
        raise ToolError(f"Vivado made no bitstream (see {log}): {cause}")
    timing = json.loads((folder / "timing.json").read_text())
    if missed := timing["missed_mhz"]:
        _log.info("The design misses timing at %g MHz, so its clock is %g MHz", missed[0], timing["clock_mhz"])
    return timing | {"bitstream": str(folder / "amaranet.bit")}
