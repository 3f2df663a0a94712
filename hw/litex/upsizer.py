"""From a narrow AXI master to a wide memory."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from litex.soc.interconnect.axi import AXIInterface
from migen import Array, Case, If, Signal, log2_int

_BURSTS_IN_FLIGHT = 16


class AxiUpsizer(LiteXModule):
    """Packs incrementing bursts of full beats, which may start and end anywhere in a wide word, at a beat a cycle.

    LiteX's AXIUpConverter takes only bursts that fill whole wide words. LiteDRAM's own converter answers a write while
    it still holds the data, and reads one word at a time. Here a response is the memory's own.
    """

    def __init__(self, narrow: AXIInterface, wide: AXIInterface) -> None:
        self._write(narrow, wide, _BurstWalker(narrow, wide, "aw", narrow.w))
        self._read(narrow, wide, _BurstWalker(narrow, wide, "ar", narrow.r))

    def _write(self, narrow: AXIInterface, wide: AXIInterface, walker: "_BurstWalker") -> None:
        self.writes = walker
        bits, strobes = narrow.data_width, len(narrow.w.strb)
        fills = {
            lane: [
                wide.w.data[lane * bits : (lane + 1) * bits].eq(narrow.w.data),
                wide.w.strb[lane * strobes : (lane + 1) * strobes].eq(narrow.w.strb),
            ]
            for lane in range(wide.data_width // bits)
        }
        self.comb += [narrow.w.ready.eq(walker.valid & (~wide.w.valid | wide.w.ready)), wide.b.connect(narrow.b)]
        self.sync += [
            If(wide.w.valid & wide.w.ready, wide.w.valid.eq(0), wide.w.strb.eq(0)),
            If(
                narrow.w.valid & narrow.w.ready,
                Case(walker.lane, fills),
                wide.w.valid.eq(walker.ends_word),
                wide.w.last.eq(walker.ends_burst),
            ),
        ]

    def _read(self, narrow: AXIInterface, wide: AXIInterface, walker: "_BurstWalker") -> None:
        self.reads = walker
        bits = narrow.data_width
        lanes = Array(wide.r.data[first : first + bits] for first in range(0, wide.data_width, bits))
        self.comb += [
            wide.r.connect(narrow.r, keep={"valid", "resp", "id"}),
            narrow.r.data.eq(lanes[walker.lane]),
            narrow.r.last.eq(walker.ends_burst),
            wide.r.ready.eq(narrow.r.ready & walker.ends_word),
        ]


class _BurstWalker(LiteXModule):
    """Widens one address channel's bursts, and follows their `beats` through the lanes of the wide words."""

    def __init__(self, narrow: AXIInterface, wide: AXIInterface, channel: str, beats: stream.Endpoint) -> None:
        asked, passed = getattr(narrow, channel), getattr(wide, channel)
        beat_bits, word_bits = log2_int(narrow.data_width // 8), log2_int(wide.data_width // 8)
        lane_bits = word_bits - beat_bits
        self.valid, self.lane, self.ends_word, self.ends_burst = Signal(), Signal(lane_bits), Signal(), Signal()
        self.bursts = bursts = stream.SyncFIFO([("lane", lane_bits), ("len", len(asked.len))], _BURSTS_IN_FLIGHT)
        first_lane, beat, moves = asked.addr[beat_bits:word_bits], Signal.like(asked.len), beats.valid & beats.ready
        self.comb += [
            asked.ready.eq(~passed.valid & bursts.sink.ready),
            bursts.sink.valid.eq(asked.valid & asked.ready),
            bursts.sink.lane.eq(first_lane),
            bursts.sink.len.eq(asked.len),
            passed.size.eq(word_bits),
            self.valid.eq(bursts.source.valid),
            self.lane.eq(bursts.source.lane + beat),
            self.ends_burst.eq(beat == bursts.source.len),
            self.ends_word.eq(self.ends_burst | (self.lane == (1 << lane_bits) - 1)),
            bursts.source.ready.eq(moves & self.ends_burst),
        ]
        # The address is registered, since a memory may wait for the data before it takes that.
        self.sync += [
            If(passed.ready, passed.valid.eq(0)),
            If(
                bursts.sink.valid,
                passed.valid.eq(1),
                passed.addr.eq(asked.addr[word_bits:] << word_bits),
                passed.len.eq((asked.len + first_lane) >> lane_bits),
                asked.connect(passed, keep={"burst", "cache", "prot", "id"}),
            ),
            If(moves, beat.eq(beat + 1), If(self.ends_burst, beat.eq(0))),
        ]
