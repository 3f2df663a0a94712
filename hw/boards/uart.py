"""A UART with eight data bits, no parity and one stop bit."""

from amaranth import Cat, Module, Signal
from amaranth.lib import cdc, stream, wiring
from amaranth.lib.wiring import In, Out

_FRAME_BITS = 10


class Receiver(wiring.Component):
    """Samples each bit in its middle. A byte is offered for one cycle; one without its stop bit is dropped."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"pin": In(1, init=1), "octets": Out(stream.Signature(8, always_ready=True))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level = Signal(init=1)
        timer = Signal(range(self._divisor))
        remaining = Signal(range(_FRAME_BITS + 1))
        m.submodules.synchroniser = cdc.FFSynchronizer(self.pin, level, init=1)
        m.d.sync += [self.octets.valid.eq(0), timer.eq(timer - 1)]
        with m.If(remaining == 0):
            with m.If(~level):
                m.d.sync += [remaining.eq(_FRAME_BITS), timer.eq(self._divisor // 2 - 1)]
        with m.Elif(timer == 0):
            m.d.sync += [remaining.eq(remaining - 1), timer.eq(self._divisor - 1)]
            with m.If(remaining == 1):
                m.d.sync += self.octets.valid.eq(level)
            with m.Elif((remaining == _FRAME_BITS) & level):
                m.d.sync += remaining.eq(0)  # a glitch, not a start bit
            with m.Else():
                m.d.sync += self.octets.payload.eq(Cat(self.octets.payload[1:], level))
        return m


class Transmitter(wiring.Component):
    """Is ready once the stop bit has ended."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"octets": In(stream.Signature(8)), "pin": Out(1, init=1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rest = Signal(8)
        timer = Signal(range(self._divisor))
        remaining = Signal(range(_FRAME_BITS + 1))
        m.d.comb += self.octets.ready.eq(remaining == 0)
        m.d.sync += timer.eq(timer - 1)
        with m.If(self.octets.ready):
            with m.If(self.octets.valid):
                m.d.sync += [self.pin.eq(0), rest.eq(self.octets.payload)]
                m.d.sync += [remaining.eq(_FRAME_BITS), timer.eq(self._divisor - 1)]
        with m.Elif(timer == 0):
            m.d.sync += Cat(self.pin, rest).eq(Cat(rest, 1))
            m.d.sync += [remaining.eq(remaining - 1), timer.eq(self._divisor - 1)]
        return m
