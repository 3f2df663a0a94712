"""Model files of every format, read into ONNX."""

import os
from pathlib import Path

import onnx

from amaranet.compiler.importers import limits
from amaranet.compiler.importers.blame import blaming
from amaranet.compiler.importers.onnx_file import check_model, load_external_data, parse_onnx
from amaranet.errors import InputError
from amaranet.vision.files import check_file


def read_model(
    source: object,
    *,
    weights: Path | None = None,
    random_weights: bool = False,
    input_shape: tuple[int, ...] | None = None,
) -> onnx.ModelProto:
    """A model file or an ONNX model, as a checked ONNX model with all its data in memory."""
    if isinstance(source, onnx.ModelProto):
        with blaming("the ONNX model"):
            check_model(source)
        return source
    assert isinstance(source, str | os.PathLike)
    path = Path(source)
    check_file(path, most_bytes=limits.MOST_MODEL_BYTES)
    model = parse_onnx(path)
    with blaming(path):
        if model is None:
            raise InputError("is not an ONNX model, or is truncated or corrupt")
        load_external_data(model, path.parent)
        check_model(model)
    return model
