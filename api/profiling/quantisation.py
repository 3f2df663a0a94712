"""The error that int8 adds in each layer, for the page."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from amaranet.compiler import frontend
from amaranet.compiler.quantise.methods import DEFAULT_METHOD
from amaranet.compiler.quantise.noise import errors_against_float, rounding_errors
from amaranet.compiler.quantise.quantiser import quantise
from amaranet.compiling import with_task_defaults
from amaranet.errors import AmaranetWarning
from amaranet.inputs import described
from amaranet.models import NOISE, frontend_arguments, naming, open_model
from amaranet.options import Options
from amaranet.vision.frames import Frame


def layer_errors(model: object, source: Any, options: Options, frames: Sequence[Frame]) -> dict[str, Any]:
    if options.calibrate is not None and options.yuv_size:
        options = replace(options, calibrate=described(options.calibrate, replace(options, roi=None)))
    with warnings.catch_warnings():
        # Compiling has given them already.
        warnings.simplefilter("ignore", AmaranetWarning)
        opened = with_task_defaults(open_model(model, options), options)
        arguments = frontend_arguments(opened, options, NOISE if source is None else source)
        scales = arguments["calibration"], arguments["ranges"], arguments.get("method", DEFAULT_METHOD)
        blobs = [frame.blobs for frame in frames]
        with naming(opened):
            network = frontend.normalise(opened.onnx, arguments["input_shapes"], arguments["outputs"])
            if network.has_scales:
                errors = rounding_errors(frontend.with_scales(network, *scales), blobs)
            else:
                errors = errors_against_float(quantise(network, *scales), blobs)
    return {"against": "rounding" if network.has_scales else "float", "layers": [asdict(each) for each in errors]}
