"""Gives every input a fixed shape, for one frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from amaranet.compiler.network import NOT_A_TENSOR, Draft, Network, Node
from amaranet.compiler.rewrite.fold import fold_and_infer
from amaranet.errors import InputError
from amaranet.vision.files import shape_text

InputShapes = Mapping[str, tuple[int, ...]] | tuple[int, ...] | None

_RECURRENT = ("LSTM", "GRU", "RNN")
_MIXING_ANY_AXIS = ("CumSum", "Einsum", "Loop", "Scan", "Trilu", "ReverseSequence", "MeanVarianceNormalization")


def fix_input_shapes(network: Network, shapes: InputShapes) -> Network:
    given = _by_name(network, shapes)
    blobs = {}
    for name in network.inputs:
        blob = network.blobs[name]
        if blob.dtype == NOT_A_TENSOR:
            raise InputError(f"input '{name}' is not a tensor")
        shape = tuple(given.get(name, ()))
        if name in given:
            if blob.shape != (-1,) and len(shape) != len(blob.shape):
                raise InputError(
                    f"input '{name}' has {len(blob.shape)} dimensions ({shape_text(blob.shape)}), "
                    f"but --input-shape gives {len(shape)}"
                )
            if min(shape, default=1) < 1:
                raise InputError(f"every size in --input-shape must be at least 1, unlike {shape}")
        elif blob.shape:
            shape = (max(blob.shape[0], 1), *blob.shape[1:])
            if min(shape) < 1 or blob.shape == (-1,):
                example = shape_text(tuple(size if size > 0 else 224 for size in shape)) if shape[1:] else "1x3x224x224"
                example = example if len(network.inputs) == 1 else f"{name}={example}"
                raise InputError(
                    f"input '{name}' has no fixed shape ({shape_text(blob.shape).replace('-1', '?')}): "
                    f"give one, as in --input-shape {example}"
                )
        blobs[name] = replace(blob, shape=shape)
    return replace(network, blobs=blobs)


def _by_name(network: Network, shapes: InputShapes) -> Mapping[str, tuple[int, ...]]:
    listed = ", ".join(f"'{name}'" for name in network.inputs)
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        if len(network.inputs) != 1:
            raise InputError(f"the model has the inputs {listed}: --input-shape must say which one it is for")
        return {network.inputs[0]: shapes}
    for name in shapes:
        if name not in network.inputs:
            raise InputError(f"--input-shape names '{name}', but the model's inputs are {listed}")
    return shapes


def for_one_frame(network: Network) -> Network:
    """Turns a fixed batch into 1, unless the graph mixes its frames, in which case that dimension is no batch."""
    firsts = {network.shape(name)[0] if len(network.shape(name)) > 1 else 1 for name in network.inputs}
    if len(firsts) != 1 or (batch := firsts.pop()) == 1:
        return network
    draft = Draft(network)
    for node in network.nodes:
        # Exporters write the batch into the constants that give shapes.
        position = {"Reshape": 1, "Expand": 1, "Resize": 3}.get(node.op, len(node.inputs))
        if node.input(position) in network.constants and network.is_static(node.output):
            sizes = np.array(network.shape(node.output), np.int64)
            if sizes.size and sizes.size == network.constants[node.inputs[position]].size and sizes[0] % batch == 0:
                sizes[0] //= batch
                node = replace(node, inputs=(*node.inputs[:position], draft.constant(f"{node.name}_shape", sizes)))
        draft.nodes.append(node)
    blobs = {name: replace(network.blobs[name], shape=(1, *network.shape(name)[1:])) for name in network.inputs}
    try:
        single = fold_and_infer(replace(draft.finish(), blobs=blobs))
    except InputError:
        return network
    axes = {name: _batch_axis(network.shape(name), blob.shape, batch) for name, blob in single.blobs.items()}
    if None in axes.values() or any(axes[name] != 0 for name in network.outputs):
        return network
    return network if any(_mixes_frames(node, network, axes) for node in network.nodes) else single


def _batch_axis(many: tuple[int, ...], one: tuple[int, ...], batch: int) -> int | None:
    differing = [axis for axis, (a, b) in enumerate(zip(many, one, strict=False)) if a != b]
    return differing[0] if len(differing) == 1 and many[differing[0]] == batch * one[differing[0]] else None


def _mixes_frames(node: Node, network: Network, axes: Mapping[str, int | None]) -> bool:
    """Finds the operators that can work along the batch without changing its size."""
    if node.input(0) not in axes:
        return False
    axis, rank = axes[node.inputs[0]], len(network.shape(node.inputs[0]))
    if node.op in _RECURRENT:
        return bool(axis == node.attributes.get("layout", 0))
    if node.op in ("Flatten", "QuantizeLinear", "DequantizeLinear"):
        return False
    return node.op in _MIXING_ANY_AXIS or ("axis" in node.attributes and node.attributes["axis"] % rank == axis)
