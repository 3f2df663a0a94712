"""The C++ memory model and recorder that both RTL backends share."""

import ctypes
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amaranet.hw.commands import Queue
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.registers import Activity

# The recorder counts from two cycles before a run, and the probe's registers add the rest.
_START_LAG, _COMPLETION_LAG = 4, 3


@dataclass(frozen=True)
class Recording:
    """The bench's own account of a core's run. `starts` and `completions` have each queue's commands' cycles."""

    cycles: int
    starts: tuple[NDArray[np.int64], ...]
    completions: tuple[NDArray[np.int64], ...]
    activities: NDArray[np.int64]
    """Cycles by compute command and Activity."""

    @property
    def last_event(self) -> int:
        """When a command last began or completed."""
        return max((int(cycles[-1]) for cycles in (*self.starts, *self.completions) if len(cycles)), default=0)

    def spans(self, queue: Queue) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The cycles in which commands were taken and completed, as a waveform counts them.

        One that never completed lasts to the end.
        """
        starts, ends = self.starts[queue] - _START_LAG, self.completions[queue] - _COMPLETION_LAG
        return starts, np.append(ends, np.full(max(0, len(starts) - len(ends)), self.cycles))[: len(starts)]


class _Timing(ctypes.Structure):
    _fields_ = (
        ("latency", ctypes.c_uint32),
        ("in_flight", ctypes.c_uint32),
        ("bandwidth", ctypes.c_double),
        ("stalls", ctypes.c_double),
        ("seed", ctypes.c_uint32),
        ("waits_for_both", ctypes.c_uint32),
        ("sdram", ctypes.c_uint32),
    )


def call(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"amaranet_{name}"]
    function.restype = result
    return function(*arguments)


class MemoryModel:
    """`library` has harness/model.cpp linked in. The bench's `model` port takes `handle`."""

    BASE = 0x1000_0F00
    """Neither zero nor a multiple of 4 KiB, so that every run tests relocation."""

    def __init__(self, library: ctypes.CDLL, axi_bytes: int, timing: MemoryTiming, ports: int = 1) -> None:
        self._library, self._ports = library, range(ports)
        arguments = ctypes.byref(_Timing(*astuple(timing)))
        self.handle: int = call(library, "model_new", ctypes.c_void_p, axi_bytes, ports, arguments)
        self.memory = np.zeros(0, np.uint8)

    def close(self) -> None:
        self._call("delete", None)

    def allocate(self, size: int) -> int:
        """Maps `size` bytes of noise in place of the last, and returns their bus address."""
        self.memory = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        self._call("map", None, ctypes.c_void_p(self.memory.ctypes.data), self.BASE, ctypes.c_uint32(size))
        return self.BASE

    def fail(self, offset: int, size: int) -> None:
        """Makes these bytes of the memory, and no others, answer with an error."""
        self._call("fail", None, ctypes.c_uint64(self.BASE + offset), ctypes.c_uint64(self.BASE + offset + size))

    def permit(self, reads: Iterable[range], writes: Iterable[range]) -> None:
        """From now on, a burst that leaves these bytes of the memory is a violation."""
        for is_write, spans in enumerate((reads, writes)):
            bounds: list[int] = []
            for span in sorted(filter(None, spans), key=lambda span: span.start):
                if bounds and span.start <= bounds[-1]:
                    bounds[-1] = max(bounds[-1], span.stop)
                else:
                    bounds += (span.start, span.stop)
            addresses = (ctypes.c_uint64 * len(bounds))(*(self.BASE + bound for bound in bounds))
            self._call("permit", None, is_write, addresses, ctypes.c_uint64(len(bounds)))

    @property
    def violation(self) -> str:
        """The first rule of the bus that the accelerator broke, if any."""
        rule = self._call("violation", ctypes.c_char_p).decode()
        return rule and f"{rule}, in cycle {self.violation_cycle:,} of its run"

    @property
    def violation_cycle(self) -> int:
        return self._call("violation_cycle", ctypes.c_uint64)

    @property
    def idle(self) -> bool:
        return all(self._call("idle", ctypes.c_int, port) for port in self._ports)

    @property
    def traffic(self) -> tuple[int, int]:
        """All the bytes ever read, and written."""
        read, written = (
            sum(self._call(name, ctypes.c_uint64, port) for port in self._ports)
            for name in ("read_bytes", "write_bytes")
        )
        return read, written

    @property
    def completed_computes(self) -> int:
        """By the first core."""
        return len(self._series(0, len(Queue) + Queue.COMPUTE))

    def recording(self, core: int = 0) -> Recording:
        series = [self._series(core, index) for index in range(2 * len(Queue) + 1)]
        return Recording(
            cycles=self._call("cycles", ctypes.c_uint64),
            starts=tuple(series[: len(Queue)]),
            completions=tuple(series[len(Queue) : -1]),
            activities=series[-1].reshape(-1, len(Activity)),
        )

    def _series(self, core: int, index: int) -> NDArray[np.int64]:
        values = ctypes.POINTER(ctypes.c_int64)()
        count = self._call("series", ctypes.c_uint64, core, index, ctypes.byref(values))
        return np.ctypeslib.as_array(values, (count,)).copy() if count else np.zeros(0, np.int64)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        return call(self._library, f"model_{name}", result, ctypes.c_void_p(self.handle), *arguments)
