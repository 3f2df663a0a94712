"""The ULX3S's SDRAM. Boards come with an IS42S16160, an MT48LC16M16 or an AS4C16M16, so each time is the slowest."""

WORD_BYTES, ROW_BYTES, BANKS, ROWS = 2, 1024, 4, 8192
"""Consecutive rows of addresses lie in consecutive banks."""
BYTES = ROW_BYTES * BANKS * ROWS
CAS_LATENCY = 3
"""At 100 MHz, 2 would be at the chips' limit."""
FASTEST_MHZ = 100.0

# LiteDRAM rounds every time up, so the refresh interval is a little less than 64 ms over the rows.
NANOSECONDS = {"tREFI": 7780, "tRP": 20, "tRCD": 20, "tWR": 20, "tRAS": 45, "tRFC": 70, "tRRD": 15}
