"""What the host and the UART bridge say to each other.

A frame is words of 32 bits, least significant byte first, then their CRC-32, then `END`. Within a frame, `END` and
`ESCAPE` are sent as `ESCAPE` and then the byte with `ESCAPED_BIT` flipped. An empty frame means nothing, and the
bridge sends one in each tick while it works, so that silence means that it has nothing left to do.

A request is a command, a byte address, a count less one, and its operands. The bridge ignores one that is damaged. It
carries out the others only in the order of their sequence numbers, so nothing that follows a damaged request has any
effect. The host therefore sends many at once, ends with a `FENCE`, and goes on from the number that this gives.

A reply is its words, if any, then the request's command, and then the address after the last word.
"""

from enum import IntEnum

BAUD = 3_000_000
END = 0xC0
ESCAPE = 0xDB
ESCAPED_BIT = 0x20


class Operation(IntEnum):
    WRITE = 0
    """The operands are the words, of one block at most."""
    READ = 1
    """Has a reply for each block."""
    DIGEST = 2
    """Has a reply for each of its larger blocks, whose one word is the CRC-32 of the block."""
    FILL = 3
    """The operands are the first word, and what is added for each next one."""
    WAIT = 4
    """For the interrupt, for `count` ticks. If they run out, the bridge expects this number with `EXPIRED` flipped."""
    FENCE = 5
    """Needs no number. Its reply's command has the number that the bridge expects, and the address comes back."""
    RESET = 6
    """Abandons all earlier requests, and is then a fence that sets the number."""
    REFUSAL = 7
    """No request, but the reply to the first that is out of order. The host need not send the rest."""


OPERATION_BITS, SEQUENCE_BITS = 8, 24
"""Of a command, from its lowest bit."""
EXPIRED = 1 << SEQUENCE_BITS - 1
COUNT_BITS = 28
BLOCK_BYTES, DIGEST_BYTES = 1024, 16384
"""Blocks end at multiples of these."""
TICK_CYCLES = 1 << 17

REGISTERS_ADDRESS = 1 << 31
"""The accelerator's registers. Memory starts at 0."""
BOARD_ADDRESS = 1 << 30
"""Three words, read only: the memory's bytes, the clock's hertz, and 1 if the memory is SDRAM."""
