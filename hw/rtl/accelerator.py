"""The top level."""

from amaranth import Cat, ClockDomain, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from amaranet.hw.commands import Queue
from amaranet.hw.config import IDENTITY, Config
from amaranet.hw.registers import ADDRESS_BITS, COMMAND_SET_VERSION, MAGIC, Activity, Fault
from amaranet.hw.rtl import axi
from amaranet.hw.rtl.counters import Counters
from amaranet.hw.rtl.datapath import Datapath
from amaranet.hw.rtl.layouts import Target, layout_of
from amaranet.hw.rtl.memory_controller import MemoryController
from amaranet.hw.rtl.pipeline import register, select
from amaranet.hw.rtl.register_file import RegisterFile
from amaranet.hw.rtl.sequencer import Sequencer
from amaranet.hw.rtl.supervisor import Supervisor

Probe = data.StructLayout({"starts": len(Queue), "completions": len(Queue), "activity": Activity, "busy": 1})
"""What happens in a cycle, for a bench or a logic analyser. The port may be left open."""


class Accelerator(wiring.Component):
    """An AXI4 master to memory, an AXI4-Lite slave for registers, and a level interrupt, all on one clock."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "aclk": In(1),
                "aresetn": In(1),
                "m_axi": Out(axi.axi4(config.bus_bytes)),
                "s_axi": In(axi.axi4_lite(ADDRESS_BITS)),
                "irq": Out(1),
                "probe": Out(Probe),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.domains.sync = domain = ClockDomain(local=True)
        m.d.comb += [domain.clk.eq(self.aclk), domain.rst.eq(~self.aresetn)]
        m.submodules.registers = registers = RegisterFile()
        m.submodules.supervisor = supervisor = Supervisor()
        m.submodules.counters = counters = Counters(config)
        sequencer, memory, datapath = Sequencer(config), MemoryController(config), Datapath(config)
        for name, engine in (("sequencer", sequencer), ("memory_controller", memory), ("datapath", datapath)):
            m.submodules[name] = ResetInserter(supervisor.clear)(engine)

        wiring.connect(m, wiring.flipped(self.s_axi), registers.bus)
        wiring.connect(m, memory.bus, wiring.flipped(self.m_axi))
        wiring.connect(m, sequencer.fetches, memory.fetches)
        wiring.connect(m, sequencer.image, memory.image)
        wiring.connect(m, sequencer.parameters, memory.parameters)
        wiring.connect(m, sequencer.store, memory.store)
        wiring.connect(m, sequencer.compute, datapath.command)
        wiring.connect(m, memory.delivery, datapath.delivery)
        wiring.connect(m, memory.cache, datapath.store)

        bus, status = self.m_axi, supervisor.status
        read_beat, write_beat = bus.rvalid & bus.rready, bus.wvalid & bus.wready
        m.d.comb += [
            sequencer.running.eq(supervisor.running),
            sequencer.fill.valid.eq(memory.delivery.targets[Target.COMMAND.value]),
            sequencer.fill.address.eq(memory.delivery.address),
            sequencer.fill.data.eq(memory.delivery.data),
            sequencer.fetched.eq(memory.fetched),
            sequencer.completions.eq(memory.completed | datapath.completed << Queue.COMPUTE),
            memory.halt.eq(~supervisor.running),
            supervisor.progress.eq(read_beat | write_beat | datapath.progress),
            supervisor.finished.eq(sequencer.finished),
            supervisor.bus_idle.eq(memory.idle),
            supervisor.reports[0].eq(memory.fault),
            supervisor.reports[1].eq(sequencer.fault),
            supervisor.executing.eq(sequencer.executing),
            supervisor.unfinished.eq(sequencer.unfinished),
            counters.clear.eq(supervisor.clear),
            counters.busy.eq(status.busy),
            counters.stepping.eq(datapath.stepping),
            counters.blocked.eq(datapath.blocked),
            counters.awaited.eq(sequencer.compute_awaited),
            counters.exhausted.eq(sequencer.compute_exhausted),
            counters.read_beat.eq(read_beat),
            counters.write_beat.eq(write_beat),
            self.irq.eq(status.interrupt & registers.interrupt_enable[0]),
        ]
        m.d.sync += [
            self.probe.starts.eq(sequencer.starts),
            self.probe.completions.eq(sequencer.completions),
            self.probe.activity.eq(counters.activity),
            self.probe.busy.eq(status.busy),
        ]
        self._map_registers(m, registers, supervisor, sequencer, memory, counters)
        return m

    def _map_registers(
        self,
        m: Module,
        registers: RegisterFile,
        supervisor: Supervisor,
        sequencer: Sequencer,
        memory: MemoryController,
        counters: Counters,
    ) -> None:
        fault, reported = supervisor.fault, Signal(layout_of(Fault))
        # Once the bus has drained, the command at fault is the first that did not complete, or the one being fetched.
        command = Mux(fault.fetching, select(fault.queue, sequencer.issued), select(fault.queue, sequencer.completed))
        window_bits = len(memory.window.base)
        m.d.comb += [
            registers.id.eq(MAGIC),
            registers.version.eq(COMMAND_SET_VERSION),
            *(getattr(registers, name).eq(getattr(self._config, name)) for name in IDENTITY),
            supervisor.control.eq(registers.control),
            supervisor.watchdog.eq(registers.watchdog),
            registers.status.eq(supervisor.status),
            memory.window.eq(Cat(registers.base[-window_bits:], registers.size[-window_bits:])),
            reported.cause.eq(fault.cause),
            reported.queue.eq(fault.queue),
            registers.fault.eq(reported),
            registers.fault_command.eq(register(m, "fault_command", command)),
            registers.cycles.eq(counters.cycles),
            registers.read_bytes.eq(counters.read_bytes),
            registers.write_bytes.eq(counters.write_bytes),
        ]
        for activity in Activity:
            m.d.comb += getattr(registers, f"{activity.name.lower()}_cycles").eq(counters.activity_cycles[activity])
        for queue in Queue:
            name = queue.name.lower()
            m.d.comb += [
                sequencer.addresses[queue].eq(getattr(registers, f"{name}_address")),
                sequencer.lengths[queue].eq(getattr(registers, f"{name}_length")),
                getattr(registers, f"{name}_completed").eq(sequencer.completed[queue]),
            ]
