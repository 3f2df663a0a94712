"""A program loaded on a simulated device, with the bench's checks on every run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from amaranet.errors import HardwareError
from amaranet.firmware.driver import Counters, Driver
from amaranet.firmware.program import Program
from amaranet.firmware.runtime import Tensors
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.sim.device import SimulatedDevice
from amaranet.sim.model import Recording

OnProgress = Callable[[int], None]
"""Is told how many of a segment's compute commands have completed."""


@dataclass(frozen=True)
class SegmentRun:
    outputs: list[Tensors]
    counters: Counters
    recording: Recording | None
    """A board has no bench to record it."""
    seconds: float


class Session:
    def __init__(self, device: SimulatedDevice, program: Program, timing: MemoryTiming) -> None:
        self._device = device
        # At worst, each word is a burst of its own and waits for the last.
        self._driver = Driver(device, program, (2 * timing.latency + 8 + 1 / timing.bandwidth) / (1 - timing.stalls))

    def run_segment(self, index: int, frames: Sequence[Tensors], on_progress: OnProgress) -> SegmentRun:
        device, model = self._device, self._device.model
        device.on_progress = on_progress
        seconds, (read, written) = device.seconds, model.traffic
        try:
            outputs, counters = self._driver.run_segment(index, frames)
        finally:
            if model.violation:
                raise HardwareError(f"the accelerator broke a rule of the bus: {model.violation}")
        recording = model.recording()
        accounts = {
            "cycles": (counters.cycles, recording.cycles),
            "cycles by activity": (sum(counters.activities), recording.cycles),
            "bytes read": (counters.read_bytes, model.traffic[0] - read),
            "bytes written": (counters.write_bytes, model.traffic[1] - written),
        }
        for what, (counted, observed) in accounts.items():
            if (counted - observed) % (1 << 32):
                raise HardwareError(f"the hardware counted {counted:,} {what}, but the bench {observed:,}")
        return SegmentRun(outputs, counters, recording, device.seconds - seconds)
