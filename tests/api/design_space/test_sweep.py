import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import amaranet
from amaranet.base.errors import AmaranetWarning, HardwareError, InputError
from amaranet.design_space import outcome, sweep, trials
from amaranet.design_space.space import DesignSpace
from amaranet.hw.boards.catalogue import BOARDS, BUDGETS, preset_of
from amaranet.hw.config import PRESETS
from amaranet.hw.config_file import load_config
from amaranet.hw.model.resources import estimate_resources
from amaranet.sim.executor import Executor
from tests.support.hardware import SMALL_SWEEP, TINY
from tests.support.networks import Net


def convolution(channels, size, outputs):
    net = Net(np.int8)
    net.round(net.conv(net.input(1, channels, size, size), outputs, (3, 3)))
    return net.model()


def figures(result):
    return [(candidate.config, candidate.predicted_cycles) for candidate in result.candidates]


@pytest.mark.parametrize("board", BOARDS)
def test_a_board_has_room_for_its_preset(board):
    preset = PRESETS[BOARDS[board].preset]
    assert DesignSpace(BUDGETS[board], preset, 1).fits(preset)


@pytest.mark.parametrize(("board", "cores", "share"), [("ulx3s", 1, 1), ("pynq-z2", 1, 0.5), ("kv260", 2, 1)])
def test_only_what_fits_is_proposed(board, cores, share):
    budget = BUDGETS[board]
    space = DesignSpace(budget, preset_of(BOARDS[board], cores), share)
    shapes = space.shapes(1)
    assert len({(config.input_lanes, config.output_lanes) for config in shapes}) > 2 and space.dropped
    for config in (*shapes, *space.neighbours(shapes[0])):
        assert config.cores == cores and config.bus_bytes <= budget.axi_bytes
        for name, amount in estimate_resources(config, budget.target).items():
            assert amount <= share * (budget.part[name] - cores * budget.surroundings.get(name, 0))
        BOARDS[board].check(config)
        assert config.memory_ports == 1


def test_pixel_lanes_are_proposed_with_the_fewest_lut_lanes_that_fit_the_dsps():
    shapes = DesignSpace(BUDGETS["pynq-z2"], PRESETS["default"], 1).shapes(1)
    assert {config.pixel_lanes for config in shapes} == {1, 2, 4}
    assert (PRESETS["xc7z020"], 6) in [(replace(config, constant_channels=4096), config.lut_lanes) for config in shapes]
    for config in (config for config in shapes if config.lut_lanes):
        assert estimate_resources(replace(config, lut_lanes=config.lut_lanes - 1), "xc7")["dsp"] > 220


def test_a_second_port_is_tried_where_the_board_has_one():
    k26 = PRESETS["k26"]
    space = DesignSpace(BUDGETS["kv260"], k26, 1)
    assert (32, 32, 2, 2) in [
        (it.input_lanes, it.output_lanes, it.pixel_lanes, it.memory_ports) for it in space.shapes(1)
    ]
    assert [config.memory_ports for config in space.neighbours(k26) if config == k26][-1] == 1
    assert not DesignSpace(BUDGETS["pynq-z2"], TINY, 1).fits(replace(TINY, memory_ports=2))


def test_pixel_lanes_win_where_more_channels_would_be_idle():
    result = sweep(convolution(16, 24, 16), board="pynq-z2", config="default", candidates=2, confirm=0, jobs=1)
    assert result.config.pixel_lanes > 1
    assert sum(result.candidates[0].predicted_cycles) < 0.7 * sum(result.start.predicted_cycles)


def test_the_command_writes_a_winner_that_run_and_build_take(tmp_path, command, monkeypatch):
    flags = [part for name, value in SMALL_SWEEP.items() for part in (f"--{name}", value)]
    status, out, _ = command("sweep", "digits", *flags, "--confirm", 1)
    assert status == 0 and "Resources are estimates" in out and "predicted cycles" in out
    folder = tmp_path / "sweep/pynq-z2"
    winner, *others = json.loads((folder / "report.json").read_text())["candidates"]
    assert [other["cycles"] for other in others] == [None, None]
    report = amaranet.run("digits", config=folder / "config.toml", backend="verilator").report
    assert ([report["cycles"]], [report["predicted_cycles"]]) == (winner["cycles"], winner["predicted_cycles"])
    assert f"digits: {report['cycles']:,} cycles on the RTL" in out
    assert Image.open(folder / "pareto.png").format == "PNG"
    assert command("build", "--board", "pynq-z2", "--config", folder / "config.toml")[0] == 0

    def wrong(self, index, frames, right=Executor.reference):
        return [{name: ~values for name, values in tensors.items()} for tensors in right(self, index, frames)]

    monkeypatch.setattr(Executor, "reference", wrong)
    monkeypatch.setattr("amaranet.base.workers.journal.cache_root", lambda: tmp_path)
    with pytest.raises(HardwareError, match="differ from NumPy's"):
        sweep("digits", **SMALL_SWEEP, confirm=1)


