"""Predicts a segment's cycles from its commands: the four engines and the bus, event by event, with no data."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import count
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from amaranet.hw.commands import Command, Compute, Opcode, Queue, Repeat, Transfer, command_bytes
from amaranet.hw.config import BURST_WORDS, Config
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.model import timing
from amaranet.hw.model.sdram import Sdram
from amaranet.hw.registers import Activity

_WAITS = (Activity.WAIT_IMAGE, Activity.WAIT_PARAMETERS, Activity.WAIT_PIPELINE, Activity.WAIT_STORE)

_Process = Iterator[float | tuple[list, int]]
"""Yields a time to sleep until, or a list and the length to wait for it to reach."""


@dataclass(frozen=True)
class Prediction:
    cycles: int
    activities: list[list[float]]
    """Cycles by compute command, one core's after another's, and Activity."""


def predict(cores: Sequence[Sequence[Sequence[Command]]], config: Config, memory: MemoryTiming) -> Prediction:
    """`cores` has each one's queues."""
    machines: list[_Machine] = []
    machines += (_Machine(queues, config, memory, machines) for queues in cores)
    order = count()
    ready = [(0.0, next(order), machine, process) for machine in machines for process in machine.processes()]
    blocked: list[tuple[list, int, _Machine, _Process]] = []
    while ready:
        now, _, machine, process = heapq.heappop(ready)
        machine.now = now
        request = next(process, None)
        if isinstance(request, tuple):
            blocked.append((*request, machine, process))
        elif request is not None:
            heapq.heappush(ready, (max(request, now), next(order), machine, process))
        for waiter in [waiter for waiter in blocked if len(waiter[0]) >= waiter[1]]:
            blocked[:] = [other for other in blocked if other is not waiter]
            heapq.heappush(ready, (now, next(order), waiter[2], waiter[3]))
    cycles = (
        max((times[-1] for machine in machines for times in machine.completed if times), default=0.0) + timing.FINISH
    )
    return Prediction(round(cycles), [row for machine in machines for row in machine.activities_until(cycles)])


def _run_starts(command: Transfer, first: int, step: Callable[[Repeat], int]) -> NDArray[np.int64]:
    inner, outer = (np.arange(loop.times) * step(loop) for loop in (command.inner, command.outer))
    return first + np.add.outer(outer, inner).reshape(-1, 1)


