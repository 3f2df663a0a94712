"""The frames of serial_protocol.py, from and to the UART's pins."""

from enum import IntEnum

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import crc, data, stream, wiring
from amaranth.lib.wiring import In, Out

from amaranet.hw.boards.serial_protocol import BLOCK_BYTES, END, ESCAPE, ESCAPED_BIT, OPERATION_BITS, Operation
from amaranet.hw.boards.uart import Receiver, Transmitter
from amaranet.hw.rtl.primitives import ram, register

_QUEUED_WORDS = BLOCK_BYTES
"""Four blocks. Reads queue up behind a wait, since the line has no flow control."""

ReceivedWord = data.StructLayout({"word": 32, "first": 1})


class FrameReceiver(wiring.Component):
    """Offers the words of a frame only once all of it has come, whole. It drops one that it has no room for.

    `heard` pulses for each byte, and `reset` for a whole frame that asks for one.
    """

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__(
            {"pin": In(1, init=1), "words": Out(stream.Signature(ReceivedWord)), "heard": Out(1), "reset": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver(self._divisor)
        m.submodules.checksum = checksum = crc.catalog.CRC32_ISO_HDLC().create()
        octets = receiver.octets
        m.d.comb += [receiver.pin.eq(self.pin), self.heard.eq(octets.valid)]

        escaped = Signal()
        arrived = Signal()
        ended = Signal()
        position = Signal(range(4))
        word = Signal(32, reset_less=True)
        octet = octets.payload ^ Mux(escaped, ESCAPED_BIT, 0)
        m.d.sync += [arrived.eq(0), ended.eq(0), checksum.valid.eq(0), self.reset.eq(0)]
        with m.If(octets.valid):
            m.d.sync += [escaped.eq(octets.payload == ESCAPE), ended.eq(octets.payload == END)]
            with m.If(~octets.payload.matches(END, ESCAPE)):
                m.d.sync += [word.eq(Cat(word[8:], octet)), position.eq(position + 1), arrived.eq(position == 3)]
                m.d.sync += [checksum.valid.eq(1), checksum.data.eq(octet)]

        write, read = ram(m, "queue", ReceivedWord, _QUEUED_WORDS)
        whole_until = Signal.like(write.addr)
        first = Signal(init=1)
        overflowed = Signal()
        is_reset = Signal()
        full = register(m, "full", (write.addr + 1)[:-1] == read.addr)
        is_whole = register(m, "is_whole", checksum.match_detected & (position == 0) & ~first)
        m.d.comb += [write.data.eq(Cat(word, first)), write.en.eq(arrived), checksum.start.eq(ended)]
        with m.If(arrived):
            m.d.sync += [first.eq(0), overflowed.eq(overflowed | full), write.addr.eq(write.addr + ~full)]
            with m.If(first):
                m.d.sync += is_reset.eq(word[:OPERATION_BITS] == Operation.RESET)
        with m.If(ended):
            m.d.sync += [first.eq(1), overflowed.eq(0), position.eq(0), self.reset.eq(is_whole & is_reset)]
            m.d.sync += write.addr.eq(whole_until)
            with m.If(is_whole & ~overflowed):
                # The last word was the CRC.
                m.d.sync += [whole_until.eq(write.addr - 1), write.addr.eq(write.addr - 1)]

        taken = self.words.valid & self.words.ready
        m.d.comb += self.words.payload.eq(register(m, "oldest", read.data))
        m.d.sync += self.words.valid.eq((read.addr != whole_until) & ~taken & ~register(m, "just_taken", taken))
        with m.If(taken):
            m.d.sync += read.addr.eq(read.addr + 1)
        return m


class Action(IntEnum):
    SEND = 0
    ABSORB = 1
    """The word goes into the CRC alone."""
    DIGEST = 2
    """Sends the CRC of what was absorbed, as a frame's first word."""
    FINISH = 3


class FrameSender(wiring.Component):
    """A pulse of `beat` has it send an empty frame, once it is between frames."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        steps = stream.Signature(data.StructLayout({"word": 32, "action": Action}))
        super().__init__({"steps": In(steps), "beat": In(1), "pin": Out(1, init=1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.transmitter = transmitter = Transmitter(self._divisor)
        m.submodules.checksum = checksum = crc.catalog.CRC32_ISO_HDLC().create()
        offered, octets = self.steps.payload, transmitter.octets
        word = Signal(32, reset_less=True)
        action = Signal(Action)
        position = Signal(range(4))
        within_frame = Signal()
        beat_is_due = Signal()
        m.d.comb += self.pin.eq(transmitter.pin)
        m.d.sync += [checksum.valid.eq(0), checksum.start.eq(0), beat_is_due.eq(beat_is_due | self.beat)]
        with m.If(octets.ready):
            m.d.sync += octets.valid.eq(0)

        def send(octet: object) -> None:
            m.d.sync += [octets.valid.eq(1), octets.payload.eq(octet)]

        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.steps.ready.eq(1)
                m.d.sync += [word.eq(offered.word), action.eq(offered.action)]
                with m.If(self.steps.valid):
                    m.d.sync += within_frame.eq(1)
                    m.next = "NEXT"
                    with m.If(offered.action.matches(Action.DIGEST, Action.FINISH)):
                        m.next = "CHECKSUM"
                with m.Elif(beat_is_due & ~within_frame):
                    m.next = "END"
            with m.State("CHECKSUM"):
                m.d.sync += [word.eq(checksum.crc), checksum.start.eq(1)]
                m.next = "NEXT"
            with m.State("NEXT"):
                m.d.sync += [checksum.valid.eq(1), checksum.data.eq(word), word.eq(word[8:]), position.eq(position + 1)]
                with m.If(action != Action.ABSORB):
                    m.next = "ESCAPE"
                with m.Elif(position == 3):
                    m.next = "IDLE"
            special = checksum.data.matches(END, ESCAPE)
            with m.State("ESCAPE"):
                with m.If(~octets.valid):
                    m.next = "OCTET"
                    with m.If(special):
                        send(ESCAPE)
            with m.State("OCTET"):
                with m.If(~octets.valid):
                    send(checksum.data ^ Mux(special, ESCAPED_BIT, 0))
                    with m.If(position != 0):
                        m.next = "NEXT"
                    with m.Elif(action == Action.FINISH):
                        m.next = "END"
                    with m.Else():
                        m.next = "IDLE"
            with m.State("END"):
                with m.If(~octets.valid):
                    send(END)
                    m.d.sync += [checksum.start.eq(1), within_frame.eq(0), beat_is_due.eq(0)]
                    m.next = "IDLE"
        return m
