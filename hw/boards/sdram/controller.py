"""LiteDRAM's controller: its Verilog, and its ports as Amaranth sees them."""

from functools import reduce

from amaranth import ClockSignal, Instance, Module, ResetSignal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from amaranet.hw import sdram_chip as chip

MODULE = "litedram"
ADDRESS_BITS = exact_log2(chip.BYTES // chip.WORD_BYTES)

NativePort = wiring.Signature(
    {
        "cmd": Out(wiring.Signature({"valid": Out(1), "ready": In(1), "we": Out(1), "addr": Out(ADDRESS_BITS)})),
        "wdata": Out(wiring.Signature({"ready": In(1), "data": Out(16), "we": Out(2)})),
        "rdata": Out(wiring.Signature({"valid": In(1), "data": In(16)})),
    }
)
"""Commands are carried out in order. Neither kind of data can wait: it is there in the cycle that LiteDRAM names."""

Dfi = wiring.Signature(
    {
        **dict.fromkeys(("ras_n", "cas_n", "we_n", "wrdata_en"), Out(1)),
        "address": Out(exact_log2(chip.ROWS)),
        "bank": Out(exact_log2(chip.BANKS)),
        "wrdata": Out(16),
        "wrdata_mask": Out(2),
        "rddata": In(16),
    }
)
_PORTS = wiring.Signature({"port": In(NativePort), "dfi": Out(Dfi)})


class Controller(wiring.Component):
    """Needs `controller_verilog`."""

    def __init__(self) -> None:
        super().__init__(_PORTS)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports = (
            ("i" if member.flow == In else "o", "_".join(path), value)
            for path, member, value in self.signature.flatten(self)
        )
        m.submodules.core = Instance(MODULE, *ports, i_sys_clk=ClockSignal(), i_sys_rst=ResetSignal())
        return m


def controller_verilog(clock_mhz: float, read_latency: int) -> str:
    """`read_latency` is the pins': from a read on `dfi` to its data there."""
    import migen
    from litedram import modules
    from litedram.common import PhySettings
    from litedram.core.controller import ControllerSettings, LiteDRAMController
    from litedram.core.crossbar import LiteDRAMCrossbar
    from migen.fhdl.verilog import convert

    class Chip(modules.SDRModule):
        nbanks, nrows, ncols = chip.BANKS, chip.ROWS, chip.ROW_BYTES // chip.WORD_BYTES
        tREFI, tRP, tRCD, tWR, tRAS, tRFC, tRRD = (
            chip.NANOSECONDS[name] for name in ("tREFI", "tRP", "tRCD", "tWR", "tRAS", "tRFC", "tRRD")
        )
        tWTR = tCCD = (1, None)

    latencies = {"cl": chip.CAS_LATENCY, "cwl": 0, "read_latency": read_latency, "write_latency": 0}
    phy = PhySettings("GENSDRPHY", "SDR", databits=16, dfi_databits=16, nphases=1, rdphase=0, wrphase=0, **latencies)
    # Precharging ahead would lengthen the slowest path, and a long queue gains nothing with one port.
    settings = ControllerSettings(cmd_buffer_depth=4, cmd_buffer_buffered=True, with_auto_precharge=False)
    timed = Chip(clock_mhz * 1e6, "1:1")

    # Migen names the signals after this class.
    class Sdram(migen.Module):
        def __init__(self) -> None:
            controller = LiteDRAMController(phy, timed.geom_settings, timed.timing_settings, timed.clk_freq, settings)
            crossbar = LiteDRAMCrossbar(controller.interface)
            self.submodules += controller, crossbar
            self.port, self.dfi = crossbar.get_port(), controller.dfi.p0

    top, signals = Sdram(), set()
    for path, _, _ in _PORTS.flatten(_PORTS.create()):
        signal = reduce(getattr, path, top)
        signal.name_override = "_".join(path)
        signals.add(signal)
    return str(convert(top, signals, MODULE))
