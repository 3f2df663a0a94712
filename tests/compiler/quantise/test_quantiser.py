import json
import tracemalloc

import numpy as np
import onnx
import pytest

from amaranet.base.errors import InputError
from amaranet.compiler.fidelity.checked import Demands
from amaranet.compiler.fidelity.layer_errors import errors_against_float, rounding_errors
from amaranet.compiler.frontend import build_graph, calibrate_ranges, quantise_model
from amaranet.compiler.pipeline import Compilation
from amaranet.compiler.quantise.qparams import qparams_for
from amaranet.compiler.quantise.ranges import calibrate
from amaranet.compiler.quantise.ranges.methods import METHODS
from amaranet.compiler.quantise.ranges.observe import Data
from amaranet.sim.numpy_graph import run_graph
from tests.support.agreement import check_float, host_rules, layer_kinds, layers, run_onnx
from tests.support.hardware import TINY, run_exactly
from tests.support.networks import Net
from tests.support.random_graphs import random_graph


def result(graph, feeds):
    return np.concatenate([value.ravel() for value in run_graph(graph, feeds)[0].values()])


def worst_channel_error(net, graph):
    """As a fraction of that channel's own peak."""
    ((name, ours),) = run_graph(graph, net.feeds)[0].items()
    return (np.abs(ours - net.values[name]).max(axis=(2, 3)) / np.abs(net.values[name]).max(axis=(2, 3))).max()


def plain(net, frame, method):
    data = Data(lambda _: [frame])
    return Compilation(net.model(), data=data, method=method, demands=Demands("int8")).checked.quantisation


@pytest.mark.parametrize("vector_units", [True, False])
@pytest.mark.parametrize("sigmoid", [True, False])
@pytest.mark.parametrize("joined", [True, False])
def test_a_score_may_be_surer_than_any_in_calibration(joined, sigmoid, vector_units):
    """The logit is 14 times one channel's lead over the other, less 12. Calibration's largest is about 0.5."""
    frames = np.random.default_rng(0).uniform(0, 0.9, (8, 1, 2, 8, 8)).astype(np.float32)
    frames[..., 0, 0], sure = 1.2, frames[0].copy()
    sure[0, :, 2, 2] = 1.2, 0
    net = Net(None)
    x = net.raw_input(sure)
    weights = np.array([14.0, -14]).reshape(1, 2, 1, 1)
    heads = [net.op("Conv", x, weights, [-12.0], strides=[stride] * 2) for stride in (1, 2)]
    heads = [net.op("Concat", *(net.op("Reshape", it, [1, 1, -1]) for it in heads), axis=2)] if joined else heads
    model = net.model(*(net.op("Sigmoid", it) if sigmoid else it for it in heads))
    graph = build_graph(model, calibration=lambda _: [{x: frame} for frame in frames], vector_units=vector_units)
    for values in run_graph(graph, net.feeds)[0].values():
        assert values.max() == (pytest.approx(0.992, abs=0.005) if sigmoid else pytest.approx(4.8, abs=0.15))


def two_layers():
    net = Net(None)
    net.conv(net.op("Relu", net.conv(net.input(1, 3, 32, 32), 8)), 4)
    return net


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_close(method):
    assert layer_kinds(check_float(two_layers(), method=method)) == ["Conv", "Conv"]


@pytest.mark.parametrize("seed", range(6))
def test_the_qdq_stage_is_what_is_compiled(seed):
    net, outputs = random_graph(seed, None)
    model = net.model(*outputs, net.op("LRN", outputs[0], size=1) if len(net.shape(outputs[0])) == 4 else "x0")
    before = model.SerializeToString()
    stage = quantise_model(model, lambda _: [net.feeds])
    onnx.checker.check_model(stage)
    direct, again = build_graph(model, calibration=lambda _: [net.feeds]), build_graph(stage)
    np.testing.assert_array_equal(result(direct, net.feeds), result(again, net.feeds))
    assert host_rules(direct) == host_rules(again)
    assert stage.SerializeToString() == quantise_model(model, lambda _: [net.feeds]).SerializeToString()
    assert model.SerializeToString() == before


