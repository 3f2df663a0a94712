import json

import numpy as np
import pytest

import amaranet
from amaranet import AmaranetWarning, Config, InputError
from amaranet.options import Options


def test_numpy_values_are_as_good_as_plain_ones():
    plain = {"batch": 2, "memory_latency": 3, "bgr": True, "mean": 1.0, "config": Config(gpool_channels=64)}
    numpy = {name: np.array(value)[()] for name, value in plain.items() if name != "config"}
    numpy["config"] = Config(gpool_channels=np.int64(64))
    assert amaranet.compile("digits", **numpy).to_bytes() == amaranet.compile("digits", **plain).to_bytes()
    assert json.loads(json.dumps(amaranet.run(backend="numpy", **numpy).report))["config"] == "custom"


def test_options_take_the_forms_that_callers_have():
    options = Options(
        labels={"1": "dog", "0": "cat"}, outputs="y", input_shape=np.array([1, 3]), std=np.ones((3, 1, 1))
    )
    assert (options.labels, options.outputs) == (("cat", "dog"), ("y",))
    assert (options.input_shape, options.std) == ((1, 3), (1.0, 1.0, 1.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 2.5}, "batch is 2.5, but must be a whole number"),
        ({"bgr": "false"}, "must be true or false"),
        ({"mean": "1,2,3"}, "must be a number"),
        ({"input_shape": "1x3"}, "must be a whole number"),
        ({"labels": {1: "dog"}}, "each class number from 0"),
        ({"config": {"input_lanes": 8}}, "a preset's name, a file or a Config"),
        ({"config": "x" * 300}, "neither a file nor a preset"),
        ({"auto_spill": True}, "goes with --schedule"),
        ({"random_weights": True}, "go with a Caffe"),
        ({"dump_schedule": "model.onnx"}, "must end in .toml"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        amaranet.compile("digits", **options)


def test_calibration_that_goes_unused_is_not_silent():
    with pytest.warns(AmaranetWarning, match="has its own scales"):
        amaranet.compile("digits", calibrate="absent")
