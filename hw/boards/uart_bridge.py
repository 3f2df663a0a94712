"""The board's end of serial_protocol.py."""

from collections.abc import Iterator
from contextlib import contextmanager

from amaranth import Module, Mux, Signal
from amaranth.hdl import ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from amaranet.hw.boards import serial_protocol as protocol
from amaranet.hw.boards.serial_protocol import Operation
from amaranet.hw.boards.uart_frames import Action, FrameReceiver, FrameSender
from amaranet.hw.rtl.primitives import register

HostPort = wiring.Signature(
    {"valid": Out(1), "write": Out(1), "address": Out(32), "data": Out(32), "done": In(1), "answer": In(32)}
)
"""`valid` pulses, and the rest holds until `done` has, two cycles later or more."""

_Command = data.StructLayout({"operation": protocol.OPERATION_BITS, "sequence": protocol.SEQUENCE_BITS})


class UartBridge(wiring.Component):
    """Turns requests on `rx` into accesses of a word each, and replies on `tx`."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "interrupt": In(1), "port": Out(HostPort)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = FrameReceiver(self._divisor)
        m.submodules.sender = sender = FrameSender(self._divisor)
        m.d.comb += [receiver.pin.eq(self.rx), self.tx.eq(sender.pin)]
        port, words, steps = self.port, receiver.words, sender.steps

        command = Signal(_Command)
        expected = Signal(protocol.SEQUENCE_BITS)
        remaining = Signal(protocol.COUNT_BITS, reset_less=True)
        increment = Signal(32, reset_less=True)
        abandoning = Signal()
        refused = Signal()
        finished = Signal()
        ends_block = Signal()
        asks = {kind: register(m, f"asks_{kind.name.lower()}", command.operation == kind) for kind in Operation}
        in_order = register(m, "in_order", command.sequence == expected)
        last = register(m, "last", remaining == 0)
        data_edge, digest_edge = (
            port.address[2 : exact_log2(size)].all() for size in (protocol.BLOCK_BYTES, protocol.DIGEST_BYTES)
        )
        last_of_block = register(m, "last_of_block", Mux(asks[Operation.DIGEST], digest_edge, data_edge))
        interrupted = register(m, "interrupted", self.interrupt)
        timer = Signal(range(protocol.TICK_CYCLES))
        tick = register(m, "tick", timer.all())
        m.d.sync += [timer.eq(timer + 1), port.valid.eq(0), port.write.eq(asks[Operation.WRITE] | asks[Operation.FILL])]

        @contextmanager
        def operand(state: str, target: Signal) -> Iterator[None]:
            """A request that ends too soon is dropped."""
            with m.State(state):
                m.d.comb += words.ready.eq(~words.payload.first)
                m.d.sync += target.eq(words.payload.word)
                with m.If(words.valid & words.payload.first):
                    m.next = "IDLE"
                with m.Elif(words.valid):
                    yield

        @contextmanager
        def sending(state: str, action: ValueLike, word: ValueLike = 0) -> Iterator[None]:
            with m.State(state):
                m.d.comb += [steps.valid.eq(1), steps.payload.action.eq(action), steps.payload.word.eq(word)]
                with m.If(steps.ready):
                    yield

        def access() -> None:
            m.d.sync += port.valid.eq(1)
            m.next = "ACCESS"

        with m.FSM() as machine:
            with m.State("IDLE"):
                m.d.comb += words.ready.eq(1)
                m.d.sync += [command.eq(words.payload.word), finished.eq(1)]
                with m.If(words.valid & words.payload.first):
                    m.next = "ADDRESS"
            with operand("ADDRESS", port.address):
                m.next = "COUNT"
            with operand("COUNT", remaining):
                m.next = "DECIDE"
            with m.State("DECIDE"):
                m.next = "IDLE"
                with m.If(asks[Operation.RESET]):
                    m.d.sync += [expected.eq(command.sequence), abandoning.eq(0), refused.eq(0)]
                    m.next = "COMMAND"
                with m.Elif(abandoning):
                    pass
                with m.Elif(asks[Operation.FENCE]):
                    m.d.sync += [command.sequence.eq(expected), refused.eq(0)]
                    m.next = "COMMAND"
                with m.Elif(~in_order):
                    m.d.sync += [command.operation.eq(Operation.REFUSAL), refused.eq(1)]
                    with m.If(~refused):
                        m.next = "COMMAND"
                with m.Elif(asks[Operation.WAIT]):
                    m.next = "WAIT"
                with m.Else():
                    m.d.sync += expected.eq(expected + 1)
                    with m.If(port.write):
                        m.next = "DATA"
                    with m.Else():
                        access()
            with m.State("WAIT"):
                with m.If(interrupted | abandoning):
                    m.d.sync += expected.eq(expected + 1)
                    m.next = "IDLE"
                with m.Elif(tick):
                    m.d.sync += remaining.eq(remaining - 1)
                    with m.If(last):
                        m.d.sync += expected.eq(expected ^ protocol.EXPIRED)
                        m.next = "IDLE"
            with operand("DATA", port.data):
                with m.If(asks[Operation.FILL]):
                    m.next = "INCREMENT"
                with m.Else():
                    access()
            with operand("INCREMENT", increment):
                access()
            with m.State("ACCESS"):
                m.d.sync += [finished.eq(last | abandoning), ends_block.eq(last | abandoning | last_of_block)]
                with m.If(port.done):
                    m.d.sync += [port.address.eq(port.address + 4), remaining.eq(remaining - 1)]
                    m.d.sync += port.data.eq(Mux(port.write, port.data + increment, port.answer))
                    with m.If(~port.write):
                        m.next = "ANSWER"
                    with m.Elif(last | abandoning):
                        m.next = "IDLE"
                    with m.Elif(asks[Operation.WRITE]):
                        m.next = "DATA"
                    with m.Else():
                        access()
            with sending("ANSWER", Mux(asks[Operation.DIGEST], Action.ABSORB, Action.SEND), port.data):
                with m.If(~ends_block):
                    access()
                with m.Elif(asks[Operation.DIGEST]):
                    m.next = "DIGEST"
                with m.Else():
                    m.next = "COMMAND"
            with sending("DIGEST", Action.DIGEST):
                m.next = "COMMAND"
            with sending("COMMAND", Action.SEND, command):
                m.next = "REACHED"
            with sending("REACHED", Action.SEND, port.address):
                m.next = "FINISH"
            with sending("FINISH", Action.FINISH):
                with m.If(finished):
                    m.next = "IDLE"
                with m.Else():
                    access()

        working = Signal()
        m.d.sync += [
            working.eq(working & ~tick | receiver.heard | ~machine.ongoing("IDLE")),
            sender.beat.eq(tick & working),
        ]
        with m.If(receiver.reset):
            m.d.sync += abandoning.eq(1)
        return m
