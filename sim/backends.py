"""The two ways to simulate the RTL, and a board. Each gives a function that runs a segment."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from multiprocessing import Pipe
from time import perf_counter

from amaranet.base.errors import AmaranetError, ToolError
from amaranet.firmware.driver import Device, Driver
from amaranet.firmware.format.program import Program
from amaranet.firmware.runtime import Tensors
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.sim.bench.build import build_cocotb_bench
from amaranet.sim.bench.session import OnProgress, SegmentRun, Session
from amaranet.sim.cocotb_runner import simulation
from amaranet.sim.verilator_device import VerilatorDevice

RunSegment = Callable[[int, Sequence[Tensors], OnProgress], SegmentRun]


@contextmanager
def verilator_backend(program: Program, timing: MemoryTiming) -> Iterator[RunSegment]:
    with closing(VerilatorDevice(program.config, timing)) as device:
        yield Session(device, program, timing).run_segment


@contextmanager
def cocotb_backend(program: Program, timing: MemoryTiming) -> Iterator[RunSegment]:
    simulator = build_cocotb_bench(program.config)
    ours, theirs = Pipe()
    variables = {"AMARANET_CONNECTION": str(theirs.fileno()), "COCOTB_REWRITE_ASSERTION_FILES": ""}
    with (
        ours,
        theirs,
        tempfile.TemporaryFile() as log,
        simulation(
            simulator,
            "bench",
            "amaranet.sim.bench.cocotb_server",
            variables=variables,
            output=log,
            descriptors=(theirs.fileno(),),
        ) as (process, _),
    ):
        theirs.close()
        unsent = [(program, timing)]

        def run_segment(index: int, frames: Sequence[Tensors], on_progress: OnProgress) -> SegmentRun:
            try:
                while unsent:
                    ours.send(unsent.pop())
                ours.send((index, frames))
                while isinstance(reply := ours.recv(), int):
                    on_progress(reply)
            except (EOFError, OSError):
                process.wait()
                log.seek(0)
                ending = log.read().decode(errors="replace")[-2000:]
                raise ToolError(f"the simulator ended with status {process.returncode}:\n{ending}") from None
            if isinstance(reply, AmaranetError):
                raise reply
            return reply

        yield run_segment


def board_backend(program: Program, board: Device) -> RunSegment:
    driver = Driver(board, program)

    def run_segment(index: int, frames: Sequence[Tensors], _: OnProgress) -> SegmentRun:
        began = perf_counter()
        return SegmentRun(*driver.run_segment(index, frames), recordings=(), seconds=perf_counter() - began)

    return run_segment


RTL_BACKENDS = {"cocotb": cocotb_backend, "verilator": verilator_backend}
