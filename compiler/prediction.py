"""Predicts a segment's cycles from its commands: the four engines and the bus, event by event, with no data."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import count

from amaranet.compiler.schedule.costs import POST_GAP_CYCLES, run_cycles
from amaranet.hw.commands import Command, Compute, Opcode, Queue, Transfer, command_bytes
from amaranet.hw.config import BURST_WORDS, SUM_QUEUE_DEPTH, Config
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.registers import Activity

# The RTL's own delays, in cycles.
_FETCH = 10
_RELEASE = 3
_TRANSFER_START = 6
_STORE_START = 7
_ARRAY = 18
_POST = 13
_TABLES = 6
_RESIDUAL = 6
_FINISH = 3

_TURN_BURSTS = 4
"""The bursts that a transfer is modelled as asking for at a time."""
_BANK_CONFLICTS = 1.1
"""What sharing ImageCache's banks with the array does to a transfer's time."""
_WAITS = (Activity.WAIT_IMAGE, Activity.WAIT_PARAMETERS, Activity.WAIT_PIPELINE, Activity.WAIT_STORE)

_Process = Iterator[float | tuple[list, int]]
"""Yields a time to sleep until, or a list and the length to wait for it to reach."""


def transfer_words(command: Transfer) -> int:
    return command.words * command.inner.times * command.outer.times


def array_steps(command: Compute) -> int:
    tile, scan = command.tile, command.scan
    steps = tile.groups * tile.rows * (tile.columns + scan.warm_up) * scan.kernel_rows * scan.kernel_columns * scan.run
    return 0 if command.opcode == Opcode.READ_GPOOL else steps


def _post_words(command: Compute) -> int:
    return command.tile.groups * command.tile.rows * command.tile.columns * command.tile.parts


def effort(command: Command) -> int:
    """A bound on a command's steps, with some to spare for fetching it."""
    work = transfer_words(command) if isinstance(command, Transfer) else array_steps(command) + _post_words(command)
    return work + BURST_WORDS


@dataclass(frozen=True)
class Prediction:
    cycles: int
    activities: list[list[float]]
    """Cycles by compute command and Activity."""


def predict(queues: Sequence[Sequence[Command]], config: Config, memory: MemoryTiming) -> Prediction:
    return _Machine(queues, config, memory).run()


class _Machine:
    def __init__(self, queues: Sequence[Sequence[Command]], config: Config, memory: MemoryTiming) -> None:
        self._queues, self._config, self._memory = queues, config, memory
        self._now = 0.0
        self._read_free = self._write_free = 0.0
        self._array_until = 0.0
        self._accepted: list[list[float]] = [[] for _ in Queue]
        self._released: list[list[tuple[float, Activity]]] = [[] for _ in Queue]
        self._completed: list[list[float]] = [[] for _ in Queue]
        self._activities: list[list[float]] = []

    def run(self) -> Prediction:
        engines = [self._compute() if queue == Queue.COMPUTE else self._transfer(queue) for queue in Queue]
        order = count()
        ready = [(0.0, next(order), process) for process in engines + [self._sequence(queue) for queue in Queue]]
        blocked: list[tuple[list, int, _Process]] = []
        while ready:
            self._now, _, process = heapq.heappop(ready)
            request = next(process, None)
            if isinstance(request, tuple):
                blocked.append((*request, process))
            elif request is not None:
                heapq.heappush(ready, (max(request, self._now), next(order), process))
            for waiter in [waiter for waiter in blocked if len(waiter[0]) >= waiter[1]]:
                blocked[:] = [other for other in blocked if other is not waiter]
                heapq.heappush(ready, (self._now, next(order), waiter[2]))
        cycles = max((times[-1] for times in self._completed if times), default=0.0) + _FINISH
        if self._activities:
            self._activities[-1][Activity.FINISHING] += cycles - self._array_until
        return Prediction(round(cycles), self._activities)

    def _read(self, cycles: float) -> tuple[float, float]:
        """When the bus turns to this request, and when its last word has come."""
        start = max(self._now, self._read_free)
        self._read_free = start + cycles
        return start, self._read_free + self._memory.latency

    def _sequence(self, queue: Queue) -> _Process:
        """A command is fetched once the one before has been accepted."""
        words = command_bytes(queue) // self._config.bus_bytes
        for index, command in enumerate(self._queues[queue]):
            if index:
                yield self._accepted[queue], index
                yield self._accepted[queue][index - 1]
            released = (self._read(run_cycles(words, self._memory))[1] + _FETCH, Activity.WAIT_COMMAND)
            for other, needed in enumerate(astuple(command.waits)):
                if needed:
                    yield self._completed[other], needed
                    released = max(released, (self._completed[other][needed - 1] + _RELEASE, _WAITS[other]))
            self._released[queue].append(released)

    def _transfer(self, queue: Queue) -> _Process:
        memory = self._memory
        for index, command in enumerate(self._queues[queue]):
            assert isinstance(command, Transfer)
            yield self._released[queue], index + 1
            released = self._released[queue][index][0]
            self._accepted[queue].append(max(released, self._now))
            yield released + _TRANSFER_START + _STORE_START * (queue == Queue.STORE)
            runs = command.inner.times * command.outer.times
            remaining = runs * run_cycles(command.words, memory)
            turn = _TURN_BURSTS * run_cycles(command.words, memory) / -(-command.words // BURST_WORDS)
            # Where the bus is not the limit, bank conflicts have room to hide in.
            limited = remaining <= transfer_words(command) * _BANK_CONFLICTS
            while remaining > 0:
                cycles = min(turn, remaining)
                remaining -= cycles
                if queue != Queue.PARAMETERS and limited and self._now < self._array_until:
                    cycles *= _BANK_CONFLICTS
                if queue == Queue.STORE:
                    start = max(self._now, self._write_free)
                    self._write_free = start + cycles
                    done = self._write_free + memory.latency
                else:
                    start, done = self._read(cycles)
                yield start
            self._completed[queue].append(done + 2)

    def _compute(self) -> _Process:
        post_start = post_end = 0.0
        for index, command in enumerate(self._queues[Queue.COMPUTE]):
            assert isinstance(command, Compute)
            yield self._released[Queue.COMPUTE], index + 1
            released, cause = self._released[Queue.COMPUTE][index]
            spent = [0.0] * len(Activity)
            spent[cause] = max(0.0, released - self._array_until)
            accepted = max(released, self._array_until, post_start)
            self._accepted[Queue.COMPUTE].append(accepted)
            yield accepted

            post, steps, words = command.post, array_steps(command), _post_words(command)
            post_start = max(accepted + 1, post_end + 1)
            first_word = post_start + POST_GAP_CYCLES - _POST + _RESIDUAL * post.add
            last_word = max(
                first_word + words, accepted + _ARRAY + max(words, steps + command.tile.parts) * (steps > 0)
            )
            array_end = max(accepted + steps, last_word - SUM_QUEUE_DEPTH * command.tile.parts if steps else 0)
            post_end = last_word + _POST + _TABLES * post.lookup

            spent[Activity.ACTIVE] = steps
            spent[Activity.WAIT_POST] = array_end - steps - max(released, self._array_until)
            self._activities.append(spent)
            self._array_until = array_end
            self._completed[Queue.COMPUTE].append(post_end)
