"""The accelerator, a memory and a UART bridge: all that a board needs but a clock."""

from amaranth import ClockSignal, Instance, Module, Mux, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from amaranet.hw.boards.block_memory import BlockMemory
from amaranet.hw.boards.sdram.memory import SdramMemory
from amaranet.hw.boards.serial_protocol import BAUD, BOARD_ADDRESS, REGISTERS_ADDRESS
from amaranet.hw.boards.uart_bridge import UartBridge
from amaranet.hw.config import Config
from amaranet.hw.rtl.accelerator import accelerator_ports
from amaranet.hw.rtl.core import Probe
from amaranet.hw.rtl.primitives import select
from amaranet.hw.verilog.conversion import TOP


class SerialSystem(wiring.Component):
    """Needs the exported amaranet.v. `config` has one core, and the clock's true frequency.

    A number for `memory` asks for that many bytes of block RAM.
    """

    def __init__(self, config: Config, memory: int | SdramMemory) -> None:
        self._config = config
        self._memory = BlockMemory(config.axi_bytes, memory) if isinstance(memory, int) else memory
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        hertz = round(self._config.clock_mhz * 1e6)
        accelerator = accelerator_ports(self._config).create(path=("accelerator",))
        ports = accelerator.signature.flatten(accelerator)
        m.submodules.accelerator = Instance(
            TOP, *(("i" if member.flow == In else "o", "_".join(path), value) for path, member, value in ports)
        )
        m.submodules.memory = memory = self._memory
        m.submodules.bridge = bridge = UartBridge(round(hertz / BAUD))
        wiring.connect(m, accelerator.m_axi, memory.bus)
        port, registers = bridge.port, accelerator.s_axi
        m.d.comb += [
            accelerator.aclk.eq(ClockSignal()),
            accelerator.aresetn.eq(~ResetSignal()),
            bridge.rx.eq(self.rx),
            bridge.interrupt.eq(accelerator.irq),
            self.tx.eq(bridge.tx),
            self.busy.eq(Probe(accelerator.probe).busy),
            *(getattr(memory.host, name).eq(getattr(port, name)) for name in ("write", "address", "data")),
            registers.awaddr.eq(port.address),
            registers.araddr.eq(port.address),
            registers.wdata.eq(port.data),
            registers.wstrb.eq(-1),
            registers.bready.eq(1),
            registers.rready.eq(1),
        ]

        asked_of_board = Signal()
        m.d.sync += [memory.host.valid.eq(0), asked_of_board.eq(0)]
        for channel in ("aw", "w", "ar"):
            with m.If(getattr(registers, f"{channel}ready")):
                m.d.sync += getattr(registers, f"{channel}valid").eq(0)
        with m.If(port.valid):
            with m.If(port.address & REGISTERS_ADDRESS):
                m.d.sync += [registers.awvalid.eq(port.write), registers.wvalid.eq(port.write)]
                m.d.sync += registers.arvalid.eq(~port.write)
            with m.Elif(port.address & BOARD_ADDRESS):
                m.d.sync += asked_of_board.eq(1)
            with m.Else():
                m.d.sync += memory.host.valid.eq(1)
        of_board = select(port.address[2:4], [memory.size, hertz, isinstance(memory, SdramMemory)])
        m.d.sync += [
            port.done.eq(memory.host.done | asked_of_board | registers.rvalid | registers.bvalid),
            port.answer.eq(Mux(memory.host.done, memory.host.answer, Mux(asked_of_board, of_board, registers.rdata))),
        ]
        return m
