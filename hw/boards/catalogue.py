"""The boards by name."""

from pathlib import Path
from typing import Any, Protocol

from amaranet.errors import InputError
from amaranet.hw.boards.ulx3s import Ulx3s
from amaranet.hw.boards.vivado import ZYNQ_BOARDS
from amaranet.hw.config import Config


class Board(Protocol):
    @property
    def preset(self) -> str:
        """The largest that fits."""

    def build(self, config: Config, folder: Path) -> dict[str, Any]:
        """Goes as far towards a bitstream as the tools here allow, and returns what report.json should hold."""


BOARDS: dict[str, Board] = {"ulx3s": Ulx3s(), **ZYNQ_BOARDS}


def find_board(name: str) -> Board:
    if name.lower() not in BOARDS:
        raise InputError(f"--board is one of {', '.join(BOARDS)}, not {name!r}")
    return BOARDS[name.lower()]
