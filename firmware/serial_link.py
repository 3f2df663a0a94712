"""The host's end of hw/boards/serial_protocol.py: each request is carried out once, in order, on a line with errors."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from amaranet.base.errors import HardwareError, InputError, ToolError
from amaranet.hw.boards import serial_protocol as protocol
from amaranet.hw.boards.serial_protocol import Operation

_SILENCE_SECONDS = 2
_MOST_SILENCES, _MOST_FRUITLESS_TRIES = 3, 8
_WRITE_SECONDS = 120
"""A real port never keeps a writer waiting, but a simulated board does."""
_PIECE_BYTES = 16384
"""Between pieces of this size, the host looks whether the bridge has refused one."""
_MOST_NOISE_BYTES = 32768
_SEQUENCES = 1 << protocol.SEQUENCE_BITS
_BLOCK_BYTES = {Operation.READ: protocol.BLOCK_BYTES, Operation.DIGEST: protocol.DIGEST_BYTES}
_END = bytes([protocol.END])
_ESCAPES = [
    (bytes([octet]), bytes([protocol.ESCAPE, octet ^ protocol.ESCAPED_BIT]))
    for octet in (protocol.ESCAPE, protocol.END)
]


@dataclass(frozen=True)
class Request:
    operation: Operation
    address: int = 0
    count: int = 1
    operands: bytes = b""

    @property
    def end(self) -> int:
        return self.address + 4 * self.count

    def blocks(self) -> list["Request"]:
        """A request for each of its replies."""
        if self.operation not in _BLOCK_BYTES:
            return []
        spans = blocks_of(self.address, self.end, _BLOCK_BYTES[self.operation])
        return [replace(self, address=span.start, count=len(span) // 4) for span in spans]


def blocks_of(start: int, stop: int, size: int) -> list[range]:
    """Cut at multiples of `size`."""
    return [
        range(max(start, edge), min(stop, edge + size))
        for edge in range(start - start % size, stop, size)
        if start < stop
    ]


@dataclass(frozen=True)
class _Reply:
    words: bytes
    operation: int
    sequence: int
    address: int


class SerialLink:
    """On a serial port, or on any of pyserial's URLs."""

    def __init__(self, name: str) -> None:
        try:
            import serial
        except ImportError:
            raise ToolError("a serial device needs Amaranet's `serial` extra: pip install pyserial") from None
        self._name, self._unread, self._noise, self._has_answered = name, b"", 0, False
        self._posted: list[Request] = []
        self._sequence: int | None = None
        """What the bridge expects, if that is known."""
        self.round_trips = self.repeats = 0
        """The repeats are the round trips that a fault on the line made necessary."""
        try:
            self._port = serial.serial_for_url(
                name, protocol.BAUD, timeout=_SILENCE_SECONDS, write_timeout=_WRITE_SECONDS, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{name}: cannot be opened as a serial port: {error}") from None
        # An FTDI converter then holds a reply for 1 ms, not 16. Only Linux has this, and only for real ports.
        with suppress(AttributeError, NotImplementedError, ValueError):
            self._port.set_low_latency_mode(True)

    def close(self) -> None:
        try:
            if self._posted:
                self.exchange()
        finally:
            self._port.close()

    def post(self, request: Request) -> None:
        """It has no reply, and goes ahead of the next exchange."""
        self._posted.append(request)

    def exchange(self, requests: Sequence[Request] = ()) -> list[bytes] | None:
        """Each request's words, or None if a wait ran out. Nothing may write after a read, which may be repeated."""
        pending, self._posted = [*self._posted, *requests], []
        answers: dict[Request, bytes] = {}
        first, self._sequence, fruitless = self._sequence, None, 0
        if first is None:
            first = self._fence(Operation.RESET, int.from_bytes(os.urandom(3), "little"), [], b"")
        while True:
            replies: list[_Reply] = []
            expected = self._fence(Operation.FENCE, 0, replies, self._send(pending, first, replies))
            has_expired, done = divmod((expected - first) % _SEQUENCES, protocol.EXPIRED)
            if done > len(pending) or (has_expired and Operation.WAIT not in (r.operation for r in pending[done:][:1])):
                raise HardwareError(f"{self._name}: the board was reset while it was in use")
            if has_expired:
                self._sequence = expected
                return None
            left = [*_unanswered(pending[:done], first, replies, answers), *pending[done:]]
            if not left:
                self._sequence = expected
                return [b"".join(answers[block] for block in request.blocks()) for request in requests]
            fruitless = 0 if _work(left) < _work(pending) else fruitless + 1
            if fruitless == _MOST_FRUITLESS_TRIES:
                raise HardwareError(
                    f"{self._name}: bytes were corrupted on the serial line, in {fruitless} tries in a row; "
                    "check the cable, and that no other program has the port open"
                )
            pending, first, self.repeats = left, expected, self.repeats + 1

    def _send(self, requests: Sequence[Request], first: int, replies: list[_Reply]) -> bytes:
        """Gives the last piece, unsent, so that it shares a write with the fence."""
        piece = bytearray()
        for sequence, request in enumerate(requests, first):
            if len(piece) >= _PIECE_BYTES:
                with self._using_port():
                    self._port.write(bytes(piece))
                    piece.clear()
                    while waiting := self._port.in_waiting:
                        replies += self._parse(self._port.read(waiting))
                if any(reply.operation == Operation.REFUSAL for reply in replies):
                    break
            piece += _frame(request, sequence)
        return bytes(piece)

    def _fence(self, operation: Operation, sequence: int, replies: list[_Reply], ahead: bytes) -> int:
        """Collects replies until the bridge has dealt with all that was sent, and gives the number that it expects."""
        for silences in range(_MOST_SILENCES):
            mark = int.from_bytes(os.urandom(4), "little")
            self.round_trips, self.repeats = self.round_trips + 1, self.repeats + (silences > 0)
            with self._using_port():
                # The extra END closes whatever an error, or an earlier host, left unfinished.
                self._port.write(ahead + _END + _frame(Request(operation, mark), sequence))
                ahead = b""
                while received := self._port.read(self._port.in_waiting or 1):
                    # Before a reset has been answered, not even an empty frame shows that this is the bridge.
                    self._noise += len(received) * (operation is Operation.RESET)
                    for reply in self._parse(received):
                        if (reply.operation, reply.address) == (operation, mark):
                            return reply.sequence
                        replies.append(reply)
        if self._has_answered:
            raise HardwareError(f"{self._name}: the board no longer answers; check its cable and its power")
        raise HardwareError(
            f"{self._name}: the board does not answer; is Amaranet's bitstream loaded, and built by this version?"
        )

    def _parse(self, received: bytes) -> list[_Reply]:
        self._noise += len(received) - received.count(_END)
        *frames, self._unread = (self._unread + received).split(_END)
        if replies := [reply for reply in map(_reply, frames) if reply]:
            self._noise, self._has_answered = 0, True
        elif self._noise > _MOST_NOISE_BYTES:
            raise HardwareError(
                f"{self._name}: what answers there is not Amaranet's UART bridge, or was built by another version"
            )
        return replies

    @contextmanager
    def _using_port(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HardwareError(f"{self._name}: {error}") from None


def _frame(request: Request, sequence: int) -> bytes:
    command = request.operation | sequence % _SEQUENCES << protocol.OPERATION_BITS
    content = struct.pack("<III", command, request.address, request.count - 1) + request.operands
    content += struct.pack("<I", zlib.crc32(content))
    for octet, escaped in _ESCAPES:
        content = content.replace(octet, escaped)
    return content + _END


def _reply(frame: bytes) -> _Reply | None:
    for octet, escaped in reversed(_ESCAPES):
        frame = frame.replace(escaped, octet)
    if len(frame) < 12:
        return None
    command, address, checksum = struct.unpack("<III", frame[-12:])
    sequence, operation = divmod(command, 1 << protocol.OPERATION_BITS)
    return _Reply(frame[:-12], operation, sequence, address) if zlib.crc32(frame[:-4]) == checksum else None


def _unanswered(
    done: Sequence[Request], first: int, replies: list[_Reply], answers: dict[Request, bytes]
) -> list[Request]:
    """The blocks whose replies were lost. The others' words go into `answers`."""
    arrived = {(reply.operation, reply.sequence, reply.address): reply.words for reply in replies}
    lost: list[Request] = []
    for sequence, request in enumerate(done, first):
        for block in request.blocks():
            if (words := arrived.get((block.operation, sequence % _SEQUENCES, block.end))) is None:
                lost.append(block)
            else:
                answers[block] = words
    return lost


def _work(requests: Sequence[Request]) -> int:
    return sum(len(request.blocks()) or 1 for request in requests)
