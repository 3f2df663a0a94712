"""The accelerator as a LiteX module, and its place in a SoC."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from amaranth.lib import wiring
from litex.build.generic_platform import GenericPlatform
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoC, SoCRegion
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface, Wishbone2AXILite
from migen import ClockSignal, Instance, ResetSignal, Signal

from amaranet.base.cache import cached_folder
from amaranet.base.errors import InputError
from amaranet.hw.config import Config
from amaranet.hw.config_file import ConfigSource, load_config
from amaranet.hw.litex.memory_port import MemoryPort, Route, choose_route, l2_bytes
from amaranet.hw.rtl.accelerator import accelerator_ports
from amaranet.hw.verilog.cache import accelerator_source

_REGISTER_BYTES = 0x1000
"""A page, so that an operating system can map it."""
_ULTRASCALE_PLUS = re.compile(r"x[acq]([kv]u\d+p|zu\d|k2\d|u\d)")
_NARROW_MULTIPLIERS = re.compile(r"lfe|lifcl|lfcpnx|lfd2nx|ice40|lcmxo|xc[36]s|ep[34]c|10cl|10m|gw[12]|ti?\d|eg4|mpf")
"""The parts whose multipliers take no more than 19 bits."""
_MODULE_NAME = re.compile(r"^(module |  )amaranet(?=\w*(?: \w+ )?\()", re.MULTILINE)
_CHANNEL = re.compile(r"(aw|ar|w|r|b)(\w+)")


class Amaranet(LiteXModule):
    """On the `sys` clock, with AXI4 `masters`, AXI4-Lite `registers` and a level `irq`. It adds its own Verilog."""

    def __init__(
        self,
        platform: GenericPlatform,
        config: ConfigSource = "small",
        *,
        name: str = "amaranet",
        address_width: int = 32,
    ) -> None:
        self.config = config = load_config(config)
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise InputError(f"name is {name!r}, but must be lower-case letters, digits and underscores")
        _check_part(platform.device, config)
        self.masters = [AXIInterface(8 * config.axi_bytes, address_width) for _ in config.master_ports]
        self.registers = AXILiteInterface(32, address_width)
        self.irq = Signal()
        # LiteX takes an interrupt from here. An EventManager would add a second enable to the accelerator's own.
        self.ev = SimpleNamespace(irq=self.irq)
        self.specials += Instance(
            name, i_aclk=ClockSignal(), i_aresetn=~ResetSignal(), o_irq=self.irq, **self._bus_pins()
        )
        platform.add_source(str(_verilog_file(config, name)), copy=True)

    def _bus_pins(self) -> dict[str, Any]:
        buses = dict(zip(self.config.master_ports, self.masters, strict=True)) | {"s_axi": self.registers}
        ports, pins = accelerator_ports(self.config).members, {}
        for prefix, bus in buses.items():
            for signal, member in ports[prefix].signature.members.items():
                channel, field = _CHANNEL.findall(signal)[0]
                wire = getattr(getattr(bus, channel), field)
                pins[f"{'o' if member.flow == wiring.Out else 'i'}_{prefix}_{signal}"] = wire[: member.shape]
        return pins


def _check_part(device: str, config: Config) -> None:
    part = device.lower()
    if config.ultra_ram and part != "sim" and not _ULTRASCALE_PLUS.match(part):
        raise InputError(
            f"{config.name} uses UltraRAM, which only UltraScale+ parts have, and not the {device}; "
            "set ultra_ram = false, or start from the preset small"
        )
    if config.pack_products and _NARROW_MULTIPLIERS.match(part):
        raise InputError(
            f"{config.name} packs two products into multipliers of 25 bits, which the {device} lacks; "
            "set pack_products = false, or start from the preset small"
        )


def _verilog_file(config: Config, name: str) -> Path:
    """Every module takes the core's name, so that one SoC can hold several configurations."""
    verilog, file = _MODULE_NAME.sub(rf"\g<1>{name}", accelerator_source(config)), f"{name}.v"

    def write(folder: Path) -> None:
        (folder / file).write_text(verilog)

    return cached_folder("litex", [verilog], write) / file


def add_amaranet(
    soc: SoC,
    config: ConfigSource = "small",
    *,
    name: str = "amaranet",
    memory: str = "main_ram",
    through_bus: bool = False,
    with_irq: bool = True,
) -> Amaranet:
    """Call it once the SoC has the region `memory`. `through_bus` forgoes a port of LiteDRAM's own."""
    config = load_config(config)
    region = _check_soc(soc, name, memory)
    route = choose_route(soc, memory, 8 * config.axi_bytes, through_bus)
    core = Amaranet(soc.platform, config, name=name, address_width=soc.bus.address_width)
    soc.add_module(name, core)

    # From Wishbone, LiteX adapts a 32-bit slave rightly to a bus of any standard and width.
    registers = wishbone.Interface(32, address_width=soc.bus.address_width)
    core.submodules += Wishbone2AXILite(registers, core.registers)
    soc.bus.add_slave(name, registers, SoCRegion(soc.mem_map.get(name), _REGISTER_BYTES, cached=False))

    core.route = route
    for port, master in zip(config.master_ports, core.masters, strict=True):
        core.submodules += MemoryPort(soc, f"{name}_{port}", master, route)
    soc.logger.info("%s reaches %s through %s.", name, memory, route.value)

    has_irq = with_irq and soc.irq.enabled
    if has_irq:
        soc.irq.add(name, use_loc_if_exists=True)
    constants = {
        "config": config.name,
        "memory_base": region.origin,
        "memory_size": min(region.size, (1 << 32) - region.origin),
        "irq": soc.irq.locs[name] if has_irq else -1,
        "coherent": int(route is Route.COHERENT),
        "l2_bytes": l2_bytes(soc) if route is Route.DRAM else 0,
    }
    for constant, value in constants.items():
        soc.add_constant(f"{name}_{constant}", value)
    return core


def _check_soc(soc: SoC, name: str, memory: str) -> SoCRegion:
    if soc.finalized:
        raise InputError("the SoC has been finalized: call add_amaranet before building it")
    if hasattr(soc, name) or name in soc.bus.regions:
        raise InputError(f"the SoC has something named {name!r} already: give this core another `name`")
    if soc.cpu.endianness != "little":
        raise InputError(f"the accelerator and its driver are little-endian, and the CPU {soc.cpu.name} is not")
    region = soc.bus.regions.get(memory)
    if region is None or "w" not in region.mode or not (memory in soc.bus.slaves or hasattr(soc, "dma_bus")):
        raise InputError(
            f"the SoC's bus has no writable memory named {memory!r}: call add_sdram first, set "
            "integrated_main_ram_size, or name another region as `memory`"
        )
    if region.origin >= 1 << 32:
        raise InputError(f"{memory} is at {region.origin:#x}, but the accelerator reaches only the first 4 GiB")
    return region
