"""add_amaranet, as far as the SoC's Verilog and headers."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("litedram")

from litex.build.generic_platform import Pins, Subsignal
from litex.soc.integration.soc import SoCBusHandler
from litex.soc.interconnect import wishbone
from migen import ClockDomain

from amaranet import InputError
from amaranet.hw.config import PRESETS
from amaranet.hw.litex.core import _check_part
from amaranet.litex import add_amaranet
from tests.hw.litex.socs import make_soc
from tests.support.hardware import NARROW, PAIRED, THREE, TINY

SDR, DDR3 = ("SDR", 16), ("DDR3", 16)


def constants(soc, name="amaranet"):
    prefix = f"{name.upper()}_"
    return {key.removeprefix(prefix): value for key, value in soc.constants.items() if key.startswith(prefix)}


def finalized(soc):
    soc.cpu.add_sources = lambda *_: None
    soc.finalize()
    return soc


@pytest.mark.parametrize(
    ("config", "options", "route", "l2_bytes"),
    [
        (TINY, {"dram": SDR}, "DRAM", 8192),
        (PAIRED, {"dram": DDR3, "bus_standard": "axi", "bus_data_width": 128}, "DRAM", 32768),
        (NARROW, {"dram": SDR, "l2_size": 0, "bus_standard": "axi-lite"}, "DRAM", 0),
        (THREE, {"bus_address_width": 64}, "BUS", 0),
        (NARROW, {"bus_standard": "axi", "bus_interconnect": "crossbar"}, "BUS", 0),
        (TINY, {"dram": SDR, "l2_reverse": True}, "BUS", 0),
    ],
)
def test_a_soc_gets_registers_ports_an_interrupt_and_constants(config, options, route, l2_bytes):
    soc = make_soc(**options)
    core = add_amaranet(soc, config)
    finalized(soc)
    assert core.route.name == route
    on_bus = [name for name in soc.bus.masters if name.startswith("amaranet")]
    on_dram = len(soc.sdram.crossbar.masters) - 1 if "dram" in options else 0
    assert (len(on_bus), on_dram)[route == "DRAM"] == len(on_bus) + on_dram == len(config.master_ports)
    assert soc.bus.check_region_is_io(soc.bus.regions["amaranet"])
    assert constants(soc) == {
        "CONFIG": config.name,
        "MEMORY_BASE": 0x40000000,
        "MEMORY_SIZE": soc.bus.regions["main_ram"].size,
        "IRQ": 1,
        "INTERRUPT": 1,
        "COHERENT": 0,
        "L2_BYTES": l2_bytes,
    }


def test_two_configurations_share_a_soc_and_every_pin_is_connected():
    soc = make_soc()
    soc.cd_sys = ClockDomain("sys")
    add_amaranet(soc, TINY)
    add_amaranet(soc, THREE, name="second", memory="sram", with_irq=False)
    top = soc.platform.get_verilog(finalized(soc).get_fragment()).main_source
    sources = {Path(path).stem: Path(path).read_text() for path, *_ in soc.platform.sources}
    modules = {name: set(re.findall(r"(?m)^module (\w+)", text)) for name, text in sources.items()}
    assert not modules["amaranet"] & modules["second"]
    for name, text in sources.items():
        assert set(re.findall(r"(?m)^  (\w+) \w+ \($", text)) == modules[name] - {name}
        pins = re.findall(r"\w+", re.search(rf"module {name}\((.*?)\)", text, re.DOTALL)[1])
        instance = re.search(rf"(?ms)^{name} \w+\(.*?^\);", top)[0]
        assert set(re.findall(r"\t\.(\w+)", instance)) == set(pins) - {"probe"}
    assert (constants(soc, "second")["IRQ"], constants(soc, "second")["MEMORY_SIZE"]) == (-1, 0x2000)


@pytest.mark.parametrize(("l2_size", "route"), [(8192, "BUS"), (0, "DRAM")])
def test_with_no_cpu_nothing_is_left_to_flush(l2_size, route):
    soc = make_soc(SDR, l2_size, cpu_type=None)
    assert add_amaranet(soc, TINY).route.name == route
    assert (constants(soc)["IRQ"], constants(soc)["L2_BYTES"]) == (-1, 0)


@pytest.mark.parametrize(
    ("dram", "pins", "route"), [(DDR3, "ba dq", "BUS"), (DDR3, "ba dq dm", "DRAM"), (SDR, "ba dq", "DRAM")]
)
def test_part_of_a_word_is_never_written_to_a_dram_without_masks(dram, pins, route):
    soc = make_soc(dram)
    soc.platform.add_extension([("sdram", 0, *(Subsignal(name, Pins(2)) for name in pins.split()))])
    soc.platform.request("sdram")
    assert add_amaranet(soc, TINY).route.name == route


def test_a_wide_dram_with_neither_masks_nor_an_l2_cache_is_refused():
    soc = make_soc(DDR3, l2_size=0, cpu_type=None)
    soc.platform.add_extension([("sdram", 0, Subsignal("ba", Pins(2)), Subsignal("dq", Pins(2)))])
    soc.platform.request("sdram")
    with pytest.raises(InputError, match="no mask pins"):
        add_amaranet(soc, TINY)


def test_a_cpu_with_its_own_port_on_the_dram_meets_the_accelerator_there():
    soc = make_soc(SDR, l2_reverse=True)
    soc.cpu.memory_buses.append(soc.sdram.crossbar.get_port())
    with pytest.raises(InputError, match="an L2 cache that this CPU bypasses"):
        add_amaranet(soc, TINY, through_bus=True)
    assert (add_amaranet(soc, TINY).route.name, constants(soc)["L2_BYTES"]) == ("DRAM", 0)


def test_a_coherent_cpus_dma_bus_is_used():
    soc = make_soc(SDR)
    soc.dma_bus = SoCBusHandler(standard="wishbone", data_width=64)
    add_amaranet(soc, TINY)
    assert isinstance(soc.dma_bus.masters["amaranet_m_axi"], wishbone.Interface)
    assert (constants(soc)["COHERENT"], constants(soc)["L2_BYTES"]) == (1, 0)


@pytest.mark.parametrize(
    ("device", "presets"),
    [
        ("LFE5U-85F-6BG381C", "small"),
        ("LIFCL-40-9BG400C", "small"),
        ("GW2A-LV18PG256C8/I7", "small"),
        ("Ti60F225C3", "small"),
        ("xc6slx45-csg324-3", "small"),
        ("5CSEBA6U23I7", "small default xc7z020"),
        ("xc7a100tcsg324-1", "small default xc7z020"),
        ("xcku040-ffva1156-2-e", "small default xc7z020"),
        ("xcku5p-ffvb676-2-e", " ".join(PRESETS)),
        ("xczu7ev-ffvc1156-2-i", " ".join(PRESETS)),
    ],
)
def test_a_family_takes_only_what_suits_it(device, presets):
    for name, config in PRESETS.items():
        if name in presets.split():
            _check_part(device, config)
        else:
            with pytest.raises(InputError, match=f"{name} .* the {device}"):
                _check_part(device, config)


def test_refusals_say_what_to_do_and_leave_the_soc_as_it_was():
    def refuses(message, soc, config=TINY, **options):
        regions, sources = list(soc.bus.regions), list(soc.platform.sources)
        with pytest.raises(InputError, match=message):
            add_amaranet(soc, config, **options)
        assert (list(soc.bus.regions), soc.platform.sources) == (regions, sources)

    refuses("call add_sdram first", make_soc(integrated_main_ram_size=0))
    refuses("set ultra_ram = false", make_soc(device="xc7a35t"), replace(TINY, ultra_ram=True))
    soc = make_soc()
    refuses("no writable memory named 'rom'", soc, memory="rom")
    refuses("lower-case letters", soc, name="my core")
    soc.add_ram("high", 1 << 32, 0x1000)
    refuses("first 4 GiB", soc, memory="high")
    add_amaranet(soc, TINY)
    refuses("another `name`", soc)
    soc.cpu.endianness = "big"
    refuses("little-endian", soc, name="other")
    refuses("before building it", finalized(make_soc()))
