"""How the memory behind the AXI master behaves, for the simulation and the cost model."""

from dataclasses import dataclass

from amaranet.base.arguments import make_fields_plain
from amaranet.base.errors import InputError
from amaranet.hw import sdram_chip


@dataclass(frozen=True)
class MemoryTiming:
    """The defaults are the standard memory, which is behind every quoted figure."""

    latency: int = 32
    """Cycles from a request to its first beat, and from a last beat to its write response."""
    in_flight: int = 8
    """Requests, each way."""
    bandwidth: float = 1.0
    """Beats a cycle, each way."""
    stalls: float = 0.0
    """The chance that a channel pauses in a cycle. With any, latencies vary too, up to double."""
    seed: int = 0
    waits_for_both: bool = False
    """Takes a write's address only while its data is on offer, as AXI lets a slave do."""
    sdram: bool = False
    """Reads and writes share the ULX3S's 16-bit chip, and wait for its rows. `latency` is then the least for a read."""

    def __post_init__(self) -> None:
        make_fields_plain(self)
        limits = {
            "latency": (1, 100_000),
            "in_flight": (1, 256),
            "bandwidth": (0.01, 1),
            "stalls": (0, 0.99),
            "seed": (0, 2**32 - 1),
        }
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"the memory's {name} is {getattr(self, name)}, but must be from {low} to {high}")

    def beat_cycles(self, axi_bytes: int) -> float:
        return (axi_bytes / sdram_chip.WORD_BYTES if self.sdram else 1) / self.bandwidth


STANDARD_MEMORY = MemoryTiming()
MEMORY_KINDS = {"standard": STANDARD_MEMORY, "sdram": MemoryTiming(latency=19, sdram=True)}
