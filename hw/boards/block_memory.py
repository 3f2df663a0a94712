"""Block RAM as the accelerator's memory, for a board with no DRAM controller."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import fifo, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from amaranet.hw.boards.uart_bridge import HostPort
from amaranet.hw.rtl import axi
from amaranet.hw.rtl.primitives import delay, ram, register, select, valid_stages

BANK_BYTES = 16 * 1024
"""Each bank has registers of its own on both sides, since the banks are spread over the whole chip."""
_LATENCY = 5
_QUEUED_BEATS = 16


class BlockMemory(wiring.Component):
    """An AXI4 slave for whole, incrementing words, a beat a cycle each way. The host's port goes first.

    An AXI access past the end gets an error response.
    """

    def __init__(self, axi_bytes: int, size: int) -> None:
        self._axi_bytes, self.size = axi_bytes, size
        self._word_bits, self._bank_bits = exact_log2(axi_bytes), exact_log2(BANK_BYTES)
        super().__init__({"bus": In(axi.axi4(axi_bytes)), "host": In(HostPort)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        host, lanes = self.host, self._axi_bytes // 4
        host_lane = host.address[2 : self._word_bits]
        writing, write_address = self._take_writes(m)
        word = Signal(8 * self._axi_bytes)
        read_address = self._serve_reads(m, word)

        write_lanes = Mux(host.valid, host.write << host_lane, writing.replicate(lanes))
        write_lanes = register(m, "write_lanes", write_lanes[:lanes])
        write_address = register(m, "write_at", Mux(host.valid, host.address, write_address))
        write_data = register(m, "write_data", Mux(host.valid, host.data.replicate(lanes), self.bus.wdata))
        read_address = register(m, "read_at", Mux(host.valid, host.address, read_address))
        banks = [
            self._bank(m, index, write_lanes, write_address, write_data, read_address)
            for index in range(self.size // BANK_BYTES)
        ]
        chosen = delay(m, "read_bank", self._bank_of(read_address), _LATENCY - 2)
        m.d.sync += word.eq(select(chosen, banks))
        m.d.comb += [
            host.done.eq(valid_stages(m, "host_stages", host.valid, _LATENCY)[-1]),
            host.answer.eq(word.word_select(host_lane, 32)),
        ]
        return m

    def _bank_of(self, address: Value) -> Value:
        return address[self._bank_bits : (self.size - 1).bit_length() + 1]

    def _bank(self, m: Module, index: int, lanes: Value, write_at: Value, word: Value, read_at: Value) -> Value:
        def held(name: str, value: Value, address: Value) -> Value:
            return register(m, f"bank_{index}_{name}", value, self._bank_of(address) == index)

        rows = slice(self._word_bits, self._bank_bits)
        write_row, read_row = held("write_row", write_at[rows], write_at), held("read_row", read_at[rows], read_at)
        word = held("word", word, write_at)
        enables = register(m, f"bank_{index}_enables", Mux(self._bank_of(write_at) == index, lanes, 0))
        outputs = []
        for lane, enable in enumerate(enables):
            write, read = ram(m, f"bank_{index}_{lane}", 32, BANK_BYTES // self._axi_bytes)
            m.d.comb += [write.en.eq(enable), write.addr.eq(write_row), write.data.eq(word.word_select(lane, 32))]
            m.d.comb += read.addr.eq(read_row)
            outputs.append(read.data)
        return register(m, f"bank_{index}_output", Cat(outputs))

    def _take_writes(self, m: Module) -> tuple[Value, Value]:
        bus = self.bus
        taking = Signal()
        address = Signal(32)
        m.d.comb += [bus.awready.eq(~taking & ~bus.bvalid), bus.wready.eq(taking & ~self.host.valid)]
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(bus.awvalid & bus.awready):
            m.d.sync += [taking.eq(1), address.eq(bus.awaddr), bus.bresp.eq(self._response(bus.awaddr))]
        with m.If(beat := bus.wvalid & bus.wready):
            m.d.sync += [address.eq(address + self._axi_bytes), taking.eq(~bus.wlast), bus.bvalid.eq(bus.wlast)]
        return beat & ~axi.is_error(bus.bresp), address

    def _serve_reads(self, m: Module, word: Value) -> Value:
        bus = self.bus
        m.submodules.beats = beats = fifo.SyncFIFOBuffered(width=len(word) + 3, depth=_QUEUED_BEATS)
        serving = Signal()
        address = Signal(32)
        remaining = Signal(8)
        response = Signal(2)
        room = register(m, "room", beats.level < _QUEUED_BEATS - _LATENCY - 2)
        m.d.comb += bus.arready.eq(~serving)
        with m.If(~serving):
            m.d.sync += [serving.eq(bus.arvalid), address.eq(bus.araddr), remaining.eq(bus.arlen)]
            m.d.sync += response.eq(self._response(bus.araddr))
        with m.If(step := serving & room & ~self.host.valid):
            m.d.sync += [serving.eq(remaining != 0), address.eq(address + self._axi_bytes), remaining.eq(remaining - 1)]
        m.d.comb += [
            beats.w_en.eq(valid_stages(m, "read_stages", step, _LATENCY)[-1]),
            beats.w_data.eq(Cat(word, delay(m, "marks", Cat(response, remaining == 0), _LATENCY))),
            Cat(bus.rdata, bus.rresp, bus.rlast).eq(beats.r_data),
            bus.rvalid.eq(beats.r_rdy),
            beats.r_en.eq(bus.rready),
        ]
        return address

    def _response(self, address: Value) -> Value:
        """No burst crosses 4 KiB, so its first address decides."""
        return (address[self._bank_bits :] >= self.size // BANK_BYTES).replicate(2)
