"""From the accelerator's bursts, and the host's words, to LiteDRAM's native port."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from amaranet.hw import sdram_chip as chip
from amaranet.hw.boards.sdram.controller import ADDRESS_BITS, NativePort
from amaranet.hw.boards.uart_bridge import HostPort
from amaranet.hw.config import BURST_WORDS
from amaranet.hw.rtl import axi
from amaranet.hw.rtl.primitives import named, register

_READS_IN_FLIGHT = 8
_QUEUED_BEATS = 512
"""As deep as a block RAM. The chip cannot wait, so there is always room for all the reads in flight."""
_BOUNDARY_BITS = exact_log2(4096 // chip.WORD_BYTES)
"""No burst crosses 4 KiB."""


class SdramMemory(wiring.Component):
    """An AXI4 slave for whole, incrementing words. Read and write bursts take turns, and the host's port goes first.

    LiteDRAM keeps their order, so a write is answered once it is in line. An access past the end gets an error.
    """

    size = chip.BYTES

    def __init__(self, axi_bytes: int) -> None:
        self._axi_bytes, self._parts = axi_bytes, axi_bytes // chip.WORD_BYTES
        self._beat_bits = exact_log2(axi_bytes)
        self._job = data.StructLayout({"address": exact_log2(self.size // axi_bytes), "length": range(BURST_WORDS)})
        super().__init__({"bus": In(axi.axi4(axi_bytes)), "host": In(HostPort), "native": Out(NativePort)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        host = self.host
        host_reads = Signal()
        host_writes = Signal()
        m.d.sync += host.done.eq(0)
        with m.If(host.valid):
            m.d.sync += [host_reads.eq(~host.write), host_writes.eq(host.write)]
        reads, writes = (stream.Signature(self._job).create(path=(name,)) for name in ("reads", "writes"))
        for jobs in (reads, writes):
            with m.If(jobs.ready):
                m.d.sync += jobs.valid.eq(0)
        self._read(m, reads, host_reads)
        self._write(m, writes, host_writes)
        self._issue(m, reads, writes)
        return m

    def _offer(self, m: Module, jobs: stream.Interface, for_host: Value, address: Value, length: Value) -> None:
        m.d.sync += [
            jobs.payload.address.eq(Mux(for_host, self.host.address, address)[self._beat_bits :]),
            jobs.payload.length.eq(Mux(for_host, 0, length)),
        ]

    def _is_outside(self, address: Value) -> Value:
        return address[exact_log2(self.size) :].any()

    def _read(self, m: Module, jobs: stream.Interface, for_host: Signal) -> None:
        bus, host, arriving = self.bus, self.host, self.native.rdata
        layout = data.StructLayout({"length": range(BURST_WORDS), "is_outside": 1, "for_host": 1})
        m.submodules.tags = tags = fifo.SyncFIFOBuffered(width=layout.size, depth=_READS_IN_FLIGHT)
        m.submodules.read_beats = beats = fifo.SyncFIFOBuffered(width=len(bus.rdata) + 2, depth=_QUEUED_BEATS)
        room = register(m, "room", beats.level < _QUEUED_BEATS // 2)
        is_free = named(m, "takes_read", ~jobs.valid & tags.w_rdy & room)
        m.d.comb += [
            bus.arready.eq(is_free & ~for_host),
            tags.w_en.eq(is_free & (for_host | bus.arvalid)),
            tags.w_data.eq(
                Cat(Mux(for_host, 0, bus.arlen[: layout["length"].width]), self._is_outside(bus.araddr), for_host)
            ),
        ]
        with m.If(~jobs.valid):
            self._offer(m, jobs, for_host, bus.araddr, bus.arlen)
        with m.If(tags.w_en):
            m.d.sync += jobs.valid.eq(1)
            with m.If(for_host):
                m.d.sync += for_host.eq(0)

        tag = layout(tags.r_data)
        word = Signal.like(bus.rdata, reset_less=True)
        part = Signal(range(self._parts))
        beat = Signal.like(tag.length)
        is_whole = Signal()
        m.d.sync += is_whole.eq(arriving.valid & part.all())
        with m.If(arriving.valid):
            m.d.sync += [word.eq(Cat(word[len(arriving.data) :], arriving.data)), part.eq(part + 1)]
        is_last = beat == tag.length
        with m.If(is_whole):
            m.d.sync += beat.eq(Mux(is_last, 0, beat + 1))
            with m.If(tag.for_host):
                m.d.sync += [host.done.eq(1), host.answer.eq(word.word_select(host.address[2 : self._beat_bits], 32))]
        m.d.comb += [
            tags.r_en.eq(is_whole & is_last),
            beats.w_en.eq(is_whole & ~tag.for_host),
            beats.w_data.eq(Cat(word, is_last, tag.is_outside)),
        ]
        # A block RAM answers late in its cycle, so a register follows it.
        moves = named(m, "answers_move", ~bus.rvalid | bus.rready)
        m.d.comb += [
            beats.r_en.eq(moves),
            Cat(bus.rdata, bus.rlast, bus.rresp[1]).eq(register(m, "answer", beats.r_data, moves)),
        ]
        with m.If(moves):
            m.d.sync += bus.rvalid.eq(beats.r_rdy)

    def _write(self, m: Module, jobs: stream.Interface, for_host: Signal) -> None:
        """A burst gets in line only when all its beats are here, so the queue never holds more than a few bursts."""
        bus, host, leaving = self.bus, self.host, self.native.wdata
        lanes = self._axi_bytes // 4
        layout = data.StructLayout({"word": len(bus.wdata), "lanes": lanes})
        m.submodules.written_beats = beats = fifo.SyncFIFOBuffered(width=layout.size, depth=_QUEUED_BEATS)
        taking = Signal()
        unanswered = Signal()
        answers_host = Signal()
        is_free = named(m, "takes_write", ~jobs.valid & ~taking & ~unanswered & ~bus.bvalid)
        m.d.comb += [bus.awready.eq(is_free & ~for_host), bus.wready.eq(taking)]
        incoming = Signal(layout, reset_less=True)
        m.d.comb += beats.w_data.eq(incoming)
        m.d.sync += [
            beats.w_en.eq(Mux(taking, bus.wvalid, is_free & for_host)),
            incoming.word.eq(Mux(taking, bus.wdata, host.data.replicate(lanes))),
            incoming.lanes.eq(Mux(taking, (~bus.bresp[1]).replicate(lanes), 1 << host.address[2 : self._beat_bits])),
        ]
        with m.If(is_free):
            self._offer(m, jobs, for_host, bus.awaddr, bus.awlen)
            m.d.sync += answers_host.eq(for_host)
            with m.If(for_host):
                m.d.sync += [jobs.valid.eq(1), for_host.eq(0), unanswered.eq(1)]
            with m.Else():
                m.d.sync += [taking.eq(bus.awvalid), bus.bresp[1].eq(self._is_outside(bus.awaddr))]
        with m.If(taking & bus.wvalid & bus.wlast):
            m.d.sync += [taking.eq(0), jobs.valid.eq(1), unanswered.eq(1)]
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(unanswered & jobs.ready):
            m.d.sync += [unanswered.eq(0), bus.bvalid.eq(~answers_host)]
            with m.If(answers_host):
                m.d.sync += host.done.eq(1)

        outgoing = Signal(layout, reset_less=True)
        part = Signal(range(self._parts))
        is_loaded = Signal()
        m.d.comb += [
            beats.r_en.eq(~is_loaded | leaving.ready & part.all()),
            leaving.data.eq(outgoing.word.word_select(part, len(leaving.data))),
            leaving.we.eq(outgoing.lanes.bit_select(part[1:], 1).replicate(len(leaving.we))),
        ]
        with m.If(leaving.ready):
            m.d.sync += part.eq(part + 1)
        with m.If(beats.r_en):
            m.d.sync += [outgoing.eq(beats.r_data), is_loaded.eq(beats.r_rdy)]

    def _issue(self, m: Module, reads: stream.Interface, writes: stream.Interface) -> None:
        """The next burst is chosen while the one before it runs, so that no cycle is lost between them."""
        command = self.native.cmd
        is_chosen = Signal()
        chosen_writes = Signal()
        write_goes = named(m, "write_goes", writes.valid & ~(reads.valid & chosen_writes))
        chosen = self._job(register(m, "chosen", Mux(write_goes, writes.payload, reads.payload), ~is_chosen))
        m.d.comb += [writes.ready.eq(~is_chosen & write_goes), reads.ready.eq(~is_chosen & ~write_goes)]
        with m.If(~is_chosen & (reads.valid | writes.valid)):
            m.d.sync += [is_chosen.eq(1), chosen_writes.eq(write_goes)]

        part_bits = exact_log2(self._parts)
        address = Signal(ADDRESS_BITS, reset_less=True)
        remaining = Signal(range(BURST_WORDS * self._parts), reset_less=True)
        is_last = Signal()
        m.d.comb += command.addr.eq(address)
        with m.If(~command.valid | command.ready):
            with m.If(~command.valid | is_last):
                m.d.sync += [command.valid.eq(is_chosen), command.we.eq(chosen_writes), is_last.eq(0)]
                m.d.sync += [address.eq(chosen.address << part_bits), remaining.eq(Cat([1] * part_bits, chosen.length))]
                with m.If(is_chosen):
                    m.d.sync += is_chosen.eq(0)
            with m.Else():
                m.d.sync += [address[:_BOUNDARY_BITS].eq(address + 1), remaining.eq(remaining - 1)]
                m.d.sync += is_last.eq(remaining == 1)
