"""A board behind the UART bridge."""

import logging
import struct
import zlib
from collections.abc import Sequence

from amaranet.base.errors import InputError
from amaranet.firmware.driver import Collected, stop_earlier_run
from amaranet.firmware.serial_link import Request, SerialLink, blocks_of
from amaranet.hw.boards import serial_protocol as protocol
from amaranet.hw.boards.serial_protocol import Operation
from amaranet.hw.registers import REGISTERS

_WORD = struct.Struct("<I")
_BOARD_WORDS = range(protocol.BOARD_ADDRESS, protocol.BOARD_ADDRESS + 12)
_ID_REGISTERS = range(protocol.REGISTERS_ADDRESS, protocol.REGISTERS_ADDRESS + REGISTERS["CONTROL"].offset)
"""They never change, so they are read once."""
_BYTES_A_SECOND = protocol.BAUD // 10

_log = logging.getLogger(__name__)


class SerialDevice:
    """A `RemoteDevice` on a serial port. Writes are sent with the next read or wait, or when it is closed."""

    def __init__(self, port: str) -> None:
        self._name, self.link = port, SerialLink(port)
        try:
            about, self._identity = self._read([_BOARD_WORDS, _ID_REGISTERS])
            stop_earlier_run(self)
        except BaseException:
            self.close()
            raise
        self.memory_bytes, hertz, has_sdram = struct.unpack("<III", about)
        self.clock_mhz, self.memory_kind = hertz / 1e6, "sdram" if has_sdram else "standard"

    def close(self) -> None:
        self.link.close()

    def read_register(self, offset: int) -> int:
        if offset < len(self._identity):
            return _WORD.unpack_from(self._identity, offset)[0]
        return _WORD.unpack(self.read_memory(protocol.REGISTERS_ADDRESS + offset, _WORD.size))[0]

    def write_register(self, offset: int, value: int) -> None:
        self.write_memory(protocol.REGISTERS_ADDRESS + offset, _WORD.pack(value))

    def allocate(self, size: int) -> int:
        if size > self.memory_bytes:
            raise InputError(
                f"the program needs {size:,} bytes, and the board at {self._name} has {self.memory_bytes:,}"
            )
        return 0

    def write_memory(self, offset: int, content: bytes) -> None:
        end = offset + len(content)
        before, after = self._read([range(offset & ~3, offset), range(end, end + (-end & 3))])
        words, start = before + bytes(content) + after, offset & ~3
        for block in blocks_of(start, start + len(words), protocol.BLOCK_BYTES):
            operands = words[block.start - start : block.stop - start]
            self.link.post(Request(Operation.WRITE, block.start, len(block) // 4, operands))

    def read_memory(self, offset: int, size: int) -> bytes:
        return self._read([range(offset, offset + size)])[0]

    def wait_for_interrupt(self, cycles: int) -> bool:
        return self.collect(cycles, (), ()) is not None

    def load(self, offset: int, content: bytes) -> None:
        blocks = self.differing_blocks(offset, content)
        if (size := sum(map(len, blocks))) > _BYTES_A_SECOND:
            _log.info("Sending %.1f MB to the board, which takes about %d s", size / 1e6, round(size / _BYTES_A_SECOND))
        for block in blocks:
            self.write_memory(block.start, content[block.start - offset : block.stop - offset])
        self.link.exchange()

    def collect(self, cycles: int, registers: Sequence[int], spans: Sequence[range]) -> Collected | None:
        # The first tick may come at once.
        ticks = min(-(-cycles // protocol.TICK_CYCLES) + 1, 1 << protocol.COUNT_BITS)
        self.link.post(Request(Operation.WAIT, count=ticks))
        addresses = [protocol.REGISTERS_ADDRESS + offset for offset in registers]
        all_registers = range(min(addresses, default=0), max(addresses, default=-4) + 4)
        if (answers := self._exchange([all_registers, *spans])) is None:
            return None
        return [_WORD.unpack_from(answers[0], address - all_registers.start)[0] for address in addresses], answers[1:]

    def fill(self, span: range, first: int, increment: int) -> None:
        """Has the board write words, each `increment` more than the last."""
        self.link.post(Request(Operation.FILL, span.start, len(span) // 4, struct.pack("<II", first, increment)))

    def differing_blocks(self, offset: int, content: bytes) -> list[range]:
        """Where the memory is not `content`, by checksums that the board computes. `offset` is of a whole word."""
        whole_words = len(content) & ~3
        blocks = blocks_of(offset, offset + whole_words, protocol.DIGEST_BYTES)
        digests = self.link.exchange([Request(Operation.DIGEST, offset, whole_words // 4)] if blocks else [])
        assert digests is not None
        view, theirs = memoryview(content), _WORD.iter_unpack(b"".join(digests))
        differing = [
            block
            for block, (digest,) in zip(blocks, theirs, strict=True)
            if zlib.crc32(view[block.start - offset : block.stop - offset]) != digest
        ]
        return differing + blocks_of(offset + whole_words, offset + len(content), protocol.DIGEST_BYTES)

    def _read(self, spans: Sequence[range]) -> list[bytes]:
        answers = self._exchange(spans) if any(spans) else [b"" for _ in spans]
        assert answers is not None
        return answers

    def _exchange(self, spans: Sequence[range]) -> list[bytes] | None:
        reads = [
            Request(Operation.READ, span.start & ~3, -(-span.stop // 4) - span.start // 4) for span in spans if span
        ]
        if (answers := self.link.exchange(reads)) is None:
            return None
        words = iter(answers)
        return [next(words)[span.start & 3 :][: len(span)] if span else b"" for span in spans]
