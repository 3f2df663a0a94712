"""What a program needs of the board that it is compiled for, beyond the accelerator."""

import warnings
from collections.abc import Iterable
from math import ceil

from amaranet.base.errors import AmaranetWarning
from amaranet.firmware.host.segments import beyond_numpy
from amaranet.hw.boards.catalogue import BUDGETS
from amaranet.hw.boards.vivado import ZYNQ_BOARDS

_MIB = 1 << 20


def warn_of_memory(name: str, size: int, board: str) -> None:
    """For a board whose design, or whose Linux, limits how much the accelerator reaches."""
    if (budget := BUDGETS.get(board.lower())) and budget.memory_bytes and size > budget.memory_bytes:
        message = f"{name} needs {size:,} bytes of memory, and the {board}'s bitstream has {budget.memory_bytes:,}"
        warnings.warn(message, AmaranetWarning, stacklevel=1)
    if (zynq := ZYNQ_BOARDS.get(board.lower())) and zynq.pool_mib and size > zynq.pool_mib * _MIB:
        need = f"{name} needs {ceil(size / _MIB):,} MiB of contiguous memory"
        message = f"{need}, and the {zynq.name}'s PYNQ image leaves about {zynq.pool_mib}; boot it with a larger cma="
        warnings.warn(message, AmaranetWarning, stacklevel=1)


def warn_of_runtimes(name: str, segments: Iterable[object], board: str) -> None:
    """A Zynq is its own host. Any other board's is the PC, which has all that the compiler has."""
    if board.lower() in ZYNQ_BOARDS:
        for runtime, operators in beyond_numpy(segments).items():
            message = (
                f"{name} needs {runtime} for {', '.join(operators)}, and PYNQ on the {board} does not have it. "
                "Cut the model before those with --outputs, which `amaranet check` lists, or install it there; "
                "PyPI has it for a 64-bit processor alone"
            )
            warnings.warn(message, AmaranetWarning, stacklevel=1)