def test_stored_ranges_give_the_same_scales():
    net = Net(None)
    net.conv(net.op("Relu", net.conv(net.conv(net.input(1, 3, 9, 9), 8), 8, (3, 3), group=8)), 4)
    ranges = json.loads(json.dumps(calibrate_ranges(net.model(), lambda _: [net.feeds])))
    stored = build_graph(net.model(), ranges=ranges)
    assert [layer.output for layer in layers(stored)] == [layer.output for layer in layers(check_float(net))]
    assert worst_channel_error(net, stored) < 0.05


def test_a_float16_export_gets_the_integers_of_its_float32_twin():
    def quantised(dtype):
        net = Net(None)
        x = net.raw_input(np.zeros((1, 3, 24, 24), dtype))
        first, second = (net.normal(*shape).astype(np.float16).astype(dtype) for shape in ((8, 3, 3, 3), (4, 8, 1, 1)))
        net.op("Conv", net.op("Tanh", net.op("Conv", x, first)), second)
        return layers(build_graph(net.model(), calibration=lambda blobs: [{x: frame.astype(blobs[0].dtype)}]))

    frame = np.random.default_rng(0).normal(size=(1, 3, 24, 24))
    for half, single in zip(quantised(np.float16), quantised(np.float32), strict=True):
        assert half.output.qparams == single.output.qparams
        np.testing.assert_array_equal(getattr(half, "weights", 0), getattr(single, "weights", 0))


def test_a_given_range_overrides_the_calibrated_one():
    net = two_layers()
    graph = build_graph(
        net.model(), calibration=lambda _: [net.feeds], ranges={"conv2_out": (-5.0, 250.0)}, precision="int8"
    )
    assert (layers(graph)[-1].output.scale, layers(graph)[-1].output.zero_point) == (1, -123)


def test_a_quantised_model_keeps_its_scales_and_reads_no_data():
    net = Net()
    y = net.round(net.conv(net.input(1, 3, 4, 4), 2))
    (layer,) = layers(build_graph(net.model(), calibration=lambda _: 1 / 0))
    assert layer.output.scale == net.steps[y]


def test_a_model_that_rounds_only_its_layers_inputs_is_completed():
    net = Net()
    x = net.op("Relu", net.batch_norm(net.conv(net.input(1, 3, 8, 8), 6, (3, 3))))
    branch = net.conv(net.layer("Relu", net.conv(net.round(x), 6)), 6)
    x = net.op("MaxPool", net.op("Relu", net.op("Add", branch, x)), kernel_shape=[2, 2])
    net.op("Softmax", net.dense(net.round(net.op("Flatten", net.op("GlobalAveragePool", x))), 5))
    assert ("Gemm", "quantised") in host_rules(build_graph(net.model()))
    graph = check_float(net, strict=True)
    weighted = [layer for layer in layers(graph) if layer.macs]
    assert [layer.inputs[0].scale for layer in weighted] == list(net.steps.values())
    stored = [values for values in net.constants.values() if values.dtype == np.int8 and values.ndim > 1]
    assert [np.abs(layer.weights).sum() for layer in weighted] == [np.abs(v.astype(int)).sum() for v in stored]


