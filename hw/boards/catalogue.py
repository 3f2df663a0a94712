"""The boards by name, and the room that each has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, Protocol

from amaranet.base.errors import InputError
from amaranet.hw import sdram_chip
from amaranet.hw.boards.ulx3s import Ulx3s
from amaranet.hw.boards.vivado import ZYNQ_BOARDS
from amaranet.hw.boards.zynq import Chip
from amaranet.hw.config import MOST_CORES, Config
from amaranet.hw.config_file import ConfigSource, load_config


class BoardDesign(Protocol):
    @property
    def preset(self) -> str:
        """The fastest that fits."""

    def check(self, config: Config) -> None:
        """Refuses what the board cannot be built with."""

    def build(self, config: Config, folder: Path) -> dict[str, Any]:
        """Goes as far towards a bitstream as the tools here allow, and writes report.json, whose content it returns."""


@dataclass(frozen=True)
class Budget:
    """Resources are under `synth`'s names."""

    target: str
    part: Mapping[str, int]
    surroundings: Mapping[str, int]
    """What the board's own design takes, for each core."""
    axi_bytes: int
    """The width of a memory port. A wider bus would be converted to it."""
    cores: int = MOST_CORES
    memory_ports: int = 1
    """The most for a lone core that the board's memory can keep busy."""
    memory_bytes: int | None = None
    """For programs, where that is scarce."""
    memory_kind: str = "standard"
    """Of `MEMORY_KINDS`."""
    fastest_mhz: float = inf

    def clocked(self, config: Config) -> Config:
        return replace(config, clock_mhz=min(config.clock_mhz, self.fastest_mhz))

    def left_for(self, cores: int) -> dict[str, int]:
        return {name: amount - cores * self.surroundings.get(name, 0) for name, amount in self.part.items()}


BOARDS: dict[str, BoardDesign] = {"ulx3s": Ulx3s(), **ZYNQ_BOARDS}

_SMARTCONNECT = {"lut": 4000, "ff": 6000}
"""An allowance for Vivado's interconnect, which has not been measured."""


def _zynq_budget(chip: Chip) -> Budget:
    family = chip.family
    return Budget(chip.target, chip.resources, _SMARTCONNECT, family.port_bytes, memory_ports=family.lone_core_ports)


BUDGETS = {
    "ulx3s": Budget(
        "ecp5",
        {"lut": 83_640, "ff": 83_640, "dsp": 156, "bram": 208},
        {"lut": 2100, "ff": 1400, "bram": 4},
        axi_bytes=16,
        cores=1,
        memory_bytes=sdram_chip.BYTES,
        memory_kind="sdram",
        fastest_mhz=sdram_chip.FASTEST_MHZ,
    ),
    **{name: _zynq_budget(board.chip) for name, board in ZYNQ_BOARDS.items()},
}


def find_board(name: str) -> BoardDesign:
    if name.lower() not in BOARDS:
        raise InputError(f"--board is one of {', '.join(BOARDS)}, not {name!r}")
    return BOARDS[name.lower()]


def preset_of(board: BoardDesign, cores: int | None = None) -> Config:
    """Several cores have one memory port each."""
    preset = load_config(board.preset)
    return load_config(replace(preset, memory_ports=1) if cores and cores > 1 else preset, cores)


def config_for(name: str, config: ConfigSource | None = None, cores: int | None = None) -> Config:
    """What `--board` stands for: the board's preset, or else `config`, which must suit the board."""
    board = find_board(name)
    chosen = load_config(config, cores) if config else preset_of(board, cores)
    board.check(chosen)
    return BUDGETS[name.lower()].clocked(chosen)
