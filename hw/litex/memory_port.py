"""The way from an AXI master of the accelerator to a SoC's memory.

The accelerator takes a write's response to mean that any master can read the data. Some of LiteX's bridges and
converters answer sooner than that, so the choice among them is made here.
"""

from enum import Enum

from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.cores.cpu import CPUNone
from litex.soc.integration.soc import SoC, SoCBusHandler
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.axi import AXI2Wishbone, AXIDownConverter, AXIInterface, AXIRemapper
from migen import Case

from amaranet.base.errors import InputError
from amaranet.hw.litex.upsizer import AxiUpsizer

_DRAM_WORDS_IN_FLIGHT = 32
"""Enough for a word in each cycle at DDR3's latency."""


class Route(Enum):
    DRAM = "a port of LiteDRAM's own"
    BUS = "the main bus"
    COHERENT = "the CPU's coherent DMA bus"


def choose_route(soc: SoC, memory: str, axi_bits: int, through_bus: bool) -> Route:
    """The fastest that is safe."""
    if hasattr(soc, "dma_bus"):
        return Route.COHERENT
    # add_sdram makes this bridge when it makes the DRAM the main memory.
    if memory != "main_ram" or not hasattr(soc, "wishbone_bridge"):
        return Route.BUS
    would_overwrite = soc.sdram.crossbar.controller.data_width > axi_bits and _lacks_byte_masks(soc)
    if l2_bytes(soc):
        has_no_flusher = isinstance(soc.cpu, CPUNone)
        through_bus |= has_no_flusher or _reverses_words(soc.l2_cache) or would_overwrite
    elif would_overwrite:
        raise InputError(
            "this DRAM has no mask pins and is wider than the accelerator's bus, so a write would overwrite its "
            "neighbours: keep an L2 cache that the CPU goes through, or raise bus_bytes"
        )
    elif through_bus and hasattr(soc, "l2_cache"):
        raise InputError(
            "through_bus would leave the results in an L2 cache that this CPU bypasses: leave it out, or set l2_size=0"
        )
    return Route.BUS if through_bus else Route.DRAM


def l2_bytes(soc: SoC) -> int:
    """Between the CPU and the DRAM. LiteX gives the cache a word of the bus for every four bytes that are asked for."""
    return 0 if soc.cpu.memory_buses else soc.constants.get("CONFIG_L2_SIZE", 0) // 4 * soc.bus.data_width // 8


def _reverses_words(cache: wishbone.Cache) -> bool:
    """Whether a line lies backwards in the DRAM. The cache keeps no record of `l2_cache_reverse` but its logic."""
    choices = (statement for statement in cache._fragment.comb if isinstance(statement, Case))
    firsts = (next(iter(choice.cases.values()))[0] for choice in choices)
    return any(first.l is cache.master.dat_r and first.r.start for first in firsts)


def _lacks_byte_masks(soc: SoC) -> bool:
    """Some boards tie the DRAM's masks low, and rely on the L2 cache to write only whole words."""
    requested = (pads for _, pads in soc.platform.constraint_manager.matched)
    return any(hasattr(pads, "ba") and hasattr(pads, "dq") and not hasattr(pads, "dm") for pads in requested)


class MemoryPort(LiteXModule):
    def __init__(self, soc: SoC, name: str, master: AXIInterface, route: Route) -> None:
        if route is Route.DRAM:
            self._connect_to_dram(soc, master)
        elif route is Route.COHERENT and soc.dma_bus.standard == "axi":
            soc.dma_bus.add_master(name, self._resized(master, soc.dma_bus.data_width))
        else:
            self._connect_by_words(soc.dma_bus if route is Route.COHERENT else soc.bus, name, master)

    def _connect_to_dram(self, soc: SoC, master: AXIInterface) -> None:
        """At the controller's own width, LiteDRAM answers a write once the chip has been given its last word."""
        port = soc.sdram.crossbar.get_port()
        # As for the CPU, the lanes of a module's ECC go unused.
        port.data_width = 1 << port.data_width.bit_length() - 1
        within = AXIInterface(master.data_width, master.address_width)
        self.remapper = AXIRemapper(master, within, size=soc.bus.regions["main_ram"].size_pow2)
        self.dram = LiteDRAMAXI2Native(
            self._resized(within, port.data_width), port, _DRAM_WORDS_IN_FLIGHT, _DRAM_WORDS_IN_FLIGHT
        )

    def _connect_by_words(self, bus: SoCBusHandler, name: str, master: AXIInterface) -> None:
        """Through Wishbone, whatever the bus.

        LiteX's direct bridge to AXI-Lite does not wait for a write's response. Its AXI arbiter stays with a master
        for as long as that has a burst in flight, so the CPU would stand still for a whole launch.
        """
        words = wishbone.Interface(master.data_width, address_width=master.address_width)
        self.bridge = AXI2Wishbone(master, words)
        bus.add_master(name, words)

    def _resized(self, master: AXIInterface, bits: int) -> AXIInterface:
        if bits == master.data_width:
            return master
        resized = AXIInterface(bits, master.address_width)
        self.converter = (AxiUpsizer if bits > master.data_width else AXIDownConverter)(master, resized)
        return resized
