"""What the host and the UART bridge say to each other. Words are 32 bits, least significant byte first.

A request is `START`, a command word, a byte address and, for a write, its words. The reply is the words read, if any,
then the CRC-32 of the request and of those words. `START` abandons any request before it; elsewhere in a request, it
and `ESCAPE` are sent as `ESCAPE` and then the byte with `ESCAPED_BIT` flipped. Replies are not escaped.
"""

BAUD = 3_000_000
START = 0xC0
ESCAPE = 0xDB
ESCAPED_BIT = 0x20

COUNT_BITS = 16
"""The command word's low bits: the number of words, less one."""
WRITE = 1 << COUNT_BITS

REGISTERS_ADDRESS = 1 << 31
"""The accelerator's registers. Memory starts at 0."""
BOARD_ADDRESS = 1 << 30
"""Two words, read only: the memory's bytes and the clock's hertz."""
