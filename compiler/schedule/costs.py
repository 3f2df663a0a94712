"""Quick estimates for comparing choices. `hw.model.prediction` times the finished commands more closely."""

from dataclasses import dataclass

from amaranet.compiler.passes import Pass
from amaranet.compiler.schedule.choices import Aim
from amaranet.compiler.schedule.folding import folded
from amaranet.compiler.schedule.geometry import Blocking, RingShape
from amaranet.hw.commands import Queue, command_bytes
from amaranet.hw.config import BURST_WORDS, CONSTANT_WORDS, TABLE_ENTRIES, Config
from amaranet.hw.memory_timing import STANDARD_MEMORY, MemoryTiming
from amaranet.hw.model import timing
from amaranet.ir.buffers import Buffer, ceil_div

_WORD_WEIGHT = {"latency": 0.03, "bandwidth": 4.0}
"""What a word of traffic is worth in cycles. Even for latency it breaks ties."""


@dataclass(frozen=True)
class Goal:
    config: Config
    memory: MemoryTiming = STANDARD_MEMORY
    aim: Aim = "latency"
    batch: int = 1
    stack: bool = False
    """The batch is of small items, which are worth running as one tall map."""
    transposed: frozenset[str] | None = None
    """The first layer of each segment that is to be transposed. With None, the compiler chooses."""


@dataclass(frozen=True)
class Traffic:
    words: float = 0
    cycles: float = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.words + other.words, self.cycles + other.cycles)

    def __mul__(self, times: float) -> "Traffic":
        return Traffic(self.words * times, self.cycles * times)


def score(goal: Goal, compute: float, reads: Traffic, writes: Traffic, exposed: float) -> float:
    """The three engines overlap, though not perfectly, apart from the `exposed` cycles at the ends."""
    transfers = (reads.cycles + writes.cycles, 0) if goal.memory.sdram else (reads.cycles, writes.cycles)
    busiest, second, _ = sorted((compute, *transfers), reverse=True)
    return busiest + 0.15 * second * (second / busiest) ** 3 + exposed + _WORD_WEIGHT[goal.aim] * (reads + writes).words


def crowding(words: int, config: Config) -> float:
    """A group that takes over half of ImageCache leaves the next less room to load ahead."""
    return 0.05 * max(0, 2 * words - config.image_words)


def tile_traffic(buffer: Buffer, ring: RingShape, rows: int, columns: int, channels: int, goal: Goal) -> Traffic:
    word = goal.config.word_bytes
    if ring.pixel_pitch == buffer.pixel_pitch:
        runs, words = rows, ceil_div(columns * buffer.pixel_pitch, word)
    else:
        runs, words = rows * columns * buffer.planes, ceil_div(channels, word)
    return Traffic(runs * words, runs * timing.run_cycles(words, goal.memory, goal.config)) if words else Traffic()


def sequential(words: float, goal: Goal) -> Traffic:
    return Traffic(words, words * timing.run_cycles(BURST_WORDS, goal.memory, goal.config) / BURST_WORDS)


@dataclass(frozen=True)
class Work:
    """A pass's needs over a whole frame, apart from its maps."""

    cycles: float
    commands: float
    weight_rows: int
    group_weight_rows: int
    parameters: Traffic
    """For loading each weight and constant once."""
    table: Traffic


def work_of(pass_: Pass, blocking: Blocking, row_pieces: int, channel_pieces: int, goal: Goal) -> Work:
    config, steps = goal.config, blocking.steps
    pass_ = folded(pass_, blocking.fold, config.word_bytes)
    rows, columns, lanes = len(pass_.rows), len(pass_.columns), pass_.mode.group_channels(config)
    groups, words = ceil_div(pass_.channels, lanes), ceil_div(pass_.channels, config.word_bytes)
    column_pieces = ceil_div(columns, blocking.columns)
    blocks = max(channel_pieces, ceil_div(groups, blocking.groups))
    row_pieces = max(row_pieces, ceil_div(rows, blocking.rows))
    commands = blocks * len(steps) * column_pieces * row_pieces
    rows, columns = timing.pixel_blocks(blocking.lanes, rows, columns, config.pixel_lanes)
    rows, columns = max(rows, row_pieces), max(columns, column_pieces)
    array = sum(groups * rows * (columns + column_pieces * step.warm_up) * step.cycles for step in steps)
    planes = max(view.buffer.planes for view in (pass_.output, pass_.residual) if view)
    rounds = len(steps) + planes - 1
    if pass_.first_step:
        rounds, commands = rounds + (pass_.residual or pass_.source).buffer.planes, 2 * commands
    post = rounds * words * rows * columns + commands * timing.post_gap(config)
    fetches = commands * (goal.memory.latency + 40)
    more = 0.0
    if pass_.statistics:
        pixel_blocks = column_pieces * row_pieces
        sweeps, source_words = len(pass_.statistics.sweeps), ceil_div(len(pass_.source.channels), config.word_bytes)
        more = sweeps * source_words * rows * columns + (sweeps + 1) * pixel_blocks * (goal.memory.latency + 40)
    if pass_.matrix and pass_.padding:
        more += 2 * fetches / len(steps)

    group_rows = sum(step.weight_rows for step in steps) // (pass_.source.buffer.planes if pass_.mode.sums else 1)
    weight_rows = 0 if pass_.weights is None else groups * group_rows
    row_words = pass_.mode.weight_row_words(words / groups, config)
    loads = blocks * (len(steps) + 1) * command_bytes(Queue.PARAMETERS) / config.word_bytes
    parameters = sequential(weight_rows * row_words + words * CONSTANT_WORDS + loads, goal)
    if config.memory_ports > 1 and not pass_.matrix:
        second_port = sequential(weight_rows * max(0, row_words - config.weight_row_words / 2), goal)
        parameters += Traffic(cycles=-second_port.cycles)
    tables = 0 if pass_.tables is None else 1 if pass_.residual is None else 2
    tables += bool(pass_.lines) + bool(pass_.statistics and pass_.statistics.mantissa)
    table = sequential(tables * TABLE_ENTRIES, goal)
    return Work(max(array, post, fetches) + more, commands, weight_rows, group_rows, parameters, table)


def command_traffic(computes: float, transfers: float, goal: Goal) -> Traffic:
    total = computes * command_bytes(Queue.COMPUTE) + transfers * command_bytes(Queue.IMAGE)
    return sequential(total / goal.config.word_bytes, goal)
