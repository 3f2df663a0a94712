"""Runs networks, and the doctor, through the serial port of the ULX3S's own Verilog.

The line takes most of the cycles, so MobileNetV2 needs a quarter of an hour, and YOLOv5n twice that.
"""

import warnings
from contextlib import closing, nullcontext
from pathlib import Path

from arguments import parser_for
from networks import NETWORKS, Network

import amaranet
from amaranet.doctor import check_device, show
from amaranet.firmware.serial_device import SerialDevice
from amaranet.hw.boards.catalogue import config_for
from amaranet.hw.boards.serial_protocol import BAUD
from amaranet.jobs import execution
from amaranet.sim.ulx3s import build_board

NAMES = ("kws", "resnet8", "vww", "mobilenet_v2", "yolov5n", "doctor")
HEADINGS = ("", "cycles", "predicted", "`--board ulx3s`", "bytes to load", "bytes to load again", "bytes a frame")


class Meter:
    """Counts the bytes on a device's line, both ways."""

    def __init__(self, device: SerialDevice) -> None:
        self._link, self._bytes, self._trips = device.link, 0, device.link.round_trips
        port = device.link._port
        write, read = port.write, port.read
        port.write, port.read = lambda content: write(self._count(content)), lambda size: self._count(read(size))

    def _count(self, content: bytes) -> bytes:
        self._bytes += len(content)
        return content

    def take(self) -> tuple[int, int]:
        """The bytes and the round trips since it was last asked."""
        taken = self._bytes, self._link.round_trips - self._trips
        self._bytes, self._trips = 0, self._link.round_trips
        return taken


def measure(network: Network, shared: Path, device: SerialDevice) -> list[str]:
    model, source = network.job(shared)
    program = amaranet.compile(model, board="ulx3s", **network.options(shared))
    meter, loads, load = Meter(device), [], device.load

    def metered_load(offset: int, content: bytes) -> None:
        load(offset, content)
        loads.append(meter.take()[0])

    device.load = metered_load
    report = amaranet.run(program, source, device="serial:simulated").report
    frame_bytes, trips = meter.take()
    if not report["bit_exact"] or report["host_macs"]:
        raise SystemExit(f"{network.title}: {report['mismatch'] or 'some layers ran on the host'}")
    amaranet.Runner(program, device="serial:simulated").close()
    cycles = report["cycles"]
    benched = amaranet.run(program, source, board="ulx3s", backend="verilator").report["cycles"]
    errors = (f"{other / cycles - 1:+.1%}" for other in (report["predicted_cycles"], benched))
    seconds = frame_bytes * 10 / BAUD + cycles / device.clock_mhz / 1e6
    return [network.title, f"{cycles:,}", *errors, *(f"{n:,}" for n in (*loads, frame_bytes, trips)), f"{seconds:.3f}"]


def main() -> None:
    arguments, board = parser_for(__doc__, NAMES).parse_args(), build_board(config_for("ulx3s"))
    warnings.simplefilter("ignore", amaranet.AmaranetWarning)
    print(f"| {' | '.join(HEADINGS)} | round trips | seconds a frame |")
    for name in arguments.names:
        with board.power_up() as (port, _), closing(SerialDevice(port)) as device:
            execution.open_device = lambda _, device=device: nullcontext(device)
            if name != "doctor":
                print(f"| {' | '.join(measure(NETWORKS[name], arguments.shared, device))} |", flush=True)
            elif not show(check_device(device)):
                raise SystemExit(1)


if __name__ == "__main__":
    main()