def test_memory_does_not_grow_with_the_frames():
    net = two_layers()

    def peak(count):
        tracemalloc.start()
        calibrate_ranges(net.model(), lambda _: ({"x0": net.normal(1, 3, 32, 32)} for _ in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < peak(2) + 200 * net.feeds["x0"].nbytes / 10


def test_the_methods_treat_outliers_differently():
    net = Net(None)
    x = net.raw_input(net.normal(1, 1, 1000, 1000))
    net.feeds[x][0, 0, 0, 0] = 30
    middle = net.op("Conv", x, np.ones((1, 1, 1, 1)))
    net.op("Conv", middle, np.ones((1, 1, 1, 1)))
    tops = {m: calibrate_ranges(net.model(), lambda _: [net.feeds], method=m)[middle][1] for m in METHODS}
    assert 4 < tops["percentile"] < 5
    assert 15 < tops["error"] < tops["minmax"] == 30


def test_no_steps_are_spent_where_the_next_function_is_flat():
    net = Net(None)
    x = net.op("Conv", net.input(1, 1, 64, 64), np.full((1, 1, 1, 1), 20.0))
    net.conv(net.op("Mul", x, net.op("Sigmoid", x)), 2)
    low, high = calibrate_ranges(net.model(), lambda _: [net.feeds], vector_units=False)[x]
    assert net.values[x].min() < -40 < -8 < low < -2
    assert high > 0.95 * net.values[x].max()


def test_bias_correction_removes_the_shift_that_rounding_the_weights_makes():
    net = Net(None)
    weights = np.full((1, 400, 1, 1), 1.4 / 127)
    weights[0, 0] = 1
    y = net.op("Conv", net.raw_input(1 + net.normal(1, 400, 8, 8) / 10), weights)
    ranges = calibrate_ranges(net.model(), lambda _: [net.feeds])
    corrected, plain = (
        abs(result(graph, net.feeds).mean() - net.values[y].mean())
        for graph in (check_float(net), build_graph(net.model(), ranges=ranges))
    )
    assert corrected < 0.02 < 1 < plain


@pytest.mark.parametrize("limits", [(0.0,), (0.0, 6.0)])
def test_equalisation_saves_the_small_channels_of_a_depthwise_layer(limits):
    net = Net(None)
    gains = np.geomspace(3, 0.03, 8).reshape(8, 1, 1, 1)
    x = net.op("Clip", net.op("Conv", net.input(1, 1, 16, 16), gains), *limits)
    net.op("Conv", x, np.ones((8, 1, 3, 3)) / gains, group=8)
    ranges = calibrate_ranges(net.model(), lambda _: [net.feeds])
    by_tensor = {name: span for name, span in ranges.items() if not name.endswith("]")}
    assert worst_channel_error(net, build_graph(net.model(), ranges=ranges)) < 0.04
    assert worst_channel_error(net, build_graph(net.model(), ranges=by_tensor)) > 0.08


@pytest.mark.parametrize("size", [0.0, 1e-9, 1e-30])
def test_a_dead_channel_keeps_its_bias(size):
    net = Net(None)
    weights = net.normal(4, 3, 3, 3) / 4
    weights[2] *= size
    net.op("Conv", net.input(1, 3, 8, 8), weights, [0.0, 0, 3, 0])
    assert worst_channel_error(net, check_float(net)) < 0.05


def test_a_dead_tensor_is_harmless():
    net = Net(None)
    net.conv(net.op("Relu", net.op("Conv", net.input(1, 3, 4, 4), np.zeros((2, 3, 1, 1)), [-1.0, -2.0])), 3)
    assert layer_kinds(check_float(net)) == ["Conv", "Conv"]


@pytest.mark.parametrize("form", ["concat", "factors after a function", "factors after the layer"])
def test_boxes_and_scores_never_share_a_scale(form):
    net = Net(None)
    x, factors = net.input(1, 8, 8, 8), np.reshape([640.0, 640, 1, 1], (4, 1, 1))
    if form == "concat":
        boxes = net.op("Mul", net.conv(x, 2), 640.0)
        net.op("Concat", boxes, net.op("Sigmoid", net.conv(x, 2)), axis=1)
    else:
        net.op("Mul", net.op("Sigmoid", net.conv(x, 4)) if "function" in form else net.conv(x, 4), factors)
    graph = check_float(net)
    assert worst_channel_error(net, graph) < 0.05
    assert host_rules(graph)[-1][1] == "shared-range"


def test_a_concatenation_needs_no_tables():
    net = Net(None)
    x = net.input(1, 3, 8, 8)
    inner = net.op("Concat", net.conv(x, 2), net.op("Relu", net.conv(x, 3)), axis=1)
    net.conv(net.op("Concat", inner, net.conv(x, 4), axis=1), 2)
    assert "Lookup" not in layer_kinds(check_float(net))


def test_a_difference_of_nearly_equal_tensors_stays_on_the_accelerator():
    net = Net(None)
    x = net.input(1, 1, 8, 8)
    net.op("Sub", net.op("Conv", x, np.full((1, 1, 1, 1), 1.001)), x)
    (_, add) = layers(build_graph(net.model(), calibration=lambda _: [net.feeds], precision="int8", strict=True))
    assert max(tensor.scale for tensor in add.inputs) <= 32 * add.output.scale


def test_a_function_that_only_a_sum_reads_is_not_rounded_first():
    net = Net(None)
    x = net.input(1, 4, 24, 24)
    y = net.conv(x, 4)
    z = net.op("Add", x, net.op("Mul", y, net.op("Sigmoid", y)))
    graph = check_float(net)
    conv, add = layers(graph)
    before = (np.arange(-128, 128) - conv.output.zero_point) * conv.output.scale
    unit = add.requantisation.multiplier / 2.0**add.requantisation.shift * add.output.scale
    np.testing.assert_allclose(add.terms[1] * unit, before / (1 + np.exp(-before)), atol=1e-5)
    np.testing.assert_array_equal(
        run_exactly(net.model(), net.feeds, config=TINY, calibrate=net.feeds).outputs[z].ravel(),
        result(graph, net.feeds),
    )


@pytest.mark.parametrize("function", ["Exp", "Reciprocal", "Log"])
def test_a_function_that_grows_without_limit_may_be_added(function):
    net = Net(None)
    x = net.raw_input(net.random.uniform(1, 4, (1, 4, 8, 8)).astype(np.float32))
    net.conv(net.op("Add", net.conv(x, 4), net.op(function, x)), 2)
    assert host_rules(check_float(net)) == []


def test_the_host_reads_its_own_values_unrounded():
    net = Net(None)
    x = net.op("LRN", net.input(1, 3, 4, 4), size=3)
    exact = net.op("LpNormalization", x)
    model = net.model(net.conv(x, 2), exact)
    ours = run_graph(build_graph(model, calibration=lambda _: [net.feeds]), net.feeds)[0]
    np.testing.assert_allclose(ours[exact], run_onnx(model, net.feeds)[exact], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs calibration data"),
        ({"calibration": lambda _: []}, "no frames"),
        ({"calibration": lambda _: [{}]}, "nothing for input 'x0'"),
        ({"calibration": lambda _: [{"x0": np.zeros((1, 3, 8, 8))}]}, "is 1x3x32x32, but a frame is 1x3x8x8"),
        ({"calibration": lambda b: [{"x0": np.full(b[0].shape, np.nan)}]}, "reaches NaN"),
        ({"calibration": lambda b: [{"x0": np.full(b[0].shape, 3e38)}]}, "reaches NaN or infinity"),
        ({"ranges": {"x0": (0, 1)}}, "none for tensor 'relu1_out'"),
        ({"ranges": {"x0": (1, 0)}}, "not a lowest and a highest"),
        ({"ranges": {}, "method": "best"}, "choose from minmax"),
    ],
)
def test_bad_calibration_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build_graph(two_layers().model(), **options)


def test_the_layer_that_adds_most_error_is_ranked_first():
    net = Net(None)
    x = net.conv(net.input(1, 3, 32, 32), 8)
    spiky = net.op("Exp", net.op("Mul", x, 3.0))
    net.op("Relu", net.conv(net.op("Tanh", net.conv(spiky, 8)), 4))
    quantised = plain(net, net.feeds, "minmax")
    against_float = errors_against_float(quantised, [net.feeds])
    assert {layer.name for layer in against_float} == {"x0", "conv0", "exp2", "conv3", "tanh4", "conv5"}
    for ranked in (against_float, rounding_errors(quantised.network, [net.feeds])):
        assert ranked[0].name in ("exp2", "conv3")
        # The last layer inherits a large error, but adds a small one.
        assert next(layer.error for layer in ranked if layer.name == "conv5") < 0.01


def test_squares_set_the_range_of_a_map_that_is_finer_than_the_result():
    def top(stride):
        net = Net(None)
        x = net.raw_input(net.normal(1, 1, 1000, 1000))
        net.feeds[x][0, 0, 0, 0] = 30
        middle = net.op("Conv", x, np.ones((1, 1, 1, 1)))
        net.op("Conv", middle, np.ones((1, 1, 1, 1)), strides=[stride] * 2)
        return calibrate_ranges(net.model(), lambda _: [net.feeds])[middle][1]

    assert top(2) < 0.8 * top(1) and top(1000) == top(1)


@pytest.mark.parametrize("bars", [0, 20])
def test_the_bias_takes_back_what_rounding_adds_to_a_crowded_channel(bars):
    """The first channel's values all round down, by a third of a step. Those in the bars round up."""
    net = Net(None)
    values = net.random.uniform(0, 255, (1, 2, 32, 32)).astype(np.float32)
    values[0, 0] = 7 + net.random.uniform(0.23, 0.43, (32, 32))
    values[0, :, :bars] = 7.6
    values[0, 1, -1, -1] = 255
    y = net.op("Conv", net.raw_input(values), np.array([1.0, 0.0]).reshape(1, 2, 1, 1))
    errors = run_graph(check_float(net, tolerance=0.15), net.feeds)[0][y] - net.values[y]
    assert abs(errors[0, 0, bars:].mean()) < 0.03


@pytest.mark.parametrize("sign", [1, -1])
def test_lopsided_filters_use_every_step(sign):
    net = Net(None)
    y = net.op("Conv", net.input(1, 8, 16, 16), sign * net.random.uniform(-0.1, 1, (5, 8, 3, 3)))
    graph = check_float(net)
    (conv,) = layers(graph)
    assert np.ptp(conv.weights, axis=(1, 2, 3)).min() >= 250
    on_rtl = run_exactly(net.model(), net.feeds, config=TINY, calibrate=net.feeds).outputs[y]
    np.testing.assert_array_equal(on_rtl.ravel(), result(graph, net.feeds))


def test_weights_make_up_for_one_anothers_rounding():
    net = Net(None)
    sources = net.normal(64, 4)

    def frame():
        return {"x0": (sources @ net.normal(4, 1600)).reshape(1, 64, 40, 40)}

    weights = net.normal(16, 64, 1, 1)
    net.op("Conv", net.raw_input(frame()["x0"]), weights)

    def error(calibration):
        network = plain(net, calibration, "error").network
        (node,) = (node for node in network.nodes if node.op == "Conv")
        return np.std((network.constants[node.inputs[1]] - weights)[..., 0, 0] @ sources)

    # A frame with nothing in it leaves plain rounding.
    assert error(frame()) < 0.5 * error({"x0": np.ones((1, 64, 40, 40), np.float32)})


def test_the_scales_around_a_table_are_fitted_to_each_other(monkeypatch):
    net = Net(None)
    x = net.raw_input(net.normal(1, 1, 200, 200) / 3 + 1)
    net.feeds[x][0, 0, 0] = 60
    x = net.op("Conv", x, np.ones((1, 1, 1, 1)))
    silu = net.op("Mul", x, net.op("Sigmoid", x))
    net.op("Conv", silu, np.ones((1, 1, 1, 1)))

    def error():
        ranges = calibrate_ranges(net.model(), lambda _: [net.feeds], vector_units=False)
        values = np.linspace(0.3, 1.7, 500, dtype=np.float32)
        before, after = (qparams_for(*ranges[name]).scale for name in (x, silu))
        rounded = np.rint(values / before) * before
        return np.std(np.rint(rounded / (1 + np.exp(-rounded)) / after) * after - values / (1 + np.exp(-values)))

    fitted = error()
    monkeypatch.setattr(calibrate, "best_pair", lambda *_: (0, 0))
    assert fitted < error()


def test_ranges_that_were_measured_with_a_softmax_on_the_host_leave_it_there():
    net = Net(None)
    scores = net.op("Softmax", net.conv(net.input(1, 3, 6, 6), 4), axis=1)
    net.conv(net.op("MatMul", scores, scores), 2)
    ranges = calibrate_ranges(net.model(), lambda _: [net.feeds], vector_units=False)
    graph = build_graph(net.model(), ranges=ranges)
    assert host_rules(graph) == [("Softmax", "vector-units"), ("MatMul", "vector-units")]
    assert worst_channel_error(net, graph) < 0.05
