"""From the controller to the chip, through the registers in the ECP5's pins. It also starts the chip."""

from dataclasses import dataclass
from math import ceil

from amaranth import Cat, ClockSignal, Instance, IOPort, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from amaranet.hw import sdram_chip as chip
from amaranet.hw.boards.sdram.controller import Dfi
from amaranet.hw.rtl.primitives import register


@dataclass(frozen=True)
class Clocking:
    phase: int
    """Degrees by which the chip's clock follows ours."""
    late_cycles: int
    """Read data takes this much longer than the CAS latency to come back."""

    @property
    def read_latency(self) -> int:
        """On `dfi`. A command passes two registers."""
        return 2 + chip.CAS_LATENCY + self.late_cycles


CLOCKINGS: dict[float, Clocking] = {100: Clocking(180, 1), 75: Clocking(270, 1), 50: Clocking(90, 0)}
"""By megahertz. Each takes read data 15 to 17 ns after the chip's edge that sent it, as LiteX does on this board."""

_PAUSE_MICROSECONDS, _REFRESHES = 200, 8
_STEP_CYCLES = 16
"""Longer than any of the start-up's commands takes."""
_NOTHING, _PRECHARGE, _REFRESH, _SET_MODE = 0b111, 0b010, 0b100, 0b000
"""As we_n, cas_n and ras_n, from the highest bit."""
_ALL_BANKS = 1 << 10

OUTPUTS = {"clk": 1, "clk_en": 1, "cs": 1, "ras": 1, "cas": 1, "we": 1, "ba": 2, "a": 13, "dqm": 2}
"""The pins besides `dq`, by amaranth-boards' names. Their levels are the chip's: four of them are active low."""


class SdramPins(wiring.Component):
    """`dfi` is ignored until `started`. `chip_clock` has the phase of `CLOCKINGS`."""

    def __init__(self, clock_mhz: float, dq: IOPort) -> None:
        self._clock_mhz, self._dq = clock_mhz, dq
        pins = wiring.Signature({name: Out(width) for name, width in OUTPUTS.items()})
        super().__init__({"dfi": In(Dfi), "chip_clock": In(1), "started": Out(1), "pins": Out(pins)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        dfi, pins = self.dfi, self.pins
        command, address = self._start_up(m)

        def stage(name: str, running: Value, starting: Value | int) -> Signal:
            """High from the start, which is no command, with the data masked and not driven."""
            held = Signal(len(running), name=name, init=(1 << len(running)) - 1, reset_less=True)
            m.d.sync += held.eq(Mux(self.started, running, starting))
            return held

        def in_pin(cell: str, source: Value, target: Value) -> None:
            m.submodules += Instance(cell, i_SCLK=ClockSignal(), i_SP=1, i_PD=0, i_D=source, o_Q=target)

        outputs = Cat(
            stage("command", Cat(dfi.ras_n, dfi.cas_n, dfi.we_n), command),
            stage("address", Cat(dfi.address, dfi.bank), address),
            stage("mask", Mux(dfi.wrdata_en, dfi.wrdata_mask, 0), 0b11),
        )
        for bit, pin in zip(outputs, Cat(pins.ras, pins.cas, pins.we, pins.a, pins.ba, pins.dqm), strict=True):
            in_pin("OFS1P3BX", bit, pin)
        listening, written = stage("listening", ~dfi.wrdata_en, 1), register(m, "written", dfi.wrdata)
        for index, pin in enumerate(self._dq):
            sent, released, received = (Signal(name=f"dq_{index}_{name}") for name in ("sent", "released", "received"))
            in_pin("OFS1P3BX", written[index], sent)
            in_pin("OFS1P3BX", listening, released)
            in_pin("IFS1P3BX", received, dfi.rddata[index])
            m.submodules += Instance("BB", i_I=sent, i_T=released, o_O=received, io_B=pin)
        # The clock leaves through a pin's register too, so that it is delayed as the rest are.
        m.submodules.clock = Instance("ODDRX1F", i_SCLK=self.chip_clock, i_RST=0, i_D0=1, i_D1=0, o_Q=pins.clk)
        m.d.comb += [pins.clk_en.eq(1), pins.cs.eq(0)]
        return m

    def _start_up(self, m: Module) -> tuple[Value, Value]:
        """JEDEC's sequence: a pause, a precharge, eight refreshes, and the mode, which is bursts of one word."""
        pause = ceil(_PAUSE_MICROSECONDS * self._clock_mhz)
        timer = Signal(range(pause + 1), init=pause)
        step = Signal(range(_REFRESHES + 4))
        command = Signal(3, init=_NOTHING)
        address = Signal.like(self.dfi.address)
        m.d.sync += [timer.eq(timer - 1), command.eq(_NOTHING)]
        with m.If((timer == 0) & ~self.started):
            m.d.sync += [timer.eq(_STEP_CYCLES), step.eq(step + 1)]
            with m.Switch(step):
                with m.Case(0):
                    m.d.sync += [command.eq(_PRECHARGE), address.eq(_ALL_BANKS)]
                with m.Case(*range(1, _REFRESHES + 1)):
                    m.d.sync += command.eq(_REFRESH)
                with m.Case(_REFRESHES + 1):
                    m.d.sync += [command.eq(_SET_MODE), address.eq(chip.CAS_LATENCY << 4)]
                with m.Default():
                    m.d.sync += self.started.eq(1)
        return command, address
