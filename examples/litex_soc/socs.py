"""A VexRiscv, SDRAM, SPI flash and Amaranet: on the ULX3S 85F, and in LiteX's simulator."""

import struct
import zlib

from litedram import modules
from litedram.phy.model import SDRAMPHYModel, sdram_module_nphases
from litespi.modules import IS25LP128
from litespi.opcodes import SpiNorFlashOpCodes
from litespi.phy.model import LiteSPIPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import CRG
from litex.build.sim.platform import SimPlatform
from litex.soc.integration.soc_core import SoCCore
from litex_boards.targets import radiona_ulx3s
from migen import Finish, If

from amaranet.litex import add_amaranet

CLOCK_HZ = 50_000_000
FLASH = IS25LP128(SpiNorFlashOpCodes.READ_1_1_1)
"""Every flash that a ULX3S may have takes this plain read."""
FIRMWARE_OFFSET = 4 << 20
"""In the flash, after the bitstream."""
_STREAM = {"valid": 1, "ready": 1, "data": 8}
_CPU = {"cpu_type": "vexriscv", "integrated_rom_size": 0x10000, "timer_uptime": True}


def ulx3s(config):
    soc = radiona_ulx3s.BaseSoC(device="LFE5U-85F", sys_clk_freq=CLOCK_HZ, **_CPU)
    _boot_from_flash(soc)
    add_amaranet(soc, config)
    return soc


def simulated(
    config,
    firmware,
    *,
    from_flash=False,
    chip="MT48LC16M16",
    chip_bits=16,
    through_bus=False,
    most_cycles=None,
    **options,
):
    """The ULX3S's SoC by default. Unless it boots `from_flash`, the firmware is in the DRAM from the start."""
    lines = [(f"{side}_{line}", bits) for side in ("source", "sink") for line, bits in _STREAM.items()]
    pins = [("sys_clk", 0, Pins(1)), ("serial", 0, *(Subsignal(name, Pins(bits)) for name, bits in lines))]
    platform = SimPlatform("SIM", pins)
    soc = SoCCore(platform, CLOCK_HZ, uart_name="sim", **_CPU | options)
    soc.crg = CRG(platform.request("sys_clk"))
    platform.add_debug(soc)
    if most_cycles:
        soc.sync += If(soc.timer0.uptime_cycles == most_cycles, Finish())

    kind = getattr(modules, chip)
    module = kind(CLOCK_HZ, f"1:{sdram_module_nphases[kind.memtype]}")
    preloaded = [] if from_flash else _words(firmware, "<I")
    soc.dram_model = SDRAMPHYModel(module, data_width=chip_bits, clk_freq=CLOCK_HZ, init=preloaded)
    soc.add_sdram(phy=soc.dram_model, module=module, l2_cache_size=options.get("l2_size", 8192))

    # The BIOS would spend some minutes of the simulator's time on its waits and its tests.
    soc.add_config("BIOS_NO_DELAYS")
    if from_flash:
        soc.flash_model = LiteSPIPHYModel(FLASH, init=_words(bytes(FIRMWARE_OFFSET) + flash_image(firmware), ">I"))
        _boot_from_flash(soc, soc.flash_model)
        soc.add_constant("MEMTEST_DATA_SIZE", 16 << 10)
        soc.add_constant("MEMTEST_ADDR_SIZE", 16 << 10)
    else:
        soc.add_config("BIOS_NO_PROMPT")
        soc.add_constant("SDRAM_TEST_DISABLE")
        soc.add_constant("ROM_BOOT_ADDRESS", soc.bus.regions["main_ram"].origin)
    add_amaranet(soc, config, through_bus=through_bus)
    return soc


def _boot_from_flash(soc, model=None):
    """The BIOS starts the SDRAM, and then copies the firmware there."""
    soc.add_spi_flash(mode="1x", module=FLASH, phy=model, with_master=False)
    soc.add_constant("SPIFLASH_SKIP_FREQ_INIT")
    soc.add_constant("FLASH_BOOT_ADDRESS", soc.bus.regions["spiflash"].origin + FIRMWARE_OFFSET)


def flash_image(firmware):
    """As the BIOS reads it."""
    return struct.pack("<II", len(firmware), zlib.crc32(firmware)) + firmware


def _words(content, form):
    return [word for (word,) in struct.iter_unpack(form, content + bytes(-len(content) % 4))]
