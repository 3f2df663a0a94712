"""ZynqNet's structure (David Gschwend, 2016), with seeded weights."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from amaranet.builtin import DATA, Builtin
from amaranet.builtin.fire import Fire, fire_network
from amaranet.compiler.importers.seeding import seed_weights
from amaranet.firmware.preprocessing import Preprocessing
from amaranet.firmware.segments import Blob
from amaranet.vision.inputs import read_frames

_INPUT_SHAPE = (1, 3, 256, 256)
_STEM = (64, 2)
_FIRES = (
    Fire(16, 64, 2),
    Fire(16, 64, 1),
    Fire(32, 128, 2),
    Fire(32, 128, 1),
    Fire(64, 256, 2),
    Fire(64, 192, 1),
    Fire(112, 256, 2),
    Fire(112, 368, 1),
)
_HEADS = (512, 512)
_NOTE = "zynqnet has ZynqNet's structure but random weights: its cycles are real, and its classes mean nothing."


def load_zynqnet() -> Builtin:
    preprocessing = Preprocessing(mean=(104, 117, 123), bgr=True)
    sample = DATA / "cat.jpg"
    (frame,) = read_frames(sample, [Blob("image", _INPUT_SHAPE, "float32")], preprocessing)
    model = fire_network(
        "zynqnet",
        _INPUT_SHAPE,
        _STEM,
        _FIRES,
        _HEADS,
        lambda _, shape: (np.zeros(shape, "f4"), np.zeros(shape[0], "f4")),
    )
    seed_weights(model, frame.blobs)
    labels = tuple(f"class {number}" for number in range(sum(_HEADS)))
    return Builtin(_quantised(model, frame.blobs), preprocessing, labels, sample, note=_NOTE)


def _quantised(model: onnx.ModelProto, blobs: dict[str, np.ndarray]) -> onnx.ModelProto:
    class Reader(quantization.CalibrationDataReader):
        frames = iter([blobs])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.frames, None)

    quantization.quant_utils.add_pre_process_metadata(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "zynqnet.onnx"
        quantization.quantize_static(model, path, Reader(), per_channel=True, nodes_to_exclude=["probabilities"])
        return onnx.load(path)
