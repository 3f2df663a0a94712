"""`--board`, alone and with `--config`, `--cores` and `--device`. No test here makes a board's Verilog."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image

import amaranet
from amaranet import InputError
from amaranet.hw.boards.catalogue import BOARDS
from amaranet.hw.config import PRESETS
from amaranet.jobs.options.groups import BOARD_HELP, CONFIG_HELP
from tests.support.drivers.plain_device import PlainDevice
from tests.support.hardware import TINY
from tests.support.networks import Net

FASTEST = {
    "ulx3s": "small",
    "pynq-z2": "xc7z020",
    "zedboard": "xc7z020",
    "zybo-z7-20": "xc7z020",
    "ultra96-v2": "xc7z020",
    "kv260": "k26",
    "zcu104": "k26",
}


@pytest.fixture(scope="module")
def model():
    net = Net()
    net.round(net.conv(net.input(1, 3, 4, 4), 4))
    return net.model()


@pytest.fixture
def exported(monkeypatch):
    """The configurations whose Verilog was asked for."""
    configs = []
    monkeypatch.setattr("amaranet.hw.verilog.export.accelerator_source", lambda config: configs.append(config) or "")
    return configs


@pytest.mark.parametrize(
    ("options", "sdram", "latency"),
    [
        ({"board": "ulx3s"}, True, 19),
        ({"board": "ulx3s", "memory_stalls": 0.1}, True, 19),
        ({"board": "ulx3s", "memory_kind": "standard"}, False, 32),
        ({"board": "ulx3s", "memory_latency": 50}, False, 50),
        ({"config": "small", "memory_kind": "sdram"}, True, 19),
        ({"board": "pynq-z2"}, False, 32),
    ],
)
def test_a_board_has_its_own_memory_unless_another_is_described(model, options, sdram, latency):
    memory = amaranet.run(model, np.zeros((1, 3, 4, 4), np.float32), backend="numpy", **options).report["memory"]
    assert (memory["sdram"], memory["latency"], memory["stalls"]) == (sdram, latency, options.get("memory_stalls", 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"memory_kind": "ddr"}, "one of standard, sdram"), ({"memory_kind": "sdram", "memory_latency": 9}, "not sdram")],
)
def test_a_memory_that_cannot_be_is_refused(model, options, message):
    with pytest.raises(amaranet.InputError, match=message):
        amaranet.compile(model, **options)


def test_the_help_lists_every_preset_and_board():
    assert re.findall(r"(\w+),", CONFIG_HELP) == list(PRESETS)
    assert re.split(", | or ", BOARD_HELP.rstrip(".")) == list(BOARDS) == list(FASTEST)


@pytest.mark.parametrize(("board", "preset"), FASTEST.items())
def test_it_stands_for_the_boards_fastest_preset(command, tmp_path, exported, board, preset):
    assert command("compile", "digits", "--board", board.upper())[0] == 0
    clock = {"clock_mhz": 100} if board == "ulx3s" else {}
    assert vars(amaranet.load(tmp_path / "digits.anp").config) == vars(PRESETS[preset]) | clock
    assert command("run", "digits", "--board", board, "--backend", "numpy", "-o", "out")[0] == 0
    assert json.loads((tmp_path / "out/report.json").read_text())["config"] == preset
    assert command("verilog", "--board", board, "-o", "rtl")[0] == 0
    assert [config.name for config in exported] == [preset]


@pytest.mark.parametrize("board", ["pynq-z2", "kv260"])
def test_build_takes_the_same_preset_and_tries_its_clock_first(command, tmp_path, exported, monkeypatch, board):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert command("build", "--board", board, "-o", "out")[0] == 0
    preset = PRESETS[FASTEST[board]]
    assert list(map(vars, exported)) == [vars(preset)]
    assert f"set clocks_mhz {{{preset.clock_mhz:g} " in (tmp_path / "out/build.tcl").read_text()


def test_check_and_eval_take_it(command, tmp_path, monkeypatch):
    net = Net()
    net.round(net.conv(net.layer("Softmax", net.round(net.conv(net.input(1, 4, 4, 4), 8)), axis=1), 4))
    onnx.save(net.model(), tmp_path / "softmax.onnx")
    assert "0 on the host" in command("check", "softmax.onnx", "--board", "kv260")[1]
    monkeypatch.setitem(PRESETS, "k26", replace(PRESETS["k26"], vector_units=False))
    assert "[vector-units]" in command("check", "softmax.onnx", "--board", "kv260")[1]
    (tmp_path / "val/7").mkdir(parents=True)
    Image.fromarray(np.zeros((28, 28), np.uint8)).save(tmp_path / "val/7/a.png")
    assert amaranet.evaluate("digits", "val", board="pynq-z2", jobs=1).report["config"] == "xc7z020"
    assert command("eval", "digits", "-i", "val", "--board", "pynq-z2", "-j", 1)[0] == 0


def test_a_configuration_takes_the_presets_place(model):
    assert amaranet.compile(model, board="kv260", config="large").config.name == "large"


def test_a_program_that_outgrows_the_contiguous_pool_is_warned_of(model, monkeypatch, recwarn):
    for board, size in (("pynq-z2", 120 << 20), ("kv260", 200 << 20), ("PYNQ-Z2", (120 << 20) + 1)):
        monkeypatch.setattr(amaranet.Program, "memory_bytes", size)
        amaranet.compile(model, board=board)
    (message,) = (str(warning.message) for warning in recwarn if "contiguous" in str(warning.message))
    assert "needs 121 MiB of contiguous memory, and the pynq-z2's PYNQ image leaves about 120" in message


def test_several_cores_have_a_port_each(model):
    config = amaranet.compile(model, board="kv260", cores=2).config
    assert (config.cores, config.memory_ports, config.pixel_lanes) == (2, 1, 2)


@pytest.mark.parametrize("start", ["compile digits", "run digits", "check digits", "verilog -o out", "build"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--board de10",
            "--board is one of ulx3s, pynq-z2, zedboard, zybo-z7-20, ultra96-v2, kv260, zcu104, not 'de10'",
        ),
        ("--board pynq-z2 --config k26", "k26: ultra_ram is true, but the xc7z020"),
        ("--board ulx3s --config k26", "k26: the ULX3S needs memory_ports = 1 and pack_products = false"),
    ],
)
def test_what_the_board_cannot_have_is_refused(command, tmp_path, start, flags, message):
    status, out, err = command(*start.split(), *flags.split())
    assert (status, out) == (2, "") and message in err and not list(tmp_path.iterdir())


def test_a_stored_program_runs_on_the_board_if_it_suits_it(model):
    old, new = (amaranet.compile(model, config=name) for name in ("default", "xc7z020"))
    with amaranet.Runner(old, board="pynq-z2", backend="numpy") as runner:
        assert runner.program.config.name == "xc7z020" and runner.program.image == old.image
    with pytest.raises(InputError, match="other hardware: in k26, input_lanes is 32, not 16"):
        amaranet.Runner(old, board="kv260", backend="numpy")
    with pytest.raises(InputError, match="needs 2 pixel lanes, but the configuration 'default' has 1"):
        amaranet.Runner(new, config="default", backend="numpy")


@pytest.mark.parametrize(
    ("options", "name"), [({}, "xc7z020"), ({"board": "pynq-z2"}, "xc7z020"), ({"config": "default"}, "default")]
)
def test_a_devices_rate_is_at_its_own_clock(model, plug_in, options, name):
    with amaranet.Runner(model, device=plug_in(PRESETS["xc7z020"]), **options) as runner:
        assert (runner.report()["config"], runner.report()["clock_mhz"]) == (name, PlainDevice.clock_mhz)


def test_a_device_that_is_not_the_boards_preset_is_refused(model, plug_in):
    with pytest.raises(InputError, match=r"than xc7z020: there pixel_lanes is 1, not 2\. Leave out --board to"):
        amaranet.Runner(model, device=plug_in(PRESETS["default"]), board="pynq-z2")
    with pytest.raises(InputError, match=r"than small: there output_lanes is 8, not 4.* Leave out --config to"):
        amaranet.Runner(model, device=plug_in(TINY), config="small")
