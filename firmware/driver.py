"""The driver. It is the same for a simulator and for a board."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from threading import Lock
from typing import Any, Protocol, runtime_checkable
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from amaranet.base.errors import HardwareError, InputError
from amaranet.firmware.format.launches import AcceleratorSegment, Binding, Launch
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.tensors import DType
from amaranet.firmware.input_range import check_input_range
from amaranet.firmware.ports import Codes
from amaranet.firmware.runtime import Blobs, Tensors, run_frames, step_frame
from amaranet.firmware.state import ModelState
from amaranet.hw.commands import Queue
from amaranet.hw.config import FEATURES, IDENTITY, PRESETS, Config
from amaranet.hw.fields import pack, unpack
from amaranet.hw.registers import (
    COMMAND_SET_VERSION,
    MAGIC,
    REGISTERS,
    Activity,
    Cause,
    Control,
    Fault,
    Status,
    core_register,
)

_CAUSES = {
    Cause.BUS_ERROR: "the memory answered with an error",
    Cause.OUTSIDE_WINDOW: "an access lies outside the program's memory",
    Cause.ILLEGAL_COMMAND: "a command is illegal",
    Cause.WATCHDOG: "the accelerator hung, and its watchdog stopped it",
}
_STOPPING_CYCLES = 100_000

Collected = tuple[list[int], list[bytes]]
"""The values of some registers, and the content of some spans of memory."""


class Device(Protocol):
    """Registers, one block of memory, and an interrupt. Memory offsets count from the start of the block."""

    def read_register(self, offset: int) -> int: ...

    def write_register(self, offset: int, value: int) -> None: ...

    def allocate(self, size: int) -> int:
        """Takes contiguous memory, aligned to `WINDOW_ALIGNMENT`, and returns its address on the accelerator's bus."""

    def write_memory(self, offset: int, content: bytes) -> None:
        """The accelerator sees it on return, so this is where a cache is flushed."""

    def read_memory(self, offset: int, size: int) -> bytes: ...

    def wait_for_interrupt(self, cycles: int) -> bool:
        """Waits for at most this many of the accelerator's cycles."""


@runtime_checkable
class RemoteDevice(Device, Protocol):
    """A device whose link is slow, and slower still to turn round, may add these two."""

    def load(self, offset: int, content: bytes) -> None:
        """`write_memory`, for what may be there already from an earlier run."""

    def collect(self, cycles: int, registers: Sequence[int], spans: Sequence[range]) -> Collected | None:
        """`wait_for_interrupt`, and then the reads, in one round trip. None if the interrupt did not come."""


def _acknowledge(device: Device) -> None:
    device.write_register(REGISTERS["CONTROL"].offset, pack(Control(acknowledge=True)))


def _collect(device: Device, cycles: int, registers: Sequence[int], spans: Sequence[range]) -> Collected | None:
    """It also lowers the interrupt, if that came."""
    if isinstance(device, RemoteDevice):
        if collected := device.collect(cycles, registers, spans):
            _acknowledge(device)
        return collected
    if not device.wait_for_interrupt(cycles):
        return None
    _acknowledge(device)
    return list(map(device.read_register, registers)), [device.read_memory(span.start, len(span)) for span in spans]


@dataclass(frozen=True)
class CounterValues:
    cycles: int
    read_bytes: int
    write_bytes: int
    activities: tuple[int, ...]
    """Cycles by Activity. These and the bytes are sums over the cores."""


def read_config(device: Device) -> Config:
    """What the ID registers describe. They do not give the clock: a preset's is taken to be its own."""
    identity, version, vector_units, pixel_lanes, *values = (
        device.read_register(REGISTERS[n.upper()].offset) for n in ("ID", "VERSION", *FEATURES, *IDENTITY)
    )
    if identity != MAGIC:
        raise HardwareError(f"the device is no Amaranet accelerator: its ID register reads 0x{identity:08X}")
    if version != COMMAND_SET_VERSION:
        raise InputError(
            f"the device is other hardware than this drives: version is {version}, not {COMMAND_SET_VERSION}"
        )
    try:
        sizes: dict[str, Any] = dict(zip(IDENTITY, values, strict=True))
        config = Config(**sizes, pixel_lanes=pixel_lanes or 1, pack_products=False)
    except InputError as error:
        raise HardwareError(f"the device's ID registers make no sense: {error}") from None
    config = next((preset for preset in PRESETS.values() if preset == config), config)
    return replace(config, vector_units=vector_units == 1)


def _stop(device: Device) -> None:
    device.write_register(REGISTERS["CONTROL"].offset, pack(Control(stop=True)))
    device.wait_for_interrupt(_STOPPING_CYCLES)
    _acknowledge(device)


