"""When the ULX3S's SDRAM serves each burst, at 100 MHz. sim/harness/sdram_timing.h follows the same rules."""

from amaranet.hw.sdram_chip import BANKS, ROW_BYTES

_OTHER_BANK = 4
"""LiteDRAM finishes with one bank before it takes a command for the next."""
_CLOSED_ROW, _OTHER_ROW = 3, 5
_TO_WRITING, _TO_READING = 5, 2
_REFRESH_INTERVAL, _REFRESH = 778, 14
_QUEUED = 5
"""A burst takes its place in line this long before the one ahead of it begins."""


def mean_cycles(beat_cycles: float, bursts: float) -> float:
    """Where the order is not known. Most bursts follow one of another queue, in another bank."""
    return (beat_cycles + bursts * _OTHER_BANK) / (1 - _REFRESH / _REFRESH_INTERVAL)


class Sdram:
    def __init__(self) -> None:
        self._open_rows: dict[int, int] = {}
        self._bank, self._writing = 0, False
        self._begun = self._free = 0.0
        self._refresh = float(_REFRESH_INTERVAL)

    def serve(self, offered: float, address: int, cycles: float, writes: bool) -> tuple[float, float]:
        """When a burst takes its place in line, and when its last word passes."""
        row, bank = divmod(address // ROW_BYTES, BANKS)
        in_line = max(offered, self._begun - _QUEUED)
        start = max(in_line, self._free + _OTHER_BANK * (bank != self._bank))
        if start >= self._refresh:
            latest = start - (start - self._refresh) % _REFRESH_INTERVAL
            start, self._refresh = max(start, max(latest, self._free) + _REFRESH), latest + _REFRESH_INTERVAL
            self._open_rows.clear()
        if self._open_rows.get(bank) != row:
            start += _OTHER_ROW if bank in self._open_rows else _CLOSED_ROW
        if writes != self._writing:
            start += _TO_WRITING if writes else _TO_READING
        self._open_rows[bank], self._bank, self._writing = row, bank, writes
        self._begun, self._free = start, start + cycles
        return in_line, self._free
