"""The commands of each kind of group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from amaranet.compiler.emit.parameters import Parameters, Pool
from amaranet.compiler.emit.rings import Box, Mover, Ring, StreamedRing
from amaranet.compiler.emit.stream import CommandStream, Space
from amaranet.compiler.emit.tile import Operands, Piece, TileEmitter
from amaranet.compiler.lower.passes import Buffer, Pass, Stage
from amaranet.compiler.schedule.choices import Tiled, Tiling
from amaranet.compiler.schedule.costs import Goal
from amaranet.compiler.schedule.geometry import Reduction, blocking_of, split
from amaranet.compiler.schedule.stacking import stacked
from amaranet.compiler.schedule.strips import Residence, StripPlan
from amaranet.compiler.schedule.tiles import tile_rings
from amaranet.hw.commands import Opcode
from amaranet.hw.config import TABLE_SLOTS


def emit_groups(
    groups: Sequence[Tiled | StripPlan],
    addresses: Mapping[Buffer, int],
    memory_words: int,
    pool: Pool,
    owners: Mapping[Stage, int],
    goal: Goal,
    frames: int | None = None,
) -> CommandStream:
    """For the first `frames` of the batch. However many, the blocks of parameters are the same."""
    frames = frames or goal.batch
    emitter = _GroupEmitter(addresses, memory_words, pool, owners, goal)
    for group in groups:
        if isinstance(group, Tiled):
            emitter.stream.owner = owners[group.stage]
            for each, tiling in zip(group.stage.passes, group.tilings, strict=True):
                emitter.tiled(each, tiling, frames)
        else:
            emitter.fused(group, frames)
    return emitter.stream


class _GroupEmitter:
    def __init__(
        self, addresses: Mapping[Buffer, int], memory_words: int, pool: Pool, owners: Mapping[Stage, int], goal: Goal
    ) -> None:
        config = goal.config
        self._goal, self._config, self._owners = goal, config, owners
        self.stream = CommandStream(
            {
                Space.MEMORY: memory_words,
                Space.IMAGE: config.image_words,
                Space.WEIGHTS: config.weight_rows,
                Space.CONSTANTS: config.constant_rows,
                Space.TABLES: TABLE_SLOTS,
            }
        )
        self._mover = Mover(self.stream, addresses, config)
        self._tiles = TileEmitter(self.stream, Parameters(self.stream, pool, config), self._mover, config)
        self._from_top = False

    def _base(self, address: int, words: int) -> int:
        """Groups fill ImageCache from opposite ends in turn, so that one can load while the last still computes."""
        return self._config.image_words - address - words if self._from_top else address

    def tiled(self, each: Pass, tiling: Tiling, frames: int) -> None:
        rows = len(each.rows)
        each, goal = stacked(each, self._goal)
        if goal.batch < self._goal.batch:
            rows, frames = rows * frames, 1
        self._from_top = not self._from_top
        shapes, rings, address = tile_rings(each, tiling, goal), {}, 0
        for role in ("source", "residual", "output"):
            if view := getattr(each, role):
                shape = getattr(shapes, role)
                rings[role] = StreamedRing(
                    view.buffer, shape, self._base(address, shape.words), self._mover, self._config
                )
                address += shape.words
        blocking = blocking_of(each, tiling, shapes.source, self._config)

        for tile, frame in _tiles(each, tiling, frames, rows):
            ends_map = (tile.rows.stop, tile.columns.stop) == (len(each.rows), len(each.columns))

            def source(part: Reduction, tile: Piece = tile, frame: int = frame) -> Ring:
                return rings["source"].fetch(tile.source_box(part), frame)

            source(blocking.reductions[0][0])  # ahead of the residual, which is needed later
            residual = rings["residual"].fetch(tile.box(each.residual), frame) if each.residual else None
            output = rings["output"].claim(tile.output_box)
            self._tiles.emit(tile, blocking, Operands(source, residual, output, frame))
            if ends_map or not each.pool:
                self._mover.move(Opcode.STORE, output, tile.output_box, frame)

    def fused(self, plan: StripPlan, frames: int) -> None:
        self._from_top = not self._from_top
        word, stages = self._config.bus_bytes, plan.group.stages
        rings = {}
        for home, shape in plan.shapes.items():
            box = _box(home, range(home.buffer.height), home.words, word)
            rings[home] = Ring(home.buffer, box, shape, self._base(plan.addresses[home], shape.words), self._config)
        blockings = {each: plan.blocking(stage, each) for stage in stages for each in stage.passes}

        for frame in range(frames):
            for strip, (index, stage) in product(range(plan.group.strips), enumerate(stages)):
                self.stream.owner = self._owners[stage]
                for home, ring in rings.items():
                    for words in home.loads if home.first == index else ():
                        box = _box(home, range(*home.needed[strip : strip + 2]), words, word)
                        self._mover.move(Opcode.LOAD_IMAGE, ring, box, frame)
                output = plan.residence(stage.output, stage)
                for each in stage.passes:
                    rows = range(*plan.progress[each][strip : strip + 2])
                    source = rings[plan.residence(each.source, stage)]
                    residual = rings[plan.residence(each.residual, stage)] if each.residual else None
                    operands = Operands(source, residual, rings[output], frame)
                    if rows:
                        tile = Piece(each, rows, range(len(each.columns)), range(each.channels))
                        self._tiles.emit(tile, blockings[each], operands)
                for words in output.stores if output.last_writer == index else ():
                    box = _box(output, range(*output.complete[strip : strip + 2]), words, word)
                    self._mover.move(Opcode.STORE, rings[output], box, frame)
            rings = {home: replace(ring, shift=ring.shift + home.buffer.height) for home, ring in rings.items()}


def _box(home: Residence, rows: range, words: range, word: int) -> Box:
    return Box(rows, range(home.buffer.width), range(words.start * word, words.stop * word))


def _tiles(each: Pass, tiling: Tiling, frames: int, height: int) -> Iterator[tuple[Piece, int]]:
    """Rows are the innermost of the pixels' loops, so that neighbouring tiles share the rows that they both read."""
    channels = split(range(each.channels), tiling.output_channels)
    pixels = list(
        product(range(frames), split(range(len(each.columns)), tiling.columns), split(range(height), tiling.rows))
    )
    pairs = product(channels, pixels) if tiling.order == "channels" else ((c, p) for p in pixels for c in channels)
    return ((Piece(each, rows, columns, some), frame) for some, (frame, columns, rows) in pairs)
