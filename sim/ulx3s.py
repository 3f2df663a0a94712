"""The ULX3S in simulation, behind a serial port: `python -m amaranet.sim.ulx3s [CONFIG]`.

It is the bitstream's own Verilog, from the UART's pins to those of the SDRAM.
"""

import logging
import os
import subprocess
import sys
import tty
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from amaranth.lib.wiring import In

from amaranet.base.errors import AmaranetError
from amaranet.base.subprocesses import ProcessGroup
from amaranet.hw.boards import serial_protocol, ulx3s
from amaranet.hw.boards.catalogue import config_for
from amaranet.hw.boards.sdram.pins import CLOCKINGS
from amaranet.hw.config import Config
from amaranet.hw.rtl.accelerator import accelerator_ports
from amaranet.hw.synthesis.tools import require_tools
from amaranet.hw.verilog.cache import accelerator_source
from amaranet.sim.bench.build import FAST_FLAGS, verilate

_HARNESS = ("serial_board.cpp", "sdram_chip.h", "ecp5_cells.v")


@dataclass(frozen=True)
class SimulatedBoard:
    config: Config
    simulator: Path

    @contextmanager
    def power_up(
        self, baud_error: float = 0, clock_error: float = 0, round_trip_ns: float = 6
    ) -> Iterator[tuple[str, subprocess.Popen]]:
        """Gives the port and the process, which ends if the design breaks a rule of the SDRAM's.

        `round_trip_ns` is what the FPGA's pins and the board add to a read.
        """
        period = 1000 / (self.config.clock_mhz * (1 + clock_error))
        cycles_a_bit = 1e9 / period / (serial_protocol.BAUD * (1 + baud_error))
        arguments = cycles_a_bit, period, period * CLOCKINGS[self.config.clock_mhz].phase / 360, round_trip_ns
        with terminal() as (far_end, port), closing(ProcessGroup()) as group:
            yield port, group.start([str(self.simulator), *map(str, arguments)], stdin=far_end, stdout=far_end)


def build_board(config: Config, surroundings: Mapping[str, str] | None = None) -> SimulatedBoard:
    """`surroundings` takes the place of the Verilog around the accelerator."""
    require_tools()
    config, harness = ulx3s.board_config(config), resources.files("amaranet.sim") / "harness"
    files = {name: (harness / name).read_text() for name in _HARNESS} | dict(surroundings or ulx3s.surroundings(config))
    top = f"{ulx3s.TOP}.v"
    files[top] = files[top].replace("  amaranet accelerator (", "  resting accelerator (")
    files |= {"resting.sv": _resting(config), "amaranet.v": accelerator_source(config)}
    flags = [*FAST_FLAGS, "--pins-inout-enables", "-CFLAGS", f"-DTICK_CYCLES={serial_protocol.TICK_CYCLES}"]
    return SimulatedBoard(config, verilate("the ULX3S", ulx3s.TOP, files, flags, rewrite=True))


def _resting(config: Config) -> str:
    """Stops the accelerator's clock while it is idle. Most cycles only pass bytes on the serial line."""
    signature = accelerator_ports(config)
    ports = ", ".join(
        f"{'input' if member.flow == In else 'output'} [{len(value) - 1}:0] {'_'.join(path)}"
        for path, member, value in signature.flatten(signature.create())
    )
    return f"""module resting({ports});
  reg [7:0] wakeful = '1;
  reg is_awake = 1;
  wire is_wanted = !aresetn || s_axi_awvalid || s_axi_arvalid || ulx3s.led_busy;
  always @(posedge aclk) wakeful <= is_wanted ? '1 : wakeful - (wakeful != 0);
  always @(negedge aclk) is_awake <= is_wanted || wakeful != 0;
  amaranet accelerator(.aclk(aclk & is_awake), .*);
endmodule
"""


@contextmanager
def terminal() -> Iterator[tuple[int, str]]:
    """A pseudo-terminal's far end, and the name of its port."""
    far_end, near_end = os.openpty()
    tty.setraw(near_end)
    try:
        yield far_end, os.ttyname(near_end)
    finally:
        os.close(far_end)
        os.close(near_end)


def _main(arguments: list[str]) -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        if len(arguments) > 1 or any(argument.startswith("-") for argument in arguments):
            print(__doc__)
            return 2
        with (
            build_board(config_for(ulx3s.TOP, next(iter(arguments), None))).power_up() as (port, process),
            suppress(KeyboardInterrupt),
        ):
            print(f"The board is at --device serial:{port} until you press Ctrl-C.", flush=True)
            return process.wait()
    except AmaranetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
