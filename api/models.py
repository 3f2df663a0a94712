"""A user's model, whatever its form, with the options applied: as far as the quantised graph."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from amaranet.builtin import NAMES, load_builtin
from amaranet.compiler import frontend
from amaranet.compiler.graph import Graph
from amaranet.compiler.importers import read_model
from amaranet.compiler.importers.blame import blaming
from amaranet.compiler.network import Network
from amaranet.compiler.quantise.methods import DEFAULT_METHOD
from amaranet.compiler.quantise.noise import LayerError, errors_against_float, rounding_errors
from amaranet.compiler.quantise.quantiser import quantise
from amaranet.compiler.rewrite.regions import with_max_regions
from amaranet.errors import AmaranetWarning, InputError
from amaranet.firmware.preprocessing import Preprocessing
from amaranet.firmware.segments import Blob
from amaranet.inputs import adjust_labels, adjust_preprocessing, described, noise_frames
from amaranet.options import Options
from amaranet.vision.inputs import read_frames

NOISE = object()
"""As a `fallback`: there is no input either."""

RankLayers = Callable[[Iterable[Mapping[str, np.ndarray]]], list[LayerError]]
"""From some frames to the error that each layer adds, the worst first."""


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    """As messages give it."""
    onnx: onnx.ModelProto
    preprocessing: Preprocessing
    labels: tuple[str, ...] = ()
    ranges: Mapping[str, tuple[float, float]] | None = None
    sample: Path | None = None
    note: str = ""


def open_model(source: object, options: Options) -> Model:
    """`source` is a built-in's name, a file, or a model in memory."""
    if isinstance(source, str) and source in NAMES:
        if options.weights or options.random_weights:
            raise InputError(f"{source}: --weights and --random-weights go with a Caffe .prototxt alone")
        built_in = load_builtin(source)
        parts = (built_in.preprocessing, built_in.labels, built_in.ranges, built_in.sample, built_in.note)
        model = Model(source, built_in.model, *parts)
    else:
        is_path = isinstance(source, (str, os.PathLike))
        name = str(source) if is_path else f"the {type(source).__name__}"
        if is_path and not Path(name).suffix and not os.path.exists(name):  # noqa: PTH110 (as in load_config)
            raise InputError(f"{name}: no such file, nor a built-in model ({', '.join(NAMES)})")
        shapes = options.input_shape
        imported = read_model(
            source,
            weights=Path(options.weights) if options.weights else None,
            random_weights=options.random_weights,
            input_shape=next(iter(shapes.values())) if isinstance(shapes, dict) else shapes,
            outputs=options.outputs,
        )
        classifies = options.task == "classify" or _gives_vectors(imported)
        note = "Its weights are random, so its outputs mean nothing." if options.random_weights else ""
        model = Model(name, imported, Preprocessing(fit="crop" if classifies else "stretch"), note=note)
    if options.max_regions is not None:
        model = replace(model, onnx=with_max_regions(model.onnx, options.max_regions))
    return replace(
        model,
        preprocessing=adjust_preprocessing(model.preprocessing, options),
        labels=adjust_labels(model.labels, options),
    )


def cut_arguments(options: Options) -> dict[str, Any]:
    """Those that the front end's `normalise` takes."""
    return {"input_shapes": options.input_shape, "outputs": options.outputs}


def scale_arguments(model: Model, options: Options, fallback: Any = None) -> dict[str, Any]:
    """Those that its `with_scales` takes. A float model with no other data calibrates on `fallback`."""
    data = options.calibrate
    ranges = model.ranges if data is None else None
    if data is not None:
        source = described(data, replace(options, roi=None)) if options.yuv_size else data
    else:
        source = NOISE if fallback is None and options.random_weights else fallback
    warns = data is None and not options.random_weights

    def calibration(blobs: tuple[Blob, ...]) -> Iterable[Mapping[str, np.ndarray]]:
        nonlocal warns
        if warns:
            warns, what = False, "random values" if source is NOISE else "its input alone"
            message = f"{model.name} has float layers, calibrated on {what}; --calibrate FOLDER gives better accuracy"
            warnings.warn(message, AmaranetWarning, stacklevel=1)
        frames = noise_frames(blobs) if source is NOISE else read_frames(source, blobs, model.preprocessing)
        return (frame.blobs for frame in frames)

    return {
        "calibration": None if ranges or source is None else calibration,
        "ranges": ranges,
        "method": options.calibration_method or DEFAULT_METHOD,
    }


def normalised(model: Model, options: Options) -> Network:
    with blaming(model.name):
        return frontend.normalise(model.onnx, **cut_arguments(options))


def quantised(model: Model, network: Network, options: Options, fallback: Any) -> tuple[Network, RankLayers]:
    """`network` is the model, normalised. It comes back with scales, and with the way to measure their errors."""
    arguments = scale_arguments(model, options, fallback)
    with blaming(model.name):
        if network.has_scales:
            network = frontend.with_scales(network, **arguments)
            return network, partial(rounding_errors, network)
        quantisation = quantise(network, **arguments)
    return quantisation.network, partial(errors_against_float, quantisation)


def build_graph(model: Model, options: Options, fallback: Any = None) -> Graph:
    arguments = scale_arguments(model, options, fallback)
    calibration, asked = arguments["calibration"], False

    def noting(blobs: tuple[Blob, ...]) -> Any:
        nonlocal asked
        asked = True
        return calibration(blobs)

    arguments["calibration"] = calibration and noting
    with blaming(model.name):
        graph = frontend.build_graph(model.onnx, strict=options.strict, **cut_arguments(options), **arguments)
    if not asked and (options.calibrate is not None or options.calibration_method):
        warnings.warn(f"{model.name} has its own scales, so it is not calibrated", AmaranetWarning, stacklevel=1)
    return graph


def _gives_vectors(model: onnx.ModelProto) -> bool:
    def long_axes(dimensions: Sequence[onnx.TensorShapeProto.Dimension]) -> int:
        return sum(dimension.dim_value != 1 for dimension in dimensions[1:])

    return all(long_axes(output.type.tensor_type.shape.dim) <= 1 for output in model.graph.output)