def _bursts(command: Transfer, config: Config) -> list[tuple[int, int, int]]:
    """Each one's port, address and length. A run is cut at multiples of the longest."""
    runs = _run_starts(command, command.memory_address, attrgetter("memory_step"))
    starts = runs % BURST_WORDS
    edges = np.clip(np.arange(0, command.words + 2 * BURST_WORDS, BURST_WORDS), starts, starts + command.words)
    lengths = np.diff(edges)
    ports = np.zeros_like(lengths)
    if config.memory_ports > 1 and command.opcode is Opcode.LOAD_WEIGHTS:
        row = config.weight_row_words
        columns = (_run_starts(command, command.cache_address, attrgetter("cache_step")) + edges[:, :-1] - starts) % row
        ports += (columns >= row // 2) & (columns + lengths <= row)
    addresses = (runs - starts + edges[:, :-1]) * config.word_bytes
    return list(zip(*(column[lengths > 0].tolist() for column in (ports, addresses, lengths)), strict=True))


class _Channel:
    """One direction of the bus."""

    turn_bursts = 2
    """The bursts that a transfer is modelled as asking for at a time."""

    def __init__(self, memory: MemoryTiming, writes: bool) -> None:
        self._before, self._after = (0, memory.latency) if writes else (memory.latency, 0)
        self._beat = 1 / memory.bandwidth
        self._in_flight = deque([0.0] * memory.in_flight)
        self._issued = self._data_free = 0.0

    def request(self, now: float, address: int, words: int, conflicts: bool) -> tuple[float, float]:
        """When the next burst can follow it, and when it is done."""
        beat = max(self._beat, timing.BANK_CONFLICTS) if conflicts else self._beat
        self._issued = max(now, self._issued + timing.BURST_GAP, self._in_flight.popleft() + 1)
        self._data_free = max(self._data_free, self._issued + self._before) + words * beat
        self._in_flight.append(self._data_free + self._after)
        return self._issued, self._in_flight[-1]


class _SdramChannel:
    """One direction of a bus to SDRAM, which takes one burst while another waits in line."""

    turn_bursts = 1
    """Reads and writes take turns, burst by burst, and each turn costs cycles."""

    def __init__(self, memory: MemoryTiming, chip: Sdram, config: Config, writes: bool) -> None:
        self._chip, self._writes, self._beat = chip, writes, memory.beat_cycles(config.axi_bytes)
        self._latency = memory.latency - self._beat + 1
        self._in_line = 0.0

    def request(self, now: float, address: int, words: int, conflicts: bool) -> tuple[float, float]:
        # A write is gathered whole before it gets in line, and is answered as soon as it has.
        offered = max(now, self._in_line + timing.BURST_GAP) + self._writes * words
        self._in_line, ended = self._chip.serve(offered, address, words * self._beat, self._writes)
        return self._in_line, self._in_line + 2 if self._writes else ended + self._latency


def _channels(memory: MemoryTiming, config: Config) -> list[_Channel | _SdramChannel]:
    """A port's, for reads and for writes."""
    if memory.sdram:
        chip = Sdram()
        return [_SdramChannel(memory, chip, config, writes) for writes in (False, True)]
    return [_Channel(memory, writes) for writes in (False, True)]


class _Machine:
    def __init__(
        self, queues: Sequence[Sequence[Command]], config: Config, memory: MemoryTiming, peers: list["_Machine"]
    ) -> None:
        self._queues, self._config, self._peers = queues, config, peers
        self.now = 0.0
        self._reads, self._writes = zip(*(_channels(memory, config) for _ in range(config.memory_ports)), strict=True)
        self._array_until = 0.0
        self._open: list[list[float]] = [[] if queue == Queue.COMPUTE else [0.0] for queue in Queue]
        """When each command's engine can accept it."""
        self._released: list[list[tuple[float, Activity]]] = [[] for _ in Queue]
        self.completed: list[list[float]] = [[] for _ in Queue]
        self._activities: list[list[float]] = []

    def processes(self) -> list[_Process]:
        engines = [self._compute() if queue == Queue.COMPUTE else self._transfer(queue) for queue in Queue]
        return engines + [self._sequence(queue) for queue in Queue]

    def activities_until(self, end: float) -> list[list[float]]:
        if self._activities:
            self._activities[-1][Activity.FINISHING] += end - self._array_until
        return self._activities

    def _sequence(self, queue: Queue) -> _Process:
        """A command is fetched once the one before has been accepted."""
        bursts = _bursts(Transfer(words=command_bytes(queue) // self._config.word_bytes), self._config)
        for index, command in enumerate(self._queues[queue]):
            if index:
                yield self._open[queue], index
                yield max(self._open[queue][index - 1], self._released[queue][-1][0])
            # Where the commands lie is not known here, but each queue's have rows of their own.
            place = (queue << 24) + index * command_bytes(queue)
            fetched = max(self._reads[0].request(self.now, place, words, conflicts=False)[1] for *_, words in bursts)
            released = (fetched + timing.FETCH, Activity.WAIT_COMMAND)
            for other, needed in enumerate(astuple(command.waits)):
                if needed:
                    yield self.completed[other], needed
                    released = max(released, (self.completed[other][needed - 1] + timing.RELEASE, _WAITS[other]))
            for peer, needed in zip(
                self._peers, astuple(command.peers) if isinstance(command, Transfer) else (), strict=False
            ):
                if needed:
                    yield (stores := peer.completed[Queue.STORE]), needed
                    released = max(released, (stores[needed - 1] + timing.RELEASE + 1, Activity.WAIT_STORE))
            self._released[queue].append(released)

    def _transfer(self, queue: Queue) -> _Process:
        for index, command in enumerate(self._queues[queue]):
            assert isinstance(command, Transfer)
            yield self._released[queue], index + 1
            released = self._released[queue][index][0]
            yield released + timing.TRANSFER_START + timing.STORE_START * (queue == Queue.STORE)
            channels = self._writes if queue == Queue.STORE else self._reads
            bursts, done, turn = _bursts(command, self._config), 0.0, channels[0].turn_bursts
            last_run = len(bursts) - len(bursts) // (command.inner.times * command.outer.times)
            for start in range(0, len(bursts), turn):
                # The splitter takes the next command while it cuts this one's last run.
                if start <= last_run < start + turn:
                    self._open[queue].append(self.now)
                conflicts = queue != Queue.PARAMETERS and self.now < self._array_until
                for port, address, words in bursts[start : start + turn]:
                    issued, arrived = channels[port].request(self.now, address, words, conflicts)
                    done = max(done, arrived)
                yield issued
            self.completed[queue].append(max([done + timing.TRANSFER_END, *self.completed[queue][-1:]]))

    def _compute(self) -> _Process:
        config, latency = self._config, timing.array_latency(self._config)
        post_start = post_end = 0.0
        for index, command in enumerate(self._queues[Queue.COMPUTE]):
            assert isinstance(command, Compute)
            yield self._released[Queue.COMPUTE], index + 1
            released, cause = self._released[Queue.COMPUTE][index]
            spent = [0.0] * len(Activity)
            spent[cause] = max(0.0, released - self._array_until)
            accepted = max(released, self._array_until, post_start)
            self._open[Queue.COMPUTE].append(accepted)
            yield accepted

            steps, pace = timing.array_steps(command, config.pixel_lanes), timing.cycles_a_word(command)
            words, parts = pace * timing.post_words(command, config.pixel_lanes), pace * command.tile.parts
            post_start = max(accepted + 1, post_end + 1)
            first_word = post_start + timing.post_lead(command, config)
            taking = words + timing.residual_conflicts(command, config)
            stepping = timing.stepping_cycles(command, config)
            last_word = max(first_word + taking, accepted + latency + max(taking, stepping + parts) * (steps > 0))
            array_end = max(accepted + stepping, last_word - config.sum_queue_depth * parts if steps else 0)
            post_end = last_word + timing.post_latency(command, config)

            spent[Activity.ACTIVE] = steps
            spent[Activity.WAIT_POST] = array_end - steps - max(released, self._array_until)
            self._activities.append(spent)
            self._array_until = array_end
            self.completed[Queue.COMPUTE].append(post_end)
