"""The host's operators in NumPy alone, against ONNX's own tests and against ONNX Runtime."""

import copy
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import numpy as np
import onnx
import pytest
from onnx import helper, parser, version_converter

import amaranet
from amaranet import AmaranetWarning
from amaranet.firmware.format.segments import HostSegment
from amaranet.firmware.host.numpy_operators import OPERATORS
from amaranet.firmware.host.numpy_resize import Transformation
from amaranet.firmware.host.numpy_session import NumpySession
from amaranet.firmware.host.sessions import open_runtime
from amaranet.hw.boards.catalogue import BUDGETS
from amaranet.hw.config import Config
from tests.support import backend_cases
from tests.support.networks import Net
from tests.support.shared import shared

OLD_OPSETS = {1, 7, *range(9, 13)}
"""Not 8, whose Scan is another operator."""
WHOLE_OPERATORS = {"AveragePool", "Conv", "ConvTranspose", "Resize"}
"""No form of these may be refused."""
UNLIKE_ONNX_RUNTIME = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
"""It counts what overhangs the padding. A board is to answer as the PC does."""


def assert_same(found, expected, name="", tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        relative = 2e-3 if theirs.dtype == np.float16 else tolerance
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), relative, 1e-5, err_msg=name)


def arrays(values):
    return [onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else np.asarray(it) for it in values]


def as_compiled(model):
    """In an opset that the compiler gives, and without a norm's statistics, which serve only training."""
    model = copy.deepcopy(model)
    if model.graph.node[0].op_type == "LayerNormalization":
        del model.graph.node[0].output[1:], model.graph.output[1:]
    with suppress(RuntimeError):
        return version_converter.convert_version(model, 13) if model.opset_import[0].version in OLD_OPSETS else model
    return model


@pytest.mark.slow
def test_every_operator_passes_all_of_onnxs_tests_that_it_accepts():
    tested = set()
    for name, case in backend_cases.all_cases().items():
        graph = (model := as_compiled(case.model)).graph
        session, ops = NumpySession(model.SerializeToString()), {node.op_type for node in graph.node}
        assert not (session.lacking and ops <= WHOLE_OPERATORS), name
        if not session.lacking:
            inputs, expected = map(arrays, case.data_sets[0])
            feeds = dict(zip((value.name for value in graph.input), inputs, strict=True))
            names = [value.name for value in graph.output]
            if name in UNLIKE_ONNX_RUNTIME:
                expected = open_runtime(model.SerializeToString()).run(names, feeds)
            assert_same(session.run(names, feeds), expected[: len(names)], name, case.rtol)
            tested |= ops
    assert tested == set(OPERATORS)


def parsed(body, opset=17):
    header = f'<ir_version: 8, opset_import: ["": {opset}]> g (float[2, 6] x) => (float[] y)'
    return parser.parse_model(f"{header} {{ {body} }}").SerializeToString()


def integers(**constants):
    return " ".join(f"{name} = Constant<value_ints={values}>()" for name, values in constants.items())


STATE = "s = ReduceMax<axes=[1], keepdims=0>(x) n = Neg(s)"
SCAN = (
    "num_scan_inputs=1, scan_input_axes=[1], "
    "body=step (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Add(a, b) d = Mul(c, n) }"
)


