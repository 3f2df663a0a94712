"""Bursts like the accelerator's, through every kind of port, to LiteX's own buses and LiteDRAM's own controller."""

from random import Random
from types import SimpleNamespace

import cocotb
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, gather
from cocotbext.axi import AxiBus, AxiMaster

from amaranet.hw.config import BURST_WORDS
from amaranet.sim.bench.build import build_cocotb_design
from amaranet.sim.cocotb_runner import _run_tests

ORIGIN = 0x40000000
SHARE = 512
"""Of memory, for each port to write."""
WIDTHS = (32, 64, 128)
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("routes", "options"),
    [
        pytest.param("DRAM BUS", {"dram": ("SDR", 16), "l2_size": 0}, id="Wishbone, 16-bit SDR", marks=slow),
        pytest.param(
            "DRAM COHERENT",
            {"dram": ("DDR3", 32), "l2_size": 0, "bus_standard": "axi", "bus_data_width": 64},
            id="64-bit AXI, 256-bit DDR3",
        ),
        pytest.param("BUS", {"bus_standard": "axi-lite"}, id="AXI-Lite, integrated RAM"),
        pytest.param("DRAM", {"dram": ("SDR", 8)}, id="8-bit SDR", marks=slow),
        pytest.param("DRAM", {"dram": ("DDR3", 16)}, id="128-bit DDR3", marks=slow),
        pytest.param("BUS", {"dram": ("SDR", 16), "l2_size": 512, "bus_data_width": 64}, id="through L2", marks=slow),
        pytest.param(
            "COHERENT", {"bus_standard": "axi", "bus_interconnect": "crossbar"}, id="AXI crossbar", marks=slow
        ),
        pytest.param(
            "BUS",
            {"bus_standard": "axi-lite", "bus_data_width": 64, "bus_address_width": 64},
            id="AXI-Lite of 64 bits",
            marks=slow,
        ),
    ],
)
def test_any_port_reads_what_another_was_told_is_written(routes, options, wave):
    pytest.importorskip("litedram")
    from migen import ClockDomain

    from amaranet.hw.litex.memory_port import MemoryPort, Route
    from tests.hw.litex.socs import axi_pins, make_soc

    soc = make_soc(cpu_type=None, **options)
    soc.cd_sys = ClockDomain("sys")
    soc.comb += [soc.cd_sys.clk.eq(soc.platform.request("clk")), soc.cd_sys.rst.eq(soc.platform.request("rst"))]
    for index, (route, bits) in enumerate((route, bits) for route in routes.split() for bits in WIDTHS):
        name = f"port{index}"
        # The main bus stands in for a CPU's DMA bus.
        host = SimpleNamespace(dma_bus=soc.bus) if route == "COHERENT" else soc
        soc.submodules += MemoryPort(host, name, axi_pins(soc, name, bits), Route[route])
    verilog = soc.platform.get_verilog(soc.get_fragment(), name="soc", regular_comb=False).main_source
    _run_tests(build_cocotb_design("top", with_top(verilog), wave is not None), "top", __file__, wave)


def with_top(verilog):
    """Every signal of the top module is open to cocotb, which is slow to build. The comments have the time of day."""
    module = verilog[verilog.index("module soc") : verilog.rindex("endmodule")]
    pins = module[module.index("(") : module.index(";")].replace(" reg ", " wire ")
    return f"{module}endmodule\nmodule top {pins};\nsoc soc(.*);\nendmodule\n"


def pauses(random):
    while True:
        yield random.random() < 0.2


async def start(dut):
    random, names = Random(0), [name for name in map("port{}".format, range(6)) if hasattr(dut, f"{name}_awvalid")]
    Clock(dut.clk, 10, "ns").start()
    masters = [AxiMaster(AxiBus.from_prefix(dut, name), dut.clk, dut.rst, max_burst_len=BURST_WORDS) for name in names]
    for master in masters:
        master.write_if.log.setLevel("WARNING")
        master.read_if.log.setLevel("WARNING")
    for master in masters[::2]:
        master.write_if.w_channel.set_pause_generator(pauses(random))
        master.read_if.r_channel.set_pause_generator(pauses(random))
    dut.rst.value = 1
    await ClockCycles(dut.clk, 4)
    dut.rst.value = 0
    return masters


def burst_within(block, beat_bytes, random):
    first, last = sorted(random.choices(range(BURST_WORDS), k=2))
    return slice((block * BURST_WORDS + first) * beat_bytes, (block * BURST_WORDS + last + 1) * beat_bytes)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def bursts_start_and_end_anywhere(dut):
    masters, random = await start(dut), Random(1)
    memory = bytearray(SHARE * len(masters))

    async def check(reader, start, stop):
        beat = reader.read_if.byte_lanes
        start, stop = start // beat * beat, -(-stop // beat) * beat
        assert (await reader.read(ORIGIN + start, stop - start, arid=0)).data == memory[start:stop]

    async def write_and_check(writer, block):
        place = burst_within(block, writer.write_if.byte_lanes, random)
        memory[place] = random.randbytes(place.stop - place.start)
        await writer.write(ORIGIN + place.start, memory[place], awid=0)
        # The last word is the likeliest to be still on its way.
        await check(random.choice([other for other in masters if other is not writer]), place.stop - 1, place.stop)
        await check(writer, place.start, place.stop)

    def blocks_of(index):
        count = SHARE // (BURST_WORDS * masters[index].write_if.byte_lanes)
        return range(index * count, (index + 1) * count)

    # On a quiet bus a read comes soonest, and on a busy one many bursts are in flight.
    for index, master in enumerate(masters):
        for block in blocks_of(index)[:2]:
            await write_and_check(master, block)
    await gather(*(write_and_check(master, block) for i, master in enumerate(masters) for block in blocks_of(i)))
    await check(masters[2], 0, len(memory))
