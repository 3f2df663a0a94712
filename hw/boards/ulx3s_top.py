"""The ULX3S's top level and its pins."""

from collections.abc import Iterator

from amaranth import ClockDomain, DomainRenamer, Instance, IOPort, Module, Signal
from amaranth.build import Resource, Subsignal
from amaranth.lib import cdc, wiring
from amaranth.lib.wiring import In, Out
from amaranth_boards.ulx3s import ULX3S_85F_Platform

from amaranet.hw.boards.sdram.controller import Controller
from amaranet.hw.boards.sdram.memory import SdramMemory
from amaranet.hw.boards.sdram.pins import OUTPUTS, SdramPins
from amaranet.hw.boards.serial_system import SerialSystem
from amaranet.hw.config import Config

_RESOURCES = {
    "clk25": ("clk25", 0, None),
    "rx": ("uart", 0, "rx"),
    "tx": ("uart", 0, "tx"),
    "led_ready": ("led", 0, None),
    "led_busy": ("led", 1, None),
    "esp32_gpio0": ("esp32", 0, "gpio0"),
}


class Ulx3sTop(wiring.Component):
    """Needs a module `pll`, as ecppll writes it. Reset lasts until that has locked and the SDRAM has started."""

    def __init__(self, config: Config) -> None:
        self._config = config
        sdram = wiring.Signature({name: Out(width) for name, width in OUTPUTS.items()})
        ports = {name: In(1) if name in ("clk25", "rx") else Out(1) for name in _RESOURCES}
        super().__init__(ports | {"sdram": Out(sdram)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.early = early = ClockDomain(local=True)
        m.domains.sync = domain = ClockDomain(local=True)
        pins = SdramPins(self._config.clock_mhz, IOPort(16, name="sdram_dq"))
        locked = Signal()
        m.submodules.clock = Instance(
            "pll", i_clkin=self.clk25, o_clkout0=early.clk, o_clkout1=pins.chip_clock, o_locked=locked
        )
        m.submodules.early_reset = cdc.FFSynchronizer(~locked, early.rst, o_domain="early", init=1, stages=3)
        m.submodules.reset = cdc.FFSynchronizer(~pins.started, domain.rst, init=1)
        m.submodules.pins = DomainRenamer("early")(pins)
        m.submodules.controller = controller = Controller()
        memory = SdramMemory(self._config.axi_bytes)
        m.submodules.system = system = SerialSystem(self._config, memory)
        wiring.connect(m, memory.native, controller.port)
        wiring.connect(m, controller.dfi, pins.dfi)
        wiring.connect(m, pins.pins, wiring.flipped(self.sdram))
        m.d.comb += [
            domain.clk.eq(early.clk),
            system.rx.eq(self.rx),
            self.tx.eq(system.tx),
            self.led_ready.eq(~domain.rst),
            self.led_busy.eq(system.busy),
            # Left low, it would hold the board's ESP32 in its boot loader.
            self.esp32_gpio0.eq(1),
        ]
        return m


def pin_constraints() -> str:
    """As an LPF file."""
    platform = ULX3S_85F_Platform()
    lines = [f'FREQUENCY PORT "clk25" {platform.default_clk_frequency / 1e6:g} MHZ;']
    sdram = {f"sdram_{part}": ("sdram", 0, part) for part in (*OUTPUTS, "dq")}
    for port, (name, number, part) in (_RESOURCES | sdram).items():
        lines += _constrain(port, platform.lookup(name, number), part)
    return "\n".join([*lines, ""])


def _constrain(port: str, resource: Resource, part: str | None) -> Iterator[str]:
    signal: Subsignal = next(pin for pin in resource.ios if pin.name == part) if part else resource
    attributes = " ".join(f"{key}={value}" for key, value in {**resource.attrs, **signal.attrs}.items())
    sites = signal.ios[0].names
    for index, site in enumerate(sites):
        name = f"{port}[{index}]" if len(sites) > 1 else port
        yield from (f'LOCATE COMP "{name}" SITE "{site}";', f'IOBUF PORT "{name}" {attributes};')
