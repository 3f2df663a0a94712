"""How long the RTL takes, in cycles. The scheduler's estimates and the prediction both read it from here."""

from math import gcd, prod

from amaranet.hw.commands import (
    STATISTICS,
    WITHOUT_ARRAY,
    Command,
    Compute,
    Destination,
    Lanes,
    Opcode,
    Operand,
    Sink,
    Transfer,
)
from amaranet.hw.config import BURST_WORDS, Config
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.model import sdram
from amaranet.hw.pipeline import element_latency, multiplier_latency, walker_latency

FETCH = 10
"""From a command's last beat on the bus until its engine may have it."""
RELEASE = 3
"""From one command's completion until another that waits for it is released."""
TRANSFER_START = 6
STORE_START = 7
"""A store reads ImageCache before it asks for the bus, which takes this much more."""
TRANSFER_END = 2
BURST_GAP = 3
"""The least time from one burst's request to the next."""
TABLES = 7
"""What a table adds to post-processing."""
RESIDUAL = 7
"""What reading a residual adds to it."""
FINISH = 3
SUM_RETURN = 4
"""From when post-processing can have a sum until the array can use its place again."""
LANE_CONFLICTS = 0.8
"""The share of its reads that a residual keeps for each further pixel lane, whose own residual competes."""
BANK_CONFLICTS = 1.1
"""What sharing ImageCache's banks with the array does to a transfer's time."""


def array_latency(config: Config) -> int:
    """From a step's start until post-processing can have its sums."""
    return walker_latency(config) + 8 + element_latency(config)


def _plain_post_latency(config: Config) -> int:
    return 11 + multiplier_latency(config)


def post_gap(config: Config) -> int:
    """Post-processing's pause between commands."""
    return walker_latency(config) + _plain_post_latency(config)


def drain(config: Config) -> int:
    """From a command's last step until one that reads its results can start."""
    return array_latency(config) + _plain_post_latency(config) + RELEASE + 2


def run_cycles(words: int, memory: MemoryTiming, config: Config) -> float:
    """For each of many runs of this length. Short ones are limited by the requests in flight."""
    bursts = (words - gcd(words, BURST_WORDS)) / BURST_WORDS + 1
    burst_cycles = max(BURST_GAP, (memory.latency + TRANSFER_END + words / bursts) / memory.in_flight)
    beats = words * memory.beat_cycles(config.axi_bytes)
    return max(sdram.mean_cycles(beats, bursts) if memory.sdram else beats, bursts * burst_cycles)


def transfer_words(command: Transfer) -> int:
    return command.words * command.inner.times * command.outer.times


def pixel_blocks(lanes: Lanes, rows: int, columns: int, pixel_lanes: int) -> tuple[int, int]:
    """The rows and the columns of blocks, each of which the pixel lanes compute together."""
    if lanes is Lanes.ROWS:
        return -(-rows // pixel_lanes), columns
    return rows, -(-columns // pixel_lanes) if lanes is Lanes.COLUMNS else columns


def array_steps(command: Compute, pixel_lanes: int = 1) -> int:
    tile, scan = command.tile, command.scan
    rows, columns = pixel_blocks(command.lanes, tile.rows, tile.columns, pixel_lanes)
    steps = tile.groups * rows * (columns + command.warm_up) * scan.kernel_rows * scan.kernel_columns * scan.run
    return 0 if command.opcode in WITHOUT_ARRAY else steps


def post_words(command: Compute, pixel_lanes: int = 1) -> int:
    """Of the first pixel lane."""
    tile = command.tile
    return tile.groups * prod(pixel_blocks(command.lanes, tile.rows, tile.columns, pixel_lanes)) * tile.parts


def stepping_cycles(command: Compute, config: Config) -> float:
    """The array's steps; or, if its sums are short, the time that their places in SumQueue take to come round."""
    steps, parts = array_steps(command, config.pixel_lanes), command.tile.parts
    sums = post_words(command, config.pixel_lanes) // parts
    return max(steps, (steps > 0) * sums * (array_latency(config) + SUM_RETURN) / config.sum_queue_depth)


def residual_conflicts(command: Compute, config: Config) -> float:
    """The cycles in which a convolution's reads keep its residual's from their banks."""
    if command.opcode is not Opcode.CONVOLVE or not reads_residual(command):
        return 0
    lanes = 1 if command.lanes is Lanes.ONE else config.pixel_lanes
    taken = min(1, lanes * config.input_lanes / config.word_bytes / config.image_banks)
    return array_steps(command, config.pixel_lanes) * (1 - (1 - taken) * LANE_CONFLICTS ** (lanes - 1))


def reads_residual(command: Compute) -> bool:
    return command.post.add or command.vector.operand is not Operand.NONE


def writes_two_planes(command: Compute) -> bool:
    to_image = command.vector.sink is Sink.DESTINATION and command.post.destination is Destination.IMAGE_CACHE
    return to_image and command.vector.output_plane > 0


def cycles_a_word(command: Compute) -> int:
    """Post-processing reads one word of a residual in a cycle, and writes one."""
    return 2 if writes_two_planes(command) or command.vector.operand_plane else 1


def post_lead(command: Compute, config: Config) -> int:
    """From when post-processing has the command until it can take the first word."""
    return walker_latency(config) + RESIDUAL * reads_residual(command)


def post_latency(command: Compute, config: Config) -> int:
    """From when it takes the last word until the command has completed."""
    vector, lanes, latency = command.vector, config.post_lanes, _plain_post_latency(config)
    latency += TABLES * (command.post.lookup or vector.interpolate or vector.operand is Operand.ADDEND)
    if vector.sink in STATISTICS:
        return latency + lanes.bit_length() + 3
    return latency + (lanes + 1) * (vector.sink is Sink.TRANSPOSER)


def effort(command: Command) -> int:
    """A bound on a command's steps, with some to spare for fetching it."""
    work = (
        transfer_words(command)
        if isinstance(command, Transfer)
        else array_steps(command) + cycles_a_word(command) * post_words(command)
    )
    return work + BURST_WORDS
