"""How the ULX3S's build chooses its clock, with stand-ins for the tools."""

import json
import logging
from dataclasses import replace

import pytest

from amaranet import InputError, ToolError
from amaranet.hw.boards import ulx3s
from tests.support.hardware import TINY

pytest.importorskip("amaranth_boards", reason="needs the synth extra")

UNPACKED = replace(TINY, pack_products=False)


@pytest.fixture
def build(monkeypatch, tmp_path, caplog):
    """Routes at each of `reached` in turn. Gives the clocks of the PLL, the router and the UART for each."""

    def run_tool(name, arguments, folder):
        (folder / ("pll.v" if name == "ecppll" else arguments[-1])).write_text(" ".join(arguments))

    def run(wanted, reached):
        def place_and_route(folder, clock_mhz, options):
            pll = (folder / "pll.v").read_text().split()
            tries.append((float(pll[pll.index("--clkout0") + 1]), clock_mhz, written[-1].clock_mhz))
            return {"fmax_mhz": reached[len(tries) - 1]}

        tries, written = [], []
        monkeypatch.setattr(ulx3s, "write_sources", lambda config, folder: written.append(config))
        monkeypatch.setattr(ulx3s, "place_and_route", place_and_route)
        with caplog.at_level(logging.INFO, "amaranet"):
            ulx3s.Ulx3s().build(replace(UNPACKED, clock_mhz=wanted), tmp_path)
        return tries

    monkeypatch.setattr(logging.getLogger("amaranet"), "handlers", [caplog.handler])
    monkeypatch.setattr("amaranet.hw.verilog.export.accelerator_source", lambda config: "")
    monkeypatch.setattr(ulx3s, "run_tool", run_tool)
    monkeypatch.setattr(ulx3s, "map_to_cells", lambda *_: {})
    return run


@pytest.mark.parametrize(
    ("wanted", "reached", "clocks"),
    [(110, [100.0], [100]), (110, [99.9, 74.0, 70.0], [100, 75, 50]), (150, [88.0, 88.0], [100, 75])],
)
def test_it_builds_again_at_the_clock_that_it_reached(build, tmp_path, caplog, wanted, reached, clocks):
    pll, router, uart = zip(*build(wanted, reached), strict=True)
    assert list(pll) == list(router) == list(uart) == clocks
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["wanted_mhz"], report["clock_mhz"], report["fmax_mhz"]) == (clocks[0], clocks[-1], reached[-1])
    assert (tmp_path / "amaranet.bit").exists()
    assert (f"so it is built again for {clocks[-1]} MHz" in caplog.text) == (len(clocks) > 1)


def test_a_design_that_misses_the_slowest_clock_gives_no_bitstream(build, tmp_path):
    with pytest.raises(ToolError, match=r"routes at 45\.0 MHz, not 50, which is the slowest clock"):
        build(100, [40.0, 45.0])
    assert not (tmp_path / "amaranet.bit").exists()


def test_a_second_memory_port_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="tiny: the ULX3S needs memory_ports = 1;"):
        ulx3s.Ulx3s().build(replace(UNPACKED, memory_ports=2), tmp_path)
    assert not list(tmp_path.iterdir())