@pytest.mark.parametrize(
    "body",
    [
        f"{integers(k=[4])} r = Round(x) v, i = TopK(r, k) y = Cast<to=1>(i)",
        f"{integers(s=[-9], e=[-9], a=[1], d=[-1])} y = Slice(x, s, e, a, d)",
        f"{integers(p=[0, -1, 1, -2])} y = Pad(x, p)",
        f"{integers(d=[-2])} i = Cast<to=7>(x) q = Div(i, d) y = Cast<to=1>(q)",
        "c = Constant<value=float16[1] {15872}>() f = Cast<to=1>(c) y = Mul(x, f)",
        "c = Constant<value=int8[1] {-3}>() f = Cast<to=1>(c) y = Mul(x, f)",
        f"{STATE} t, y = Scan<{SCAN}>(s, x)",
        f"{STATE} t, y = Scan<{SCAN}, scan_input_directions=[1]>(s, x)",
        f"{STATE} y, t = Scan<{SCAN}>(s, x)",
        f"{STATE} t, y = Scan<{SCAN}, scan_output_axes=[-1], scan_output_directions=[1]>(s, x)",
    ],
)
def test_ties_edges_and_stored_forms_are_as_in_onnx_runtime(body):
    model, feeds = parsed(body), {"x": np.random.default_rng(0).uniform(-4, 4, (2, 6)).astype(np.float32)}
    assert_same(NumpySession(model).run(["y"], feeds), open_runtime(model).run(["y"], feeds))


def random_window(random, op, x):
    """A node's other inputs, and its attributes."""
    kernel, strides, dilations = (random.integers(1, most, 2).tolist() for most in (4, 4, 3))
    attributes = {"kernel_shape": kernel, "strides": strides}
    if (padding := random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])) == "NOTSET":
        attributes |= {"pads": random.integers(kernel * 2).tolist(), "dilations": dilations}
    else:
        attributes |= {"auto_pad": str(padding), "strides": np.minimum(strides, kernel).tolist()}
    if op == "AveragePool":
        attributes["count_include_pad"] = int(random.integers(2))
    if op != "ConvTranspose":
        return [], attributes | {"ceil_mode": int(random.integers(2))}
    attributes |= {"group": int(random.choice([1, 2])), "output_padding": random.integers(attributes["strides"])}
    weights = random.normal(size=(x.shape[1], 3, *kernel)), random.normal(size=3 * attributes["group"])
    return [it.astype(np.float32) for it in weights], attributes


def random_resize(random, _, x):
    transformation = str(random.choice(get_args(Transformation)))
    attributes = {
        "coordinate_transformation_mode": transformation,
        "mode": random.choice(["nearest", "linear", "cubic"]),
    }
    if attributes["mode"] == "nearest":
        attributes["nearest_mode"] = random.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    elif attributes["mode"] == "cubic":
        attributes |= {"exclude_outside": int(random.integers(2)), "cubic_coeff_a": random.choice([-0.5, -0.75])}
    roi = np.float32([0, 0, *random.uniform(-0.2, 0.4, 2), 1, 1, *random.uniform(0.6, 1.2, 2)])
    if random.integers(2) and transformation != "tf_crop_and_resize":
        return [roi, np.float32([1, 1, *random.choice([0.5, 0.6, 1.5, 2, 3], 2)])], attributes
    return [roi, None, np.array([*x.shape[:2], *random.choice([1, 2, 3, 4, 12, 13, 14, 20], 2)])], attributes


