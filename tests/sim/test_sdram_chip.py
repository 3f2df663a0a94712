"""The model of the SDRAM must refuse what the real chip would, or the ULX3S's tests would show nothing."""

import subprocess
from importlib import resources
from pathlib import Path

import pytest

from amaranet.sim.bench.build import FAST_FLAGS, verilate

MODE, REFRESH, PRECHARGE, ACTIVATE, WRITE, READ, LOOK = 0, 1, 2, 3, 4, 5, 7
ALL_BANKS = 1 << 10
START_UP = [(20_000, PRECHARGE, ALL_BANKS), *[(8, REFRESH)] * 8, (8, MODE, 0x30)]
WRITTEN = [*START_UP, (1, ACTIVATE, 9), (1, WRITE, 3, 4321)]


@pytest.fixture(scope="module")
def play():
    files = {
        "empty.v": "module empty; endmodule",
        "main.cpp": (Path(__file__).parent / "sdram_script.cpp").read_text(),
        "sdram_chip.h": (resources.files("amaranet.sim") / "harness" / "sdram_chip.h").read_text(),
    }
    program = verilate("the SDRAM's model", "empty", files, FAST_FLAGS)

    def run(script):
        lines = "".join(" ".join(map(str, (*step, 0, 0)[:4])) + "\n" for step in script)
        return subprocess.run([program], input=lines, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize(("idle", "is_there"), [(2, False), (3, True), (4, False)])
def test_a_word_comes_back_in_one_cycle_alone(play, idle, is_there):
    assert (int(play([*WRITTEN, (0, READ, 3), (idle, LOOK)])) == 4321) == is_there


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ([(19_000, PRECHARGE, ALL_BANKS)], "before the pause"),
        ([(20_000, PRECHARGE)], "must precharge all"),
        (START_UP[:1] + START_UP[2:], "before eight refreshes"),
        ([*START_UP[:-1], (8, ACTIVATE)], "before the mode was set"),
        ([*START_UP[:-1], (8, MODE, 0x130)], "mode is not one"),
        ([*START_UP[:2], (5, REFRESH)], "tRFC"),
        ([*START_UP, (0, ACTIVATE)], "tMRD"),
        ([*START_UP, (1, READ)], "closed"),
        ([*START_UP, (1, ACTIVATE), (0, READ)], "tRCD"),
        ([*START_UP, (1, ACTIVATE), (3, PRECHARGE)], "tRAS"),
        ([*WRITTEN, (9, WRITE), (0, PRECHARGE)], "tWR"),
        ([*WRITTEN, (9, PRECHARGE), (0, ACTIVATE)], "tRP"),
        ([*WRITTEN, (9, ACTIVATE)], "is open"),
        ([*WRITTEN, (9, REFRESH)], "not idle"),
        ([*WRITTEN, (0, READ), (3, WRITE)], "both drive DQ"),
        ([*START_UP, *[(782, REFRESH)] * 8192], "not refreshed"),
    ],
)
def test_a_broken_rule_is_named(play, script, rule):
    assert rule in play(script)
