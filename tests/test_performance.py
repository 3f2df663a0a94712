"""Cycle counts are deterministic, so these guard them. After a gain, lower them and rerun benchmarks/performance.py."""

import numpy as np
import pytest

import amaranet
from tests.support.hardware import run_exactly
from tests.support.schedules import write_layer_by_layer
from tests.support.shared import shared

pytestmark = pytest.mark.filterwarnings("ignore::amaranet.AmaranetWarning")

SLACK = 1.005
CYCLES = {
    "digits": 12_400,
    "zynqnet": 2_191_000,
    "resnet18": 7_456_000,
    "resnet50": 16_955_000,
    "squeezenet1.1_qdq.onnx": 1_710_000,
    "yolov5n_heads.onnx": 9_495_000,
    "tiny_resnet8_int8.tflite": 51_900,
    "mobilenet_v2_int8.tflite": 1_786_000,
    "tiny_kws_int8.tflite": 15_600,
    "tiny_vww_int8.tflite": 51_900,
}


def model(name):
    return shared(f"models/{name}") if "." in name else name


def check_prediction(report):
    assert report["predicted_cycles"] == pytest.approx(report["cycles"], rel=0.05)


@pytest.mark.parametrize("name", CYCLES)
def test_a_network_takes_no_more_cycles_than_it_did(name):
    report = run_exactly(model(name)).report
    assert report["host_macs"] == 0
    assert report["cycles"] <= SLACK * CYCLES[name]
    check_prediction(report)


@pytest.mark.slow
@pytest.mark.parametrize(("config", "cycles"), [("small", 8_660_000), ("large", 706_000)])
def test_zynqnet_on_the_other_presets(config, cycles):
    report = run_exactly("zynqnet", config=config).report
    assert report["macs"] == 529_301_504
    assert report["cycles"] <= SLACK * cycles
    check_prediction(report)


@pytest.mark.parametrize(
    "memory",
    [{"memory_latency": 200}, {"memory_latency": 2}, {"memory_bandwidth": 0.2}, {"memory_kind": "sdram"}],
    ids=str,
)
@pytest.mark.parametrize("name", ["digits", "tiny_vww_int8.tflite"])
def test_the_prediction_follows_the_memory(name, memory):
    check_prediction(run_exactly(model(name), **memory).report)


def test_the_prediction_follows_reads_and_writes_that_take_turns_on_the_sdram():
    layers = amaranet.Layers(values := np.random.default_rng(0).integers(-128, 128, (64, 64, 64), np.int8))
    layers.max_pool(1)
    report = run_exactly(layers.compile(), values[None], memory_kind="sdram").report
    assert report["cycles"] > (report["dram_read_bytes"] + report["dram_write_bytes"]) / 2
    check_prediction(report)


def test_mobilenet_is_scheduled_for_the_sdram_of_the_ulx3s():
    report = amaranet.run(model("mobilenet_v2_int8.tflite"), backend="numpy", board="ulx3s").report
    assert report["memory"]["sdram"] and 6_000_000 < report["predicted_cycles"] < 6_500_000


def test_the_bandwidth_aim_halves_mobilenets_traffic(tmp_path):
    def traffic(**options):
        layers = amaranet.run(model("mobilenet_v2_int8.tflite"), backend="numpy", **options).report["layers"]
        return sum(layer.get("dram_read_bytes", 0) + layer.get("dram_write_bytes", 0) for layer in layers)

    write_layer_by_layer(model("mobilenet_v2_int8.tflite"), schedule := tmp_path / "schedule.toml")
    assert 2 * traffic(optimise="bandwidth") <= traffic(schedule=schedule)


def test_a_batch_loads_the_weights_once():
    path = model("tiny_anomaly_int8.tflite")
    frames = np.random.default_rng(0).integers(-128, 128, (8, 640), np.int8)
    single, batched = (run_exactly(path, frames, batch=batch).report for batch in (1, 8))
    assert batched["dram_read_bytes"] < single["dram_read_bytes"] / 5
    assert batched["cycles"] < single["cycles"] / 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mnist_cntk.onnx", {}),
        ("mtcnn_rnet.onnx", {}),
        ("ch_ppocr_mobile_v2.0_cls_infer.onnx", {"input_shape": (1, 3, 48, 192)}),
        ("st_mobilenet_v1_0.5_128_quant.onnx", {}),
        ("ultraface_RFB320.onnx", {"mean": 127, "std": 128}),
        ("tiny_resnet8_float.tflite", {}),
        ("squeezenet1.1.prototxt", {"bgr": True, "mean": (104, 117, 123)}),
    ],
)
def test_other_peoples_models_have_every_layer_on_the_rtl(name, options):
    report = run_exactly(model(name), shared("data/bus.jpg"), **options).report
    assert report["host_macs"] == 0
    check_prediction(report)