@pytest.mark.parametrize(
    ("op", "draw"),
    [*((op, random_window) for op in ("AveragePool", "MaxPool", "ConvTranspose")), ("Resize", random_resize)],
)
def test_windows_and_resizing_are_as_in_onnx_runtime(op, draw):
    random = np.random.default_rng(0)
    for _ in range(100):
        x = random.normal(size=(2, 4, *random.integers(5, 12, 2))).astype(np.float32)
        operands, attributes = draw(random, op, x)
        names = ["" if it is None else f"operand{place}" for place, it in enumerate(operands)]
        constants = [onnx.numpy_helper.from_array(it, name) for it, name in zip(operands, names, strict=True) if name]
        ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy")
        graph = helper.make_graph([helper.make_node(op, ["x", *names], ["y"], **attributes)], "g", *ends, constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()
        ours, theirs = (session.run(["y"], {"x": x}) for session in (NumpySession(model), open_runtime(model)))
        assert_same(ours, theirs, str(attributes))


@pytest.mark.parametrize(
    ("body", "opset", "lack"),
    [
        ("y = Atan(x)", 17, "Atan"),
        ("y = com.example.Abs(x)", 17, "com.example.Abs"),
        (f"{STATE} t, y = Scan<{SCAN.replace('Mul(c, n)', 'Atan(c)')}>(s, x)", 17, "Atan"),
        ("y = Softmax(x)", 11, "Softmax of opset 11"),
        ("y = Cast<to=16>(x)", 17, "Cast with to = 16"),
        ('y = ScatterND<reduction="add">(x, x, x)', 17, "ScatterND with reduction = add"),
        ("y, i = MaxPool<kernel_shape=[2]>(x)", 17, "MaxPool with 2 outputs"),
    ],
)
def test_what_it_cannot_run_is_named(body, opset, lack):
    assert NumpySession(parsed(body, opset)).lacking == [lack]


def test_a_model_that_is_cut_short_is_refused():
    with pytest.raises(ValueError, match="runs past"):
        NumpySession(parsed("y = Abs(x)")[:20])


@pytest.mark.parametrize(
    ("op", "board", "warns"), [("Atan", "pynq-z2", True), ("Atan", "ulx3s", False), ("Sin", "pynq-z2", False)]
)
def test_compile_says_what_the_board_lacks(op, board, warns):
    net = Net()
    net.op(op, net.op("Tile", net.round(net.conv(net.input(1, 3, 4, 4), 4)), [1, 1, 2, 1]))
    with warnings.catch_warnings(record=True, action="always", category=AmaranetWarning) as caught:
        program = amaranet.compile(net.model(), board=board)
    assert op in [node.op for node in program.segments[-1].nodes]
    assert [f"needs ONNX Runtime for {op}, and PYNQ" in str(it.message) for it in caught] == [True] * warns


def test_compile_says_if_the_boards_memory_is_too_small(monkeypatch):
    monkeypatch.setitem(BUDGETS, "ulx3s", replace(BUDGETS["ulx3s"], memory_bytes=256))
    net = Net()
    net.round(net.conv(net.input(1, 3, 4, 4), 4))
    with pytest.warns(AmaranetWarning, match="bytes of memory, and the ulx3s's bitstream has 256"):
        program = amaranet.compile(net.model(), board="ulx3s")
    with pytest.warns(AmaranetWarning, match="bitstream has 256"):
        amaranet.run(program, net.feeds, board="ulx3s", backend="numpy")


def noise(blob, random):
    values = random.normal(0, 2, blob.shape) if "float" in blob.dtype else random.integers(0, 128, blob.shape)
    return values.astype(blob.dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vector_units"),
    [
        *((name, True) for name in ("espcn_qonnx.onnx", "faster_rcnn.onnx", "faster_rcnn_qdq.onnx")),
        *((name, True) for name in ("movenet_lightning.tflite", "traffic_ssd.tflite", "ultraface_RFB320.onnx")),
        *((name, True) for name in ("yolo11n_416_int8.tflite", "yolov5n_fp16.onnx", "yolov8n_weights_int8.tflite")),
        *((name, False) for name in ("deeplabv3_mnv2_uint8.tflite", "face_detection_sparse.tflite")),
        *((name, False) for name in ("mnist_lstm.tflite", "selfie_segmentation.tflite")),
    ],
)
def test_a_real_models_host_segments_agree_with_onnx_runtime(name, vector_units):
    random, checked = (
        np.random.default_rng(0),
        amaranet.check(shared(f"models/{name}"), config=Config(vector_units=vector_units)),
    )
    segments = [it for it in checked.graph.segments if isinstance(it, HostSegment)]
    assert segments
    for segment in segments:
        feeds = {blob.name: noise(blob, random) for blob in segment.inputs}
        session, names = NumpySession(segment.model), [blob.name for blob in segment.outputs]
        assert not session.lacking
        assert_same(session.run(names, feeds), open_runtime(segment.model).run(names, feeds))