def stop_earlier_run(device: Device) -> None:
    """A start is ignored while the accelerator is busy, and the earlier run's interrupt would then pass for its own."""
    status = unpack(Status, device.read_register(REGISTERS["STATUS"].offset))
    if status.busy:
        device.write_register(REGISTERS["INTERRUPT_ENABLE"].offset, 1)
        _stop(device)
    elif status.interrupt:
        _acknowledge(device)


@dataclass(eq=False)
class _Occupancy:
    """What the drivers of one device share."""

    lock: Lock = field(default_factory=Lock)
    ticket: object = None
    """Of the driver whose program has the memory."""
    is_intact: bool = False
    """False once a load or a run has been cut short."""


_occupancies: "WeakValueDictionary[int, _Occupancy]" = WeakValueDictionary()
"""By the `id` of a device, which need not be hashable. Its drivers keep both alive."""


class Driver:
    """Checks that the device suits the program, and loads it; again if another driver has used the device since.

    A run is given up after `patience` cycles for each step that its segment has to take. `spare_bytes`
    follow the accelerator's memory in the same allocation, out of its reach.
    """

    def __init__(self, device: Device, program: Program, patience: float = 64, *, spare_bytes: int = 0) -> None:
        self._device, self._program, self._patience = device, program, patience
        self._state = ModelState(program.states, program.reset_every)
        self._cores = range(program.config.cores)
        self._spare_bytes, self._ticket = spare_bytes, object()
        self._occupancy = _occupancies.setdefault(id(device), _Occupancy())
        with self._occupancy.lock:
            config = read_config(device)
            if differences := program.other_sizes(config):
                raise InputError(f"{program.name} was compiled for other hardware: here {'; '.join(differences)}")
            program.check_features(config, "the device")
            self._load()

    def _load(self) -> None:
        device, program, occupancy = self._device, self._program, self._occupancy
        stop_earlier_run(device)
        occupancy.is_intact = False
        if occupancy.ticket is not self._ticket:
            # An allocation that fails may have freed the last one.
            occupancy.ticket = None
            self._base = device.allocate(program.memory_bytes + self._spare_bytes)
            occupancy.ticket = self._ticket
        self._write("BASE", self._base)
        self._write("SIZE", program.memory_bytes)
        self._write("INTERRUPT_ENABLE", 1)
        load = device.load if isinstance(device, RemoteDevice) else device.write_memory
        load(program.image_offset, program.image)
        occupancy.is_intact = True

    @property
    def state(self) -> dict[str, np.ndarray]:
        """What a streaming model's next frame starts from, by name. Its entries may be replaced."""
        return self._state.values

    def reset(self) -> None:
        """Puts a streaming model's state back as it was before the first frame."""
        self._state.reset()

    def run(self, inputs: Blobs) -> dict[str, np.ndarray]:
        """One frame, from the model's inputs to its outputs."""
        check_input_range(self._program, inputs, state=self.state)
        return run_frames(self._program, [inputs], self.accelerate, state=self._state)[0]

    def step(self, index: int, blobs: Blobs) -> dict[str, np.ndarray]:
        """One frame through one segment of any kind. `blobs` holds its inputs, and may hold more."""
        return step_frame(self._program, index, blobs, self.accelerate, self._state)

    def accelerate(self, index: int, items: Sequence[Tensors]) -> Sequence[Tensors]:
        """A `runtime.Accelerate`."""
        return self.run_segment(index, items)[0]

    def run_segment(self, index: int, frames: Sequence[Tensors]) -> tuple[list[Tensors], CounterValues]:
        """One start of an accelerator segment, on as many frames, regions or sequences as one of its launches takes."""
        segment, occupancy = self._program.segments[index], self._occupancy
        assert isinstance(segment, AcceleratorSegment)
        with occupancy.lock:
            if self._spare_bytes and occupancy.ticket is not self._ticket:
                raise InputError(f"another program has taken the device's memory since {self._program.name} was loaded")
            if occupancy.ticket is not self._ticket or not occupancy.is_intact:
                self._load()
            return self._launch(segment, frames)

    def _launch(self, segment: AcceleratorSegment, frames: Sequence[Tensors]) -> tuple[list[Tensors], CounterValues]:
        launch = segment.launch_for(len(frames))
        assert len(frames) <= launch.items
        for frame, tensors in enumerate(frames):
            for binding in segment.inputs:
                self._write_tensor(binding, frame, tensors[binding.port.tensor.name])
        for core, queue in product(self._cores, Queue):
            self._write(f"{queue.name}_ADDRESS", launch.cores[core][queue].offset, core)
            self._write(f"{queue.name}_LENGTH", len(launch.cores[core][queue].layers), core)
        self._occupancy.is_intact = False
        self._write("CONTROL", pack(Control(start=True)))
        names = ("READ_BYTES", "WRITE_BYTES", *(f"{activity.name}_CYCLES" for activity in Activity))
        counters = [REGISTERS["CYCLES"], *(core_register(name, core) for name in names for core in self._cores)]
        spans = [range(output.offset, output.offset + len(frames) * output.frame_bytes) for output in segment.outputs]
        (cycles, *counts), contents = self._await_end(segment, launch, [counter.offset for counter in counters], spans)
        outputs: list[Tensors] = [
            {
                binding.port.tensor.name: _tensor(binding, content, frame)
                for binding, content in zip(segment.outputs, contents, strict=True)
            }
            for frame in range(len(frames))
        ]
        read, written, *activities = np.array(counts, np.int64).reshape(len(names), -1).sum(axis=1).tolist()
        return outputs, CounterValues(cycles, read, written, tuple(activities))

    def _await_end(
        self, segment: AcceleratorSegment, launch: Launch, registers: list[int], spans: list[range]
    ) -> Collected:
        limit = int(self._patience * (launch.steps + 1000))
        if (collected := _collect(self._device, limit, [REGISTERS["STATUS"].offset, *registers], spans)) is None:
            executing = self._describe_progress(segment, launch)
            _stop(self._device)
            raise HardwareError(f"the run had not ended after {limit:,} cycles, and was stopped at {executing}")
        self._occupancy.is_intact = True
        (status, *values), contents = collected
        if not unpack(Status, status).done:
            fault = unpack(Fault, self._read("FAULT"))
            command = self._describe(segment, launch, fault.core, fault.queue, self._read("FAULT_COMMAND"))
            raise HardwareError(f"{_CAUSES.get(fault.cause, 'the run was stopped')}, at {command}")
        return values, contents

    def _describe_progress(self, segment: AcceleratorSegment, launch: Launch) -> str:
        places = ((c, q, self._read(f"{q.name}_COMPLETED", c)) for c, q in product(self._cores, Queue))
        unfinished = [
            (core, queue, done) for core, queue, done in places if done < len(launch.cores[core][queue].layers)
        ]
        return "; ".join(self._describe(segment, launch, *place) for place in unfinished) or "its end"

    def _describe(self, segment: AcceleratorSegment, launch: Launch, core: int, queue: Queue, index: int) -> str:
        commands, whose = launch.cores[core][queue], f"core {core}'s" if len(self._cores) > 1 else "the"
        place = f"command {index} of {whose} {queue.name.lower()} queue"
        if index >= len(commands.layers):
            return place
        opcode = "a command"
        with suppress(ValueError):
            opcode = self._program.command(launch.cores[core], queue, index).opcode.name
        return f"{place} ({opcode} for layer {segment.layers[commands.layers[index]].name!r})"

    def _write_tensor(self, binding: Binding, frame: int, values: Codes) -> None:
        rows = np.zeros(binding.frame_bytes, np.int8)
        if binding.port.tensor.dtype is DType.INT16:
            wide = np.asarray(values, np.int16)
            _plane(binding, rows, 0)[...] = (wide & 0xFF) - 128
            _plane(binding, rows, 1)[...] = wide >> 8
        else:
            _plane(binding, rows, 0)[...] = values
        self._device.write_memory(binding.offset + frame * binding.frame_bytes, rows.tobytes())

    def _read(self, name: str, core: int = 0) -> int:
        return self._device.read_register(core_register(name, core).offset)

    def _write(self, name: str, value: int, core: int = 0) -> None:
        self._device.write_register(core_register(name, core).offset, value)


def _tensor(binding: Binding, content: bytes, frame: int) -> Codes:
    rows = np.frombuffer(content, np.int8, binding.frame_bytes, frame * binding.frame_bytes)
    if binding.port.tensor.dtype is DType.INT16:
        low, high = (_plane(binding, rows, plane).astype(np.int16) for plane in range(2))
        return high << 8 | low + 128
    return _plane(binding, rows, 0).copy()


def _plane(binding: Binding, rows: NDArray[np.int8], plane: int) -> NDArray[np.int8]:
    """A view of one byte of each code, counted from the lowest."""
    strides = (binding.row_bytes, binding.pixel_bytes, 1)
    return np.ndarray(binding.port.tensor.shape, np.int8, rows, plane * binding.plane_bytes + binding.channel, strides)
