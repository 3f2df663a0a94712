"""Small SoCs to put the core into."""

from litedram import modules
from litedram.phy.model import SDRAMPHYModel, sdram_module_nphases
from litex.build.generic_platform import Pins
from litex.build.sim.platform import SimPlatform
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect.axi import AXIInterface

CLOCK_HZ = 100_000_000
CHIPS = {"SDR": modules.MT48LC16M16, "DDR3": modules.MT41K128M16}


def make_soc(dram=None, l2_size=8192, l2_reverse=False, device="SIM", **options):
    """`dram` is a kind of chip and its pins' width. Without it, main memory is integrated RAM."""
    platform = SimPlatform(device, [("clk", 0, Pins(1)), ("rst", 0, Pins(1))])
    defaults = {"with_uart": False, "integrated_rom_size": 0x1000, "integrated_main_ram_size": 0 if dram else 0x4000}
    soc = SoCCore(platform, CLOCK_HZ, **defaults | options)
    if dram:
        kind, bits = dram
        chip = type("FewRows", (CHIPS[kind],), {"nrows": 2048})(CLOCK_HZ, f"1:{sdram_module_nphases[kind]}")
        soc.dram_model = SDRAMPHYModel(chip, data_width=bits, clk_freq=CLOCK_HZ)
        soc.add_sdram(
            phy=soc.dram_model, module=chip, origin=0x40000000, l2_cache_size=l2_size, l2_cache_reverse=l2_reverse
        )
    return soc


def axi_pins(soc, name, bits):
    """A master that a bench drives."""
    master = AXIInterface(bits, soc.bus.address_width)
    soc.platform.add_extension(master.get_ios(name))
    soc.comb += master.connect_to_pads(soc.platform.request(name), mode="slave")
    return master