def test_the_rtl_ranks_the_best_that_are_predicted_to_differ(monkeypatch):
    def trial(self, item, real=trials.Trials.__call__):
        """Stands in for three simulator builds, and finds each faster than the one before."""
        if item[0] != "simulate":
            return real(self, item)
        simulated.append(item[1])
        return trials.Verdict(cycles=100 - len(simulated))

    simulated, options = [], {"board": "ulx3s", "candidates": 8, "jobs": 1}
    monkeypatch.setattr(trials.Trials, "__call__", trial)
    predicted, confirmed = (sweep(convolution(32, 12, 16), **options, confirm=count).candidates for count in (0, 3))
    cycles = [candidate.predicted_cycles for candidate in predicted]
    places = [cycles.index(count) for count in sorted(set(cycles))[:3]]
    others = [place for place in range(8) if place not in places]
    assert places != [0, 1, 2]
    assert [candidate.config for candidate in confirmed] == [predicted[place].config for place in places[::-1] + others]
    assert [candidate.cycles for candidate in confirmed] == [(97,), (98,), (99,), *[None] * 5]


def test_a_model_is_placed_for_the_boards_own_preset(monkeypatch):
    preset = BOARDS["pynq-z2"].preset
    board = replace(BOARDS["pynq-z2"], preset=replace(PRESETS[preset], vector_units=False))
    monkeypatch.setattr("amaranet.design_space.find_board", lambda name: board)
    net = Net(np.int8)
    net.round(net.conv(net.layer("Softmax", net.round(net.conv(net.input(1, 4, 4, 4), 8)), axis=1), 4))
    result = sweep(net.model(), board="pynq-z2", candidates=1, confirm=0, jobs=1)
    assert not result.config.vector_units and sum(result.candidates[0].predicted_cycles) > 0


def test_the_winner_suits_the_model():
    few_inputs, few_outputs = (
        sweep(convolution(*shape), board="pynq-z2", config="default", candidates=4, confirm=0, jobs=1)
        for shape in ((1, 24, 64), (64, 16, 4))
    )
    assert few_inputs.config.input_lanes <= few_inputs.config.output_lanes
    assert few_outputs.config.input_lanes > few_outputs.config.output_lanes
    assert sum(few_outputs.candidates[0].predicted_cycles) < 0.8 * sum(few_outputs.start.predicted_cycles)


def test_the_result_is_the_same_on_any_workers_and_after_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setenv("AMARANET_CACHE", str(tmp_path))
    models, options = (convolution(32, 12, 16), convolution(8, 8, 8)), {"board": "ulx3s", "candidates": 6, "confirm": 0}
    result = sweep(*models, **options, jobs=2)
    assert len(result.candidates) == 6
    points = {candidate: (candidate.size[0], sum(candidate.predicted_cycles)) for candidate in result.candidates}
    unbeaten = {
        p for p in points.values() if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points.values())
    }
    assert [points[candidate] for candidate in result.front] == sorted(unbeaten) and result.candidates[
        0
    ] is result.front[-1]

    def interrupt(what, share):
        if len(compiles) == 7:
            raise KeyboardInterrupt

    compiles, build = [], trials.build_program
    monkeypatch.setattr(trials, "build_program", lambda *arguments: compiles.append(1) or build(*arguments))
    with pytest.raises(KeyboardInterrupt):
        sweep(*models, **options, jobs=1, progress=interrupt)
    assert figures(sweep(*models, **options, jobs=1)) == figures(result)
    assert len(compiles) == 2 * 6


def test_a_program_past_the_boards_memory_and_a_missing_extra_are_mentioned(tmp_path, monkeypatch):
    monkeypatch.setitem(BUDGETS, "ulx3s", replace(BUDGETS["ulx3s"], memory_bytes=192 * 1024))
    with pytest.warns(AmaranetWarning, match="gives the ulx3s 192"):
        result = sweep(convolution(16, 96, 16), board="ULX3S", candidates=1, confirm=0, jobs=1)
    assert result.save(tmp_path)[-1].exists()
    monkeypatch.setattr(outcome, "find_spec", lambda name: None)
    assert [path.name for path in result.save(tmp_path)] == ["config.toml", "report.json"]
    assert not (tmp_path / "pareto.png").exists()
    assert vars(load_config(tmp_path / "config.toml")) == vars(result.config)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("digits", {"board": "de10"}, "one of ulx3s"),
        ("digits", {"cores": 2}, "a memory port for 1"),
        ("digits", {"share": 0.01}, "no accelerator with cores = 1 fits in 1%"),
        ("digits", {"share": 50}, "at most 1"),
        ("digits", {"candidates": 0}, "from 1 to"),
        ("digits", {"confirm": -1}, "at least 0"),
        ("digits", {"schedule": "s.toml"}, "--schedule cannot apply"),
        ("model.anp", {}, "model.anp: is compiled"),
        ("absent.onnx", {}, "absent.onnx: no such file"),
    ],
)
def test_what_cannot_be_swept_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        sweep(model, **{"board": "ulx3s"} | options)
